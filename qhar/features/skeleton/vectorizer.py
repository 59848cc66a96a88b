"""`SkeletonVectorizer`, which turns skeleton clips of any length into fixed-width feature blocks.

Each clip is cleaned and split into views, which are arrays (frames, joints, D): one for each person, and one
for each ordered pair of people. The views are aligned to a reference skeleton, aggregated over time, and
averaged within the clip.

A `Skeleton` is one clip: `joints` (frames, people, joints, D) with D of 2 or 3, a frame `rate`, and a
`layout`, which names the joint order. `standardize_clips` resamples views to 32 time steps and removes their
origin and unit. The reference skeleton is the mean training pose, with its bones. An aggregator pools
per-step quantities, such as joint velocities or distances, into one block: a named group of feature columns.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import asdict, fields
from itertools import chain, islice, permutations
from typing import Any, Self

import numpy as np

from qhar.data import Skeleton
from qhar.data.joints import get_layout
from qhar.errors import InputError, QharError
from qhar.features.skeleton.aggregation import PAIR_AGGREGATORS, PERSON_AGGREGATORS, Aggregator
from qhar.features.skeleton.body import AlignedClips, ReferenceSkeleton, standardize_clips
from qhar.features.skeleton.cleaning import find_active_frames, repair_glitches
from qhar.features.skeleton.geometry import EPSILON

# Large enough to generalise a class to left-handed people, and small enough to keep "raise the left hand"
# and "raise the right hand" separable.
DEFAULT_MIRROR_WEIGHT = 0.5
MAX_JOINTS = 600
MAX_FIT_CLIPS = 128  # more would barely change the fitted means and variances
BATCH_SIZE = 16


class SkeletonVectorizer:
    """An unsupervised transformer from skeletons to feature blocks in which actions are linearly separable.

    If any training clip has two people, the first two people of each clip and their interaction are
    described. Otherwise only the first person is.

    Args:
        mirror_weight: The factor with which a mirrored clip's features are added to the clip's own.
        repair_glitches: Whether to remove implausibly sudden jumps of the body or of single joints.
        trim_idle_frames: Whether to drop the idle frames before and after the action.

    Attributes:
        layout_: The name of the training skeletons' joint layout, or None if it is unknown.
        body_: The reference skeleton.
        aggregators_: The fitted aggregator of each feature block, by block name.
    """

    layout_: str | None
    body_: ReferenceSkeleton
    aggregators_: dict[str, Aggregator]

    def __init__(
        self,
        *,
        mirror_weight: float = DEFAULT_MIRROR_WEIGHT,
        repair_glitches: bool = True,
        trim_idle_frames: bool = True,
    ) -> None:
        self.mirror_weight = mirror_weight
        self.repair_glitches, self.trim_idle_frames = repair_glitches, trim_idle_frames

    def fit(self, skeletons: Sequence[Skeleton], *, seed: int = 0) -> Self:
        """Fit the reference skeleton and the aggregators to `skeletons`, with the random `seed`.

        Raises:
            InputError: If `skeletons` is empty, has non-finite joints, or mixes shapes or layouts.
        """
        if len(skeletons) == 0:
            raise InputError("skeletons is empty; fitting needs at least one.")
        layout = next((skeleton.layout for skeleton in skeletons if skeleton.layout), None)
        for skeleton in skeletons:
            _validate_skeleton(skeleton, skeletons[0].joints.shape[2:], layout)
        rng = np.random.default_rng(seed)
        shuffled = [skeletons[index] for index in rng.permutation(len(skeletons)).tolist()]
        clips = standardize_clips([skeleton.joints[:, 0] for skeleton in shuffled[:MAX_FIT_CLIPS]])
        self.layout_ = layout
        self.body_ = ReferenceSkeleton.fit(clips, get_layout(layout) if layout else None, rng)
        self.aggregators_ = self._fit_aggregators(PERSON_AGGREGATORS, _get_person_views, shuffled, rng)
        if paired := [skeleton for skeleton in shuffled if skeleton.joints.shape[1] > 1]:
            self.aggregators_ |= self._fit_aggregators(PAIR_AGGREGATORS, _get_pair_views, paired, rng)
        return self

    def transform(self, skeletons: Sequence[Skeleton]) -> dict[str, np.ndarray]:
        """Return a float32 array (len(skeletons), width) for each feature block, by block name.

        A row depends only on its own skeleton. The pair blocks are zero for a clip with one person.

        Raises:
            InputError: If a skeleton has non-finite joints, or differs from the training shape or layout.
        """
        self._check_is_fitted()
        for skeleton in skeletons:
            _validate_skeleton(skeleton, self.body_.reference.shape, self.layout_)
        max_people = 2 if PAIR_AGGREGATORS.keys() & self.aggregators_.keys() else 1
        blocks = {
            name: np.zeros((len(skeletons), aggregator.width), np.float32)
            for name, aggregator in self.aggregators_.items()
        }
        for start in range(0, len(skeletons), BATCH_SIZE):
            batch = slice(start, start + BATCH_SIZE)
            clips = [self._clean_joints(skeleton, max_people) for skeleton in skeletons[batch]]
            person_blocks = self._aggregate_views(PERSON_AGGREGATORS, [*map(_get_person_views, clips)])
            pair_blocks = self._aggregate_views(PAIR_AGGREGATORS, [*map(_get_pair_views, clips)])
            for name, values in (person_blocks | pair_blocks).items():
                blocks[name][batch] = values
        return blocks

    def get_state(self) -> dict[str, np.ndarray]:
        """Return all fitted and randomly drawn values, as contiguous numeric arrays."""
        self._check_is_fitted()
        state = {"layout": np.frombuffer((self.layout_ or "").encode(), np.uint8).copy()}
        for prefix, part in {"body": self.body_, **self.aggregators_}.items():
            state |= {f"{prefix}.{key}": np.ascontiguousarray(array) for key, array in asdict(part).items()}
        return state

    def load_state(self, state: Mapping[str, np.ndarray]) -> Self:
        """Restore the fitted attributes from `state`, the result of `get_state`.

        Raises:
            InputError: If `state` lacks a key.
        """

        def load_part(prefix: str, part_class: type) -> Any:
            return part_class(**{field.name: state[f"{prefix}.{field.name}"] for field in fields(part_class)})

        prefixes = {key.partition(".")[0] for key in state}
        try:
            self.layout_ = state["layout"].tobytes().decode() or None
            self.body_ = load_part("body", ReferenceSkeleton)
            self.aggregators_ = {
                name: load_part(name, aggregator_class)
                for name, aggregator_class in (PERSON_AGGREGATORS | PAIR_AGGREGATORS).items()
                if name in prefixes
            }
        except KeyError as error:
            raise InputError(f"The saved state of the skeleton descriptor has no key {error}.") from error
        return self

    def _clean_joints(self, skeleton: Skeleton, max_people: int) -> np.ndarray:
        """Return the cleaned joints (frames, people, joints, D) of the first `max_people` people."""
        # Integer pixel coordinates would overflow.
        joints = skeleton.joints[:, :max_people].astype(np.result_type(skeleton.joints, np.float32))
        if self.repair_glitches:
            tracks = _get_person_views(joints)
            joints = np.stack([repair_glitches(t, skeleton.rate, self.body_.bones) for t in tracks], axis=1)
        return joints[find_active_frames(joints, skeleton.rate)] if self.trim_idle_frames else joints

    def _fit_aggregators(
        self,
        aggregator_classes: Mapping[str, type[Aggregator]],
        get_views: Callable[[np.ndarray], list[np.ndarray]],
        skeletons: Sequence[Skeleton],
        rng: np.random.Generator,
    ) -> dict[str, Aggregator]:
        """Fit each of `aggregator_classes` to the first `MAX_FIT_CLIPS` views and their mirror images."""
        views = (view for skeleton in skeletons for view in get_views(self._clean_joints(skeleton, 2)))
        aligned = self.body_.align_clips(standardize_clips([*islice(views, MAX_FIT_CLIPS)]))
        mirrored = self.body_.mirror_clips(aligned)
        augmented = AlignedClips(*map(np.concatenate, zip(aligned, mirrored, strict=True)))
        return {name: cls.fit(self.body_, augmented, rng) for name, cls in aggregator_classes.items()}

    def _aggregate_views(
        self, block_names: Container[str], views_by_clip: list[list[np.ndarray]]
    ) -> dict[str, np.ndarray]:
        """Return the blocks in `block_names`, each of shape (clips, width); none if there are no views.

        A clip's views are averaged with their mean speeds as weights, so a bystander contributes little.
        """
        if not any(views_by_clip):
            return {}
        aligned = self.body_.align_clips(standardize_clips([*chain.from_iterable(views_by_clip)]))
        mirrored = self.body_.mirror_clips(aligned)
        # Shape (clips, views): 1 where the view belongs to the clip.
        membership = np.eye(len(views_by_clip), dtype=np.float32).repeat([*map(len, views_by_clip)], axis=1)
        speeds = aligned.speed.mean(axis=1) + EPSILON
        weights = membership * speeds / (membership @ speeds @ membership)
        return {
            name: weights
            @ (
                aggregator.transform(self.body_, aligned)
                + self.mirror_weight * aggregator.transform(self.body_, mirrored)
            )
            for name, aggregator in self.aggregators_.items()
            if name in block_names
        }

    def _check_is_fitted(self) -> None:
        if not hasattr(self, "body_"):
            raise QharError("This SkeletonVectorizer is not fitted; call fit or load_state first.")


def _get_person_views(joints: np.ndarray) -> list[np.ndarray]:
    """Split `joints` (frames, people, joints, D) into an array (frames, joints, D) for each person."""
    return list(joints.swapaxes(0, 1))


def _get_pair_views(joints: np.ndarray) -> list[np.ndarray]:
    """Return two people as one array (frames, 2 × joints, D), in both orders; nothing for one person."""
    return [np.concatenate(pair, axis=1) for pair in permutations(_get_person_views(joints), 2)]


def _validate_skeleton(skeleton: Skeleton, expected_shape: tuple[int, ...], layout: str | None) -> None:
    """Raise `InputError` unless `skeleton` is finite and has `expected_shape` (joints, D) and `layout`."""
    joint_count, dimension_count = skeleton.joints.shape[2:]
    if not 2 <= joint_count <= MAX_JOINTS:
        raise InputError(f"A skeleton must have 2 to {MAX_JOINTS} joints; got {joint_count}.")
    if (joint_count, dimension_count) != expected_shape:
        raise InputError(
            f"A skeleton has {joint_count} joints in {dimension_count}-D, "
            f"but the training data has {expected_shape[0]} joints in {expected_shape[1]}-D."
        )
    if skeleton.layout and layout and skeleton.layout != layout:
        raise InputError(f"A skeleton has the layout {skeleton.layout}, but the training data has {layout}.")
    if layout and (expected_count := len(get_layout(layout).joints)) != joint_count:
        raise InputError(
            f"A skeleton has {joint_count} joints, but the layout {layout} has {expected_count}."
        )
    if not np.isfinite(skeleton.joints).all():
        raise InputError(
            "A skeleton has NaN or infinite joints; fill them with"
            " qhar.data.skeleton.reading.interpolate_missing_joints."
        )
