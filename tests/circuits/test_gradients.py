"""Parameter-shift and SPSA gradients: accuracy and cost."""

import pytest
import torch

from qhar.circuits import QuantumLayer


def compute_gradients(layer, x):
    return torch.cat(
        [gradient.ravel() for gradient in torch.autograd.grad(layer(x).sum(), [x, layer.weight])]
    )


@pytest.mark.parametrize("backend", ["torch", "aer"])
def test_parameter_shift_matches_exact_gradient(backend, custom_ansatz):
    x = torch.randn(3, 7, requires_grad=True)
    options = {"ansatz": custom_ansatz, "encoding": "staircase", "seed": 0}
    shifted = QuantumLayer(3, backend=backend, gradient="parameter-shift", **options)
    torch.testing.assert_close(
        compute_gradients(shifted, x), compute_gradients(QuantumLayer(3, **options), x)
    )


def test_parameter_shift_with_shots_is_stochastic():
    layer = QuantumLayer(2, encoding="staircase", shots=20, gradient="parameter-shift", seed=0)
    x = torch.ones(1, 4, requires_grad=True)
    assert not torch.equal(compute_gradients(layer, x), compute_gradients(layer, x))


def test_spsa_mean_converges_to_exact_gradient():
    x = torch.linspace(-1, 1, 8).view(2, 4).requires_grad_()
    layer = QuantumLayer(2, 1, encoding="staircase", gradient="spsa", seed=0)
    mean = torch.stack([compute_gradients(layer, x) for _ in range(1500)]).mean(dim=0)
    exact = compute_gradients(QuantumLayer(2, 1, encoding="staircase", seed=0), x)
    assert (mean - exact).norm() < 0.12 * exact.norm()


@pytest.mark.parametrize(("gradient", "n_runs"), [("parameter-shift", 1 + 2 * 6), ("spsa", 1 + 2)])
def test_training_step_charges_expected_executions(gradient, n_runs):
    layer = QuantumLayer(2, backend="fake:manila", shots=10, gradient=gradient)
    layer(torch.ones(3, 4)).sum().backward()
    assert layer.backend.budget.spent == n_runs * 3 * 2 * 10  # rows, bases, shots


@pytest.mark.parametrize(("input_grad", "weight_grad", "shifted"), [(0, 1, 6), (1, 0, 2), (1, 1, 8)])
def test_only_angles_that_need_gradients_are_shifted(input_grad, weight_grad, shifted):
    layer = QuantumLayer(2, encoding="angle", backend="fake:manila", shots=1).requires_grad_(
        bool(weight_grad)
    )
    layer(torch.ones(3, 2, requires_grad=bool(input_grad))).sum().backward()
    assert layer.backend.budget.spent == (1 + 2 * shifted) * 3 * 2  # rows, bases


@pytest.mark.parametrize("gradient", ["parameter-shift", "spsa"])
def test_training_on_noisy_device_converges(gradient):
    layer = QuantumLayer(2, 1, backend="fake:manila", shots=256, gradient=gradient, seed=0)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.5)
    losses = []
    for _ in range(30):
        optimizer.zero_grad()
        losses.append(layer(torch.tensor([1.0]))[4:].sum())
        losses[-1].backward()
        optimizer.step()
    assert losses[0] > 1
    assert losses[-1] < -1.7
