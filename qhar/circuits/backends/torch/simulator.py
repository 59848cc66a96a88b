"""A batched statevector simulator in torch, with a hand-written backward pass by adjoint differentiation.

The state ψ of n qubits is a vector of 2^n amplitudes for each input row. The circuit runs as a sequence of
layers, called *moments*, of three steps each:

1. *Blocks*: small matrices, each the product of the single-qubit gates on a few adjacent qubits.
2. *Phases*: a diagonal matrix per row, for the gates whose angles depend on the row's inputs.
3. A permutation of the amplitudes and sign flips, for the two-qubit gates CX and CZ.

The final state is rotated into each measurement *basis* (an axis X, Y or Z per qubit), where its squared
magnitudes are the probabilities of the 2^n bit strings. A *parity* is the product of the ±1 outcomes of some
qubits, so its mean is a signed sum of those probabilities. Each output is a weighted sum of mean parities.

The batch is the last axis of ψ, so a block is one matrix product and a permutation moves contiguous rows. The
backward pass propagates the adjoint state μ = ∂loss/∂ψ through the moments in reverse. A block's *overlap*,
the one product μψᵀ, gives the gradients of all its angles.

If the initial state is a product over the first moment's blocks, those act on its small factors, and the full
state is formed only afterwards.

With few qubits, allocating and reshaping tensors costs as much as the arithmetic. So both are done once per
batch size, and each pass is recorded as a list of calls on preallocated tensors, then replayed.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qhar.circuits.backends.torch.compiled import CompiledCircuit, InputPhases
from qhar.circuits.backends.torch.schedule import MAX_BLOCK_QUBITS, Block


class Simulator:
    """Simulates batches of exactly `n_rows` rows, `chunk_rows` at a time.

    Use it only under `torch.inference_mode()`, even for training: autograd must not record its in-place
    writes, and `backward` computes the gradients itself. `backward` needs `training=True`, which stores each
    moment's state from the last forward pass, so an instance serves one forward and backward pair at a time.

    `compiled` holds the circuit's constant tables:

    - `moments`, `phases`, `permutations`: the three steps of each moment.
    - `fusion`: builds all block matrices, in one flat array, from the angles that all rows share, and
      converts the overlaps to the gradients of those angles. `input_angle_indices` lists the other angles.
    - `basis_rotations`: the (block, matrix) pairs that rotate the final state into each basis.
    - `parity_signs`: the ±1 matrix from probabilities to parities. Its last row, all ones, gives the squared
      norm. `output_matrix` maps these sums, for all bases, to the outputs before division by that norm, and
      `output_matrix_backward` is twice its transpose, where 2 comes from differentiating the squares.
    - `is_real`: whether ψ is never complex. `starts_at_zero`: whether every row starts at (1, 0, …, 0).
    """

    def __init__(self, compiled: CompiledCircuit, n_rows: int, chunk_rows: int, *, training: bool) -> None:
        self.compiled, self.n_rows, self.chunk_rows, self.training = compiled, n_rows, chunk_rows, training
        self.n_bytes = compiled.estimate_bytes(n_rows, training)
        starts = range(0, n_rows, chunk_rows)
        real_zeros = compiled.parity_signs.new_zeros
        state_zeros = partial(torch.zeros, dtype=compiled.dtype, device=compiled.device)
        n_outputs, n_sums = compiled.output_matrix.shape
        self.entries = state_zeros(compiled.fusion.n_entries)  # of all block matrices
        self.overlaps = state_zeros(len(starts), len(self.entries) + 1)  # per chunk, laid out like `entries`
        self.host_entries = self.entries.cpu().numpy()  # on a CPU, a view of the same memory
        self.real_entries = self.entries if compiled.is_real else real_zeros(len(self.entries))
        # For each basis, every unnormalised parity and then the squared norm.
        self.parity_sums, self.grad_parity_sums = real_zeros(2, n_sums, n_rows)
        self.squared_norms = self.parity_sums[-1][:, None]
        self.outputs, self.grad_outputs = real_zeros(2, n_rows, n_outputs)
        self.scratch = state_zeros(3, min(chunk_rows, n_rows) << compiled.n_qubits)
        self.partial_overlaps = state_zeros(2**MAX_BLOCK_QUBITS << compiled.n_qubits)
        self.input_angles = real_zeros(len(compiled.input_angle_indices), n_rows)
        # The gradient is in the odd columns, which hold the imaginary parts of a real view.
        self.grad_input_angles = real_zeros(len(self.input_angles), 2 * n_rows)
        self.chunks = [_Chunk(self, start) for start in starts]

        self.output_calls, self.grad_parity_calls, self.grad_norm_calls = (
            _CallList(),
            _CallList(),
            _CallList(),
        )
        self.output_calls.add_call(torch.mm, self.parity_sums.T, compiled.output_matrix.T, out=self.outputs)
        self.output_calls.add_call(torch.div, self.outputs, self.squared_norms, out=self.outputs)
        self.grad_parity_calls.add_call(
            torch.mm, compiled.output_matrix_backward, self.grad_outputs.T, out=self.grad_parity_sums
        )
        self.grad_norm_calls.add_call(torch.mul, self.grad_outputs, self.outputs, out=self.grad_outputs)
        self.grad_norm_calls.append(
            partial(self.grad_parity_sums[-1].addmv_, self.grad_outputs, real_zeros(n_outputs) - 2)
        )

    def forward(self, amplitudes: Tensor, angles: Tensor) -> Tensor:
        """Return the outputs (n_rows, n_outputs), in a buffer that the next pass overwrites.

        `amplitudes` is real, of any norm, and holds the concatenated factors (n_rows, Σ `factor_sizes`).
        `angles` is (n_rotations,) or (n_rows, n_rotations).
        """
        compiled = self.compiled
        if angles.ndim == 2:
            torch.index_select(angles.T, 0, compiled.input_angle_indices, out=self.input_angles)
            shared_angles = angles[0].numpy(force=True)[compiled.fusion.angle_indices]
        else:
            shared_angles = angles.numpy(force=True)
        # Fills `host_entries`, and returns the 2×2 gate matrices that `compute_gradient` needs.
        self.gate_factors = compiled.fusion.fuse_gates(shared_angles, self.host_entries)
        if not self.entries.is_cpu:
            self.entries.copy_(torch.from_numpy(self.host_entries))
        if not compiled.is_real:
            self.real_entries.copy_(self.entries.real)  # a strided view would be copied in every product
        for chunk, rows in zip(self.chunks, self._split_rows(amplitudes), strict=True):
            if not compiled.starts_at_zero:
                chunk.amplitudes.copy_(rows)
            chunk.forward_calls.run()
        self.output_calls.run()
        return self.outputs

    def compute_probabilities(self) -> Tensor:
        """Return the last forward pass's unnormalised outcome probabilities (n_rows, n_bases, 2^n)."""
        states = torch.cat([torch.stack(chunk.basis_states) for chunk in self.chunks], dim=2)
        return states.abs().square().permute(2, 0, 1)

    def backward(self, grad_outputs: Tensor, grad_amplitudes: Tensor | None) -> np.ndarray:
        """Return the gradient of the angles, and write the amplitudes' to `grad_amplitudes` if given."""
        compiled = self.compiled
        torch.div(grad_outputs, self.squared_norms, out=self.grad_outputs)
        self.grad_parity_calls.run()
        grad_chunks: Sequence[Tensor] = ()
        if grad_amplitudes is not None:  # only the amplitudes affect the norm
            self.grad_norm_calls.run()
            grad_chunks = self._split_rows(grad_amplitudes)
        for index in reversed(range(len(self.chunks))):  # the last chunk's states are still in the CPU cache
            chunk = self.chunks[index]
            chunk.backward_calls.run()
            if grad_chunks:
                chunk.grad_amplitude_calls.run()
                grad_chunks[index].copy_(chunk.grad_amplitudes)
        grad_shared = compiled.fusion.compute_gradient(
            np.add.reduce(self.overlaps.numpy(force=True)), self.gate_factors
        )
        if not compiled.input_angle_indices.shape[0]:
            return grad_shared
        grad_angles = np.zeros((len(grad_shared) + len(self.input_angles), self.n_rows), grad_shared.dtype)
        grad_angles[compiled.fusion.angle_indices, 0] = grad_shared  # `forward` read these from row 0
        grad_angles[compiled.input_angle_indices.numpy(force=True)] = self.grad_input_angles.numpy(
            force=True
        )[:, 1::2]
        return grad_angles.T

    def _split_rows(self, rows: Tensor) -> Sequence[Tensor]:
        return rows.split(self.chunk_rows) if len(self.chunks) > 1 else [rows]


class _CallList(list[Callable[[], Any]]):
    """Deferred calls, which `run` replays. Each `add_*` method returns `out`, which its call fills."""

    def add_call(self, function: Callable[..., Any], *operands: Any, out: Tensor) -> Tensor:
        self.append(partial(function, *operands, out=out))
        return out

    def add_block(self, matrix: Tensor, block: Block, state: Tensor, out: Tensor) -> Tensor:
        """Apply `matrix` to the qubits of `block`. A real matrix acts on the real view, at half the cost."""
        source, target = (state, out) if matrix.is_complex() else (_view_as_real(state), _view_as_real(out))
        # For a block on k qubits, `size` is 2^k, and `outer_size` is 2 to the number of qubits above them.
        shape = (block.size, -1) if block.outer_size == 1 else (block.outer_size, block.size, -1)
        matmul = torch.mm if block.outer_size == 1 else torch.bmm
        self.add_call(matmul, matrix.expand(shape), source.view(shape), out=target.view(shape))
        return out

    def add_permutation(self, order: Tensor, state: Tensor, out: Tensor) -> Tensor:
        """Compute `state[order]`. On a CPU, NumPy takes a third of torch's time."""
        if not state.is_cpu:
            return self.add_call(torch.index_select, state, 0, order, out=out)
        self.append(partial(state.numpy().take, order.numpy(), 0, out.numpy(), "clip"))
        return out

    def add_diagonal(self, factors: Sequence[Tensor], state: Tensor, out: Tensor) -> Tensor:
        """Multiply by the Kronecker product of diagonal `factors` (size, n_rows), lowest qubits first."""
        inner_size = 1
        for factor in factors:
            shape = -1, len(factor), inner_size, state.shape[1]
            self.add_call(torch.mul, state.view(shape), factor[:, None], out=out.view(shape))
            state, inner_size = out, inner_size * len(factor)
        return out

    def run(self) -> None:
        for call in self:
            call()


class _Chunk:
    """Records the calls for the chunk of rows that begins at `start`. Every state is (2^n, n_rows).

    Attributes:
        amplitudes: The input buffer (n_rows, Σ `factor_sizes`).
        grad_amplitudes: Its gradient, after `backward_calls` and `grad_amplitude_calls` have run.
        moment_states: The state after each moment's blocks.
        product_steps: If the initial state is factorised, each factor after its block, and the product of
            the factors below it.
        phase_factors: The diagonal factors of each moment's input-dependent phases.
        basis_states: The final state, rotated into each measurement basis.
    """

    def __init__(self, simulator: Simulator, start: int) -> None:
        self.compiled, self.entries, self.training = simulator.compiled, simulator.entries, simulator.training
        self.real_entries, self.partial_overlaps = simulator.real_entries, simulator.partial_overlaps
        span = slice(start, start + simulator.chunk_rows)
        parity_sums, grad_parity_sums = (
            table[:, span].split(len(self.compiled.parity_signs))
            for table in (simulator.parity_sums, simulator.grad_parity_sums)
        )
        self.n_rows = parity_sums[0].shape[1]
        self.input_angles = simulator.input_angles[:, span]
        self.grad_input_angles = simulator.grad_input_angles[:, 2 * start : 2 * span.stop]
        self.scratch = [
            buffer[: self.n_rows << self.compiled.n_qubits].view(-1, self.n_rows)
            for buffer in simulator.scratch
        ]
        self.forward_calls, self.backward_calls, self.grad_amplitude_calls = (_CallList() for _ in range(3))
        self.is_factorized = len(self.compiled.factor_sizes) > 1
        self.amplitudes = self.scratch[0].view(self.n_rows, -1)
        if self.is_factorized:
            self.amplitudes = self.amplitudes.new_empty(self.n_rows, sum(self.compiled.factor_sizes))
        self.product_steps: list[tuple[Tensor, Tensor]] = []
        self.moment_states: list[Tensor] = []
        self.phase_factors: list[Sequence[Tensor]] = []
        self.basis_states: list[Tensor] = []
        self._record_measurement(self._record_moments(), parity_sums)
        if self.training:
            adjoint = self._record_measurement_backward(grad_parity_sums)
            self._record_moments_backward(adjoint, simulator.overlaps[start // simulator.chunk_rows])

    def _record_first_blocks(self, blocks: list[Block], persistent: bool) -> Tensor:
        """Return the state after the first moment's `blocks`, which cover every qubit."""
        calls, state = self.forward_calls, self.scratch[0]
        if self.compiled.starts_at_zero:  # the result is the Kronecker product of their first columns
            columns = [self._get_matrix(block)[:, :1] for block in blocks]
            ones = state.new_ones(()).expand_as(state)
            return calls.add_diagonal(columns, ones, self._get_buffer(persistent=persistent))
        if self.is_factorized:
            return self._record_product(blocks, self._get_buffer(persistent=len(self.compiled.moments) == 1))
        for block in blocks:
            out = self._get_buffer(state, persistent=persistent and block is blocks[-1])
            # Each product moves its qubits to the front, which makes the batch the last axis for free.
            calls.add_call(
                torch.mm, self._get_matrix(block), state.view(-1, block.size).T, out=out.view(block.size, -1)
            )
            state = out
        return state

    def _record_product(self, blocks: list[Block], product: Tensor) -> Tensor:
        """Record each of `blocks` on its own factor of the initial state, and write their `product`."""
        calls, n_rows = self.forward_calls, self.n_rows
        state = self.amplitudes.new_ones(1, n_rows)
        for block, columns in zip(blocks, self.amplitudes.split(self.compiled.factor_sizes, 1), strict=True):
            factor = state.new_empty(block.size, n_rows)
            calls.add_call(torch.mm, self._get_matrix(block), columns.T, out=factor)
            self.product_steps.append((factor, state))
            out = product if block is blocks[-1] else state.new_empty(block.size * len(state), n_rows)
            calls.add_call(torch.mul, factor[:, None], state, out=out.view(block.size, -1, n_rows))
            state = out
        return state

    def _record_product_backward(self, blocks: list[Block], adjoint: Tensor, overlaps: Tensor) -> None:
        """Record the contraction of `adjoint` onto each factor, and from that its overlap and gradient."""
        calls, scratch = self.backward_calls, self._get_buffer(adjoint)
        self.grad_amplitudes = self.amplitudes.new_empty(self.amplitudes.shape[::-1]).T
        grad_factors = self.grad_amplitudes.T.split(self.compiled.factor_sizes)
        steps = zip(blocks, self.product_steps, grad_factors, strict=True)
        for block, (factor, lower_state), grad_factor in reversed(list(steps)):
            terms = scratch[: len(adjoint)].view(block.size, -1, self.n_rows)
            calls.add_call(torch.mul, adjoint.view_as(terms), lower_state, out=terms)
            factor_adjoint = calls.add_call(torch.sum, terms, 1, out=torch.empty_like(factor))
            calls.add_call(torch.mm, factor_adjoint, factor.T, out=_get_block_entries(overlaps, block))
            matrix = self._get_matrix(block)
            self.grad_amplitude_calls.add_call(torch.mm, matrix.T, factor_adjoint, out=grad_factor)
            if block is not blocks[0]:
                calls.add_call(torch.mul, adjoint.view_as(terms), factor[:, None], out=terms)
                adjoint = calls.add_call(torch.sum, terms, 0, out=torch.empty_like(lower_state))
        self.grad_amplitudes = self.grad_amplitudes.real

    def _record_moments(self) -> Tensor:
        """Record the circuit, and return the final state."""
        compiled, calls = self.compiled, self.forward_calls
        for moment, phases, (order, _, signs) in zip(
            compiled.moments, compiled.phases, compiled.permutations, strict=True
        ):
            is_last = moment is compiled.moments[-1]
            persistent = self.training or is_last
            if moment is compiled.moments[0]:
                state = self._record_first_blocks(moment.blocks, persistent)
            else:
                for block in moment.blocks:
                    out = self._get_buffer(state, persistent=persistent and block is moment.blocks[-1])
                    state = calls.add_block(self._get_matrix(block, block.is_real), block, state, out)
            self.moment_states.append(state)
            self.phase_factors.append(self._record_phase_factors(phases, state) if phases else [])
            if phases:
                state = calls.add_diagonal(
                    self.phase_factors[-1], state, self._get_buffer(state, persistent=is_last)
                )
            if order is not None:
                state = calls.add_permutation(order, state, self._get_buffer(state, persistent=is_last))
            if signs is not None:
                state = calls.add_call(
                    torch.mul, state, signs, out=self._get_buffer(state, persistent=is_last)
                )
        return state

    def _record_phase_factors(self, phases: InputPhases, state: Tensor) -> Sequence[Tensor]:
        """Record `exp(i * exponents @ angles)`, without overwriting `state`, and return its factors."""
        # `exponents` maps this moment's angles, at `angle_slice`, to the phases of the stacked factors.
        calls, size = self.forward_calls, len(phases.exponents)
        cosines, sines = _view_as_real(self._get_buffer(state)).view(2, -1, self.n_rows)[:, :size]
        calls.add_call(torch.mm, phases.exponents, self.input_angles[phases.angle_slice], out=sines)
        calls.add_call(torch.cos, sines, out=cosines)
        calls.add_call(torch.sin, sines, out=sines)
        factors = calls.add_call(torch.complex, cosines, sines, out=state.new_empty(size, self.n_rows))
        return factors.split(phases.factor_sizes)

    def _record_measurement(self, final_state: Tensor, parity_sums: Sequence[Tensor]) -> None:
        """Record, for each basis, the rotation of `final_state` and the signed sums of its probabilities."""
        compiled, calls = self.compiled, self.forward_calls
        for rotations, sums in zip(compiled.basis_rotations, parity_sums, strict=True):
            state = final_state
            for block, matrix in rotations:
                out = self._get_buffer(state, persistent=block is rotations[-1][0])
                state = calls.add_block(matrix, block, state, out)
            self.basis_states.append(state)
            squares = calls.add_call(
                torch.mul, _view_as_real(state), _view_as_real(state), out=_view_as_real(self._get_buffer())
            )
            if compiled.is_real:
                calls.add_call(torch.mm, compiled.parity_signs, squares, out=sums)
            else:  # the squares of the real and imaginary parts are interleaved
                pairs = calls.add_call(
                    torch.mm, compiled.parity_signs, squares, out=sums.new_empty(len(sums), 2 * self.n_rows)
                )
                calls.add_call(torch.add, pairs[:, 0::2], pairs[:, 1::2], out=sums)

    def _record_measurement_backward(self, grad_parity_sums: Sequence[Tensor]) -> Tensor:
        """Return μ at the end of the circuit: the sum over bases of each one's μ, rotated back."""
        calls = self.backward_calls
        total: Tensor | None = None
        for rotations, state, grad_sums in zip(
            self.compiled.basis_rotations, self.basis_states, grad_parity_sums, strict=True
        ):
            adjoint = self._record_basis_adjoint(state, grad_sums, self._get_buffer(total))
            for block, matrix in rotations:
                adjoint = calls.add_block(matrix.T, block, adjoint, self._get_buffer(adjoint, total))
            if total is not None:
                calls.add_call(torch.add, total, adjoint, out=adjoint)
            total = adjoint
        return adjoint

    def _record_basis_adjoint(self, state: Tensor, grad_sums: Tensor, out: Tensor) -> Tensor:
        """Record μ in one basis: the conjugate of `state`, times the gradient of each probability."""
        calls, real_out = self.backward_calls, _view_as_real(out)
        if not self.compiled.is_real:  # the signs (1, -1) on the real and imaginary columns conjugate
            pairs = grad_sums.new_empty(*grad_sums.shape, 2)
            grad_sums = calls.add_call(
                torch.mul, grad_sums[..., None], grad_sums.new_tensor([1, -1]), out=pairs
            ).flatten(1)
        calls.add_call(torch.mm, self.compiled.parity_signs_transposed, grad_sums, out=real_out)
        calls.add_call(torch.mul, real_out, _view_as_real(state), out=real_out)
        return out

    def _record_moments_backward(self, adjoint: Tensor, overlaps: Tensor) -> None:
        """Record the propagation of `adjoint` through the moments in reverse, and each block's overlap."""
        compiled, calls = self.compiled, self.backward_calls
        stages = zip(
            compiled.moments,
            self.moment_states,
            compiled.phases,
            self.phase_factors,
            compiled.permutations,
            strict=True,
        )
        for moment, state, phases, factors, (_, inverse_order, signs) in reversed(list(stages)):
            if signs is not None:
                calls.add_call(torch.mul, adjoint, signs, out=adjoint)
            if inverse_order is not None:
                adjoint = calls.add_permutation(inverse_order, adjoint, self._get_buffer(adjoint))
            if phases:  # `gradient_matrix` maps Im(μψ) to the gradient of this moment's input angles
                calls.add_diagonal(factors, adjoint, out=adjoint)
                product = calls.add_call(torch.mul, adjoint, state, out=self._get_buffer(adjoint))
                calls.add_call(
                    torch.mm,
                    phases.gradient_matrix,
                    _view_as_real(product),
                    out=self.grad_input_angles[phases.angle_slice],
                )
            if self.is_factorized and moment is compiled.moments[0]:
                self._record_product_backward(moment.blocks, adjoint, overlaps)
                return
            # A block `is_parameterized` if it depends on a weight; `offset` is its start in `entries`.
            # Blocks act on disjoint qubits, so an overlap is the same before the other blocks are reversed.
            for block in filter(lambda block: block.is_parameterized, moment.blocks):
                shape = block.outer_size, block.size, -1
                overlap = _get_block_entries(overlaps, block)
                terms = (
                    self.partial_overlaps[: block.outer_size * block.size**2]
                    if block.outer_size > 1
                    else overlap
                ).view(shape)
                calls.add_call(torch.bmm, adjoint.view(shape), state.view(shape).mT, out=terms)
                if block.outer_size > 1:
                    calls.add_call(torch.sum, terms, 0, out=overlap)
            for block in reversed(moment.blocks):
                size, out = block.size, self._get_buffer(adjoint)
                if moment is compiled.moments[0]:  # only the amplitudes' gradient needs these products
                    self.grad_amplitude_calls.add_call(
                        torch.mm, adjoint.view(size, -1).T, self._get_matrix(block), out=out.view(-1, size)
                    )
                else:
                    calls.add_block(self._get_matrix(block, block.is_real).T, block, adjoint, out)
                adjoint = out
        self.grad_amplitudes = adjoint.view(self.n_rows, -1).real

    def _get_matrix(self, block: Block, as_real: bool = False) -> Tensor:
        return _get_block_entries(self.real_entries if as_real else self.entries, block)

    def _get_buffer(self, *in_use: Tensor | None, persistent: bool = False) -> Tensor:
        """Return a buffer for a state: a new one if `persistent`, else a scratch buffer not `in_use`.

        All chunks share the scratch buffers, which therefore stay in the CPU cache.
        """
        if persistent:
            return torch.empty_like(self.scratch[0])
        return next(buffer for buffer in self.scratch if all(buffer is not state for state in in_use))


def _get_block_entries(entries: Tensor, block: Block) -> Tensor:
    return entries[block.offset : block.offset + block.size**2].view(block.size, -1)


def _view_as_real(state: Tensor) -> Tensor:
    """View a complex `state` (2^n, n_rows) as real (2^n, 2 × n_rows). Return a real one unchanged."""
    return torch.view_as_real(state).flatten(1) if state.is_complex() else state
