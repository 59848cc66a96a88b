"""Detection of stationary people in a median background, so that they can be removed from it.

Candidates are narrow shapes that differ from the rest of their rows, and are adjacent to motion in many
frames. Within a candidate, postural sway (a sub-pixel shift of its edges) separates a person from furniture.

The samples are the frames whose per-pixel median is the background. Contrast is a pixel's YCrCb distance from
the background after removing any exposure shift, and motion is contrast above `threshold`, which is estimated
from the levels of noise and signal.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qhar.vision.detection.contrast import (
    EXPOSURE_STRIDE,
    compute_color_distance,
    compute_contrast,
    estimate_threshold,
)
from qhar.vision.segmentation import compute_superpixels

# Candidate shapes.
ROW_MEDIAN_RADIUS = 0.4  # in frame heights
ROW_DOWNSAMPLING = 4  # the factor by which rows are shortened before their running median
MIN_SALIENCY_RATIO = 3  # of a pixel's distance from its row's median to the median of all such distances
CLOSING_HEIGHT_DIVISOR = 24  # the vertical radius of the closing is the frame's height divided by this
DILATION_KERNEL = np.ones((5, 5), np.uint8)  # extends a shape to its surroundings
MIN_MOTION_FRACTION, MIN_MOTION_PIXELS = 0.002, 2  # motion at a shape must exceed fraction × area + pixels
MIN_ACTIVE_FRACTION = 0.4  # of the samples, in which a person must be adjacent to motion

# Postural sway.
MIN_SWAY_PIXELS = 0.05
MIN_SWAY_RATIO = 2.0  # to the shift of the background's edges, which a hand-held camera also moves
SWAY_QUANTILE = 0.4  # of an edge's shifts over the samples, which is compared with the two minima above
SWAY_WINDOW_SIZE = (5, 5)  # pixels
SOBEL_GAIN = 8  # the Sobel filter's response to a gradient of one grey level per pixel
SUPERPIXEL_SCALE, MIN_SUPERPIXEL_AREA = 150, 12  # of the regions that are classified as a whole
MIN_SWAYING_EDGE_FRACTION = 0.6  # of a region's edge pixels
MIN_TORSO_HEIGHT = 0.1  # in frame heights; legs are assumed below this many swaying pixels in a column

# A person of whom only an arm moves.
MAX_ARM_SPAN_RATIO = 3  # of the width of all motion to its median width in one sample
MAX_SWAY_ONLY_HEIGHT = 0.15  # in frame heights, of the rows that have sway but no foreground motion
MAX_UPRIGHT_ASPECT_RATIO = 1.2  # width / height
MAX_ARM_DEPTH = 0.75  # of the lowest motion below the top of the shape, as a fraction of its height


def find_stationary_people(
    background: np.ndarray,
    samples: np.ndarray,
    is_valid: np.ndarray,
    frame_height: int,
    min_sway_ratio: float,
) -> np.ndarray:
    """Find the people who remain in a median background.

    Args:
        background: The median of `samples`, uint8 YCrCb of shape (height, width, 3).
        samples: Frames aligned with `background`, uint8 YCrCb of shape (n_samples, height, width, 3).
        is_valid: The pixels that each sample covers, bool of shape (n_samples, height, width).
        frame_height: The height of one frame before alignment, in pixels.
        min_sway_ratio: How many times further than the background's edges a person's must shift.

    Returns:
        A slightly dilated mask of the people, bool of shape (height, width).
    """
    contrast = np.stack([compute_contrast(sample, background) for sample in samples]) * is_valid
    threshold = estimate_threshold(contrast)
    motion_masks = np.stack([_apply_opening(mask, (2, 1)) for mask in contrast > threshold]) > 0
    labels, stats = _label_narrow_shapes(background, np.any(is_valid, axis=0), threshold, frame_height)

    # The number of moving pixels on or next to each shape, of shape (n_samples, n_shapes).
    dilated_labels = cv2.dilate(labels.astype(np.uint16), DILATION_KERNEL)
    motion_counts = np.stack(
        [np.bincount(dilated_labels[mask], minlength=len(stats)) for mask in motion_masks]
    )
    has_motion = motion_counts > MIN_MOTION_FRACTION * stats[:, cv2.CC_STAT_AREA] + MIN_MOTION_PIXELS
    is_active = has_motion.mean(axis=0) >= MIN_ACTIVE_FRACTION
    is_active[0] = False  # label 0 is the area between the shapes
    if not is_active.any():
        return np.zeros(labels.shape, bool)

    # A shape may include furniture behind the person. Sway separates the two, but misses motionless legs.
    sway_mask = _find_swaying_regions(background, samples, threshold, min_sway_ratio) & is_active[labels]
    person_mask = sway_mask | (_estimate_leg_mask(sway_mask, frame_height) & is_active[labels])
    most_active = (motion_counts.sum(axis=0) * is_active).argmax()
    if _is_arm_only_motion(motion_masks, sway_mask, stats[most_active], frame_height):
        person_mask |= labels == most_active
    return cv2.dilate(person_mask.view(np.uint8), DILATION_KERNEL) > 0


def _label_narrow_shapes(
    background: np.ndarray, is_valid: np.ndarray, threshold: float, frame_height: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the label image and OpenCV's statistics of the shapes that differ from their rows' medians."""
    row_medians = _apply_row_median_filter(background, radius=round(ROW_MEDIAN_RADIUS * frame_height))
    saliency = compute_color_distance(background, row_medians)
    is_salient = (saliency > max(threshold, MIN_SALIENCY_RATIO * np.median(saliency))) & is_valid
    kernel = np.ones((frame_height // CLOSING_HEIGHT_DIVISOR * 2 + 1, 3), np.uint8)
    shapes = cv2.morphologyEx(_apply_opening(is_salient, (3, 3)), cv2.MORPH_CLOSE, kernel)
    return cv2.connectedComponentsWithStats(shapes)[1:3]


def _apply_row_median_filter(image: np.ndarray, *, radius: int) -> np.ndarray:
    """Return the running median along each row, which keeps walls and floors but removes upright shapes."""
    height, width = image.shape[:2]
    narrow = cv2.resize(image, (max(width // ROW_DOWNSAMPLING, 1), height), interpolation=cv2.INTER_AREA)
    size = min(2 * radius // ROW_DOWNSAMPLING + 1, narrow.shape[1])
    medians = np.sort(sliding_window_view(narrow.astype(np.uint16), size, axis=1), axis=-1)[..., size // 2]
    medians = np.pad(medians, ((0, 0), (size // 2, (size - 1) // 2), (0, 0)), mode="edge")
    return cv2.resize(medians.astype(np.uint8), (width, height))


def _apply_opening(mask: np.ndarray, kernel_shape: tuple[int, int]) -> np.ndarray:
    """Remove the parts of a boolean `mask` that are smaller than `kernel_shape`, and return it as uint8."""
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones(kernel_shape, np.uint8))


def _find_swaying_regions(
    background: np.ndarray, samples: np.ndarray, threshold: float, min_sway_ratio: float
) -> np.ndarray:
    """Return a mask of the superpixels of `background` in which most edge pixels sway."""
    regions = compute_superpixels(background, scale=SUPERPIXEL_SCALE, min_size=MIN_SUPERPIXEL_AREA)
    # The blur makes an edge count for the regions on both of its sides.
    swaying_counts, edge_counts = (
        np.bincount(regions.ravel(), cv2.blur(mask.astype(np.float32), (3, 3)).ravel())
        for mask in _find_swaying_edges(background, samples, threshold, min_sway_ratio)
    )
    return (swaying_counts > MIN_SWAYING_EDGE_FRACTION * edge_counts)[regions]


def _find_swaying_edges(
    background: np.ndarray, samples: np.ndarray, threshold: float, min_sway_ratio: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the edges of `background` that shift in most `samples`, and a mask of all its edges.

    An edge's shift is the normal flow |mean(∇I ΔI)| / mean(|∇I|²) over a small window, where ΔI is a sample's
    difference from the background. Codec noise is uncorrelated with the gradient ∇I, so it averages out.
    """
    luma = background[..., 0].astype(np.float32)
    gradient = np.dstack([cv2.Sobel(luma, -1, 1, 0), cv2.Sobel(luma, -1, 0, 1)]) / SOBEL_GAIN
    squared_gradient = np.square(gradient).sum(axis=2)
    edges = squared_gradient > (threshold / 2) ** 2

    differences = samples[..., 0] - luma
    differences -= np.median(differences[:, ::EXPOSURE_STRIDE, ::EXPOSURE_STRIDE], axis=(1, 2), keepdims=True)
    correlations = [
        cv2.magnitude(*cv2.split(cv2.blur(gradient * difference[..., None], SWAY_WINDOW_SIZE)))
        for difference in differences
    ]
    correlation = np.sort(correlations, axis=0)[round(SWAY_QUANTILE * len(correlations))]
    gradient_energy = cv2.blur(squared_gradient, SWAY_WINDOW_SIZE)
    column_shifts = (correlation * edges).sum(axis=0) / ((gradient_energy * edges).sum(axis=0) + 1e-9)
    background_shift = float(np.median(column_shifts))  # people seldom fill half of the columns
    min_shift = max(MIN_SWAY_PIXELS, min_sway_ratio * background_shift)
    return edges & (correlation > min_shift * gradient_energy), edges


def _estimate_leg_mask(sway_mask: np.ndarray, frame_height: int) -> np.ndarray:
    """Extend each tall enough column of `sway_mask` downwards, to at most twice its height."""
    sway_above = np.cumsum(sway_mask, axis=0)
    depth = np.cumsum(sway_above > 0, axis=0)
    return (sway_above > MIN_TORSO_HEIGHT * frame_height) & (depth < 2 * sway_above)


def _is_arm_only_motion(
    motion_masks: np.ndarray, sway_mask: np.ndarray, shape_stats: np.ndarray, frame_height: int
) -> bool:
    """Return whether a shape is upright and barely sways, with motion only in place at its upper part.

    Strong compression removes sway, so this is the remaining evidence that the whole shape is a person.
    """
    _, top, width, height, _ = shape_stats
    moving_rows, moving_columns = np.any(motion_masks, axis=(0, 2)), np.any(motion_masks, axis=1)
    return bool(
        moving_columns.any(axis=0).sum() < MAX_ARM_SPAN_RATIO * np.median(moving_columns.sum(axis=1))
        and (sway_mask.any(axis=1) & ~moving_rows).sum() < MAX_SWAY_ONLY_HEIGHT * frame_height
        and width < MAX_UPRIGHT_ASPECT_RATIO * height
        and np.flatnonzero(moving_rows)[-1] < top + MAX_ARM_DEPTH * height
    )
