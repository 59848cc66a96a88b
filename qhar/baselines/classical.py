"""Classical classifiers on the same weighted features as QI-CNN.

QI-CNN is qhar's quantum model; the feature pipeline gives it and these baselines one vector for each clip.
`learner_class` holds a classifier's hyperparameters and algorithm. The inherited `_fit_learner` selects the
hyperparameters and a calibration temperature by cross-validation, and stores the final fit in
`learner_state`. `context` holds the seed and the device.
"""

from typing import Self

import numpy as np

from qhar.baselines.baseline import Baseline
from qhar.baselines.learners.dense import LogisticLearner, MlpLearner
from qhar.baselines.learners.forest import ForestLearner
from qhar.baselines.learners.kernels import KnnLearner, SvmLearner
from qhar.models.method import FeatureMethod
from qhar.preprocessing.training_set import TrainingSet


class FeatureBaseline(Baseline, FeatureMethod):
    """A baseline whose learner reads the feature pipeline's output as it is."""

    def fit(self, data: TrainingSet) -> Self:
        self._fit_learner(data)
        return self

    def _compute_scores(self, inputs: np.ndarray, /) -> np.ndarray:
        return self.learner.compute_scores(self.learner_state, inputs, self.context)


class SvmBaseline(FeatureBaseline):
    learner_class = SvmLearner


class KnnBaseline(FeatureBaseline):
    learner_class = KnnLearner


class RandomForestBaseline(FeatureBaseline):
    learner_class = ForestLearner


class LogisticBaseline(FeatureBaseline):
    learner_class = LogisticLearner


class MlpBaseline(FeatureBaseline):
    learner_class = MlpLearner
