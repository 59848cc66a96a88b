"""Hyperparameter search spaces, and a search over them with `minimise`.

Each hyperparameter is one coordinate of the unit hypercube. A `Range` or a `Choice` decodes that coordinate
to a value, so that the continuous optimisers can also search integer and categorical hyperparameters.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qhar.errors import InputError
from qhar.search.optimisers import minimise


@dataclass(frozen=True)
class Range:
    """The interval of a numeric hyperparameter.

    Its values are integers if both bounds are. Its scale is logarithmic if `low` is positive and `high` is
    at least ten times `low`, and otherwise linear.

    Attributes:
        low: The inclusive lower bound.
        high: The inclusive upper bound.

    Raises:
        InputError: If a bound is not a finite `int` or `float`, or `low` is not less than `high`.
    """

    low: float
    high: float

    def __post_init__(self) -> None:
        is_finite = all(
            type(bound) in (int, float) and math.isfinite(bound) for bound in (self.low, self.high)
        )
        if not is_finite or self.low >= self.high:
            raise InputError(
                f"A range needs two finite numbers, the lower first; got low={self.low!r} and "
                f"high={self.high!r}."
            )

    def decode_coordinate(self, coordinate: float) -> float:
        """Map a coordinate of the unit hypercube to a value in the interval.

        Args:
            coordinate: A number in [0, 1], where 0 gives `low` and 1 gives `high`.

        Returns:
            An integer if both bounds are integers, and otherwise a float rounded to four significant digits.
        """
        is_integer = isinstance(self.low, int) and isinstance(self.high, int)
        is_logarithmic = self.low > 0 and self.high >= 10 * self.low
        # Integers are rounded down, so `high` needs an interval of its own: [high, high + 1).
        low, high = self.low, self.high + is_integer
        value = low * (high / low) ** coordinate if is_logarithmic else low + coordinate * (high - low)
        return min(max(math.floor(value) if is_integer else float(f"{value:.4g}"), self.low), self.high)


@dataclass(frozen=True)
class Choice:
    """The values of a categorical hyperparameter.

    Attributes:
        values: The allowed values, of any type.

    Raises:
        InputError: If `values` is empty.
    """

    values: tuple[Any, ...]

    def __post_init__(self) -> None:
        if not self.values:
            raise InputError(f"A choice needs at least one value; got values={self.values!r}.")

    def decode_coordinate(self, coordinate: float) -> Any:
        """Map a coordinate of the unit hypercube to one of `values`.

        Args:
            coordinate: A number in [0, 1]. That interval is divided equally among `values`, in order.

        Returns:
            The value whose subinterval contains `coordinate`.
        """
        return self.values[min(int(coordinate * len(self.values)), len(self.values) - 1)]


type SearchSpace = Mapping[str, Range | Choice]
"""A search space: the domain of each hyperparameter, by name."""


def search_hyperparameters(
    objective: Callable[[dict[str, Any]], float],
    space: SearchSpace,
    *,
    optimiser: str,
    budget: int,
    seed: int,
) -> dict[str, Any]:
    """Search for the hyperparameters that minimise `objective`.

    Args:
        objective: Maps a dict with a value for each name in `space` to the value to minimise. Results are
            memoised, so it is called once for each distinct combination.
        space: The `Range` or `Choice` of each hyperparameter, by name.
        optimiser: A key of `OPTIMISERS`.
        budget: The number of candidates, including duplicates, and so the maximum number of calls to
            `objective`.
        seed: The random seed of the optimiser.

    Returns:
        The evaluated combination with the lowest objective value.

    Raises:
        InputError: If `optimiser` is unknown, or `budget` is not a positive integer.
        MissingExtraError: If `optimiser` is "tpe" and Optuna is not installed.
    """
    objective_cache: dict[str, float] = {}

    def decode_point(point: np.ndarray) -> dict[str, Any]:
        return {
            name: space[name].decode_coordinate(coordinate)
            for name, coordinate in zip(space, point.tolist(), strict=True)
        }

    def evaluate_point(point: np.ndarray) -> float:
        # The key is a repr because the values of a Choice need not be hashable.
        if (key := repr(decode_point(point))) not in objective_cache:
            objective_cache[key] = objective(decode_point(point))
        return objective_cache[key]

    result = minimise(
        evaluate_point, [0] * len(space), [1] * len(space), optimiser=optimiser, budget=budget, seed=seed
    )
    return decode_point(result.point)
