"""Learners whose fitted model is a stack of dense layers: logistic regression, an MLP and LDA."""

import warnings
from abc import abstractmethod
from typing import ClassVar

import numpy as np
from pydantic import Field
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from qhar.baselines.learners.base import Learner, RunContext, compute_row_space_basis, compute_squared_norms
from qhar.search import Range
from qhar.state import State

type Layers = list[tuple[np.ndarray, np.ndarray]]  # weights (inputs, outputs) and biases, with ReLUs between


class DenseLearner(Learner):
    """Fits a scikit-learn model and stores its layers as the arrays `w0`, `b0`, `w1`, ...

    The inputs are projected onto their row space for speed, and scaled to unit RMS norm so that a penalty
    means the same on any data. Both transforms are then folded into the first layer.
    """

    is_rotation_invariant = True

    @abstractmethod
    def _fit_layers(
        self, X: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, seed: int
    ) -> Layers: ...

    def fit(self, X: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, context: RunContext) -> State:
        basis, scale = compute_row_space_basis(X), np.sqrt(compute_squared_norms(X).mean()) + 1e-12
        inputs = (X if basis is None else X @ basis) / scale
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # iterations are capped
            layers = self._fit_layers(inputs, labels, sample_weight, context.seed)
        first_weights = (layers[0][0] / scale).astype(X.dtype)
        layers[0] = first_weights if basis is None else basis @ first_weights, layers[0][1]
        return {
            f"{prefix}{index}": array
            for index, layer in enumerate(layers)
            for prefix, array in zip("wb", layer, strict=True)
        }

    def compute_scores(self, state: State, X: np.ndarray, context: RunContext) -> np.ndarray:
        for index in range(len(state) // 2):
            X = (X.clip(min=0) if index else X) @ state[f"w{index}"] + state[f"b{index}"]
        return X if X.shape[1] > 1 else np.hstack([-X, X]) / 2  # a binary model has one logit


class LogisticLearner(DenseLearner):
    """Multinomial logistic regression with the inverse L2 penalty `C`."""

    C: float = Field(10.0, gt=0, le=1e6)

    parameter_grid: ClassVar = tuple({"C": c} for c in (0.3, 3.0, 30.0, 300.0))
    search_space: ClassVar = {"C": Range(0.1, 1000.0)}

    def _fit_layers(self, X: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, seed: int) -> Layers:
        model = LogisticRegression(alpha=1 / self.C, max_iter=300).fit(X, labels, sample_weight)
        return [(model.coef_.T, model.intercept_)]


class MlpLearner(DenseLearner):
    """A perceptron with one layer of `hidden` units, trained by L-BFGS under the L2 penalty `alpha`."""

    hidden: int = Field(64, ge=1, le=4096)
    alpha: float = Field(0.03, ge=0, le=1e3)
    iterations: int = Field(50, ge=1, le=100_000)

    parameter_grid: ClassVar = tuple({"alpha": alpha} for alpha in (0.003, 0.03, 0.3))
    search_space: ClassVar = {"hidden": Range(16, 256), "alpha": Range(0.003, 3.0)}

    def _fit_layers(self, X: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, seed: int) -> Layers:
        model = MLPClassifier(
            (self.hidden,), solver="lbfgs", alpha=self.alpha, max_iter=self.iterations, random_state=seed
        ).fit(X, labels, sample_weight)
        return list(zip(model.coefs_, model.intercepts_, strict=True))


class LdaLearner(DenseLearner):
    """Linear discriminant analysis with equal priors, and a covariance shrunk towards the identity."""

    shrinkage: float = Field(0.3, gt=0, le=1)

    parameter_grid: ClassVar = tuple({"shrinkage": shrinkage} for shrinkage in (0.03, 0.3, 0.9))

    def _fit_layers(self, X: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, seed: int) -> Layers:
        priors = np.full(labels.max() + 1, 1 / (labels.max() + 1))
        model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=self.shrinkage, priors=priors)
        model.fit(np.vstack([X, X]), np.r_[labels, labels])  # scikit-learn refuses a class with one sample
        return [(model.coef_.T, model.intercept_)]
