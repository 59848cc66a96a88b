"""Use a custom Qiskit circuit as the ansatz, serialise it to JSON, and export it with its weights."""

import json

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qhar.circuits import QuantumLayer, ansatz_to_dict, draw_text, to_qasm

coupling, field = Parameter("coupling"), Parameter("field")
ising = QuantumCircuit(3)
ising.rzz(2 * coupling, [0, 1], [1, 2])
ising.rx(field, range(3))

saved = json.dumps(ansatz_to_dict(ising))
layer = QuantumLayer(n_qubits=3, ansatz=json.loads(saved), seed=0)

print(f"{len(layer.weight)} weights: {', '.join(parameter.name for parameter in ising.parameters)}")
print(draw_text(layer))
print(to_qasm(layer, row=[1, -2, 3, 0, 0, 1]))
