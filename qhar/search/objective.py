"""The validation objective that a search over a classifier's hyperparameters minimises."""

import numpy as np

LOG_LOSS_WEIGHT = 0.05  # small, so that the log loss does little more than break ties in the error rate


def compute_search_objective(
    log_probabilities: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray
) -> float:
    """Compute the weighted top-1 error rate plus `LOG_LOSS_WEIGHT` times the weighted log loss.

    Args:
        log_probabilities: Natural logarithms of the predicted probabilities, shape (n_samples, n_classes).
        labels: True class indices, integers of shape (n_samples,).
        sample_weight: Non-negative weights of shape (n_samples,). They need not sum to 1.

    Returns:
        The objective value. Lower is better.
    """
    is_error = log_probabilities.argmax(axis=1) != labels
    log_losses = -log_probabilities[np.arange(len(labels)), labels]
    return float(np.average(is_error + LOG_LOSS_WEIGHT * log_losses, weights=sample_weight))
