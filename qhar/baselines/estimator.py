"""An adapter that runs any scikit-learn classifier as a method, on the same weighted features as QI-CNN.

A method is qhar's interface of a classifier, and QI-CNN is its default one. A `Learner` returns its fitted
values from `fit`, and computes logits from them. The base class `FeatureBaseline` calls both, and calibrates
the logits with a cross-validated temperature.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from qhar.baselines.classical import FeatureBaseline
from qhar.baselines.learners.base import VOTE_SMOOTHING, Learner, RunContext
from qhar.baselines.model_selection import InnerCrossValidation
from qhar.errors import InputError, QharError
from qhar.preprocessing.training_set import TrainingSet
from qhar.state import State


class EstimatorLearner(Learner):
    """Fits a clone of `estimator`, and scores by `predict_proba`, `decision_function` or `predict`."""

    estimator: Any

    @property
    def supports_sample_weight(self) -> bool:
        return has_fit_parameter(self.estimator, "sample_weight")

    def fit(self, X: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, context: RunContext) -> State:
        estimator = clone(self.estimator)
        unseeded = [k for k, v in estimator.get_params().items() if k.endswith("random_state") and v is None]
        estimator.set_params(**dict.fromkeys(unseeded, context.seed))
        with _convert_errors(estimator):
            estimator.fit(
                X, labels, **{"sample_weight": sample_weight} if self.supports_sample_weight else {}
            )
        return {"estimator": estimator, "n_classes": int(labels.max()) + 1}

    def compute_scores(self, state: State, X: np.ndarray, context: RunContext) -> np.ndarray:
        estimator, class_count = state["estimator"], state["n_classes"]
        with _convert_errors(estimator):
            if hasattr(estimator, "predict_proba"):
                return np.log(np.asarray(estimator.predict_proba(X)) + VOTE_SMOOTHING / class_count)
            if hasattr(estimator, "decision_function") and not _is_one_versus_one(estimator):
                scores = np.asarray(estimator.decision_function(X))
                return scores if scores.ndim == 2 else np.c_[-scores, scores] / 2
            return np.eye(class_count)[np.asarray(estimator.predict(X), int)]


class EstimatorBaseline(FeatureBaseline):
    """The setting `method` is the estimator's class, and `options` holds its parameters, untuned."""

    learner: EstimatorLearner

    def fit(self, data: TrainingSet) -> Self:
        if not self.learner.supports_sample_weight:
            # The whole clips come first, then their temporal crops (augmentation). A crop may miss the
            # action, so it is dropped if it cannot be given a lower weight.
            data = data.select_samples(slice(data.clip_index.max() + 1))
        return super().fit(data)

    def _build_learner(self) -> Learner:
        options = self.settings.options
        try:
            estimator = self.settings.method(**{k: v for k, v in options.items() if "__" not in k})
            estimator = clone(estimator).set_params(**{k: v for k, v in options.items() if "__" in k})
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"Cannot construct {self.settings.method.__name__}: {error}") from error
        self.option_names = tuple(estimator.get_params())
        return EstimatorLearner(estimator=estimator)

    def _fit_temperature(self, validation: InnerCrossValidation) -> float:
        try:
            return super()._fit_temperature(validation)
        except QharError:  # it needs more samples than an inner fold has, so it stays uncalibrated
            return 1.0


def _is_one_versus_one(estimator: Any) -> bool:
    return any(
        k.endswith("decision_function_shape") and v == "ovo" for k, v in estimator.get_params().items()
    )


@contextmanager
def _convert_errors(estimator: Any) -> Iterator[None]:
    """Raise the estimator's `ValueError` as a `QharError` that names it."""
    try:
        yield
    except ValueError as error:
        raise QharError(f"{type(estimator).__name__} failed: {error}") from error
