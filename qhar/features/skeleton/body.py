"""Fit a reference skeleton to training clips, and align clips to its scale and orientation.

In shapes, n is the number of clips and D is 2 or 3. A body radius is the RMS distance of the joints from
their centroid.

The steps are the 32 time points to which every clip is resampled. A `Layout` lists a skeleton format's joint
names (`joints`) and the index pairs that are connected (`bones`). `solve_rotation(poses, reference)` returns
the least-squares rotation of each pose onto `reference`, for row vectors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy

from qhar.data.joints import Layout
from qhar.features.skeleton import geometry, temporal
from qhar.features.skeleton.geometry import EPSILON, center_poses, compute_norm, solve_rotation

MAX_PAIRS = 256  # of bones, and of joints; larger skeletons use a random subset


class AlignedClips(NamedTuple):
    """Clips in the reference skeleton's axes and scale. A clip has one rotation, so turning is preserved.

    If there is a partner, their joints follow the person's own on the joint axis.

    Attributes:
        poses: Joint positions (n, steps, joints, D), centred at each step.
        velocity: Joint velocities (n, steps, joints, D) per step, including the centroid's motion.
        up: The data set's vertical (n, D) in each clip's aligned axes. It distinguishes a person who lies
            throughout from one who stands.
    """

    poses: np.ndarray
    velocity: np.ndarray
    up: np.ndarray

    @property
    def speed(self) -> np.ndarray:
        """The RMS joint speed, of shape (n, steps)."""
        return np.sqrt(np.einsum("ntjd,ntjd->nt", self.velocity, self.velocity) / self.velocity.shape[2])


def standardize_clips(clips: Sequence[np.ndarray]) -> np.ndarray:
    """Resample, centre and scale `clips` (frames, joints, D) to a float32 array (n, steps, joints, D).

    Each clip gets zero mean and a body radius of 1, which removes its frame rate, origin and unit.
    """
    stacked = np.stack([temporal.resample_frames(clip, temporal.STEP_COUNT) for clip in clips])
    stacked -= stacked.mean(axis=(1, 2), keepdims=True)
    radius = np.sqrt(np.square(center_poses(stacked)).sum(axis=3).mean(axis=(1, 2)))
    radius = np.maximum(radius, EPSILON * stacked.std(axis=(1, 2, 3)))  # all joints may coincide
    return (stacked / np.where(radius > 0, radius, 1)[:, None, None, None]).astype(np.float32)


@dataclass(frozen=True)
class ReferenceSkeleton:
    """The mean pose and topology of the training skeletons. The fields are saved in model files.

    Attributes:
        axes: The orthogonal map (D, D) from the data's coordinates to the principal axes of `reference`.
        reference: The generalised Procrustes mean pose (joints, D), with its longest axis first.
        up: The mean direction (D,) of the body's longest axis, as a unit vector.
        bones: Pairs of joint indices (n_bones, 2) that connect all joints.
        bone_pairs: Pairs of indices of adjacent bones, for angles.
        joint_pairs: Pairs of joint indices, for distances.
        mirror_indices: For each joint, the index of its left-right counterpart, or its own.
        reflection: The reflection (D, D) that maps each joint of `reference` onto its counterpart.
    """

    axes: np.ndarray
    reference: np.ndarray
    up: np.ndarray
    bones: np.ndarray
    bone_pairs: np.ndarray
    joint_pairs: np.ndarray
    mirror_indices: np.ndarray
    reflection: np.ndarray

    @classmethod
    def fit(cls, clips: np.ndarray, layout: Layout | None, rng: np.random.Generator) -> Self:
        """Fit a reference skeleton.

        Args:
            clips: The output of `standardize_clips`.
            layout: The joint layout, or None to infer the bones and left-right counterparts from `clips`.
            rng: Draws the subsets of bone pairs and joint pairs.
        """
        subsampled = center_poses(clips[:, :: temporal.STEP_COUNT // 8])
        poses = subsampled.reshape(-1, *subsampled.shape[2:]).astype(float)
        mean_pose = geometry.compute_mean_pose(poses)
        axes = _compute_principal_axes(mean_pose)
        reference = mean_pose @ axes
        up = solve_rotation(poses @ axes, reference)[..., 0].mean(axis=0)
        bones = geometry.infer_bones(subsampled) if layout is None else np.array(layout.bones)
        # A person's second longest axis runs from side to side.
        flip = np.diag([1.0, -1.0, 1.0][: reference.shape[1]])
        mirror_indices = get_mirror_indices(layout) if layout else _match_joints(reference, reference @ flip)
        return cls(
            axes=axes.astype(np.float32),
            reference=reference.astype(np.float32),
            up=(up / (compute_norm(up) + EPSILON)).astype(np.float32),
            bones=bones,
            bone_pairs=rng.permutation(geometry.find_adjacent_bones(bones))[:MAX_PAIRS],
            joint_pairs=rng.permutation(np.transpose(np.triu_indices(len(reference), 1)))[:MAX_PAIRS],
            mirror_indices=mirror_indices,
            reflection=(flip @ solve_rotation(reference[mirror_indices] @ flip, reference)).astype(
                np.float32
            ),
        )

    def compute_bone_lengths(self, clips: np.ndarray) -> np.ndarray:
        """Return the bone lengths (n, n_bones) of `clips`, as medians over steps to resist glitches."""
        return np.median(geometry.compute_euclidean_distances(clips, self.bones), axis=1)

    def align_clips(self, clips: np.ndarray) -> AlignedClips:
        """Scale and rotate `clips`, from `standardize_clips`, onto the reference.

        The transform is estimated from the first person, and is also applied to a partner's joints.
        """
        reference_length = geometry.compute_euclidean_distances(self.reference, self.bones).sum()
        total_lengths = self.compute_bone_lengths(clips).sum(axis=1)
        scales = np.where(total_lengths > EPSILON, reference_length / (total_lengths + EPSILON), 1)
        clips = scales[:, None, None, None] * clips @ self.axes
        mean_poses = center_poses(clips[:, :, : len(self.reference)].mean(axis=1))
        rotations = solve_rotation(mean_poses, self.reference)
        clips = clips @ rotations[:, None]
        return AlignedClips(center_poses(clips), np.gradient(clips, axis=1), self.up @ rotations)

    def mirror_clips(self, clips: AlignedClips) -> AlignedClips:
        """Return `clips` reflected, with each person's left and right joints exchanged."""
        poses, velocity, up = (array @ self.reflection for array in clips)
        person_offsets = range(0, poses.shape[2], len(self.mirror_indices))
        joint_indices = np.concatenate([offset + self.mirror_indices for offset in person_offsets])
        return AlignedClips(poses.take(joint_indices, axis=2), velocity.take(joint_indices, axis=2), up)


def get_mirror_indices(layout: Layout) -> np.ndarray:
    """Return, for each joint of `layout`, the index of its left-right counterpart, or its own."""
    mirrored_names = (
        name.replace("left_", "right_") if "left_" in name else name.replace("right_", "left_")
        for name in layout.joints
    )
    return np.array([layout.joints.index(name) for name in mirrored_names])


def _compute_principal_axes(pose: np.ndarray) -> np.ndarray:
    """Return the principal axes of `pose` as columns (D, D), longest first, with canonical signs."""
    axes = np.linalg.svd(pose)[2].T
    # Unequal joint weights determine the sign of each axis, even for a symmetric body.
    signs = np.sqrt(np.arange(len(pose))) @ pose @ axes
    return np.where(signs < 0, -axes, axes)


def _match_joints(pose: np.ndarray, other_pose: np.ndarray) -> np.ndarray:
    """Return the joint of `other_pose` for each joint of `pose`, by least-squares linear assignment."""
    costs = scipy.spatial.distance.cdist(pose, other_pose, "sqeuclidean")
    return scipy.optimize.linear_sum_assignment(costs)[1]
