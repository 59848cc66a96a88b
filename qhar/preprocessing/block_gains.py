"""Multiple kernel learning: a gain for each descriptor block, fitted by leave-one-group-out cross-validation.

The linear kernels K_b of the blocks are combined as K = Σ_b g_b K_b. L-BFGS-B minimises the class-balanced
cross-entropy of a ridge classifier's out-of-fold scores over log g, under a Gaussian prior at g = 1.

A block is the feature columns from one descriptor (feature extractor). `solve_group_ridge` computes the
out-of-fold scores in closed form, so they are differentiable with respect to g.
"""

from collections.abc import Sequence

import numpy as np
import scipy
import torch

from qhar.ridge import get_evaluable_mask, solve_group_ridge

RIDGE_PENALTY = 0.1  # as a fraction of the samples' mean squared norm
INITIAL_LOGIT_SCALE = 8.0  # from ridge scores to logits; it is optimised with the gains
PRIOR_PRECISION = 1.0  # on each log gain, against the loss summed over samples
MAX_LOG_GAIN = 3.0
MAX_ITERATIONS = 8
LABEL_SMOOTHING = 0.02


def fit_block_gains(blocks: Sequence[np.ndarray], labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Fit the factor on each block's variance.

    Args:
        blocks: Centred features of shape (samples, block width).
        labels: Class indices of shape (samples,).
        groups: The cross-validation group of each sample.

    Returns:
        Gains of shape (blocks,) that preserve the total variance; all 1 if nothing can be held out.
    """
    is_evaluable = get_evaluable_mask(labels, groups)  # True if the sample's class is in another group too
    if len(blocks) < 2 or not is_evaluable.any():
        return np.ones(len(blocks))
    kernels = torch.tensor(np.stack([block @ block.T for block in blocks]), dtype=torch.float64)
    targets = np.eye(labels.max() + 1)[labels]
    targets -= targets.mean(axis=0)
    weights = torch.tensor(len(labels) / len(set(labels)) / np.bincount(labels)[labels] * is_evaluable)

    @torch.enable_grad()
    def compute_loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        log_factors = torch.tensor(values, requires_grad=True)  # the logit scale, then the gains
        kernel = torch.tensordot(log_factors[1:].exp(), kernels, 1)
        kernel = kernel / (kernel.diagonal().mean() + 1e-30) + 1  # the constant is an intercept
        ridge = solve_group_ridge(kernel + RIDGE_PENALTY * torch.eye(len(kernel)), targets, groups)
        logits = INITIAL_LOGIT_SCALE * log_factors[0].exp() * ridge.out_of_fold_scores
        losses = torch.nn.functional.cross_entropy(
            logits, torch.tensor(labels), reduction="none", label_smoothing=LABEL_SMOOTHING
        )
        loss = weights @ losses + PRIOR_PRECISION * log_factors.square().sum() / 2
        return loss.item(), torch.autograd.grad(loss, log_factors)[0].numpy()

    result = scipy.optimize.minimize(
        compute_loss_and_gradient,
        np.zeros(len(blocks) + 1),
        jac=True,
        bounds=scipy.optimize.Bounds(-MAX_LOG_GAIN, MAX_LOG_GAIN),
        options={"maxiter": MAX_ITERATIONS},
    )
    gains = np.exp(result.x[1:])
    variances = kernels.diagonal(dim1=1, dim2=2).mean(dim=1).numpy() + 1e-30
    return gains * variances.sum() / (gains @ variances)
