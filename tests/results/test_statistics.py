import numpy as np
import pytest
from scipy import special, stats

from qhar.results.statistics import (
    adjust_holm,
    compute_jackknife_margin,
    compute_paired_difference,
    compute_wilson_interval,
)


def simulate_correctness(rng, sizes, n_seeds=3):
    """Sample 0/1 correctness for two models of equal expected accuracy, with subject and clip effects."""
    unit_ids = np.repeat(np.arange(len(sizes)), sizes)
    shared_logits = 1.5 + rng.normal(0, 0.7, len(sizes))[unit_ids] + rng.normal(0, 1, len(unit_ids))
    logits = shared_logits + rng.normal(0, 0.5, (2, 1, len(sizes)))[..., unit_ids]
    correct = rng.random((2, n_seeds, len(unit_ids))) < special.expit(logits)
    return correct.reshape(2, -1).astype(float), np.tile(unit_ids, n_seeds)


@pytest.mark.parametrize("sizes", [[20] * 5, [10] * 9, [8, 12, 20, 25, 35]])
def test_paired_interval_has_95_percent_coverage_under_the_null(sizes):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        (first, second), unit_ids = simulate_correctness(rng, sizes)
        difference = compute_paired_difference(first - second, unit_ids)
        covered.append(difference.low <= 0 <= difference.high)
    assert 0.93 <= np.mean(covered) <= 0.97


def test_accuracy_interval_has_nominal_coverage_with_five_subjects():
    rng, covered = np.random.default_rng(1), []
    true_accuracy = simulate_correctness(rng, [20] * 20_000)[0].mean()
    for _ in range(500):
        (correct, _), unit_ids = simulate_correctness(rng, [20] * 5)
        margin = compute_jackknife_margin(
            lambda mask, correct=correct: correct[mask].mean(keepdims=True), unit_ids
        )
        low, high = compute_wilson_interval(correct.mean(keepdims=True), margin, np.array([100]))[:, 0]
        covered.append(low <= true_accuracy <= high)
    assert 0.93 <= np.mean(covered) <= 0.995


def test_paired_difference_matches_scipy_for_equal_sized_units():
    (first, second), unit_ids = simulate_correctness(np.random.default_rng(2), [10] * 9)
    expected = stats.ttest_rel(*(np.bincount(unit_ids, correct) / 30 for correct in (first, second)))
    difference = compute_paired_difference(first - second, unit_ids)
    assert difference[1:] == pytest.approx([*expected.confidence_interval(), expected.pvalue])


def test_duplicated_seeds_do_not_narrow_the_paired_interval():
    (first, second), unit_ids = simulate_correctness(np.random.default_rng(3), [10] * 9, n_seeds=1)
    single_seed = compute_paired_difference(first - second, unit_ids)
    assert compute_paired_difference(np.tile(first - second, 5), np.tile(unit_ids, 5)) == pytest.approx(
        single_seed
    )


def test_zero_variance_interval_has_positive_width_independent_of_seed_count():
    single_seed = compute_paired_difference(np.zeros(90), np.arange(90) % 9)
    assert single_seed.low < 0 < single_seed.high
    assert compute_paired_difference(np.zeros(270), np.arange(270) % 9, n_seeds=3) == pytest.approx(
        single_seed
    )


def test_zero_variance_between_two_units_is_not_significant():
    assert compute_paired_difference(np.array([1.0, 0, 0, 1, 0, 0]), np.repeat([0, 1], 3)).p_value > 0.05


@pytest.mark.parametrize("n_correct", [0, 17, 20])
def test_wilson_interval_matches_scipy_for_zero_margin(n_correct):
    expected = stats.binomtest(n_correct, 20).proportion_ci(method="wilson")
    assert compute_wilson_interval(np.array([n_correct / 20]), np.zeros(1), np.array([20]))[
        :, 0
    ] == pytest.approx(expected)


def test_adjust_holm_is_step_down_and_preserves_input_order():
    assert adjust_holm([0.04, 0.005, 0.03, 0.6, 0.7]) == pytest.approx([0.12, 0.025, 0.12, 1, 1])
    assert adjust_holm([]) == []
