"""Gradient estimators that need only expectation values, and so work on a device: parameter shift and SPSA.

Both evaluate the circuit at `θ ± step * direction`. Parameter shift uses one unit direction per angle and a
step of π/2. SPSA (simultaneous perturbation stochastic approximation) uses one random ±1 direction.

`backend.run_checked(rows, angles)` returns the circuit's outputs (batch, n_outputs), and `run_many_checked`
stacks those of several such pairs. The rows can be shifted too if the encoding `takes_angles`, that is, uses
them as rotation angles and not as the state's amplitudes.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from qhar.circuits.backends.base import Backend, check_no_second_derivative
from qhar.circuits.transforms import check_no_transform
from qhar.errors import QharError

GRADIENTS = ("auto", "parameter-shift", "spsa")
SPSA_STEP_RADIANS = 0.1


def run_with_shift_gradient(
    backend: Backend, rows: Tensor, angles: Tensor, angle_mask: list[bool], *, spsa: bool
) -> Tensor:
    """Return `backend.run_checked(rows, angles)`, with a backward pass that runs shifted circuits.

    Only the angles at which `angle_mask` (n_rotations,) is True are shifted; the others get zero gradient.
    """
    # Raises under `torch.vmap`, `torch.func` or forward-mode differentiation.
    check_no_transform()
    if torch.is_grad_enabled() and rows.requires_grad and not backend.setup.encoding.takes_angles:
        raise QharError(
            "Parameter shift and SPSA give no gradient for amplitudes, so the layers before this circuit "
            'would not learn. Train on backend="torch" or "aer" with gradient="auto", freeze those layers, '
            'or use an angle-based encoding such as encoding="staircase". To predict, use torch.no_grad().'
        )
    return _ShiftGradient.apply(rows, angles, backend, angle_mask, spsa)


class _ShiftGradient(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, angles: Tensor, backend: Backend, angle_mask: list[bool], spsa: bool
    ) -> Tensor:
        ctx.save_for_backward(rows, angles)
        ctx.backend, ctx.angle_mask, ctx.spsa = backend, angle_mask, spsa
        return backend.run_checked(rows.detach(), angles.detach())

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        check_no_second_derivative()
        rows, angles = (tensor.detach() for tensor in ctx.saved_tensors)
        # Rows are independent, so one run shifts the same input or angle in all rows.
        sizes = [rows.shape[1], angles.shape[-1]]
        needs_grad = np.array([ctx.needs_input_grad[0]] * sizes[0] + ctx.angle_mask)
        if not needs_grad.any():
            return None, torch.zeros_like(angles), None, None, None
        if ctx.spsa:
            directions = (needs_grad * ctx.backend.rng.choice([-1.0, 1.0], len(needs_grad)))[None]
        else:
            directions = np.flatnonzero(needs_grad)[:, None] == np.arange(len(needs_grad))
        row_directions, angle_directions = torch.as_tensor(directions).to(rows).split(sizes, dim=1)
        step = SPSA_STEP_RADIANS if ctx.spsa else np.pi / 2
        batches = [
            (rows + shift * row_direction if ctx.needs_input_grad[0] else rows, angles + shift * direction)
            for shift in (step, -step)
            for row_direction, direction in zip(row_directions, angle_directions, strict=True)
        ]
        plus, minus = ctx.backend.run_many_checked(batches).chunk(2)
        # An expectation value is a sinusoid in each angle, so dividing by sin(step) makes one shift exact.
        derivatives = (((plus - minus) * grad_output).sum(dim=2) / (2 * np.sin(step))).T
        grad_angles = (derivatives @ angle_directions).sum_to_size(angles.shape)
        return derivatives @ row_directions, grad_angles, None, None, None
