"""Measure two circuits' signal attenuation on a fake device, then train one by SPSA. Needs qhar[ibm]."""

import torch

from qhar.circuits import QuantumLayer, count_gates

QPU = "fake:guadalupe"
CIRCUITS = {
    "Exact amplitudes, CX ring": {},
    "Staircase, CX line": {"encoding": "staircase", "entanglement": "line"},
}

torch.manual_seed(0)
for name, options in CIRCUITS.items():
    exact = QuantumLayer(6, seed=0, **options)
    noisy = QuantumLayer(6, seed=0, backend=QPU, shots=4096, allow_noisy=True, **options)
    rows = torch.randn(4, exact.in_features)
    with torch.no_grad():
        expected, actual = exact(rows), noisy(rows)
    print(f"{name}\n{count_gates(exact, QPU)}")
    print(f"Signal left: {(actual * expected).sum() / expected.square().sum():.0%}\n")

layer = QuantumLayer(3, 1, seed=0, backend=QPU, gradient="spsa", **CIRCUITS["Staircase, CX line"])
optimizer = torch.optim.SGD(layer.parameters(), lr=0.5)
for step in range(31):
    optimizer.zero_grad()
    last_z = layer(torch.zeros(layer.in_features))[-1]
    last_z.backward()
    optimizer.step()
    if step % 10 == 0:
        print(f"SPSA step {step}: <Z> of the last qubit is {last_z.item():+.2f}")
