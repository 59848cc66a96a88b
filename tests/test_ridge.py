import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from qhar.ridge import get_evaluable_mask, solve_group_ridge


@pytest.mark.parametrize("seed", range(5))
def test_coefficients_and_out_of_fold_scores_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    X, targets, groups = rng.normal(size=(40, 5)), rng.normal(size=(40, 3)), 7 * rng.integers(12, size=40)
    reference = KernelRidge(alpha=0.3, kernel="rbf")
    result = solve_group_ridge(rbf_kernel(X) + 0.3 * np.eye(40), targets, groups)
    np.testing.assert_allclose(result.coefficients, reference.fit(X, targets).dual_coef_, atol=1e-10)
    expected = cross_val_predict(reference, X, targets, groups=groups, cv=LeaveOneGroupOut())
    np.testing.assert_allclose(result.out_of_fold_scores, expected, atol=1e-10)


def test_out_of_fold_scores_have_correct_gradients():
    rng = np.random.default_rng(0)
    targets, groups = rng.normal(size=(7, 2)), np.array([0, 1, 1, 2, 0, 3, 1])

    def compute_scores(X):
        return solve_group_ridge(X @ X.T + torch.eye(7), targets, groups).out_of_fold_scores

    assert torch.autograd.gradcheck(compute_scores, torch.tensor(rng.normal(size=(7, 3)), requires_grad=True))


def test_class_confined_to_one_group_is_not_evaluable():
    mask = get_evaluable_mask(np.array([0, 0, 1, 1]), np.array([0, 1, 2, 2]))
    assert mask.tolist() == [True, True, False, False]


def test_large_groups_of_equal_size_are_solved_after_the_thread_count_is_set():
    rng = np.random.default_rng(0)
    X, targets, groups = rng.normal(size=(900, 5)), rng.normal(size=(900, 2)), np.arange(900) % 3
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        scores = solve_group_ridge(rbf_kernel(X) + np.eye(900), targets, groups).out_of_fold_scores
    finally:
        torch.set_num_threads(thread_count)
    expected = cross_val_predict(KernelRidge(kernel="rbf"), X, targets, groups=groups, cv=LeaveOneGroupOut())
    np.testing.assert_allclose(scores, expected, atol=1e-10)
