"""Clean a raw skeleton clip: repair tracking glitches, and find the idle frames at either end.

Lengths are in body radii. A body radius is the RMS distance of the joints from their centroid, about half a
metre for an adult.
"""

import numpy as np
import scipy

from qhar.features.skeleton.geometry import center_poses, compute_euclidean_distances, compute_norm

MIN_BODY_JUMP_RADII, MIN_JOINT_JUMP_RADII = 0.6, 0.8  # per frame; a hand moves faster than a body
MIN_JUMPING_JOINT_FRACTION = 0.75  # if this many joints jump together, the whole body has jumped
LOW_FRAME_RATE = 5  # below this, real displacements grow, so the body jump threshold grows too
MAX_BONE_STRETCH_RADII = 0.4  # an outlier joint lengthens a bone by more; the fastest real movement does not
MEDIAN_WINDOW_FRAMES = 5  # enough for the median to reject a jump and its return
MAX_GLITCH_SECONDS, MAX_GLITCH_FRAMES = 0.3, 5  # a displacement that exceeds both may be real
SMOOTHING_SIGMA_SECONDS = 0.07  # removes sensor noise, but no gesture
MAX_IDLE_FRACTION = 0.2  # of the clip's largest displacement
MIN_ACTION_RADII = 0.3  # a clip in which no joint moves this far is a static posture, and is not trimmed
TRANSLATION_WEIGHT = 0.4  # of whole-body displacement, because people sway while they wait
PADDING_FRACTION = 0.15  # of the action's duration, kept at each end for its slow start and finish


def repair_glitches(track: np.ndarray, rate: float, bones: np.ndarray) -> np.ndarray:
    """Subtract whole-body jumps from one person's joints, then interpolate over outlier joints.

    Args:
        track: Floating-point joints of shape (frames, joints, D). It is not modified.
        rate: The frame rate, in frames per second.
        bones: Pairs of joint indices, of shape (n_bones, 2).

    Returns:
        An array of the same shape as `track`.
    """
    radius = _compute_body_radius(track)
    jump_threshold = MIN_BODY_JUMP_RADII * radius
    if len(track) <= MEDIAN_WINDOW_FRAMES or compute_norm(np.diff(track, axis=0)).max() <= jump_threshold:
        return track
    residuals = _compute_step_residuals(track)
    joint_jumped = compute_norm(residuals) > jump_threshold * max(1, LOW_FRAME_RATE / rate)
    body_jumped = joint_jumped.mean(axis=1) >= MIN_JUMPING_JOINT_FRACTION
    body_jumps = np.median(residuals, axis=1, keepdims=True) * body_jumped[:, None, None]
    track = np.concatenate([track[:1], track[1:] - body_jumps.cumsum(axis=0)])

    bone_lengths = compute_euclidean_distances(track, bones)
    typical_lengths = np.quantile(bone_lengths, 0.25, axis=0)  # a glitch may fill half of a short clip
    is_stretched = (bone_lengths > typical_lengths + MAX_BONE_STRETCH_RADII * radius).any(axis=1)
    joint_jumped = compute_norm(_compute_step_residuals(track)) > MIN_JOINT_JUMP_RADII * radius
    for joint_index in np.flatnonzero(joint_jumped.any(axis=0)):
        run_indices = np.r_[0, joint_jumped[:, joint_index].cumsum()]  # each jump starts a new run of frames
        run_lengths = np.bincount(run_indices)[run_indices]
        is_outlier = is_stretched & (run_lengths <= max(MAX_GLITCH_FRAMES, MAX_GLITCH_SECONDS * rate))
        if not is_outlier.all():
            for coordinate in track[:, joint_index].T:
                coordinate[is_outlier] = np.interp(
                    np.flatnonzero(is_outlier), np.flatnonzero(~is_outlier), coordinate[~is_outlier]
                )
    return track


def find_active_frames(joints: np.ndarray, rate: float) -> slice:
    """Return the frames from when anyone leaves their first pose until everyone reaches their last, padded.

    Args:
        joints: Floating-point array of shape (frames, people, joints, D).
        rate: The frame rate, in frames per second.
    """
    smoothed = scipy.ndimage.gaussian_filter1d(joints, max(SMOOTHING_SIGMA_SECONDS * rate, 1), axis=0)
    smoothed = smoothed - (1 - TRANSLATION_WEIGHT) * smoothed.mean(axis=2, keepdims=True)
    from_first, from_last = (compute_norm(smoothed - smoothed[index]).max(axis=(1, 2)) for index in (0, -1))
    max_displacement = max(from_first.max(), from_last.max())
    if max_displacement <= MIN_ACTION_RADII * _compute_body_radius(joints):
        return slice(None)
    start = np.argmax(from_first > MAX_IDLE_FRACTION * max_displacement)
    stop = len(joints) - np.argmax(from_last[::-1] > MAX_IDLE_FRACTION * max_displacement)
    padding = 1 + round(PADDING_FRACTION * (stop - start))
    return slice(max(start - padding, 0), stop + padding)


def _compute_body_radius(poses: np.ndarray) -> float:
    """Return the median body radius of `poses` (..., joints, D)."""
    return float(np.median(np.sqrt(np.square(compute_norm(center_poses(poses))).mean(axis=-1))))


def _compute_step_residuals(track: np.ndarray) -> np.ndarray:
    """Return the frame-to-frame displacements (frames - 1, joints, D) minus their running median."""
    steps = np.diff(track, axis=0)
    return steps - scipy.ndimage.median_filter(steps, (MEDIAN_WINDOW_FRAMES, 1, 1), mode="mirror")
