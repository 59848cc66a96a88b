"""Raw joints of a clip: read from a file or memory, validated, and cut to the clip's time range.

Missing joints are not filled and people are not tracked here; `read_skeleton` does both afterwards.

`clip.skeleton` is the path of a pose file or an in-memory `Skeleton`. A `RawSkeleton` holds `joints`, `times`
in seconds (None if evenly spaced) and the frame `rate`. Of a file format, `follows_video` means that row i is
frame i of the video, and `has_rate` that it fixes the frame rate. A layout, such as `coco-17:xyc`, names the
joint order, and optionally whether the third column is depth ("xyz") or confidence ("xyc").
"""

import math

import numpy as np

from qhar.data.arrays import (
    DEFAULT_FRAME_RATE,
    MAX_JOINTS,
    MAX_PEOPLE,
    MAX_SKELETON_VALUES,
    RawSkeleton,
    Skeleton,
)
from qhar.data.clip import Clip
from qhar.data.skeleton.columns import (
    DEPTH_COLUMNS,
    extract_coordinates,
    infer_columns,
    parse_skeleton_layout,
)
from qhar.data.skeleton_formats import SKELETON_FORMATS
from qhar.data.video.io import probe_video
from qhar.errors import InputError

_MAX_COORDINATE = 1e12  # squared distances stay within float32


class NoPersonTrackedError(InputError):
    """The skeleton file is valid, but contains no person in the clip's time range."""


def read_skeleton_file(clip: Clip) -> RawSkeleton:
    """Read all of `clip.skeleton` as (frames, people, joints, 2 to 4), ignoring the clip's time range.

    A confidence column is kept. An unusable file raises `InputError` with a reason that omits its name.
    """
    if clip.skeleton is None:
        raise InputError("it has no skeleton")
    if isinstance(clip.skeleton, Skeleton):
        joints, confidence = clip.skeleton.joints, clip.skeleton.confidence
        if confidence is not None:
            joints = np.where(confidence[..., None] > 0, joints, np.nan)
        return RawSkeleton(_validate_joints(joints), rate=clip.skeleton.rate)

    format = SKELETON_FORMATS[clip.skeleton_format]
    try:
        joints, times, rate = format.read(clip.skeleton)
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"there is no skeleton file {clip.skeleton}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"its skeleton cannot be read as {clip.skeleton_format} ({error})") from error
    if format.follows_video and clip.video is not None:
        # The file ends at the last frame with a person, so pad it to the length of the video.
        duration, rate = probe_video(clip.video, clip.fps)
        joints = np.pad(joints, [(0, max(round(duration * rate) - len(joints), 0)), (0, 0), (0, 0), (0, 0)])
    elif not format.has_rate:
        rate = clip.fps or DEFAULT_FRAME_RATE
    return RawSkeleton(_validate_joints(joints), times, rate)


def read_clip_joints(clip: Clip, raw: RawSkeleton | None = None) -> RawSkeleton:
    """Read the coordinates in the clip's time range, as (frames, people, joints, 2 or 3).

    Low-confidence and out-of-range joints become NaN. Pass `read_skeleton_file(clip)` as `raw` to avoid
    reading the file again for each range.
    """
    raw = raw or read_skeleton_file(clip)
    columns = _resolve_columns(clip, raw.joints)
    if clip.start is not None or clip.end is not None:
        raw = _slice_time_range(raw, clip)
    if raw.joints.size > MAX_SKELETON_VALUES:
        raise InputError(
            f"its skeleton has {raw.joints.size:,} values, and the limit is {MAX_SKELETON_VALUES:,}"
        )
    joints = extract_coordinates(raw.joints, columns)
    # Some trackers mark a missing joint with the largest representable number.
    return raw._replace(joints=np.where(np.abs(joints, dtype=float) < _MAX_COORDINATE, joints, np.nan))


def _resolve_columns(clip: Clip, joints: np.ndarray) -> str:
    """Return "xyz" or "xyc": from the file format, else the declared layout, else the values."""
    if columns := SKELETON_FORMATS[clip.skeleton_format].columns:
        return columns
    if joints.shape[-1] != 3 or (
        isinstance(clip.skeleton, Skeleton) and clip.skeleton.confidence is not None
    ):
        return DEPTH_COLUMNS
    return (
        parse_skeleton_layout(clip.layout)[1]
        or parse_skeleton_layout(clip.skeleton_layout)[1]
        or infer_columns(joints)
    )


def _validate_joints(joints: np.ndarray) -> np.ndarray:
    """Check the dtype, shape and size limits of `joints`, and add the people axis if it is absent."""
    if joints.dtype.kind not in "fiu":
        raise InputError(f"its skeleton has dtype {joints.dtype}, not real numbers")
    if joints.ndim not in (3, 4) or joints.shape[-1] not in (2, 3, 4):
        raise InputError(
            f"its skeleton has the shape {joints.shape},"
            " not (frames, joints, 2 to 4) or (frames, people, joints, 2 to 4)"
        )
    if joints.size == 0:
        raise InputError("its skeleton is empty")
    joints = joints[:, None] if joints.ndim == 3 else joints
    if joints.shape[1] > MAX_PEOPLE:
        raise InputError(
            f"its skeleton has {joints.shape[1]} people as (frames, people, joints, 2 to 4),"
            f" and the limit is {MAX_PEOPLE}"
        )
    if joints.shape[2] > MAX_JOINTS:
        raise InputError(f"its skeleton has {joints.shape[2]} joints, and the limit is {MAX_JOINTS}")
    return joints


def _slice_time_range(raw: RawSkeleton, clip: Clip) -> RawSkeleton:
    """Keep the frames from `clip.start` to `clip.end`. Without timestamps, frames span the clip's video."""
    start, end = clip.start or 0.0, math.inf if clip.end is None else clip.end
    if raw.times is not None:
        first, stop = np.searchsorted(raw.times, [start - 1e-6, end - 1e-6]).tolist()
        sliced = RawSkeleton(raw.joints[first:stop], raw.times[first:stop])
    else:
        frame_count, rate = len(raw.joints), raw.rate
        if clip.video is not None:
            video = probe_video(clip.video, clip.fps)
            range_frames = (min(end, video.duration) - start) * video.rate
            video_frames = video.duration * video.rate
            if abs(frame_count - range_frames) <= 2 < abs(frame_count - video_frames):
                return raw  # the file covers only the range
            rate = frame_count / video.duration
        # 0.03 of a frame is the tolerance for rounding in `start` and `end`.
        first = math.floor(start * rate + 0.03)
        stop = max(first + 1, math.ceil(min(end * rate - 0.03, frame_count)))
        sliced = RawSkeleton(raw.joints[first:stop], rate=rate)
    if not len(sliced.joints):
        raise NoPersonTrackedError("its skeleton has no frame in that range")
    return sliced
