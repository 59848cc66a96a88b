"""Synthetic training samples by mixup: interpolation between pairs of real ones, with scaling and noise."""

from typing import NamedTuple

import numpy as np

from qhar.preprocessing.training_set import TrainingSet

MAX_MIXUP_WEIGHT = 0.5  # of the second sample
NORM_SCALE_RANGE = (0.4, 1.0)  # after PCA, a new clip has a smaller norm than a training clip
MAX_NOISE_SCALE = 0.7  # in standard deviations along each principal axis
MAX_NOISE_RANK = 256


class MixupSamples(NamedTuple):
    """Synthetic inputs (samples, features), and the index of the real sample that dominates each."""

    inputs: np.ndarray
    main_index: np.ndarray


def sample_mixup(data: TrainingSet, size: int, rng: np.random.Generator) -> MixupSamples:
    """Draw `size` class-balanced pairs from `data`, mix them, rescale them about the mean and add noise."""
    from sklearn.utils.extmath import randomized_svd

    mean, weights = data.compute_moments()[0], data.balanced_weights
    centered = data.inputs - mean
    # The noise has the covariance of the inputs, so it does not depend on how they were rotated.
    scaled = centered * np.sqrt(data.sample_weight / data.sample_weight.sum())[:, None]
    _, stds, axes = randomized_svd(scaled, min(MAX_NOISE_RANK, *scaled.shape), n_iter=0, random_state=0)
    indices = rng.choice(len(data), (2, size), p=weights / weights.sum())
    first, second = centered[indices]
    mixup_weight = MAX_MIXUP_WEIGHT * rng.random((size, 1))
    noise_scale = MAX_NOISE_SCALE * rng.random((size, 1))
    norm_scale = rng.uniform(*NORM_SCALE_RANGE, size=(size, 1))
    mixed = norm_scale * ((1 - mixup_weight) * first + mixup_weight * second)
    noise = rng.standard_normal((size, len(stds)), np.float32) @ (stds[:, None] * axes).astype(np.float32)
    return MixupSamples((mixed + noise_scale * noise).astype(np.float32) + mean, indices[0])
