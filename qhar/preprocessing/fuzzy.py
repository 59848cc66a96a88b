"""Supervised fuzzy feature weighting (Eq. 8 of the QI-CNN paper).

A block is the contiguous range of columns from one descriptor (feature extractor), such as HOG. Its gain is a
factor on its variance, which `fit_block_gains` selects to minimise the cross-validated loss of a ridge
classifier. The "amplitudes" output has unit norm so that a quantum circuit can take it as its input state.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import scipy

from qhar.errors import InputError
from qhar.preprocessing.block_gains import fit_block_gains
from qhar.state import State

FUZZIFIER = 1.2  # the exponent m of fuzzy c-means; 1 would be a crisp partition
CLUSTER_LOGIT_SCALE = 2.0  # on the cluster scores, which have unit variance
MAX_GAIN_SAMPLES = 320  # more would cost time and barely change the block gains
EPSILON = 1e-12


class FuzzyWeights:
    """Weight features by their class separability, and cluster them by the class that they indicate.

    The *profile* of a standardised feature is its vector of class means. Its *relevance* is
    w = η² / (η² + mean η²), where the correlation ratio η² is the fraction of its variance between classes.
    There is one cluster for each class, centred on that class's one-hot profile, and a feature's *membership*
    μ in it is that of fuzzy c-means.

    Args:
        output: "features" returns each feature, centred and scaled by √(w × gain). "amplitudes" returns a
            unit vector with one value for each cluster i: the square root of a softmax over
            R_i = Σ_j μ_i(F_j) w_j F_j, where F_j is feature j.
        blocks: The width of each named descriptor, in column order. Each block gets its own gain. None treats
            all the columns as one block.

    Attributes:
        relevance_: w, of shape (features,), in [0, 1].
        profiles_: The unit-norm profiles, of shape (features, classes).
        gains_: The cross-validated factor on each feature's variance, of shape (features,).
        rules_: With `output="amplitudes"`, the weights from centred features to the logits of the clusters.
    """

    def __init__(self, *, output: str = "features", blocks: Mapping[str, int] | None = None) -> None:
        self.output = output
        self.blocks = blocks

    def fit(self, X: np.ndarray, y: np.ndarray, groups: Any = None) -> Self:
        """Fit the relevances, profiles and block gains.

        Args:
            X: Features of shape (samples, features).
            y: Labels of shape (samples,).
            groups: The cross-validation group of each sample, for the block gains. If it is shorter than
                `X`, only that many leading samples are used for them. None is one group for each sample.

        Returns:
            This object.

        Raises:
            InputError: If `output` is invalid, or the widths in `blocks` do not sum to the width of `X`.
        """
        if self.output not in ("features", "amplitudes"):
            raise InputError(f'output must be "features" or "amplitudes"; got {self.output!r}.')
        if self.blocks and sum(self.blocks.values()) != X.shape[1]:
            raise InputError(f"blocks has {sum(self.blocks.values())} columns, but X has {X.shape[1]}.")
        _, labels, class_counts = np.unique(y, return_inverse=True, return_counts=True)
        self.mean_, scale = X.mean(axis=0), X.std(axis=0)
        scale = scale + 0.1 * scale.mean() + EPSILON  # a nearly constant feature is mostly noise
        class_means = (np.eye(len(class_counts)) / class_counts)[labels].T.astype(X.dtype) @ X
        profiles = ((class_means - self.mean_) / scale).T
        correlation_ratio = profiles**2 @ (class_counts / len(X))
        self.relevance_ = correlation_ratio / (correlation_ratio + correlation_ratio.mean() + EPSILON)
        self.gains_ = self._fit_gains(X, labels, np.arange(len(X)) if groups is None else np.asarray(groups))
        # Clusters depend on the direction of a profile, not on its magnitude.
        self.profiles_ = profiles / (np.linalg.norm(profiles, axis=1, keepdims=True) + EPSILON)
        if self.output == "amplitudes":
            rules = self.memberships_ * self.relevance_[:, None]
            rules = (rules / (rules.sum(axis=0) + EPSILON) / scale[:, None]).astype(X.dtype)
            self.rules_ = CLUSTER_LOGIT_SCALE * rules / ((X @ rules - self.mean_ @ rules).std() + EPSILON)
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Apply the weighting.

        Args:
            X: Features of shape (samples, features).

        Returns:
            Shape (samples, features), or (samples, classes) with `output="amplitudes"`.
        """
        if self.output == "features":
            return self.scale_features(X)
        return np.sqrt(scipy.special.softmax((X - self.mean_) @ self.rules_, axis=1)).astype(X.dtype)

    def scale_features(self, X: np.ndarray) -> np.ndarray:
        """Centre the features and scale them by √(relevance × gain), whatever `output` is.

        Args:
            X: Features of shape (samples, features).

        Returns:
            An array of the same shape and dtype.
        """
        scaled = X - self.mean_.astype(X.dtype)
        scaled *= np.sqrt(self.relevance_ * self.gains_).astype(X.dtype)
        return scaled

    @property
    def memberships_(self) -> np.ndarray:
        """μ, of shape (features, clusters); each row sums to 1."""
        squared_distances = np.square(self.profiles_).sum(axis=1, keepdims=True) + 1 - 2 * self.profiles_
        return scipy.special.softmax(-np.log(squared_distances.clip(min=EPSILON)) / (FUZZIFIER - 1), axis=1)

    @property
    def descriptor_weights_(self) -> dict[str, float]:
        """Each block's mean of relevance × gain, normalised to sum to 1."""
        widths = self.blocks or {"features": len(self.relevance_)}
        blocks = np.split(self.relevance_ * self.gains_, np.cumsum([*widths.values()])[:-1])
        means = np.array([block.mean() for block in blocks])
        return dict(zip(widths, (means / (means.sum() + EPSILON)).tolist(), strict=True))

    def summarize_clusters(self, max_features: int = 1000) -> dict[str, Any]:
        """Summarise the clusters as JSON-compatible data.

        Args:
            max_features: How many of the most relevant features to include.

        Returns:
            "points" (the first two principal components of each profile), "cluster" (each feature's cluster
            of highest membership), and the "silhouette" and "davies_bouldin" scores, or None if undefined.
        """
        from sklearn.metrics import davies_bouldin_score, silhouette_score

        profiles = self.profiles_[np.argsort(-self.relevance_)[:max_features]]
        clusters = profiles.argmax(axis=1)
        is_defined = 1 < len(set(clusters)) < len(profiles)
        components = np.linalg.svd(np.cov(profiles.T, bias=True)).Vh[:2]
        return {
            "points": (profiles @ components.T).tolist(),
            "cluster": clusters.tolist(),
            "silhouette": float(silhouette_score(profiles, clusters)) if is_defined else None,
            "davies_bouldin": float(davies_bouldin_score(profiles, clusters)) if is_defined else None,
        }

    def get_state(self) -> State:
        """Return the fitted arrays by attribute name."""
        return {name: getattr(self, name) for name in self._state_attributes}

    def load_state(self, state: State) -> Self:
        """Restore the fitted arrays, and return this object.

        Args:
            state: The result of `get_state`.
        """
        vars(self).update({name: state[name] for name in self._state_attributes})
        return self

    @property
    def _state_attributes(self) -> list[str]:
        return ["mean_", "profiles_", "relevance_", "gains_"] + ["rules_"] * (self.output == "amplitudes")

    def _fit_gains(self, X: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Fit on features without their relevance, which depends on the held-out labels too."""
        widths = [*self.blocks.values()] if self.blocks else [X.shape[1]]
        index = np.sort(np.random.default_rng(0).permutation(len(groups))[:MAX_GAIN_SAMPLES])
        blocks = np.split(X[index] - self.mean_, np.cumsum(widths)[:-1], axis=1)
        labels, groups = (np.unique(column[index], return_inverse=True)[1] for column in (labels, groups))
        return fit_block_gains(blocks, labels, groups).astype(np.float32).repeat(widths)
