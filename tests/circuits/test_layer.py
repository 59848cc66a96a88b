"""`QuantumLayer`: defaults, seeding, input shapes and dtypes, and argument validation."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from qiskit.circuit.library import efficient_su2

from qhar.circuits import QuantumLayer
from qhar.errors import InputError


def test_default_layer_has_paper_dimensions():
    layer = QuantumLayer()
    assert (layer.in_features, layer.out_features, layer.weight.shape) == (256, 24, (24,))


@pytest.mark.parametrize(("ansatz", "has_y"), [("ry", False), ("mixed", True), ("rxyz", True)])
def test_informative_marks_non_constant_outputs(ansatz, has_y):
    layer = QuantumLayer(3, ansatz=ansatz, seed=0)
    assert layer.informative.tolist() == [True] * 3 + [has_y] * 3 + [True] * 3
    assert torch.equal(layer(torch.randn(5, 8)).any(dim=0), layer.informative)


def test_seed_determines_weights_without_using_global_rng():
    before = torch.get_rng_state()
    first, second = QuantumLayer(seed=3, shots=10), QuantumLayer(seed=3, backend="aer")
    first(torch.ones(1, 4))
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(first.weight, second.weight)
    assert not torch.equal(first.weight, QuantumLayer(seed=4).weight)


def test_unseeded_layer_follows_torch_global_rng():
    def run_seeded_layer():
        torch.manual_seed(0)
        return QuantumLayer(2, shots=10)(torch.ones(3, 4))

    assert torch.equal(run_seeded_layer(), run_seeded_layer())


@pytest.mark.parametrize("shape", [(4,), (0, 4), (2, 3, 4), (2, 0, 4)])
def test_leading_axes_are_preserved(shape):
    assert QuantumLayer(2)(torch.ones(shape)).shape == (*shape[:-1], 6)


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool, torch.float16, torch.bfloat16, torch.float64])
def test_real_dtypes_give_equal_outputs(dtype):
    layer, x = QuantumLayer(2, seed=0), torch.tensor([[1.0, 0, 1, 1]])
    outputs = layer(x.to(dtype))
    assert outputs.dtype == (dtype if dtype == torch.float64 else torch.float32)
    torch.testing.assert_close(outputs.float(), layer(x))


def test_arrays_and_strided_tensors_give_equal_outputs():
    layer, x = QuantumLayer(5, seed=0), torch.randn(32, 3).T
    torch.testing.assert_close(layer(x), layer(x.contiguous()))
    torch.testing.assert_close(layer(np.array(x.tolist(), dtype=np.float32)), layer(x))


@pytest.mark.parametrize("encoding", ["amplitude", "staircase"])
def test_autocast_does_not_reduce_precision(encoding):
    layer, x = QuantumLayer(2, encoding=encoding, seed=0), torch.randn(3, 4)
    with torch.autocast("cpu"):
        outputs = layer(x)
        autocast_gradient = torch.autograd.grad(outputs.sum(), layer.weight)
    torch.testing.assert_close(outputs, layer(x))
    torch.testing.assert_close(autocast_gradient, torch.autograd.grad(layer(x).sum(), layer.weight))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_qubits": 1}, "n_qubits .* 2 to 20; got 1"),
        ({"n_qubits": 40}, "n_qubits .* 2 to 20; got 40"),
        ({"n_qubits": 20, "backend": "pennylane:default.mixed"}, "GiB of memory"),
        ({"n_layers": 2.5}, "n_layers"),
        ({"shots": 0}, "shots"),
        ({"seed": -1}, "seed"),
        ({"allow_noisy": "false"}, "true or false"),
        ({"ansatz": "RY"}, "ry, mixed, rxyz; got 'RY'"),
        ({"ansatz": 3}, "Qiskit circuit"),
        ({"ansatz": efficient_su2(3)}, "n_qubits=3"),
        ({"entanglement": "full"}, "ring, line, none"),
        ({"encoding": "basis"}, "amplitude, angle, staircase"),
        ({"gradient": "adjoint"}, "parameter-shift"),
        ({"backend": "qiskit"}, "fake:<name>"),
        ({"backend": "ibm:"}, "ibm:<name>"),
        ({"backend": object()}, "BackendV2"),
        ({"backend": "fake:atlantis"}, "torino"),
        ({"backend": "pennylane:atlantis"}, "atlantis"),
    ],
)
def test_invalid_argument_error_names_parameter(options, message):
    with pytest.raises(InputError, match=message):
        QuantumLayer(**options)


@pytest.mark.parametrize("x", [torch.tensor(1.0), torch.ones(1, 4, dtype=torch.complex64), torch.ones(2, 0)])
def test_non_real_or_empty_rows_raise(x):
    with pytest.raises(InputError, match="rows of"):
        QuantumLayer(2)(x)


@pytest.mark.parametrize(("encoding", "n_columns"), [("amplitude", 2), ("staircase", 58)])
def test_oversized_states_raise_before_allocation(encoding, n_columns):
    with pytest.raises(InputError, match="GiB of memory"):
        QuantumLayer(20, 0, encoding=encoding, backend="aer")(
            torch.ones(n_columns).expand(100_000, n_columns)
        )


@pytest.mark.parametrize("backend", ["torch", "aer", "pennylane"])
def test_oversized_training_step_raises(backend, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**28))
    with pytest.raises(InputError, match="GiB of memory"):
        QuantumLayer(14, 100, backend=backend)(torch.ones(64, 2, requires_grad=True))


@pytest.mark.parametrize("backend", ["fake:torino", "ibm:torino"])
def test_missing_extra_error_gives_install_command(backend, monkeypatch):
    from qhar.circuits.hardware import fake

    fake._load_fake_backend.cache_clear()
    for module in ("qiskit_ibm_runtime", "qiskit_ibm_runtime.fake_provider"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r'pip install "\.\[ibm\]"'):
        QuantumLayer(backend=backend)


def test_torch_backend_imports_no_other_quantum_library():
    program = (
        "import sys, torch; from qhar.circuits import QuantumLayer;"
        "QuantumLayer(shots=8)(torch.ones(1, 3)).sum().backward();"
        "assert not {'qiskit', 'pennylane', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
