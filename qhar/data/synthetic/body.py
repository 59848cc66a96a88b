"""An articulated figure, whose 23 joints follow from wrist and ankle targets by inverse kinematics.

The joints are those of `qhar23`, this package's skeleton layout (a named joint order).
"""

import colorsys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qhar.data.joints import LAYOUTS

type Joints = dict[str, np.ndarray]  # positions of shape (frames, 3), by joint name
SIDES = {"left": 1.0, "right": -1.0}

_SKIN_COLORS = [
    (246, 208, 180),
    (232, 184, 146),
    (205, 150, 108),
    (168, 114, 78),
    (126, 82, 56),
    (96, 64, 46),
]
_HAIR_COLORS = [(34, 28, 26), (72, 46, 30), (128, 76, 38), (196, 156, 84), (150, 150, 154)]
_TROUSER_COLORS = [(44, 58, 96), (48, 48, 54), (96, 72, 52), (52, 82, 70), (70, 98, 140), (104, 48, 60)]


def sample_color(rng: np.random.Generator, saturation: float, value: float) -> np.ndarray:
    """Return an RGB colour in [0, 255] with a random hue, and the given HSV `saturation` and `value`."""
    return 255 * np.array(colorsys.hsv_to_rgb(rng.random(), saturation, value))


@dataclass(frozen=True, eq=False)
class Appearance:
    """A figure's `height` in metres, its `girth` relative to the average, and its RGB colours."""

    height: float
    girth: float
    skin: np.ndarray
    hair: np.ndarray
    shirt: np.ndarray
    trousers: np.ndarray
    long_sleeves: bool

    @classmethod
    def sample_random(cls, rng: np.random.Generator) -> Appearance:
        return cls(
            height=rng.uniform(1.58, 1.9),
            girth=rng.uniform(0.9, 1.25),
            skin=rng.choice(_SKIN_COLORS),
            hair=rng.choice(_HAIR_COLORS),
            shirt=sample_color(rng, rng.uniform(0.55, 0.85), rng.uniform(0.55, 0.85)),
            trousers=rng.choice(_TROUSER_COLORS),
            long_sleeves=rng.random() < 0.5,
        )


def stack_xyz(x: ArrayLike, y: ArrayLike, z: ArrayLike) -> np.ndarray:
    """Stack numbers or per-frame arrays into (3,) or (frames, 3)."""
    return np.stack(np.broadcast_arrays(x, y, z), axis=-1).astype(float)


class Pose(NamedTuple):
    """Targets in metres for a figure 1.75 m tall: x to its left, y up from the floor, z ahead.

    `lean` bends the trunk forwards, and `tilt` rotates the held object backwards, both in radians. `travel`
    moves the whole figure ahead. Each is one value, or one for each frame.
    """

    right_wrist: np.ndarray = stack_xyz(-0.25, 0.88, 0.04)
    left_wrist: np.ndarray = stack_xyz(0.25, 0.88, 0.04)
    right_ankle: np.ndarray = stack_xyz(-0.12, 0.08, 0)
    left_ankle: np.ndarray = stack_xyz(0.12, 0.08, 0)
    pelvis: np.ndarray = stack_xyz(0, 0.935, 0)
    lean: float | np.ndarray = 0.0
    tilt: float | np.ndarray = 0.0
    travel: float | np.ndarray = 0.0


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _solve_two_bone_ik(
    root: np.ndarray, target: np.ndarray, bone_length: float, bend_direction: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve two-bone inverse kinematics, and return the middle and end joints, each (frames, 3).

    The limb starts at `root`, has two bones of `bone_length`, extends towards `target`, and bends towards
    `bend_direction`.
    """
    direction = _normalize_vectors(target - root)
    half_distance = np.minimum(np.linalg.norm(target - root, axis=-1, keepdims=True) / 2, 0.998 * bone_length)
    normal = _normalize_vectors(
        bend_direction - (direction * bend_direction).sum(axis=-1, keepdims=True) * direction
    )
    middle = root + half_distance * direction + np.sqrt(bone_length**2 - half_distance**2) * normal
    return middle, root + 2 * half_distance * direction


def compute_joints(pose: Pose, appearance: Appearance, n_frames: int) -> Joints:
    """Return each joint of `qhar23`, and the head's centre, as (frames, 3) in the axes of `Pose`."""
    pelvis = np.broadcast_to(pose.pelvis, (n_frames, 3))
    up = stack_xyz(0, np.cos(pose.lean), np.sin(pose.lean))
    forward = stack_xyz(0, -np.sin(pose.lean), np.cos(pose.lean))
    head = pelvis + 0.7 * up + 0.01 * forward
    joints = {"head": head, "nose": head + 0.105 * forward - 0.015 * up}
    for side, sign in SIDES.items():
        lateral = stack_xyz(sign, 0, 0)
        shoulder = pelvis + 0.48 * up + 0.17 * appearance.girth**0.5 * lateral
        hip = pelvis + 0.09 * appearance.girth**0.5 * lateral
        elbow, wrist = _solve_two_bone_ik(
            shoulder, getattr(pose, f"{side}_wrist"), 0.28, stack_xyz(0.6 * sign, -0.7, -0.5)
        )
        knee, ankle = _solve_two_bone_ik(
            hip, getattr(pose, f"{side}_ankle"), 0.43, stack_xyz(0.15 * sign, 0, 1)
        )
        side_joints = {
            "eye": head + 0.085 * forward + 0.015 * up + 0.036 * lateral,
            "ear": head + 0.085 * lateral,
            "shoulder": shoulder,
            "elbow": elbow,
            "wrist": wrist,
            "hand": wrist + 0.07 * _normalize_vectors(wrist - elbow),
            "hip": hip,
            "knee": knee,
            "ankle": ankle,
            "heel": ankle + stack_xyz(0, -0.045, -0.03),
            "toe": ankle + stack_xyz(0.03 * sign, -0.05, 0.15),
        }
        joints |= {f"{side}_{name}": joint for name, joint in side_joints.items()}
    return {
        name: (joint + stack_xyz(0, 0, pose.travel)) * appearance.height / 1.75
        for name, joint in joints.items()
    }


def stack_joints(joints: Joints) -> np.ndarray:
    """Stack named joints into (frames, 23, D)."""
    return np.stack([joints[name] for name in LAYOUTS["qhar23"].joints], axis=1).astype(np.float32)
