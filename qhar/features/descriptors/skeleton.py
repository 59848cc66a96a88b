"""The `skeleton` descriptor, which adapts `SkeletonVectorizer` to the `Descriptor` interface.

A descriptor is a feature extractor, and a `Skeleton` is one clip's joint positions over time. `fit_skeletons`
returns a `State`: the vectorizer's fitted arrays by name, which are saved in the model. `transform_skeletons`
returns named feature matrices with one row per skeleton. It ignores `phase_count`, the number of temporal
pooling windows, because the vectorizer does its own pooling.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qhar.data import Skeleton
from qhar.features.descriptors.base import Descriptor
from qhar.features.skeleton.vectorizer import DEFAULT_MIRROR_WEIGHT, SkeletonVectorizer
from qhar.state import State


@dataclass(frozen=True)
class SkeletonDescriptor(Descriptor):
    """Geometry and motion features of a skeleton, aligned to the mean skeleton of the training clips.

    Attributes:
        mirrored: The mirror weight: the factor with which the features of the left-right reflected clip are
            added to the clip's own.
        mend_slips: Whether to repair tracking glitches: implausibly sudden jumps of the body or of joints.
        trim_idling: Whether to trim the idle frames before and after the action.
    """

    name = "skeleton"
    needs = "skeleton"

    mirrored: float = DEFAULT_MIRROR_WEIGHT
    mend_slips: bool = True
    trim_idling: bool = True

    def fit_skeletons(self, skeletons: Sequence[Skeleton], seed: int) -> State:
        return self._build_vectorizer().fit(skeletons, seed=seed).get_state()

    def transform_skeletons(
        self, skeletons: Sequence[Skeleton], state: State, phase_count: int
    ) -> dict[str, np.ndarray]:
        return self._build_vectorizer().load_state(state).transform(skeletons)

    def _build_vectorizer(self) -> SkeletonVectorizer:
        return SkeletonVectorizer(
            mirror_weight=self.mirrored, repair_glitches=self.mend_slips, trim_idle_frames=self.trim_idling
        )
