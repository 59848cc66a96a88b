"""The `gist` descriptor: the responses of a Gabor filter bank, pooled over a coarse grid (Eq. 5).

A `Person` has square RGB crops (`images`) and their foreground `masks`, which `emphasize_silhouette` blends
into one greyscale image. `person.keyframes` is the same person in one of every few frames (4 by default), and
`upsample_keyframe_values` repeats its rows to give one per frame. `describe` returns one feature row per
frame, `mirror` converts the rows to those of the horizontally flipped video, and `block_variance` is their
weight relative to other descriptors (1 by default). Equation numbers are those of Bukht et al., the paper
that qhar implements.
"""

from functools import cache

import cv2
import numpy as np
import scipy

from qhar.features.descriptors.base import Descriptor
from qhar.features.descriptors.cells import (
    build_mirror_indices,
    emphasize_silhouette,
    normalize_l1_sqrt,
    pool_cells,
)
from qhar.vision.person import Person

IMAGE_PIXELS, GRID_SIZE, ORIENTATION_COUNT = 48, 4, 8
FREQUENCIES = (0.28, 0.15, 0.08)  # cycles per pixel
SIGMA_WAVELENGTHS = 0.4  # the standard deviation of a filter's Gaussian envelope
MIRROR_INDICES = build_mirror_indices(
    GRID_SIZE,
    np.arange(len(FREQUENCIES) * ORIENTATION_COUNT)
    .reshape(-1, ORIENTATION_COUNT)[:, -np.arange(ORIENTATION_COUNT)]
    .ravel(),
)


class GistDescriptor(Descriptor):
    """GIST of a person's crop, background included. It is computed on keyframes and repeated in between."""

    name = "gist"
    block_variance = 0.5  # a coarse descriptor

    def describe(self, person: Person) -> np.ndarray:
        pairs = zip(person.keyframes.images, person.keyframes.masks, strict=True)
        rows = [gist(emphasize_silhouette(image, mask, keep_background=True)) for image, mask in pairs]
        return person.upsample_keyframe_values(np.stack(rows, dtype=np.float16))

    def mirror(self, values: np.ndarray) -> np.ndarray:
        return values[:, MIRROR_INDICES]


def gist(image: np.ndarray) -> np.ndarray:
    """Return the GIST of a float32 greyscale `image`, as a unit vector.

    It is flattened from (4, 4, 3, 8): cell row, cell column, frequency and orientation.
    """
    resized = cv2.resize(image, (IMAGE_PIXELS, IMAGE_PIXELS), interpolation=cv2.INTER_AREA)
    spectra = scipy.fft.fft2(resized - resized.mean()) * _build_gabor_bank()
    responses = np.abs(scipy.fft.ifft2(spectra, overwrite_x=True))
    return normalize_l1_sqrt(pool_cells(responses.transpose(1, 2, 0), GRID_SIZE))


@cache
def _build_gabor_bank() -> np.ndarray:
    """Return the filters' transfer functions (24, 48, 48): Gaussians around their centre frequencies."""
    frequencies = scipy.fft.fftfreq(IMAGE_PIXELS) + 1j * scipy.fft.fftfreq(IMAGE_PIXELS)[:, None]
    centers = np.outer(
        FREQUENCIES, np.exp(1j * np.pi * np.arange(ORIENTATION_COUNT) / ORIENTATION_COUNT)
    ).reshape(-1, 1, 1)
    distances = np.pi * SIGMA_WAVELENGTHS * np.abs(frequencies - centers) / np.abs(centers)
    return np.exp(-2 * distances**2).astype(np.float32)
