"""Classify concentric circles with a Qiskit feature map, with and without data re-uploading."""

import torch
from qiskit.circuit.library import z_feature_map
from sklearn.datasets import make_circles

from qhar.circuits import QuantumLayer

points, labels = map(torch.tensor, make_circles(200, noise=0.05, factor=0.6, random_state=0))
targets = 2.0 * labels - 1

for reupload in (False, True):
    layer = QuantumLayer(
        2, 4, "rxyz", encoding=z_feature_map(2, reps=1), reupload=reupload, observables=["ZZ"], seed=0
    )
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.1)
    for _ in range(200):
        optimizer.zero_grad()
        values = layer(points)[:, 0]
        (values - targets).square().mean().backward()
        optimizer.step()
    print(f"reupload={reupload}: {(values.sign() == targets).double().mean():.0%} of the training points")
