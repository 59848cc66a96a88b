"""Error mitigation: per-qubit readout correction, and zero-noise extrapolation (ZNE) of gate errors.

ZNE runs a circuit with its gate noise multiplied by each *noise scale*, and extrapolates the results to scale
0.
"""

from collections.abc import Sequence

import numpy as np

# For each value of `mitigation`, the noise scale factors at which every circuit is run.
NOISE_SCALES = {"none": (1,), "readout": (1,), "zne": (1, 3, 5)}
MITIGATIONS = tuple(NOISE_SCALES)


def mitigate_readout_error(outcomes: np.ndarray, readout_errors: np.ndarray) -> np.ndarray:
    """Invert each qubit's confusion matrix.

    Args:
        outcomes: ±1 measurement outcomes or their means, (..., n_qubits).
        readout_errors: P(read 1 | 0) and P(read 0 | 1), (2, n_qubits).

    Returns:
        Unbiased estimates of the same shape, which may lie outside [-1, 1].
    """
    p1_given_0, p0_given_1 = readout_errors
    determinant = 1 - p1_given_0 - p0_given_1
    is_invertible = determinant > 0.1  # inverting a nearly singular matrix would only amplify shot noise
    corrected = (outcomes - (p0_given_1 - p1_given_0)) / np.where(is_invertible, determinant, 1)
    return np.where(is_invertible, corrected, outcomes)


def extrapolate_to_zero_noise(noise_scales: Sequence[int], means: np.ndarray) -> np.ndarray:
    """Apply Richardson extrapolation: evaluate at scale 0 the polynomial through `means` (n_scales, ...)."""
    return np.tensordot(compute_richardson_weights(noise_scales), means, 1).clip(-1, 1)


def compute_richardson_weights(noise_scales: Sequence[int]) -> np.ndarray:
    """Return the weight of each noise scale's result in the extrapolation to scale 0."""
    return np.linalg.inv(np.vander(noise_scales, increasing=True))[0]
