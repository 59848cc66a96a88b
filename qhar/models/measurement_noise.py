"""The effect of measurement noise on a prediction, and the correction of a backend's systematic error.

A quantum circuit's outputs are expectation values, which a classical head maps to logits. A backend estimates
them from a finite number of samples (shots), and a noisy one also attenuates them through gate errors.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from qhar.models.method import Predictions

POSTERIOR_SAMPLE_COUNT = 128
# The outputs are correlated, so the combinations that the head reads vary more than independent ones would.
PRIOR_VARIANCE_FACTOR = 8
MIN_LABEL_STABILITY = 0.7  # the fraction of posterior samples that must have the measurement's top-1 label
GAIN_PRIOR_STD = 0.2  # of one observable's gain around that of all observables
MIN_GAIN = 0.01


@dataclass(frozen=True, eq=False)
class BackendResponse:
    """An affine model of one backend's outputs: measured = gain × exact + offset + residual + shot noise.

    The defaults describe a network that was trained on the backend, and so needs no correction.

    Attributes:
        backend: The `backend_key` of the backend and error mitigation, for which alone the model holds.
        gain: Shape (outputs,), or a scalar.
        offset: The same shape.
        residual_variance: The same shape. Unlike shot noise, it does not decrease with more shots.
        is_too_noisy: Whether too little signal remains for any label.
    """

    backend: str
    gain: np.ndarray | float = 1.0
    offset: np.ndarray | float = 0.0
    residual_variance: np.ndarray | float = 0.0
    is_too_noisy: bool = False

    @classmethod
    def fit(
        cls, backend: str, exact: np.ndarray, measured: np.ndarray, shot_variance: np.ndarray, n_patches: int
    ) -> Self:
        """Regress each column of `measured` (rows, outputs) on that of `exact`.

        The outputs are those of `n_patches` runs of one circuit, and are pooled. If those ran on different
        qubits, the differences between them count as residual.
        """
        exact, measured = (values.reshape(len(values) * n_patches, -1) for values in (exact, measured))
        x, y = exact - exact.mean(axis=0), measured - measured.mean(axis=0)
        # With few rows, or a nearly constant output, a gain is shrunk towards that of all the outputs.
        common_gain = np.vdot(x, y) / (np.vdot(x, x) + 1e-12)
        penalty = np.mean((y - common_gain * x) ** 2) / GAIN_PRIOR_STD**2 + 1e-12
        gain = (((x * y).sum(axis=0) + penalty * common_gain) / ((x**2).sum(axis=0) + penalty)).clip(
            min=MIN_GAIN
        )
        residuals = measured - gain * exact
        return cls(
            backend,
            np.tile(gain, n_patches),
            np.tile(residuals.mean(axis=0), n_patches),
            (np.tile(residuals.var(axis=0), n_patches) - shot_variance).clip(min=0),
        )

    @property
    def is_learned_by_head(self) -> bool:
        """Whether the network was trained on the backend, and so expects outputs that are not corrected."""
        return np.ndim(self.gain) == 0

    def correct_outputs(self, measured: Tensor) -> Tensor:
        """Return unbiased estimates of the exact outputs, from `measured` (rows, outputs)."""
        return (measured - measured.new_tensor(self.offset)) / measured.new_tensor(self.gain)

    def get_corrected_variance(self, shot_variance: np.ndarray) -> np.ndarray:
        """Return the variance of each column of `correct_outputs`."""
        return (shot_variance + self.residual_variance) / self.gain**2


def predict_under_noise(
    classify: Callable[[Tensor], Tensor],
    norm: nn.BatchNorm1d,
    measured: Tensor,
    noise_variance: np.ndarray,
    calibrated_variance: np.ndarray | float,
) -> Predictions:
    """Classify `measured` by averaging over the posterior distribution of the noise-free outputs.

    The prior is Gaussian, so the probabilities flatten as the noise grows, but they keep the order that
    `classify` gives them. Every row gets the same draws, so its result depends on no other row.

    Args:
        classify: Maps outputs (rows, outputs) to calibrated probabilities (rows, classes).
        norm: Holds the mean and the variance of each output in training.
        measured: Shape (rows, outputs).
        noise_variance: The variance of each output's error.
        calibrated_variance: The part of that which `classify` already allows for.
    """
    mean, probabilities = norm.get_buffer("running_mean"), classify(measured)
    prior_variance = PRIOR_VARIANCE_FACTOR * norm.get_buffer("running_var") + 1e-9
    draws = measured.new_tensor(
        np.random.default_rng(0).normal(size=(POSTERIOR_SAMPLE_COUNT // 2, len(mean)))
    )

    def iter_samples(variance: Tensor) -> Iterator[Tensor]:
        shrinkage = prior_variance / (prior_variance + variance)
        center, std = torch.lerp(mean, measured, shrinkage), (shrinkage * variance).sqrt()
        return (classify(center + std * draw) for draw in (*draws, *-draws))

    labels, variance = probabilities.argmax(dim=1), measured.new_tensor(noise_variance)
    agreement_count = sum(sample.argmax(dim=1) == labels for sample in iter_samples(variance))
    if (excess := measured.new_tensor(noise_variance - calibrated_variance).clip(min=0)).any():
        mean_probabilities = torch.as_tensor(sum(iter_samples(excess))) / POSTERIOR_SAMPLE_COUNT
        probabilities = probabilities.scatter(1, probabilities.argsort(), mean_probabilities.sort().values)
    stability = np.asarray(agreement_count) / POSTERIOR_SAMPLE_COUNT
    return Predictions(probabilities.numpy(), stability < MIN_LABEL_STABILITY)
