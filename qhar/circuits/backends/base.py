"""The `Backend` base class, with the execution budget and the output validation that all backends share.

A backend computes the outputs of a `QuantumLayer`. A *shot* is one sampled measurement of a circuit, and each
row needs one circuit per measurement basis (an axis X, Y or Z per qubit). A *feature map* is a sequence of
gates whose angles depend on the row. *Parameter shift* computes gradients from extra runs at shifted angles.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from qhar.circuits.ir.circuit import Circuit
from qhar.circuits.ir.encoding import Encoding
from qhar.circuits.ir.readout import Readout
from qhar.circuits.transforms import is_transform_active
from qhar.errors import QharError


@dataclass(frozen=True)
class CircuitSetup:
    """A layer's configuration, without its weights. A backend reads it as `self.setup`.

    Attributes:
        encoding: The state preparation.
        ansatz: The gates that follow it, including those of a feature map.
        readout: The observables and their measurement bases.
        shots: Samples per measurement basis, or None for exact values.
        mitigation: Error mitigation: "none", "readout" or "zne" (also zero-noise extrapolation).
        seed: The layer's seed, or None.
        max_executions: The limit on circuits × shots for a paid backend.
        allow_noisy: Whether a real device may run a circuit of low expected fidelity.
        n_patches: The number of patches that the layer cuts each input into. Each is a row to the backend.
    """

    encoding: Encoding
    ansatz: Circuit
    readout: Readout
    shots: int | None
    mitigation: str
    seed: int | None
    max_executions: int
    allow_noisy: bool
    n_patches: int


class NoiseEstimate(NamedTuple):
    """How far a backend's measured expectation value of a Pauli string is expected to be from the exact one.

    Attributes:
        shot_variance: The largest variance from sampling.
        relative_bias: The fraction of the value that gate and readout errors may remove.
        is_too_noisy: Whether those errors are expected to dominate the value.
    """

    shot_variance: float = 0.0
    relative_bias: float = 0.0
    is_too_noisy: bool = False


@dataclass
class ExecutionBudget:
    """The executions (circuits × shots) that a layer may send to a paid backend over its lifetime.

    Attributes:
        limit: The layer's `max_executions`.
        spent: The executions charged so far.
    """

    limit: int
    spent: int = 0

    def describe_overrun(self, n_executions: int) -> str | None:
        """Return an error message if `n_executions` more would exceed `limit`, else None."""
        if self.spent + n_executions <= self.limit:
            return None
        return (
            f"This run takes {n_executions:,} executions (circuits × shots), {self.spent:,} are spent, and "
            f"the budget is {self.limit:,}. Use fewer rows or shots, or raise --max-executions "
            "(max_executions= in Python). The hardware preset needs the fewest circuits, and fine_tune "
            "far fewer than training."
        )


class Backend(ABC):
    """Runs one layer's circuit. To add a backend, subclass this, set `name` and implement `run`.

    Construction must be cheap, so compile and connect on first use. In `run`, read:

    - `setup.ansatz`: `to_qiskit(angles)`, or `bind(angles)` for each gate's name, arguments and qubits. It
      includes the gates of a feature map. If it `is_real`, every ⟨Y⟩ is 0.
    - `setup.readout`: `to_qiskit()` for each output's operator, or `observables` for them as Pauli strings.
    - `setup.encoding`: `states(rows)` for unit statevectors, or `loader.to_qiskit(angles)` with a row of
      `loader_angles(rows.numpy())` for state-preparation gates.
    - `setup.shots`, where None requests exact values, and `rng` for sampling.

    To submit all the circuits of a gradient at once, override `run_many`. To test a backend, add it to a
    list at the top of tests/circuits/test_conformance.py.

    Args:
        setup: The layer's circuit and options.
        rng: A generator seeded by the layer.
        spec: The `BackendSpec` that the layer parsed from its `backend` argument.

    Attributes:
        name: Its name in `backend=` and in model files: up to 64 letters, digits, `-` and `_`.
        version: Change it to invalidate cached results when something other than the class's code changes.
        paid: Whether running on it may cost money. If so, `max_executions` is enforced.
        differentiable: Whether autograd can differentiate `run`. If not, the layer uses parameter shift.
        batches_angles: Whether `run` accepts angles (batch, n_rotations), for a circuit whose angles depend
            on the row. If not, such a circuit is run one row at a time.
        argument: The text after the colon in `backend="<name>:<argument>"`.
        budget: The executions allowed and spent, which copies of the layer share.
    """

    name: str = ""
    version: str | int = ""
    paid: bool = False
    differentiable: bool = True
    batches_angles: bool = False

    def __init__(self, setup: CircuitSetup, rng: np.random.Generator, spec: Any) -> None:
        # `spec` is not stored: a Qiskit backend in it may hold the user's token, and layers get pickled.
        self.setup, self.rng, self.argument = setup, rng, spec.argument
        self.budget, self.paid = ExecutionBudget(setup.max_executions), spec.paid

    @abstractmethod
    def run(self, rows: Tensor, angles: Tensor) -> Tensor:
        """Compute the expectation value of each observable for each row.

        Args:
            rows: Validated and padded inputs (batch, in_features), float32 or float64.
            angles: One angle in radians per parameterised rotation: (n_rotations,), or (batch, n_rotations)
                if `batches_angles` is set and the angles depend on the row.

        Returns:
            A real tensor (batch, n_outputs).
        """

    def run_many(self, batches: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        """Run several batches. Override this to submit them together.

        Args:
            batches: `(rows, angles)` pairs as for `run`, all of the same shapes.

        Returns:
            A real tensor (len(batches), batch, n_outputs).
        """
        return torch.stack([self._validate_outputs(self.run(rows, angles), rows) for rows, angles in batches])

    def count_executions(self, n_rows: int) -> int:
        """Count the executions that a run charges to `budget`.

        Args:
            n_rows: The batch size.

        Returns:
            Circuits × shots, where a circuit without shots counts once; 0 unless the backend is `paid`.
        """
        return n_rows * len(self.setup.readout.bases) * (self.setup.shots or 1) if self.paid else 0

    def estimate_noise(self) -> NoiseEstimate:
        """Return the expected error of `run`: by default, only the sampling error of `setup.shots`."""
        return NoiseEstimate(1 / self.setup.shots if self.setup.shots else 0.0)

    def run_checked(self, rows: Tensor, angles: Tensor) -> Tensor:
        """Charge the budget, call `run` and validate its result. The layer calls this.

        Args:
            rows: Inputs (batch, in_features).
            angles: (n_rotations,) or (batch, n_rotations), whatever the value of `batches_angles`.

        Returns:
            The outputs (batch, n_outputs), with the dtype and device of `rows`.

        Raises:
            QharError: If the budget would be exceeded, or `run` returns a wrong shape or no gradient.
        """
        if angles.ndim == 2 and not self.batches_angles:
            outputs = self.run_many_checked([(rows, angles)])[0]
        else:
            self._charge_budget(rows.shape[0])
            outputs = self._validate_outputs(self.run(rows, angles), rows)
        is_detached = not outputs.requires_grad and torch.is_grad_enabled() and angles.requires_grad
        if is_detached and angles.numel() and not is_transform_active():  # vmap hides `requires_grad`
            raise QharError(
                f"{type(self).__name__}.run returned no gradients, so the circuit would not learn. Set "
                "differentiable = False on the class, and the layer will use parameter shift."
            )
        return outputs.to(rows)

    def run_many_checked(self, batches: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        """Charge the budget for all `batches` at once, and call `run_many`.

        Args:
            batches: `(rows, angles)` pairs as for `run_checked`, all of the same shapes.

        Returns:
            The outputs (len(batches), batch, n_outputs), with the dtype and device of the rows.

        Raises:
            QharError: If the budget would be exceeded, in which case no batch is run.
        """
        self._charge_budget(sum(len(rows) for rows, _ in batches))
        rows, angles = batches[0]
        if angles.ndim == 2 and not self.batches_angles:
            batches = [
                (row[None], row_angles) for batch in batches for row, row_angles in zip(*batch, strict=True)
            ]
        return self.run_many(batches).reshape(-1, len(rows), len(self.setup.readout.observables)).to(rows)

    def _charge_budget(self, n_rows: int) -> None:
        n_executions = self.count_executions(n_rows)
        if message := self.budget.describe_overrun(n_executions):
            raise QharError(f"Nothing was sent. {message}")
        self.budget.spent += n_executions

    def _validate_outputs(self, outputs: Any, rows: Tensor) -> Tensor:
        expected_shape = rows.shape[0], len(self.setup.readout.observables)
        if not isinstance(outputs, Tensor) or outputs.shape != expected_shape:
            actual = (
                f"shape {tuple(outputs.shape)}" if isinstance(outputs, Tensor) else type(outputs).__name__
            )
            raise QharError(
                f"{type(self).__name__}.run must return a tensor of shape {expected_shape}; got {actual}. It "
                "needs a column for each operator of self.setup.readout.to_qiskit()."
            )
        return outputs

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy only `rng`. The copy shares the compiled circuits, the connection and the budget."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), rng=copy.deepcopy(self.rng, memo))
        return clone


def check_no_second_derivative() -> None:
    """Raise if a custom backward pass runs with `create_graph=True`.

    torch's `once_differentiable` is not used, because it can drop second-order terms silently.
    """
    if torch.is_grad_enabled():
        raise SecondDerivativeError(
            'This backend has no second derivatives (create_graph=True). Use backend="torch" or "pennylane".'
        )


class SecondDerivativeError(QharError, RuntimeError):
    """A backend cannot be differentiated twice. It is a `RuntimeError`, like torch's equivalent errors."""
