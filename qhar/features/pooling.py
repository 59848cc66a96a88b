"""Pool a clip's per-frame descriptors over time and over people, into fixed-width vectors.

Each person is first mirrored, if necessary, to face right: towards the other person, or else in the
direction in which they move and reach. An action then has the same features from either side. The
vectorizer's "heading" block records the mirroring, for classes that differ only in direction.

A descriptor is a feature extractor. `clip.people[name]` is its output (frames, people, width); that of "flow"
is optical-flow histograms on a grid of cells. `clip.poses` holds each joint's pixel x and y, then its 3-D
position, in `qhar23`, qhar's order of 23 joints. The arrays of `clip.tracks` start with (frames, people).
`visibility` is 2 for a detected person, 1 for a whole-frame placeholder and 0 for absence. `scene_windows` is
the crop's centre x, centre y and side without camera motion; the side is `WINDOW_TO_BODY_RATIO` body heights.
`mask_motion` is the change in the person's mask, as the two sums that `_measure_motion` returns.
"""

from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from qhar.data import Skeleton
from qhar.data.joints import LAYOUTS
from qhar.data.skeleton.reading import interpolate_missing_joints
from qhar.features.clip_features import ClipFeatures, Tracks
from qhar.features.skeleton.body import get_mirror_indices
from qhar.vision.tracking.crops import WINDOW_TO_BODY_RATIO

PHASE_COUNT = 3  # beginning, middle and end
PHASE_SIGMA = 0.6  # of a phase's Gaussian window, in phases; the overlap makes pooling tolerant of timing
MIN_VISIBLE_FRACTION = 0.25  # of the most visible person's frame count; anyone below it is ignored
VELOCITY_WEIGHT = 4.0  # of horizontal velocity against motion asymmetry, in estimating the heading
FLOW_GRID_SIZE = 7  # cells per side of the `flow` descriptor
_JOINT_MIRROR_INDICES = get_mirror_indices(LAYOUTS["qhar23"])


class Actor(NamedTuple):
    """A person whose descriptors are pooled.

    Attributes:
        person_index: The index on the person axis of the clip's arrays.
        frame_mask: Boolean array (frames,), True where the person is visible.
        mirrored: Whether the person faces left, so that their descriptors must be mirrored.
    """

    person_index: int
    frame_mask: np.ndarray
    mirrored: bool = False

    def select_frames(self, array: np.ndarray) -> np.ndarray:
        """Return this person's visible frames from `array` of shape (frames, people, ...)."""
        return array[self.frame_mask, self.person_index]


@dataclass(frozen=True)
class Pooling:
    """The pooling parameters, which are saved in model files.

    Attributes:
        phases: The number of overlapping temporal windows that are averaged separately.
        by: How a single actor and their heading are chosen. "mask" takes the largest crop area summed over
            frames, and locates motion by the change in the mask. "flow" takes the most optical-flow energy,
            and locates motion by that energy.
    """

    phases: int = PHASE_COUNT
    by: Literal["mask", "flow"] = "mask"

    def select_actors(self, clip: ClipFeatures, max_people: int) -> list[Actor]:
        """Return up to `max_people` (1 or 2) actors of `clip`, or an empty list if it has no video."""
        if (tracks := clip.tracks) is None:
            return []
        visible = tracks.visibility == tracks.visibility.max()
        frame_counts = visible.sum(axis=0)
        person_indices = np.flatnonzero(frame_counts >= MIN_VISIBLE_FRACTION * frame_counts.max())
        actors = [Actor(int(index), visible[:, index]) for index in person_indices]
        if len(actors) > max_people:
            actors = [max(actors, key=lambda actor: self._compute_prominence(clip, tracks, actor))]
        if len(actors) == 1:
            total_motion, signed_motion = self._measure_motion(clip, tracks, actors[0])
            velocity = _compute_horizontal_velocity(actors[0].select_frames(tracks.scene_windows))
            heading = VELOCITY_WEIGHT * velocity + signed_motion / (total_motion + 1e-9)
            return [actors[0]._replace(mirrored=heading < 0)]
        x0, x1 = (actor.select_frames(tracks.scene_windows)[:, 0].mean() for actor in actors)
        return [actors[0]._replace(mirrored=x0 > x1), actors[1]._replace(mirrored=x0 <= x1)]

    def _compute_prominence(self, clip: ClipFeatures, tracks: Tracks, actor: Actor) -> float:
        if self.by == "flow":
            return self._measure_motion(clip, tracks, actor)[0]
        return float(np.square(actor.select_frames(tracks.scene_windows)[:, 2]).sum())

    def _measure_motion(self, clip: ClipFeatures, tracks: Tracks, actor: Actor) -> tuple[float, float]:
        """Return `actor`'s total motion, and its sum weighted from -1 at the crop's left to 1 at right."""
        if self.by == "flow":
            energy = np.square(actor.select_frames(clip.people["flow"]), dtype=np.float32).sum(axis=0)
            columns = energy.reshape(FLOW_GRID_SIZE, FLOW_GRID_SIZE, -1).sum(axis=(0, 2))
            return float(columns.sum()), float(columns @ np.linspace(-1, 1, len(columns)))
        return tuple(actor.select_frames(tracks.mask_motion).sum(axis=0).tolist())


def pool_over_time(values: np.ndarray, phase_count: int = PHASE_COUNT) -> np.ndarray:
    """Pool `values` (frames, width) to a float32 array (phase_count + 2, width).

    The rows are the Gaussian-weighted mean of each phase, twice the standard deviation, and the maximum of
    the two-frame moving average minus the mean.
    """
    values = values.astype(np.float32, copy=False)
    smoothed = (values[1:] + values[:-1]) / 2 if len(values) > 1 else values
    phase_means = _compute_phase_weights(len(values), phase_count) @ values
    return np.vstack([phase_means, 2 * values.std(axis=0), smoothed.max(axis=0) - values.mean(axis=0)])


def sample_frames_uniformly(frames: np.ndarray, count: int) -> np.ndarray:
    """Return the middle element of each of `count` equal segments of `frames`."""
    return frames[((np.arange(count) + 0.5) * len(frames) / count).astype(int)]


def pool_over_people(rows: list[np.ndarray], person_count: int) -> np.ndarray:
    """Combine the `rows` of one or two people into a vector that is invariant to their order.

    For `person_count` 1 it is the only row. For 2 it is the mean followed by half the absolute difference,
    which is zero for a clip with one person.
    """
    if person_count == 1:
        return rows[0]
    return np.r_[rows[0] + rows[-1], np.abs(rows[0] - rows[-1])] / 2


def get_estimated_skeleton(clip: ClipFeatures, actor: Actor, rate: float) -> Skeleton | None:
    """Return `actor`'s estimated 3-D joints, mirrored to face right, or None if no frame has a pose.

    `rate` is the frame rate of `clip.poses`, in frames per second.
    """
    if clip.poses is None or not np.nan_to_num(poses := actor.select_frames(clip.poses)).any():
        return None
    joints = interpolate_missing_joints(poses[..., 2:])
    if actor.mirrored:
        joints = joints[:, _JOINT_MIRROR_INDICES] * np.array([-1, 1, 1], np.float32)
    return Skeleton(joints, "qhar23", rate)


def _compute_horizontal_velocity(scene_windows: np.ndarray) -> float:
    """Return the mean rightward velocity of `scene_windows` (frames, 3), in body heights per frame."""
    x, _, side = scene_windows.T
    steps = np.diff(x) * WINDOW_TO_BODY_RATIO / side[1:]
    # A step of a whole body height is a scene cut or an identity switch.
    return float(steps[np.abs(steps) < 1].sum() / len(x))


@cache
def _compute_phase_weights(frame_count: int, phase_count: int) -> np.ndarray:
    """Return Gaussian windows of shape (phase_count, frame_count), each of which sums to 1."""
    frame_positions = (np.arange(frame_count) + 0.5) * phase_count / frame_count
    weights = np.exp(-0.5 * ((frame_positions - (np.arange(phase_count)[:, None] + 0.5)) / PHASE_SIGMA) ** 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
