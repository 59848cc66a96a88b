"""Import a PennyLane QNode, and run it on qhar's simulator and on Aer."""

import pennylane as qml
import torch

from qhar.circuits import QuantumLayer


@qml.qnode(qml.device("default.qubit", wires=3))
def run_qnode(inputs, weights):
    qml.AngleEmbedding(inputs, wires=range(3))
    qml.StronglyEntanglingLayers(weights, wires=range(3))
    return [qml.expval(qml.Z(0)), qml.expval(qml.X(1) @ qml.X(2))]


row, shape = torch.tensor([0.1, 0.7, -1.2]), (2, 3, 3)
for backend in ("torch", "aer"):
    layer = QuantumLayer.from_pennylane(run_qnode, 3, {"weights": shape}, backend=backend, seed=0)
    print(f"{backend:<10}", *(f"{value:.4f}" for value in layer(row)))
print("PennyLane ", *(f"{value:.4f}" for value in run_qnode(row, layer.weight.view(shape))))
