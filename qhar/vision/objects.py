"""Colour-based detection of a held object, for when the detector reports none.

An object is foreground that moves with a person, but whose colours are rare both on their head, torso and
legs and in the background. It must be connected, and visible in most frames. An object that is held against
the torso throughout is classified as clothing.

A crop is a square image of `CROP_SIZE` (96) pixels, centred on the person, who fills about two thirds of its
height when standing.
"""

import cv2
import numpy as np
import scipy

from qhar.vision.tracking.crops import CROP_SIZE

BINS_PER_CHANNEL = 16
HISTOGRAM_SIGMA_BINS = 0.8  # smoothing, so that a colour also counts in the adjacent bins
MAX_SAMPLED_FRAMES = 8
# An object's colour is more frequent outside the body core than the weighted sum of its other two counts.
CORE_COUNT_WEIGHT = 4
BACKGROUND_COUNT_WEIGHT = 0.3
MIN_OBJECT_AREA_FRACTION = 0.025  # of the foreground; a smaller object counts as not visible
MIN_OBJECT_FRAME_FRACTION = 0.6  # of the frames that show the person

# The body core within a crop: a central strip for the head and torso, and a wider one for the legs.
TORSO_REGION = np.s_[:, CROP_SIZE // 2 - 5 : CROP_SIZE // 2 + 5]
LEG_REGION = np.s_[round(0.65 * CROP_SIZE) :, CROP_SIZE // 2 - 10 : CROP_SIZE // 2 + 10]


def find_held_object(images: np.ndarray, foreground_masks: np.ndarray) -> np.ndarray:
    """Find the object that a person holds.

    Args:
        images: The person's crops, uint8 RGB of shape (n_frames, 96, 96, 3).
        foreground_masks: The pixels of the person and the object together, bool of shape (n_frames, 96, 96).

    Returns:
        The object's pixels, bool of shape (n_frames, 96, 96). All are False if there is no object.
    """
    visible_indices = np.flatnonzero(foreground_masks.any(axis=(1, 2)))
    if not len(visible_indices):
        return foreground_masks
    red, green, blue = np.unstack(images // (256 // BINS_PER_CHANNEL), axis=-1)
    color_bins = (red.astype(np.uint16) * BINS_PER_CHANNEL + green) * BINS_PER_CHANNEL + blue
    sampled = visible_indices[:: len(visible_indices) // MAX_SAMPLED_FRAMES + 1]
    is_object_color = _classify_colors(color_bins[sampled], foreground_masks[sampled])
    masks = np.stack([*map(_keep_largest_component, is_object_color[color_bins] & foreground_masks)])
    is_visible = masks.sum(axis=(1, 2)) > MIN_OBJECT_AREA_FRACTION * foreground_masks.sum(axis=(1, 2))
    return masks & (is_visible.sum() >= MIN_OBJECT_FRAME_FRACTION * len(visible_indices))


def _classify_colors(color_bins: np.ndarray, foreground_masks: np.ndarray) -> np.ndarray:
    """Return, for each colour bin, whether it belongs to an object instead of the body or the background."""
    core = np.zeros_like(foreground_masks[0])
    core[TORSO_REGION] = core[LEG_REGION] = True
    outer_counts, core_counts, background_counts = (
        np.stack([_count_colors(bins[mask]) for bins, mask in zip(color_bins, masks, strict=True)])
        for masks in (foreground_masks & ~core, foreground_masks & core, ~foreground_masks)
    )
    # The lower quartile over frames, because the object may pass in front of the body in some of them.
    body_counts = np.sort(core_counts, axis=0)[len(core_counts) // 4]
    return outer_counts.mean(axis=0) > (
        CORE_COUNT_WEIGHT * body_counts + BACKGROUND_COUNT_WEIGHT * background_counts.mean(axis=0)
    )


def _count_colors(color_bins: np.ndarray) -> np.ndarray:
    """Return the flattened RGB histogram of `color_bins`, smoothed with a Gaussian."""
    counts = np.bincount(color_bins, minlength=BINS_PER_CHANNEL**3).reshape((BINS_PER_CHANNEL,) * 3)
    return scipy.ndimage.gaussian_filter(counts.astype(float), HISTOGRAM_SIGMA_BINS, radius=1).ravel()


def _keep_largest_component(mask: np.ndarray) -> np.ndarray:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    stats[0] = 0  # label 0 is the background
    return mask & (labels == stats[:, cv2.CC_STAT_AREA].argmax())
