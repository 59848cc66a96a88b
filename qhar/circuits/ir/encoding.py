"""State preparation: the map from a row of input features to the circuit's initial state.

Each encoding has two equivalent forms: a statevector for simulators, and a *loader* circuit for devices.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache, cached_property, reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from qhar.circuits.ir.circuit import Circuit
from qhar.circuits.ir.state_preparation import (
    SCHMIDT_QUBITS,
    Instructions,
    compute_gray_code_angles,
    compute_schmidt_angles,
    generate_gray_code_instructions,
    generate_schmidt_instructions,
)
from qhar.circuits.transforms import is_transform_active
from qhar.circuits.validation import check_available_memory, validate_integer
from qhar.errors import InputError

MAX_LOADER_QUBITS = 15  # the exact amplitude loader has about 2^(n+1) gates


class Encoding(ABC):
    """The base class of state preparations.

    Attributes:
        n_qubits: The number of qubits, n.
        in_features: The number of columns of a prepared row.
        blocks: The groups of qubits that are prepared independently: by default, one of all the qubits.
        takes_angles: Whether the inputs are rotation angles, which parameter shift can differentiate on a
            device. Otherwise they are amplitudes.
        name: The `encoding` argument that selects it, or "" for a feature map.
        record_name: Identifies the encoding in the paths of device job records, so it must never change.
    """

    takes_angles = True
    name = ""
    record_name: str

    def __init__(self, n_qubits: int, in_features: int) -> None:
        self.n_qubits, self.in_features, self.blocks = n_qubits, in_features, [range(n_qubits)]

    def prepare_rows(self, rows: Tensor, n_patches: int = 1) -> Tensor:
        """Validate a user's `rows` (batch, n_columns), and cut them into (batch × n_patches, in_features).

        Amplitudes, unlike angles, are zero-padded if there are fewer.
        """
        n_columns, max_columns = rows.shape[1], n_patches * self.in_features
        if self.takes_angles and n_columns != max_columns:
            raise InputError(f"This circuit takes rows of {max_columns} inputs; got {n_columns}.")
        if not 0 < n_columns <= max_columns:
            raise InputError(
                f"{self.name.capitalize()} encoding with n_qubits={self.n_qubits} and n_patches={n_patches} "
                f"takes rows of 1 to {max_columns:,} values; got {n_columns:,}."
            )
        if n_columns < max_columns:
            self._check_memory(rows, n_patches)
            rows = pad(rows, (0, max_columns - n_columns))
        return self._check_values(rows.reshape(-1, self.in_features) if n_patches > 1 else rows, n_patches)

    def _check_values(self, rows: Tensor, n_patches: int) -> Tensor:
        """Return `rows`, or raise `InputError` with the user's index of a row that is not finite."""
        if not is_transform_active() and not rows.detach().abs().max().item() < np.inf:
            row_index = int((~rows.isfinite()).any(dim=1).nonzero()[0]) // n_patches
            raise InputError(f"Row {row_index} of the quantum layer's input contains NaN or infinity.")
        return rows

    @abstractmethod
    def compute_amplitudes(self, rows: Tensor) -> Tensor:
        """Return the real states (batch, 2^n) of prepared `rows`, each up to a moderate positive factor."""

    def compute_factors(self, rows: Tensor) -> list[Tensor]:
        """Return the amplitudes (batch, 2^k) of each of `blocks`, whose Kronecker product is the state."""
        return [self.compute_amplitudes(rows)]

    def states(self, rows: Tensor) -> Tensor:
        """Compute the initial statevectors.

        Args:
            rows: Prepared rows (batch, in_features), as `Backend.run` receives them.

        Returns:
            Real unit vectors (batch, 2^n), with the dtype of `rows`.
        """
        amplitudes = self.compute_amplitudes(rows)
        return amplitudes / torch.linalg.vector_norm(amplitudes, dim=1, keepdim=True)

    @cached_property
    def loader(self) -> Circuit:
        """The RY/CX state-preparation circuit. Only its angles vary, so it is transpiled once."""
        # Each rotation gets its own weight, so `loader.n_weights` is the number of loader angles.
        return Circuit.from_instructions(self.n_qubits, self._generate_loader_instructions())

    def loader_angles(self, rows: np.ndarray) -> np.ndarray:
        """Compute the angles with which `loader` maps |0…0⟩ to `states(rows)`.

        Args:
            rows: Prepared rows (batch, in_features).

        Returns:
            Angles (batch, loader.n_weights), in radians.
        """
        return rows[:, : self.loader.n_weights]

    def _generate_loader_instructions(self) -> Instructions:
        return iter(())

    def _check_memory(self, rows: Tensor, n_patches: int = 1) -> None:
        if rows.is_cpu:
            check_available_memory("This batch", 2 * len(rows) * n_patches * rows.itemsize << self.n_qubits)


class AmplitudeEncoding(Encoding):
    """The row, zero-padded to 2^n values and L2-normalised, is the state. An all-zero row is |0…0⟩."""

    takes_angles = False
    name, record_name = "amplitude", "Amplitude"

    def __init__(self, n_qubits: int) -> None:
        super().__init__(n_qubits, 2**n_qubits)

    def _check_values(self, rows: Tensor, n_patches: int) -> Tensor:
        # Under `torch.vmap` or `torch.func`, code cannot branch on values, so this fast path is skipped.
        if not is_transform_active():
            norms = torch.linalg.vector_norm(rows.detach(), dim=1).tolist()
            if min(norms) > 1e-8 and sum(norms) < 1e10:
                return rows
        super()._check_values(rows, n_patches)
        # Squares would overflow or underflow. The state is scale-invariant, so the divisor needs no gradient.
        max_abs = rows.detach().abs().amax(dim=1, keepdim=True)
        zero_state = torch.eye(1, self.in_features, dtype=rows.dtype, device=rows.device)
        return torch.where(max_abs == 0, zero_state, rows / torch.where(max_abs == 0, 1, max_abs))

    def compute_amplitudes(self, rows: Tensor) -> Tensor:
        return rows

    def _generate_loader_instructions(self) -> Instructions:
        validate_integer("n_qubits, for amplitude encoding by gates,", self.n_qubits, 2, MAX_LOADER_QUBITS)
        return generate_gray_code_instructions(range(self.n_qubits))

    def loader_angles(self, rows: np.ndarray) -> np.ndarray:
        return compute_gray_code_angles(rows)


class BlockAmplitudeEncoding(Encoding):
    """A product state. Each block of k qubits takes 2^k - 1 values x, as the amplitudes (1, x) normalised.

    The constant 1 preserves the sign and the norm of x. The loader's size is linear in the number of blocks,
    the last of which has fewer qubits if `block_qubits` does not divide `n_qubits`.
    """

    takes_angles = False
    name = "block-amplitude"

    def __init__(self, n_qubits: int, block_qubits: int) -> None:
        starts = range(0, n_qubits, block_qubits)
        blocks = [range(start, min(start + block_qubits, n_qubits)) for start in starts]
        self._value_counts = [2 ** len(block) - 1 for block in blocks]
        super().__init__(n_qubits, sum(self._value_counts))
        self.blocks, self.record_name = blocks, f"BlockAmplitude{block_qubits}"

    def compute_factors(self, rows: Tensor) -> list[Tensor]:
        factors = [pad(values, (1, 0), value=1) for values in rows.split(self._value_counts, dim=1)]
        # The state is scale-invariant, so this divisor, which prevents an overflow, needs no gradient.
        return [factor / factor.detach().abs().amax(dim=1, keepdim=True) for factor in factors]

    def compute_amplitudes(self, rows: Tensor) -> Tensor:
        self._check_memory(rows)
        return compute_product_state(self.compute_factors(rows))

    def _generate_loader_instructions(self) -> Instructions:
        for block in self.blocks:
            is_schmidt = len(block) == SCHMIDT_QUBITS
            yield from (generate_schmidt_instructions if is_schmidt else generate_gray_code_instructions)(
                block
            )

    def loader_angles(self, rows: np.ndarray) -> np.ndarray:
        factors = self.compute_factors(torch.from_numpy(rows))
        return np.hstack(
            [
                (compute_schmidt_angles if len(block) == SCHMIDT_QUBITS else compute_gray_code_angles)(
                    factor.numpy()
                )
                for block, factor in zip(self.blocks, factors, strict=True)
            ]
        )


class StaircaseEncoding(Encoding):
    """3n - 2 angles in radians: RY on every qubit, then CX(q, q+1) and RY on both, for q = 0…n-2.

    It has only n - 1 two-qubit gates, all between adjacent qubits, and so prepares only real matrix product
    states (MPS) of bond dimension 2. Simulators contract that MPS directly.
    """

    name, record_name = "staircase", "Staircase"

    def __init__(self, n_qubits: int) -> None:
        super().__init__(n_qubits, 3 * n_qubits - 2)

    def compute_amplitudes(self, rows: Tensor) -> Tensor:
        self._check_memory(rows)
        frequencies, phases = (torch.from_numpy(table).to(rows) for table in _build_mps_tables(self.n_qubits))
        left, right = torch.addmm(phases, rows, frequencies).cos().chunk(2, dim=1)
        state, *site_tensors = (left * right).split([2] + [8] * (self.n_qubits - 1), dim=1)
        n_rows = rows.shape[0]
        for site_tensor in site_tensors:
            state = torch.bmm(site_tensor.view(n_rows, 4, 2), state.view(n_rows, 2, -1))
        return state.view(n_rows, -1)

    def _generate_loader_instructions(self) -> Instructions:
        yield from (("ry", qubit) for qubit in range(self.n_qubits))
        for qubit in range(self.n_qubits - 1):
            yield from (("cx", qubit, qubit + 1), ("ry", qubit), ("ry", qubit + 1))


class ZeroStateEncoding(Encoding):
    """Every row starts at |0…0⟩, with an empty loader: the inputs are angles in a later feature map."""

    record_name = "Ground"

    def compute_amplitudes(self, rows: Tensor) -> Tensor:
        self._check_memory(rows)
        return torch.eye(1, 2**self.n_qubits, dtype=rows.dtype, device=rows.device).expand(len(rows), -1)


def compute_product_state(factors: Sequence[Tensor]) -> Tensor:
    """Return the row-wise Kronecker product of `factors`, each (batch, size), from the lowest qubits up."""
    return reduce(lambda low, high: (high[:, :, None] * low[:, None]).flatten(1), factors)


@cache
def _build_mps_tables(n_qubits: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `frequencies` and `phases` that give each staircase MPS entry as a product of two cosines.

    The two halves of `cos(rows @ frequencies + phases)` multiply to qubit 0's state, then 8 entries per site.
    Site q takes qubit q from bit c to bit s, and leaves qubit q + 1 in bit t, with the amplitude
    ⟨s|RY(low)|c⟩ ⟨t|RY(high) X^c RY(first)|0⟩. Its entries are in the order (t, s, c).
    """
    n_entries = 8 * n_qubits - 6
    frequencies, phases = np.zeros((3 * n_qubits - 2, 2, n_entries)), np.zeros((2, n_entries))
    frequencies[0, 0, :2], phases[0, :2] = 0.5, (0, -1)  # phases are in units of π/2 until the return
    for column, (q, t, s, c) in enumerate(np.ndindex(n_qubits - 1, 2, 2, 2), start=2):
        first, low, high = q + 1, n_qubits + 2 * q, n_qubits + 2 * q + 1
        frequencies[[low, high, first], [0, 1, 1], column] = 0.5, 0.5, 0.5 - c
        phases[:, column] = c - s, c - t
    return frequencies.reshape(len(frequencies), -1), np.pi / 2 * phases.ravel()
