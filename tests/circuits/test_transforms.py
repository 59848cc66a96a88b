"""The torch backend under `torch.vmap`, `torch.func`, `torch.compile` and half precision."""

import pytest
import torch
from qiskit.circuit.library import zz_feature_map
from torch.autograd import forward_ad
from torch.autograd.functional import jacobian
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, vmap

from qhar.circuits import QuantumLayer
from qhar.errors import QharError
from qhar.models.qicnn import QICNN

# torch's forward mode calls the deprecated torch.jit.script itself.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

CIRCUITS = {
    "amplitude": {"observables": "pairs"},
    "staircase": {"encoding": "staircase", "ansatz": "mixed"},
    "feature map": {"encoding": zz_feature_map(3, reps=1), "observables": [{"XYZ": 2, "III": 1}, "IIZ"]},
    "reupload": {"encoding": "angle", "reupload": True},
}


@pytest.fixture(params=CIRCUITS)
def case(request):
    layer = QuantumLayer(3, 2, seed=0, **CIRCUITS[request.param]).double()
    x = torch.randn(4, layer.in_features, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return layer, lambda weight, x: functional_call(layer, {"weight": weight}, (x,)), layer.weight.detach(), x


def test_vmap_over_rows_or_weights_equals_loop(case):
    layer, call, weight, x = case
    torch.testing.assert_close(vmap(layer)(x), layer(x))
    weights = torch.stack([weight, -2 * weight])
    torch.testing.assert_close(vmap(call, (0, None))(weights, x), torch.stack([call(w, x) for w in weights]))


def test_functional_jacobians_match_backward_pass(case):
    _, call, weight, x = case
    reverse_mode = jacrev(call, (0, 1))(weight, x)
    expected = jacobian(call, (weight, x))
    for actual in (
        reverse_mode,
        jacfwd(call, (0, 1))(weight, x),
        jacobian(call, (weight, x), vectorize=True),
    ):
        torch.testing.assert_close(actual, expected)
    per_row_gradients = vmap(grad(lambda weight, row: call(weight, row).sum()), (None, 0))(weight, x)
    torch.testing.assert_close(per_row_gradients, expected[0].sum(1))
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(call(forward_ad.make_dual(weight, weight.cos()), x)).tangent
    torch.testing.assert_close(tangent, expected[0] @ weight.cos())


def test_hessians_match_finite_differences(case):
    _, call, weight, x = case

    def compute_loss(weight):
        return call(weight, x).square().sum()

    steps = 1e-6 * torch.eye(len(weight), dtype=torch.float64)
    expected = (
        torch.stack([jacobian(compute_loss, weight + h) - jacobian(compute_loss, weight - h) for h in steps])
        / 2e-6
    )
    for actual in (hessian(compute_loss)(weight), torch.autograd.functional.hessian(compute_loss, weight)):
        torch.testing.assert_close(actual, expected, atol=1e-6, rtol=0)


def test_compiled_network_has_same_outputs_and_gradients(case):
    layer, _, _, x = case
    network = torch.nn.Sequential(torch.nn.Linear(x.shape[1], x.shape[1]), layer, torch.nn.Tanh()).double()
    results = [module(x) for module in (network, torch.compile(network, backend="aot_eager"))]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), list(network.parameters())) for y in results))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_network_predicts_and_trains(dtype):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network, x = QICNN(5, 2, n_qubits=3).eval(), torch.randn(4, 5)
    expected = network(x)
    outputs = network.to(dtype)(x.to(dtype))
    torch.testing.assert_close(outputs, expected.to(dtype), atol=0.02, rtol=0)
    outputs.sum().backward()
    assert network.circuit.weight.grad.any()


@pytest.mark.parametrize("options", [{"shots": 10}, {"backend": "aer"}, {"gradient": "spsa"}])
def test_unsupported_options_raise_under_vmap(options):
    with pytest.raises(QharError, match='need backend="torch"'):
        vmap(QuantumLayer(2, **options))(torch.ones(3, 4))
