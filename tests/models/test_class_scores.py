import numpy as np
from sklearn.utils.estimator_checks import parametrize_with_checks

from qhar import ClassScores
from qhar.models import class_scores


def solve_primal_ridge(X, targets, weights, mean_squared_norm):
    """Solve weighted ridge regression by its normal equations, with a constant feature as the intercept."""
    design = np.c_[X, np.full(len(X), np.sqrt(mean_squared_norm))]
    penalty = class_scores.RIDGE_PENALTY * mean_squared_norm * np.eye(design.shape[1])
    solution = np.linalg.solve(design.T * weights @ design + penalty, design.T * weights @ targets)
    return solution[:-1], solution[-1] * np.sqrt(mean_squared_norm)


def test_weights_and_out_of_fold_scores_match_explicit_refits():
    rng = np.random.default_rng(0)
    X, labels, groups = rng.normal(size=(24, 40)), np.arange(24) % 3, np.arange(24) // 6
    weights, targets = rng.uniform(0.1, 1, 24), class_scores.OUTPUT_GAIN * (np.eye(3)[labels] - 1 / 3)
    X -= X.mean(axis=0)
    mean_squared_norm = np.square(X).sum(axis=1).mean()
    ridge = class_scores.fit_linear_ridge(X + 5, labels, groups, weights, rng)
    np.testing.assert_allclose(
        ridge.weights, solve_primal_ridge(X, targets, weights, mean_squared_norm)[0], atol=1e-5
    )
    for is_test in (groups == group for group in range(4)):
        slope, intercept = solve_primal_ridge(
            X[~is_test], targets[~is_test], weights[~is_test], mean_squared_norm
        )
        np.testing.assert_allclose(
            ridge.out_of_fold_scores[is_test], X[is_test] @ slope + intercept, atol=1e-6
        )


def test_sharded_weights_approximate_the_unsharded_ones(monkeypatch):
    rng, labels = np.random.default_rng(0), np.arange(600) % 3
    X = rng.normal(size=(600, 10)) + 2 * (np.eye(3, 10)[labels] - np.eye(3, 10).mean(axis=0))
    unsharded = class_scores.fit_linear_ridge(X, labels, np.arange(600), np.ones(600), rng)
    monkeypatch.setattr(class_scores, "MAX_SHARD_SAMPLES", 200)
    np.testing.assert_allclose(
        class_scores.fit_linear_ridge(X, labels, np.arange(600), np.ones(600), rng).weights,
        unsharded.weights,
        atol=0.03,
    )


@parametrize_with_checks([ClassScores()])
def test_class_scores_passes_estimator_checks(estimator, check):
    check(estimator)
