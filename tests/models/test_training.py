import copy

import torch
from sklearn.datasets import make_moons

from qhar.circuits import QuantumLayer
from qhar.models.training import train_network
from qhar.settings import TrainingSettings


def test_training_loop_matches_torch_adam():
    X, y = map(torch.tensor, make_moons(16, random_state=0))
    network = torch.nn.Linear(2, 2).double()
    reference = copy.deepcopy(network)
    settings = TrainingSettings(steps=20, batch_size=16, learning_rate=0.01, anneal=False, label_smoothing=0)
    train_network(network, X, y, settings)
    optimizer = torch.optim.Adam(reference.parameters(), 0.01)
    for _ in range(20):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(reference(X), y).backward()
        optimizer.step()
    torch.testing.assert_close(network.weight, reference.weight)


def test_circuit_rate_factor_matches_a_torch_parameter_group():
    X, y = map(torch.tensor, make_moons(16, random_state=0))
    network = torch.nn.Sequential(QuantumLayer(2, seed=0), torch.nn.Linear(6, 2)).double()
    reference = copy.deepcopy(network)
    settings = TrainingSettings(
        steps=5, batch_size=16, learning_rate=0.01, circuit_rate_factor=7, anneal=False
    )
    train_network(network, X, y, settings)
    groups = [{"params": reference[0].parameters(), "lr": 0.07}, {"params": reference[1].parameters()}]
    optimizer = torch.optim.Adam(groups, 0.01)
    for _ in range(5):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(reference(X), y).backward()
        optimizer.step()
    torch.testing.assert_close(network.state_dict(), reference.state_dict())
