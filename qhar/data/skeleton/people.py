"""Person tracking in joints of shape (frames, people, joints, D), which may list people in any order."""

import numpy as np
import scipy

MIN_TRACK_FRACTION = 0.2  # of the longest track's frame count; shorter tracks are false detections
MOTION_WEIGHT = 0.25  # enough to decide between two adults, too little to favour a distant passer-by


def get_missing_mask(joints: np.ndarray) -> np.ndarray:
    """Return a mask (...) of the `joints` (..., D) that are not finite, or have all coordinates zero."""
    return ~(np.isfinite(joints).all(axis=-1) & joints.any(axis=-1))


def split_tracks(joints: np.ndarray) -> list[np.ndarray]:
    """Return each person's track (frames, joints, D), most prominent first, with missing joints unfilled.

    Prominence is frame count × body size × (1 + `MOTION_WEIGHT` × motion relative to the largest).
    """
    if joints.shape[1] == 1 or get_missing_mask(joints).all():
        return [joints[:, 0]]
    people = _associate_poses(joints).swapaxes(0, 1)
    frame_counts = (~get_missing_mask(people)).any(axis=2).sum(axis=1)
    is_long_enough = frame_counts >= MIN_TRACK_FRACTION * frame_counts.max()
    people, frame_counts = people[is_long_enough], frame_counts[is_long_enough]
    size, motion = np.transpose([_measure_size_and_motion(person) for person in people])
    prominence = frame_counts * size * (1 + MOTION_WEIGHT * motion / (motion.max() or 1))
    coordinate_sums = np.nansum(people, axis=(1, 2, 3))  # breaks ties independently of the input order
    return list(people[np.lexsort([coordinate_sums, -prominence])])


def _associate_poses(joints: np.ndarray) -> np.ndarray:
    """Reorder each frame's people by Hungarian matching to the last pose of each track.

    The cost is the mean distance between the joints that both poses have.
    """
    associated = np.full(joints.shape, np.nan)
    detections = np.where(get_missing_mask(joints)[..., None], np.nan, joints)
    last_poses = np.full(joints.shape[1:], np.nan)
    for frame, poses in enumerate(detections):
        present = np.flatnonzero(np.isfinite(poses).any(axis=(1, 2)))
        distances = np.linalg.norm(poses[present, None] - last_poses, axis=3)
        shared_joint_counts = np.isfinite(distances).sum(axis=2)
        cost = np.nansum(distances, axis=2) / np.maximum(shared_joint_counts, 1)
        # Start a track only if no existing one is free.
        cost[shared_joint_counts == 0] = 2 * cost.max(initial=0) + 1
        track_indices = scipy.optimize.linear_sum_assignment(cost)[1]
        associated[frame, track_indices], last_poses[track_indices] = joints[frame, present], poses[present]
    return associated


def _measure_size_and_motion(person: np.ndarray) -> tuple[float, float]:
    """Return the RMS distances of joints from their frame's centroid, and from their own mean position."""
    masked = np.ma.masked_array(person, np.broadcast_to(get_missing_mask(person)[..., None], person.shape))
    size, motion = (np.sqrt(masked.var(axis=axis).sum(axis=-1).mean()) for axis in (1, 0))
    return size, motion
