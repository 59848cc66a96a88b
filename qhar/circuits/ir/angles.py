"""Vectorised, differentiable evaluation of a circuit's rotation angles from its weights and inputs.

`QuantumLayer` runs this before the backend, so autograd applies the chain rule from angles to weights.

Each `gate.angle` is a *formula*: a postfix tuple of constants, inputs "x0", "x1", …, weights "w0", "w1", …
and operators, such as `("x0", "w2", "mul")`. `gate.formula` is set only for an angle that is not stored as an
affine function of the weights, and so may be undefined. `is_transform_active` is true under `torch.vmap`,
`torch.func` or forward-mode differentiation, where the check of values is skipped.
"""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from qhar.circuits.ir.circuit import Circuit
from qhar.circuits.ir.formula import Formula, evaluate_formula, is_operand, list_variables
from qhar.circuits.transforms import is_transform_active
from qhar.errors import InputError


class AngleEvaluator:
    """Evaluates the postfix formulas of all rotations of `circuit` in torch.

    Formulas that differ only in their operands share a *template*, such as `("x", "w", "mul")`, and are
    evaluated together in one sequence of tensor operations.
    """

    def __init__(self, circuit: Circuit) -> None:
        formulas = [gate.angle for gate in circuit.rotations]
        self.uses_inputs = circuit.n_inputs > 0
        self.uses_weights = any(gate.depends_on("w") for gate in circuit.gates)
        self.is_identity = not self.uses_inputs and formulas == [(f"w{i}",) for i in range(circuit.n_weights)]
        self.may_be_undefined = any(gate.formula for gate in circuit.rotations)
        indices_by_template = defaultdict(list)
        for index, formula in enumerate(formulas):
            indices_by_template[_get_template(formula)].append(index)
        self.operands_by_template = {
            template: _stack_operands([formulas[index] for index in indices])
            for template, indices in indices_by_template.items()
        }
        self.gate_order = np.argsort([index for indices in indices_by_template.values() for index in indices])

    def __call__(self, rows: Tensor, weight: Tensor) -> Tensor:
        """Return the angles (n_rotations,), or (batch, n_rotations) if they depend on `rows`."""
        if self.is_identity:
            return weight
        if not self.operands_by_template:
            return weight[:0]
        sources = {"x": rows.T, "w": weight[:, None]} if self.uses_inputs else {"w": weight}
        groups = []
        for template, operands in self.operands_by_template.items():
            values = [
                self._gather_operand(sources.get(str(placeholder)), operand, weight)
                for placeholder, operand in zip(filter(is_operand, template), operands, strict=True)
            ]
            group = evaluate_formula(template, values)
            groups.append(group.expand(-1, len(rows)) if self.uses_inputs and "x" not in template else group)
        angles = (
            groups[0]
            if len(groups) == 1
            else self._gather_operand(torch.cat(groups), self.gate_order, weight)
        )
        if (
            self.may_be_undefined
            and not is_transform_active()
            and not angles.detach().abs().max().item() < np.inf
        ):
            raise InputError(
                "An angle of the circuit is NaN or infinite. Keep the inputs and weights in the domain of "
                "its expression, such as [-1, 1] for arcsin or (0, inf) for log."
            )
        return angles.t()

    def _gather_operand(self, source: Tensor | None, operand: np.ndarray, like: Tensor) -> Tensor:
        """Return `source[operand]`; if `source` is None, `operand` holds constants instead of indices."""
        if source is None:
            return like.new_tensor(operand[:, None] if self.uses_inputs else operand)
        return source.index_select(0, torch.as_tensor(operand, device=like.device))


def _get_template(formula: Formula) -> Formula:
    """Replace each input by "x", each weight by "w" and each constant by 0."""
    return tuple(0 if not isinstance(t, str) else t[0] if is_operand(t) else t for t in formula)


def _stack_operands(formulas: list[Formula]) -> list[np.ndarray]:
    """Return, for each operand of formulas with one template, its variable indices or its constants."""
    columns = [tokens for tokens in zip(*formulas, strict=True) if is_operand(tokens[0])]
    return [np.array([index for _, index in list_variables(tokens)] or tokens) for tokens in columns]
