"""The value types that readers produce: `Clip`, `Listing` and `Frame`, and one-vs-rest label helpers.

A reader is a function that lists the clips of one data set format. `Frames`, `Skeleton` and `FeatureRow` hold
a video, a sequence of joint coordinates and a feature vector in memory. `SKELETON_FORMATS` describes each
pose file format; its `has_rate` is whether the format fixes the frame rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from qhar.data.arrays import FeatureRow, Frames, Skeleton
from qhar.data.skeleton_formats import SKELETON_FORMATS

Label = str | int
type Content = Path | Frames | Skeleton | FeatureRow
type Split = Literal["train", "val", "test"]

SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


@dataclass(frozen=True)
class Clip:
    """One example: a reference to its video and skeleton, with its label and metadata.

    A clip has a video, a skeleton or both, or else only a `row` of features. Creating one reads no file.

    Attributes:
        video: A video file, a directory of frames, or `Frames`.
        skeleton: A pose file or directory, or a `Skeleton`.
        label: The class; None if unlabelled.
        subject: The person's identifier, by which folds are grouped; None if unknown.
        split: "train", "val" or "test". None counts as "train".
        start: Start of the time range in seconds; None for the start of the file.
        end: Exclusive end of the time range in seconds; None for the end of the file.
        skeleton_format: The file format of `skeleton`, a key of `SKELETON_FORMATS`.
        skeleton_layout: The joint order where the format does not fix it: a key of
            `qhar.data.joints.LAYOUTS`, optionally followed by `:xyz` or `:xyc` to declare that the third
            column is depth or confidence.
        row: Precomputed features, in place of a video and a skeleton.
        fps: Frames per second of a frame directory or a pose file, which store no rate.
    """

    video: Path | Frames | None = None
    skeleton: Path | Skeleton | None = None
    label: Label | None = None
    subject: str | None = None
    split: Split | None = None
    start: float | None = None
    end: float | None = None
    skeleton_format: str = "npy"
    skeleton_layout: str | None = None
    row: FeatureRow | None = None
    fps: float | None = None

    @property
    def contents(self) -> tuple[Content, ...]:
        """Those of `video`, `skeleton` and `row` that are set, in that order."""
        return tuple(content for content in (self.video, self.skeleton, self.row) if content is not None)

    @property
    def files(self) -> tuple[Path, ...]:
        """The `contents` that are paths."""
        return tuple(content for content in self.contents if isinstance(content, Path))

    @property
    def layout(self) -> str | None:
        """The skeleton's declared joint order, or None."""
        return (self.skeleton.layout if isinstance(self.skeleton, Skeleton) else None) or self.skeleton_layout

    @property
    def needs_frame_rate(self) -> bool:
        """Whether `fps` applies, because the clip has a frame directory or a pose file with no rate."""
        return (isinstance(self.skeleton, Path) and not SKELETON_FORMATS[self.skeleton_format].has_rate) or (
            isinstance(self.video, Path) and self.video.is_dir()
        )

    @property
    def uses_default_frame_rate(self) -> bool:
        """Whether timestamps rely on the default of 30 fps. A video supplies the rate of its skeleton."""
        timing_source = replace(self, skeleton=None) if self.video else self
        return self.fps is None and timing_source.needs_frame_rate

    @property
    def path(self) -> Path:
        """The first file's path; for an in-memory clip, a placeholder made from its repr."""
        first = self.contents[0]
        return first if isinstance(first, Path) else Path(str(first))

    @property
    def name(self) -> str:
        """The path, with the time range if the clip is part of a file."""
        if self.start is None and self.end is None:
            return str(self.path)
        end = "end" if self.end is None else f"{self.end:g} s"
        return f"{self.path} ({self.start or 0:g} s to {end})"


@dataclass
class Listing:
    """A reader's result.

    Attributes:
        clips: The clips found.
        skipped: The reason for each path or row that was left out, by its name.
    """

    clips: list[Clip] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)


class Frame(NamedTuple):
    """A decoded video frame.

    Attributes:
        time: Seconds from the first frame of the source.
        image: The upright RGB image, uint8 of shape (height, width, 3).
    """

    time: float
    image: np.ndarray


def binarize_label(target: Label, label: Label | None) -> str:
    """Return the one-vs-rest label: `"<target>"` if `label` has the same text, else `"not <target>"`."""
    return str(target) if label is not None and str(label) == str(target) else f"not {target}"


def find_target_class(classes: Sequence[Label]) -> Label | None:
    """Return the positive class if `classes` are a pair of one-vs-rest labels, else None."""
    return next((label for label in classes if set(classes) == {label, binarize_label(label, None)}), None)
