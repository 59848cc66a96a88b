"""Adaptation of a trained network to a noisy backend, from a small number of measured rows.

The network is a quantum circuit and a dense head. The circuit runs on a few rows, both on the backend and on
an exact simulator, and a `BackendResponse` is fitted to the two results. The head is then refitted for that
response, on simulated rows that cost nothing. Optionally, SPSA (a gradient estimate from two extra runs)
then trains the circuit's weights on the backend too.

The rows are mixup samples of the labelled clips, and their targets are the network's own noise-free
predictions. So a few clips of each class are enough, and what the network learned from others is retained.
"""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qhar.circuits import QuantumLayer, executions, resolved
from qhar.circuits.validation import validate_boolean, validate_integer
from qhar.errors import InputError, QharError, QharWarning
from qhar.models.calibration import fit_temperature
from qhar.models.measurement_noise import BackendResponse
from qhar.models.mixup import sample_mixup
from qhar.models.qicnn import QICNN
from qhar.models.trained_network import TrainedNetwork
from qhar.models.training import seed_torch, train_network
from qhar.preprocessing.training_set import TrainingSet
from qhar.settings import TrainingSettings

MAX_DEFAULT_BATCH_SIZE = 8
DEFAULT_BUDGET_FRACTION = 0.5  # the remainder is left for predictions
SIMULATED_ROW_COUNT, CALIBRATION_ROW_COUNT = 8192, 1024
JITTER_SCALE = 0.5  # in standard deviations of each input
HEAD_TRAINING = TrainingSettings(steps=400, batch_size=128, learning_rate=0.003)
SPSA_TRAINING = TrainingSettings(learning_rate=0.001, circuit_rate_factor=10)
# Of the tuned network's labels with the noise-free ones, where 0 is chance and 1 is perfect.
MIN_AGREEMENT = 0.3


@dataclass(frozen=True)
class FineTuningOptions:
    """The arguments of `Recognizer.fine_tune`, which documents them."""

    steps: int = 20
    batch_size: int | None = None
    train_circuit: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        validate_integer("steps", self.steps, 1, 10_000)
        validate_integer("batch_size", 1 if self.batch_size is None else self.batch_size, 1, 1024)
        validate_boolean("train_circuit", self.train_circuit)
        validate_integer("seed", self.seed, 0, 2**32 - 1)

    def list_row_counts(self, layer: QuantumLayer) -> list[int]:
        """Return the number of rows in each call that fine-tuning makes to the backend of `layer`."""
        # In units of a batch: one call for the response, then a forward and an SPSA call for each step.
        batch_counts = [self.steps, *[1, 2] * self.steps] if self.train_circuit else [self.steps]
        allowance = DEFAULT_BUDGET_FRACTION * layer.backend.budget.limit
        max_batch_size = allowance // max(executions(layer, sum(batch_counts)), 1)
        batch_size = self.batch_size or int(np.clip(max_batch_size, 1, MAX_DEFAULT_BATCH_SIZE))
        return [count * batch_size for count in batch_counts]


class _Samples(NamedTuple):
    """The circuit inputs of mixup samples, their exact outputs, and their target logits."""

    rows: Tensor
    outputs: Tensor
    logits: Tensor


def fine_tune_network(
    network: TrainedNetwork, data: TrainingSet, options: FineTuningOptions
) -> TrainedNetwork:
    """Return a copy of `network` that is adapted to its circuit's backend, and shares that backend's budget.

    Raises:
        InputError: If `options.train_circuit` is set for a circuit without weights.
        QharError: If a paid backend's budget would be exceeded, in which case nothing is sent.
    """
    tuned = replace(network, module=copy.deepcopy(network.module))
    module, layer = tuned.module, tuned.module.circuit
    assert isinstance(layer, QuantumLayer)
    probe_count, *spsa_counts = row_counts = options.list_row_counts(layer)
    _check_request(tuned, layer, options, sum(row_counts))
    layer.backend.rng = rng = np.random.default_rng([network.seed, options.seed])
    with seed_torch(int(rng.integers(2**31)), layer.weight.device):
        samples = _generate_samples(tuned, data, rng)
        response = _measure_response(tuned, samples, rng.integers(len(samples.rows), size=probe_count))
        variance = response.get_corrected_variance(tuned.estimate_shot_variance())
        noise_std = samples.outputs.new_tensor(variance).sqrt()

        def run_noisy_head(outputs: Tensor) -> Tensor:
            return module.run_head(outputs + noise_std * torch.randn_like(outputs))

        # The normalisation keeps the statistics of training, since `data` may be a small part of that.
        added_variance = noise_std.new_tensor(variance - network.calibrated_variance).clip(min=0)
        module.norm.get_buffer("running_var").add_(added_variance)
        held_out, train = slice(CALIBRATION_ROW_COUNT), slice(CALIBRATION_ROW_COUNT, None)
        targets = samples.logits[train].softmax(dim=1)
        train_network(
            _FunctionModule(run_noisy_head, module.head), samples.outputs[train], targets, HEAD_TRAINING
        )
        if spsa_counts:
            settings = SPSA_TRAINING.model_copy(update={"steps": options.steps, "batch_size": spsa_counts[0]})
            _train_circuit(module, response, samples.rows[train], targets, settings)
        with torch.no_grad():
            logits = run_noisy_head(_simulate_circuit(module, samples.rows[held_out])).cpu().double().numpy()

    expected = (samples.logits[held_out].cpu().double() / network.temperature).softmax(dim=1).numpy()
    agreement = np.mean(logits.argmax(axis=1) == expected.argmax(axis=1))
    if agreement < MIN_AGREEMENT + (1 - MIN_AGREEMENT) / data.class_count:
        message = "The backend returns too little signal to recover, so the weights are unchanged."
        warnings.warn(message, QharWarning, stacklevel=5)
        if response.backend and not (network.response and network.response.is_learned_by_head):
            return replace(network, response=replace(response, is_too_noisy=True))
        return network
    return replace(
        tuned,
        temperature=fit_temperature(logits, expected),
        calibrated_variance=variance,
        response=response if response.backend else None,
    )


def _check_request(
    network: TrainedNetwork, layer: QuantumLayer, options: FineTuningOptions, row_count: int
) -> None:
    if options.train_circuit and not len(layer.weight):
        raise InputError("train_circuit=True needs a circuit with weights, and this one has none.")
    if layer.backend.paid and (
        message := layer.backend.budget.describe_overrun(executions(layer, row_count))
    ):
        raise QharError(
            f"Nothing was sent. Fine-tuning measures {row_count:,} rows for steps={options.steps}. {message}"
        )
    if not network.module.backend_key and layer.backend.setup.shots is None:
        message = "This backend is exact, so there is no noise to adapt to. Choose a noisy backend, or shots."
        warnings.warn(message, QharWarning, stacklevel=6)


@torch.no_grad()
def _generate_samples(network: TrainedNetwork, data: TrainingSet, rng: np.random.Generator) -> _Samples:
    """Draw and label mixup samples. It first converts a head that was trained on a noisy backend."""
    module, mixup = network.module, sample_mixup(data, SIMULATED_ROW_COUNT, rng)
    # A few clips span only a few directions. Independent noise makes the head keep its response to the rest.
    jitter = JITTER_SCALE * data.compute_moments()[1] * rng.standard_normal(mixup.inputs.shape, np.float32)
    rows, clip_rows = (module.map(network.to_module_inputs(x)) for x in (mixup.inputs + jitter, data.inputs))
    outputs = _simulate_circuit(module, rows)
    if network.response and network.response.is_learned_by_head:
        # Normalised by their own statistics, exact outputs look to that head like the backend's.
        module.norm.get_buffer("running_mean").copy_(outputs.mean(dim=0))
        module.norm.get_buffer("running_var").copy_(outputs.var(dim=0))
    # Where the network misclassifies a whole clip, the logits of its label and of the mistake are swapped.
    # Whole clips are the first samples of `data`, so `clip_index` selects them.
    predicted = module.run_head(_simulate_circuit(module, clip_rows)).argmax(dim=1).cpu().numpy()
    pairs = np.column_stack([predicted, data.labels])[data.clip_index[mixup.main_index]]
    order = np.tile(np.arange(data.class_count), (len(rows), 1))
    np.put_along_axis(order, pairs, pairs[:, ::-1], axis=1)
    return _Samples(
        rows, outputs, module.run_head(outputs).gather(1, torch.tensor(order, device=rows.device))
    )


@torch.no_grad()
def _measure_response(network: TrainedNetwork, samples: _Samples, index: np.ndarray) -> BackendResponse:
    """Run the samples at `index` on the backend, unless it is known to have no systematic error."""
    module = network.module
    if not module.backend_key:
        return BackendResponse("")
    exact, measured = (
        samples.outputs[index].cpu().numpy(),
        module.run_circuit(samples.rows[index]).cpu().numpy(),
    )
    return BackendResponse.fit(
        module.backend_key, exact, measured, network.estimate_shot_variance(), module.n_patches
    )


def _train_circuit(
    module: QICNN, response: BackendResponse, rows: Tensor, targets: Tensor, settings: TrainingSettings
) -> None:
    """Train the circuit and the head by SPSA on the circuit's backend."""
    layer = module.circuit
    assert isinstance(layer, QuantumLayer)

    def run_network(batch: Tensor) -> Tensor:
        return module.run_head(response.correct_outputs(layer(batch)[:, module.output_indices]))

    gradient, layer.gradient = layer.gradient, "spsa"
    train_network(_FunctionModule(run_network, layer.requires_grad_(), module.head), rows, targets, settings)
    layer.gradient = gradient


def _simulate_circuit(module: QICNN, rows: Tensor) -> Tensor:
    simulator = QuantumLayer(**resolved(module.circuit), seed=0).to(rows.device)
    simulator.load_state_dict(module.circuit.state_dict())
    return simulator(rows)[:, module.output_indices]


class _FunctionModule(nn.Module):
    """A function as a module, of which `train_network` trains only `trained_modules`."""

    def __init__(self, function: Callable[[Tensor], Tensor], *trained_modules: nn.Module) -> None:
        super().__init__()
        self.forward, self.trained_modules = function, nn.ModuleList(trained_modules)
