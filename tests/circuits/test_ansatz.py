"""Built-in and custom ansatzes, and the circuit dict format."""

import json
import tomllib

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, Parameter
from qiskit.circuit.library import efficient_su2, real_amplitudes, unitary_overlap
from qiskit.quantum_info import Operator, random_unitary

from qhar.circuits import QuantumLayer, ansatz_to_dict, resolved, to_qiskit
from qhar.errors import InputError

a, b = Parameter("a"), Parameter("b")


def build_one_gate_circuit(method, *arguments, n_qubits=2):
    circuit = QuantumCircuit(n_qubits, 1)
    getattr(circuit, method)(*arguments)
    return circuit


def test_ansatz_round_trips_through_json(custom_ansatz):
    data = json.loads(json.dumps(ansatz_to_dict(custom_ansatz)))
    assert data == ansatz_to_dict(custom_ansatz)
    layer = QuantumLayer(3, ansatz=data)
    assert Operator(to_qiskit(layer)).equiv(custom_ansatz.assign_parameters(layer.weight.tolist()))


def test_ansatz_loads_from_toml():
    data = tomllib.loads("""
        format = 1
        n_qubits = 2
        n_weights = 1
        gates = [
            {name = "ry", qubits = [0], weights = [0], factors = [2], offset = 1},
            {name = "cx", qubits = [0, 1]},
            {name = "ry", qubits = [0], weights = [0]},
        ]
    """)
    layer = QuantumLayer(2, ansatz=data)
    assert layer(torch.ones(1))[5].item() == pytest.approx(np.cos(2 * layer.weight.item() + 1), abs=1e-6)


@pytest.mark.parametrize(
    "circuit",
    [
        build_one_gate_circuit("mcx", [0, 1, 2], 3, n_qubits=5),
        build_one_gate_circuit("unitary", random_unitary(4, seed=0), [1, 0]),
        build_one_gate_circuit("cp", a - b, 0, 1),
        build_one_gate_circuit("cu", a, b, 0.3, a, 1, 0),
        build_one_gate_circuit("id", 0),
        build_one_gate_circuit("cry", a * b, 0, 1),
        build_one_gate_circuit("rx", a.sin() + 1 / b, 0),
        build_one_gate_circuit("rx", abs(a) + b.sign(), 0),
        unitary_overlap(real_amplitudes(2, reps=1), efficient_su2(2, reps=1)),
    ],
)
def test_transpilation_preserves_unitary(circuit):
    layer = QuantumLayer(circuit.num_qubits, ansatz=circuit, seed=0)
    assert Operator(to_qiskit(layer)).equiv(circuit.assign_parameters(layer.weight.tolist()))


@pytest.mark.parametrize(
    ("circuit", "is_real"),
    [(real_amplitudes(2), True), (build_one_gate_circuit("cry", a, 0, 1), True), (efficient_su2(2), False)],
)
def test_real_circuits_are_detected_from_gates(circuit, is_real):
    assert QuantumLayer(2, ansatz=circuit).informative.all() != is_real


@pytest.mark.parametrize(("entanglement", "n_two_qubit_gates"), [("ring", 12), ("line", 9), ("none", 0)])
def test_entanglement_sets_two_qubit_gate_count(entanglement, n_two_qubit_gates):
    assert to_qiskit(QuantumLayer(4, entanglement=entanglement)).num_nonlocal_gates() == n_two_qubit_gates


@pytest.mark.parametrize(
    ("circuit", "message"),
    [
        (build_one_gate_circuit("measure", 0, 0), "measure"),
        (build_one_gate_circuit("reset", 0), "reset"),
        (build_one_gate_circuit("ry", a * b * 1j, 0), "real function"),
        (build_one_gate_circuit("append", Gate("mystery", 1, []), [0]), "standard unitary gates"),
        (QuantumCircuit(50), "2 to 20; got 50"),
    ],
)
def test_ansatz_to_dict_rejects_unsupported_circuits(circuit, message):
    with pytest.raises(InputError, match=message):
        ansatz_to_dict(circuit)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format": 3}, "format 3"),
        ({"layers": 2}, "'layers'"),
        ({"n_weights": None}, "n_weights"),
        ({"gates": "ry"}, "gates must be a list"),
        ({"gates": ["ry"]}, "Gate 0 .* table"),
        ({"gates": [{"name": "draw", "qubits": [0]}]}, "'draw'"),
        ({"gates": [{"name": "cx", "qubits": [1, 1]}]}, "distinct"),
        ({"gates": [{"name": "h", "qubits": [2]}]}, "qubit .* 0 to 1"),
        ({"gates": [{"name": "h", "qubits": [0], "weights": [0]}]}, "'weights'"),
        ({"gates": [{"name": "ry", "qubits": [0], "weights": [1]}]}, "weight .* 0 to 0"),
        ({"gates": [{"name": "ry", "qubits": [0], "weights": [0], "factors": [1, 2]}]}, "2 factors"),
        ({"gates": [{"name": "ry", "qubits": [0], "offset": "pi"}]}, "finite number"),
        ({"gates": [{"name": "ry", "qubits": [0], "offset": float("nan")}]}, "finite number"),
    ],
)
def test_malformed_circuit_dict_raises(overrides, message):
    with pytest.raises(InputError, match=message):
        QuantumLayer(2, ansatz={"format": 1, "n_qubits": 2, "n_weights": 1, "gates": []} | overrides)


@pytest.mark.parametrize("name", ["ry", "mixed", "rxyz", "custom"])
def test_resolved_arguments_round_trip_through_json(name, custom_ansatz):
    layer = QuantumLayer(3, ansatz=custom_ansatz if name == "custom" else name)
    rebuilt = QuantumLayer(**json.loads(json.dumps(resolved(layer))))
    assert repr(rebuilt.ansatz) == repr(layer.ansatz)


def test_resolved_custom_ansatz_equals_ansatz_to_dict(custom_ansatz):
    assert resolved(QuantumLayer(3, ansatz=custom_ansatz))["ansatz"] == ansatz_to_dict(custom_ansatz)
