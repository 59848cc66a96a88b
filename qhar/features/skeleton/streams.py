"""Feature streams: the quantities that are computed at every time step of aligned skeleton clips.

Each function in `STREAMS` maps a reference skeleton and n aligned clips to an array (n, steps, ...), which
the aggregators pool over time. Lengths are in body radii, and velocities in body radii per step.

Each clip has been resampled to 32 steps, and scaled and rotated onto `body.reference`, the mean training
pose. A body radius is the RMS distance of the joints from their centroid. `clips.poses` and `clips.velocity`
have shape (n, steps, joints, 2 or 3), and a partner's joints, if any, follow the person's own. `clips.speed`
is the RMS joint speed, and `clips.up` is the data set's vertical in the clip's rotated axes. `body.bones` and
`body.joint_pairs` are pairs of joint indices, and `body.bone_pairs` are pairs of adjacent bones. A geodesic
distance is the length of the shortest path along the bones.
"""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from qhar.features.skeleton import geometry, temporal
from qhar.features.skeleton.body import AlignedClips, ReferenceSkeleton

SPEED_OFFSET = 0.002  # below this speed, normalised velocities shrink to zero instead of being amplified
MIN_STREAM_STD = 0.05  # limits the amplification of a nearly constant stream
CONTACT_DISTANCE = 0.2  # joints closer than this are effectively in contact
RATE_NOISE_FLOOR = 0.01  # a square root would amplify smaller rates of change, which are noise
VERTICAL_AXIS = 0  # the reference skeleton's longest axis


def compute_streams(names: Iterable[str], body: ReferenceSkeleton, clips: AlignedClips) -> np.ndarray:
    """Compute the `STREAMS` in `names`, flattened and concatenated to shape (n, steps, width)."""
    streams = [STREAMS[name](body, clips) for name in names]
    return np.concatenate([values.reshape(*values.shape[:2], -1) for values in streams], axis=2)


def compute_stream_scales(
    weights: Mapping[str, float], body: ReferenceSkeleton, clips: AlignedClips
) -> np.ndarray:
    """Return the factors (width,) that give each stream in `weights` its weight as total standard deviation.

    The factors apply to the columns of `compute_streams`, and the deviations are measured on `clips`.
    """
    scales = []
    for name, weight in weights.items():
        values = compute_streams([name], body, clips)
        std = np.sqrt(values.var(axis=(0, 1), dtype=float).sum())
        # Tilt matters only if some training clips lie down; amplified, it would encode the camera angle.
        scale = min(3 * std, 1) if name == "up" else 1 / max(std, MIN_STREAM_STD)
        scales.append(np.full(values.shape[2], weight * scale, np.float32))
    return np.concatenate(scales)


def _normalize_velocity(clips: AlignedClips) -> np.ndarray:
    """Return the joint velocities divided by each clip's RMS speed, which mostly reflects the subject."""
    rms_speed = np.sqrt(np.square(clips.speed).mean(axis=1)) + SPEED_OFFSET
    return clips.velocity / rms_speed[:, None, None, None]


def _compute_extension(body: ReferenceSkeleton, clips: AlignedClips) -> np.ndarray:
    """Return Euclidean over geodesic distance for each joint pair: 1 along a straight limb of any length."""
    geodesic = geometry.compute_geodesic_distances(body.compute_bone_lengths(clips.poses), body.bones)
    pair_geodesic = geodesic[:, *body.joint_pairs.T][:, None]
    # A tracking glitch can stretch a short bone to many times its median length.
    return np.minimum(_compute_joint_distances(body, clips) / (pair_geodesic + 1000 * geometry.EPSILON), 2)


def _compress_distances(distances: np.ndarray) -> np.ndarray:
    """Return log distances, because a given displacement matters more between joints that are close."""
    return np.log(distances + CONTACT_DISTANCE)


def _compute_compressed_rate(series: np.ndarray) -> np.ndarray:
    """Return a signed square root of the time derivative, so that a spike does not dominate steady motion."""
    rate = np.gradient(series, axis=1)
    return rate / np.sqrt(np.abs(rate) + RATE_NOISE_FLOOR)


def _compute_joint_distances(body: ReferenceSkeleton, clips: AlignedClips) -> np.ndarray:
    return geometry.compute_euclidean_distances(clips.poses, body.joint_pairs)


def _compute_vertical_displacement(body: ReferenceSkeleton, clips: AlignedClips) -> np.ndarray:
    """Return each joint's height above its mean in the clip, including the whole body's vertical motion."""
    heights = clips.velocity[..., VERTICAL_AXIS].cumsum(axis=1)
    return heights - heights.mean(axis=1, keepdims=True)


def _compute_height_asymmetry(body: ReferenceSkeleton, clips: AlignedClips) -> np.ndarray:
    """Return the absolute height difference between each joint and its left-right counterpart."""
    heights = clips.poses[..., VERTICAL_AXIS]
    return np.abs(heights - heights[..., body.mirror_indices])


def _compute_speeds(body: ReferenceSkeleton, clips: AlignedClips) -> np.ndarray:
    """Return the square roots of the centroid's horizontal speed and of the mean joint speed about it."""
    ground_speed = geometry.compute_norm(np.delete(clips.velocity.mean(axis=2), VERTICAL_AXIS, axis=-1))
    joint_speed = geometry.compute_norm(geometry.center_poses(clips.velocity)).mean(axis=2)
    return np.sqrt(np.stack([ground_speed, joint_speed], axis=2))


def _compute_partner_distances(body: ReferenceSkeleton, clips: AlignedClips) -> np.ndarray:
    """Return the distances from a person's joints to the partner's: like joints, then `body.joint_pairs`."""
    joint_count = len(body.reference)
    pairs = np.vstack([np.arange(joint_count)[:, None].repeat(2, axis=1), body.joint_pairs])
    return geometry.compute_euclidean_distances(clips.poses, pairs + np.array([0, joint_count]))


def _compute_contact(body: ReferenceSkeleton, clips: AlignedClips) -> np.ndarray:
    """Return the log distance from each of a person's joints to the partner's nearest joint."""
    person, partner = np.split(clips.poses, 2, axis=2)
    min_distances = [
        geometry.compute_norm(partner - person[:, :, [index]]).min(axis=2) for index in range(person.shape[2])
    ]
    return _compress_distances(np.stack(min_distances, axis=2))


STREAMS: dict[str, Callable[[ReferenceSkeleton, AlignedClips], np.ndarray]] = {
    "positions": lambda body, clips: clips.poses,
    "bone_directions": lambda body, clips: geometry.compute_directions(clips.poses, body.bones),
    "velocity": lambda body, clips: _normalize_velocity(clips),
    "velocity_context": lambda body, clips: temporal.stack_adjacent_steps(_normalize_velocity(clips)),
    "up": lambda body, clips: clips.up[:, None].repeat(temporal.STEP_COUNT, axis=1),
    "procrustes": lambda body, clips: geometry.align_procrustes(clips.poses, body.reference),
    "extension": _compute_extension,
    "angles": lambda body, clips: geometry.compute_relative_angles(clips.poses, body.bones, body.bone_pairs),
    "log_distances": lambda body, clips: _compress_distances(_compute_joint_distances(body, clips)),
    "distance_rates": lambda body, clips: _compute_compressed_rate(_compute_joint_distances(body, clips)),
    "bone_inclinations": lambda body, clips: geometry.compute_directions(clips.poses, body.bones)[
        ..., VERTICAL_AXIS
    ],
    "vertical_velocity": lambda body, clips: _normalize_velocity(clips)[..., VERTICAL_AXIS],
    "vertical_displacement": _compute_vertical_displacement,
    "height_asymmetry": _compute_height_asymmetry,
    "speeds": _compute_speeds,
    "partner_log_distances": lambda body, clips: _compress_distances(_compute_partner_distances(body, clips)),
    "partner_distance_rates": lambda body, clips: _compute_compressed_rate(
        _compute_partner_distances(body, clips)
    ),
    "contact": _compute_contact,
}
