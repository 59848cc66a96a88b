"""The base class of baselines that read thumbnails of tracked people, or a backbone's features of them.

A thumbnail is a 64 × 64 RGB crop around a person, and a backbone is a pretrained image network, which
`DeepDescriptor` runs on such crops at a higher resolution. An `ExtractionSpec` lists the descriptors (feature
extractors) to run on each clip. The inherited `_fit_learner` tunes, calibrates and fits the classifier. The
ignored settings configure the feature pipeline of other methods.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from typing import ClassVar, Self

import numpy as np

from qhar.baselines.baseline import Baseline
from qhar.errors import InputError
from qhar.features import ClipFeatures, ExtractionSpec, Pooling
from qhar.features.descriptors.deep import DeepDescriptor
from qhar.models.method import Method
from qhar.preprocessing.training_set import TrainingSet
from qhar.settings import Runtime, Settings
from qhar.state import State, add_prefix, select_prefix


class PixelBaseline(Baseline, Method):
    """A baseline that builds its own samples from clips, instead of using the feature pipeline.

    Attributes:
        default_backbone: The pretrained network whose features it reads; None reads 64 × 64 RGB thumbnails.
        pooling: Selects the people to read.
        preprocessing_state: Any statistics that were fitted to build the samples.
    """

    ignored_settings = Baseline.ignored_settings | {"descriptors", "weighting", "components", "spread"}
    default_backbone: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.requires_download = cls.default_backbone is not None

    def __init__(self, settings: Settings, runtime: Runtime) -> None:
        super().__init__(settings, runtime)
        self.pooling = Pooling()
        self.preprocessing_state: State = {}

    @property
    def backbone(self) -> str:
        return str(self.settings.features.backbone or self.default_backbone)

    @property
    def reads_thumbnails(self) -> bool:
        return self.default_backbone is None

    def build_extraction_spec(self) -> ExtractionSpec:
        # With thumbnails, the open-set detector still needs a descriptor, so use optical flow.
        descriptor = "flow" if self.reads_thumbnails else self._build_deep_descriptor()
        return ExtractionSpec.from_settings(
            self.settings.replace(descriptors=[descriptor], backbone=None, thumbnails=self.reads_thumbnails)
        )

    def fit(self, clips: Sequence[ClipFeatures], labels: np.ndarray, groups: np.ndarray) -> Self:
        inputs, clip_index, sample_weight = self._build_training_samples(clips, labels, groups)
        self._fit_learner(
            TrainingSet(inputs, labels[clip_index], sample_weight, clip_index, groups[clip_index])
        )
        return self

    def get_state(self) -> State:
        preprocessing = add_prefix("preprocessing", self.preprocessing_state)
        return super().get_state() | preprocessing | {"pooling": asdict(self.pooling)}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self.pooling, self.preprocessing_state = (
            Pooling(**state["pooling"]),
            select_prefix("preprocessing", state),
        )

    @abstractmethod
    def _build_training_samples(
        self, clips: Sequence[ClipFeatures], labels: np.ndarray, groups: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Fit `preprocessing_state`, and return the samples' inputs, clip indices and weights."""

    def _build_deep_descriptor(self) -> DeepDescriptor:
        return DeepDescriptor(self.backbone)

    def _get_person_sequences(self, clip: ClipFeatures, max_people: int = 2) -> list[np.ndarray]:
        """Return the thumbnails or backbone features of each main person, of shape (frames, ...)."""
        values = clip.thumbnails if self.reads_thumbnails else clip.people.get(DeepDescriptor.name)
        if values is None:
            raise InputError(f"The method {self.settings.method} reads pixels, and a clip has no video.")
        return [actor.select_frames(values) for actor in self.pooling.select_actors(clip, max_people)]
