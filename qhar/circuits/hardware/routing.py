"""Transpilation of a layer's circuit for a device, fidelity estimation, and unitary folding.

One parameterised circuit serves every row and basis, so it is transpiled once. Its parameters are the
state-preparation angles, then the ansatz angles, then the angles of the basis rotations.

`encoding.loader` is the state-preparation circuit, whose `n_weights` angles `loader_angles` computes from a
row. The ansatz is the gates that follow, with one angle per entry of `rotations`. Each of `readout.bases` is
a string with the measured axis (X, Y or Z) of each qubit, and `BASIS_ROTATIONS` gives the RZ and RY angles
that rotate an axis onto Z. Folding amplifies noise for zero-noise extrapolation.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector, SessionEquivalenceLibrary
from qiskit.providers import BackendV2
from qiskit.transpiler import Target, TranspilerError, generate_preset_pass_manager
from qiskit.transpiler.passes import BasisTranslator

from qhar.circuits.hardware import noise
from qhar.circuits.ir.circuit import Circuit
from qhar.circuits.ir.encoding import Encoding
from qhar.circuits.ir.readout import BASIS_ROTATIONS, Readout
from qhar.errors import InputError

OPTIMIZATION_LEVEL = 3  # lower levels often select noisy qubits
# Below this probability of an error-free run, device errors dominate the outputs of a trained circuit.
MIN_FIDELITY = 0.25


@dataclass(frozen=True)
class RoutedCircuit:
    """A parameterised circuit in a device's native gates and connectivity.

    Attributes:
        circuit: The transpiled circuit, with measurements.
        measured_qubits: The physical qubit on which each logical qubit is measured.
        fidelity: The estimated probability of no error before the readout, without folding.
        duration_seconds: The duration of the gates of one shot.
        noise_scale: The factor by which folding has multiplied the number of gates.
    """

    circuit: QuantumCircuit
    measured_qubits: tuple[int, ...]
    fidelity: float
    duration_seconds: float
    noise_scale: int = 1

    def select_parameters(self, parameter_values: np.ndarray) -> np.ndarray:
        """Return the columns of a parameter table that remain after transpilation, in the circuit's order."""
        return parameter_values[:, [parameter.index for parameter in self.circuit.parameters]]

    def fold_gates(self, noise_scale: int, target: Target) -> Self:
        """Return U (U† U)…, which equals U on the same qubits, with an odd `noise_scale` times its noise."""
        if noise_scale == 1:
            return self
        unitary, measurements = self.circuit.copy_empty_like(), self.circuit.copy_empty_like()
        for instruction in self.circuit.data:
            if instruction.name != "barrier":
                (measurements if instruction.name == "measure" else unitary).append(instruction)
        active_qubits = [
            qubit for qubit in unitary.qubits if any(qubit in gate.qubits for gate in unitary.data)
        ]
        inverse = BasisTranslator(SessionEquivalenceLibrary, None, target)(unitary.inverse())
        folded = unitary.copy()
        for segment in [inverse, unitary] * (noise_scale // 2):
            folded.barrier(active_qubits)  # otherwise a provider's own compiler might cancel U† U
            folded.compose(segment, inplace=True)
        return replace(
            self,
            circuit=folded.compose(measurements),
            duration_seconds=noise_scale * self.duration_seconds,
            noise_scale=noise_scale,
        )


def build_parameter_table(
    encoding: Encoding, readout: Readout, rows: np.ndarray, angles: np.ndarray
) -> np.ndarray:
    """Return the parameter values (batch × n_bases, n_parameters) that measure each row in each basis.

    `rows` is (batch, in_features), and `angles` is (n_rotations,) or (batch, n_rotations).
    """
    basis_angles = np.hstack([[BASIS_ROTATIONS[axis] for axis in axes] for axes in _group_qubits(readout)])
    gate_angles = np.hstack(
        [encoding.loader_angles(rows), np.broadcast_to(angles, (len(rows), angles.shape[-1]))]
    )
    return np.hstack([gate_angles.repeat(len(basis_angles), axis=0), np.tile(basis_angles, (len(rows), 1))])


def _group_qubits(readout: Readout) -> dict[tuple[str, ...], list[int]]:
    """Group the qubits by their axis in each basis. A group shares its two basis-rotation parameters."""
    qubits_by_axes = defaultdict(list)
    for qubit, axes in enumerate(zip(*readout.bases, strict=True)):
        qubits_by_axes[axes].append(qubit)
    return qubits_by_axes


def route_circuit(encoding: Encoding, ansatz: Circuit, readout: Readout, backend: BackendV2) -> RoutedCircuit:
    """Transpile state preparation, ansatz and measurement for `backend`. Raise `InputError` on failure."""
    n_qubits, n_loader_angles = ansatz.n_qubits, encoding.loader.n_weights
    if backend.num_qubits is not None and backend.num_qubits < n_qubits:
        raise InputError(f"The circuit needs {n_qubits} qubits, and {backend.name} has {backend.num_qubits}.")
    n_angles, groups = n_loader_angles + len(ansatz.rotations), _group_qubits(readout)
    parameters = ParameterVector("θ", n_angles + 2 * len(groups))
    circuit = encoding.loader.to_qiskit(parameters[:n_loader_angles]).compose(
        ansatz.to_qiskit(parameters[n_loader_angles:n_angles])
    )
    for (axes, qubits), start in zip(groups.items(), range(n_angles, len(parameters), 2), strict=True):
        if "Y" in axes:
            circuit.rz(parameters[start], qubits)
        circuit.ry(parameters[start + 1], qubits)
    # Measuring before transpilation keeps the classical bits in logical order, whatever the final layout.
    circuit.measure_all()
    try:
        circuit = generate_preset_pass_manager(OPTIMIZATION_LEVEL, backend, seed_transpiler=0).run(circuit)
    except TranspilerError as error:
        raise InputError(f"The circuit cannot be transpiled for {backend.name}: {error}") from error
    qubit_by_bit = {
        circuit.find_bit(measurement.clbits[0]).index: circuit.find_bit(measurement.qubits[0]).index
        for measurement in circuit.get_instructions("measure")
    }
    measured_qubits = tuple(qubit_by_bit[bit] for bit in range(n_qubits))
    fidelity, duration = estimate_fidelity_and_duration(circuit, backend.target)
    if model := noise.get_noise_model(backend):  # a simulator, whose `target` may report no errors
        fidelity = min(fidelity, noise.estimate_fidelity(model, circuit))
    return RoutedCircuit(circuit, measured_qubits, fidelity, duration)


def estimate_fidelity_and_duration(circuit: QuantumCircuit, target: Target) -> tuple[float, float]:
    """Return the probability of no gate error and no idle decoherence, and the duration in seconds.

    Gates are scheduled as soon as possible. Readout errors are omitted, because they can be mitigated.
    """
    fidelity = 1.0
    end_times: dict[int, float] = {}  # of the latest gate on each qubit that has left |0⟩
    idle_seconds: defaultdict[int, float] = defaultdict(float)
    for gate in circuit.data:
        qubits = tuple(circuit.find_bit(qubit).index for qubit in gate.qubits)
        if gate.name in ("barrier", "measure") or not (calibration := target[gate.name].get(qubits)):
            continue
        fidelity *= 1 - (calibration.error or 0)
        start_time = max(end_times.get(qubit, 0) for qubit in qubits)
        for qubit in qubits:
            idle_seconds[qubit] += start_time - end_times.get(qubit, start_time)
            end_times[qubit] = start_time + (calibration.duration or 0)
    duration = max(end_times.values(), default=0)
    for qubit, end_time in end_times.items():
        properties = target.qubit_properties[qubit] if target.qubit_properties else None
        if properties and properties.t1 and properties.t2:
            idle = idle_seconds[qubit] + duration - end_time
            # The process fidelity of thermal relaxation.
            fidelity *= (1 + math.exp(-idle / properties.t1) + 2 * math.exp(-idle / properties.t2)) / 4
    return fidelity, duration
