"""The `path` and `object` descriptors: a person's trajectory and partner, and the object that they hold.

Each trajectory quantity is soft-binned, so that a linear model can select a range of it, such as jogging
speed. Lengths are in body heights, and times in seconds.

A `Person` is tracked by a square crop window, whose side is `WINDOW_TO_BODY_RATIO` (1.5) body heights. Their
`partner` is the other tracked person, if any, and `present` says in which frames they are visible. `labels`
marks each pixel of a crop as background, person or held `OBJECT`. `person.keyframes` is the same person in
one of every few frames (4 by default), and `upsample_keyframe_values` repeats its rows to give one per frame.
`describe` returns one feature row per frame, `mirror` converts the rows to those of the horizontally flipped
video, and `block_variance` is their weight relative to other descriptors (1 by default).
"""

import cv2
import numpy as np

from qhar.features.descriptors import hog
from qhar.features.descriptors.base import Descriptor
from qhar.features.descriptors.cells import build_mirror_indices, pool_cells
from qhar.vision.person import Person
from qhar.vision.segmentation import OBJECT
from qhar.vision.tracking.crops import CROP_SIZE, WINDOW_TO_BODY_RATIO

_VELOCITY_BINS = np.array([-3.2, -2.2, -1.5, -0.9, -0.4, 0, 0.4, 0.9, 1.5, 2.2, 3.2])
_OFFSET_BINS = np.array([-2, -1.2, -0.8, -0.5, -0.25, 0, 0.25, 0.5, 0.8, 1.2, 2])
_SIZE_BINS = np.linspace(0.2, 1.2, 11)
_PATCH_PIXELS, _POSITION_GRID_SIZE = 32, 6

# Mirroring negates the first three of the seven trajectory quantities, which reverses their bins.
_PATH_INDICES = np.arange(7 * len(_VELOCITY_BINS)).reshape(7, -1)
PATH_MIRROR_INDICES = np.r_[_PATH_INDICES[:3, ::-1].ravel(), _PATH_INDICES[3:].ravel()]
_PATCH_MIRROR_INDICES = build_mirror_indices(
    _PATCH_PIXELS // hog.CELL_PIXELS, -np.arange(hog.BIN_COUNT) % hog.BIN_COUNT
)
OBJECT_MIRROR_INDICES = np.r_[
    _PATCH_MIRROR_INDICES,
    len(_PATCH_MIRROR_INDICES) + build_mirror_indices(_POSITION_GRID_SIZE, np.arange(1)),
]


class PathDescriptor(Descriptor):
    """A person's velocity, size and offset to their partner; see `compute_trajectory_features`."""

    name = "path"
    block_variance = 0.4  # a coarse descriptor

    def describe(self, person: Person) -> np.ndarray:
        partner_windows = np.full_like(person.scene_windows, np.nan)
        if partner := person.partner:
            partner_windows[partner.present] = partner.scene_windows[partner.present]
        return compute_trajectory_features(
            person.scene_windows, person.boxes, person.windows, partner_windows, person.settings.rate
        ).astype(np.float16)

    def mirror(self, values: np.ndarray) -> np.ndarray:
        return values[:, PATH_MIRROR_INDICES]


class ObjectDescriptor(Descriptor):
    """The shape and position of a held object. They are computed on keyframes and repeated in between."""

    name = "object"

    def describe(self, person: Person) -> np.ndarray:
        rows = [compute_object_features(mask) for mask in person.keyframes.labels == OBJECT]
        return person.upsample_keyframe_values(np.stack(rows, dtype=np.float16))

    def mirror(self, values: np.ndarray) -> np.ndarray:
        return values[:, OBJECT_MIRROR_INDICES]


def compute_trajectory_features(
    scene_windows: np.ndarray,
    boxes: np.ndarray,
    frame_windows: np.ndarray,
    partner_windows: np.ndarray,
    rate: float,
) -> np.ndarray:
    """Compute the soft-binned trajectory features of one person.

    Args:
        scene_windows: Crop windows (frames, 3) as centre x, centre y and side, with camera motion removed.
        boxes: Bounding boxes (frames, 4) as left, top, right and bottom, in frame pixels.
        frame_windows: The crop windows (frames, 3) in frame pixels.
        partner_windows: The other person's `scene_windows`; NaN in frames without one.
        rate: The frame rate, in frames per second.

    Returns:
        An array (frames, 7 × 11), with 11 bins for each of: horizontal velocity, horizontal offset to the
        partner, the offset's rate of change, vertical velocity, the rate of change of log scale, box width
        and box height.
    """
    body_height = scene_windows[:, 2] / WINDOW_TO_BODY_RATIO
    partner_offset = (partner_windows[:, 0] - scene_windows[:, 0]) / body_height
    center_y = scene_windows[:, 1] + boxes[:, 1::2].mean(axis=1) - frame_windows[:, 1]
    box_width, box_height = (boxes[:, 2:] - boxes[:, :2]).T * WINDOW_TO_BODY_RATIO / frame_windows[:, 2]
    return np.hstack(
        [
            _encode_soft_bins(_compute_derivative(scene_windows[:, 0], rate) / body_height, _VELOCITY_BINS),
            _encode_soft_bins(partner_offset, _OFFSET_BINS),
            _encode_soft_bins(_compute_derivative(partner_offset, rate), _VELOCITY_BINS),
            _encode_soft_bins(_compute_derivative(center_y, rate) / body_height, _VELOCITY_BINS / 2),
            _encode_soft_bins(_compute_derivative(np.log(body_height), rate), _VELOCITY_BINS / 4),
            _encode_soft_bins(box_width, _SIZE_BINS),
            _encode_soft_bins(box_height, _SIZE_BINS),
        ]
    )


def compute_object_features(mask: np.ndarray) -> np.ndarray:
    """Return the HoG of a patch around the centroid of an object `mask`, then its 6 × 6 occupancy grid.

    `mask` is boolean, with the shape of a person's crop. An empty mask gives zeros.
    """
    if not mask.any():
        return np.zeros(len(OBJECT_MIRROR_INDICES), np.float32)
    image = mask.astype(np.float32)
    rows, columns = np.nonzero(mask)
    patch = cv2.getRectSubPix(cv2.blur(image, (3, 3)), (_PATCH_PIXELS,) * 2, (columns.mean(), rows.mean()))
    cell_area = (CROP_SIZE / _POSITION_GRID_SIZE) ** 2
    occupancy = pool_cells(image[..., None], _POSITION_GRID_SIZE).ravel() * cell_area / len(rows)
    return np.r_[hog.hog(patch), np.sqrt(occupancy) / 3]


def _compute_derivative(values: np.ndarray, rate: float) -> np.ndarray:
    return np.gradient(values) * rate if len(values) > 1 else 0 * values


def _encode_soft_bins(values: np.ndarray, bin_centers: np.ndarray) -> np.ndarray:
    """Return the Gaussian bin memberships (len(values), len(bin_centers)) of `values`; zeros for NaN."""
    positions = np.interp(values, bin_centers, np.arange(len(bin_centers)))
    return np.nan_to_num(np.exp(-((positions[:, None] - np.arange(len(bin_centers))) ** 2)))
