"""Conversion between a `Circuit` and a dict for JSON or TOML, which model files store and users can write.

    format = 1
    n_qubits = 2
    n_weights = 1
    gates = [
        {name = "ry", qubits = [0], weights = [0], factors = [2.0], offset = 0.5},
        {name = "cx", qubits = [0, 1]},
    ]

A rotation's angle is `offset + Σ factors[k] * weight[weights[k]]`; by default factors are 1 and offset is 0.
Format 2 adds `n_inputs`, and lets a rotation have an `angle` in postfix notation instead, such as
`["x0", "w1", "mul", "sin"]`. Its tokens are numbers, inputs, weights, add, sub, mul, div, pow, sin, cos, tan,
arcsin, arccos, arctan, exp, log, abs and sign. A dict with inputs is passed as `encoding`, not as `ansatz`.
"""

from collections.abc import Mapping
from typing import Any

from qhar.circuits.ir.circuit import (
    GATE_NAMES,
    MAX_GATES,
    MAX_QUBITS,
    ROTATION_GENERATORS,
    TWO_QUBIT_GATES,
    Circuit,
    Gate,
)
from qhar.circuits.ir.formula import validate_formula
from qhar.circuits.validation import validate_choice, validate_finite, validate_integer
from qhar.errors import InputError


def circuit_to_dict(circuit: Circuit) -> dict[str, Any]:
    """Serialise `circuit` in the lowest format version that can represent it."""
    data = {"format": 1, "n_qubits": circuit.n_qubits, "n_weights": circuit.n_weights}
    if circuit.n_inputs or any(gate.formula for gate in circuit.gates):
        data |= {"format": 2, "n_inputs": circuit.n_inputs}
    return data | {"gates": [_serialize_gate(gate) for gate in circuit.gates]}


def _serialize_gate(gate: Gate) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": gate.name, "qubits": list(gate.qubits)}
    if gate.terms:
        entry["weights"], entry["factors"] = map(list, zip(*gate.terms, strict=True))
    if gate.formula:
        entry["angle"] = list(gate.formula)
    elif gate.name in ROTATION_GENERATORS:
        entry["offset"] = gate.offset
    return entry


def circuit_from_dict(data: Mapping[str, Any]) -> Circuit:
    """Deserialise untrusted `data`. Raise `InputError` that names the first invalid key or gate."""
    if data.get("format") not in (1, 2):
        raise InputError(f"A circuit must have format 1 or 2; got format {data.get('format')!r}.")
    _check_keys("A circuit", data, ("format", "n_qubits", "n_inputs", "n_weights", "gates"))
    n_qubits = validate_integer("The circuit's n_qubits", data.get("n_qubits"), 2, MAX_QUBITS)
    n_inputs = validate_integer("The circuit's n_inputs", data.get("n_inputs", 0), 0, MAX_GATES)
    n_weights = validate_integer("The circuit's n_weights", data.get("n_weights"), 0, MAX_GATES)
    entries = _get_list(data, "gates")
    validate_integer("The circuit's number of gates", len(entries), 0, MAX_GATES)
    gates = []
    for index, entry in enumerate(entries):
        try:
            gates.append(_parse_gate(entry, n_qubits, n_inputs, n_weights))
        except InputError as error:
            raise InputError(f"Gate {index} of the circuit: {error}") from None
    return Circuit(n_qubits, n_weights, tuple(gates), n_inputs)


def _parse_gate(entry: Any, n_qubits: int, n_inputs: int, n_weights: int) -> Gate:
    if not isinstance(entry, Mapping):
        raise InputError(f"expected a dict or TOML table with the keys name and qubits; got {entry!r}.")
    name = validate_choice("name", entry.get("name"), GATE_NAMES)
    angle_keys = ("angle",) if "angle" in entry else ("weights", "factors", "offset")
    _check_keys(name, entry, ("name", "qubits", *(angle_keys if name in ROTATION_GENERATORS else ())))
    qubits = tuple(validate_integer("a qubit index", q, 0, n_qubits - 1) for q in _get_list(entry, "qubits"))
    arity = 2 if name in TWO_QUBIT_GATES else 1
    if not len(qubits) == len(set(qubits)) == arity:
        raise InputError(f"{name} acts on {arity} distinct qubit(s); got qubits={list(qubits)}.")
    if "angle" in entry:
        return Gate(name, qubits, formula=validate_formula(_get_list(entry, "angle"), n_inputs, n_weights))
    weights = [validate_integer("a weight index", i, 0, n_weights - 1) for i in _get_list(entry, "weights")]
    factors = [validate_finite("a factor", f) for f in _get_list(entry, "factors")] or [1.0] * len(weights)
    if len(factors) != len(weights):
        raise InputError(f"got {len(factors)} factors for {len(weights)} weights.")
    terms = tuple(zip(weights, factors, strict=True))
    return Gate(name, qubits, terms, validate_finite("offset", entry.get("offset", 0.0)))


def _check_keys(description: str, mapping: Mapping[str, Any], allowed_keys: tuple[str, ...]) -> None:
    if unknown_keys := [key for key in mapping if key not in allowed_keys]:
        raise InputError(
            f"{description} takes only the keys {', '.join(allowed_keys)}; got {unknown_keys[0]!r}."
        )


def _get_list(mapping: Mapping[str, Any], key: str) -> list[Any]:
    if not isinstance(items := mapping.get(key, []), list | tuple):
        raise InputError(f"{key} must be a list; got {items!r}.")
    return list(items)
