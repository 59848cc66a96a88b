"""A trained QI-CNN network with everything else that its predictions depend on.

The network is `module.map` (a dense input projection, or the identity), then `module.circuit` (a quantum
circuit, or a classical control in its place), then a dense head. Shots are the random measurements from which
a backend, a simulator or a device, estimates a circuit's outputs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qhar.circuits import QuantumLayer
from qhar.circuits.backends.base import NoiseEstimate
from qhar.models.class_scores import RidgeClassScores
from qhar.models.measurement_noise import MIN_GAIN, BackendResponse, predict_under_noise
from qhar.models.method import Predictions
from qhar.models.qicnn import QICNN
from qhar.models.training import History, get_module_state


class OutputNoise(NamedTuple):
    """Each output's expected squared error, relative to its signal's gain; and whether no label is safe."""

    variance: np.ndarray
    is_too_noisy: bool


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    """The result of a training strategy.

    Attributes:
        module: The torch module, in evaluation mode.
        history: The loss and accuracy of each training step.
        seed: Seeds the shots of every call, so that the same inputs always give the same outputs.
        temperature: Divides the logits to calibrate the probabilities.
        class_scores: The ridge classifier whose outputs are the module's inputs, if it was stacked on one.
        calibrated_variance: The noise variance of each output that training and `temperature` allow for.
        response: The systematic error of the backend that it was last trained or fine-tuned on. It is
            corrected only on that backend.
    """

    module: QICNN
    history: History
    seed: int
    temperature: float = 1.0
    class_scores: RidgeClassScores | None = None
    calibrated_variance: np.ndarray | float = 0.0
    response: BackendResponse | None = None

    @torch.no_grad()
    def predict(self, inputs: np.ndarray) -> Predictions:
        """Classify inputs (samples, features), allowing for the noise of the circuit's backend."""
        outputs, (variance, is_too_noisy) = self._measure_outputs(inputs), self.estimate_output_noise()
        if not variance.any():
            return Predictions(self._compute_probabilities(outputs).numpy(), np.zeros(len(inputs), bool))
        probabilities, is_unstable = predict_under_noise(
            self._compute_probabilities, self.module.norm, outputs, variance, self.calibrated_variance
        )
        return Predictions(probabilities, is_unstable | is_too_noisy)

    def estimate_shot_variance(self) -> np.ndarray:
        """Return the largest sampling variance of each output that the head reads; 0 for a control."""
        if not isinstance(layer := self.module.circuit, QuantumLayer):
            return np.zeros(self.module.norm.num_features)
        squared_norms = np.square(layer.readout.coefficients).sum(axis=(1, 2))[layer.readout.informative]
        return layer.backend.estimate_noise().shot_variance * np.tile(squared_norms, layer.n_patches)

    def estimate_output_noise(self) -> OutputNoise:
        """Return the error of the circuit's outputs on its backend, after any correction by `response`."""
        shot_variance, layer, norm = self.estimate_shot_variance(), self.module.circuit, self.module.norm
        if response := self._active_response:
            return OutputNoise(response.get_corrected_variance(shot_variance), response.is_too_noisy)
        noise = layer.backend.estimate_noise() if isinstance(layer, QuantumLayer) else NoiseEstimate()
        moments = get_module_state(norm)
        mean_square = moments["running_mean"] ** 2 + moments["running_var"]
        variance = shot_variance + noise.relative_bias**2 * mean_square
        return OutputNoise(variance / max(1 - noise.relative_bias, MIN_GAIN) ** 2, noise.is_too_noisy)

    @torch.no_grad()
    def compute_logits(self, inputs: np.ndarray) -> np.ndarray:
        """Map inputs (samples, features) to uncalibrated float64 logits (samples, classes)."""
        logits = self.module.run_head(self._measure_outputs(inputs))
        return logits.cpu().double().numpy()  # MPS has no float64

    @torch.no_grad()
    def compute_circuit_inputs(self, inputs: np.ndarray) -> np.ndarray:
        """Map inputs (samples, features) to the values that reach the circuit or its control."""
        return self.module.map(self.to_module_inputs(inputs)).cpu().numpy()

    def to_module_inputs(self, inputs: np.ndarray) -> Tensor:
        """Map inputs (samples, features) to those of `module`."""
        inputs = self.class_scores.transform(inputs) if self.class_scores else inputs
        return torch.tensor(inputs).to(next(self.module.parameters()))

    @property
    def _active_response(self) -> BackendResponse | None:
        return self.response if self.response and self.response.backend == self.module.backend_key else None

    def _measure_outputs(self, inputs: np.ndarray) -> Tensor:
        if isinstance(self.module.circuit, QuantumLayer):
            self.module.circuit.backend.rng = np.random.default_rng(self.seed)
        outputs = self.module.run_circuit(self.module.map(self.to_module_inputs(inputs)))
        return response.correct_outputs(outputs) if (response := self._active_response) else outputs

    def _compute_probabilities(self, outputs: Tensor) -> Tensor:
        return (self.module.run_head(outputs).cpu().double() / self.temperature).softmax(dim=1)
