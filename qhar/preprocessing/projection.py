"""Weighted PCA, optionally followed by LDA, from thousands of features to a circuit's inputs.

A quantum circuit takes a vector either as amplitudes (normalised to unit length, as its initial state) or as
angles (one for each input rotation). It may encode consecutive blocks of the vector independently, on
separate qubits or in separate runs. Its outputs are expectation values; for example, ⟨Z⟩ = cos θ after a
rotation by θ.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from qhar.errors import InputError

ANGLE_SCALE = 2.0  # a rotation by θ changes the amplitudes by θ/2
ANGLE_OFFSET_RANGE = (0.5, 2.5)  # radians; near 0 and π, ⟨Z⟩ is insensitive to the angle
LDA_SHRINKAGE = 0.3


class CircuitInputSpec(NamedTuple):
    """The inputs that a circuit takes.

    Attributes:
        width: The number of values.
        takes_angles: Whether they are angles rather than amplitudes.
        block_count: How many groups of them are encoded independently.
        needs_constant: Whether each group must start with a constant, which the encoding does not add itself.
    """

    width: int
    takes_angles: bool = False
    block_count: int = 1
    needs_constant: bool = True


@dataclass(frozen=True, eq=False)
class Projection:
    """The affine map `(X - mean) @ components + offset`.

    If the circuit `needs_constant`, the first output of each block is 1. Without it, normalisation would
    discard a sample's sign and norm, and the measurements would have no term that is linear in the features.
    For angles, the offsets are fixed pseudo-random values. With several blocks, a random rotation spreads
    every component over all of them.

    Attributes:
        mean: Shape (features,).
        components: Shape (features, outputs).
        offset: Shape (outputs,).
    """

    mean: np.ndarray
    components: np.ndarray
    offset: np.ndarray

    @classmethod
    def fit(
        cls,
        X: np.ndarray,
        sample_weight: np.ndarray,
        input_spec: CircuitInputSpec,
        *,
        max_components: int,
        rms_norm: float,
        lda_labels: np.ndarray | None = None,
        seed: int = 0,
    ) -> Self:
        """Fit the principal components of `X` (samples, features) by randomised SVD.

        Args:
            X: The training features.
            sample_weight: Shape (samples,).
            input_spec: What the circuit takes, which also bounds the number of components.
            max_components: The most principal components to keep.
            rms_norm: The RMS norm of an average block of outputs, before ANGLE_SCALE and the offset.
            lda_labels: If given, the components are reduced further to their linear discriminants.
                Otherwise the projection depends on no label.
            seed: Seeds the SVD.
        """
        from sklearn.utils.extmath import randomized_svd

        width, takes_angles, block_count, needs_constant = input_spec
        value_count = width - block_count * needs_constant
        weights = (sample_weight / sample_weight.sum()).astype(X.dtype)
        mean = weights @ X
        centered = X - mean
        centered *= np.sqrt(weights)[:, None]
        component_count = min(max_components, value_count, *X.shape)
        components = randomized_svd(centered, component_count, n_iter=3, random_state=seed)[2].T
        if lda_labels is not None:
            components = components @ _fit_discriminants(X @ components, lda_labels)
        if block_count > 1:
            gaussian = np.random.default_rng(seed).standard_normal((value_count, components.shape[1]))
            components = components @ np.linalg.qr(gaussian).Q.T.astype(X.dtype)
        components = components * (
            rms_norm * block_count**0.5 / (np.linalg.norm(centered @ components) + 1e-30)
        )
        if takes_angles:  # with fewer components than angles, the components repeat cyclically
            offset = np.random.default_rng(0).uniform(*ANGLE_OFFSET_RANGE, width).astype(X.dtype)
            return cls(mean, ANGLE_SCALE * components[:, np.arange(width) % components.shape[1]], offset)
        output_count = components.shape[1]
        starts = np.arange(block_count * needs_constant) * (output_count // block_count)
        offset = np.insert(np.zeros(output_count, X.dtype), starts, 1)
        return cls(mean, np.insert(components, starts, 0, axis=1), offset)

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Map (samples, features) to (samples, outputs)."""
        return (X - self.mean) @ self.components + self.offset


def _fit_discriminants(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the discriminant directions, of shape (features, at most classes - 1)."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    if len(np.unique(labels)) == len(labels):  # the setting `parts` is the temporal crop count for each clip
        raise InputError(
            'weighting="lda" needs more than one sample of some class; add clips or raise parts.'
        )
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=LDA_SHRINKAGE).fit(X, labels)
    return lda.scalings_[:, : len(lda.classes_) - 1].astype(X.dtype)
