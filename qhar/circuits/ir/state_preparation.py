"""Exact preparation of real states from |0…0⟩ with RY and CX gates.

A method is a pair of functions. One yields the `(name, *qubits)` instructions, which are the same for every
state, and the other computes the angle of each RY, in order. Qubit 0 is the least significant bit.

The Gray-code method suits any n qubits. It has 2^n - n - 1 CX gates, most of them between distant qubits,
which a device must route with swaps. The Schmidt method is for four qubits, and has nine CX gates between
adjacent ones.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from qhar.circuits.ir.circuit import PAULI_MATRICES, ROTATION_GENERATORS

SCHMIDT_QUBITS = 4

type Instructions = Iterator[tuple[Any, ...]]


def generate_gray_code_instructions(qubits: Sequence[int]) -> Instructions:
    """Yield a uniformly controlled RY per qubit, from the highest down, decomposed along a Gray code."""
    for target in reversed(range(len(qubits))):
        yield "ry", qubits[target]
        for index in range(1, 2 ** (len(qubits) - 1 - target)):
            yield "cx", qubits[target + (index & -index).bit_length()], qubits[target]
            yield "ry", qubits[target]


def compute_gray_code_angles(amplitudes: np.ndarray) -> np.ndarray:
    """Return the angles (batch, 2^n - 1) for `amplitudes` (batch, 2^n) of any norm."""
    angles_by_qubit = []
    while amplitudes.shape[1] > 1:
        even, odd = amplitudes[:, 0::2], amplitudes[:, 1::2]
        angles = 2 * np.arctan2(odd, even)
        if (n_angles := angles.shape[1]) > 1:
            # The Gray code's last CX is omitted, so the highest control leaves the target flipped.
            angles[:, n_angles // 2 :] = np.pi - angles[:, n_angles // 2 :]
        gray_code = np.arange(n_angles) ^ (np.arange(n_angles) >> 1)
        angles_by_qubit.append(_apply_walsh_hadamard(angles)[:, gray_code] / n_angles)
        amplitudes = np.hypot(even, odd)
    return np.hstack(angles_by_qubit[::-1])


def generate_schmidt_instructions(qubits: Sequence[int]) -> Instructions:
    """Yield the gates for Σ s_k |u_k⟩|v_k⟩, the singular value decomposition of a four-qubit state.

    They prepare s on the middle qubits, copy its index k to both pairs, and rotate the pairs by U and V.
    """
    first, second, third, fourth = qubits
    yield from generate_gray_code_instructions([second, third])
    # The qubits' bits go from (0, i, j, 0) to (i, j, i ⊕ j, j).
    yield from (("cx", second, first), ("cx", third, fourth), ("cx", second, third), ("cx", third, second))
    for low, high in ((first, second), (third, fourth)):
        rotations = ("ry", low), ("ry", high)
        yield from (*rotations, ("cx", low, high), *rotations, ("cx", low, high), *rotations)


def compute_schmidt_angles(amplitudes: np.ndarray) -> np.ndarray:
    """Return the angles (batch, 15) for `amplitudes` (batch, 16) of any norm."""
    high_vectors, coefficients, low_vectors = np.linalg.svd(amplitudes.reshape(-1, 4, 4))
    rotation_angles = []
    for matrices in (low_vectors.mT, high_vectors[:, :, [0, 1, 3, 2]]):  # i ⊕ j swaps the indices 2 and 3
        determinants = np.linalg.det(matrices)  # ±1; a reflection becomes a negative coefficient
        matrices[:, :, 0] *= determinants[:, None]
        coefficients[:, 0] *= determinants
        rotation_angles.append(_decompose_two_qubit_rotations(matrices))
    return np.hstack([compute_gray_code_angles(coefficients), *rotation_angles])


def _decompose_two_qubit_rotations(matrices: np.ndarray) -> np.ndarray:
    """Return the angles (batch, 6) of three pairs of RY around two CX that give `matrices` (batch, 4, 4).

    A rotation in four dimensions is the product of two commuting unit quaternions. Each has three Euler
    angles: the outer RYs of one qubit, and the middle RY of the other, whose axis the CX gates change.
    """
    identity, ry, x, z = np.eye(2), ROTATION_GENERATORS["ry"], PAULI_MATRICES["x"], PAULI_MATRICES["z"]
    axes = (np.kron(identity, ry), np.kron(ry, z)), (np.kron(ry, identity), np.kron(x, ry))
    low_units, high_units = (np.real([np.eye(4), i, j, i @ j]) for i, j in axes)
    # In the basis of the units' products, each matrix is the outer product of its two quaternions.
    outer_products = np.tensordot(matrices, low_units[:, None] @ high_units, axes=([1, 2], [2, 3])) / 4
    left_vectors, _, right_vectors = np.linalg.svd(outer_products)
    low, high = _compute_euler_angles(left_vectors[:, :, 0]), _compute_euler_angles(right_vectors[:, 0])
    return np.column_stack([low[0], high[0], high[1], low[1], low[2], high[2]])


def _compute_euler_angles(quaternions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return α, β and γ such that each of `quaternions` (batch, 4) is exp(iγ/2) exp(jβ/2) exp(iα/2)."""
    w, x, y, z = quaternions.T
    half_sum, half_difference = np.arctan2(x, w), np.arctan2(z, y)
    middle = 2 * np.arctan2(np.hypot(y, z), np.hypot(w, x))
    return half_sum - half_difference, middle, half_sum + half_difference


def _apply_walsh_hadamard(rows: np.ndarray) -> np.ndarray:
    """Return the unnormalised fast Walsh-Hadamard transform of each row."""
    for _ in range(rows.shape[1].bit_length() - 1):
        rows = np.hstack([rows[:, 0::2] + rows[:, 1::2], rows[:, 0::2] - rows[:, 1::2]])
    return rows
