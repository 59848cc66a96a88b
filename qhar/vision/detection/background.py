"""Background subtraction with camera motion compensation.

Sampled frames are warped onto a common canvas, and their temporal median is the background. A person who
stands still remains in that median, so such people are located and inpainted. The foreground is then the
pixels of each frame whose colour differs from the background's.

Contrast is that difference: a weighted YCrCb distance, after removing any exposure shift. Below
`MIN_CONTRAST` it is noise, and `estimate_threshold` raises that limit to suit the video. Sway is the
sub-pixel shift of a standing person's edges, by which `find_stationary_people` separates them from furniture.
"""

import cv2
import numpy as np

from qhar.vision.detection.contrast import (
    MIN_CONTRAST,
    compute_color_distance,
    compute_contrast,
    estimate_threshold,
)
from qhar.vision.detection.stationary import MIN_SWAY_RATIO, find_stationary_people

BACKGROUND_SAMPLE_COUNT = 15  # frames in the temporal median
MAX_CANVAS_RATIO = 4  # to the frame's longer side; a larger canvas is downscaled


def compute_foreground_masks(
    frames: np.ndarray,
    camera: np.ndarray,
    person_masks: np.ndarray | None = None,
    *,
    min_sway_ratio: float = MIN_SWAY_RATIO,
) -> np.ndarray:
    """Find the pixels that differ from the background.

    Args:
        frames: uint8 RGB of shape (n_frames, height, width, 3).
        camera: Transforms (n_frames, 3, 3) from each frame to the middle one.
        person_masks: Pixels that a detector has attributed to people, to exclude from the background; bool
            of shape (n_frames, height, width). If None, stationary people are located by their motion.
        min_sway_ratio: How many times further than the background's edges a stationary person's must shift.

    Returns:
        Masks, bool of shape (n_frames, height, width).
    """
    frame_count, height, width = frames.shape[:3]
    ycrcb = cv2.cvtColor(frames.reshape(-1, width, 3), cv2.COLOR_RGB2YCrCb).reshape(frames.shape)
    transforms, canvas_size = _compute_canvas(camera, width, height)
    sample_indices = np.unique(np.linspace(0, frame_count - 1, BACKGROUND_SAMPLE_COUNT).round().astype(int))

    def warp_samples(images: np.ndarray) -> np.ndarray:
        return np.stack([cv2.warpAffine(images[i], transforms[i, :2], canvas_size) for i in sample_indices])

    samples = warp_samples(ycrcb)
    is_valid = warp_samples(np.broadcast_to(np.uint8(255), frames.shape[:3])) == 255
    background = _compute_masked_median(samples, is_valid)
    if person_masks is None:
        occluded = find_stationary_people(background, samples, is_valid, height, min_sway_ratio)
    else:
        is_valid &= warp_samples(person_masks.view(np.uint8)) == 0
        occluded = ~np.any(is_valid, axis=0)
        background = np.where(occluded[..., None], background, _compute_masked_median(samples, is_valid))
    background = _inpaint_background(background, occluded, samples)
    frame_backgrounds = (
        cv2.warpAffine(background, inverse[:2], (width, height), borderMode=cv2.BORDER_REPLICATE)
        for inverse in np.linalg.inv(transforms)
    )
    contrast = np.stack([*map(compute_contrast, ycrcb, frame_backgrounds, strict=True)])
    contrast[:, [0, -1]] = contrast[:, :, [0, -1]] = 0  # cameras and codecs make the outermost pixels flicker
    return contrast > estimate_threshold(contrast[sample_indices])


def _compute_canvas(camera: np.ndarray, width: int, height: int) -> tuple[np.ndarray, list[int]]:
    """Return transforms (n_frames, 3, 3) onto a canvas that covers every frame, and its [width, height]."""
    corners = camera[:, :2] @ np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    low, high = np.round(corners.min(axis=(0, 2))), np.round(corners.max(axis=(0, 2)))
    scale = min(1.0, MAX_CANVAS_RATIO * max(width, height) / (high - low).max())
    to_canvas = np.array([[scale, 0, -scale * low[0]], [0, scale, -scale * low[1]], [0, 0, 1]])
    return to_canvas @ camera, np.ceil(scale * (high - low)).astype(int).tolist()


def _compute_masked_median(samples: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return the per-pixel lower median of the valid uint8 `samples`, or 255 where none is valid."""
    ordered = np.sort(np.where(is_valid[..., None], samples, np.uint16(256)), axis=0)  # invalid ones go last
    middle = np.maximum(is_valid.sum(axis=0) - 1, 0) // 2
    return np.take_along_axis(ordered, middle[None, ..., None], axis=0)[0].clip(max=255).astype(np.uint8)


def _inpaint_background(background: np.ndarray, occluded: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Fill the `occluded` pixels by linear interpolation along their rows.

    If one of `samples` is close to the interpolated colour, it shows the true background and is used instead.
    """
    filled, blurred, columns = background.copy(), cv2.blur(background, (3, 3)), np.arange(background.shape[1])
    for row in np.flatnonzero(occluded.any(axis=1) & ~occluded.all(axis=1)):
        gap = occluded[row]
        for channel in range(3):
            filled[row, gap, channel] = np.interp(columns[gap], columns[~gap], blurred[row, ~gap, channel])
    distances = np.stack([compute_color_distance(sample, filled) for sample in samples])
    closest = np.take_along_axis(samples, distances.argmin(axis=0)[None, ..., None], axis=0)[0]
    is_revealed = occluded & (distances.min(axis=0) < MIN_CONTRAST)
    return np.where(is_revealed[..., None], closest, filled)
