"""Export of a layer's circuit to Qiskit, to OpenQASM 3, or to constructor arguments in JSON form.

`layer.encoding` prepares a row's initial state with the gates of its `loader`. The row is either the state's
amplitudes or, if the encoding `takes_angles`, rotation angles ("staircase"). `layer.ansatz` is
the gates that follow. If its `n_inputs` is positive, it includes a *feature map*, gates whose angles depend
on the row, and the loader is empty.
"""

from copy import deepcopy
from typing import TYPE_CHECKING, Any

import torch

from qhar.circuits.assembly import circuit_to_arguments
from qhar.circuits.ir.angles import AngleEvaluator
from qhar.circuits.layer import get_quantum_layer
from qhar.errors import InputError

if TYPE_CHECKING:
    from qiskit import QuantumCircuit


def to_qiskit(model: Any, row: Any = None) -> QuantumCircuit:
    """Export the circuit to Qiskit, with its current weights bound.

    Args:
        model: A `QuantumLayer`, or a model whose `circuit` is one.
        row: One input row (in_features,). With it, the circuit prepares exactly the state that the layer
            measures, with patch p on the qubits from `p * n_qubits`. With None, there is one patch, a feature
            map's inputs stay parameters `x`, and any other state preparation is omitted.

    Returns:
        A circuit with no measurements.

    Raises:
        InputError: If `model` has no quantum layer, or `row` is not one valid row.
    """
    from qiskit.circuit import ParameterVector, QuantumCircuit

    layer = get_quantum_layer(model)
    ansatz, encoding = layer.ansatz, layer.encoding
    if row is None:
        return ansatz.to_qiskit(
            ansatz.compute_angles(layer.weight.tolist(), ParameterVector("x", ansatz.n_inputs))
        )
    row = torch.as_tensor(row, dtype=torch.float64).detach().cpu()
    if row.ndim == 0 or row.numel() != row.shape[-1]:
        raise InputError(f"row must be one row of inputs; got shape {tuple(row.shape)}.")
    patches = encoding.prepare_rows(row.reshape(1, -1), layer.n_patches)
    angles = AngleEvaluator(ansatz)(patches, layer.weight.detach().to(patches)).expand(len(patches), -1)
    circuit = QuantumCircuit(len(patches) * layer.n_qubits)
    for index, loader_angles in enumerate(encoding.loader_angles(patches.numpy()).tolist()):
        patch = encoding.loader.to_qiskit(loader_angles).compose(ansatz.to_qiskit(angles[index].tolist()))
        circuit.compose(patch, range(index * layer.n_qubits, (index + 1) * layer.n_qubits), inplace=True)
    return circuit


def to_template(model: Any) -> QuantumCircuit:
    """Export the circuit of one patch to Qiskit, with unbound parameters.

    Args:
        model: A `QuantumLayer`, or a model whose `circuit` is one.

    Returns:
        A circuit whose weights are the parameters `w` and whose inputs are the parameters `x`. Amplitude
        encoding is omitted, so such a circuit has no `x`.

    Raises:
        InputError: If `model` has no quantum layer.
    """
    from qiskit.circuit import ParameterVector

    layer = get_quantum_layer(model)
    ansatz = layer.ansatz
    weights, inputs = ParameterVector("w", ansatz.n_weights), ParameterVector("x", ansatz.n_inputs)
    circuit = ansatz.to_qiskit(ansatz.compute_angles(weights, inputs))
    if ansatz.n_inputs or not layer.encoding.takes_angles:
        return circuit
    loader = layer.encoding.loader.to_qiskit(ParameterVector("x", layer.encoding.in_features))
    loader.barrier()
    return loader.compose(circuit)


def to_qasm(model: Any, row: Any = None) -> str:
    """Export the circuit of `to_qiskit` to OpenQASM 3.

    Args:
        model: A `QuantumLayer`, or a model whose `circuit` is one.
        row: One input row (in_features,) to encode, or None, as for `to_qiskit`.

    Returns:
        The program's source text.

    Raises:
        InputError: If `model` has no quantum layer, or `row` is not one valid row.
    """
    from qiskit import qasm3

    return qasm3.dumps(to_qiskit(model, row))


def resolved(model: Any) -> dict[str, Any]:
    """Serialise the circuit's architecture, with a built-in ansatz expanded into its gate list.

    Args:
        model: A `QuantumLayer`, or a model whose `circuit` is one.

    Returns:
        The keyword arguments `n_qubits`, `encoding`, `ansatz`, `reupload`, `observables`, `block_qubits` and
        `n_patches`, in JSON form. With them `QuantumLayer` or `Recognizer` has the same gates and
        observables, and new weights.

    Raises:
        InputError: If `model` has no quantum layer.
    """
    layer = get_quantum_layer(model)
    return circuit_to_arguments(layer.ansatz, layer.encoding.name) | {
        "observables": deepcopy(layer.readout.serialized),
        "block_qubits": layer.block_qubits,
        "n_patches": layer.n_patches,
    }
