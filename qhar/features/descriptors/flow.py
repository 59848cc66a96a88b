"""The `flow` descriptor: histograms of optical flow (HOF) and motion boundary histograms (MBH).

A `Person` has square RGB crops, raw (`crops()`) and denoised (`images`), with the detector's coarse
`body_masks` and the segmented `masks`. Other descriptors segment only one of every `settings.stride` frames.
`describe` returns one feature row per frame, `mirror` converts the rows to those of the horizontally flipped
video, and `block_variance` is their weight relative to other descriptors (1 by default).
"""

import cv2
import numpy as np

from qhar.features.descriptors import cells
from qhar.features.descriptors.base import Descriptor
from qhar.features.pooling import FLOW_GRID_SIZE
from qhar.vision.person import Person
from qhar.vision.scene_motion import compute_dense_flow

BIN_COUNT = 8
# The bin permutations for negating a vector's x component, and its y component.
_NEGATE_X, _NEGATE_Y = (BIN_COUNT // 2 - np.arange(BIN_COUNT)) % BIN_COUNT, -np.arange(BIN_COUNT) % BIN_COUNT
# Mirroring also negates the horizontal flow, which rotates the gradient of that component by 180°.
MIRROR_INDICES = cells.build_mirror_indices(
    FLOW_GRID_SIZE, np.r_[_NEGATE_X, BIN_COUNT + _NEGATE_Y, 2 * BIN_COUNT + _NEGATE_X]
)


class FlowDescriptor(Descriptor):
    """HOF and MBH inside a person's mask, for every frame."""

    name = "flow"
    block_variance = 2.0  # motion is the most informative cue

    def describe(self, person: Person) -> np.ndarray:
        # Flow needs every frame, so it uses the detector's masks unless every frame is segmented anyway.
        is_segmented = person.settings.stride == 1
        images, masks = (person.images, person.masks) if is_segmented else (person.crops(), person.body_masks)
        fields, weights = compute_crop_flow(images), masks[:, ::2, ::2].astype(np.float32)
        return np.stack([*map(compute_flow_histograms, fields, weights, strict=True)], dtype=np.float16)

    def mirror(self, values: np.ndarray) -> np.ndarray:
        return values[:, MIRROR_INDICES]


def compute_crop_flow(images: np.ndarray) -> np.ndarray:
    """Return the dense flow (frames, height / 2, width / 2, 2) of RGB crops, in pixels per frame."""
    return compute_dense_flow(images, stride=3)


def compute_flow_histograms(field: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the square-rooted HOF, MBHx and MBHy of one frame, flattened from (7, 7, 3 × BIN_COUNT).

    MBH is the orientation histogram of a flow component's gradient, so it ignores uniform motion.

    Args:
        field: Optical flow of shape (height, width, 2).
        mask: float32 pixel weights of shape (height, width).
    """
    boundary_weights = 4 * cv2.dilate(mask, np.ones((3, 3), np.uint8))
    x, y = cv2.split(field)
    boundaries = ([each * boundary_weights for each in cells.compute_gradients(part)] for part in (x, y))
    histograms = [
        cells.compute_orientation_histograms(
            *vectors, grid_size=FLOW_GRID_SIZE, bin_count=BIN_COUNT, period=2 * np.pi
        )
        for vectors in [(x * mask, y * mask), *boundaries]
    ]
    return np.sqrt(np.concatenate(histograms, axis=-1).clip(min=0)).ravel()
