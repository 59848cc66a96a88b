"""The `hog` descriptor: histograms of oriented gradients (Eq. 4) of a person's masked crop.

A `Person` has square RGB crops (`images`) of `CROP_SIZE` (96) pixels, and their foreground `masks`.
`person.keyframes` is the same person in one of every few frames (4 by default), and
`upsample_keyframe_values` repeats its rows to give one per frame. `emphasize_silhouette` blends a greyscale
crop with its mask and removes the background. `mirror` converts the rows to those of the horizontally flipped
video. Equation numbers are those of Bukht et al., the paper that qhar implements.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from qhar.features.descriptors import cells
from qhar.features.descriptors.base import Descriptor
from qhar.settings import Settings
from qhar.vision.person import Person
from qhar.vision.tracking.crops import CROP_SIZE

CELL_PIXELS, BIN_COUNT = 8, 9
MIRROR_INDICES = cells.build_mirror_indices(CROP_SIZE // CELL_PIXELS, -np.arange(BIN_COUNT) % BIN_COUNT)


@dataclass(frozen=True)
class HogDescriptor(Descriptor):
    """HoG of a person's masked crop. It is computed on keyframes and repeated in between.

    Attributes:
        block: The side of a normalisation block, in cells, for scikit-image's HoG. None normalises the whole
            crop as one block.
    """

    name = "hog"

    block: int | None = None

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(block=2 if settings.vision.library == "scikit-image" else None)

    def describe(self, person: Person) -> np.ndarray:
        images = map(cells.emphasize_silhouette, person.keyframes.images, person.keyframes.masks, strict=True)
        rows = [compute_block_hog(image, self.block) if self.block else hog(image) for image in images]
        return person.upsample_keyframe_values(np.stack(rows, dtype=np.float16))

    def mirror(self, values: np.ndarray) -> np.ndarray:
        if not self.block:
            return values[:, MIRROR_INDICES]
        blocks_per_side = CROP_SIZE // CELL_PIXELS - self.block + 1
        blocks = values.reshape(-1, blocks_per_side, blocks_per_side, self.block, self.block, BIN_COUNT)
        return _mirror_blocks(blocks).reshape(values.shape)


def hog(image: np.ndarray) -> np.ndarray:
    """Return the HoG of a square float32 `image` as a unit vector: 9 unsigned bins per 8 × 8 pixel cell.

    The whole image is one normalisation block. Small blocks would amplify the nearly empty cells around a
    masked person to the level of the silhouette.
    """
    histograms = cells.compute_orientation_histograms(
        *cells.compute_gradients(image),
        grid_size=len(image) // CELL_PIXELS,
        bin_count=BIN_COUNT,
        period=np.pi,
    )
    return cells.normalize_l1_sqrt(histograms)


def compute_block_hog(image: np.ndarray, block_size: int) -> np.ndarray:
    """Return Dalal and Triggs's HoG of `image`, normalised in overlapping blocks of `block_size` cells.

    scikit-image's bins start at 0°, so a vertical edge falls in the first bin whatever its sign. Averaging
    with the flipped image's HoG splits it between the first and last bins, which makes mirroring exact.
    """
    from skimage import feature

    original, flipped = (
        feature.hog(
            view, BIN_COUNT, (CELL_PIXELS, CELL_PIXELS), (block_size, block_size), feature_vector=False
        )
        for view in (image, image[:, ::-1])
    )
    return (original + _mirror_blocks(flipped)).ravel() / 2


def _mirror_blocks(blocks: np.ndarray) -> np.ndarray:
    """Horizontally flip HoG `blocks` of shape (..., block row, block column, cell row, cell column, bin)."""
    return blocks[..., ::-1, :, ::-1, ::-1]
