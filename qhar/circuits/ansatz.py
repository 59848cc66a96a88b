"""The ansatz, the trainable part of the circuit: the built-in layer templates, and custom circuits."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from qhar.circuits.interop.qiskit_import import convert_qiskit_circuit
from qhar.circuits.ir.circuit import Circuit
from qhar.circuits.ir.serialization import circuit_from_dict, circuit_to_dict
from qhar.circuits.validation import is_instance, validate_choice, validate_integer
from qhar.errors import InputError

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

MAX_LAYERS = 1_000

# Name: (the rotations of each layer, the two-qubit gate of each layer). Both lists repeat cyclically.
ANSATZES = {
    "ry": ([["ry"]], ["cx"]),
    "mixed": ([["rx"], ["ry"], ["rz"]], ["cx", "cz"]),
    "rxyz": ([["rx", "ry", "rz"]], ["cx"]),
}
ENTANGLEMENTS = ("ring", "line", "none")
_INPUTS_IN_ANSATZ_MESSAGE = (
    "ansatz contains the input parameters x of a feature map, which would be trained as weights. Pass the "
    "feature map as encoding=, or the whole circuit to QuantumLayer.from_qiskit. If they are weights, rename "
    "them."
)


def build_ansatz_layers(name: str, n_qubits: int, n_layers: int, entanglement: str) -> list[Circuit]:
    """Return one circuit per layer of the built-in ansatz `name`, each with weight indices from 0."""
    validate_choice("ansatz", name, ANSATZES)
    validate_choice("entanglement", entanglement, ENTANGLEMENTS)
    return [
        Circuit.from_instructions(n_qubits, _generate_layer_instructions(name, n_qubits, index, entanglement))
        for index in range(validate_integer("n_layers", n_layers, 0, MAX_LAYERS))
    ]


def _generate_layer_instructions(
    name: str, n_qubits: int, layer_index: int, entanglement: str
) -> Iterator[tuple[Any, ...]]:
    rotations, entanglers = ANSATZES[name]
    for rotation in rotations[layer_index % len(rotations)]:
        yield from ((rotation, qubit) for qubit in range(n_qubits))
    entangler = entanglers[layer_index % len(entanglers)]
    n_pairs = {"ring": n_qubits, "line": n_qubits - 1, "none": 0}[entanglement]
    if entangler == "cz" and n_qubits == 2:
        n_pairs = min(n_pairs, 1)  # CZ is symmetric, so CZ(0, 1) and CZ(1, 0) would cancel
    yield from ((entangler, qubit, (qubit + 1) % n_qubits) for qubit in range(n_pairs))


def parse_custom_ansatz(ansatz: Any) -> Circuit:
    """Convert `ansatz`, a Qiskit circuit or the output of `ansatz_to_dict`, to a circuit with no inputs."""
    if is_instance(ansatz, "qiskit", "QuantumCircuit"):
        if any(parameter.name.startswith("x[") for parameter in ansatz.parameters):
            raise InputError(_INPUTS_IN_ANSATZ_MESSAGE)
        ansatz = circuit_to_dict(convert_qiskit_circuit(ansatz, [], ansatz.parameters))
    if not isinstance(ansatz, Mapping):
        raise InputError(
            f"ansatz must be one of {', '.join(ANSATZES)}, a Qiskit circuit, or the output of "
            f"ansatz_to_dict; got a {type(ansatz).__name__}."
        )
    if (circuit := circuit_from_dict(ansatz)).n_inputs:
        raise InputError(_INPUTS_IN_ANSATZ_MESSAGE)
    return circuit


def ansatz_to_dict(circuit: QuantumCircuit) -> dict[str, Any]:
    """Serialise a parameterised Qiskit circuit to a dict for JSON or TOML, which `ansatz=` accepts.

    Args:
        circuit: A unitary circuit on 2 to 20 qubits. Weight i is `circuit.parameters[i]`.

    Returns:
        The circuit transpiled to rx, ry, rz, h, x, z, cx and cz, up to a global phase, in the format that
        `qhar.circuits.ir.serialization` describes.

    Raises:
        InputError: If `circuit` is not unitary, is too large, or has a feature map's parameters `x[i]`.
    """
    return circuit_to_dict(parse_custom_ansatz(circuit))
