"""`minimise` with every optimiser, and hyperparameter search spaces."""

import sys

import numpy as np
import pytest

from qhar.errors import InputError, MissingExtraError
from qhar.search import OPTIMISERS, Choice, Range, minimise, search_hyperparameters

LOWER_BOUNDS, UPPER_BOUNDS = np.array([-5.0, 0.0, 10.0]), np.array([5.0, 0.1, 30.0])
# Each has its minimum at the origin.
BENCHMARK_FUNCTIONS = {
    "sphere": lambda z: z @ z,
    "rastrigin": lambda z: np.sum(z**2 + 10 - 10 * np.cos(2 * np.pi * z)),
    "rosenbrock": lambda z: np.sum(100 * (z[1:] - z[:-1] ** 2 - 2 * z[:-1]) ** 2 + z[:-1] ** 2),
}


def record_search(optimiser, budget, **options):
    """Run `minimise`; return the evaluated points, of shape (budget, 3), and the result."""
    points = []

    def record_point(point):
        points.append(point)
        return -point.sum()  # the minimum is at the upper bounds, so candidates must be clipped

    result = minimise(record_point, LOWER_BOUNDS, UPPER_BOUNDS, optimiser=optimiser, budget=budget, **options)
    return np.array(points), result


@pytest.mark.parametrize("budget", [1, 3, 37])
@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_minimise_respects_budget_and_bounds_and_returns_best_point(optimiser, budget):
    points, result = record_search(optimiser, budget)
    assert len(points) == budget
    assert (points >= LOWER_BOUNDS).all()
    assert (points <= UPPER_BOUNDS).all()
    np.testing.assert_array_equal(result.values, -points.sum(axis=1))
    np.testing.assert_array_equal(result.point, points[result.values.argmin()])


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_seed_determines_evaluated_points(optimiser):
    points, same_seed_points, other_seed_points = (
        record_search(optimiser, 20, seed=seed)[0] for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(points, same_seed_points)
    assert not np.allclose(points, other_seed_points)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_start_point_is_evaluated_first(optimiser):
    np.testing.assert_allclose(record_search(optimiser, 5, start=[1, 0.02, 11])[0][0], [1, 0.02, 11])


@pytest.mark.parametrize("function", BENCHMARK_FUNCTIONS.values(), ids=BENCHMARK_FUNCTIONS)
@pytest.mark.parametrize("swarm", ["qwsa", "fho", "isso"])
def test_swarms_outperform_random_search_on_shifted_functions(swarm, function):
    def find_minimum(optimiser, seed):
        shift = np.random.default_rng([seed, 1]).uniform(-3, 3, 5)
        return minimise(
            lambda x: function(x - shift), [-5] * 5, [5] * 5, optimiser=optimiser, budget=600, seed=seed
        ).value

    assert sum(find_minimum(swarm, seed) < find_minimum("random", seed) for seed in range(12)) >= 8


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_nan_objective_value_is_never_best(optimiser):
    result = minimise(lambda x: np.nan if x[0] < 0.5 else x[0], [0], [1], optimiser=optimiser, budget=30)
    assert 0.5 <= result.value == result.point[0]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"optimiser": "pso"}, "choose from qwsa"),
        ({"budget": 0}, "at least 1"),
        ({"upper": [0]}, "lower below upper"),
        ({"upper": [np.inf]}, "finite"),
    ],
)
def test_minimise_rejects_invalid_arguments(arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        minimise(np.sum, **{"lower": [0], "upper": [1], **arguments})


def test_tpe_without_optuna_raises_missing_extra_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(MissingExtraError, match=r"\[tune\]"):
        minimise(np.sum, [0], [1], optimiser="tpe")


def test_range_decodes_integer_linear_and_logarithmic_scales():
    assert list(map(Range(1, 3).decode_coordinate, (0, 0.3, 0.4, 0.6, 0.7, 1))) == [1, 1, 2, 2, 3, 3]
    assert Range(0.0, 0.5).decode_coordinate(0.5) == 0.25
    assert Range(0.001, 0.1).decode_coordinate(0.5) == 0.01


def test_hyperparameter_search_finds_optimum_without_duplicate_evaluations():
    evaluated = []

    def compute_loss(hyperparameters):
        evaluated.append(tuple(hyperparameters.values()))
        return abs(hyperparameters["depth"] - 3) + (hyperparameters["kind"] != "b")

    space = {"depth": Range(1, 4), "kind": Choice(("a", "b"))}
    assert search_hyperparameters(compute_loss, space, optimiser="random", budget=60, seed=0) == {
        "depth": 3,
        "kind": "b",
    }
    assert len(evaluated) == len(set(evaluated))
