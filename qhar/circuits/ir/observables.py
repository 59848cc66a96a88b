"""The `observables` argument of `QuantumLayer`: its validation, its JSON form, and the named sets.

An observable defines one output, its expectation value. A *Pauli string* such as "ZIX" gives each qubit an
axis X, Y or Z, or I to ignore it. "singles" is every axis of every qubit, and "pairs" adds XX, YY and ZZ on
every pair of qubits. A circuit `is_real` if all its gate matrices are.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

from qhar.circuits.validation import is_instance, validate_finite
from qhar.errors import InputError

OBSERVABLES = ("singles", "pairs")

# A Pauli string, whose last character is qubit 0, or a weighted sum of them as {string: coefficient}.
type Observable = str | dict[str, float]


def serialize_observables(observables: Any) -> str | list[Observable]:
    """Validate `observables`, and return a name in `OBSERVABLES` or a list with one entry per output."""
    if isinstance(observables, str) and observables in OBSERVABLES:
        return observables
    is_list = isinstance(observables, list | tuple) or is_instance(
        observables, "qiskit.quantum_info", "PauliList"
    )
    serialized = [_serialize_observable(item) for item in (observables if is_list else [observables])]
    if not serialized:
        raise InputError(f"observables must hold at least one Pauli string or sum; got {observables!r}.")
    if len(lengths := {len(label) for item in serialized for label in get_pauli_terms(item)}) > 1:
        raise InputError(
            f"Every Pauli string in observables must have length n_qubits; got lengths {sorted(lengths)}."
        )
    return serialized


def expand_observables(observables: str | list[Observable], n_qubits: int, is_real: bool) -> list[Observable]:
    """Expand "singles" or "pairs" into one Pauli string per output; return a list unchanged.

    If the circuit `is_real`, "pairs" omits YY, which would need a third measurement basis.
    """
    if not isinstance(observables, str):
        return observables
    products = [(axis, {qubit}) for axis in "XYZ" for qubit in range(n_qubits)]
    if observables == "pairs":
        products += [
            (axis, set(pair))
            for axis in ("XZ" if is_real else "XYZ")
            for pair in combinations(range(n_qubits), 2)
        ]
    return [
        "".join(axis if qubit in support else "I" for qubit in reversed(range(n_qubits)))
        for axis, support in products
    ]


def infer_qubit_count(observables: list[Observable]) -> int:
    """Return the length of the Pauli strings in `observables`."""
    return len(next(iter(get_pauli_terms(observables[0]))))


def get_pauli_terms(observable: Observable) -> dict[str, float]:
    """Return `observable` as {Pauli string: coefficient}."""
    return {observable: 1.0} if isinstance(observable, str) else observable


def _serialize_observable(observable: Any) -> Observable:
    if any(is_instance(observable, "qiskit.quantum_info", name) for name in ("Pauli", "SparsePauliOp")):
        observable = _convert_qiskit_operator(observable)
    if isinstance(observable, Mapping) and observable:
        terms = {
            _validate_pauli_string(label): validate_finite("A coefficient in observables", coefficient)
            for label, coefficient in observable.items()
        }
        return next(iter(terms)) if list(terms.values()) == [1] else terms
    return _validate_pauli_string(observable)


def _convert_qiskit_operator(observable: Any) -> dict[str, float]:
    from qiskit.quantum_info import SparsePauliOp

    if (operator := SparsePauliOp(observable)).parameters:
        raise InputError(f"Coefficients in observables must be numbers, not parameters; got {operator}.")
    terms = [(label, complex(coefficient)) for label, coefficient in operator.simplify(0, 0).to_list()]
    if any(abs(coefficient.imag) > 1e-9 * abs(coefficient) + 1e-12 for _, coefficient in terms):
        raise InputError(f"An observable must be Hermitian, with real coefficients; got {terms}.")
    return {label: coefficient.real for label, coefficient in terms}


def _validate_pauli_string(label: Any) -> str:
    if not isinstance(label, str) or not label or set(label) - set("IXYZ"):
        raise InputError(
            f"observables must be {' or '.join(OBSERVABLES)}, or a list of Pauli strings such as 'ZZII' and "
            f"of their sums, as SparsePauliOp or as {{string: coefficient}}; got {label!r}."
        )
    return str(label)
