"""`minimise`: bounded derivative-free minimisation, with one interface to every optimiser.

An optimiser is an infinite generator with an ask-and-tell protocol: it yields a candidate in the centred
unit box [-0.5, 0.5]ⁿ and is sent that candidate's objective value. `minimise` seeds it, maps its candidates
to the caller's bounds, enforces the budget and tracks the best point. Random search and TPE are defined
here, and the swarm algorithms in `qhar.search.swarms`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qhar.errors import InputError, import_optional
from qhar.search.swarms import (
    BOX_HALF_WIDTH,
    CandidateGenerator,
    propose_fire_hawk_candidates,
    propose_water_strider_candidates,
    propose_white_shark_candidates,
)


class SearchResult(NamedTuple):
    """The result of `minimise`.

    Attributes:
        point: The evaluated point with the lowest objective value, or the earliest of those that tie;
            float64 of shape (n_dimensions,).
        value: The objective value at `point`.
        values: The objective value of every evaluation, in order; float64 of shape (budget,). NaN is
            recorded as infinity.
    """

    point: np.ndarray
    value: float
    values: np.ndarray


def _propose_random_candidates(
    initial_population: np.ndarray, budget: int, rng: np.random.Generator
) -> CandidateGenerator:
    """Yield the start point, which is the first row of `initial_population`, then uniform samples."""
    yield initial_population[0]
    while True:
        yield rng.uniform(-BOX_HALF_WIDTH, BOX_HALF_WIDTH, len(initial_population[0]))


def _propose_tpe_candidates(
    initial_population: np.ndarray, budget: int, rng: np.random.Generator
) -> CandidateGenerator:
    """Yield the start point, then the suggestions of Optuna's tree-structured Parzen estimator (TPE)."""
    optuna = import_optional("optuna", extra="tune")
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=len(initial_population), seed=int(rng.integers(2**32))
    )
    # Optuna logs the creation of every study.
    previous_verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=sampler)
    optuna.logging.set_verbosity(previous_verbosity)
    start = {f"x{index}": coordinate for index, coordinate in enumerate(initial_population[0].tolist())}
    study.enqueue_trial(start)
    while True:
        trial = study.ask()
        value = yield np.array([trial.suggest_float(name, -BOX_HALF_WIDTH, BOX_HALF_WIDTH) for name in start])
        study.tell(trial, value)


OPTIMISERS = {
    "qwsa": propose_water_strider_candidates,
    "fho": propose_fire_hawk_candidates,
    "isso": propose_white_shark_candidates,
    "random": _propose_random_candidates,
    "tpe": _propose_tpe_candidates,
}
"""The candidate generator for each value of `optimiser`."""


def validate_search_arguments(optimiser: str, budget: int) -> None:
    """Check the arguments of `minimise`, so that a caller can fail before any expensive preparation.

    Args:
        optimiser: A key of `OPTIMISERS`.
        budget: The number of objective evaluations.

    Raises:
        InputError: If `optimiser` is unknown, or `budget` is not a positive integer.
        MissingExtraError: If `optimiser` is "tpe" and Optuna is not installed.
    """
    if optimiser not in OPTIMISERS:
        raise InputError(f"There is no optimiser {optimiser!r}; choose from {', '.join(OPTIMISERS)}.")
    if not isinstance(budget, int | np.integer) or budget < 1:
        raise InputError(f"budget must be an integer of at least 1; got {budget!r}.")
    if optimiser == "tpe":
        import_optional("optuna", extra="tune")


def minimise(
    objective: Callable[[np.ndarray], float],
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    optimiser: str = "qwsa",
    budget: int = 100,
    seed: int = 0,
    start: ArrayLike | None = None,
) -> SearchResult:
    """Minimise a function within bounds, without gradients.

    The swarm algorithms have a population size of floor(sqrt(budget)), clipped to [4, 30]. TPE runs
    that many start-up trials.

    Args:
        objective: Maps a float64 point of shape (n_dimensions,) to the value to minimise. It may modify its
            argument. NaN counts as infinity, the worst value.
        lower: Inclusive lower bounds, finite, of shape (n_dimensions,).
        upper: Inclusive upper bounds, finite and greater than `lower`, of the same shape.
        optimiser: "qwsa" (Quantum Water Strider Algorithm), "fho" (Fire Hawk Optimizer), "isso" (improved
            Shark Smell Optimization), "random" (uniform random search) or "tpe" (Optuna's tree-structured
            Parzen estimator, which needs the `tune` extra). "qwsa" runs no circuit, and "isso" uses the
            update rules of the White Shark Optimizer.
        budget: The exact number of calls to `objective`. There is no early stopping.
        seed: The random seed. For a deterministic `objective`, it determines every evaluated point.
        start: The first point to evaluate, of shape (n_dimensions,), which is clipped to the bounds. None
            draws it at random.

    Returns:
        The best `point`, its `value`, and the `values` of all evaluations.

    Raises:
        InputError: If `optimiser`, `budget` or the bounds are invalid.
        MissingExtraError: If `optimiser` is "tpe" and Optuna is not installed.

    Examples:
        >>> result = minimise(lambda x: (x[0] - 1) ** 2, [-5], [5], budget=200)
        >>> round(float(result.point[0]), 1)
        1.0
    """
    validate_search_arguments(optimiser, budget)
    lower, upper = np.asarray(lower, float), np.asarray(upper, float)
    if (
        lower.ndim != 1
        or lower.shape != upper.shape
        or not np.isfinite(np.r_[lower, upper]).all()
        or any(lower >= upper)
    ):
        raise InputError(
            "lower and upper must be finite vectors of equal length, with lower below upper in every "
            f"dimension; got lower={lower} and upper={upper}."
        )
    rng = np.random.default_rng(seed)
    population_size = min(max(math.isqrt(budget), 4), 30)
    population = rng.uniform(-BOX_HALF_WIDTH, BOX_HALF_WIDTH, (population_size, len(lower)))
    if start is not None:
        population[0] = np.clip((np.asarray(start) - lower) / (upper - lower), 0, 1) - BOX_HALF_WIDTH
    candidates = OPTIMISERS[optimiser](population, budget, rng)
    values, best_point, best_value = np.empty(budget), lower, math.inf
    for index in range(budget):
        candidate = next(candidates) if index == 0 else candidates.send(float(values[index - 1]))
        point = (lower + (candidate + BOX_HALF_WIDTH) * (upper - lower)).clip(lower, upper)
        values[index] = np.fmin(objective(point.copy()), math.inf)  # fmin replaces NaN by the other operand
        if index == 0 or values[index] < best_value:
            best_point, best_value = point, float(values[index])
    return SearchResult(best_point, best_value, values)
