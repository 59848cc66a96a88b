"""As-soon-as-possible scheduling of a circuit into moments, for gate fusion.

A *moment* has two stages. In the first, all single-qubit gates on a group of up to four adjacent qubits are
fused into one small matrix, a *block*. In the second, all CX and CZ gates are fused into one signed
permutation of the amplitudes.

A rotation whose angle depends on an input differs from row to row, so it cannot be in a block. It is
rewritten as an RZ between two constant rotations. RZ is diagonal, so it joins the second stage, which is then
a phase-polynomial circuit: a permutation of the amplitudes and a phase on each.

`gate.angle` is a formula of the inputs "x" and the weights "w", which `gate.depends_on` tests for. It is
empty for a constant gate, whose rotation angle is `gate.offset`. The parity of some qubits is the XOR of
their bits.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from qhar.circuits.ir.circuit import TWO_QUBIT_GATES, Circuit, Gate

MAX_BLOCK_QUBITS = 4

type IndexedGate = tuple[Gate, int]  # with the index of its angle, which is unused if the gate is constant


class Block(NamedTuple):
    """A fused matrix on adjacent qubits. It acts on axis 1 of the state viewed as (outer_size, size, -1).

    Attributes:
        qubits: The qubits that it acts on.
        outer_size: The dimension of the qubits above `qubits`.
        size: The dimension of the matrix, `2 ** len(qubits)`.
        offset: The index of its first entry in the flat buffer that holds all blocks' matrices.
        is_parameterized: Whether any of its gates depends on a weight.
        is_real: Whether all its gates are real.
    """

    qubits: range
    outer_size: int
    size: int
    offset: int
    is_parameterized: bool
    is_real: bool


class Moment(NamedTuple):
    """One layer of the schedule.

    Attributes:
        single_qubit_gates: The gates of the first stage, by qubit, in order.
        blocks: The blocks that those gates are fused into.
        phase_polynomial: The gates of the second stage: CX, CZ and input-dependent RZ.
    """

    single_qubit_gates: dict[int, list[IndexedGate]]
    blocks: list[Block]
    phase_polynomial: list[IndexedGate]


def schedule_moments(circuit: Circuit) -> list[Moment]:
    """Assign each gate to the earliest moment that preserves the order of the gates on its qubits.

    The first moment has a block for every group of qubits; later ones only for groups that have gates.
    """
    n_qubits = circuit.n_qubits
    moments_by_index: defaultdict[int, Moment] = defaultdict(lambda: Moment({}, [], []))
    qubit_stages = [0] * n_qubits  # 2m in the first stage of moment m, and 2m + 1 in its second
    for gate, angle_index in _rewrite_input_rotations(circuit):
        stage = max(qubit_stages[qubit] for qubit in gate.qubits)
        if gate.name in TWO_QUBIT_GATES or gate.depends_on("x"):
            stage |= 1
            moments_by_index[stage // 2].phase_polynomial.append((gate, angle_index))
        else:
            stage += stage % 2
            moments_by_index[stage // 2].single_qubit_gates.setdefault(gate.qubits[0], []).append(
                (gate, angle_index)
            )
        for qubit in gate.qubits:
            qubit_stages[qubit] = stage

    moments = [moments_by_index[index] for index in range(max(qubit_stages) // 2 + 1)]
    # Inputs make most blocks complex. Smaller blocks then save more arithmetic than their extra calls cost.
    max_qubits = (
        MAX_BLOCK_QUBITS - 1 if circuit.n_inputs and n_qubits > MAX_BLOCK_QUBITS else MAX_BLOCK_QUBITS
    )
    groups = [
        range(group[0], group[-1] + 1)
        for group in np.array_split(np.arange(n_qubits), -(-n_qubits // max_qubits))
    ]
    offset = 0
    for moment in moments:
        for qubits in groups:
            gates = [gate for qubit in qubits for gate, _ in moment.single_qubit_gates.get(qubit, ())]
            if gates or moment is moments[0]:
                block = Block(
                    qubits,
                    outer_size=2 ** (n_qubits - qubits.stop),
                    size=2 ** len(qubits),
                    offset=offset,
                    is_parameterized=any(gate.angle for gate in gates),
                    is_real=all(gate.is_real for gate in gates),
                )
                moment.blocks.append(block)
                offset += block.size**2
    return moments


def compute_signed_permutation(gates: Iterable[Gate], n_qubits: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `order` and `signs` (2^n,) such that `state[order] * signs` applies the CX and CZ in `gates`."""
    indices = np.arange(2**n_qubits)
    order, signs = indices, np.ones(len(indices))
    for gate in gates:
        control, target = gate.qubits[0], gate.qubits[-1]
        if gate.name == "cx":
            sources = indices ^ (indices >> control & 1) << target
            order, signs = order[sources], signs[sources]
        elif gate.name == "cz":
            signs = np.where(indices >> control & indices >> target & 1, -signs, signs)
    return order, signs


def compute_phase_masks(phase_polynomial: Iterable[IndexedGate], n_qubits: int) -> dict[int, int]:
    """Map each RZ's angle index to the bit mask of the qubits whose parity, before any CX, the RZ acts on."""
    qubit_masks, phase_masks = [1 << qubit for qubit in range(n_qubits)], {}
    for gate, angle_index in phase_polynomial:
        if gate.name == "cx":
            qubit_masks[gate.qubits[1]] ^= qubit_masks[gate.qubits[0]]
        elif gate.name == "rz":
            phase_masks[angle_index] = qubit_masks[gate.qubits[0]]
    return phase_masks


def _rewrite_input_rotations(circuit: Circuit) -> Iterator[IndexedGate]:
    """Yield the gates, with each input-dependent RX or RY as an RZ conjugated by a change of basis."""
    angle_index = 0
    for gate in circuit.gates:
        if gate.name != "rz" and gate.depends_on("x"):
            name, offset = ("ry", -np.pi / 2) if gate.name == "rx" else ("rx", np.pi / 2)
            yield Gate(name, gate.qubits, offset=offset), angle_index
            yield gate._replace(name="rz"), angle_index
            yield Gate(name, gate.qubits, offset=-offset), angle_index
        else:
            yield gate, angle_index
        angle_index += bool(gate.angle)
