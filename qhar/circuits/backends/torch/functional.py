"""Gate-by-gate statevector simulation in out-of-place torch operations.

It is much slower than `Simulator`, but `torch.vmap`, `torch.func` and higher derivatives can trace it,
whereas they cannot see the writes to that class's buffers.

`setup.ansatz` is the gate list, and `setup.readout` defines the outputs. A measurement *basis* is an axis X,
Y or Z per qubit. A *parity* is the product of the ±1 outcomes of the qubits in a bit mask, and each output is
a constant plus a weighted sum of mean parities over the bases. `readout.is_real` means that the state never
becomes complex.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from qhar.circuits.backends.base import CircuitSetup
from qhar.circuits.backends.torch.schedule import compute_signed_permutation
from qhar.circuits.ir.circuit import ROTATION_GENERATORS, TWO_QUBIT_GATES, Circuit
from qhar.circuits.ir.readout import BASIS_ROTATION_MATRICES, compute_parity_signs


def compute_expectations(setup: CircuitSetup, amplitudes: Tensor, angles: Tensor) -> Tensor:
    """Return the exact outputs (batch, n_outputs) for real, unnormalised `amplitudes` (batch, 2^n)."""
    readout = setup.readout
    state = amplitudes / amplitudes.square().sum(1, keepdim=True).sqrt()
    state = apply_circuit(
        setup.ansatz, state if readout.is_real else state.to(state.dtype.to_complex()), angles
    )
    probabilities = []
    for basis in readout.bases:
        rotated = state
        for qubit, axis in enumerate(basis):
            if axis != "Z":
                rotated = _apply_gate(_to_tensor(BASIS_ROTATION_MATRICES[axis], state), qubit, rotated)
        probabilities.append((rotated * rotated.conj()).real)
    signs = _to_tensor(compute_parity_signs(readout.parity_masks, readout.n_qubits).T, angles)
    parities = (torch.stack(probabilities, dim=1) @ signs).reshape(len(state), -1)
    return parities @ _to_tensor(readout.coefficients, angles).flatten(1).T + _to_tensor(
        readout.constants, angles
    )


def apply_circuit(circuit: Circuit, state: Tensor, angles: Tensor) -> Tensor:
    """Return `state` (batch, 2^n) after `circuit`, for `angles` (n_rotations,) or (batch, n_rotations)."""
    half_angles = iter((angles / 2).movedim(-1, 0)[..., None, None, None])
    identity = _to_tensor(np.eye(2), state)
    for gate in circuit.gates:
        if gate.name in TWO_QUBIT_GATES:
            order, signs = compute_signed_permutation([gate], circuit.n_qubits)
            sources = torch.as_tensor(np.array(order), dtype=torch.long, device=state.device)
            state = state.index_select(1, sources) * _to_tensor(signs, state)
        elif gate.angle:
            # `gate.angle` is empty for a constant gate. Any other is a rotation, which takes the next angle.
            half_angle, generator = next(half_angles), _to_tensor(ROTATION_GENERATORS[gate.name], state)
            state = _apply_gate(
                half_angle.cos() * identity + half_angle.sin() * generator, gate.qubits[0], state
            )
        else:
            state = _apply_gate(_to_tensor(gate.to_matrix(), state), gate.qubits[0], state)
    return state


def _to_tensor(array: Any, like: Tensor) -> Tensor:
    """Copy `array` to the dtype and device of `like`, dropping the imaginary part if `like` is real."""
    values = np.array(array if like.is_complex() else np.real(array))
    return torch.as_tensor(values, dtype=like.dtype, device=like.device)


def _apply_gate(matrix: Tensor, qubit: int, state: Tensor) -> Tensor:
    """Apply `matrix`, (2, 2) or one per row as (batch, 1, 2, 2), to `qubit` of `state` (batch, 2^n)."""
    pairs = state.reshape(len(state), -1, 2, 2**qubit)
    return (matrix[..., :1] * pairs[:, :, :1] + matrix[..., 1:] * pairs[:, :, 1:]).reshape(state.shape)
