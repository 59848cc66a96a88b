"""Fixtures for the circuit tests: a Qiskit reference simulation and two custom circuits."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import Pauli, SparsePauliOp, Statevector


@pytest.fixture(scope="session")
def qiskit_expectations():
    """A function for Qiskit's ⟨X⟩, ⟨Y⟩ and ⟨Z⟩ after a circuit, from |0…0⟩ or a row of amplitudes."""

    def compute_expectations(circuit, row=(1,)):
        n = circuit.num_qubits
        amplitudes = np.pad(np.asarray(row, dtype=float), (0, 2**n - len(row)))
        state = Statevector(amplitudes / np.linalg.norm(amplitudes)).evolve(circuit)
        return np.array([state.expectation_value(Pauli(axis), [q]).real for axis in "XYZ" for q in range(n)])

    return compute_expectations


@pytest.fixture(scope="session")
def custom_ansatz():
    """An ansatz with shared, scaled and summed parameters, constant gates and controlled rotations."""
    a, b, c, d = ParameterVector("p", 4)
    circuit = QuantumCircuit(3)
    circuit.h(0)
    circuit.rzz(a, 0, 2)
    circuit.cry(2 * b - 0.3, 2, 1)
    circuit.barrier()
    circuit.rx(a, 1)
    circuit.t(1)
    circuit.crz(c + d / 2, 1, 0)
    circuit.swap(0, 2)
    circuit.u(d, 0.4, c, 2)
    return circuit


@pytest.fixture(scope="session")
def interleaved_circuit():
    """A complete circuit with inputs in every kind of angle, its inputs, and observables in three bases."""
    x, w = ParameterVector("x", 2), ParameterVector("a", 3)
    circuit = QuantumCircuit(3)
    circuit.ry(x[0], 0)
    circuit.rx(w[0] * x[1], 1)
    circuit.ry(w[1], 2)
    circuit.rzz(x[0] * x[1] / 2, 0, 1)
    circuit.cry(w[1] * w[2], 1, 2)
    circuit.rx(x[1].sin() + w[2], 0)
    return circuit, x, ["IIZ", "XYI", SparsePauliOp(["ZIZ", "IXX", "III"], [0.5, -0.5, 1])]
