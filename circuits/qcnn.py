"""A quantum convolutional network: shared two-qubit filters, and pooling from four qubits down to one."""

import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qhar.circuits import QuantumLayer, draw_text

pixels = ParameterVector("x", 4)
circuit = QuantumCircuit(4)
for qubit, pixel in enumerate(pixels):
    circuit.ry(pixel, qubit)
for level, pairs in enumerate([[(0, 1), (2, 3)], [(1, 3)]]):
    weights = ParameterVector(f"level{level}", 5)
    for dropped, kept in pairs:
        circuit.ry(weights[0], dropped)
        circuit.ry(weights[1], kept)
        circuit.cx(kept, dropped)
        circuit.ry(weights[2], dropped)
        circuit.cry(weights[3], dropped, kept)  # pooling: no later gate acts on the dropped qubit
        circuit.ry(weights[4], kept)

layer = QuantumLayer.from_qiskit(circuit, inputs=pixels, observables=["ZIII"], seed=0)
print(draw_text(layer))

# Noisy 2 × 2 images of a horizontal or a vertical bar.
bars = torch.tensor([[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 0, 1]]).repeat(25, 1)
images = torch.pi * bars + 0.3 * torch.randn(100, 4, generator=torch.Generator().manual_seed(0))
targets = torch.tensor([1.0, 1, -1, -1]).repeat(25)

optimizer = torch.optim.Adam(layer.parameters(), lr=0.1)
for _ in range(150):
    optimizer.zero_grad()
    values = layer(images)[:, 0]
    (values - targets).square().mean().backward()
    optimizer.step()
print(f"{(values.sign() == targets).double().mean():.0%} of the training images")
