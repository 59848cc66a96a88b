"""The torch and Aer statevector simulators: values, gradients, chunking, buffer reuse and sampling."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from torch.utils.checkpoint import checkpoint

from qhar.circuits import QuantumLayer
from qhar.circuits.backends import aer as aer_backend
from qhar.circuits.backends.torch import backend as torch_backend


def build_random_ansatz(seed):
    rng = np.random.default_rng(seed)
    circuit, weights = QuantumCircuit(rng.integers(2, 10)), ParameterVector("w", 5)
    rotations = ["ry", "cry"] + ["rx", "rz", "rzz", "crx"] * (seed % 2)
    for name in rng.choice([*rotations, "ry", "h", "x", "z", "cx", "cz"], 25):
        n_wires = 2 if name.startswith("c") or name == "rzz" else 1
        angle = [rng.normal() + weights[rng.integers(5)] * rng.normal()] if name in rotations else []
        getattr(circuit, name)(*angle, *rng.choice(circuit.num_qubits, n_wires, replace=False).tolist())
    return circuit


def passes_gradcheck(layer, x):
    def call_layer(x, weight):
        return torch.func.functional_call(layer, {"weight": weight}, (x,))

    return torch.autograd.gradcheck(call_layer, (x.requires_grad_(), layer.weight), fast_mode=True)


def compute_outputs_and_gradients(layer, x, call=None):
    outputs = (call or layer)(x.requires_grad_())
    return outputs, *torch.autograd.grad(outputs.square().sum(), [x, layer.weight])


@pytest.mark.parametrize("seed", range(16))
def test_random_circuits_match_qiskit_and_pass_gradcheck(seed, qiskit_expectations):
    circuit = build_random_ansatz(seed)
    layer = QuantumLayer(circuit.num_qubits, ansatz=circuit, seed=seed).double()
    x = torch.from_numpy(np.random.default_rng(seed).normal(size=(2, layer.in_features)))
    bound = circuit.assign_parameters(layer.weight.tolist())
    np.testing.assert_allclose(layer(x).detach(), [qiskit_expectations(bound, row) for row in x], atol=1e-12)
    assert passes_gradcheck(layer, x)


@pytest.mark.parametrize("seed", range(16, 32))
def test_random_circuits_with_inputs_match_qiskit_and_pass_gradcheck(seed, qiskit_expectations, monkeypatch):
    monkeypatch.setattr(torch_backend, "MAX_CHUNK_AMPLITUDES", 1)
    monkeypatch.setattr(torch_backend, "MIN_CHUNK_ROWS", 2)
    circuit = build_random_ansatz(seed)
    layer = QuantumLayer.from_qiskit(circuit, circuit.parameters[:2], seed=seed).double()
    x = torch.from_numpy(np.random.default_rng(seed).normal(size=(3, 2)))
    expected = [
        qiskit_expectations(circuit.assign_parameters(row + layer.weight.tolist())) for row in x.tolist()
    ]
    np.testing.assert_allclose(layer(x).detach(), expected, atol=1e-12)
    with torch.no_grad():
        np.testing.assert_allclose(layer(x), expected, atol=1e-12)
    assert passes_gradcheck(layer, x)


@pytest.mark.parametrize("ansatz", ["ry", "mixed", "rxyz"])
@pytest.mark.parametrize("encoding", ["amplitude", "staircase"])
@pytest.mark.parametrize(("n_layers", "entanglement"), [(3, "ring"), (2, "line"), (2, "none")])
def test_built_in_circuits_pass_gradcheck(ansatz, encoding, n_layers, entanglement):
    layer = QuantumLayer(5, n_layers, ansatz, entanglement, encoding, seed=0).double()
    assert passes_gradcheck(layer, torch.randn(3, layer.in_features, dtype=torch.float64))


@pytest.mark.parametrize(("backend", "module"), [("torch", torch_backend), ("aer", aer_backend)])
def test_chunked_batch_equals_unchunked_batch(backend, module, monkeypatch):
    layer, x = QuantumLayer(3, backend=backend, seed=0), torch.randn(37, 8)
    unchunked = compute_outputs_and_gradients(layer, x)
    monkeypatch.setattr(module, "MAX_CHUNK_AMPLITUDES", 128 if backend == "torch" else 400)
    torch.testing.assert_close(compute_outputs_and_gradients(layer, x), unchunked, atol=1e-4, rtol=0)
    with torch.no_grad():
        torch.testing.assert_close(layer(x), unchunked[0])


@pytest.mark.parametrize("ansatz", ["ry", "mixed"])
def test_interleaved_passes_do_not_share_buffers(ansatz):
    layer, batches = QuantumLayer(5, ansatz=ansatz, seed=0), torch.randn(3, 4, 32)
    expected = [compute_outputs_and_gradients(copy.deepcopy(layer), x.clone()) for x in batches]
    inputs = [x.clone().requires_grad_() for x in batches]
    outputs = [layer(x) for x in inputs]
    with torch.no_grad():
        predictions = [layer(x) for x in inputs]
    for index in (1, 0, 2):
        gradients = torch.autograd.grad(outputs[index].square().sum(), [inputs[index], layer.weight])
        layer(torch.randn(4, 32)).sum().backward()
        torch.testing.assert_close((outputs[index], *gradients), expected[index])
        torch.testing.assert_close(predictions[index], expected[index][0])


def test_layer_is_thread_safe():
    layer, batches = QuantumLayer(seed=0), list(torch.randn(40, 8, 256))
    with ThreadPoolExecutor(4) as pool:
        concurrent = list(pool.map(partial(compute_outputs_and_gradients, layer), batches))
    torch.testing.assert_close(concurrent, [compute_outputs_and_gradients(layer, x) for x in batches])


def test_simulator_pool_is_bounded():
    layer = QuantumLayer(2)
    for n_rows in range(1, 10):
        layer(torch.ones(n_rows, 4)).sum().backward()
    assert len(layer.backend._pool) == torch_backend.MAX_POOLED_SIMULATORS


def test_checkpointing_and_retain_graph_give_same_gradients():
    layer, x = QuantumLayer(3, seed=0), torch.randn(4, 8)
    expected = compute_outputs_and_gradients(layer, x)
    checkpointed = compute_outputs_and_gradients(
        layer, x, lambda x: checkpoint(layer, x, use_reentrant=False)
    )
    torch.testing.assert_close(checkpointed, expected)
    loss = layer(x).square().sum()
    for _ in range(2):
        torch.testing.assert_close(
            torch.autograd.grad(loss, [x, layer.weight], retain_graph=True), expected[1:]
        )


@pytest.mark.parametrize("encoding", ["amplitude", "staircase"])
def test_training_works_after_first_call_in_inference_mode(encoding):
    layer = QuantumLayer(7, encoding=encoding, seed=0).double()
    x = torch.randn(2, layer.in_features, dtype=torch.float64)
    with torch.inference_mode():
        layer(x)
    assert passes_gradcheck(layer, x)


def test_input_gradient_scales_inversely_and_is_zero_for_zero_row():
    layer, row = QuantumLayer(2, seed=0), torch.tensor([1.0, 2, 3, 4])
    scales = torch.tensor([[1], [1e30], [1e-30], [0]])
    gradient = compute_outputs_and_gradients(layer, row * scales)[1]
    torch.testing.assert_close((gradient * scales)[:3], gradient[0].expand(3, 4))
    assert not gradient[3].any()


@pytest.mark.parametrize("backend", ["torch", "aer"])
def test_shots_have_expected_mean_variance_and_correlation(backend):
    bell_states = torch.tensor([3.0, 0, 0, 4]).expand(2000, 4)
    with torch.no_grad():
        z = QuantumLayer(2, 0, backend=backend, shots=50, seed=0)(bell_states)[:, 4:]
    assert torch.equal(z[:, 0], z[:, 1])
    assert z.mean() == pytest.approx(-7 / 25, abs=0.015)
    assert z.var() == pytest.approx((1 - (7 / 25) ** 2) / 50, rel=0.15)


def test_aer_trains_through_torch_connector():
    node = QuantumLayer(2, backend="aer")(torch.ones(1, 4)).grad_fn
    assert node._forward_cls.__module__ == "qiskit_machine_learning.connectors.torch_connector"
