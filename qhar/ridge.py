"""Kernel ridge regression with closed-form leave-one-group-out cross-validation.

With G = (K + Λ)⁻¹ and dual coefficients α = GY, the predictions for a group g from a fit that excludes it
are Y_g − (G_gg)⁻¹ α_g. One matrix inverse therefore gives the out-of-fold scores of every group.
K is the kernel matrix, Λ the diagonal penalty and Y the targets; a subscript g selects a group's samples.
"""

from typing import NamedTuple

import numpy as np
import torch


class RidgeResult[Array](NamedTuple):
    """Dual coefficients and out-of-fold predictions, both of shape (samples, outputs)."""

    coefficients: Array
    out_of_fold_scores: Array


def solve_group_ridge[Array: (np.ndarray, torch.Tensor)](
    gram: Array, targets: np.ndarray, groups: np.ndarray
) -> RidgeResult[Array]:
    """Solve a kernel ridge regression, and predict each group from a fit that excludes it.

    Args:
        gram: K + Λ, the float64 kernel matrix plus the diagonal penalty, of shape (samples, samples).
        targets: Y, float64 of shape (samples, outputs).
        groups: The group of each sample, of shape (samples,).

    Returns:
        Arrays of the same type as `gram`. Tensors are differentiable with respect to it.
    """
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(torch.as_tensor(gram)))
    scores = torch.tensor(targets)
    coefficients = inverse @ torch.tensor(targets)
    group_sizes = np.unique(groups, return_counts=True)[1]
    by_group, sample_group_sizes = np.argsort(groups, kind="stable"), group_sizes.repeat(group_sizes)
    for size in np.unique(group_sizes):  # groups of one size are solved as a batch
        members = torch.tensor(by_group[sample_group_sizes == size].reshape(-1, size))
        blocks = inverse[members[:, :, None], members[:, None]]
        # Not `linalg.solve`: MKL's batched LU fails on large blocks once torch's thread count has been set.
        scores[members] -= torch.cholesky_solve(coefficients[members], torch.linalg.cholesky(blocks))
    if isinstance(gram, np.ndarray):
        return RidgeResult(coefficients.numpy(), scores.numpy())
    return RidgeResult(coefficients, scores)


def get_evaluable_mask(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return whether each sample's class is still in the training data when its group is held out."""
    groups_per_class = np.bincount(np.unique(np.c_[labels, groups], axis=0)[:, 0])
    return groups_per_class[labels] > 1
