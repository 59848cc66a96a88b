"""The table of skeleton file formats, each of which parses a path into a `RawSkeleton`.

To support a format, write its read function and add an entry to `SKELETON_FORMATS`. `qhar.data.skeleton`
validates and cleans what these functions return: joint coordinates per frame, with gaps and untracked people.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from qhar.data.arrays import RawSkeleton
from qhar.data.skeleton_formats import numeric, pose_json


class SkeletonFormat(NamedTuple):
    """How to detect and read one skeleton file format.

    Attributes:
        read: Parses a file or directory, without filling missing joints.
        detect: Whether a user's path has this format; None if only a data set reader selects it.
        columns: Whether a third column is depth ("xyz") or confidence ("xyc"); None if it may be either.
        has_rate: Whether the format fixes the frame rate. If not, `Clip.fps` applies.
        follows_video: Whether row i is frame i of the clip's video, up to the last frame with a person.
        layouts: The key of `qhar.data.joints.LAYOUTS` that each joint count implies.
    """

    read: Callable[[Path], RawSkeleton]
    detect: Callable[[Path], bool] | None = None
    columns: Literal["xyz", "xyc"] | None = "xyz"
    has_rate: bool = True
    follows_video: bool = False
    layouts: Mapping[int, str] = {}


SKELETON_FORMATS: dict[str, SkeletonFormat] = {
    "openpose": SkeletonFormat(
        pose_json.read_openpose,
        detect=pose_json.is_openpose,
        columns="xyc",
        has_rate=False,
        follows_video=True,
        layouts={25: "openpose-25", 18: "openpose-18"},
    ),
    "coco": SkeletonFormat(
        pose_json.read_coco,
        detect=lambda path: path.suffix.lower() == ".json",
        columns="xyc",
        has_rate=False,
        follows_video=True,
        layouts={17: "coco-17"},
    ),
    "npy": SkeletonFormat(
        numeric.read_npy, detect=lambda path: path.suffix.lower() == ".npy", columns=None, has_rate=False
    ),
    "msr-action3d": SkeletonFormat(numeric.read_msr_action3d),
    "utkinect": SkeletonFormat(numeric.read_utkinect),
    "utd-mhad": SkeletonFormat(partial(numeric.read_matlab, variable="d_skel")),
    "sysu": SkeletonFormat(partial(numeric.read_matlab, variable="SW")),
    "spin": SkeletonFormat(numeric.read_spin),
}
"""The formats by `Clip.skeleton_format`, in order of detection."""


def detect_skeleton_format(path: Path) -> str | None:
    """Return the first key of `SKELETON_FORMATS` that matches `path`, or None."""
    return next(
        (name for name, format in SKELETON_FORMATS.items() if format.detect and format.detect(path)), None
    )
