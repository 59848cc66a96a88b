"""`Dataset`: an immutable sequence of labelled clips, with subsetting and cross-validation folds.

A `Clip` is one sample: a video, a skeleton (joint coordinates) or a `row` of precomputed features, with its
`label`, its `subject` (the person in it) and its predefined `split`. A protocol is a named cross-validation
scheme, such as "leave-one-subject-out"; "split" is the single fold that `Clip.split` defines.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any, Self, overload

import numpy as np

from qhar.data.arrays import make_feature_rows
from qhar.data.clip import Clip, Label, Split
from qhar.data.duplicates.detection import find_duplicates
from qhar.data.paths import make_natural_sort_key
from qhar.data.subjects import normalize_subjects
from qhar.errors import InputError
from qhar.splits import Folds, make_folds


@dataclass(frozen=True, repr=False)
class Dataset:
    """An immutable sequence of clips, indexed like a NumPy array.

    Attributes:
        clips: The clips. Any iterable is accepted, and stored as a tuple.
        format: The key of `READERS` that loaded them; "matrix" or "clips" for data built in memory.
        protocol: The data set's standard evaluation protocol, one of `qhar.splits.PROTOCOLS`, or None.
        skipped: The reason for each path or row that was left out, by its name.
        skip_bad: Whether feature extraction skips unreadable clips instead of raising `BadFilesError`.
    """

    clips: tuple[Clip, ...]
    format: str = "clips"
    protocol: str | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    skip_bad: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "clips", tuple(self.clips))

    @classmethod
    def from_matrix(cls, features: Any, labels: Any, subjects: Any = None) -> Self:
        """Build a data set from precomputed features.

        Args:
            features: Finite array-like of shape (n_rows, n_features).
            labels: Integers or strings, of shape (n_rows,). A mixture is converted to strings.
            subjects: Optional identifiers, of shape (n_rows,). None, NaN and "" mean unknown.

        Returns:
            A data set with one clip for each row.

        Raises:
            InputError: If a shape is wrong, a feature is not finite, or a label is missing.
        """
        rows = make_feature_rows(features)
        labels = _as_label_column("labels", labels, len(rows))
        subjects = (
            [None] * len(rows) if subjects is None else _as_label_column("subjects", subjects, len(rows))
        )
        if None in labels:
            raise InputError(f"Row {labels.index(None)} has no label.")
        if len({type(label) for label in labels}) > 1:
            labels = [*map(str, labels)]
        clips = [
            Clip(row=row, label=label, subject=None if subject is None else str(subject))
            for row, label, subject in zip(rows, labels, subjects, strict=True)
        ]
        # `normalize_subjects` merges equivalent spellings, such as `s01` and `s1`.
        return cls(tuple(normalize_subjects(clips)), "matrix")

    def __len__(self) -> int:
        return len(self.clips)

    def __iter__(self) -> Iterator[Clip]:
        return iter(self.clips)

    @overload
    def __getitem__(self, index: int | np.integer) -> Clip: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> Dataset: ...
    def __getitem__(self, index: int | np.integer | slice | Sequence[int] | np.ndarray) -> Clip | Dataset:
        """Return a `Clip` for an integer; a `Dataset` for a slice, index array or boolean mask."""
        if isinstance(index, int | np.integer):
            return self.clips[index]
        rows = np.arange(len(self))[index if isinstance(index, slice) else list(index)]
        return replace(self, clips=tuple(self.clips[row] for row in rows))

    def __repr__(self) -> str:
        counts = {"clips": len(self), "classes": len(self.classes), "subjects": len(self.subjects)}
        fields = [f"{name}={count}" for name, count in counts.items() if count or name == "clips"]
        fields += [f"format={self.format!r}", f"protocol={self.protocol!r}"]
        return f"Dataset({', '.join(fields)}{f', skipped={len(self.skipped)}' if self.skipped else ''})"

    def _repr_html_(self) -> str:
        counts = Counter(clip.label for clip in self)
        classes = ", ".join(f"{label} ({counts[label]:,})" for label in self.classes)
        return f"<p><b>{escape(repr(self))}</b><br>{escape(classes)}</p>"

    @property
    def labels(self) -> list[Label]:
        """The label of each clip. Raises `InputError` if a clip has none."""
        if unlabeled := [clip for clip in self if clip.label is None]:
            raise InputError(f"{unlabeled[0].name} has no label.")
        return [clip.label for clip in self if clip.label is not None]

    @property
    def classes(self) -> tuple[Label, ...]:
        """The distinct labels, in the order of `numpy.unique` and scikit-learn."""
        return tuple(sorted({clip.label for clip in self if clip.label is not None}))

    @property
    def subjects(self) -> tuple[str, ...]:
        """The distinct known subjects, in natural sort order."""
        return tuple(
            sorted({clip.subject for clip in self if clip.subject is not None}, key=make_natural_sort_key)
        )

    def select_split(self, split: Split) -> Dataset:
        """Select the clips of one split.

        Args:
            split: "train", "val" or "test". Clips with no split count as "train".

        Returns:
            The subset, which may be empty.
        """
        return replace(self, clips=tuple(clip for clip in self if (clip.split or "train") == split))

    def describe_held_out_clips(self) -> str | None:
        """Return a sentence that counts the "val" and "test" clips, or None if there are none."""
        counts = {split: len(self.select_split(split)) for split in ("val", "test")}
        summary = " and ".join(f"{count} as {split}" for split, count in counts.items() if count)
        sentence = f"Of the {len(self)} clips, read as {self.format}, the data's split holds out {summary}."
        return sentence if summary else None

    def skip_clips(self, reasons: Mapping[str, str]) -> Dataset:
        """Move clips from `clips` to `skipped`.

        Args:
            reasons: The reason for skipping each clip, by `Clip.name`.

        Returns:
            A copy without those clips.
        """
        remaining = tuple(clip for clip in self if clip.name not in reasons)
        return replace(self, clips=remaining, skipped={**self.skipped, **reasons})

    def folds(
        self, protocol: str | None = None, *, n_folds: int = 10, seed: int = 0, jobs: int | None = 1
    ) -> Folds:
        """Split the clips into cross-validation folds, keeping duplicates and ranges of one file together.

        Args:
            protocol: One of `qhar.splits.PROTOCOLS`. By default, the data set's predefined split or standard
                protocol; else folds grouped by subject; else stratified folds.
            n_folds: Maximum number of folds for the k-fold protocols; at least 2.
            seed: Seed of the assignment of groups to folds.
            jobs: Number of processes that decode videos for duplicate detection; -1 for one per core.
                Each video is decoded once, and its signature (a low-resolution summary) is cached.

        Returns:
            The folds, as indices into this data set.

        Raises:
            InputError: If a clip has no label, or the protocol cannot be applied to these clips.
        """
        # A subset may have lost its test clips, so `Clip.split` decides whether there is still a split.
        if protocol is None and self.protocol != "split":
            protocol = self.protocol
        labels, duplicates = self.labels, find_duplicates(self.clips, jobs)
        return make_folds(
            labels,
            protocol,
            subjects=[clip.subject for clip in self],
            split=[clip.split for clip in self],
            files=duplicates.file_groups,
            copies=duplicates.identical_groups,
            overlaps=duplicates.near_pairs + duplicates.overlapping_pairs,
            n_folds=n_folds,
            seed=seed,
        )


def _as_label_column(name: str, values: Any, row_count: int) -> list[Any]:
    """Convert `values` of shape (row_count,) to integers or strings, with None for missing values."""
    import pandas as pd

    values = np.asarray(values, dtype=object)
    if values.shape not in ((row_count,), (row_count, 1)):
        raise InputError(
            f"There are {row_count:,} rows of features, but {name} has the shape {values.shape}."
        )

    def convert_value(value: Any) -> Label | None:
        if pd.isna(value) or value == "":
            return None
        # pandas stores an integer column with missing values as floats.
        return (
            int(value) if isinstance(value, int | float | np.number) and float(value) % 1 == 0 else str(value)
        )

    return [*map(convert_value, values.ravel())]
