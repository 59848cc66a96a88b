"""Probability calibration by temperature scaling: softmax(logits / T), with T fitted on held-out samples."""

from typing import Literal

import numpy as np
import scipy

LOG_TEMPERATURE_BOUNDS = {"log_loss": (-3.0, 4.0), "accuracy": (-1.5, 1.5)}


def fit_temperature(
    logits: np.ndarray,
    targets: np.ndarray,
    sample_weight: np.ndarray | None = None,
    *,
    criterion: Literal["log_loss", "accuracy"] = "log_loss",
) -> float:
    """Fit the temperature T by a bounded scalar search.

    With class indices, both criteria assume one extra misclassified sample, as Platt scaling does, so that a
    few correct predictions cannot drive T to zero.

    Args:
        logits: Held-out logits of shape (samples, classes).
        targets: Class indices (samples,); or, for "log_loss", class probabilities (samples, classes).
        sample_weight: Shape (samples,), summing to the effective sample count. None is all ones.
        criterion: "log_loss" minimises the cross-entropy. "accuracy" makes the mean confidence equal to the
            accuracy, which is robust to a few corrupt samples; it refines logits that are roughly calibrated.
    """
    weights = np.ones(len(logits)) if sample_weight is None else sample_weight
    class_count = logits.shape[1]
    if criterion == "accuracy":
        accuracy = weights @ (logits.argmax(axis=1) == targets) / (weights.sum() + 1)
    elif targets.ndim == 1:
        smoothing = 1 / (weights.sum() + 2)
        targets = np.where(
            np.eye(class_count, dtype=bool)[targets], 1 - smoothing, smoothing / (class_count - 1)
        )

    def compute_loss(log_temperature: float) -> float:
        log_probabilities = scipy.special.log_softmax(logits / np.exp(log_temperature), axis=1)
        if criterion == "accuracy":
            return abs(np.average(np.exp(log_probabilities.max(axis=1)), weights=weights) - accuracy)
        return -weights @ (targets * log_probabilities).sum(axis=1)

    bounds = LOG_TEMPERATURE_BOUNDS[criterion]
    return float(np.exp(scipy.optimize.minimize_scalar(compute_loss, bounds=bounds, method="bounded").x))
