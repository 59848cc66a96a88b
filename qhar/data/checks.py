"""`check`: validate a data set before training, and report its contents, unreadable files and leaks.

A clip is one sample: a video or a skeleton (joint coordinates), or a time range of one. Its subject is the
person in it. `find_duplicates` returns group IDs of identical clips, index pairs of re-encoded copies
(`near_pairs`), and index pairs of overlapping time ranges of one file.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any, NamedTuple

from qhar.data.arrays import DEFAULT_FRAME_RATE
from qhar.data.clip import Clip, Label
from qhar.data.dataset import Dataset
from qhar.data.duplicates.detection import Duplicates, find_duplicates
from qhar.data.duplicates.signatures import compute_video_signature
from qhar.data.readers import READERS
from qhar.data.skeleton.reading import read_skeleton
from qhar.data.video.io import probe_video
from qhar.errors import InputError, collect_warnings
from qhar.splits import merge_groups
from qhar.workers import Workers


@dataclass(frozen=True)
class CheckReport:
    """The result of `check`. `str()` formats it for a terminal.

    Attributes:
        format: The data set's format.
        n_clips: Number of clips, including unreadable ones.
        classes: Clip count by label.
        subjects: Clip count by subject.
        splits: Clip count by split; empty if all clips are in one.
        durations: The "shortest", "median", "longest" and "total" duration of readable clips, in seconds.
        protocol: Description of the default folds; None if none can be made, and `notes` has the reason.
        unreadable: The error message for each clip that cannot be read, by its name.
        skipped: The reason for each path or row that the reader left out, by its name.
        duplicates: Groups of names of exact or near duplicates.
        overlaps: Pairs of names of overlapping ranges of one file.
        leaks: The `overlaps` of which exactly one clip is in the test split.
        shared_subjects: The splits of each subject that appears in more than one.
        notes: Warnings that do not prevent training.
    """

    format: str
    n_clips: int
    classes: dict[Label, int]
    subjects: dict[str, int]
    splits: dict[str, int]
    durations: dict[str, float]
    protocol: str | None
    unreadable: dict[str, str]
    skipped: dict[str, str]
    duplicates: list[list[str]]
    overlaps: list[list[str]]
    leaks: list[list[str]]
    shared_subjects: dict[str, list[str]]
    notes: list[str]

    @property
    def ok(self) -> bool:
        """Whether the data set can be evaluated as it is. A public set's own unusable clips are ignored."""
        # `lists_files` marks formats in which the user names each file, such as a CSV manifest.
        has_missing_files = self.skipped and self.format in READERS and READERS[self.format].lists_files
        return bool(self.protocol) and not (
            has_missing_files or self.unreadable or self.duplicates or self.leaks or self.shared_subjects
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes and `ok` as a JSON-serialisable dict."""
        return {"ok": self.ok, **asdict(self)}

    def __str__(self) -> str:
        summary_rows = {
            "Clips": f"{self.n_clips}, in the format {self.format}",
            "Classes": _format_counts(self.classes),
            "Subjects": _format_counts(self.subjects) or "unknown",
            "Split": ", ".join(f"{count} {split}" for split, count in self.splits.items()),
            "Seconds": ", ".join(f"{name} {seconds:.1f}" for name, seconds in self.durations.items()),
            "Protocol": self.protocol,
        }
        leaks = set(map(tuple, self.leaks))
        sections = {
            "Unreadable": [f"{name}: {reason}" for name, reason in self.unreadable.items()],
            "Skipped": [f"{name}: {reason}" for name, reason in self.skipped.items()],
            "Duplicates": [" = ".join(names) for names in self.duplicates],
            "Overlapping ranges on both sides of the split": [" and ".join(names) for names in self.leaks],
            "Overlapping ranges, which stay on one side": [
                " and ".join(names) for names in self.overlaps if tuple(names) not in leaks
            ],
            "Subjects on both sides of the split": [
                f"{subject}: {' and '.join(splits)}" for subject, splits in self.shared_subjects.items()
            ],
            "Notes": self.notes,
        }
        lines = [f"{title:<10}{text}" for title, text in summary_rows.items() if text]
        for title, items in sections.items():
            lines += ["", f"{title}:", *(f"  {item}" for item in items)] if items else []
        return "\n".join([*lines, "", "No problems found." if self.ok else "There are problems to fix."])


def _format_counts(counts: Mapping[Any, int], max_items: int = 30) -> str:
    items = [f"{name} ({count})" for name, count in counts.items()]
    remainder = f", and {len(items) - max_items} more" if len(items) > max_items else ""
    return f"{len(items)}: {', '.join(items[:max_items])}{remainder}" if items else ""


class _ClipInspection(NamedTuple):
    """The outcome of reading one clip. `modality` describes its contents, such as "video"."""

    seconds: float = 0.0
    error: str | None = None
    notes: tuple[str, ...] = ()
    modality: str = ""


def check(dataset: Dataset, *, jobs: int = 1) -> CheckReport:
    """Read every clip in full, and look for unreadable files, duplicates and train-test leakage.

    Args:
        dataset: The data set to validate.
        jobs: Number of processes that read clips; -1 for one per core.

    Returns:
        The report. Problems do not raise; they make `CheckReport.ok` False.
    """
    inspections = list(Workers(jobs).map(_inspect_clip, dataset.clips, "Reading clips"))
    unreadable = {
        clip.name: inspection.error
        for clip, inspection in zip(dataset, inspections, strict=True)
        if inspection.error
    }
    usable = dataset.skip_clips(unreadable)
    protocol, notes = _describe_default_protocol(usable)
    notes += [note for inspection in inspections for note in inspection.notes]
    modalities = Counter(inspection.modality for inspection in inspections if not inspection.error)
    if len(modalities) > 1:
        notes.append(
            f"The modalities differ: {'; '.join(f'{n} with {name}' for name, n in modalities.items())}."
        )
    if assumed_rate_count := sum(clip.uses_default_frame_rate for clip in usable):
        notes.append(
            f"The durations assume {DEFAULT_FRAME_RATE:g} frames per second for {assumed_rate_count} of the"
            " clips; set the true rate with --fps or a manifest's fps column."
        )

    seconds = [inspection.seconds for inspection in inspections if not inspection.error]
    statistics: dict[str, Callable] = {"shortest": min, "median": median, "longest": max, "total": sum}
    label_counts = Counter(clip.label for clip in dataset)
    subject_counts = Counter(clip.subject for clip in dataset)
    split_counts = Counter(clip.split or "train" for clip in dataset)
    duplicates = find_duplicates(usable.clips)
    overlaps = [(usable[a], usable[b]) for a, b in duplicates.overlapping_pairs]
    return CheckReport(
        format=dataset.format,
        n_clips=len(dataset),
        classes={label: label_counts[label] for label in dataset.classes},
        subjects={subject: subject_counts[subject] for subject in dataset.subjects},
        splits={
            split: split_counts[split]
            for split in ("train", "val", "test")
            if split_counts[split] and len(split_counts) > 1
        },
        durations={name: float(statistic(seconds)) for name, statistic in statistics.items() if seconds},
        protocol=protocol,
        unreadable=unreadable,
        skipped=dict(dataset.skipped),
        duplicates=_group_duplicates(usable, duplicates),
        overlaps=[[a.name, b.name] for a, b in overlaps],
        leaks=[[a.name, b.name] for a, b in overlaps if (a.split == "test") != (b.split == "test")],
        shared_subjects=_find_shared_subjects(dataset),
        notes=list(dict.fromkeys(notes)),
    )


def _inspect_clip(clip: Clip) -> _ClipInspection:
    start, end = clip.start or 0.0, math.inf if clip.end is None else clip.end
    modalities, seconds = [], end - start
    with collect_warnings() as notes:
        try:
            if clip.skeleton is not None:
                skeleton = read_skeleton(clip)
                n_frames, _, n_joints, n_dimensions = skeleton.joints.shape
                modalities.append(f"a {n_dimensions}-D skeleton of {n_joints} joints")
                seconds = n_frames / skeleton.rate if clip.end is None else seconds
            if clip.video is not None:
                compute_video_signature(clip)  # decodes the clip, and caches a summary for `find_duplicates`
                modalities.append("video")
                seconds = max(min(end, probe_video(clip.video, clip.fps).duration) - start, 0.0)
        except InputError as error:
            return _ClipInspection(error=str(error))
    return _ClipInspection(seconds, None, tuple(notes), " and ".join(modalities))


def _describe_default_protocol(dataset: Dataset) -> tuple[str | None, list[str]]:
    """Return the description of the default folds, or None, and any warnings or error message."""
    with collect_warnings() as notes:
        try:
            description = dataset.folds().description
        except InputError as error:
            return None, [str(error)]
    return description, notes


def _group_duplicates(dataset: Dataset, duplicates: Duplicates) -> list[list[str]]:
    """Return the names in each connected group of identical or near-duplicate clips."""
    groups: dict[int, list[str]] = defaultdict(list)
    for index, group in enumerate(merge_groups(duplicates.identical_groups, duplicates.near_pairs)):
        groups[group].append(dataset[index].name)
    return [names for names in groups.values() if len(names) > 1]


def _find_shared_subjects(dataset: Dataset) -> dict[str, list[str]]:
    """Return the splits of each subject that appears in more than one."""
    splits: dict[str | None, set[str]] = defaultdict(set)
    for clip in dataset:
        splits[clip.subject].add(clip.split or "train")
    return {subject: sorted(splits[subject]) for subject in dataset.subjects if len(splits[subject]) > 1}
