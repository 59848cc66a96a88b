"""Train a quantum layer inside an ordinary network, then run the same weights on other backends."""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from qhar.circuits import QuantumLayer

pixels, digits = load_digits(return_X_y=True)
splits = train_test_split(pixels.astype("float32"), digits, test_size=300, random_state=0)
x_train, x_test, y_train, y_test = map(torch.from_numpy, splits)


def build_network(**options):
    layer = QuantumLayer(n_qubits=6, n_layers=6, **options)  # 64 pixels are the amplitudes of 6 qubits
    return torch.nn.Sequential(layer, torch.nn.Linear(layer.out_features, 10))


torch.manual_seed(0)
model = build_network()
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
for batch in torch.randint(len(x_train), (400, 64)):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x_train[batch]), y_train[batch]).backward()
    optimizer.step()

for backend, shots in [("torch", None), ("pennylane", None), ("aer", None), ("aer", 1024)]:
    backend_model = build_network(backend=backend, shots=shots)
    backend_model.load_state_dict(model.state_dict())
    with torch.no_grad():
        accuracy = (backend_model(x_test).argmax(dim=1) == y_test).float().mean()
    print(f"{backend}, {shots or 'no'} shots: {accuracy:.1%}")
