"""`read_skeleton`: from a clip's raw joints to tracked, gap-free and evenly spaced `Skeleton` arrays.

A `Clip` refers to a pose file, with an optional video and time range. `read_clip_joints` returns that range's
coordinates (frames, people, joints, D = 2 or 3), timestamps in seconds (None if evenly spaced) and frame
rate. `split_tracks` matches people across frames, and sorts them by prominence: frame count × body size, with
a bonus for motion. A layout is a named joint order; `qhar23` is this package's own, with 23 joints.
"""

import numpy as np

from qhar.data.arrays import RawSkeleton, Skeleton
from qhar.data.clip import Clip
from qhar.data.joints import convert_blazepose_joints, get_layout
from qhar.data.skeleton.columns import parse_skeleton_layout
from qhar.data.skeleton.files import NoPersonTrackedError, read_clip_joints
from qhar.data.skeleton.people import get_missing_mask, split_tracks
from qhar.data.skeleton_formats import SKELETON_FORMATS
from qhar.errors import InputError


def interpolate_missing_joints(joints: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
    """Return a float32 copy of `joints` (frames, joints, D) with NaN and all-zero joints filled.

    Gaps are interpolated linearly in `times` (frames,), or in the frame index, and the nearest observation
    is repeated at either end. A joint that is never observed is set to the centroid of the observed ones.
    The exception is the root of root-centred data, which is set to zero: a never-observed joint that is zero
    in at least one frame, when the bounding box of the observed joints contains the origin.

    Raises:
        NoPersonTrackedError: If every joint is missing in every frame.
    """
    joints = np.array(joints, dtype=np.float32)
    missing = get_missing_mask(joints)
    if not missing.any():
        return joints
    if missing.all():
        raise NoPersonTrackedError("its skeleton has no usable frame: every joint is zero or NaN")
    times = np.arange(len(joints)) if times is None else times
    never_observed = missing.all(axis=0)
    for joint in np.flatnonzero(missing.any(axis=0) & ~never_observed):
        gaps = missing[:, joint]
        for track in joints[:, joint].T:
            track[gaps] = np.interp(times[gaps], times[~gaps], track[~gaps])

    observed = joints[:, ~never_observed]
    around_origin = ((observed.min(axis=(0, 1)) <= 0) & (observed.max(axis=(0, 1)) >= 0)).all()
    is_root = never_observed & (joints == 0).all(axis=2).any(axis=0) & around_origin
    joints[:, never_observed] = observed.mean(axis=1, keepdims=True)
    joints[:, is_root] = 0
    return joints


def read_skeleton(clip: Clip, raw: RawSkeleton | None = None) -> Skeleton:
    """Read a clip's skeleton, with people tracked, missing joints filled and frames evenly spaced.

    Leading and trailing frames with no person are dropped, unless the clip has a video to stay aligned with.

    Args:
        clip: A clip with a skeleton.
        raw: The whole file, from `read_skeleton_file(clip)`, so that clips that are different time ranges of
            one file need not each read it.

    Returns:
        Float32 joints of shape (frames, people, joints, 2 or 3), most prominent person first. An absent
        person keeps their nearest observed pose. `blazepose-33` is converted to `qhar23`.

    Raises:
        InputError: If the skeleton is unusable. The message omits the clip's name, which the caller adds.
    """
    joints, times, rate = read_clip_joints(clip, raw)
    # The layout that the clip declares, else the one that the file format implies for this joint count.
    layout = parse_skeleton_layout(clip.layout)[0] or SKELETON_FORMATS[clip.skeleton_format].layouts.get(
        joints.shape[2]
    )
    if layout is not None and (expected := len(get_layout(layout).joints)) != joints.shape[2]:
        raise InputError(f"its skeleton has {joints.shape[2]} joints, but the layout {layout} has {expected}")
    if clip.video is None and len(
        occupied_frames := np.flatnonzero(~get_missing_mask(joints).all(axis=(1, 2)))
    ):
        span = slice(occupied_frames[0], occupied_frames[-1] + 1)
        joints, times = joints[span], None if times is None else times[span]
    joints = np.stack([interpolate_missing_joints(track, times) for track in split_tracks(joints)], axis=1)
    if times is not None:
        joints = _resample_evenly(joints, times)
        rate = (len(joints) - 1) / float(times[-1] - times[0]) if len(times) > 1 else rate
    if layout == "blazepose-33":
        return Skeleton(convert_blazepose_joints(joints), "qhar23", rate)
    return Skeleton(joints, layout, rate)


def _resample_evenly(joints: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Resample `joints`, recorded at increasing `times`, linearly at the median time step."""
    if len(times) < 3:
        return joints
    # The factor 10 bounds memory use when a long gap in `times` spans many median steps.
    frame_count = min(round((times[-1] - times[0]) / np.median(np.diff(times))) + 1, 10 * len(times))
    position = np.interp(np.linspace(times[0], times[-1], frame_count), times, np.arange(len(times)))
    previous = np.minimum(position.astype(int), len(times) - 2)
    weight = (position - previous).astype(np.float32)[:, None, None, None]
    return (1 - weight) * joints[previous] + weight * joints[previous + 1]
