import pytest
import torch

from qhar import QICNN
from qhar.errors import InputError


def test_every_parameter_gets_a_gradient():
    network = QICNN(12, 3, seed=0)
    network(torch.randn(8, 12)).square().sum().backward()
    assert all(weight.grad.abs().max() > 0 for weight in network.parameters())


def test_no_skip_connection_bypasses_the_circuit():
    network = QICNN(12, 3, seed=0).eval()
    network.circuit.register_forward_hook(lambda _, __, output: torch.zeros_like(output))
    logits = network(torch.randn(8, 12))
    torch.testing.assert_close(logits, logits[:1].expand(8, 3))


@pytest.mark.parametrize(("ansatz", "output_count"), [("ry", 16), ("rxyz", 24)])
def test_identically_zero_outputs_do_not_reach_the_head(ansatz, output_count):
    assert QICNN(5, 2, ansatz=ansatz).head[0].in_features == output_count


def test_simulated_noise_applies_only_in_training_mode():
    network, angles = QICNN(5, 2, encoding="staircase", noise=0.3), torch.randn(4, 22)
    assert not torch.equal(network.run_circuit(angles), network.run_circuit(angles))
    assert torch.equal(network.eval().run_circuit(angles), network.run_circuit(angles))


def test_constructor_rejects_more_features_than_amplitudes():
    with pytest.raises(InputError, match="takes 256 values, but there are 300"):
        QICNN(300, 2, trained_map=False)
