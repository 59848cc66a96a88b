"""The interfaces of classifiers, which the setting `method` selects.

A `Method` reads the per-frame features of clips directly. A `FeatureMethod` reads the vectors of the feature
pipeline, which it shares with the open-set detector.

`ClipFeatures` holds those per-frame features for one clip. The pipeline pools, weights and projects them to
one vector, and the open-set detector rejects clips that are unlike the training data. QI-CNN, the default
method, is a network with a quantum circuit; other methods ignore its settings, `QI_CNN_NAMES`. A `State` is a
flat dictionary of arrays and plain values.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from qhar.circuits import QuantumLayer, RunPlan
from qhar.features import ClipFeatures, ExtractionSpec
from qhar.preprocessing.projection import CircuitInputSpec
from qhar.preprocessing.training_set import TrainingSet
from qhar.search import SearchSpace
from qhar.settings import QI_CNN_NAMES, Runtime, Settings
from qhar.state import State, measure_state


class Predictions(NamedTuple):
    """Probabilities (clips, classes), and a mask (clips,) of the labels that measurement noise decides."""

    probabilities: np.ndarray
    is_unstable: np.ndarray


class BaseMethod[Inputs](ABC):
    """A classifier from a batch of `Inputs` to the probabilities of class indices 0, 1, ...

    Args:
        settings: The model's settings; `settings.options` holds the method's own.
        runtime: The device and the execution budget.

    Attributes:
        version: Increase it to make saved models refuse the changed code.
        option_names: The keys that `settings.options` may have.
        ignored_settings: The settings that have no effect on this method, and are refused if changed.
        requires_download: Whether it needs pretrained weights of its own.
    """

    version: ClassVar[int] = 1
    option_names: tuple[str, ...] = ()
    ignored_settings: ClassVar[frozenset[str]] = QI_CNN_NAMES
    requires_download: ClassVar[bool] = False

    def __init__(self, settings: Settings, runtime: Runtime) -> None:
        self.settings, self.runtime = settings, runtime

    def build_extraction_spec(self) -> ExtractionSpec:
        """Return the detector and descriptors whose outputs this method needs."""
        return ExtractionSpec.from_settings(self.settings)

    @abstractmethod
    def predict_proba(self, inputs: Inputs, /) -> np.ndarray:
        """Return class probabilities of shape (clips, classes).

        Args:
            inputs: One item for each clip; for a `Method`, its `ClipFeatures`.
        """

    def predict_with_noise(self, inputs: Inputs, /) -> Predictions:
        """Return the probabilities, and which labels to withhold as noise. By default, none.

        Args:
            inputs: As for `predict_proba`.
        """
        return Predictions(
            probabilities := self.predict_proba(inputs), np.zeros(np.shape(probabilities)[:1], bool)
        )

    def calibrate(self, inputs: Inputs, labels: np.ndarray) -> None:  # noqa: B027
        """Recalibrate on validation clips. By default, do nothing.

        Args:
            inputs: As for `predict_proba`.
            labels: Class indices of shape (clips,).
        """

    def get_state(self) -> State:
        """Return the fitted values to save: by default, the attributes whose names end in an underscore."""
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def load_state(self, state: State) -> None:
        """Restore the fitted values, on a new instance with the same settings.

        Args:
            state: The result of `get_state`.
        """
        vars(self).update({name: value for name, value in state.items() if name.endswith("_")})

    def plan_training_runs(self) -> list[RunPlan]:
        """Return an upper bound on the cost of each call that training would make to a quantum device."""
        return []

    @property
    def search_space(self) -> SearchSpace:
        """The options or settings that `qhar.tune` searches by default."""
        return {}

    @property
    def circuit(self) -> QuantumLayer | None:
        """QI-CNN's quantum layer, trained if the method is; None for other methods."""
        return None

    @property
    def n_parameters(self) -> int:
        """The number of learned values."""
        return measure_state(self.get_state()).element_count

    @property
    def flops(self) -> int | None:
        """The approximate multiplications and additions to classify one clip after extraction, if known."""
        return None

    @property
    def history(self) -> dict[str, list[float]]:
        """The "loss" and "accuracy" of each training step; empty if training is not iterative."""
        return {}


class Method(BaseMethod[Sequence[ClipFeatures]]):
    """The base class of a classifier on per-frame features. Implement `fit` and `predict_proba`.

    A classifier on one vector for each clip is simpler to write as a scikit-learn estimator. The class
    attributes `version`, `option_names` and `ignored_settings` are those of `BaseMethod`.

    Args:
        settings: The model's settings; `settings.options` holds the method's own.
        runtime: The device and the execution budget.
    """

    @abstractmethod
    def fit(self, clips: Sequence[ClipFeatures], labels: np.ndarray, groups: np.ndarray) -> Self:
        """Train the classifier, and return it.

        Args:
            clips: The features of each training clip.
            labels: Class indices of shape (clips,).
            groups: Integers of shape (clips,). Any inner split must keep each group, a subject, in one fold.
        """


class FeatureMethod(BaseMethod[np.ndarray]):
    """A classifier on the feature pipeline's output, a matrix of shape (clips, features)."""

    @property
    def input_spec(self) -> CircuitInputSpec | None:
        """The circuit inputs to which the pipeline must reduce the features; None takes them all."""
        return None

    @abstractmethod
    def fit(self, data: TrainingSet) -> Self:
        """Train the classifier on the pipeline's output, and return it."""
