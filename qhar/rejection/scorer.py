"""The in-distribution score of open-set recognition ("familiarity"), from kernel ridge regression.

One-hot labels are regressed on unit-norm embeddings with the RBF kernel k(u, v) = exp(γ(u·v − 1)). Unlike
softmax probabilities, all its class scores s_c fall towards zero far from the training data. Then

    familiarity = max_c s_c − offset of that class − DISTANCE_PENALTY × max(0, 1 − similarity / threshold)

where similarity is the cosine to the nearest training embedding. The last term matters with few classes,
whose scores have little room to fall. The offsets and the threshold come from leave-one-group-out
cross-validation.

The embeddings are random projections of each sample's pooled features: `weighted` after supervised feature
weighting, and `unweighted` before it. A sample is a whole clip or a temporal crop of one. `scene_groups`
groups samples by recorded person or, if that is unknown, by class and background. A sample is evaluable if
its class also occurs in another group.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
import scipy

from qhar.preprocessing.training_set import TrainingSet
from qhar.ridge import get_evaluable_mask, solve_group_ridge

KERNEL_GAMMA = 2.0
RIDGE_PENALTY = 0.02
MAX_OFFSET_DEFICIT = 0.1  # below the median offset; a class with a lower offset would accept any outlier
MIN_FAMILIARITY_STD = 0.13  # assumed for new clips, however similar the training clips are
SIMILARITY_FACTORS = {0.5: 0.6, 0.05: 0.8}  # quantile of the out-of-fold similarity: the factor on it
DISTANCE_PENALTY = 1.8
NEIGHBOR_COUNT = 3
BATCH_SIZE = 1024


class OpenSetScore(NamedTuple):
    """A clip's familiarity, and the names of its nearest training clips with their cosine similarities."""

    familiarity: float
    nearest: dict[str, float]


@dataclass(frozen=True, eq=False)
class KernelRidgeScorer:
    """A fitted familiarity score.

    Attributes:
        reference_embeddings: (samples, dimensions), float16. The whole clips come first, then their crops.
        clip_names: The name of each of those whole clips.
        coefficients: The dual coefficients, of shape (samples, classes).
        class_score_offsets: (classes,), the mean out-of-fold top score of each class's clips.
        similarity_threshold: The nearest-neighbour cosine below which the distance penalty applies.
        out_of_fold_scores: The sorted familiarity of the training clips that could be held out.
        out_of_fold_recall: (classes,), of the same regression on unweighted features; NaN if a class could
            not be held out.
    """

    reference_embeddings: np.ndarray
    clip_names: list[str]
    coefficients: np.ndarray
    class_score_offsets: np.ndarray
    similarity_threshold: float
    out_of_fold_scores: np.ndarray
    out_of_fold_recall: np.ndarray

    @classmethod
    def fit(cls, data: TrainingSet, clip_names: Sequence[str]) -> Self:
        """Fit on the embeddings of `data`. `clip_names` is indexed by `data.clip_index`."""
        embeddings = data.embeddings
        assert embeddings
        index, is_whole, groups = embeddings.sample_index, embeddings.is_whole_clip, embeddings.scene_groups
        labels, clip_index = data.labels[index], data.clip_index[index]
        if not get_evaluable_mask(labels, groups).any():
            groups = clip_index
        similarities = embeddings.weighted @ embeddings.weighted.T
        gram = _compute_kernel(similarities) + np.diag(RIDGE_PENALTY / data.sample_weight[index])
        ridge = solve_group_ridge(gram, np.eye(data.class_count)[labels], groups)

        is_scored = is_whole & get_evaluable_mask(labels, groups)
        offsets, familiarity = _fit_class_offsets(ridge.out_of_fold_scores[is_scored], labels[is_scored])
        nearest = np.where(groups[is_scored, None] == groups, 0, similarities[is_scored]).max(axis=1)
        thresholds = (factor * float(np.quantile(nearest, q)) for q, factor in SIMILARITY_FACTORS.items())
        return cls(
            reference_embeddings=embeddings.weighted.astype(np.float16),
            clip_names=[clip_names[clip] for clip in clip_index[is_whole]],
            coefficients=ridge.coefficients.astype(np.float32),
            class_score_offsets=offsets,
            similarity_threshold=min(thresholds) if is_scored.any() else 0.0,
            out_of_fold_scores=np.sort(familiarity),
            out_of_fold_recall=_cross_validate_recall(
                embeddings.unweighted, labels[is_whole], groups[is_whole]
            ),
        )

    def score_embeddings(self, embeddings: np.ndarray) -> Iterator[OpenSetScore]:
        """Yield the score of each unit-norm row of `embeddings` (clips, dimensions)."""
        references, threshold = self.reference_embeddings.astype(np.float32), self.similarity_threshold
        for start in range(0, len(embeddings), BATCH_SIZE):
            similarities = embeddings[start : start + BATCH_SIZE] @ references.T
            class_scores = _compute_kernel(similarities) @ self.coefficients
            for scores, similarity in zip(class_scores, similarities, strict=True):
                neighbors = np.argsort(-similarity[: len(self.clip_names)])[:NEIGHBOR_COUNT]
                penalty = DISTANCE_PENALTY * max(1 - similarity.max() / threshold, 0) if threshold > 0 else 0
                yield OpenSetScore(
                    float(scores.max() - self.class_score_offsets[scores.argmax()] - penalty),
                    {self.clip_names[index]: float(similarity[index]) for index in neighbors},
                )

    def get_threshold(self, false_rejection_rate: float) -> float:
        """Return the familiarity below which at most that fraction of known-class clips should fall."""
        scores, rate = self.out_of_fold_scores, false_rejection_rate
        if rate <= 0 or len(scores) < 2:
            return -np.inf
        bounds = [
            np.quantile(scores, rate, method="weibull"),
            MIN_FAMILIARITY_STD * NormalDist().inv_cdf(rate),
        ]
        if rate * (len(scores) + 1) < 1:  # too few scores for that quantile: use a t prediction bound
            t_factor = scipy.special.stdtrit(len(scores) - 1, rate) * np.sqrt(1 + 1 / len(scores))
            bounds.append(scores.mean() + t_factor * scores.std(ddof=1))
        return float(min(bounds))


def _compute_kernel(similarities: np.ndarray) -> np.ndarray:
    return np.exp(KERNEL_GAMMA * (similarities - 1), dtype=float)


def _fit_class_offsets(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's offset and each clip's familiarity, from out-of-fold `scores` (clips, classes)."""
    top_scores, predicted, class_count = scores.max(axis=1), scores.argmax(axis=1), scores.shape[1]
    counts, sums = np.bincount(labels, minlength=class_count), np.bincount(labels, top_scores, class_count)
    min_offset = np.median(sums[counts > 0] / counts[counts > 0]) - MAX_OFFSET_DEFICIT if len(labels) else 0.0
    # Each clip is left out of the offset that it is measured from.
    is_correct = predicted == labels
    leave_one_out = (sums[predicted] - is_correct * top_scores) / (counts[predicted] - is_correct).clip(1)
    return np.maximum(sums / counts.clip(1), min_offset), top_scores - np.maximum(leave_one_out, min_offset)


def _cross_validate_recall(embeddings: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    gram = _compute_kernel(embeddings @ embeddings.T) + RIDGE_PENALTY * np.eye(len(labels))
    counts = np.bincount(labels)
    scores = solve_group_ridge(gram, np.eye(len(counts))[labels], groups).out_of_fold_scores
    is_correct = np.where(get_evaluable_mask(labels, groups), scores.argmax(axis=1) == labels, np.nan)
    return np.bincount(labels, is_correct) / counts
