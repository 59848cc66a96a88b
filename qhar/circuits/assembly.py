"""Conversion between the circuit arguments of `QuantumLayer` and the intermediate representation.

`assemble_circuit` joins the encoding and the ansatz into one gate list. The other functions produce arguments
in JSON form, which settings and model files store.

That representation is an `Encoding`, which maps a row to the initial state, and a `Circuit`, the gates that
follow. The *ansatz* is the trainable gates. A *feature map* is a sequence of gates whose angles are formulas
of the inputs `x0, x1, …`; `reupload` repeats it before every ansatz layer. The "amplitude" encoding uses the
normalised row as the state, and "block-amplitude" does so for each block of `block_qubits` qubits. "angle" is
one RY rotation per qubit, and "staircase" is a shallow RY/CX circuit, its `loader`, that takes 3n - 2 inputs
on n qubits.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from qhar.circuits.ansatz import ansatz_to_dict, build_ansatz_layers, parse_custom_ansatz
from qhar.circuits.interop.qiskit_import import convert_qiskit_circuit
from qhar.circuits.ir.circuit import MAX_GATES, Circuit, Gate
from qhar.circuits.ir.encoding import (
    AmplitudeEncoding,
    BlockAmplitudeEncoding,
    Encoding,
    StaircaseEncoding,
    ZeroStateEncoding,
)
from qhar.circuits.ir.observables import infer_qubit_count, serialize_observables
from qhar.circuits.ir.serialization import circuit_from_dict, circuit_to_dict
from qhar.circuits.validation import is_instance, validate_integer
from qhar.errors import InputError

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

ENCODINGS = ("amplitude", "block-amplitude", "angle", "staircase")


def assemble_circuit(
    n_qubits: int,
    n_layers: int,
    ansatz: Any,
    entanglement: str,
    encoding: Any,
    reupload: bool,
    block_qubits: int,
) -> tuple[Encoding, Circuit]:
    """Return the state preparation, and one circuit with the feature map (if any) and the ansatz layers."""
    if isinstance(ansatz, str):
        layers = build_ansatz_layers(ansatz, n_qubits, n_layers, entanglement)
    elif reupload:
        raise InputError(
            "reupload=True requires a built-in ansatz. Interleave a custom ansatz with its feature map in "
            "Qiskit, and pass the whole circuit to QuantumLayer.from_qiskit."
        )
    else:
        layers = [_validate_qubit_count("ansatz", parse_custom_ansatz(ansatz), n_qubits)]
    state_preparation, feature_map = _build_encoding(encoding, n_qubits, reupload, block_qubits)

    gates, n_weights = list(feature_map.gates), feature_map.n_weights
    for index, layer in enumerate(layers):
        if reupload and index:
            gates += feature_map.gates
        gates += [gate.shift_weight_indices(n_weights) for gate in layer.gates]
        n_weights += layer.n_weights
        validate_integer("The circuit's number of gates", len(gates), 0, MAX_GATES)
    return state_preparation, Circuit(n_qubits, n_weights, tuple(gates), feature_map.n_inputs)


def serialize_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the `encoding`, `ansatz` and `observables` in `arguments`, and convert them to JSON form.

    Args:
        arguments: Keyword arguments of `QuantumLayer` or `Recognizer`. Other keys are copied unchanged.

    Returns:
        A new dict. If `arguments` has no `n_qubits` and one of the three implies it, it is added.

    Raises:
        InputError: If a custom encoding, a custom ansatz or the observables are invalid.
    """
    serialized, inferred = dict(arguments), {}
    if "observables" in serialized:
        serialized["observables"] = serialize_observables(serialized["observables"])
        if not isinstance(serialized["observables"], str):
            inferred["n_qubits"] = infer_qubit_count(serialized["observables"])
    if not isinstance(serialized.get("ansatz", ""), str):
        serialized["ansatz"] = ansatz_to_dict(serialized["ansatz"])
        inferred["n_qubits"] = serialized["ansatz"]["n_qubits"]
    if not isinstance(serialized.get("encoding", ""), str):
        serialized["encoding"] = circuit_to_dict(_parse_feature_map(serialized["encoding"]))
        inferred["n_qubits"] = serialized["encoding"]["n_qubits"]
    return inferred | serialized


def abbreviate_argument(name: str, value: Any) -> str | None:
    """Summarise a serialised circuit argument that is too long to print.

    Args:
        name: The keyword, such as "ansatz".
        value: Its value, as `serialize_arguments` returns it.

    Returns:
        A placeholder such as "<circuit of 120 gates>", or None if `value` can be printed in full.
    """
    if name in ("ansatz", "encoding") and isinstance(value, Mapping):
        return f"<circuit of {len(value['gates']):,} gates>"
    if name == "observables" and len(repr(value)) > 40:
        return f"<list of {len(value):,}>"
    return None


def circuit_to_arguments(circuit: Circuit, encoding: str = "amplitude") -> dict[str, Any]:
    """Return the `QuantumLayer` arguments, in JSON form, that reproduce exactly the gates of `circuit`.

    A circuit with inputs becomes the feature map, with an empty ansatz. Any other follows `encoding`.
    """
    gates, no_gates = circuit_to_dict(circuit), circuit_to_dict(Circuit(circuit.n_qubits, 0, ()))
    return {
        "n_qubits": circuit.n_qubits,
        "encoding": gates if circuit.n_inputs else encoding,
        "ansatz": no_gates if circuit.n_inputs else gates,
        "reupload": False,
    }


def qiskit_to_arguments(circuit: QuantumCircuit, inputs: Iterable[Any]) -> dict[str, Any]:
    """Return the `QuantumLayer` arguments for `circuit`, whose parameters not in `inputs` are the weights."""
    if not is_instance(circuit, "qiskit", "QuantumCircuit"):
        raise InputError(f"circuit must be a Qiskit circuit; got a {type(circuit).__name__}.")
    from qiskit.circuit import Parameter

    inputs = list(inputs) if hasattr(inputs, "__iter__") else [inputs]
    parameters = set(circuit.parameters)
    if unknown := [value for value in inputs if not isinstance(value, Parameter) or value not in parameters]:
        raise InputError(f"inputs must be parameters of the circuit, and {unknown[0]!r} is not one.")
    if not inputs or len(unique_inputs := set(inputs)) < len(inputs):
        raise InputError(f"inputs must list at least one parameter, and none twice; got {inputs}.")
    weights = [parameter for parameter in circuit.parameters if parameter not in unique_inputs]
    return circuit_to_arguments(convert_qiskit_circuit(circuit, inputs, weights))


def _build_encoding(
    encoding: Any, n_qubits: int, reupload: bool, block_qubits: int
) -> tuple[Encoding, Circuit]:
    """Return the state preparation and the feature map. Exactly one of them depends on the inputs."""
    match encoding:
        case "amplitude" | "block-amplitude" if reupload:
            raise InputError('Amplitudes can be loaded only once. With reupload=True, use encoding="angle".')
        case "amplitude":
            return AmplitudeEncoding(n_qubits), Circuit(n_qubits, 0, ())
        case "block-amplitude":
            return BlockAmplitudeEncoding(n_qubits, block_qubits), Circuit(n_qubits, 0, ())
        case "staircase" if not reupload:
            return StaircaseEncoding(n_qubits), Circuit(n_qubits, 0, ())
        case "staircase":
            loader = StaircaseEncoding(n_qubits).loader  # its weight i becomes input i
            gates = tuple(
                Gate(gate.name, gate.qubits, formula=tuple(f"x{index}" for index, _ in gate.terms))
                for gate in loader.gates
            )
            feature_map = Circuit(n_qubits, 0, gates, n_inputs=loader.n_weights)
        case "angle":
            gates = tuple(Gate("ry", (qubit,), formula=(f"x{qubit}",)) for qubit in range(n_qubits))
            feature_map = Circuit(n_qubits, 0, gates, n_inputs=n_qubits)
        case _:
            feature_map = _validate_qubit_count("encoding", _parse_feature_map(encoding), n_qubits)
    return ZeroStateEncoding(n_qubits, feature_map.n_inputs), feature_map


def _parse_feature_map(encoding: Any) -> Circuit:
    if is_instance(encoding, "qiskit", "QuantumCircuit"):
        encoding = circuit_to_dict(convert_qiskit_circuit(encoding, encoding.parameters, []))
    if not isinstance(encoding, Mapping):
        raise InputError(
            f"encoding must be one of {', '.join(ENCODINGS)}, or a Qiskit feature map or its dict; "
            f"got {encoding!r}."
        )
    circuit = circuit_from_dict(encoding)
    if not any(gate.depends_on("x") for gate in circuit.gates):
        raise InputError("encoding has no gate whose angle takes an input.")
    return circuit


def _validate_qubit_count(name: str, circuit: Circuit, n_qubits: int) -> Circuit:
    if circuit.n_qubits != n_qubits:
        raise InputError(
            f"The {name} has {circuit.n_qubits} qubits, but n_qubits is {n_qubits}. "
            f"Set n_qubits={circuit.n_qubits}."
        )
    return circuit
