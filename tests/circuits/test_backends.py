"""Parsing and registration of backends, and the budget and output checks on custom ones."""

import copy
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import torch
from qiskit_aer import AerSimulator

from qhar import registry
from qhar.circuits import Backend, QuantumLayer, count_gates, executions
from qhar.circuits.backends import BACKENDS, BackendSpec, get_backend_for_loading, spec
from qhar.errors import InputError, QharError


class FreeBackend(Backend):
    name = "free"
    differentiable = False

    def run(self, rows, angles):
        return torch.zeros(len(rows), 3 * self.setup.ansatz.n_qubits)


class PaidBackend(FreeBackend):
    name = "paid"
    paid = True


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED_STAGES", defaultdict(dict))
    monkeypatch.setattr(BACKENDS, "_entry_points", {})


@pytest.mark.parametrize(
    ("backend", "name", "paid", "portable"),
    [
        ("torch", "torch", False, True),
        ("aer", "aer", False, True),
        ("pennylane", "pennylane", False, True),
        ("pennylane:lightning.qubit", "pennylane:lightning.qubit", False, True),
        ("pennylane:braket.aws.qubit", "pennylane:braket.aws.qubit", True, False),
        ("fake:torino", "fake:torino", False, True),
        ("ibm:torino", "ibm:torino", True, False),
        (AerSimulator(), "qiskit:aer_simulator", False, False),
        ("qiskit:aer_simulator", "qiskit:aer_simulator", True, False),
        (FreeBackend, "free", False, True),
        (PaidBackend, "paid", True, False),
    ],
)
def test_spec_reports_name_cost_and_portability(backend, name, paid, portable):
    backend_spec = BackendSpec.parse(backend)
    assert (backend_spec.name, backend_spec.paid, backend_spec.is_portable) == (name, paid, portable)
    assert BackendSpec.parse(backend_spec) is backend_spec
    assert get_backend_for_loading(name) == (name if portable else "torch")


def test_parsing_a_name_imports_no_quantum_library():
    program = (
        "import sys; from qhar.circuits.backends import BackendSpec, get_backend_for_loading;"
        "names = 'aer pennylane pennylane:a.b fake:torino ibm:torino qiskit:a'.split();"
        "[(BackendSpec.parse(name).cache_key, get_backend_for_loading(name)) for name in names];"
        "print(*{'qiskit', 'qiskit_aer', 'pennylane'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", program]).strip()


@pytest.mark.parametrize("name", ["torch:cuda", "aer:", "pennylane:", "fake", "ibm", None])
def test_malformed_name_error_lists_allowed_values(name):
    with pytest.raises(InputError, match="fake:<name>"):
        BackendSpec.parse(name)


def test_qiskit_backend_cannot_be_built_from_name():
    with pytest.raises(InputError, match="Pass the Qiskit object"):
        QuantumLayer(backend="qiskit:aer_simulator")


def test_unregistered_backend_error_names_it():
    with pytest.raises(InputError, match=r"no backend named 'free'.*register"):
        get_backend_for_loading("free:eu")


def test_custom_class_is_registered_and_receives_argument():
    QuantumLayer(backend=FreeBackend)
    layer = QuantumLayer(backend="free:eu:west")
    assert (type(layer.backend), layer.backend.argument) == (FreeBackend, "eu:west")
    assert count_gates(layer, "free") == count_gates(layer)


def test_cache_key_depends_on_code_version_and_argument():
    def get_cache_key(name="custom", **members):
        BackendSpec.parse(type("Custom", (FreeBackend,), {"name": "custom", **members}))
        return BackendSpec.parse(name).cache_key

    assert get_cache_key() == get_cache_key()
    assert (
        len(
            {
                get_cache_key(),
                get_cache_key("custom:eu"),
                get_cache_key(version=2),
                get_cache_key(run=lambda self, rows, angles: rows),
            }
        )
        == 4
    )


def test_entry_point_provides_backend(tmp_path, monkeypatch):
    (info := tmp_path / "acme-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[qhar.backends]\nacme = acme_backend:Acme\nnot-one = json:loads")
    (tmp_path / "acme_backend.py").write_text(
        "from qhar.circuits import Backend\n"
        "class Acme(Backend):\n"
        "    def run(self, rows, angles): return angles.expand(len(rows), 6)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    layer = QuantumLayer(2, backend="acme")
    assert torch.equal(layer(torch.ones(4)), layer.weight)
    assert get_backend_for_loading("acme") == "acme"
    with pytest.raises(InputError, match="'not-one' must subclass"):
        QuantumLayer(backend="not-one")


def test_paid_backend_and_copies_share_budget(monkeypatch):
    layer = QuantumLayer(2, backend=PaidBackend, shots=10, max_executions=30)
    copy.deepcopy(layer)(torch.ones(4))
    monkeypatch.setattr(PaidBackend, "run", lambda *_: pytest.fail("a job was sent"))
    with pytest.raises(QharError, match=r"Nothing was sent.* 20 are spent"):
        layer(torch.ones(4))


def test_gradient_over_budget_raises_before_first_run(monkeypatch):
    loss = QuantumLayer(2, backend=PaidBackend, shots=10, max_executions=259)(torch.ones(4)).sum()
    monkeypatch.setattr(PaidBackend, "run", lambda *_: pytest.fail("a job was sent"))
    with pytest.raises(QharError, match="240 executions"):  # 6 weights, 2 shifts, 2 bases, 10 shots
        loss.backward()


@pytest.mark.parametrize(
    ("backend", "options", "per_row"),
    [
        ("torch", {"shots": 10}, 0),
        (FreeBackend, {"shots": 10}, 0),
        (PaidBackend, {}, 2),
        (PaidBackend, {"shots": 10, "ansatz": "rxyz"}, 30),
        ("pennylane:lightning.qubit", {}, 2),
        ("pennylane:lightning.qubit", {"shots": 10}, 20),
        ("fake:manila", {}, 2048),
    ],
)
def test_executions_match_charged_budget(backend, options, per_row, monkeypatch):
    monkeypatch.setattr(spec, "PENNYLANE_SIMULATORS", ())  # so that lightning is treated as a paid plugin
    layer = QuantumLayer(2, backend=backend, **options)
    with torch.no_grad():
        layer(torch.ones(5, 4))
    assert executions(layer, 5) == layer.backend.budget.spent == 5 * per_row


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"name": ""}, "backend's name must be"),
        ({"name": "aer"}, "qhar's own"),
        ({"run": Backend.run}, "define run"),
        ({"run": lambda self, rows, angles: rows}, r"shape \(1, 6\); got shape \(1, 4\)"),
        ({"run": lambda self, rows, angles: rows.numpy()}, "got ndarray"),
        ({"differentiable": True}, "Set differentiable = False"),
    ],
)
def test_invalid_custom_backend_raises(members, message):
    with pytest.raises(QharError, match=message):
        QuantumLayer(2, backend=type("Custom", (FreeBackend,), members))(torch.ones(4))


@pytest.mark.parametrize("options", [{}, {"encoding": "angle", "reupload": True, "observables": "pairs"}])
def test_documented_backend_matches_torch(options):
    page = (Path(__file__).parents[2] / "docs/backends.md").read_text(encoding="utf-8")
    namespace = {}
    exec(re.search(r"## Adding a backend.*?```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    layers = [
        QuantumLayer(3, backend=backend, seed=0, **options)
        for backend in (namespace["Statevectors"], "torch")
    ]
    x = torch.randn(4, layers[0].in_features)
    torch.testing.assert_close(*(layer(x) for layer in layers))
    torch.testing.assert_close(*(torch.autograd.grad(layer(x).sum(), layer.weight) for layer in layers))
