"""Evaluation protocols: train and test indices that keep subjects, recordings and duplicates on one side.

The inputs are plain per-row arrays, not clips. `Dataset.folds` is the usual caller.

A row is one clip, its subject is the person in it, and its recording is the file that it was cut from. The
protocols "leave-one-out" and "stratified-k-fold" keep recordings whole; "leave-one-subject-out" and
"grouped-k-fold" keep subjects whole. "hold-out" is one fold of five, by subject if there are two or more.
"""

import warnings
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qhar.errors import InputError, QharWarning

PROTOCOLS = (
    "split",
    "leave-one-subject-out",
    "leave-one-out",
    "grouped-k-fold",
    "stratified-k-fold",
    "hold-out",
)
"""The names that `protocol` accepts. "split" is the data set's predefined train and test split."""

_HOLD_OUT_FOLD_COUNT = 5  # hold-out tests one of this many folds
_MAX_LEAVE_ONE_OUT_SUBJECTS = 10

type Column = Sequence[Any] | np.ndarray


@dataclass(frozen=True, eq=False)
class Fold:
    """The row indices of one fold. It unpacks as `train, test`, as scikit-learn expects.

    Attributes:
        train: Integer indices of the training rows.
        test: Integer indices of the test rows.
        val: Integer indices of the validation rows, which are for model selection only.
    """

    train: np.ndarray
    test: np.ndarray
    val: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=int))

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.train, self.test))


@dataclass(frozen=True, eq=False)
class Folds(Sequence[Fold]):
    """The sequence of folds of one protocol.

    Attributes:
        name: The protocol, one of `PROTOCOLS`.
        description: One line with the fold count or sizes, and whether train and test share subjects.
        folds: The folds.
    """

    name: str
    description: str
    folds: tuple[Fold, ...] = field(repr=False)

    def __len__(self) -> int:
        return len(self.folds)

    def __getitem__(self, index: Any) -> Any:
        return self.folds[index]


def make_folds(
    labels: Column,
    protocol: str | None = None,
    *,
    subjects: Column | None = None,
    split: Column | None = None,
    files: Column | None = None,
    copies: Column | None = None,
    overlaps: Sequence[tuple[int, int]] = (),
    n_folds: int = 10,
    seed: int = 0,
) -> Folds:
    """Split rows into folds. Each optional column has one value per row, which is None if unknown.

    Args:
        labels: The class of each row.
        protocol: One of `PROTOCOLS`. By default "split" if any row is marked "test"; else
            "leave-one-subject-out" for 2 to 10 subjects, "grouped-k-fold" for more, and otherwise
            "stratified-k-fold".
        subjects: The subject of each row.
        split: "train", "val" or "test". Protocols other than "split" ignore "train" and "test", but never
            train or test on a "val" row.
        files: Group IDs, equal for rows cut from one recording. Only "split" may separate such rows.
        copies: Group IDs, equal for identical rows, which are never in both train and test.
        overlaps: Pairs of indices of rows that share footage, which are never in both train and test.
        n_folds: Maximum number of folds for the k-fold protocols; at least 2.
        seed: Seed of `assign_group_folds`.

    Returns:
        The folds. A `QharWarning` names any class that a fold tests without training on it.

    Raises:
        InputError: If an argument is invalid, or the protocol leaves fewer than two classes to train on or
            no trained class to test.
    """
    if protocol is not None and protocol not in PROTOCOLS:
        raise InputError(f"There is no protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}.")
    if n_folds < 2:
        raise InputError(f"n_folds must be at least 2; got {n_folds}.")
    row_info = _RowInfo(labels, overlaps, subjects, split, files, copies)
    protocol = protocol or row_info.choose_default_protocol()
    if protocol == "split":
        folds, description = _make_predefined_fold(row_info)
    else:
        folds, description = _make_grouped_folds(row_info, protocol, n_folds, seed)
    _check_classes(row_info, folds, protocol)
    return Folds(protocol, description, tuple(folds))


def label_connected_components(keys: Iterable[Iterable[Hashable]]) -> np.ndarray:
    """Label the groups of rows that share a key, directly or transitively.

    Args:
        keys: The keys of each row.

    Returns:
        Integer component IDs of shape (n_rows,), numbered from 0 in order of first appearance.
    """
    # Union-find with path halving, written by hand because importing scipy.sparse.csgraph takes 0.3 s.
    parents: list[int] = []
    first_row: dict[Hashable, int] = {}

    def find_root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for row, row_keys in enumerate(keys):
        parents.append(row)
        for key in row_keys:
            low, high = sorted((find_root(row), find_root(first_row.setdefault(key, row))))
            parents[high] = low
    return np.unique([find_root(row) for row in range(len(parents))], return_inverse=True)[1]


def merge_groups(groups: np.ndarray, pairs: Iterable[tuple[int, int]]) -> np.ndarray:
    """Return new group IDs (n_rows,), after merging the `groups` of each pair of row indices in `pairs`."""
    keys = [[group] for group in groups]
    for first, second in pairs:
        keys[first].append(groups[second])
    return label_connected_components(keys)


def _group_rows(*columns: np.ndarray) -> np.ndarray:
    """Return component IDs that join the rows with an equal value, other than None, in any one column."""
    return label_connected_components(
        [(index, value) for index, value in enumerate(row) if value is not None]
        for row in zip(*columns, strict=True)
    )


class _RowInfo:
    """The per-row arrays of `make_folds`, and the group IDs derived from them.

    Attributes:
        class_indices: Each row's index into `classes`.
        duplicate_groups: Group IDs, equal for identical rows.
        overlaps: Pairs of `duplicate_groups` IDs that share footage, of shape (n_pairs, 2).
        recording_groups: Group IDs that join rows by file, duplicate or overlap.
        subject_groups: Group IDs that join rows by recording group or subject.
        val_rows: Indices of the rows marked "val".
        cv_rows: Indices of all other rows, which folds train and test on.
        n_subjects: Number of known subjects in `cv_rows`.
        n_unknown: Number of `cv_rows` with no subject.
    """

    def __init__(
        self, labels: Column, overlaps: Sequence[tuple[int, int]], *optional_columns: Column | None
    ) -> None:
        if any(column is not None and len(column) != len(labels) for column in optional_columns):
            raise InputError(
                f"subjects, split, files and copies need one value for each of the {len(labels)} labels."
            )
        self.subjects, self.split, files, copies = (
            np.full(len(labels), None) if column is None else np.array(column, dtype=object)
            for column in optional_columns
        )
        self.classes, self.class_indices = np.unique(np.array(labels, dtype=object), return_inverse=True)
        if len(self.classes) < 2:
            found = f"only the class {self.classes[0]!r}" if len(self.classes) else "no clips"
            raise InputError(f"The data has {found}; classification needs at least two classes.")
        self.duplicate_groups = _group_rows(copies)
        self.overlaps = self.duplicate_groups[np.array(overlaps, dtype=int).reshape(-1, 2)]
        self.recording_groups = merge_groups(_group_rows(files, copies), overlaps)
        self.subject_groups = _group_rows(self.recording_groups, self.subjects)
        self.val_rows = np.flatnonzero(self.split == "val")
        self.cv_rows = np.flatnonzero(self.split != "val")
        self.n_subjects = len(set(self.subjects[self.cv_rows]) - {None})
        self.n_unknown = sum(subject is None for subject in self.subjects[self.cv_rows])

    def choose_default_protocol(self) -> str:
        if (self.split == "test").any():
            return "split"
        if self.n_subjects < 2:
            return "stratified-k-fold"
        group_count = len(set(self.subject_groups[self.cv_rows]))
        return "leave-one-subject-out" if group_count <= _MAX_LEAVE_ONE_OUT_SUBJECTS else "grouped-k-fold"

    def describe_subject_overlap(self, folds: list[Fold]) -> str:
        if not self.n_subjects:
            return "subjects were unknown, so one person may be on both sides"
        shared = set().union(
            *(set(self.subjects[fold.train]) & set(self.subjects[fold.test]) for fold in folds)
        )
        if count := len(shared - {None}):
            return f"{count} of {_format_count(self.n_subjects, 'subject')} on both sides"
        if self.n_unknown:
            return f"subjects were unknown for {_format_count(self.n_unknown, 'clip')}"
        return "no subject is on both sides"


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _make_predefined_fold(row_info: _RowInfo) -> tuple[list[Fold], str]:
    """Return the predefined split as one fold, without rows that duplicate or overlap a test row."""
    test = np.flatnonzero(row_info.split == "test")
    train_candidates = np.setdiff1d(row_info.cv_rows, test)
    if not len(test) or not len(train_candidates):
        raise InputError(
            f"The data's own split has no {'training' if len(test) else 'test'} clips. Mark some in the"
            f" manifest's split column, or name another protocol: {', '.join(PROTOCOLS[1:])}."
        )
    # Only direct overlaps count: sliding windows would chain a whole recording to its last seconds.
    identical = np.isin(row_info.duplicate_groups, row_info.duplicate_groups[test])
    overlapping_groups = row_info.overlaps[
        np.isin(row_info.overlaps, row_info.duplicate_groups[test])[:, ::-1]
    ]
    overlapping = np.isin(row_info.duplicate_groups, overlapping_groups) & ~identical
    train, val = (rows[~(identical | overlapping)[rows]] for rows in (train_candidates, row_info.val_rows))
    folds = [Fold(train, test, val)]
    notes = [
        f"the data's own split, {len(train)} to train and {len(test)} to test",
        row_info.describe_subject_overlap(folds),
    ]
    for relation, rows in (("identical to", identical), ("sharing footage with", overlapping)):
        if dropped_count := int(rows[row_info.split != "test"].sum()):
            notes.append(f"left out {_format_count(dropped_count, 'clip')} {relation} a test clip")
    if shared_recording_count := len(
        np.intersect1d(row_info.recording_groups[train], row_info.recording_groups[test])
    ):
        notes.append(f"it puts parts of {_format_count(shared_recording_count, 'recording')} on both sides")
    return folds, "; ".join(notes)


def _make_grouped_folds(row_info: _RowInfo, protocol: str, n_folds: int, seed: int) -> tuple[list[Fold], str]:
    """Return the folds of any protocol but "split", and their description."""
    by_subject = protocol in ("leave-one-subject-out", "grouped-k-fold")
    if by_subject and not row_info.n_subjects:
        raise InputError(
            f"{protocol} needs subjects, and the data names none. Add a subject column to the manifest, or"
            " give --subject-pattern (subject_pattern= in Python)."
        )
    by_subject |= protocol == "hold-out" and row_info.n_subjects > 1
    row_groups = row_info.subject_groups if by_subject else row_info.recording_groups
    groups = np.unique(row_groups[row_info.cv_rows], return_inverse=True)[1]
    n_groups = len(set(groups))
    if n_groups < 2:
        raise InputError(
            f"{protocol} has nothing to hold out: all the clips that are not marked val belong to one"
            f" {'subject or recording' if by_subject else 'recording'}. Add more, or mark test clips in the"
            " manifest's split column."
        )

    if protocol.startswith("leave-one"):
        fold_indices = groups
    else:
        fold_count = min(_HOLD_OUT_FOLD_COUNT if protocol == "hold-out" else n_folds, n_groups)
        fold_indices = assign_group_folds(row_info.class_indices[row_info.cv_rows], groups, fold_count, seed)
    cv_rows, val_rows = row_info.cv_rows, row_info.val_rows
    test_rows = [cv_rows[fold_indices == index] for index in range(fold_indices.max() + 1)]
    folds = [
        Fold(cv_rows[fold_indices != index], test, val_rows[~np.isin(row_groups[val_rows], row_groups[test])])
        for index, test in enumerate(test_rows)
    ]

    size = _format_count(len(folds), "fold")
    if protocol == "hold-out":
        folds = [min(folds, key=lambda fold: len(_find_untrained_rows(row_info, fold)))]
        size = f"{len(folds[0].train)} to train and {len(folds[0].test)} to test"
    return folds, f"{protocol}, {size}; {row_info.describe_subject_overlap(folds)}"


def assign_group_folds(labels: np.ndarray, groups: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Assign whole groups to folds of similar class balance and size (stratified group k-fold).

    Groups are placed greedily, largest first, in the fold that has the fewest rows of their classes, with
    each class weighted by the inverse of its size. Ties go to the smallest fold.

    Args:
        labels: Non-negative integer class indices, of shape (n_rows,).
        groups: Integer group IDs from 0, of shape (n_rows,). Rows of one group get the same fold.
        n_folds: Number of folds. Some are empty if there are fewer groups.
        seed: Seed of the order of groups that have equal size and majority class.

    Returns:
        The fold index of each row, in [0, `n_folds`), of shape (n_rows,).
    """
    # On 10,000 groups this takes 0.1 s. scikit-learn's StratifiedGroupKFold takes 4 s, and 0.6 s to import.
    counts = np.zeros((groups.max() + 1, labels.max() + 1))
    np.add.at(counts, (groups, labels), 1)
    class_fractions = counts / np.maximum(counts.sum(axis=0), 1)
    shuffled = np.random.default_rng(seed).permutation(len(counts))
    # Class by class, so that the remainders of successive classes go to different folds.
    order = shuffled[np.lexsort((counts.argmax(axis=1)[shuffled], -counts.sum(axis=1)[shuffled]))]
    fold_counts = np.zeros((n_folds, counts.shape[1]))
    group_folds = np.empty(len(counts), dtype=int)
    for group in order:
        group_folds[group] = np.lexsort(
            (fold_counts.sum(axis=1), (fold_counts @ class_fractions[group]).round(9))
        )[0]
        fold_counts[group_folds[group]] += counts[group]
    return group_folds[groups]


def _find_untrained_rows(row_info: _RowInfo, fold: Fold) -> np.ndarray:
    """Return the indices of the test rows whose class has no training row in `fold`."""
    return fold.test[~np.isin(row_info.class_indices[fold.test], row_info.class_indices[fold.train])]


def _check_classes(row_info: _RowInfo, folds: list[Fold], protocol: str) -> None:
    """Raise if a fold has under two training classes or no test row is learnable; warn if some are not."""
    untrained = np.concatenate([_find_untrained_rows(row_info, fold) for fold in folds])
    reasons = "; ".join(
        _explain_untrained_class(row_info, class_index, protocol)
        for class_index in np.unique(row_info.class_indices[untrained]).tolist()
    )
    for fold in folds:
        if len(train_classes := row_info.classes[np.unique(row_info.class_indices[fold.train])]) < 2:
            remainder = f"only the class {train_classes[0]!r}" if len(train_classes) else "nothing"
            cause = f": {reasons}" if reasons else ""
            raise InputError(f"The protocol {protocol} leaves {remainder} to train on{cause}.")
    if len(untrained) == sum(len(fold.test) for fold in folds):
        raise InputError(f"The protocol {protocol} can test no class that it trains on: {reasons}.")
    if reasons:
        warnings.warn(
            f"Some classes are tested without being trained on, and count as mistakes: {reasons}.",
            QharWarning,
            stacklevel=3,
        )


def _explain_untrained_class(row_info: _RowInfo, class_index: int, protocol: str) -> str:
    class_rows = row_info.cv_rows[row_info.class_indices[row_info.cv_rows] == class_index]
    if protocol == "split":
        reason = "has no training clip"
    elif len(class_rows) == 1:
        reason = "has only one clip"
    elif len(set(row_info.recording_groups[class_rows])) == 1:
        reason = "comes from only one recording"
    elif len(set(row_info.subject_groups[class_rows])) == 1:
        reason = "has only one subject"
    else:
        reason = "has all its clips in one fold"
    return f"the class {row_info.classes[class_index]!r} {reason}"
