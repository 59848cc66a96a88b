"""State preparation, export, drawing, and gate and FLOP counts."""

from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, qasm3
from qiskit.quantum_info import Statevector
from torch.utils.flop_counter import FlopCounterMode

from qhar.circuits import QuantumLayer, count_flops, count_gates, draw_svg, draw_text, to_qasm, to_qiskit
from qhar.errors import InputError


@pytest.mark.parametrize("n_qubits", [2, 3, 8])
@pytest.mark.parametrize("sparsity", [0, 0.7])
def test_amplitude_loader_prepares_signed_vector(n_qubits, sparsity):
    rng = np.random.default_rng(n_qubits)
    row = np.append(rng.normal(size=2**n_qubits - 1) * (rng.random(2**n_qubits - 1) >= sparsity), -1)
    circuit = to_qiskit(QuantumLayer(n_qubits, 0), row)
    np.testing.assert_allclose(Statevector(circuit), row / np.linalg.norm(row), atol=1e-12)
    assert circuit.count_ops() == {"ry": 2**n_qubits - 1, "cx": 2**n_qubits - n_qubits - 1}


def test_staircase_encoding_matches_definition():
    x, circuit = np.random.default_rng(0).normal(size=10), QuantumCircuit(4)
    for qubit in range(4):
        circuit.ry(x[qubit], qubit)
    for qubit in range(3):
        circuit.cx(qubit, qubit + 1)
        circuit.ry(x[4 + 2 * qubit], qubit)
        circuit.ry(x[5 + 2 * qubit], qubit + 1)
    layer = QuantumLayer(4, 0, encoding="staircase")
    assert to_qiskit(layer, x) == circuit
    np.testing.assert_allclose(
        layer.encoding.states(torch.tensor(x[None]))[0], Statevector(circuit), atol=1e-12
    )


@pytest.mark.parametrize("backend", ["torch", "aer", "pennylane", "fake:manila"])
def test_openqasm_export_reproduces_state(backend, custom_ansatz):
    layer, row = (
        QuantumLayer(3, ansatz=custom_ansatz, backend=backend, seed=0),
        np.array([1, -2, 0, 4, -5, -6, 7, -8]),
    )
    expected = Statevector(row / np.linalg.norm(row)).evolve(
        custom_ansatz.assign_parameters(layer.weight.tolist())
    )
    assert Statevector(qasm3.loads(to_qasm(layer, row))).equiv(expected)


def test_export_rejects_multiple_rows():
    with pytest.raises(InputError, match="one row"):
        to_qasm(QuantumLayer(2), np.ones((2, 2)))


@pytest.mark.parametrize("encoding", ["amplitude", "staircase"])
def test_drawings_show_every_weight(encoding):
    layer = QuantumLayer(3, ansatz="mixed", encoding=encoding)
    labels, text = set(ElementTree.fromstring(draw_svg(layer)).itertext()), draw_text(layer)
    for index in range(9):
        assert f"w{index}" in labels
        assert f"R{'xyz'[index // 3]}(w[{index}])" in text


def test_count_gates_without_device_skips_transpilation():
    count = count_gates(QuantumLayer())
    assert count.gates == {"ry": 255 + 24, "cx": 247 + 24}
    assert (count.two_qubit_gates, count.circuits_per_row, count.fidelity) == (271, 2, None)


def test_only_hardware_circuit_meets_min_fidelity():
    hardware = count_gates(QuantumLayer(encoding="staircase", entanglement="line"), "fake:torino")
    paper = count_gates(QuantumLayer(), "fake:torino")
    assert hardware.two_qubit_gates == 28
    assert hardware.fidelity > 0.7
    assert paper.two_qubit_gates > 500
    assert (hardware.too_noisy, paper.too_noisy) == (False, True)
    assert "hardware preset" in str(paper)


def test_count_flops_matches_torch_flop_counter():
    layer = QuantumLayer()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        layer(torch.ones(4, 256))
    assert count_flops(layer) == pytest.approx(counter.get_total_flops() / 4, rel=0.05)
