"""Pool each clip's per-frame descriptors into one fixed-width vector of named, standardised blocks.

A descriptor is a feature extractor, such as HOG or GIST (oriented filter energies). Its `needs` names its
input: "person" (outputs in `clip.people`), "scene" (the whole frame; outputs in `clip.scene`) or "skeleton"
(joint positions, either supplied as `clip.skeleton` or estimated from the video). `clip.tracks` is None
without video, and `clip.row` is set only for a row of a precomputed feature matrix. An `Actor` is a tracked
person selected for pooling, `mirrored` if they face left.

`pool_over_time` returns the means of `phases` overlapping time windows, a standard deviation and a peak. For
two people, `pool_over_people` concatenates their mean and half their absolute difference.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from qhar.data import Skeleton
from qhar.errors import InputError
from qhar.features import ClipFeatures, Descriptor, ExtractionSpec
from qhar.features.pooling import Actor, get_estimated_skeleton, pool_over_people, pool_over_time
from qhar.state import State, add_prefix, select_prefix

MIN_PAIR_FRACTION = 0.15  # two people are pooled if at least this fraction of the training clips has two
HEADING_VARIANCE = 0.04  # small, so that the facing direction only decides what no other feature can
HEADING_MAGNITUDE = 0.1
MATRIX_BLOCK = "matrix"  # the block of a data set that is a user's own feature matrix


class Block(NamedTuple):
    """A group of features: its name, its target total variance, and its vector for each clip index."""

    name: str
    variance: float
    vectors: dict[int, np.ndarray]


class Vectorizer:
    """Pools descriptors over time and people, then centres each block and scales it to a fixed variance.

    A block is named after its descriptor, with dotted suffixes if that has several. A clip that lacks a block
    gets its mean. People are mirrored to face one way, and the block "heading" records the original
    direction.

    Attributes:
        person_count_: How many people are pooled from each clip: 1 or 2.
        skeleton_states_: The fitted state of each skeleton descriptor.
        means_: The mean of each block.
        scales_: The factor on each centred block.
    """

    def __init__(self, extraction_spec: ExtractionSpec, *, seed: int = 0) -> None:
        self.extraction_spec, self.seed = extraction_spec, seed

    def fit_transform(self, clips: Sequence[ClipFeatures]) -> np.ndarray:
        """Fit without labels, drop constant blocks, and return a float32 matrix (clips, features)."""
        is_pair = [len(self.extraction_spec.pooling.select_actors(clip, 2)) == 2 for clip in clips]
        self.person_count_ = 2 if np.mean(is_pair) >= MIN_PAIR_FRACTION else 1
        self.skeleton_states_: dict[str, State] = {}
        self.means_: State = {}
        self.scales_: State = {}
        blocks = []
        for block in self._iter_blocks(clips, is_fitting=True):
            if scaling := _fit_scaling(block):
                self.means_[block.name], self.scales_[block.name] = scaling
                blocks.append(block)
        if not blocks:
            raise InputError(
                f"The descriptors {self.extraction_spec.descriptor_names} are constant or missing in the"
                " training clips. From video, skeleton needs pose=True and deep needs a backbone."
            )
        return self._build_matrix(blocks, len(clips))

    def transform(self, clips: Sequence[ClipFeatures]) -> np.ndarray:
        """Return a float32 matrix (clips, features), or raise `InputError` for a clip of another modality."""
        if MATRIX_BLOCK in self.means_:
            if any(clip.row is None for clip in clips):
                raise InputError("This model was trained on rows of features, and a clip is not one.")
        elif any(clip.tracks is None and clip.skeleton is None for clip in clips):
            modality = "video" if self.extraction_spec.video else "skeletons"
            raise InputError(f"This model was trained on {modality}, and a clip has none.")
        blocks = [block for block in self._iter_blocks(clips, is_fitting=False) if block.name in self.means_]
        return self._build_matrix(blocks, len(clips))

    @property
    def block_widths(self) -> dict[str, int]:
        """The number of features in each block, in column order."""
        return {name: len(self.means_[name]) for name in sorted(self.means_)}

    def get_state(self) -> State:
        """Return everything that was fitted."""
        state = {"person_count": self.person_count_, "skeleton_descriptors": list(self.skeleton_states_)}
        for name, skeleton_state in self.skeleton_states_.items():
            state |= add_prefix(f"descriptor({name})", skeleton_state)
        return state | add_prefix("mean", self.means_) | add_prefix("scale", self.scales_)

    def load_state(self, state: State) -> Self:
        """Restore the result of `get_state`."""
        self.person_count_ = state["person_count"]
        self.means_, self.scales_ = select_prefix("mean", state), select_prefix("scale", state)
        self.skeleton_states_ = {
            name: select_prefix(f"descriptor({name})", state) for name in state["skeleton_descriptors"]
        }
        return self

    def _build_matrix(self, blocks: list[Block], clip_count: int) -> np.ndarray:
        """Empty `blocks` into a matrix, so that each block's memory is freed as soon as it is copied."""
        widths = self.block_widths
        matrix = np.zeros((clip_count, sum(widths.values())), np.float32)
        columns = dict(zip(widths, np.split(matrix, np.cumsum([*widths.values()])[:-1], axis=1), strict=True))
        while blocks:
            name, _, vectors = blocks.pop()
            for index, vector in vectors.items():
                if vector.shape != self.means_[name].shape:
                    raise InputError(
                        f"{get_descriptor_name(name)} has {len(vector):,} features here, and had"
                        f" {widths[name]:,} in training."
                    )
                columns[name][index] = (vector - self.means_[name]) * self.scales_[name]
        return matrix

    def _iter_blocks(self, clips: Sequence[ClipFeatures], *, is_fitting: bool) -> Iterator[Block]:
        spec = self.extraction_spec
        selected = (spec.pooling.select_actors(clip, self.person_count_) for clip in clips)
        actors_by_clip = {index: actors for index, actors in enumerate(selected) if actors}
        if rows := {index: clip.row for index, clip in enumerate(clips) if clip.row is not None}:
            yield Block(MATRIX_BLOCK, 1, rows)
        for descriptor in spec.descriptors:
            if descriptor.needs == "skeleton":
                recorded = {index: [clip.skeleton] for index, clip in enumerate(clips) if clip.skeleton}
                yield from self._iter_skeleton_blocks(descriptor, descriptor.name, recorded, 1, is_fitting)
                estimated = {
                    index: [
                        *filter(
                            None, (get_estimated_skeleton(clips[index], a, spec.vision.rate) for a in actors)
                        )
                    ]
                    for index, actors in actors_by_clip.items()
                }
                yield from self._iter_skeleton_blocks(
                    descriptor, f"{descriptor.name}.estimated", estimated, self.person_count_, is_fitting
                )
            elif actors_by_clip and (is_fitting or descriptor.name in self.means_):
                vectors = {
                    i: self._pool_descriptor(descriptor, clips[i], a) for i, a in actors_by_clip.items()
                }
                yield Block(descriptor.name, descriptor.block_variance, vectors)
        if actors_by_clip and any(descriptor.needs == "person" for descriptor in spec.descriptors):
            vectors = {
                index: np.mean([self._compute_heading(clips[index], actor) for actor in actors], axis=0)
                for index, actors in actors_by_clip.items()
            }
            yield Block("heading", HEADING_VARIANCE, vectors)

    def _pool_descriptor(self, descriptor: Descriptor, clip: ClipFeatures, actors: list[Actor]) -> np.ndarray:
        """Pool one video descriptor of one clip, with each actor mirrored to the canonical direction."""
        values = (clip.scene if descriptor.needs == "scene" else clip.people).get(descriptor.name)
        if values is None:
            raise InputError(f"The clips were described without {descriptor.name}; describe them again.")
        phases = self.extraction_spec.pooling.phases
        if descriptor.needs == "scene":
            return pool_over_time(values, phases).ravel()
        sequences = (
            descriptor.mirror(actor.select_frames(values)) if actor.mirrored else actor.select_frames(values)
            for actor in actors
        )
        return pool_over_people([pool_over_time(s, phases).ravel() for s in sequences], self.person_count_)

    def _compute_heading(self, clip: ClipFeatures, actor: Actor) -> np.ndarray:
        """Return what mirroring discards: the facing direction, and the antisymmetric part of the GIST."""
        heading = np.array([HEADING_MAGNITUDE if actor.mirrored else -HEADING_MAGNITUDE])
        if gist := next((each for each in self.extraction_spec.descriptors if each.name == "gist"), None):
            mean_gist = actor.select_frames(clip.people["gist"]).mean(axis=0, dtype=np.float32, keepdims=True)
            heading = np.r_[heading, (mean_gist - gist.mirror(mean_gist))[0]]
        return heading

    def _iter_skeleton_blocks(
        self,
        descriptor: Descriptor,
        name: str,
        skeletons_by_clip: dict[int, list[Skeleton]],
        person_count: int,
        is_fitting: bool,
    ) -> Iterator[Block]:
        """Transform the skeletons of all clips in one batch, then pool the people of each clip."""
        skeletons = [skeleton for group in skeletons_by_clip.values() for skeleton in group]
        if skeletons and is_fitting:
            self.skeleton_states_[name] = descriptor.fit_skeletons(skeletons, self.seed)
        if skeletons and name in self.skeleton_states_:
            phases = self.extraction_spec.pooling.phases
            outputs = descriptor.transform_skeletons(skeletons, self.skeleton_states_[name], phases)
            for suffix, matrix in outputs.items():
                rows = iter(matrix)
                vectors = {
                    index: pool_over_people([next(rows) for _ in group], person_count)
                    for index, group in skeletons_by_clip.items()
                    if group
                }
                yield Block(f"{name}.{suffix}".rstrip("."), descriptor.block_variance, vectors)


def get_descriptor_name(block_name: str) -> str:
    """Return the descriptor of a block, such as "skeleton" for "skeleton.motion"."""
    return block_name.partition(".")[0]


def _fit_scaling(block: Block) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the mean and the scale factor of `block`, or None if it is constant."""
    if len({vector.shape for vector in block.vectors.values()}) > 1:
        raise InputError(f"The width of {get_descriptor_name(block.name)} must be the same for every clip.")
    values = np.stack([*block.vectors.values()])
    nonzero_fraction = values.any(axis=1).mean()  # a sparse block, such as held objects, is scaled down by it
    mean = values.mean(axis=0)
    values -= mean
    if block.name == MATRIX_BLOCK:  # a user's columns may have different units, so each is standardised
        varies = np.ptp(values, axis=0) > 0
        return (mean, varies / np.where(varies, values.std(axis=0), 1)) if varies.any() else None
    variance = np.einsum("ij,ij", values, values, dtype=float) / len(values)
    if variance <= 1e-10 * min(np.square(mean, dtype=float).sum(), 1):
        return None
    return mean, np.array([nonzero_fraction * np.sqrt(block.variance / variance)], np.float32)
