"""Conversion of a PennyLane QNode to a `Circuit` and its observables, by symbolic tracing.

The QNode is called on arrays of Qiskit parameters. The operations on its tape are copied to a Qiskit circuit,
which is then imported like any other.

A `Circuit` is qhar's gate list, whose angles are formulas of the inputs "x" and the weights "w". A QNode is
PennyLane's circuit function, a *tape* is the list of operations that one call records, and a *wire* is a
qubit.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pennylane as qml
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qhar.circuits.interop.qiskit_import import convert_qiskit_circuit
from qhar.circuits.ir.circuit import MAX_GATES, MAX_QUBITS, Circuit
from qhar.circuits.ir.observables import Observable
from qhar.circuits.validation import validate_integer
from qhar.errors import InputError

# Any other operation is decomposed until it consists of these, or is constant and so has a matrix.
QISKIT_GATE_NAMES = {
    "RX": "rx",
    "RY": "ry",
    "RZ": "rz",
    "PhaseShift": "p",
    "CRX": "crx",
    "CRY": "cry",
    "CRZ": "crz",
    "Hadamard": "h",
    "PauliX": "x",
    "PauliZ": "z",
    "CNOT": "cx",
    "CZ": "cz",
    "Toffoli": "ccx",
}


class SymbolicArray(np.ndarray):
    """An object array of Qiskit parameters. Indexing returns such an array too, as PennyLane requires."""

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(super().__getitem__(index), dtype=object).view(SymbolicArray)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Dispatch a torch function that the QNode calls to its NumPy equivalent."""
        operands = [value.detach().numpy() if hasattr(value, "detach") else value for value in args]
        numpy_names = {"mul": "multiply", "sub": "subtract", "div": "divide"}
        return getattr(np, numpy_names.get(function.__name__, function.__name__))(*operands, **kwargs or {})


def convert_qnode(
    qnode: Any, n_inputs: int, weight_shapes: Mapping[str, Any]
) -> tuple[Circuit, list[Observable]]:
    """Return the gates and the observables of `qnode(row, **weights)`, for a row of `n_inputs` values.

    If the QNode starts with an amplitude embedding of the row, the circuit omits it and has no inputs.
    """
    if not isinstance(qnode, qml.QNode):
        raise InputError(f"qnode must be a PennyLane QNode; got a {type(qnode).__name__}.")
    inputs = _create_symbols("x", [validate_integer("n_inputs", n_inputs, 1, 2**MAX_QUBITS)])
    if not isinstance(weight_shapes, Mapping):
        raise InputError(
            f'weight_shapes must be a dict such as {{"weights": (2, 4)}}; got {weight_shapes!r}.'
        )
    symbols = {
        name: _create_symbols(f"w.{name}", _validate_shape(name, shape))
        for name, shape in weight_shapes.items()
    }
    weights = [parameter for array in symbols.values() for parameter in array.flat]

    embedding_tapes = _trace_amplitude_embedding(qnode, n_inputs, symbols)
    tape = embedding_tapes[0] if embedding_tapes else _trace_qnode(qnode, inputs, symbols)
    wires = list(qnode.device.wires or sorted(tape.wires, key=lambda wire: (len(str(wire)), str(wire))))
    if embedding_tapes:
        # The embedding's first wire is the most significant bit of the amplitude index.
        embedded_wires = list(tape.operations[0].wires)
        wires = embedded_wires[::-1] + [wire for wire in wires if wire not in embedded_wires]
        circuit, other_circuit = (
            convert_qiskit_circuit(_convert_operations(traced.operations[1:], wires), [], weights)
            for traced in embedding_tapes
        )
        if circuit != other_circuit:
            raise InputError("A QNode that embeds its inputs as amplitudes cannot use them in angles too.")
    else:
        circuit = convert_qiskit_circuit(
            _convert_operations(tape.operations, wires), inputs.tolist(), weights
        )
        if not any(gate.depends_on("x") for gate in circuit.gates):
            raise InputError("The QNode uses its first argument, the row of inputs, in no gate.")
    return circuit, [_convert_measurement(measurement, wires) for measurement in tape.measurements]


def _validate_shape(name: str, shape: Any) -> list[int]:
    sizes = shape if np.iterable(shape) else [] if shape == 1 else [shape]  # as in TorchLayer, 1 is a scalar
    return [validate_integer(f"A size in weight_shapes[{name!r}]", size, 1, MAX_GATES) for size in sizes]


def _create_symbols(name: str, shape: list[int]) -> SymbolicArray:
    parameters = list(ParameterVector(name, math.prod(shape)))
    return np.array(parameters, dtype=object).reshape(shape).view(SymbolicArray)


def _trace_qnode(qnode: Any, row: np.ndarray, weights: Mapping[str, SymbolicArray]) -> Any:
    """Return the tape that `qnode(row, **weights)` records, without executing it."""
    try:
        return qml.workflow.construct_tape(qnode, level="user")(row, **weights)
    except Exception as error:  # raised by the user's function
        raise InputError(
            f"The QNode cannot be traced as qnode(row, {', '.join(f'{n}=...' for n in weights)}): "
            f"{error}. Check n_inputs and weight_shapes, and that it does not branch on inputs or weights."
        ) from error


def _trace_amplitude_embedding(qnode: Any, n_inputs: int, weights: Mapping[str, SymbolicArray]) -> list[Any]:
    """Return the tapes of two random numeric rows if `qnode` first embeds them as amplitudes, else []."""
    tapes = []
    for row in np.random.default_rng(0).uniform(0.1, 1, (2, n_inputs)):
        row /= np.linalg.norm(row)
        try:
            tapes.append(_trace_qnode(qnode, row, weights))
        except InputError:  # the symbolic trace that follows either succeeds or reports the error
            return []
        if not isinstance(next(iter(tapes[-1].operations), None), qml.StatePrep):
            return []
        state = np.trim_zeros(np.ravel(tapes[-1].operations[0].data[0]), "b")
        if len(state) != n_inputs or not np.allclose(state, row):
            return []
    return tapes


def _convert_operations(operations: Any, wires: list[Any]) -> QuantumCircuit:
    """Return PennyLane `operations` as a Qiskit circuit whose qubit q is `wires[q]`."""
    circuit = QuantumCircuit(len(wires))
    for operation in operations:
        if unknown_wires := [wire for wire in operation.wires if wire not in wires]:
            raise InputError(
                f"{operation.name} acts on wire {unknown_wires[0]!r}, which is not on the device."
            )
        try:
            _append_operation(circuit, operation, wires)
        except InputError:
            raise
        except Exception as error:  # raised by a decomposition that needs numeric parameters
            raise InputError(
                f"{operation.name} cannot be decomposed into standard unitary gates: {error}"
            ) from error
    return circuit


def _append_operation(circuit: QuantumCircuit, operation: Any, wires: list[Any]) -> None:
    qubits = [wires.index(wire) for wire in operation.wires]
    if operation.name in QISKIT_GATE_NAMES:
        getattr(circuit, QISKIT_GATE_NAMES[operation.name])(*map(_unwrap_scalar, operation.data), *qubits)
    elif operation.name == "GlobalPhase":
        circuit.global_phase -= _unwrap_scalar(operation.data[0])  # a control makes it a relative phase
    elif isinstance(operation, qml.ops.Controlled) and operation.data:
        base = _convert_operations([operation.base], list(operation.base.wires)).to_gate()
        state = sum(int(value) << bit for bit, value in enumerate(operation.control_values))
        circuit.append(base.control(len(operation.control_wires), ctrl_state=state, annotated=True), qubits)
    elif isinstance(operation, qml.ops.Adjoint):
        circuit.compose(_convert_operations([operation.base], wires).inverse(), inplace=True)
    elif operation.name == "QubitUnitary" or (operation.has_matrix and not operation.has_decomposition):
        circuit.unitary(operation.matrix(), qubits[::-1])
    elif operation.has_decomposition:
        circuit.compose(_convert_operations(operation.decomposition(), wires), inplace=True)
    else:
        raise InputError(f"The circuit must contain only unitary gates; remove its {operation.name}.")


def _unwrap_scalar(value: Any) -> Any:
    while hasattr(value, "item"):
        value = value.item()
    return value


def _convert_measurement(measurement: Any, wires: list[Any]) -> Observable:
    """Return the observable of a `qml.expval` measurement as {Pauli string: coefficient}."""
    if not isinstance(measurement, qml.measurements.ExpectationMP) or (operator := measurement.obs) is None:
        raise InputError(f"The QNode must return qml.expval of observables; got {measurement}.")
    if any(np.asarray(value).dtype == object for value in operator.data) or set(operator.wires) - set(wires):
        raise InputError(f"An observable must be constant and act on the device's wires; got {operator}.")
    terms = operator.pauli_rep or qml.pauli_decompose(
        qml.matrix(operator), wire_order=operator.wires, pauli=True
    )
    if any(abs(complex(coefficient).imag) > 1e-9 for coefficient in terms.values()):
        raise InputError(f"An observable must be Hermitian; got {operator}.")
    return {
        "".join(word[wire] for wire in reversed(wires)): complex(coefficient).real
        for word, coefficient in terms.items()
    }
