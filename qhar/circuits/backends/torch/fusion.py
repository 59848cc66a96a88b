"""Gate fusion and its gradient: from angles to block matrices, and from block overlaps to angle gradients.

A *block* is the Kronecker product of the single-qubit gates on a few adjacent qubits in one moment. This work
does not grow with the batch. It is many small operations, each much cheaper in NumPy than in torch.

A *moment* is one layer of the circuit; `single_qubit_gates` lists its (gate, angle index) pairs by qubit.
`gate.angle` is empty for a constant gate, and any other gate is cos(θ/2) + G sin(θ/2), with G from
`ROTATION_GENERATORS`. Each block is a `size` × `size` matrix, stored from `offset` in one flat array. ψ is
the statevector, and the adjoint state μ is ∂loss/∂ψ.
"""

import numpy as np

from qhar.circuits.backends.torch.schedule import MAX_BLOCK_QUBITS, Moment
from qhar.circuits.ir.circuit import ROTATION_GENERATORS


class GateFusion:
    """Precomputed index tables that build all blocks of `moments` in a few vectorised operations.

    A *site* is one qubit in one moment. A *factor* is one parameterised rotation at a site, multiplied by the
    adjacent constant gates. Factors are stored as (depth, 2, 2, n_sites), padded with identities.

    Attributes:
        n_entries: The total number of entries in all block matrices.
        angle_indices: The indices of the angles that are in blocks, which are those shared by all rows.
    """

    def __init__(self, moments: list[Moment], n_qubits: int, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.n_sites = len(moments) * n_qubits + 1  # the extra identity pads blocks of fewer qubits
        self._build_factor_tables(moments, n_qubits)
        self._build_kronecker_tables(moments, n_qubits)

    def fuse_gates(self, angles: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """Write the block matrices into `entries` (n_entries,), and return the factors for the gradient."""
        half_angles = np.zeros(self.angle_shape, angles.dtype)
        half_angles.put(self.angle_positions, angles)
        half_angles *= 0.5
        factors = self.cosine_terms * np.cos(half_angles) + self.sine_terms * np.sin(half_angles)
        site_matrices = factors[0]
        for index in range(1, len(factors)):
            site_matrices = _multiply_stacks(factors[index], site_matrices)
        np.multiply.reduce(site_matrices.take(self.kronecker_indices, mode="clip"), out=entries)
        return factors

    def compute_gradient(self, overlaps: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """Return the gradient of the angles at `angle_indices`.

        `overlaps` (n_entries + 1,) holds each block's μψᵀ, the product of the adjoint state and the state
        after the block. A partial trace reduces it to a 2×2 matrix per site, which is then propagated
        backwards through `factors`.
        """
        site_overlaps = np.empty_like(factors)
        np.add.reduce(overlaps.take(self.partial_trace_indices), out=site_overlaps[-1])
        for index in range(len(factors) - 1, 0, -1):
            site_overlaps[index - 1] = _multiply_stacks(
                _multiply_stacks(factors[index].swapaxes(0, 1), site_overlaps[index]), factors[index].conj()
            )
        return (
            np.add.reduce(self.half_generators * site_overlaps, axis=(1, 2)).take(self.angle_positions).real
        )

    def _build_factor_tables(self, moments: list[Moment], n_qubits: int) -> None:
        """Express every factor as `cosine_terms * cos(θ/2) + sine_terms * sin(θ/2)`."""
        gates_by_site = {
            index * n_qubits + qubit: gates
            for index, moment in enumerate(moments)
            for qubit, gates in moment.single_qubit_gates.items()
        }
        depth = max([1, *(sum(bool(gate.angle) for gate, _ in gates) for gates in gates_by_site.values())])
        cosine_terms = np.tile(np.eye(2, dtype=complex), (depth, self.n_sites, 1, 1))
        sine_terms = np.zeros_like(cosine_terms)
        positions = {}
        for site, gates in gates_by_site.items():
            n_factors = 0
            for gate, angle_index in gates:
                if gate.angle:
                    sine_terms[n_factors, site] = (
                        ROTATION_GENERATORS[gate.name] @ cosine_terms[n_factors, site]
                    )
                    positions[angle_index] = n_factors * self.n_sites + site
                    n_factors += 1
                else:
                    for terms in (cosine_terms[max(n_factors - 1, 0)], sine_terms[max(n_factors - 1, 0)]):
                        terms[site] = gate.to_matrix() @ terms[site]
        self.cosine_terms, self.sine_terms = map(self._move_sites_last, (cosine_terms, sine_terms))
        self.half_generators = self._move_sites_last(sine_terms @ cosine_terms.conj().mT / 2)
        self.angle_indices = np.array(sorted(positions), dtype=int)
        self.angle_positions = np.array([positions[index] for index in self.angle_indices], dtype=int)
        self.angle_shape = depth, 1, 1, self.n_sites

    def _build_kronecker_tables(self, moments: list[Moment], n_qubits: int) -> None:
        """Build the gather indices of every block's Kronecker product, and of its partial traces."""
        blocks = [(index, block) for index, moment in enumerate(moments) for block in moment.blocks]
        self.n_entries = sum(block.size**2 for _, block in blocks)
        self.kronecker_indices = np.full((MAX_BLOCK_QUBITS, self.n_entries), self.n_sites - 1)
        # The overlaps end with an extra zero, which pads the traces of smaller blocks.
        self.partial_trace_indices = np.full(
            (2 ** (MAX_BLOCK_QUBITS - 1), 2, 2, self.n_sites), self.n_entries
        )
        for moment_index, block in blocks:
            entries = np.arange(block.size**2)
            rows, columns = np.divmod(entries, block.size)
            for bit, qubit in enumerate(block.qubits):
                site = moment_index * n_qubits + qubit
                site_entries = 2 * (rows >> bit & 1) + (columns >> bit & 1)  # flat indices in the 2×2 matrix
                self.kronecker_indices[bit, block.offset + entries] = site_entries * self.n_sites + site
                in_trace = (rows ^ columns) & ~(1 << bit) == 0
                traced = entries[in_trace][site_entries[in_trace].argsort(kind="stable")].reshape(2, 2, -1)
                self.partial_trace_indices[: block.size // 2, :, :, site] = block.offset + traced.transpose(
                    2, 0, 1
                )

    def _move_sites_last(self, matrices: np.ndarray) -> np.ndarray:
        """Convert (depth, n_sites, 2, 2) to a contiguous (depth, 2, 2, n_sites) array of `dtype`."""
        return np.ascontiguousarray(
            np.moveaxis(matrices if self.dtype.kind == "c" else matrices.real, 1, -1), self.dtype
        )


def _multiply_stacks(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the matrix product at each site of two stacks (2, 2, n_sites)."""
    return left[:, :1] * right[0] + left[:, 1:] * right[1]
