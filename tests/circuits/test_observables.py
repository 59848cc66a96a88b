"""The `observables` argument: named sets, measurement grouping, serialisation and validation."""

import json

import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter
from qiskit.quantum_info import Pauli, PauliList, SparsePauliOp

from qhar.circuits import QuantumLayer, count_gates, serialize_arguments
from qhar.circuits.hardware import provider
from qhar.errors import InputError


@pytest.mark.parametrize(("ansatz", "axes"), [("ry", "XZ"), ("rxyz", "XYZ")])
def test_pairs_extend_singles_without_extra_bases(ansatz, axes):
    singles, pairs = (QuantumLayer(3, 1, ansatz, observables=name, seed=0) for name in ("singles", "pairs"))
    products = [label.replace("P", axis) for axis in axes for label in ("IPP", "PIP", "PPI")]
    assert pairs.readout.observables == singles.readout.observables + products
    assert count_gates(pairs).circuits_per_row == count_gates(singles).circuits_per_row == len(axes)
    outputs = pairs(x := torch.randn(5, 8))
    torch.testing.assert_close(outputs[:, :9], singles(x))
    assert torch.equal(outputs.any(dim=0), pairs.informative)


@pytest.mark.parametrize(
    ("observables", "n_bases"),
    [(["ZII", "IZZ", "ZIZ"], 1), (["XII", "IZI", "IIX", "XZX"], 1), (["XXI", "ZZI", "IXZ", "IIX"], 2)],
)
def test_qubit_wise_commuting_strings_share_a_basis(observables, n_bases):
    assert count_gates(QuantumLayer(3, observables=observables)).circuits_per_row == n_bases


def test_bell_state_has_known_correlations():
    observables = ["XX", "YY", "ZZ", "XY", "II", {"XX": 0.5, "YY": -2, "II": 1}]
    layer = QuantumLayer(2, 0, observables=observables)
    assert layer(torch.tensor([1.0, 0, 0, 1])).tolist() == pytest.approx([1, -1, 1, 0, 1, 3.5], abs=1e-6)
    assert layer.informative.tolist() == [True, True, True, False, False, True]


@pytest.mark.parametrize("backend", ["torch", "aer", "fake:manila"])
def test_product_and_factors_use_same_shots(backend, monkeypatch):
    monkeypatch.setattr(provider, "mitigate_readout_error", lambda z, _: z)
    layer = QuantumLayer(2, observables=["IZ", "ZI", "ZZ"], backend=backend, shots=1, seed=0)
    first, second, product = layer(torch.randn(30, 4)).T
    assert torch.equal(first * second, product)


def test_mitigation_recovers_parities_under_asymmetric_errors():
    errors = np.array([[0.02, 0.2, 0.1], [0.15, 0.05, 0.3]])
    first, second, third = (
        [[1 - p1_given_0, p0_given_1], [p1_given_0, 1 - p0_given_1]] for p1_given_0, p0_given_1 in errors.T
    )
    true_probabilities = np.random.default_rng(0).dirichlet(np.ones(8))
    measured_probabilities = np.kron(third, np.kron(second, first)) @ true_probabilities
    expected = [
        true_probabilities @ Pauli(label).to_matrix().diagonal().real
        for label in ("IIZ", "IZZ", "ZIZ", "ZZZ")
    ]
    means = provider.compute_mean_parities(
        [dict(enumerate(measured_probabilities))], np.array([1, 3, 5, 7]), errors[None]
    )
    np.testing.assert_allclose(means[0], expected)


@pytest.mark.parametrize(
    ("observables", "expected"),
    [
        ("ZZI", ["ZZI"]),
        (PauliList(["ZZI", "-IIX"]), ["ZZI", {"IIX": -1.0}]),
        (SparsePauliOp(["ZZI", "XII", "ZZI"], [1, 1e-10, 2]), [{"ZZI": 3.0, "XII": 1e-10}]),
        ((Pauli("XYZ"), {"IIZ": 2}), ["XYZ", {"IIZ": 2.0}]),
    ],
)
def test_serialize_arguments_converts_observables_and_infers_n_qubits(observables, expected):
    serialized = serialize_arguments({"observables": observables})
    assert (
        json.loads(json.dumps(serialized))
        == {"n_qubits": 3, "observables": expected}
        == serialize_arguments(serialized)
    )


@pytest.mark.parametrize(
    ("observables", "message"),
    [
        ("triples", "singles or pairs.* got 'triples'"),
        ([], "at least one"),
        (["ZZ", "Z"], r"lengths \[1, 2\]"),
        (["ZZZ"], "length 3, but n_qubits=2"),
        ([3], "got 3"),
        ([{"ZZ": "one"}], "finite number"),
        ([SparsePauliOp("ZZ", 1j)], "Hermitian"),
        ([SparsePauliOp("ZZ", np.array([Parameter("a")]))], "not parameters"),
        (["IY", "II"], "None of these observables depends on the state"),
    ],
)
def test_invalid_observables_raise(observables, message):
    with pytest.raises(InputError, match=message):
        QuantumLayer(2, observables=observables)
