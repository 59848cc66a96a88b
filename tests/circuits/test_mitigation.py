"""Noise models, readout mitigation, zero-noise extrapolation (ZNE) and dry runs."""

import numpy as np
import pytest
import torch
from qiskit.quantum_info import Operator
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2, FakeSherbrooke
from qiskit_ibm_runtime.utils.utils import is_isa_circuit

from qhar.circuits import QuantumLayer, dry_run, executions
from qhar.circuits.backends import BackendSpec, get_backend_for_loading, qpu
from qhar.circuits.hardware.mitigation import extrapolate_to_zero_noise
from qhar.circuits.hardware.routing import route_circuit
from qhar.errors import InputError

SHALLOW_CIRCUIT = {"n_qubits": 3, "n_layers": 2, "encoding": "staircase", "entanglement": "line", "seed": 0}
ROWS = torch.tensor(np.random.default_rng(0).uniform(0, np.pi, (6, 7)), dtype=torch.float32)


def build_noise_model(cx=0.0, readout_error=0.0):
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(cx, 2), "cx")
    model.add_all_qubit_readout_error(
        ReadoutError([[1 - readout_error, readout_error], [2 * readout_error, 1 - 2 * readout_error]])
    )
    return model


def compute_mean_error(backend, mitigation):
    noisy = QuantumLayer(
        **SHALLOW_CIRCUIT, backend=backend, mitigation=mitigation, shots=100_000, max_executions=10**9
    )
    return (noisy(ROWS) - QuantumLayer(**SHALLOW_CIRCUIT)(ROWS)).abs().mean().item()


@pytest.mark.parametrize(("mitigation", "weights"), [("readout", [1]), ("zne", [15 / 8, -10 / 8, 3 / 8])])
def test_outputs_decay_by_depolarizing_strength_per_cx(mitigation, weights):
    options = {"n_qubits": 2, "n_layers": 2, "encoding": "staircase", "entanglement": "line", "seed": 0}
    noisy = QuantumLayer(**options, backend=build_noise_model(0.05), mitigation=mitigation, shots=100_000)
    attenuation = sum(weight * 0.95 ** (3 * scale) for weight, scale in zip(weights, (1, 3, 5), strict=False))
    torch.testing.assert_close(
        noisy(ROWS[:, :4]), attenuation * QuantumLayer(**options)(ROWS[:, :4]), atol=0.022, rtol=0
    )


@pytest.mark.parametrize("backend", ["depolarizing:0.02", "fake:manila"])
def test_zne_at_least_halves_error(backend):
    assert compute_mean_error(backend, "zne") < compute_mean_error(backend, "readout") / 2


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: AerSimulator(noise_model=model)])
def test_noise_model_readout_errors_are_mitigated_only_on_request(wrap):
    backend = wrap(build_noise_model(readout_error=0.05))
    assert compute_mean_error(backend, "readout") < 0.004 < 0.03 < compute_mean_error(backend, "none")


def test_extrapolation_is_exact_for_quadratic():
    means = np.polyval([0.01, -0.15, 0.8], np.array([1, 3, 5]))
    assert extrapolate_to_zero_noise((1, 3, 5), means) == pytest.approx(0.8)


@pytest.mark.parametrize("device", [FakeManilaV2, FakeSherbrooke])
def test_folded_circuit_is_native_and_multiplies_gate_counts(device):
    layer, backend = QuantumLayer(**SHALLOW_CIRCUIT), device()
    routed = route_circuit(layer.encoding, layer.ansatz, layer.readout, backend)
    folded = routed.fold_gates(3, backend.target)
    assert not is_isa_circuit(folded.circuit, backend.target)
    assert folded.circuit.num_nonlocal_gates() == 3 * routed.circuit.num_nonlocal_gates()
    assert folded.circuit.count_ops()["sx"] == 3 * routed.circuit.count_ops()["sx"]


def test_folding_preserves_unitary():
    layer, backend = QuantumLayer(**SHALLOW_CIRCUIT), FakeManilaV2()
    routed = route_circuit(layer.encoding, layer.ansatz, layer.readout, backend)
    values = np.random.default_rng(0).normal(size=routed.circuit.num_parameters)
    unfolded, folded = (
        Operator(variant.circuit.remove_final_measurements(inplace=False).assign_parameters(values))
        for variant in (routed, routed.fold_gates(5, backend.target))
    )
    assert unfolded.equiv(folded)


@pytest.mark.parametrize(("mitigation", "circuits"), [("none", 12), ("readout", 12), ("zne", 36)])
def test_dry_run_predicts_circuits_jobs_and_executions(mitigation, circuits, monkeypatch):
    monkeypatch.setattr(qpu, "MAX_JOB_EXECUTIONS", 500)
    layer = QuantumLayer(**SHALLOW_CIRCUIT, backend="fake:manila", shots=100, mitigation=mitigation)
    plan = dry_run(layer, len(ROWS))
    assert (plan.circuits, plan.jobs, layer.backend.budget.spent) == (circuits, circuits // 4, 0)
    assert plan.qpu_seconds == pytest.approx(2 * plan.jobs + 0.00035 * plan.executions, rel=0.02)
    layer(ROWS)
    assert layer.backend.budget.spent == plan.executions == executions(layer, len(ROWS)) == 100 * circuits


def test_dry_run_reports_guard_violations():
    plan = dry_run(QuantumLayer(5, 12, backend="fake:manila", max_executions=10), 1)
    assert "hardware preset" in str(plan)
    assert "2,048 executions" in str(plan)
    with pytest.raises(InputError, match="no dry run"):
        dry_run(QuantumLayer(2), 1)


def test_noise_model_name_depends_on_its_errors():
    names = [BackendSpec.parse(build_noise_model(strength)).name for strength in (0.01, 0.01, 0.02)]
    assert names[0] == names[1] != names[2]
    assert get_backend_for_loading(names[0]) == "torch"
    assert BackendSpec.parse("depolarizing:1e-2").name == get_backend_for_loading("depolarizing:0.01")


@pytest.mark.parametrize("strength", ["", "-0.1", "1.5", "nan", "1%"])
def test_depolarizing_strength_must_be_a_probability(strength):
    with pytest.raises(InputError, match="from 0 to 1"):
        QuantumLayer(2, backend=f"depolarizing:{strength}")
