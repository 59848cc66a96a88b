"""Aggregate per-step feature streams into one vector per clip, whose dot products compare actions.

Each aggregator produces one feature block. It is fitted without labels, and its dataclass fields are saved
in model files. `STREAM_WEIGHTS` maps each stream that it reads to that stream's standard deviation after
scaling.

A stream is a named quantity, such as the joint positions, at each of a clip's 32 time steps;
`compute_streams` concatenates streams to (n clips, steps, stream_width). `clips` have been scaled and rotated
onto `body`, the mean training skeleton, and `clips.speed` is their RMS joint speed at each step. A step's
progress is the fraction of the clip's movement before it, and the phases are three soft windows of progress.
A feature block is a named group of columns. The paper is that of Bukht et al., which qhar implements.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from qhar.features.skeleton import temporal
from qhar.features.skeleton.body import AlignedClips, ReferenceSkeleton
from qhar.features.skeleton.streams import compute_stream_scales, compute_streams


@dataclass(frozen=True)
class MotionAggregator:
    """A kernel mean embedding of a clip's poses and velocities, for each phase of the movement.

    Random Fourier features approximate a Gaussian kernel of unit bandwidth between steps. The dot product of
    two clips therefore measures how often they have similar poses and velocities at a similar phase.

    Attributes:
        frequencies: The random projection (stream_width, FREQUENCY_COUNT), with the stream scales included.
    """

    STREAM_WEIGHTS: ClassVar = {"positions": 0.6, "velocity_context": 1.3, "up": 1.0}
    FREQUENCY_COUNT: ClassVar = 1024

    frequencies: np.ndarray

    @classmethod
    def fit(cls, body: ReferenceSkeleton, clips: AlignedClips, rng: np.random.Generator) -> Self:
        """Fit the stream scales to `clips`, and draw the frequencies from `rng`."""
        scales = compute_stream_scales(cls.STREAM_WEIGHTS, body, clips)
        return cls(scales[:, None] * rng.standard_normal((len(scales), cls.FREQUENCY_COUNT), np.float32))

    @property
    def width(self) -> int:
        """The number of output features."""
        return temporal.PHASE_COUNT * 2 * self.frequencies.shape[1]

    def transform(self, body: ReferenceSkeleton, clips: AlignedClips) -> np.ndarray:
        """Return the features (n, width) of `clips`."""
        # tensordot makes one large matrix product, which is faster than `@` with one for each clip.
        angles = np.tensordot(compute_streams(self.STREAM_WEIGHTS, body, clips), self.frequencies, axes=1)
        weights = temporal.compute_phase_weights(clips.speed) / angles.shape[2] ** 0.5
        pooled = np.concatenate([weights @ np.cos(angles), weights @ np.sin(angles)], axis=2)
        return pooled.reshape(-1, self.width)


@dataclass(frozen=True)
class GeometryAggregator:
    """Second-order pooling of the paper's skeleton descriptors and the joint velocities.

    The streams' principal components and a cosine basis of time form a second-moment matrix, which says what
    varies together and when. Matrix power normalisation gives a small movement nearly the weight of a large
    one. The output is the upper triangle, scaled to preserve the Frobenius inner product.

    Attributes:
        mean: The training mean of the streams, of shape (stream_width,).
        components: The principal axes (stream_width, at most MAX_COMPONENTS), with the scales included.
    """

    STREAM_WEIGHTS: ClassVar = {
        "procrustes": 0.35,
        "extension": 0.35,
        "angles": 0.35,
        "bone_directions": 0.8,
        "velocity": 1.0,
    }
    MAX_COMPONENTS: ClassVar = 56
    TIME_BASIS_SIZE: ClassVar = 4
    MATRIX_POWER: ClassVar = 0.25

    mean: np.ndarray
    components: np.ndarray

    @classmethod
    def fit(cls, body: ReferenceSkeleton, clips: AlignedClips, rng: np.random.Generator) -> Self:
        """Fit the stream scales and a randomised PCA, seeded from `rng`, to the steps of `clips`."""
        from sklearn.utils.extmath import randomized_svd

        scales = compute_stream_scales(cls.STREAM_WEIGHTS, body, clips)
        samples = compute_streams(cls.STREAM_WEIGHTS, body, clips).reshape(-1, len(scales))
        mean = samples.mean(axis=0)
        _, _, axes = randomized_svd(
            (samples - mean) * scales, cls.MAX_COMPONENTS, n_iter=2, random_state=rng.integers(2**31)
        )
        return cls(mean, np.ascontiguousarray((axes * scales).T))

    @property
    def width(self) -> int:
        """The number of output features."""
        matrix_size = self.components.shape[1] + self.TIME_BASIS_SIZE
        return matrix_size * (matrix_size + 1) // 2

    def transform(self, body: ReferenceSkeleton, clips: AlignedClips) -> np.ndarray:
        """Return the features (n, width) of `clips`."""
        scores = np.tensordot(
            compute_streams(self.STREAM_WEIGHTS, body, clips) - self.mean, self.components, axes=1
        )
        progress = temporal.compute_progress(clips.speed)
        time_basis = 0.5 * np.cos(np.pi * progress[..., None] * np.arange(self.TIME_BASIS_SIZE))
        moments = compute_moment_power(np.concatenate([scores, time_basis], axis=2), self.MATRIX_POWER)
        rows, columns = np.triu_indices(moments.shape[1])
        return moments[:, rows, columns] * np.where(rows == columns, 1, np.sqrt(2))


class InvariantAggregator(GeometryAggregator):
    """Second-order pooling of streams that are invariant to heading: distances, heights and their rates.

    From the side or from behind, a tracker often mistakes which way a person faces.
    """

    STREAM_WEIGHTS: ClassVar = {
        "log_distances": 0.8,
        "distance_rates": 0.7,
        "bone_inclinations": 0.7,
        "vertical_velocity": 0.4,
        "vertical_displacement": 0.4,
        "height_asymmetry": 0.4,
        "speeds": 0.4,
    }
    MAX_COMPONENTS: ClassVar = 72


class PairMotionAggregator(MotionAggregator):
    """The kernel mean embedding of two people's poses, velocities and contact, in one person's frame."""

    STREAM_WEIGHTS: ClassVar = {"positions": 0.5, "velocity_context": 1.1, "contact": 0.6}


class PairGeometryAggregator(GeometryAggregator):
    """Second-order pooling of the distances between two people's joints, and of their rates of change."""

    STREAM_WEIGHTS: ClassVar = {"partner_log_distances": 0.8, "partner_distance_rates": 0.7, "contact": 0.7}


type Aggregator = MotionAggregator | GeometryAggregator

# The keys are the block names in model files.
PERSON_AGGREGATORS: dict[str, type[Aggregator]] = {
    "motion": MotionAggregator,
    "geometry": GeometryAggregator,
    "invariants": InvariantAggregator,
}
PAIR_AGGREGATORS: dict[str, type[Aggregator]] = {
    "pair-motion": PairMotionAggregator,
    "pair-geometry": PairGeometryAggregator,
}


def compute_moment_power(series: np.ndarray, power: float, *, regularization: float = 1e-3) -> np.ndarray:
    """Return the second-moment matrices (n, width, width) of `series` (n, steps, width), raised to `power`.

    Eigenvalues below the fraction `regularization` of the trace are damped, so that rounding errors are not
    amplified.
    """
    series = series / np.sqrt(series.shape[1])
    # The Gram matrix of the steps has the same non-zero eigenvalues, and is smaller.
    eigenvalues, eigenvectors = np.linalg.eigh(series @ series.mT)
    gains = (eigenvalues + regularization * eigenvalues.sum(axis=1, keepdims=True)) ** ((power - 1) / 2)
    factor = (eigenvectors * gains[:, None]).mT @ series
    return factor.mT @ factor
