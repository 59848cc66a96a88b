"""Measurement grouping, and the conversion of measured probabilities into expectation values.

Pauli strings that commute qubit-wise are measured by one circuit, in one *basis*: an axis for each qubit. A
string's expectation value is then the mean *parity*, the product of the ±1 outcomes on its qubits, and each
output of the layer is a weighted sum of parities.

A *Pauli string* such as "ZIX" gives each qubit an axis, or I to ignore it; its last character is qubit 0.
Strings commute qubit-wise if no qubit has two different axes. If `circuit.is_real` (all gate matrices are
real), a string with an odd number of Y has expectation value zero.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from qhar.circuits.ir.circuit import Circuit, Gate
from qhar.circuits.ir.observables import (
    expand_observables,
    get_pauli_terms,
    infer_qubit_count,
    serialize_observables,
)
from qhar.circuits.validation import check_available_memory
from qhar.errors import InputError

if TYPE_CHECKING:
    from qiskit.quantum_info import SparsePauliOp

# The RZ angle and then the RY angle that rotate each axis onto Z, the computational basis.
BASIS_ROTATIONS = {"X": (0.0, -np.pi / 2), "Y": (-np.pi / 2, -np.pi / 2), "Z": (0.0, 0.0)}
BASIS_ROTATION_MATRICES = {
    axis: Gate("ry", (0,), offset=ry_angle).to_matrix() @ Gate("rz", (0,), offset=rz_angle).to_matrix()
    for axis, (rz_angle, ry_angle) in BASIS_ROTATIONS.items()
}


class Readout:
    """The measurements that give the expectation values of `observables` after `circuit`.

    Args:
        observables: The `observables` argument of `QuantumLayer`.
        circuit: The gates before the measurement.

    Attributes:
        n_qubits: The number of qubits.
        serialized: `observables` in JSON form: a name, or a list.
        observables: For each output, a Pauli string or a {string: coefficient} sum.
        pauli_sums: Each output's {string: coefficient}, without strings that are always zero on `circuit`.
        bases: One string per measurement circuit, whose character q is the axis of qubit q.
        parity_masks: int64 (n_parities,). Bit q is set if qubit q is in the parity.
        coefficients: float64 (n_outputs, n_bases, n_parities), the weight of each parity in each output.
        constants: float64 (n_outputs,), the coefficient of the identity in each output.
        is_real: Whether the state stays real through `circuit` and every basis rotation.

    Raises:
        InputError: If the observables are malformed, have another number of qubits, or are all constant.
    """

    def __init__(self, observables: Any, circuit: Circuit) -> None:
        self.n_qubits = n_qubits = circuit.n_qubits
        self.serialized = serialize_observables(observables)
        self.observables = expand_observables(self.serialized, n_qubits, circuit.is_real)
        if (length := infer_qubit_count(self.observables)) != n_qubits:
            raise InputError(
                f"The Pauli strings in observables have length {length}, but n_qubits={n_qubits}."
            )
        self.pauli_sums = [
            {label: value for label, value in terms.items() if not (circuit.is_real and label.count("Y") % 2)}
            for terms in map(get_pauli_terms, self.observables)
        ]
        self.constants = np.array([terms.get("I" * n_qubits, 0.0) for terms in self.pauli_sums])
        labels = dict.fromkeys(label for terms in self.pauli_sums for label in terms if set(label) != {"I"})
        if not labels:
            raise InputError(
                "None of these observables depends on the state. Without RX or RZ gates the state is real, "
                "and a Pauli string with an odd number of Y has expectation value zero."
            )
        self.bases, basis_indices = _group_qubit_wise_commuting(labels, n_qubits)
        self.is_real = circuit.is_real and "Y" not in "".join(self.bases)
        mask_indices = {mask: index for index, mask in enumerate(dict.fromkeys(map(get_qubit_mask, labels)))}
        self.parity_masks = np.array(list(mask_indices), dtype=np.int64)
        shape = n_outputs, n_bases, n_parities = len(self.pauli_sums), len(self.bases), len(mask_indices)
        check_available_memory(
            "Measuring these observables", 16 * n_parities * (n_outputs * n_bases + 2**n_qubits)
        )
        self.coefficients = np.zeros(shape)
        for output, terms in enumerate(self.pauli_sums):
            for label in terms.keys() & labels.keys():
                parity = mask_indices[get_qubit_mask(label)]
                self.coefficients[output, basis_indices[label], parity] = terms[label]

    @property
    def informative(self) -> np.ndarray:
        """A bool mask (n_outputs,) that is False for each output that is the same in every state."""
        return np.count_nonzero(self.coefficients, axis=(1, 2)) > 0

    def to_qiskit(self) -> list[SparsePauliOp]:
        """Return the observable of each output as a Qiskit `SparsePauliOp`."""
        from qiskit.quantum_info import SparsePauliOp

        return [SparsePauliOp.from_list(terms.items()) for terms in map(get_pauli_terms, self.observables)]

    def combine_parities(self, parities: np.ndarray) -> np.ndarray:
        """Return the outputs (batch, n_outputs) for mean `parities` (batch, n_bases, n_parities)."""
        return np.tensordot(parities, self.coefficients, axes=([1, 2], [1, 2])) + self.constants

    def compute_outputs(
        self, probabilities: np.ndarray, shots: int | None, rng: np.random.Generator
    ) -> np.ndarray:
        """Compute the expectation values from the outcome distribution in each basis.

        Args:
            probabilities: (batch, n_bases, 2^n), not necessarily normalised.
            shots: Samples per basis, or None for exact values. Whole bit strings are sampled, so the shot
                noise of different qubits is correlated as it is on a device.
            rng: The generator for sampling.

        Returns:
            float64 (batch, n_outputs).

        Raises:
            InputError: If `shots` is set and a probability is NaN.
        """
        frequencies = probabilities / probabilities.sum(axis=-1, keepdims=True, dtype=np.float64)
        if shots is not None:
            if np.isnan(frequencies).any():
                raise InputError("The circuit's weights contain NaN or infinity.")
            frequencies = rng.multinomial(shots, frequencies) / shots
        signs = compute_parity_signs(self.parity_masks, self.n_qubits)
        return self.combine_parities(np.tensordot(frequencies, signs, axes=(2, 1)))


def get_qubit_mask(label: str, axes: str = "XYZ") -> int:
    """Return the bit mask of the qubits on which the Pauli string `label` has one of `axes`."""
    return sum(1 << qubit for qubit, axis in enumerate(reversed(label)) if axis in axes)


def compute_parity_signs(masks: Any, n_qubits: int) -> np.ndarray:
    """Return the ±1 parity of each of `masks` in each computational basis state, as int8 (n_masks, 2^n)."""
    masked_bits = np.asarray(masks, dtype=np.int32)[:, None] & np.arange(2**n_qubits, dtype=np.int32)
    return 1 - 2 * (np.bitwise_count(masked_bits) & 1).astype(np.int8)


def _group_qubit_wise_commuting(labels: Iterable[str], n_qubits: int) -> tuple[list[str], dict[str, int]]:
    """Return the bases and each Pauli string's basis index, by first fit in order of decreasing weight."""
    groups: list[dict[int, str]] = [{}]
    basis_indices = {}
    for label in sorted(labels, key=lambda label: label.count("I")):
        axes = {qubit: axis for qubit, axis in enumerate(reversed(label)) if axis != "I"}
        compatible_indices = (
            index
            for index, group in enumerate(groups)
            if all(group.get(qubit, axis) == axis for qubit, axis in axes.items())
        )
        basis_indices[label] = index = next(compatible_indices, len(groups))
        if index == len(groups):
            groups.append({})
        groups[index] |= axes
    return ["".join(group.get(qubit, "Z") for qubit in range(n_qubits)) for group in groups], basis_indices
