"""Rotation angles as arithmetic expressions of the inputs `x0, x1, …` and the weights `w0, w1, …`.

A formula is a tuple of tokens in postfix (reverse Polish) notation, so reading one from a file needs neither
a parser nor `eval`: `("x0", "w2", "mul", 1.5, "add")` is `x[0] * w[2] + 1.5`.
"""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from qhar.circuits.validation import validate_finite, validate_integer
from qhar.errors import InputError

type Formula = tuple[str | float, ...]

BINARY_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
}
# NumPy functions, tensor methods and methods of Qiskit's `ParameterExpression` all have these names.
UNARY_FUNCTIONS = ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "abs", "sign")


def is_operand(token: Any) -> bool:
    """Return whether `token` is a constant or a variable."""
    return not isinstance(token, str) or (token not in BINARY_OPERATORS and token not in UNARY_FUNCTIONS)


def list_variables(formula: Formula) -> list[tuple[str, int]]:
    """Return the prefix ("x" or "w") and the index of each variable in `formula`, in order."""
    return [(token[0], int(token[1:])) for token in formula if isinstance(token, str) and is_operand(token)]


def evaluate_formula(formula: Formula, operands: Iterable[Any]) -> Any:
    """Evaluate `formula`, replacing its operands in order by numbers, tensors or Qiskit parameters."""
    stack, remaining_operands = [], iter(operands)
    for token in formula:
        if is_operand(token):
            stack.append(next(remaining_operands))
        elif token in BINARY_OPERATORS:
            stack[-2:] = [BINARY_OPERATORS[token](*stack[-2:])]
        elif isinstance(value := stack.pop(), float | int):
            stack.append(getattr(np, str(token))(value))
        else:
            stack.append(getattr(value, str(token))())
    return stack.pop()


def validate_formula(tokens: Iterable[Any], n_inputs: int, n_weights: int) -> Formula:
    """Return untrusted `tokens` as a formula, if they are one expression whose variables are in range."""
    formula = tuple(
        token if isinstance(token, str) else validate_finite("a constant in angle", token) for token in tokens
    )
    stack_depth = 0
    for token in formula:
        if (
            isinstance(token, str)
            and is_operand(token)
            and not re.fullmatch("[xw](0|[1-9][0-9]{0,5})", token)
        ):
            raise InputError(
                "a token of angle must be a number, x<index>, w<index> or one of "
                f"{', '.join([*BINARY_OPERATORS, *UNARY_FUNCTIONS])}; got {token!r}."
            )
        stack_depth += is_operand(token) - (token in BINARY_OPERATORS)
        if stack_depth < 1:
            break
    if stack_depth != 1 or not list_variables(formula):
        raise InputError(
            "angle must be one expression of inputs or weights in postfix notation, such as "
            f'["x0", "w1", "mul"]; got {list(formula)}.'
        )
    for prefix, index in list_variables(formula):
        name, count = ("an input index", n_inputs) if prefix == "x" else ("a weight index", n_weights)
        validate_integer(name, index, 0, count - 1)
    return formula


def convert_expression(expression: Any, variable_names: Mapping[Any, str]) -> Formula:
    """Convert a Qiskit `ParameterExpression`; `variable_names` maps each parameter to "x0", "w1" etc."""
    if expression.is_symbol():
        return (variable_names[next(iter(expression.parameters))],)
    import sympy  # `sympify` is Qiskit's only public access to the expression tree

    real_symbols = {
        sympy.Symbol(parameter.name): sympy.Symbol(variable_names[parameter], real=True)
        for parameter in expression.parameters
    }
    try:
        return tuple(_traverse_postorder(expression.sympify().xreplace(real_symbols)))
    except TypeError:
        raise InputError(f"An angle must be a real function of the parameters; got {expression}.") from None


def _traverse_postorder(node: Any) -> Iterator[str | float]:
    """Yield the tokens of a SymPy expression. Raise `TypeError` for an unsupported or complex node."""
    name = re.sub("^a(?=sin|cos|tan)", "arc", type(node).__name__.lower())
    if node.is_Symbol:
        yield node.name
    elif node.is_number:
        yield float(node)
    elif name == "conjugate":  # an angle is real wherever it is defined
        yield from _traverse_postorder(node.args[0])
    elif name in BINARY_OPERATORS or name in UNARY_FUNCTIONS:
        for index, argument in enumerate(node.args):
            yield from _traverse_postorder(argument)
            if index or name in UNARY_FUNCTIONS:
                yield name
    else:
        raise TypeError(name)
