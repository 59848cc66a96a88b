"""Resample skeleton clips to a fixed number of steps, and parameterise time by arc length.

A step's progress is the fraction of the clip's total movement that precedes it. Pooling by progress instead
of clock time makes features nearly invariant to pauses and tempo.

In shapes, n is the number of clips. `speed` is the RMS speed of the joints at each step. A phase is the
beginning, middle or end of the movement.
"""

import math

import numpy as np

from qhar.features.skeleton.geometry import EPSILON

STEP_COUNT = 32
PHASE_COUNT = 3
PROGRESS_BANDWIDTH = 0.3  # of the Gaussian kernel between two values of progress
PAUSE_WEIGHT = 0.3  # the weight of a step without motion; a step at the clip's mean speed has 1 more


def resample_frames(frames: np.ndarray, step_count: int) -> np.ndarray:
    """Resample `frames` (n_frames, ...) to (step_count, ...), with anti-aliasing.

    Each step is the mean of the linearly interpolated signal over one of `step_count` equal intervals.
    """
    last_index = len(frames) - 1
    sample_count = step_count * max(4, math.ceil(last_index / step_count))
    positions = (np.arange(sample_count) + 0.5) * (last_index / sample_count)
    indices = positions.astype(int)
    fractions = (positions - indices)[:, None]
    rows = frames.reshape(len(frames), -1)
    samples = (1 - fractions) * rows[indices] + fractions * rows[np.minimum(indices + 1, last_index)]
    return samples.reshape(step_count, -1, *frames.shape[1:]).mean(axis=1)


def stack_adjacent_steps(series: np.ndarray) -> np.ndarray:
    """Stack the previous, current and next steps of `series` (n, steps, k, ...) to (n, steps, 3k, ...)."""
    padded = np.concatenate([series[:, :1], series, series[:, -1:]], axis=1)
    return np.concatenate([padded[:, :-2], series, padded[:, 2:]], axis=2)


def compute_step_weights(speed: np.ndarray) -> np.ndarray:
    """Return each step's fraction of its clip's movement, given `speed` (n, steps). Each row sums to 1."""
    weights = speed / (speed.mean(axis=1, keepdims=True) + EPSILON) + PAUSE_WEIGHT
    return weights / weights.sum(axis=1, keepdims=True)


def compute_progress(speed: np.ndarray) -> np.ndarray:
    """Return the normalised arc length in [0, 1] at the middle of each step, given `speed` (n, steps)."""
    weights = compute_step_weights(speed)
    return weights.cumsum(axis=1) - weights / 2


def compute_phase_weights(speed: np.ndarray) -> np.ndarray:
    """Return the pooling weights (n, PHASE_COUNT, steps) for clips with the given `speed` (n, steps).

    They are Nyström features of a Gaussian kernel on progress. The dot product of two pooled clips therefore
    compares every pair of their steps, and gives most weight to those with equal progress.
    """
    landmarks = np.linspace(0, 1, PHASE_COUNT)
    landmark_kernel, step_kernel = (
        np.exp(-0.5 * np.square((progress[..., None, :] - landmarks[:, None]) / PROGRESS_BANDWIDTH))
        for progress in (landmarks, compute_progress(speed))
    )
    features = np.linalg.solve(np.linalg.cholesky(landmark_kernel), step_kernel)
    return (features * compute_step_weights(speed)[:, None]).astype(np.float32)
