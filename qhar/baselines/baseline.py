"""The training procedure of every baseline: select hyperparameters, calibrate, then fit on all samples.

A baseline is a classifier that qhar's quantum model is compared with. Its `Learner` is an immutable pydantic
model of hyperparameters, whose `fit` returns the fitted values as a `State`: a flat dictionary with dotted
key prefixes. `InnerCrossValidation` scores learners on folds of the training set that hold out whole subjects
(recorded people).
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax

from qhar.baselines.learners.base import Learner, RunContext
from qhar.baselines.model_selection import FOLD_COUNT, InnerCrossValidation
from qhar.features import ClipFeatures
from qhar.models.calibration import fit_temperature
from qhar.models.method import BaseMethod
from qhar.models.training import get_torch_device
from qhar.preprocessing.training_set import TrainingSet, balance_class_weights
from qhar.search import SearchSpace
from qhar.settings import Runtime, Settings
from qhar.state import State, add_prefix, measure_state, select_prefix

BATCH_SIZE = 128  # clips classified at a time


class Baseline(BaseMethod[Any]):
    """A method that wraps a `Learner`. Subclasses convert their inputs to the learner's samples.

    Attributes:
        learner_class: Its fields are the method's options.
        max_inner_folds: How many inner folds to evaluate.
        averages_frames: Whether the learner's samples are single frames.
        learner: The options that the user set and, after fitting, those that were selected.
        learner_state: What the learner fitted.
        temperature: Divides the learner's scores to calibrate them.
    """

    learner_class: ClassVar[type[Learner]]
    max_inner_folds: ClassVar[int] = FOLD_COUNT
    averages_frames: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "learner_class" in vars(cls):
            cls.option_names = tuple(cls.learner_class.model_fields)

    def __init__(self, settings: Settings, runtime: Runtime) -> None:
        super().__init__(settings, runtime)
        get_torch_device(runtime.device)  # raises before the slow feature extraction
        self.context = RunContext(settings.seed, runtime.device)
        self.learner = self._build_learner()
        self.learner_state: State = {}

    def calibrate(self, inputs: Any, labels: np.ndarray) -> None:
        self.temperature = fit_temperature(self._score_in_batches(inputs), labels)

    def predict_proba(self, inputs: Any, /) -> np.ndarray:
        return softmax(self._score_in_batches(inputs) / self.temperature, axis=1)

    def get_state(self) -> State:
        # Default options are saved too, since a later release may change them.
        state = {"options": dict(self.learner), "temperature": float(self.temperature)}
        return state | add_prefix("learner", self.learner_state)

    def load_state(self, state: State) -> None:
        self.learner, self.temperature = self.learner.parse(state["options"]), state["temperature"]
        self.learner_state = select_prefix("learner", state)

    @property
    def search_space(self) -> SearchSpace:
        return self.learner.search_space

    @property
    def n_parameters(self) -> int:
        """The size of the learner's state, including any stored training samples but no frozen backbone."""
        history = select_prefix("history", self.learner_state)
        return measure_state(self.learner_state).element_count - measure_state(history).element_count

    @property
    def history(self) -> dict[str, list[float]]:
        return {
            name: values.tolist() for name, values in select_prefix("history", self.learner_state).items()
        }

    def _fit_learner(self, data: TrainingSet) -> None:
        learner = self._build_learner()
        validation = InnerCrossValidation(
            data,
            self.context,
            max_folds=self.max_inner_folds,
            project_inputs=learner.is_rotation_invariant,
            average_frames=self.averages_frames,
        )
        self.learner = self._search_hyperparameters(learner, validation)
        self.temperature = self._fit_temperature(validation)
        sample_weight = balance_class_weights(data.labels, data.sample_weight)
        self.learner_state = self.learner.fit(data.inputs, data.labels, sample_weight, self.context)

    def _build_learner(self) -> Learner:
        return self.learner_class.parse(self.settings.options)

    def _search_hyperparameters(self, learner: Learner, validation: InnerCrossValidation) -> Learner:
        return validation.search_grid(learner)

    def _fit_temperature(self, validation: InnerCrossValidation) -> float:
        return validation.fit_temperature(self.learner)

    def _score_in_batches(self, inputs: np.ndarray | Sequence[ClipFeatures]) -> np.ndarray:
        batches = (inputs[start : start + BATCH_SIZE] for start in range(0, len(inputs), BATCH_SIZE))
        return np.vstack([*map(self._compute_scores, batches)]).astype(float)

    @abstractmethod
    def _compute_scores(self, inputs: Any, /) -> np.ndarray:
        """Return uncalibrated logits of shape (clips, classes)."""
