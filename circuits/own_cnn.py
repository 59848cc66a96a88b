"""Train a custom CNN on crops of tracked people, with a quantum layer before its head.

python circuits/own_cnn.py [DATA]

Without DATA it generates synthetic clips, which show only that the pipeline runs.
"""

import sys
import tempfile

import torch
from torch import nn
from torch.utils.data import DataLoader, Subset

import qhar
from qhar.circuits import QuantumLayer
from qhar.data.synthetic import make_dataset

FRAME_COUNT = 4

with tempfile.TemporaryDirectory() as data_directory:
    data = (
        sys.argv[1]
        if sys.argv[1:]
        else make_dataset(data_directory, classes=["lift", "wave"], people=4, seconds=1.5)
    )
    crops = qhar.Crops(data, frames=FRAME_COUNT, side=32)
    train, test = (Subset(crops, indices) for indices in next(iter(crops.data.folds())))

torch.manual_seed(0)
circuit = QuantumLayer(n_qubits=4)
network = nn.Sequential(
    nn.Flatten(1, 2),  # the frames become channels
    *(nn.Conv2d(3 * FRAME_COUNT, 16, 5, stride=2), nn.BatchNorm2d(16), nn.ReLU()),
    *(nn.Conv2d(16, 16, 3, stride=2), nn.BatchNorm2d(16), nn.ReLU()),
    *(nn.Flatten(), nn.LazyLinear(circuit.in_features)),
    circuit,
    nn.Linear(circuit.out_features, len(crops.classes)),
)
optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
for _ in range(60):
    for images, labels in DataLoader(train, batch_size=32, shuffle=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()

for name, subset in [("Training clips", train), ("Unseen clips", test)]:
    images, labels = next(iter(DataLoader(subset, batch_size=len(subset))))
    print(f"{name}: {(network.eval()(images).argmax(dim=1) == labels).float().mean():.0%}")
