"""`QPUBackend` on simulated devices: routing, job splitting, readout mitigation and cost guards."""

import copy
import logging
from itertools import pairwise

import numpy as np
import pytest
import torch
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import InstructionProperties
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qhar.circuits import QuantumLayer
from qhar.circuits.backends import qpu, spec
from qhar.circuits.hardware import provider, routing
from qhar.errors import InputError, QharError, QharWarning


class RecordingSimulator(AerSimulator):
    """Records the number of circuits and the shots of each job."""

    def __init__(self):
        super().__init__()
        self.jobs = []

    def run(self, circuits, **options):
        self.jobs.append((len(circuits), options["shots"]))
        return super().run(circuits, **options)


@pytest.mark.filterwarnings("ignore:.*has no QubitProperties")
@pytest.mark.parametrize("level", range(4))
def test_measurements_follow_qubit_layout(level, monkeypatch):
    monkeypatch.setattr(routing, "OPTIMIZATION_LEVEL", level)
    path = [3, 7, 0, 5, 2, 6, 1, 4, 9, 8]
    edges = [pair for a, b in pairwise(path) for pair in ([a, b], [b, a])]
    backend = GenericBackendV2(10, coupling_map=edges, noise_info=False, seed=0)
    layer = QuantumLayer(8, 0, backend=backend, shots=77, seed=0)
    outputs = layer(torch.tensor([[0.0, 1]]))[0]
    assert layer.backend.executor.routed.measured_qubits != tuple(range(8))
    assert outputs[16:].tolist() == [-1] + [1] * 7
    ones = (1 - outputs[:8]) / 2 * 77
    torch.testing.assert_close(ones, ones.round(), atol=1e-4, rtol=0)


def test_basis_state_is_recovered_on_large_fake_device():
    layer = QuantumLayer(8, 0, encoding="staircase", backend="fake:torino", seed=0)
    outputs = layer(torch.pi * torch.eye(22)[8])  # the last rotation of qubit 0
    torch.testing.assert_close(outputs[16:], torch.tensor([-1.0] + [1] * 7), atol=0.08, rtol=0)


def test_jobs_respect_execution_limit_and_keep_row_order(monkeypatch):
    monkeypatch.setattr(qpu, "MAX_JOB_EXECUTIONS", 1000)
    layer, states = QuantumLayer(3, 0, backend=(simulator := RecordingSimulator()), shots=400), np.eye(8)[1:]
    z_basis = routing.build_parameter_table(layer.encoding, layer.readout, states, np.empty(0))[1::2]
    values = layer.backend.executor.measure_parities(z_basis, z_basis, np.random.default_rng(0))
    assert simulator.jobs == [(2, 400), (2, 400), (2, 400), (1, 400)]
    assert ((1 - values) / 2 @ [1, 2, 4]).tolist() == [1, 2, 3, 4, 5, 6, 7]


def test_jobs_respect_duration_limit(monkeypatch):
    monkeypatch.setattr(qpu, "MAX_JOB_SECONDS", 250 * qpu.MAX_SHOT_OVERHEAD_SECONDS)
    QuantumLayer(2, backend=(simulator := RecordingSimulator()), shots=100)(torch.ones(2, 4))
    assert sum(circuits for circuits, _ in simulator.jobs) == 4
    assert max(circuits * shots for circuits, shots in simulator.jobs) <= 250


def test_shots_above_job_limit_raise():
    with pytest.raises(InputError, match="at most 10,000,000 shots"):
        QuantumLayer(2, backend=RecordingSimulator(), shots=10**8)(torch.ones(4))


@pytest.mark.parametrize(("ansatz", "n_bases"), [("ry", 2), ("mixed", 3)])
def test_real_circuit_skips_y_basis(ansatz, n_bases):
    QuantumLayer(2, ansatz=ansatz, backend=(simulator := RecordingSimulator()))(torch.ones(5, 4))
    assert simulator.jobs == [(5 * n_bases, 1024)]


@pytest.mark.parametrize("backend", ["fake:manila", AerSimulator()], ids=str)
def test_training_transpiles_once_with_constant_cost_per_step(backend, monkeypatch):
    calls, generate = [], routing.generate_preset_pass_manager
    monkeypatch.setattr(
        routing, "generate_preset_pass_manager", lambda *a, **k: calls.append(a) or generate(*a, **k)
    )
    layer = QuantumLayer(2, 1, backend=backend, shots=16)
    optimizer, costs = torch.optim.SGD(layer.parameters(), lr=0.1), []
    for _ in range(3):
        layer(torch.randn(2, 4)).sum().backward()
        optimizer.step()
        costs.append((layer.backend.budget.spent, layer.backend.executor.routed.circuit.size()))
    assert len(calls) == 1
    assert costs == [(step * costs[0][0], costs[0][1]) for step in (1, 2, 3)]


@pytest.mark.parametrize(
    ("backend", "class_path"),
    [("torch", "backends.torch.simulator.Simulator"), ("aer", "backends.aer.BatchedAerSimulator")],
)
def test_simulators_compile_only_on_first_step(backend, class_path, monkeypatch):
    layer = QuantumLayer(2, backend=backend)
    layer(torch.randn(2, 4)).sum().backward()
    monkeypatch.setattr(f"qhar.circuits.{class_path}.__init__", lambda *_: pytest.fail("compiled again"))
    for _ in range(2):
        layer(torch.randn(2, 4)).sum().backward()


def test_fake_provider_matches_qiskit_fake_backend():
    x = torch.tensor([[1.0, 0, 0, 0, 0, 0, 0, 0]])
    options = {"n_qubits": 3, "seed": 0, "shots": 100_000}
    restricted, reference, exact = (
        QuantumLayer(backend=b, **options)(x) for b in ("fake:manila", FakeManilaV2(), "torch")
    )
    assert (restricted - reference).abs().max() < 0.02 < 0.05 < (restricted - exact).abs().max()


def test_readout_mitigation_reduces_error(monkeypatch):
    def compute_max_error():
        layer = QuantumLayer(2, 0, backend="fake:manila", shots=100_000, seed=0)
        return (layer(torch.tensor([1.0, 0, 3, 0])) - torch.tensor([0, 0.6, 0, 0, 1, -0.8])).abs().max()

    mitigated = compute_max_error()
    monkeypatch.setattr(provider, "mitigate_readout_error", lambda means, _: means)
    assert mitigated < 0.02 < 0.04 < compute_max_error()


def test_mitigation_inverts_confusion_matrix_unless_singular():
    confusion = np.array([[0.98, 0.1], [0.02, 0.9]])
    measured = np.array([1, -1]) @ confusion @ [0.3, 0.7]
    errors = np.array([[0.02, 0.5], [0.1, 0.5]])
    np.testing.assert_allclose(
        provider.mitigate_readout_error(np.array([[measured, 0.01]]), errors), [[-0.4, 0.01]]
    )


def test_fidelity_is_product_of_gate_success_probabilities():
    backend = GenericBackendV2(2, noise_info=False)
    for pair in backend.target["cx"]:
        backend.target.update_instruction_properties("cx", pair, InstructionProperties(error=0.1))
    layer = QuantumLayer(2, entanglement="line", encoding="staircase")
    assert routing.route_circuit(
        layer.encoding, layer.ansatz, layer.readout, backend
    ).fidelity == pytest.approx(0.9**4)


def test_run_cost_is_logged(caplog):
    with caplog.at_level(logging.INFO, "qhar"):
        QuantumLayer(2, entanglement="line", backend="fake:manila", shots=10)(torch.ones(3, 4))
    assert "6 circuits × 10 shots in 1 job(s); 4 two-qubit gates each; expected fidelity 0.9" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [({"max_executions": 5}, "--max-executions"), ({"n_layers": 300}, "hardware preset")],
)
def test_fake_device_warns_once_per_guard(options, message):
    layer = QuantumLayer(2, backend="fake:manila", shots=10, **options)
    with pytest.warns(QharWarning, match=message):
        layer(torch.ones(4))
    assert layer(torch.ones(4)).shape == (6,)


def test_unknown_backend_is_paid_and_copies_share_budget(monkeypatch):
    monkeypatch.setattr(spec, "QISKIT_SIMULATORS", ())
    layer = QuantumLayer(2, backend=(simulator := RecordingSimulator()), shots=10, max_executions=30)
    copy.deepcopy(layer)(torch.ones(4))
    with pytest.raises(QharError, match="20 are spent"):
        layer(torch.ones(4))
    assert len(simulator.jobs) == 1


def test_pennylane_plugin_enforces_budget(monkeypatch):
    monkeypatch.setattr(spec, "PENNYLANE_SIMULATORS", ())
    layer = QuantumLayer(2, backend="pennylane:lightning.qubit", shots=10, max_executions=30)
    layer(torch.ones(4))
    with pytest.raises(QharError, match="20 are spent"):
        layer(torch.ones(4))


def test_device_with_too_few_qubits_raises():
    with pytest.raises(InputError, match="needs 8 qubits, and fake_manila has 5"):
        QuantumLayer(backend="fake:manila")(torch.ones(4))


def test_amplitude_loader_above_qubit_limit_raises():
    with pytest.raises(InputError, match=r"encoding by gates, .* 2 to 15; got 16"):
        QuantumLayer(16, backend=RecordingSimulator())(torch.ones(4))


def test_nan_weights_raise_before_submission():
    layer = QuantumLayer(2, backend=(simulator := RecordingSimulator()))
    torch.nn.init.constant_(layer.weight, torch.nan)
    with pytest.raises(InputError, match="NaN"):
        layer(torch.ones(4))
    assert not simulator.jobs
