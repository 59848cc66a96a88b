"""A linear ridge classifier with out-of-fold scores: a distillation teacher, or a stacking base model.

Both uses train a network that contains a variational quantum circuit, a small trainable layer. As a teacher,
this classifier supplies the network's soft targets; in stacking, its class probabilities are the network's
inputs.

The dual solution is cubic in the sample count, so the samples are split at random into shards: disjoint
subsets of at most MAX_SHARD_SAMPLES. Each is solved separately, and their weights are averaged.
`solve_group_ridge` returns a shard's dual coefficients and, in closed form, each sample's scores from a fit
without its group.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from qhar.errors import InputError
from qhar.models.calibration import fit_temperature
from qhar.ridge import get_evaluable_mask, solve_group_ridge
from qhar.state import State

RIDGE_PENALTY = 0.02
OUTPUT_GAIN = 3.0  # the factor on the one-hot targets, and on the probabilities that `transform` returns
MAX_SHARD_SAMPLES = 4096  # averaging the solutions of shards keeps the cost linear in the sample count


class LinearRidge(NamedTuple):
    """Weights (features, classes) on centred inputs, and leave-one-group-out scores (samples, classes)."""

    weights: np.ndarray
    out_of_fold_scores: np.ndarray


def fit_linear_ridge(
    X: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    sample_weight: np.ndarray,
    rng: np.random.Generator,
    penalty: float = RIDGE_PENALTY,
) -> LinearRidge:
    """Regress centred one-hot `labels` on `X` (samples, features), in the dual form.

    A sample whose class occurs in only one group cannot be held out, so it gets its in-sample scores.
    """
    targets = OUTPUT_GAIN * np.eye(labels.max() + 1)[labels]
    targets -= targets.mean(axis=0)
    mean = X.mean(axis=0)
    shards = np.array_split(rng.permutation(len(X)), -(-len(X) // MAX_SHARD_SAMPLES))
    weights, scores = np.zeros((X.shape[1], targets.shape[1]), np.float32), np.empty_like(targets)
    for index in shards:
        centered = X[index]
        centered -= mean
        gram = (centered @ centered.T).astype(float)
        mean_squared_norm = gram.diagonal().mean() + 1e-12
        # An intercept: without one, the mean of the other samples would leak a held-out group's labels.
        gram += mean_squared_norm
        gram[np.diag_indices_from(gram)] += penalty * mean_squared_norm / sample_weight[index]
        coefficients, scores[index] = solve_group_ridge(gram, targets[index], groups[index])
        weights += centered.T @ coefficients.astype(np.float32) / len(shards)
    is_in_sample = ~get_evaluable_mask(labels, groups)
    scores[is_in_sample] = (X[is_in_sample] - mean) @ weights
    return LinearRidge(weights, scores)


class RidgeClassScores:
    """Transform features into the calibrated class probabilities of a ridge classifier, times a gain.

    The softmax suppresses the noisy scores of improbable classes, which the downstream network could not
    filter out.

    Args:
        penalty: The positive L2 penalty, as a fraction of the samples' mean squared norm.
        random_state: A seed or a NumPy generator, which assigns samples to shards if there are over 4,096.

    Attributes:
        weights_: Shape (features, classes), from features to calibrated logits.
        offset_: Shape (classes,).
        gain_: The factor on the probabilities.
        temperature_: The calibration temperature, which `weights_` and `offset_` already include.
        out_of_fold_logits_: Shape (samples, classes), each from a fit that excluded the sample's group,
            unless its class occurs in no other group.
    """

    def __init__(self, *, penalty: float = RIDGE_PENALTY, random_state: Any = 0) -> None:
        self.penalty, self.random_state = penalty, random_state

    def fit(self, X: np.ndarray, y: np.ndarray, groups: Any = None, reliability: Any = None) -> Self:
        """Fit the classifier, and calibrate it on its out-of-fold scores.

        Args:
            X: Features of shape (samples, features).
            y: Labels of shape (samples,).
            groups: The cross-validation group of each sample. None is one group for each sample.
            reliability: Positive sample weights of shape (samples,). None is all ones.

        Returns:
            This object.

        Raises:
            InputError: If `y` has only one class, or `penalty` is not positive.
        """
        if not self.penalty > 0:
            raise InputError(f"penalty must be positive; got {self.penalty!r}.")
        labels, groups, sample_weight = encode_training_columns(y, groups, reliability)
        ridge = fit_linear_ridge(
            X, labels, groups, sample_weight, np.random.default_rng(self.random_state), self.penalty
        )
        self.temperature_ = fit_temperature(ridge.out_of_fold_scores, labels, sample_weight)
        self.weights_ = ridge.weights / self.temperature_
        self.out_of_fold_logits_ = ridge.out_of_fold_scores / self.temperature_
        self.offset_, self.gain_ = -X.mean(axis=0) @ self.weights_, OUTPUT_GAIN
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Return the scaled class probabilities, of shape (samples, classes).

        Args:
            X: Features of shape (samples, features).
        """
        return self.apply_softmax(self.compute_logits(X))

    def compute_logits(self, X: np.ndarray) -> np.ndarray:
        """Return the calibrated logits, of shape (samples, classes).

        Args:
            X: Features of shape (samples, features).
        """
        return X @ self.weights_ + self.offset_

    def apply_softmax(self, logits: np.ndarray) -> np.ndarray:
        """Return `gain_ * softmax(logits)`.

        Args:
            logits: Shape (samples, classes).
        """
        return self.gain_ * scipy.special.softmax(logits, axis=1)

    def get_state(self) -> State:
        """Return the values that `transform` needs."""
        return {"weights": self.weights_, "offset": self.offset_, "gain": self.gain_}

    def load_state(self, state: State) -> Self:
        """Restore `weights_`, `offset_` and `gain_`, and return this object.

        Args:
            state: The result of `get_state`.
        """
        self.weights_, self.offset_, self.gain_ = state["weights"], state["offset"], state["gain"]
        return self


def encode_training_columns(
    y: np.ndarray, groups: Any, sample_weight: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return class indices, groups and weights as arrays, from an estimator's optional `fit` arguments."""
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"Training needs at least two classes, but y has only one class: {y[0]}.")
    return (
        labels,
        np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1],
        np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight),
    )
