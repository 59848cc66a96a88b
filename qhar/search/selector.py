"""Wrapper feature selection by improved Shark Smell Optimization (iSSO), as a scikit-learn selector.

iSSO is a variant of particle swarm optimisation: each candidate accelerates towards the best one so far, and
towards the best of a random other member of the population.
"""

from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from qhar.errors import InputError
from qhar.search.optimisers import minimise

MAX_SCORING_SAMPLES = 256  # divided equally among the classes, but each class is allowed at least 4
INVERSE_TEMPERATURE = 2.0  # of the softmax over neighbours, whose similarities are scaled to unit variance


class SharkSelector(SelectorMixin, BaseEstimator):
    """Select the features that minimise the balanced error of a soft nearest-neighbour classifier.

    A candidate gives each feature a priority in [0, 1], and stands for the subset with the
    highest priorities. The features are split into contiguous partitions, each of which is searched alone.
    The ranks of their best priorities are then the start point of a global search over all features.
    Subsets are scored on a standardised subsample of up to about 256 rows, with an equal cap for each class.

    Args:
        keep: The fraction of features to select, in (0, 1]. At least one feature is selected.
        n_parts: The number of partitions, at least 1. It is capped at the number of features.
        budget: The number of subsets evaluated in each partition, and again in the global search.
        random_state: The seed of the subsample and the searches: an integer, a `numpy.random.RandomState`,
            or None for NumPy's global state.

    Attributes:
        support_: Boolean mask of shape (n_features,), which is True for the selected features.
        n_features_in_: The number of features seen by `fit`.
    """

    def __init__(
        self, *, keep: float = 0.65, n_parts: int = 14, budget: int = 100, random_state: Any = 0
    ) -> None:
        self.keep, self.n_parts, self.budget, self.random_state = keep, n_parts, budget, random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Search for the best subset of features, and store it in `support_`.

        Args:
            X: Finite numbers of shape (n_samples, n_features), with at least two samples.
            y: Class labels of shape (n_samples,).
            groups: Group identifiers, such as subjects, of shape (n_samples,). Samples of one group are never
                each other's neighbours (leave-one-group-out). None makes each sample its own group.

        Returns:
            This selector, fitted.

        Raises:
            InputError: If `keep`, `n_parts` or `budget` is out of range.
            ValueError: If `X` or `y` fails scikit-learn's validation for classification data.
        """
        X, y = validate_data(self, X, y, dtype=[np.float64, np.float32], ensure_min_samples=2)
        check_classification_targets(y)
        if not 0 < self.keep <= 1 or self.n_parts < 1:
            raise InputError(
                f"keep must be in (0, 1] and n_parts at least 1; got keep={self.keep} and "
                f"n_parts={self.n_parts}."
            )
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        classes, labels = np.unique(y, return_inverse=True)
        max_per_class = max(MAX_SCORING_SAMPLES // len(classes), 4)
        rows = np.concatenate(
            [
                rng.permutation(np.flatnonzero(labels == label))[:max_per_class]
                for label in range(len(classes))
            ]
        )
        # The std of a constant feature can be a rounding error above 0, whereas its range is exactly 0.
        scale = np.where(np.ptp(X[rows], axis=0) > 0, X[rows].std(axis=0), 1)
        # Shape (n_features, n_samples), so that selecting features copies contiguous rows.
        features = np.ascontiguousarray(((X[rows] - X[rows].mean(axis=0)) / scale).T, np.float32)
        compute_loss = _SoftNeighborLoss(labels[rows], rows if groups is None else np.asarray(groups)[rows])

        def search_priorities(partition: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
            return minimise(
                lambda priorities: compute_loss(partition[self._select_top_indices(priorities)]),
                lower=np.zeros(len(partition)),
                upper=np.ones(len(partition)),
                optimiser="isso",
                budget=self.budget,
                seed=int(rng.integers(2**31)),
                start=start,
            ).point

        # Ranks scaled to (0, 1) make the priorities of different partitions comparable.
        partition_ranks = [
            (rankdata(search_priorities(partition), "ordinal") - 0.5) / len(partition)
            for partition in np.array_split(features, min(self.n_parts, len(features)))
        ]
        priorities = search_priorities(features, start=np.concatenate(partition_ranks))
        self.support_ = np.isin(np.arange(len(features)), self._select_top_indices(priorities))
        return self

    def _select_top_indices(self, priorities: np.ndarray) -> np.ndarray:
        """Return the indices of the fraction `keep` of `priorities` with the highest values."""
        return np.argsort(-priorities, kind="stable")[: max(round(self.keep * len(priorities)), 1)]

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class _SoftNeighborLoss:
    """The balanced leave-one-group-out error of a softmax-weighted nearest-neighbour vote.

    Unlike the error of a hard vote it is continuous, so the search can detect small improvements.

    Args:
        labels: Class indices of shape (n_samples,).
        groups: Group identifiers of shape (n_samples,).
    """

    def __init__(self, labels: np.ndarray, groups: np.ndarray) -> None:
        self.same_group_penalty = np.where(groups[:, None] == groups, np.float32(-1e6), np.float32(0))
        self.same_class = (labels[:, None] == labels).astype(np.float32)
        self.sample_weight = (1 / np.bincount(labels)[labels] / (labels.max() + 1)).astype(np.float32)

    def __call__(self, features: np.ndarray) -> float:
        """Compute the loss, in [0, 1], for float32 `features` of shape (n_features, n_samples)."""
        gram = features.T @ features
        # The negative squared distance, up to a constant in each row that the softmax cancels.
        similarity = 2 * gram - gram.diagonal()
        logits = (
            similarity * np.float32(INVERSE_TEMPERATURE / (similarity.std() + 1e-12))
            + self.same_group_penalty
        )
        votes = np.exp((logits - logits.max(axis=1, keepdims=True)).clip(min=-50))
        true_class_probability = (votes * self.same_class) @ self.sample_weight / (votes @ self.sample_weight)
        return float(1 - self.sample_weight @ true_class_probability)
