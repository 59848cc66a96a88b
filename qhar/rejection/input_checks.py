"""Checks that reject a clip whatever its activity: no person, no motion, or another skeleton convention.

`skeleton.joints` has shape (frames, people, joints, dimensions), with the most prominent person first.
`standardize_clips` resamples each sequence to a fixed length, centres it and scales it to a body radius (the
RMS distance of the joints from their centroid) of 1. In a `ReferenceSkeleton`, `reference` is the mean pose
on its principal axes, longest first, `bones` are pairs of joint indices, and `align_clips` rotates and scales
clips onto that pose.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from qhar.data import Skeleton
from qhar.data.joints import LAYOUTS
from qhar.features import ClipFeatures
from qhar.features.skeleton.body import ReferenceSkeleton, standardize_clips
from qhar.features.skeleton.geometry import EPSILON, compute_euclidean_distances, compute_norm
from qhar.features.skeleton.vectorizer import MAX_FIT_CLIPS

NO_PERSON_REASON, NO_MOTION_REASON = "nobody in view", "nothing happens"
SKELETON_REASONS = ("unfamiliar body", "upside-down body", "mirrored body")
CHECK_REASONS = (NO_PERSON_REASON, *SKELETON_REASONS, NO_MOTION_REASON)  # the first failed check is reported

MIN_JOINT_DISPLACEMENT = 0.1  # in body radii, about 5 cm, which exceeds a static tracker's jitter
MIN_MASK_MOTION = 1e-3  # in crop widths for each frame
BONE_ERROR_TOLERANCE = 0.25  # the L1 error of the relative bone lengths that is always accepted
REVERSAL_MARGIN = 0.2  # how far below zero a cosine must be to count as reversed
MIN_MEDIAN_COSINE = 0.5  # below it, the training skeletons have no consistent orientation to check against


@dataclass(frozen=True, eq=False)
class SkeletonValidator:
    """Detects a skeleton whose joint order, vertical axis or handedness differs from the training data's.

    Attributes:
        reference: The mean skeleton of the training clips.
        thresholds: Shape (3,), the lowest accepted value of each statistic of `_compute_statistics`.
    """

    reference: ReferenceSkeleton
    thresholds: np.ndarray

    @classmethod
    def fit(cls, clips: Sequence[ClipFeatures], rng: np.random.Generator) -> Self | None:
        """Return None unless `clips` has skeletons, all with the same number of joints, at least 3."""
        skeletons = [clip.skeleton for clip in clips if clip.skeleton]
        shapes = {skeleton.joints.shape[2:] for skeleton in skeletons}
        if len(shapes) != 1 or shapes.pop()[0] < 3:
            return None
        joints = standardize_clips(
            [skeletons[i].joints[:, 0] for i in rng.permutation(len(skeletons)).tolist()]
        )
        reference = ReferenceSkeleton.fit(joints[:MAX_FIT_CLIPS], LAYOUTS.get(skeletons[0].layout or ""), rng)
        bone_scores, *cosines = _compute_statistics(reference, joints).T
        thresholds = [min(2 * np.quantile(bone_scores, 0.1), -BONE_ERROR_TOLERANCE)]
        thresholds += [
            min(np.quantile(values, 0.01), -REVERSAL_MARGIN)
            if np.median(values) > MIN_MEDIAN_COSINE
            else -np.inf
            for values in cosines
        ]
        return cls(reference, np.array(thresholds))

    def find_failures(self, skeleton: Skeleton) -> np.ndarray:
        """Return whether the most prominent person fails the check for each of SKELETON_REASONS."""
        if skeleton.joints.shape[2:] != self.reference.reference.shape:
            return np.array([True, False, False])
        return (
            _compute_statistics(self.reference, standardize_clips([skeleton.joints[:, 0]]))[0]
            < self.thresholds
        )


def run_input_checks(clips: Sequence[ClipFeatures], validator: SkeletonValidator | None) -> np.ndarray:
    """Return a boolean array (clips, len(CHECK_REASONS)) that is True where a clip fails a check."""
    failures = np.zeros((len(clips), len(CHECK_REASONS)), bool)
    for row, clip in zip(failures, clips, strict=True):
        row[0], row[-1] = not clip.has_people, not _has_motion(clip)
        if validator and clip.skeleton:
            row[1:-1] = validator.find_failures(clip.skeleton)
    return failures


def _has_motion(clip: ClipFeatures) -> bool:
    """Return whether the video or the skeleton moves; True for a row of a matrix, which has neither."""
    # `tracks` is None without video. `mask_motion[..., 0]` is the total change in a person's segmentation
    # mask to the next frame, and "scene-flow" describes the motion in the whole frame.
    tracks = clip.tracks
    if tracks and (
        tracks.mask_motion[..., 0].mean() > MIN_MASK_MOTION or np.any(clip.scene.get("scene-flow"))
    ):
        return True
    if clip.skeleton:
        joints = standardize_clips([*clip.skeleton.joints.swapaxes(0, 1)])
        return bool(compute_norm(joints - joints.mean(axis=1, keepdims=True)).max() > MIN_JOINT_DISPLACEMENT)
    return tracks is None


def _compute_statistics(reference: ReferenceSkeleton, joints: np.ndarray) -> np.ndarray:
    """Compare standardised `joints` (clips, steps, joints, dimensions) with `reference`.

    Returns:
        Shape (clips, 3): the negated L1 error of the relative bone lengths, the cosine with the reference's
        up direction, and the cosine with its handedness. No rotation undoes a reflection, so after alignment
        a mirrored skeleton is reversed along its axis of least variance, the last.
    """
    lengths = reference.compute_bone_lengths(joints)
    expected = compute_euclidean_distances(reference.reference, reference.bones)
    errors = lengths / (lengths.sum(axis=1, keepdims=True) + EPSILON) - expected / (expected.sum() + EPSILON)
    aligned = reference.align_clips(joints)
    depths, expected_depths = aligned.poses[..., -1].mean(axis=1), reference.reference[:, -1]
    handedness = depths @ expected_depths / (compute_norm(depths) * compute_norm(expected_depths) + EPSILON)
    return np.c_[-np.abs(errors).sum(axis=1), aligned.up[:, 0], handedness]
