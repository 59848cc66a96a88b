"""`Circuit`: an immutable gate list in the basis rx, ry, rz, h, x, z, cx and cz.

Built-in ansatzes and imported Qiskit and PennyLane circuits are all converted to it, and every backend,
drawing and export reads it.

A `Formula` is a postfix tuple of constants, inputs "x0", "x1", …, weights "w0", "w1", … and operators:
`("x0", "w2", "mul")` is `x[0] * w[2]`. A *feature map* is the gates whose angles depend on inputs.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from qhar.circuits.ir.formula import Formula, evaluate_formula, is_operand, list_variables

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

MAX_QUBITS = 20
MAX_GATES = 100_000

PAULI_MATRICES = {
    "x": np.array([[0, 1], [1, 0]], dtype=complex),
    "y": np.array([[0, -1j], [1j, 0]]),
    "z": np.array([[1, 0], [0, -1]], dtype=complex),
}
# The rotation with generator G is exp(θ G / 2) = cos(θ/2) + G sin(θ/2).
ROTATION_GENERATORS = {f"r{axis}": -1j * pauli for axis, pauli in PAULI_MATRICES.items()}
CONSTANT_GATE_MATRICES = {
    "h": (PAULI_MATRICES["x"] + PAULI_MATRICES["z"]) / np.sqrt(2),
    "x": PAULI_MATRICES["x"],
    "z": PAULI_MATRICES["z"],
}
TWO_QUBIT_GATES = ("cx", "cz")
GATE_NAMES = (*ROTATION_GENERATORS, *CONSTANT_GATE_MATRICES, *TWO_QUBIT_GATES)


class Gate(NamedTuple):
    """One gate. A rotation's angle is `formula` if that is set, else `offset + Σ factor * weights[index]`.

    Attributes:
        name: One of `GATE_NAMES`, which are Qiskit's names.
        qubits: Qubit indices, with the control first.
        terms: The `(index, factor)` pairs of an angle that is affine in the weights.
        offset: The constant term of that angle, in radians.
        formula: Any other angle, as a postfix expression of inputs and weights.
    """

    name: str
    qubits: tuple[int, ...]
    terms: tuple[tuple[int, float], ...] = ()
    offset: float = 0.0
    formula: Formula = ()

    @property
    def angle(self) -> Formula:
        """The angle in radians as a formula, however it was given; empty if the gate is constant."""
        if not self.terms:
            return self.formula
        tokens: list[str | float] = []
        for term_index, (weight_index, factor) in enumerate(self.terms):
            tokens += [f"w{weight_index}"] if factor == 1 else [f"w{weight_index}", factor, "mul"]
            if term_index:
                tokens.append("add")
        return (*tokens, self.offset, "add") if self.offset else tuple(tokens)

    @property
    def is_real(self) -> bool:
        """Whether the gate's matrix is real for every angle."""
        return self.name not in ("rx", "rz")

    def depends_on(self, prefix: str) -> bool:
        """Return whether the angle depends on an input (`prefix="x"`) or on a weight (`prefix="w"`)."""
        return prefix in dict(list_variables(self.angle))

    def shift_weight_indices(self, shift: int) -> Self:
        """Return the same gate with `shift` added to every weight index."""
        renamed = {f"w{i}": f"w{i + shift}" for prefix, i in list_variables(self.formula) if prefix == "w"}
        return self._replace(
            terms=tuple((index + shift, factor) for index, factor in self.terms),
            formula=tuple(renamed.get(str(token), token) for token in self.formula),
        )

    def to_matrix(self) -> np.ndarray:
        """Return the (2, 2) unitary of a constant single-qubit gate."""
        if self.name in CONSTANT_GATE_MATRICES:
            return CONSTANT_GATE_MATRICES[self.name]
        return np.cos(self.offset / 2) * np.eye(2) + np.sin(self.offset / 2) * ROTATION_GENERATORS[self.name]


@dataclass(frozen=True)
class Circuit:
    """A parameterised circuit. Qubit 0 is the least significant bit of the amplitude index, as in Qiskit.

    Backends receive no weights, only *angles*: one for each rotation that depends on a weight or an input.
    Every angle thus belongs to a single Pauli rotation, as the parameter-shift rule requires.

    Attributes:
        n_qubits: The number of qubits.
        n_weights: The number of trainable weights that the gates can refer to.
        gates: The gates, in order of application.
        n_inputs: The number of input features that the gates can refer to; 0 without a feature map.
    """

    n_qubits: int
    n_weights: int
    gates: tuple[Gate, ...]
    n_inputs: int = 0

    @classmethod
    def from_instructions(cls, n_qubits: int, instructions: Iterable[tuple[Any, ...]]) -> Self:
        """Build a circuit from `(name, *qubits)` tuples, giving each rotation a weight of its own."""
        gates, n_weights = [], 0
        for name, *qubits in instructions:
            gates.append(
                Gate(name, tuple(qubits), ((n_weights, 1.0),) if name in ROTATION_GENERATORS else ())
            )
            n_weights += name in ROTATION_GENERATORS
        return cls(n_qubits, n_weights, tuple(gates))

    @cached_property
    def rotations(self) -> tuple[Gate, ...]:
        """The parameterised gates: those whose angle depends on a weight or an input."""
        return tuple(gate for gate in self.gates if gate.angle)

    @cached_property
    def is_real(self) -> bool:
        """Whether real amplitudes stay real, so that every ⟨Y⟩ is exactly zero."""
        return all(gate.is_real for gate in self.gates)

    def compute_angles(self, weights: Any, inputs: Any = ()) -> list[Any]:
        """Evaluate the angle of each of `rotations`.

        Args:
            weights: `n_weights` numbers, tensors or Qiskit parameters.
            inputs: `n_inputs` values of the same kinds.

        Returns:
            One angle per rotation, in radians.
        """
        values = {f"w{index}": weight for index, weight in enumerate(weights)}
        values |= {f"x{index}": value for index, value in enumerate(inputs)}
        return [
            evaluate_formula(formula, (values.get(str(t), t) for t in formula if is_operand(t)))
            for formula in (gate.angle for gate in self.rotations)
        ]

    def bind(self, angles: Iterable[Any]) -> Iterator[tuple[str, tuple[Any, ...], tuple[int, ...]]]:
        """Pair the gates with their angles.

        Args:
            angles: One value per entry of `rotations`, in radians, of any type.

        Yields:
            `(name, arguments, qubits)` for each gate. `arguments` is `(angle,)` for a rotation, else `()`.
        """
        remaining_angles = iter(angles)
        for gate in self.gates:
            if gate.name in ROTATION_GENERATORS:
                yield gate.name, (next(remaining_angles) if gate.angle else gate.offset,), gate.qubits
            else:
                yield gate.name, (), gate.qubits

    def to_qiskit(self, angles: Iterable[Any]) -> QuantumCircuit:
        """Convert to Qiskit.

        Args:
            angles: One number (in radians) or Qiskit parameter per entry of `rotations`.

        Returns:
            A circuit on `n_qubits` qubits, with no measurements.
        """
        from qiskit import QuantumCircuit

        circuit = QuantumCircuit(self.n_qubits)
        for name, arguments, qubits in self.bind(angles):
            getattr(circuit, name)(*arguments, *qubits)
        return circuit
