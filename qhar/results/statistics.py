"""Confidence intervals and significance tests for clustered samples.

The clips of one subject are correlated, and so are the seeds of one clip. The independent sampling unit is
therefore the subject, and standard errors come from a jackknife that leaves out whole units.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from qhar.metrics import compute_nanmean

SIGNIFICANCE_LEVEL = 0.05
MAX_JACKKNIFE_GROUPS = 50  # with more units than this, each replicate leaves out several


class PairedDifference(NamedTuple):
    """The result of a paired t test on two models' accuracies.

    Attributes:
        mean: The mean difference, in [-1, 1].
        low: The lower bound of its 95% confidence interval.
        high: The upper bound.
        p_value: The two-sided p-value, not adjusted for multiple comparisons.
    """

    mean: float
    low: float
    high: float
    p_value: float

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval, (low, high)."""
        return self.low, self.high


def compute_paired_difference(
    differences: np.ndarray, unit_ids: np.ndarray, n_seeds: float = 1
) -> PairedDifference:
    """Run a paired t test over sampling units.

    A unit's clips and seeds are pooled first. Each clip has equal weight, as it has in the accuracy, so the
    standard error is the jackknife's, which for units of equal size is exactly that of the t test.

    Args:
        differences: (predictions,) values in [-1, 1], one for each clip and seed.
        unit_ids: (predictions,) the sampling unit of each difference.
        n_seeds: The mean number of predictions per clip.
    """
    unit_indices = np.unique(unit_ids, return_inverse=True)[1]
    sums, sizes = np.bincount(unit_indices, differences), np.bincount(unit_indices)
    mean = float(differences.mean())
    if len(sums) < 2:
        return PairedDifference(mean, low=-1.0, high=1.0, p_value=1.0)
    standard_error = float(np.sqrt((len(sums) - 1) * np.var((sums.sum() - sums) / (sizes.sum() - sizes))))
    # Zero variance among a few units does not prove zero variance in the population: assume one clip differs.
    if standard_error < 1e-12:
        standard_error = n_seeds / len(differences)
    distribution = stats.t(len(sums) - 1)
    margin = float(distribution.isf(SIGNIFICANCE_LEVEL / 2) * standard_error)
    return PairedDifference(
        mean,
        low=max(mean - margin, -1.0),
        high=min(mean + margin, 1.0),
        p_value=float(2 * distribution.sf(abs(mean) / standard_error)),
    )


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm-Bonferroni adjusted `p_values`, in order. They control the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)[np.argsort(order)].tolist()


def compute_jackknife_margin(
    statistic: Callable[[np.ndarray], np.ndarray], unit_ids: np.ndarray
) -> np.ndarray | float:
    """Return the margin of error (half-width) of a 95% t interval, by the delete-a-group jackknife.

    Args:
        statistic: Computes an array of estimates from a (predictions,) boolean mask of the rows to keep.
        unit_ids: (predictions,) the sampling unit of each row.

    Returns:
        A margin for each estimate, or infinity if there are fewer than two units.
    """
    groups = np.unique(unit_ids, return_inverse=True)[1] % MAX_JACKKNIFE_GROUPS
    if (n_groups := groups.max() + 1) < 2:
        return np.inf
    replicates = np.array([statistic(groups != group) for group in range(n_groups)])
    variance = (n_groups - 1) * compute_nanmean(np.square(replicates - compute_nanmean(replicates)))
    return stats.t.isf(SIGNIFICANCE_LEVEL / 2, n_groups - 1) * np.sqrt(variance)


def compute_wilson_interval(
    proportion: np.ndarray, margin: np.ndarray | float, n_clips: np.ndarray
) -> np.ndarray:
    """Convert `proportion ± margin` to a 95% Wilson score interval, of shape (2, *proportion.shape).

    As Korn and Graubard do for surveys, the effective sample size is the number of independent clips that
    would give `margin`, capped at `n_clips`. The interval stays in [0, 1], and its width is positive even
    for a proportion of 0 or 1.
    """
    z_squared = stats.norm.isf(SIGNIFICANCE_LEVEL / 2) ** 2
    variance = proportion * (1 - proportion)
    effective_size = np.divide(
        z_squared * variance, margin**2, out=np.full_like(proportion, np.inf), where=margin > 1e-9
    )
    n = np.minimum(effective_size, n_clips).clip(min=1e-9)
    center = (n * proportion + z_squared / 2) / (n + z_squared)
    half_width = np.sqrt(z_squared * (n * variance + z_squared / 4)) / (n + z_squared)
    return np.clip(
        [np.minimum(center - half_width, proportion), np.maximum(center + half_width, proportion)], 0, 1
    )
