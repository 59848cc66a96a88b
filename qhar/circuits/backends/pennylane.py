"""The backend for any PennyLane device. Gradients use backpropagation if the device supports it.

`setup.encoding` prepares each row's initial state: as a statevector or, if it `takes_angles`, with the gates
of its `loader`. The gates of `setup.ansatz` follow; `bind` pairs gates with their angles. Each output is the
expectation value of an entry of `readout.pauli_sums`, a {Pauli string: coefficient} dict whose identity term
is also in `readout.constants`. `setup.shots` is the number of measurement samples, or None for exact values.
"""

from typing import Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from qhar.circuits.backends.base import Backend, CircuitSetup
from qhar.circuits.backends.spec import BackendSpec
from qhar.circuits.validation import check_available_memory
from qhar.errors import InputError

PENNYLANE_GATES = {
    "rx": qml.RX,
    "ry": qml.RY,
    "rz": qml.RZ,
    "h": qml.Hadamard,
    "x": qml.X,
    "z": qml.Z,
    "cx": qml.CNOT,
    "cz": qml.CZ,
}


class PennyLaneBackend(Backend):
    """Runs on the PennyLane device that `argument` names, by default `default.qubit`."""

    batches_angles = True

    def __init__(self, setup: CircuitSetup, rng: np.random.Generator, spec: BackendSpec) -> None:
        super().__init__(setup, rng, spec)
        self.argument = device_name = spec.argument or "default.qubit"
        n_qubits = setup.ansatz.n_qubits
        self.state_bytes = 16 * (4 if device_name == "default.mixed" else 2) ** n_qubits
        check_available_memory(f"Simulating {n_qubits} qubits on {device_name}", 4 * self.state_bytes)
        self.wires = list(reversed(range(n_qubits)))  # PennyLane's first wire is the most significant bit
        try:
            device = qml.device(device_name, wires=self.wires)
        except qml.exceptions.DeviceError as error:
            raise InputError(f"PennyLane cannot open the device {device_name!r}: {error}") from error
        config = qml.devices.ExecutionConfig(gradient_method="backprop")
        self.differentiable = bool(device.supports_derivatives(config))

    def run(self, rows: Tensor, angles: Tensor) -> Tensor:
        needs_grad = torch.is_grad_enabled() and (rows.requires_grad or angles.requires_grad)
        n_states = len(rows) * (4 + needs_grad * len(self.setup.ansatz.gates))
        check_available_memory("This batch", n_states * self.state_bytes)
        if self.setup.shots is None:
            return self._execute_qnode(rows, angles, None)
        sampled = self._execute_qnode(rows.detach(), angles.detach(), self.setup.shots)
        if not needs_grad:
            return sampled
        exact = self._execute_qnode(rows, angles, None)
        return sampled + (exact - exact.detach())  # straight-through: sampled values with exact gradients

    def _execute_qnode(self, rows: Tensor, angles: Tensor, shots: int | None) -> Tensor:
        """Measure each distinct Pauli string once, and combine the results into (batch, n_outputs)."""
        ansatz, encoding, pauli_sums = self.setup.ansatz, self.setup.encoding, self.setup.readout.pauli_sums
        labels = list(dict.fromkeys(label for terms in pauli_sums for label in terms if set(label) != {"I"}))
        # Only PennyLane's own simulators, the free devices, are known to accept a seed.
        options = {"seed": int(self.rng.integers(2**31))} if shots and not self.paid else {}
        device = qml.device(self.argument, wires=self.wires, **options)

        @qml.qnode(device, shots=shots, diff_method="backprop" if self.differentiable and not shots else None)
        def run_circuit(rows: Tensor, angles: Tensor) -> list[Any]:
            if not encoding.takes_angles:
                qml.StatePrep(encoding.states(rows), wires=self.wires)
            loader_gates = encoding.loader.bind(rows.T) if encoding.takes_angles else ()
            for name, arguments, qubits in (*loader_gates, *ansatz.bind(angles.t())):
                PENNYLANE_GATES[name](*arguments, wires=qubits)
            return [qml.expval(build_pauli_operator(label)) for label in labels]

        # In float32, PennyLane's sampler rejects the probabilities for not summing to 1.
        values = run_circuit(rows.cpu().double(), angles.cpu().double())
        expectations = torch.stack([torch.as_tensor(value).reshape(-1) for value in values], dim=1).to(rows)
        coefficients = rows.new_tensor([[terms.get(label, 0.0) for terms in pauli_sums] for label in labels])
        return expectations @ coefficients + rows.new_tensor(self.setup.readout.constants)


def build_pauli_operator(label: str) -> Any:
    """Return the Pauli string `label` as a PennyLane operator, in which wire q is qubit q."""
    return qml.prod(*(getattr(qml, axis)(wire) for wire, axis in enumerate(reversed(label)) if axis != "I"))
