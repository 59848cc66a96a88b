"""The backend for Aer's statevector simulator, trained through qiskit-machine-learning's `TorchConnector`.

The overhead of a call to Aer far exceeds the cost of a small circuit, so the whole batch is packed into one
statevector: the ansatz acts on the low qubits, and the high qubits index the rows.

The *ansatz* is the gate list, with one angle per parameterised rotation. The `Readout` defines the outputs:
each is the expectation value of an observable, stored in `pauli_sums` as {Pauli string: coefficient}, and is
`informative` unless it is constant. Its `bases` are the measurement settings, each an axis X, Y or Z per
qubit, and `is_real` means that the state never becomes complex. `shots` is the number of samples per basis,
or None for exact values.
"""

from functools import cached_property
from itertools import compress
from typing import Any, Literal

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit_aer import AerSimulator
from qiskit_aer.library import SaveStatevector, SetStatevector
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import NeuralNetwork
from torch import Tensor

from qhar.circuits.backends.base import Backend, check_no_second_derivative
from qhar.circuits.ir.circuit import Circuit
from qhar.circuits.ir.readout import BASIS_ROTATIONS, Readout, compute_parity_signs, get_qubit_mask
from qhar.circuits.transforms import check_no_transform
from qhar.circuits.validation import check_available_memory
from qhar.errors import QharError

MAX_CHUNK_AMPLITUDES = 2**22  # returned by one call to Aer

# The ansatz, its inverse, or the ansatz followed by the rotation into each measurement basis in turn.
type CircuitKind = Literal["ansatz", "inverse", "bases"]


class AerBackend(Backend):
    """Noiseless statevector simulation on Aer, with exact gradients of the inputs and the angles."""

    @cached_property
    def _simulator(self) -> BatchedAerSimulator:
        return BatchedAerSimulator(self.setup.ansatz, self.setup.readout)

    def run(self, rows: Tensor, angles: Tensor) -> Tensor:
        # Raises under `torch.vmap`, `torch.func` or forward-mode differentiation.
        check_no_transform()
        states = self.setup.encoding.states(rows)
        network = AerNetwork(
            self._simulator, self.setup.shots, self.rng, input_gradients=states.requires_grad
        )
        if states.requires_grad:
            check_available_memory(
                "This batch's input Jacobian", 8 * network.output_shape[0] * states.numel()
            )
        # The layer owns the weights. A stored connector would add a second copy to the state_dict.
        connector = TorchConnector(network, initial_weights=np.zeros(len(angles)))
        outputs = torch.func.functional_call(connector, {"weight": angles}, (states,))
        if outputs.requires_grad:
            outputs.register_hook(lambda _: check_no_second_derivative())
        return outputs.to(rows.dtype)


class BatchedAerSimulator:
    """Evolves a batch of states in one call to Aer, and caches the parameterised circuits."""

    def __init__(self, ansatz: Circuit, readout: Readout) -> None:
        self.ansatz, self.readout = ansatz, readout
        self.aer = AerSimulator(method="statevector", fusion_enable=False, enable_truncation=False)
        self.parameters = ParameterVector("θ", len(ansatz.rotations))
        self._circuits: dict[tuple[CircuitKind, int], QuantumCircuit] = {}

    def evolve_states(self, kind: CircuitKind, states: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """Apply the circuit `kind` to `states` (batch, 2^n) for each row of `angles` (n_sets, n_rotations).

        The result is (n_sets, batch, 2^n), or (n_sets × n_bases, batch, 2^n) for the kind "bases".
        """
        n_rows, n_amplitudes = states.shape
        if self.readout.is_real:
            # Real gates never mix real and imaginary parts, so one complex state carries two rows.
            states = np.pad(states, ((0, n_rows % 2), (0, 0)))
            states = states[0::2] + 1j * states[1::2]
        total_qubits = self.ansatz.n_qubits + (len(states) - 1).bit_length()
        norm = np.linalg.norm(states)
        packed_state = np.pad(states.ravel() / norm, (0, 2**total_qubits - states.size))
        circuit = QuantumCircuit(total_qubits)
        circuit.append(SetStatevector(packed_state), circuit.qubits)
        if (kind, total_qubits) not in self._circuits:
            self._circuits[kind, total_qubits] = self._build_circuit(kind, total_qubits)
        circuit.compose(self._circuits[kind, total_qubits], inplace=True, copy=False)
        bindings = [dict(zip(self.parameters, angles.T, strict=True))] if angles.size else None
        result = self.aer.run(circuit, parameter_binds=bindings, shots=1).result()
        if not result.success:
            raise QharError(f"Aer failed: {result.status}")
        vectors = [
            np.asarray(saved[label])[: states.size]
            for saved in map(result.data, range(len(angles)))
            for label in sorted(saved)
        ]
        evolved = norm * np.reshape(vectors, (len(vectors), -1, n_amplitudes))
        if self.readout.is_real:
            evolved = np.stack([evolved.real, evolved.imag], axis=2).reshape(len(vectors), -1, n_amplitudes)
        return evolved[:, :n_rows]

    def _build_circuit(self, kind: CircuitKind, total_qubits: int) -> QuantumCircuit:
        ansatz = self.ansatz.to_qiskit(self.parameters)
        circuit = QuantumCircuit(total_qubits).compose(ansatz.inverse() if kind == "inverse" else ansatz)
        rotation = QuantumCircuit(self.ansatz.n_qubits)
        for index, basis in enumerate(self.readout.bases if kind == "bases" else ["Z"]):
            circuit.compose(rotation.inverse(), inplace=True)  # out of the previous basis
            rotation.clear()
            for qubit, axis in enumerate(basis):
                for append_gate, angle in zip((rotation.rz, rotation.ry), BASIS_ROTATIONS[axis], strict=True):
                    if angle:
                        append_gate(angle, qubit)
            circuit.compose(rotation, inplace=True)
            circuit.append(SaveStatevector(total_qubits, label=f"{index:09}"), circuit.qubits)
        return circuit


class AerNetwork(NeuralNetwork):
    """Maps unit states (batch, 2^n) and angles to outputs. Shots affect the values, not the Jacobians."""

    def __init__(
        self,
        simulator: BatchedAerSimulator,
        shots: int | None,
        rng: np.random.Generator,
        *,
        input_gradients: bool,
    ) -> None:
        self.simulator, self.readout, self.shots, self.rng = simulator, simulator.readout, shots, rng
        super().__init__(
            num_inputs=2**simulator.ansatz.n_qubits,
            num_weights=len(simulator.parameters),
            sparse=False,
            output_shape=len(self.readout.observables),
            input_gradients=input_gradients,
        )

    def _forward(self, input_data: Any, weights: Any) -> np.ndarray:
        outputs = []
        for states in _split_into_chunks(input_data, len(self.readout.bases)):
            rotated = self.simulator.evolve_states("bases", states, weights[None]).swapaxes(0, 1)
            outputs.append(self.readout.compute_outputs(np.abs(rotated) ** 2, self.shots, self.rng))
        return np.concatenate(outputs)

    def _backward(self, input_data: Any, weights: Any) -> tuple[np.ndarray | None, np.ndarray]:
        """Return the Jacobians (batch, n_outputs, 2^n) of the inputs and (…, n_rotations) of the angles."""
        # A Pauli rotation's derivative is half the rotation by θ + π, so ∂⟨O⟩/∂θ = Re⟨Oψ|ψ(θ + π)⟩.
        shifted_angles = weights + np.pi * np.eye(len(weights) + 1, len(weights), -1)
        input_jacobians, angle_jacobians = [], []
        for states in _split_into_chunks(input_data, max(len(shifted_angles), self.output_shape[0])):
            evolved = self.simulator.evolve_states("ansatz", states, shifted_angles)
            adjoints = _apply_observables(evolved[0], self.readout)
            angle_jacobians.append((adjoints.conj() @ evolved[1:].transpose(1, 2, 0)).real)
            if self.input_gradients:
                input_adjoints = self.simulator.evolve_states(
                    "inverse", adjoints.reshape(-1, self.num_inputs), weights[None]
                )
                input_jacobians.append(2 * input_adjoints.real.reshape(adjoints.shape).astype(np.float32))
        return (
            self._assemble_jacobian(input_jacobians) if input_jacobians else None,
            self._assemble_jacobian(angle_jacobians),
        )

    def _assemble_jacobian(self, chunks: list[np.ndarray]) -> np.ndarray:
        """Concatenate the informative outputs' Jacobians, and insert zeros for the constant outputs."""
        values = np.concatenate(chunks)
        jacobian = np.zeros((len(values), *self.output_shape, values.shape[2]), values.dtype)
        jacobian[:, self.readout.informative] = values
        return jacobian


def _split_into_chunks(states: np.ndarray, results_per_state: int) -> list[np.ndarray]:
    n_rows = max(1, MAX_CHUNK_AMPLITUDES // (results_per_state * states.shape[1]))
    return np.split(states, range(n_rows, len(states), n_rows))


def _apply_observables(states: np.ndarray, readout: Readout) -> np.ndarray:
    """Return O|ψ⟩ for each state ψ and informative observable O, as (batch, n_informative, 2^n)."""
    pauli_sums, indices = list(compress(readout.pauli_sums, readout.informative)), np.arange(states.shape[1])
    products = np.zeros((len(states), len(pauli_sums), len(indices)), float if readout.is_real else complex)
    for output, terms in enumerate(pauli_sums):
        for label, coefficient in terms.items():
            # Y = -iZX: X permutes the amplitudes, and Z changes their signs.
            # Each amplitude's sign is -1 if its index has an odd number of 1 bits on the Y and Z qubits.
            phases = coefficient * compute_parity_signs([get_qubit_mask(label, "YZ")], readout.n_qubits)
            if y_count := label.count("Y"):
                phases = (-1j) ** y_count * phases
            products[:, output] += phases * states[:, indices ^ get_qubit_mask(label, "XY")]
    return products
