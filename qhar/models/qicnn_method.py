"""QI-CNN as a classifier: it builds the network from the settings and trains it with their strategy.

The network is an optional dense input projection, a variational quantum circuit (`QuantumLayer`) and a dense
head. A strategy selects the training targets and calibrates the result: hard labels, distillation from a
ridge classifier, or stacking on that classifier's probabilities (`class_scores`). Without an input
projection, `input_spec` tells the upstream feature pipeline to reduce the features to the circuit's input
width.
"""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from qhar.circuits import QuantumLayer, RunPlan, build_run_plans, count_flops, resolved
from qhar.models.calibration import fit_temperature
from qhar.models.class_scores import RidgeClassScores
from qhar.models.fine_tuning import FineTuningOptions, fine_tune_network
from qhar.models.measurement_noise import BackendResponse
from qhar.models.method import FeatureMethod, Predictions
from qhar.models.qicnn import QICNN
from qhar.models.strategies import Distillation, resolve_strategy
from qhar.models.trained_network import TrainedNetwork
from qhar.models.training import (
    History,
    get_module_state,
    get_torch_device,
    load_module_state,
    seed_torch,
    train_network,
)
from qhar.preprocessing.projection import CircuitInputSpec
from qhar.preprocessing.training_set import TrainingSet
from qhar.search import Range, SearchSpace
from qhar.settings import Runtime, Settings
from qhar.state import State, add_prefix, select_prefix


class QICNNMethod(FeatureMethod):
    """The method "qi-cnn".

    Attributes:
        network: The trained network.
        input_mean: Subtracted from the inputs. It is zero without an input projection, since the inputs are
            then amplitudes or angles.
    """

    ignored_settings = frozenset()
    network: TrainedNetwork

    def __init__(self, settings: Settings, runtime: Runtime) -> None:
        super().__init__(settings, runtime)
        self._circuit_arguments: dict[str, Any] = dict(settings.circuit) | {
            "backend": runtime.backend or settings.circuit.backend,
            "max_executions": runtime.max_executions,
            "allow_noisy": runtime.allow_noisy,
        }
        # These two raise on invalid settings now, before the slow feature extraction.
        self._device = get_torch_device(runtime.device)
        self._untrained_layer = QuantumLayer(seed=settings.seed, **self._circuit_arguments)

    @property
    def input_spec(self) -> CircuitInputSpec | None:
        if self.settings.network.has_input_projection:
            return None
        layer, encoding = self._untrained_layer, self._untrained_layer.encoding
        block_count = layer.n_patches * len(encoding.blocks)
        return CircuitInputSpec(
            layer.in_features, encoding.takes_angles, block_count, encoding.name == "amplitude"
        )

    def fit(self, data: TrainingSet) -> Self:
        strategy = resolve_strategy(self.settings, data.inputs.shape[1])
        seed = int(np.random.RandomState(self.settings.seed).randint(2**31))

        def train(inputs: np.ndarray, targets: np.ndarray) -> TrainedNetwork:
            with seed_torch(seed, self._device):
                module = self._build_module(inputs.shape[1], data.class_count, seed)
                module.circuit.requires_grad_(self.settings.training.train_circuit)
                history = train_network(
                    module,
                    torch.tensor(inputs, dtype=torch.float32, device=self._device),
                    torch.tensor(targets, device=self._device),
                    self.settings.training,
                )
            return TrainedNetwork(module, history, seed)

        self.input_mean = data.inputs.mean(axis=0) * self.settings.network.has_input_projection
        network = strategy.fit_network(self._center_inputs(data), train, np.random.default_rng(seed))
        if isinstance(layer := network.module.circuit, QuantumLayer) and network.module.backend_key:
            # The head has learned the systematic error of this backend, so that needs no correction.
            is_too_noisy = layer.backend.estimate_noise().is_too_noisy
            network = replace(
                network, response=BackendResponse(network.module.backend_key, is_too_noisy=is_too_noisy)
            )
        self.network = replace(network, calibrated_variance=network.estimate_shot_variance())
        self._circuit_definition = resolved(self._untrained_layer)
        return self

    def fine_tune(self, data: TrainingSet, options: FineTuningOptions) -> Self:
        """Return a copy of the trained method that is adapted to the noise of its backend."""
        tuned = copy.copy(self)
        tuned.network = fine_tune_network(self.network, self._center_inputs(data), options)
        return tuned

    def calibrate(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        temperature = fit_temperature(self.network.compute_logits(inputs - self.input_mean), labels)
        self.network = replace(self.network, temperature=temperature)

    def predict_proba(self, inputs: np.ndarray, /) -> np.ndarray:
        return self.predict_with_noise(inputs).probabilities

    def predict_with_noise(self, inputs: np.ndarray, /) -> Predictions:
        # All the inputs go in one call, so that a device checks the total cost before it sends any job.
        return self.network.predict(inputs - self.input_mean)

    def compute_circuit_inputs(self, inputs: np.ndarray) -> np.ndarray:
        """Return the values that reach the circuit, zero-padded to shape (clips, circuit.in_features)."""
        values = self.network.compute_circuit_inputs(inputs - self.input_mean)
        return np.pad(values, [(0, 0), (0, self._untrained_layer.in_features - values.shape[1])])

    def plan_training_runs(self) -> list[RunPlan]:
        if self.circuit is None:
            return []
        training, ansatz = self.settings.training, self.circuit.ansatz
        trains_inputs = self.settings.network.has_input_projection
        variables = "w" * training.train_circuit + "x" * trains_inputs  # weights and inputs
        # The parameter-shift rule runs two circuits for each rotation that depends on a differentiated
        # variable, and SPSA two in total. `ansatz.n_inputs` is 0 if no gate of the ansatz reads an input;
        # then each input counts as one more shift.
        shift_count = sum(any(map(gate.depends_on, variables)) for gate in ansatz.rotations)
        shift_count += self.circuit.encoding.in_features * (trains_inputs and not ansatz.n_inputs)
        gradient_runs = 2 * (min(shift_count, 1) if self.settings.circuit.gradient == "spsa" else shift_count)
        # Each step makes one call for the forward pass, and one for all the shifted circuits.
        row_counts = [training.batch_size, gradient_runs * training.batch_size] * training.steps
        if isinstance(strategy := resolve_strategy(self.settings), Distillation):
            row_counts.append(strategy.calibration_sample_count)
        return build_run_plans(self.circuit, [count for count in row_counts if count])

    def get_state(self) -> State:
        network = self.network
        return {
            "circuit": self._circuit_definition,  # the gates themselves, in case a built-in ansatz changes
            "input_mean": self.input_mean,
            "temperature": network.temperature,
            "seed": network.seed,
            "calibrated_variance": network.calibrated_variance,
            **add_prefix("response", vars(network.response) if network.response else {}),
            **add_prefix("class_scores", network.class_scores.get_state() if network.class_scores else {}),
            **add_prefix("network", get_module_state(network.module)),
            **add_prefix("history", {name: np.array(values) for name, values in network.history.items()}),
        }

    def load_state(self, state: State) -> None:
        self.input_mean, self._circuit_definition = state["input_mean"], state["circuit"]
        self._circuit_arguments |= self._circuit_definition
        class_scores_state = select_prefix("class_scores", state)
        class_scores = RidgeClassScores().load_state(class_scores_state) if class_scores_state else None
        # The bias of the head's output layer has one value for each class.
        class_count = len(state["network.head.2.bias"])
        with seed_torch(state["seed"], self._device):
            width = class_count if class_scores else len(self.input_mean)
            module = self._build_module(width, class_count, state["seed"]).eval()
        load_module_state(module, select_prefix("network", state))
        history = {name: values.tolist() for name, values in select_prefix("history", state).items()}
        response_state = select_prefix("response", state)
        self.network = TrainedNetwork(
            module,
            history,
            state["seed"],
            state["temperature"],
            class_scores,
            state["calibrated_variance"],
            BackendResponse(**response_state) if response_state else None,
        )

    @property
    def search_space(self) -> SearchSpace:
        return {
            "learning_rate": Range(0.003, 0.03),
            "steps": Range(250, 800),
            "n_layers": Range(1, 8),
            "hidden": Range(32, 256),
            "spread": Range(0.3, 1.5),  # the RMS norm of each encoded block
        }

    @property
    def circuit(self) -> QuantumLayer | None:
        layer = self.network.module.circuit if hasattr(self, "network") else self._untrained_layer
        return layer if self.settings.network.layer == "quantum" and isinstance(layer, QuantumLayer) else None

    @property
    def n_parameters(self) -> int:
        return self._ridge_weight_count + sum(p.numel() for p in self.network.module.parameters())

    @property
    def flops(self) -> int:
        modules = self.network.module.modules()
        dense_weight_count = sum(module.weight.numel() for module in modules if isinstance(module, nn.Linear))
        if self.settings.network.layer == "classical":  # its weights are used once for each patch
            control_weight_count = sum(weight.numel() for weight in self.network.module.circuit.parameters())
            dense_weight_count += (self.network.module.n_patches - 1) * control_weight_count
        circuit_flops = count_flops(self.circuit) if self.circuit else 0
        return 2 * (self._ridge_weight_count + dense_weight_count) + circuit_flops

    @property
    def history(self) -> History:
        return self.network.history

    @property
    def _ridge_weight_count(self) -> int:
        return self.network.class_scores.weights_.size if self.network.class_scores else 0

    def _center_inputs(self, data: TrainingSet) -> TrainingSet:
        return replace(data, inputs=(data.inputs - self.input_mean).astype(np.float32, copy=False))

    def _build_module(self, in_features: int, class_count: int, seed: int) -> QICNN:
        settings = self.settings.network
        return QICNN(
            in_features,
            class_count,
            trained_map=settings.has_input_projection,
            hidden=settings.hidden,
            noise=settings.noise,
            layer=settings.layer,
            seed=seed,
            **self._circuit_arguments,
        ).to(self._device)
