"""Instance-based learners: support vector machines, k-nearest neighbours and Parzen windows."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy.special import logsumexp
from sklearn.svm import SVC

from qhar.baselines.learners.base import VOTE_SMOOTHING, Learner, RunContext, compute_squared_norms
from qhar.search import Choice, Range
from qhar.state import State

EPSILON = 1e-12
POLYNOMIAL_DEGREES = {"linear": 1, "quadratic": 2, "cubic": 3}


class SvmLearner(Learner):
    """One-versus-rest support vector machines. Kernels are scaled by the inputs' mean squared norm."""

    kernel: Literal["linear", "quadratic", "cubic", "rbf"] = "linear"
    C: float = Field(10.0, gt=0, le=1e6)
    gamma: float = Field(0.25, gt=0, le=1e3)

    is_rotation_invariant = True
    parameter_grid: ClassVar = (
        *({"kernel": "linear", "C": c} for c in (0.3, 3.0, 30.0)),
        *({"kernel": "rbf", "C": c, "gamma": gamma} for c in (3.0, 30.0) for gamma in (0.25, 1.0)),
    )
    search_space: ClassVar = {
        "kernel": Choice((*POLYNOMIAL_DEGREES, "rbf")),
        "C": Range(0.1, 1000.0),
        "gamma": Range(0.03, 3.0),
    }

    def fit(self, X: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, context: RunContext) -> State:
        scale, class_count = np.array([compute_squared_norms(X).mean() + EPSILON], X.dtype), labels.max() + 1
        gram = self._compute_kernel(X, X, scale).astype(float)
        dual, bias = np.zeros((len(X), class_count), X.dtype), np.zeros(class_count)
        for label in range(class_count):
            svm = SVC(kernel="precomputed", C=self.C).fit(gram, labels == label, sample_weight)
            dual[svm.support_, label], bias[label] = svm.dual_coef_[0], svm.intercept_[0]
        is_support = dual.any(axis=1)
        # A linear machine collapses to one weight vector.
        inputs, dual = (
            (dual.T @ X, np.eye(class_count))
            if self.kernel == "linear"
            else (X[is_support], dual[is_support])
        )
        return {"reference_inputs": inputs, "dual_coefficients": dual, "bias": bias, "kernel_scale": scale}

    def compute_scores(self, state: State, X: np.ndarray, context: RunContext) -> np.ndarray:
        kernel = self._compute_kernel(X, state["reference_inputs"], state["kernel_scale"])
        return kernel @ state["dual_coefficients"] + state["bias"]

    def _compute_kernel(self, X: np.ndarray, references: np.ndarray, scale: np.ndarray) -> np.ndarray:
        if self.kernel == "rbf":
            return np.exp(-self.gamma / scale * _compute_squared_distances(X, references))
        products = X @ references.T / scale
        return products if self.kernel == "linear" else (1 + products) ** POLYNOMIAL_DEGREES[self.kernel]


class KnnLearner(Learner):
    """A vote of the `k` nearest training samples; if `weighted`, by inverse squared distance."""

    k: int = Field(5, ge=1)
    metric: Literal["euclidean", "cosine"] = "cosine"
    weighted: bool = True

    is_rotation_invariant = True
    parameter_grid: ClassVar = tuple(
        {"k": k, "metric": metric} for metric in ("cosine", "euclidean") for k in (1, 3, 7, 15, 31)
    )
    search_space: ClassVar = {
        "k": Range(1, 50),
        "metric": Choice(("cosine", "euclidean")),
        "weighted": Choice((True, False)),
    }

    def fit(self, X: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, context: RunContext) -> State:
        return {"reference_inputs": X, "labels": labels, "sample_weight": sample_weight}

    def compute_scores(self, state: State, X: np.ndarray, context: RunContext) -> np.ndarray:
        return np.log(self._compute_vote_fractions(state, X, state["reference_inputs"]) + VOTE_SMOOTHING)

    def _compute_vote_fractions(self, state: State, X: np.ndarray, references: np.ndarray) -> np.ndarray:
        if self.metric == "cosine":
            X, references = _normalize_rows(X), _normalize_rows(references)
        distances = _compute_squared_distances(X, references)
        neighbors = np.argsort(distances, axis=1, kind="stable")[:, : self.k]
        votes = state["sample_weight"][neighbors]
        if self.weighted:
            votes = votes / (np.take_along_axis(distances, neighbors, axis=1) + EPSILON)
        totals = np.zeros((len(X), state["labels"].max() + 1))
        np.add.at(totals, (np.arange(len(X))[:, None], state["labels"][neighbors]), votes)
        return totals / totals.sum(axis=1, keepdims=True)


class SubspaceKnnLearner(KnnLearner):
    """A random-subspace ensemble of `members` k-NN classifiers, each on half of the features."""

    members: int = Field(30, ge=1, le=1000)

    is_rotation_invariant = False

    def fit(self, X: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, context: RunContext) -> State:
        permutations = np.random.default_rng(context.seed).random((self.members, X.shape[1])).argsort(axis=1)
        return super().fit(X, labels, sample_weight, context) | {
            "feature_masks": permutations < X.shape[1] / 2
        }

    def compute_scores(self, state: State, X: np.ndarray, context: RunContext) -> np.ndarray:
        references = state["reference_inputs"]
        votes = [
            self._compute_vote_fractions(state, X[:, m], references[:, m]) for m in state["feature_masks"]
        ]
        return np.log(np.mean(votes, axis=0) + VOTE_SMOOTHING)


class ParzenLearner(Learner):
    """A probabilistic neural network: each class's Gaussian kernel log-density, up to a constant.

    Features are centred and divided by their standard deviation to the power `scaling`, and samples are then
    normalised to unit length. `trials` is the budget of the search for `bandwidth` and `scaling`.
    """

    bandwidth: float = Field(0.2, ge=1e-3, le=10)
    scaling: float = Field(0.5, ge=0, le=1)
    trials: int = Field(24, ge=0, le=10_000)

    search_space: ClassVar = {"bandwidth": Range(0.03, 1.0), "scaling": Range(0.0, 1.0)}

    def fit(self, X: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, context: RunContext) -> State:
        mean, std = X.mean(axis=0), X.std(axis=0)
        scale = (std + 0.1 * std.mean() + EPSILON) ** self.scaling
        return {
            "reference_inputs": _normalize_rows((X - mean) / scale),
            "labels": labels,
            "weight_fractions": sample_weight / np.bincount(labels, sample_weight)[labels],
            "mean": mean,
            "scale": scale,
        }

    def compute_scores(self, state: State, X: np.ndarray, context: RunContext) -> np.ndarray:
        cosines = _normalize_rows((X - state["mean"]) / state["scale"]) @ state["reference_inputs"].T
        log_kernels = (cosines - 1) / self.bandwidth**2 + np.log(state["weight_fractions"])
        labels = state["labels"]
        return np.stack(
            [logsumexp(log_kernels[:, labels == c], axis=1) for c in range(labels.max() + 1)], axis=1
        )


def _compute_squared_distances(X: np.ndarray, references: np.ndarray) -> np.ndarray:
    squared_norms = compute_squared_norms(X)[:, None] + compute_squared_norms(references)
    return (squared_norms - 2 * (X @ references.T)).clip(min=0)


def _normalize_rows(X: np.ndarray) -> np.ndarray:
    return X / np.sqrt(compute_squared_norms(X) + EPSILON)[:, None]
