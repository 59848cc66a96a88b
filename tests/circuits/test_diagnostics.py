"""Expressibility, entangling capability and gradient variance, against analytical and published values."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.quantum_info import Statevector, partial_trace, purity, random_statevector

import qhar
from qhar.circuits import QuantumLayer, to_template
from qhar.circuits.analysis.diagnostics import compute_haar_divergence, compute_meyer_wallach, sample_states
from qhar.errors import InputError


def sample_haar_states(count, n_qubits):
    states = np.random.default_rng(0).normal(size=(count, 2**n_qubits, 2)) @ [1, 1j]
    return torch.tensor(states / np.linalg.norm(states, axis=1, keepdims=True))


def test_meyer_wallach_matches_qiskit_partial_traces():
    state = random_statevector(16, seed=0)
    purities = [purity(partial_trace(state, [q for q in range(4) if q != kept])).real for kept in range(4)]
    assert compute_meyer_wallach(torch.tensor(state.data[None])).item() == pytest.approx(
        2 - 2 * np.mean(purities)
    )


def test_product_ghz_and_w_states_have_known_entanglement():
    basis = torch.eye(8, dtype=torch.float64)
    states = torch.stack([basis[5], (basis[0] + basis[7]) / 2**0.5, basis[[1, 2, 4]].sum(0) / 3**0.5])
    assert compute_meyer_wallach(states).tolist() == pytest.approx([0, 1, 8 / 9])


@pytest.mark.parametrize("n_qubits", [2, 4])
def test_haar_states_have_near_zero_divergence(n_qubits):
    first, second = sample_haar_states(40_000, n_qubits).chunk(2)
    assert (
        compute_haar_divergence(torch.linalg.vecdot(first, second).abs().square().numpy(), n_qubits) < 0.004
    )


def test_deep_circuit_reaches_haar_mean_entanglement():
    diagnosis = qhar.diagnose(QuantumLayer(4, 10, "rxyz"), samples=2000)
    assert diagnosis.entangling_capability == pytest.approx(14 / 17, abs=0.01) == diagnosis.haar_entanglement
    assert diagnosis.expressibility < 0.015


@pytest.mark.parametrize("n_qubits", [2, 12])
def test_empty_circuit_has_maximum_divergence(n_qubits):
    diagnosis = qhar.diagnose(QuantumLayer(n_qubits, 0), samples=50)
    assert diagnosis.expressibility == pytest.approx((2**n_qubits - 1) * np.log(75))
    assert (diagnosis.entangling_capability, diagnosis.gradients) == (0, [])


def test_first_circuit_of_sim_et_al_matches_published_values():
    circuit, angles = QuantumCircuit(4), ParameterVector("a", 8)
    for qubit in range(4):
        circuit.rx(angles[qubit], qubit)
        circuit.rz(angles[4 + qubit], qubit)
    diagnosis = qhar.diagnose(circuit)
    assert diagnosis.expressibility == pytest.approx(0.29, abs=0.04)
    assert diagnosis.entangling_capability == pytest.approx(0, abs=1e-12)


def test_gradient_variance_decays_exponentially_only_for_global_cost():
    def build_product_layer(n_qubits, n_layers):
        return QuantumLayer(n_qubits, n_layers, entanglement="none")

    rows = qhar.diagnose(build_product_layer, qubits=[2, 3, 4, 5], depths=[1], samples=100_000).to_frame()
    n = rows.n_qubits.to_numpy()
    np.testing.assert_allclose(rows.global_cost, (3 / 8) ** (n - 1) / 8, rtol=0.12)
    np.testing.assert_allclose(rows.local_cost, 1 / (8 * n**2), rtol=0.05)


def test_sampled_feature_map_states_match_qiskit():
    layer = QuantumLayer(3, encoding=zz_feature_map(3), ansatz=real_amplitudes(3, reps=1))
    row = torch.tensor([[0.3, 1.1, 2.0]], dtype=torch.float64)
    states, weights = sample_states(layer, 1, np.random.default_rng(0), row)
    expected = Statevector(to_template(layer).assign_parameters([*weights[:, 0].tolist(), *row[0].tolist()]))
    assert expected.equiv(Statevector(states[0].detach().numpy()))


def test_diagnose_includes_model_size_and_uses_given_inputs():
    model = qhar.Recognizer("light", n_qubits=3, n_layers=2, entanglement="none")
    diagnosis = qhar.diagnose(model, samples=50)
    assert {(3, 2), (2, 1), (8, 12)} < {(row.n_qubits, row.n_layers) for row in diagnosis.gradients}
    assert "<img" in diagnosis._repr_html_()
    ghz = qhar.diagnose(model, inputs=[[0, 0, 0, 0, 0, 0, 1] * 5], samples=50)
    assert (diagnosis.entangling_capability, ghz.entangling_capability) == pytest.approx((0, 1), abs=1e-9)


def test_fixed_circuit_cannot_be_resized():
    with pytest.raises(InputError, match="give a function"):
        qhar.diagnose(real_amplitudes(3), qubits=[2, 4])
