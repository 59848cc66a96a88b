"""Classification metrics, computed from class indices and predicted probabilities.

A clip is one sample, and class indices start at 0. An undefined value is NaN, which macro averages skip. The
exception is a rate such as precision, for which 0/0 is 0 if the class is true or predicted for any clip.

The values equal scikit-learn's and are tested against it. They are implemented here for speed:
scikit-learn's equivalents take 11 times as long on 90 clips and 4 times on 2,000. Confidence intervals come
from a jackknife, which computes each metric on all clips and then with each of up to 50 groups of clips left
out, for each seed of each model.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

MIN_PROBABILITY = np.finfo(float).eps  # keeps the log loss finite when the true class has probability 0


class Calibration(NamedTuple):
    """A reliability diagram: one entry for each non-empty confidence bin.

    Attributes:
        confidence: (bins,) mean top-1 probability.
        accuracy: (bins,) fraction of correct predictions.
        counts: (bins,) number of predictions.
    """

    confidence: np.ndarray
    accuracy: np.ndarray
    counts: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error (ECE): the count-weighted mean of |confidence - accuracy|."""
        return float(np.average(np.abs(self.confidence - self.accuracy), weights=self.counts))


def compute_calibration(confidence: np.ndarray, is_correct: np.ndarray, n_bins: int = 10) -> Calibration:
    """Group `confidence` and `is_correct`, both (clips,), into `n_bins` equal-width bins over [0, 1]."""
    bin_indices = np.searchsorted(np.linspace(0, 1, n_bins + 1)[1:-1], confidence)
    _, nonempty_indices, counts = np.unique(bin_indices, return_inverse=True, return_counts=True)
    return Calibration(
        confidence=np.bincount(nonempty_indices, confidence) / counts,
        accuracy=np.bincount(nonempty_indices, is_correct) / counts,
        counts=counts,
    )


def compute_confusion_matrix(y_true: np.ndarray, y_pred: np.ndarray, n_classes: int) -> np.ndarray:
    """Return (n_classes, n_classes) counts, with true classes in rows and predicted classes in columns."""
    return np.bincount(y_true * n_classes + y_pred, minlength=n_classes**2).reshape(n_classes, n_classes)


def compute_class_rates(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the one-vs-rest rates of a `confusion` matrix, each of shape (classes,).

    A class that is neither true nor predicted for any clip gets NaN. Otherwise 0/0 is 0, as in scikit-learn.

    "one_vs_rest_accuracy" counts true negatives too, so it is far above top-1 accuracy when there are many
    classes. Some papers call its mean "accuracy".
    """
    true_positives, total = confusion.diagonal(), confusion.sum()
    support, predicted_counts = confusion.sum(axis=1), confusion.sum(axis=0)
    negatives, false_positives = total - support, predicted_counts - true_positives
    fractions = {
        "precision": (true_positives, predicted_counts),
        "recall": (true_positives, support),
        "f1": (2 * true_positives, support + predicted_counts),
        "specificity": (negatives - false_positives, negatives),
        "false_positive_rate": (false_positives, negatives),
        "one_vs_rest_accuracy": (true_positives + negatives - false_positives, total),
    }
    return {
        name: np.where(support + predicted_counts > 0, _safe_divide(*fraction, zero_division=0), np.nan)
        for name, fraction in fractions.items()
    }


def compute_roc_auc(is_positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Compute the ROC AUC of each column of two (clips, classes) arrays, from the Mann-Whitney U."""
    n_positives = is_positive.sum(axis=0)
    u_statistic = (rankdata(scores, axis=0) * is_positive).sum(axis=0) - n_positives * (n_positives + 1) / 2
    return _safe_divide(u_statistic, n_positives * (len(scores) - n_positives))


def compute_average_precision(is_positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Compute the average precision of each column of two (clips, classes) arrays.

    It is the mean, over the positives, of the precision with that positive's score as the threshold.
    """
    predicted_counts = rankdata(-scores, "max", axis=0)
    true_positives = rankdata(np.where(is_positive, -scores, np.inf), "max", axis=0)
    return _safe_divide(
        (true_positives / predicted_counts * is_positive).sum(axis=0), is_positive.sum(axis=0)
    )


def compute_metrics(y_true: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
    """Compute every metric for each class and on average.

    Args:
        y_true: (clips,) true class indices.
        probabilities: (clips, classes) predicted probabilities.

    Returns:
        A (classes + 1,) array for each metric name, with the average last. "accuracy" (top-1) and
        "log_loss" are averaged over clips; the others are macro averages over the classes.
    """
    n_classes = probabilities.shape[1]
    is_positive = y_true[:, None] == np.arange(n_classes)
    y_pred = probabilities.argmax(axis=1)
    per_clip = {
        "accuracy": y_pred == y_true,
        "log_loss": -np.log(probabilities[is_positive].clip(MIN_PROBABILITY)),
    }
    per_class = compute_class_rates(compute_confusion_matrix(y_true, y_pred, n_classes)) | {
        "roc_auc": compute_roc_auc(is_positive, probabilities),
        "average_precision": compute_average_precision(is_positive, probabilities),
    }
    return {
        name: np.r_[_safe_divide(values.astype(float) @ is_positive, is_positive.sum(axis=0)), values.mean()]
        for name, values in per_clip.items()
    } | {name: np.r_[values, compute_nanmean(values)] for name, values in per_class.items()}


def compute_nanmean(values: np.ndarray) -> np.ndarray:
    """Return `np.nanmean(values, axis=0)`, without its warning where all values are NaN."""
    return _safe_divide(np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0))


def _safe_divide(numerator: np.ndarray, denominator: np.ndarray, zero_division: float = np.nan) -> np.ndarray:
    result = np.full(np.shape(numerator), zero_division, float)
    return np.divide(numerator, denominator, out=result, where=denominator > 0)
