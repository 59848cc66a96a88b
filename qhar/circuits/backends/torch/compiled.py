"""`CompiledCircuit`: the constant tensors that the simulator needs for each moment and for the readout.

A moment is a layer of fused single-qubit gates (blocks), input-dependent phases and a signed permutation.

A block is one small matrix on the adjacent `block.qubits`; the first moment's blocks cover every qubit. A
moment's `phase_polynomial` lists its CX, CZ and input-dependent RZ gates. A *parity* is the product of the ±1
outcomes of the qubits in a bit mask. The `Readout` measures the parities `parity_masks` in each of `bases`
(an axis X, Y or Z per qubit), and each output is its entry of `constants` plus the mean parities weighted by
`coefficients`.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qhar.circuits.backends.torch.fusion import GateFusion
from qhar.circuits.backends.torch.schedule import (
    MAX_BLOCK_QUBITS,
    Block,
    Moment,
    compute_phase_masks,
    compute_signed_permutation,
    schedule_moments,
)
from qhar.circuits.ir.circuit import Circuit
from qhar.circuits.ir.readout import BASIS_ROTATION_MATRICES, Readout, compute_parity_signs


class SignedPermutation(NamedTuple):
    """A moment's CX and CZ gates as `state[order] * signs`. A field that has no effect is None."""

    order: Tensor | None
    inverse_order: Tensor | None
    signs: Tensor | None


class InputPhases(NamedTuple):
    """A moment's input-dependent RZ gates, which multiply the state by `exp(i * exponents @ angles)`.

    If no gate's parity spans two groups of qubits, this diagonal is a Kronecker product of one short factor
    per group, which needs far fewer sines and cosines.

    Attributes:
        angle_slice: The position of these gates' angles in `CompiledCircuit.input_angle_indices`.
        factor_sizes: The length of each factor, from the lowest qubits up.
        exponents: (sum(factor_sizes), n_angles).
        gradient_matrix: (n_angles, 2^n). Maps Im(μψ), for the adjoint state μ, to the angles' gradient.
    """

    angle_slice: slice
    factor_sizes: list[int]
    exponents: Tensor
    gradient_matrix: Tensor


class CompiledCircuit:
    """The tables for one circuit, precision and torch device. They do not depend on the batch size.

    Attributes:
        moments: The schedule.
        fusion: Builds the block matrices from the angles.
        phases: Each moment's input-dependent phases, or None.
        permutations: Each moment's CX and CZ gates.
        input_angle_indices: The indices of the angles that differ from row to row, in order of moments.
        starts_at_zero: Whether the initial state is |0…0⟩ for every row.
        factor_sizes: The sizes of the factors in which the initial state is given: one for each block of the
            first moment if it is a product over those, else only 2^n.
        dtype: The dtype of states: `real_dtype` if `is_real`, else its complex counterpart.
        basis_rotations: For each measurement basis, the (block, matrix) pairs that rotate it onto Z.
        parity_signs: (n_parities + 1, 2^n). Maps probabilities to the parities and the squared norm.
        output_matrix: (n_outputs, n_bases × (n_parities + 1)). Maps those to unnormalised outputs.
    """

    def __init__(
        self,
        circuit: Circuit,
        readout: Readout,
        factor_sizes: list[int],
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        self.n_qubits, self.device, self.moments = circuit.n_qubits, device, schedule_moments(circuit)
        self.starts_at_zero, self.factor_sizes = circuit.n_inputs > 0, factor_sizes
        self.is_real = readout.is_real and not circuit.n_inputs
        self.real_dtype, self.dtype = dtype, dtype if self.is_real else dtype.to_complex()
        self.permutations = [self._compile_permutation(moment) for moment in self.moments]
        self.phases: list[InputPhases | None] = []
        angle_indices: list[int] = []
        for moment in self.moments:
            masks = compute_phase_masks(moment.phase_polynomial, self.n_qubits)
            span = slice(len(angle_indices), len(angle_indices) + len(masks))
            self.phases.append(self._compile_phases(span, np.array([*masks.values()])) if masks else None)
            angle_indices += masks
        self.input_angle_indices = self._to_tensor(np.array(angle_indices), torch.long)
        self.fusion = GateFusion(self.moments, self.n_qubits, torch.empty(0, dtype=self.dtype).numpy().dtype)
        self._compile_readout(readout)

    def estimate_bytes(self, n_rows: int, training: bool) -> int:
        """Estimate the memory of a simulator for `n_rows` rows. Training stores one state per moment."""
        n_states = 6 + len(self.basis_rotations) + sum(map(bool, self.phases)) + training * len(self.moments)
        return (n_states * n_rows + 2**MAX_BLOCK_QUBITS) * self.dtype.itemsize << self.n_qubits

    def _to_tensor(self, array: np.ndarray, dtype: torch.dtype) -> Tensor:
        array = np.ascontiguousarray(array if dtype.is_complex else array.real)
        return torch.as_tensor(array, dtype=dtype, device=self.device)

    def _compile_permutation(self, moment: Moment) -> SignedPermutation:
        order, signs = compute_signed_permutation(
            (gate for gate, _ in moment.phase_polynomial), self.n_qubits
        )
        sign_column = self._to_tensor(signs[:, None], self.real_dtype) if signs.min() < 0 else None
        if np.array_equal(order, np.arange(len(order))):
            return SignedPermutation(None, None, sign_column)
        return SignedPermutation(
            self._to_tensor(order, torch.long), self._to_tensor(order.argsort(), torch.long), sign_column
        )

    def _compile_phases(self, angle_slice: slice, masks: np.ndarray) -> InputPhases:
        groups = [block.qubits for block in self.moments[0].blocks]
        group_masks = [masks >> group.start & 2 ** len(group) - 1 for group in groups]
        if np.count_nonzero(group_masks) > len(masks):  # a parity spans groups, so there is one factor
            groups, group_masks = [range(self.n_qubits)], [masks]
        factors = [
            compute_parity_signs(local_masks, len(group)).T * (local_masks > 0)
            for local_masks, group in zip(group_masks, groups, strict=True)
        ]
        return InputPhases(
            angle_slice,
            factor_sizes=[len(factor) for factor in factors],
            exponents=self._to_tensor(np.vstack(factors) / -2, self.real_dtype),
            gradient_matrix=self._to_tensor(compute_parity_signs(masks, self.n_qubits) / 2, self.real_dtype),
        )

    def _compile_readout(self, readout: Readout) -> None:
        self.basis_rotations: list[list[tuple[Block, Tensor]]] = [[] for _ in readout.bases]
        for rotations, basis in zip(self.basis_rotations, readout.bases, strict=True):
            for block in self.moments[0].blocks:
                if set(axes := [basis[qubit] for qubit in reversed(block.qubits)]) != {"Z"}:
                    matrix = reduce(np.kron, [BASIS_ROTATION_MATRICES[axis] for axis in axes])
                    rotations.append(
                        (block, self._to_tensor(matrix, self.dtype if "Y" in axes else self.real_dtype))
                    )
        # The parity with mask 0 sums to the squared norm, so no pass over the state has to normalise it.
        self.parity_signs = self._to_tensor(
            compute_parity_signs([*readout.parity_masks, 0], self.n_qubits), self.real_dtype
        )
        self.parity_signs_transposed = self.parity_signs.T.contiguous()
        matrix = np.pad(readout.coefficients, ((0, 0), (0, 0), (0, 1))).reshape(len(readout.constants), -1)
        matrix[:, -1] = readout.constants
        self.output_matrix = self._to_tensor(matrix, self.real_dtype)
        self.output_matrix_backward = self._to_tensor(2 * matrix.T, self.real_dtype)  # 2 from d|ψ|²/dψ
