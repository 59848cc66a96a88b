"""Conversion of a Qiskit circuit to a `Circuit`, by transpiling it to the basis gates of every backend.

A `Circuit` is qhar's list of `Gate` tuples. A gate's angle is either `offset` plus the sum of `factor *
weight[index]` over its `terms`, or a `formula`: a postfix token tuple over the inputs "x0", "x1", … and the
weights "w0", "w1", ….
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from qhar.circuits.ir.circuit import GATE_NAMES, MAX_QUBITS, Circuit, Gate
from qhar.circuits.ir.formula import convert_expression, list_variables
from qhar.circuits.validation import validate_integer
from qhar.errors import InputError

if TYPE_CHECKING:
    from qiskit import QuantumCircuit


def convert_qiskit_circuit(circuit: QuantumCircuit, inputs: Sequence[Any], weights: Sequence[Any]) -> Circuit:
    """Return the unitary of `circuit`, up to a global phase.

    Each parameter of `circuit` must be in `inputs` or in `weights`, whose order gives its variable index.
    """
    from qiskit.exceptions import QiskitError
    from qiskit.transpiler import generate_preset_pass_manager

    validate_integer("The circuit's number of qubits", circuit.num_qubits, 2, MAX_QUBITS)
    # The encoding may already have prepared a state, so synthesis must not use idle qubits as clean ancillas.
    pass_manager = generate_preset_pass_manager(0, basis_gates=list(GATE_NAMES), qubits_initially_zero=False)
    try:
        transpiled = pass_manager.run(circuit)
    except QiskitError as error:
        raise InputError(f"The circuit cannot be decomposed into standard unitary gates: {error}") from error
    variable_names = {parameter: f"x{index}" for index, parameter in enumerate(inputs)}
    variable_names |= {parameter: f"w{index}" for index, parameter in enumerate(weights)}
    gates = []
    for instruction in transpiled.data:
        if instruction.name in GATE_NAMES:
            gate = Gate(instruction.name, tuple(transpiled.find_bit(q).index for q in instruction.qubits))
            gates.append(
                _bind_angle(gate, instruction.params[0], variable_names) if instruction.params else gate
            )
        elif instruction.name != "barrier":
            raise InputError(
                f"The circuit must contain only unitary gates; remove its {instruction.name!r} instructions."
            )
    return Circuit(circuit.num_qubits, len(weights), tuple(gates), len(inputs))


def _bind_angle(gate: Gate, angle: Any, variable_names: Mapping[Any, str]) -> Gate:
    """Return `gate` with `angle` as a constant, else as an affine function of weights, else as a formula."""
    if not (parameters := list(getattr(angle, "parameters", ()))):
        return gate._replace(offset=float(angle))
    if all(variable_names[parameter].startswith("w") for parameter in parameters):
        with suppress(TypeError, RuntimeError, ZeroDivisionError):  # raised unless the gradient is constant
            terms = sorted((int(variable_names[p][1:]), float(angle.gradient(p))) for p in parameters)
            return gate._replace(terms=tuple(terms), offset=float(angle.bind(dict.fromkeys(parameters, 0.0))))
    formula = convert_expression(angle, variable_names)
    # Qiskit still lists parameters that have cancelled out.
    return (
        gate._replace(formula=formula) if list_variables(formula) else gate._replace(offset=float(formula[0]))
    )
