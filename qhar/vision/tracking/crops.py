"""Stabilised square crops around a track, which normalise a person's position and scale.

A crop window is (centre x, centre y, side) in pixels. Its scale follows the person's standing height and its
vertical position follows their smoothed foot level, so bending and jumping remain visible in the crops.

A `Track` is one person over consecutive frames. For each frame it has a boolean mask (`masks`), a bounding
box as left, top, right and bottom (`boxes`), and whether the person is visible (`present`).
`compute_center_and_width` returns a mask's median x first.
"""

import cv2
import numpy as np
import scipy

from qhar.vision.tracking.tracker import Track, compute_center_and_width

CROP_SIZE = 96  # pixels, of a crop's side
WINDOW_TO_BODY_RATIO = 1.5  # a window's side, in body heights
CENTER_ABOVE_FEET = 0.58  # of a window, in body heights
MAX_WIDTH_PERCENTILE = 20  # of the boxes' longer sides; caps a box's width when that is the body's length
MAX_HEIGHT_PERCENTILE = 80  # of the body lengths; caps the standing height
MEDIAN_FILTER_FRAMES = 9  # removes brief errors in body length and foot level
MAXIMUM_FILTER_FRAMES = 25  # the standing height is the maximum body length over this many frames
CENTER_SIGMA_FRAMES, FEET_SIGMA_FRAMES, HEIGHT_SIGMA_FRAMES = 0.7, 3, 6  # of the Gaussian smoothing


def compute_crop_windows(track: Track) -> np.ndarray:
    """Return a smoothed window for every frame of `track`, of shape (n_frames, 3), in the track's pixels."""
    present_indices = np.flatnonzero(track.present)
    boxes = track.boxes[present_indices]
    centers = np.array([compute_center_and_width(mask)[0] + 0.5 for mask in track.masks[present_indices]])
    bottoms = scipy.ndimage.median_filter(boxes[:, 3], MEDIAN_FILTER_FRAMES, mode="reflect")

    def interpolate_and_smooth(values: np.ndarray, sigma: float) -> np.ndarray:
        interpolated = np.interp(np.arange(len(track.masks)), present_indices, values)
        return scipy.ndimage.gaussian_filter1d(interpolated, sigma, mode="nearest")

    center_x = interpolate_and_smooth(centers, CENTER_SIGMA_FRAMES)
    feet_y = interpolate_and_smooth(bottoms, FEET_SIGMA_FRAMES)
    heights = interpolate_and_smooth(_estimate_standing_heights(boxes), HEIGHT_SIGMA_FRAMES)
    return np.stack([center_x, feet_y - CENTER_ABOVE_FEET * heights, WINDOW_TO_BODY_RATIO * heights], axis=1)


def _estimate_standing_heights(boxes: np.ndarray) -> np.ndarray:
    """Return, for each of `boxes` (n_frames, 4), the person's height if they stood upright."""
    widths, heights = (boxes[:, 2:] - boxes[:, :2]).T
    longer_sides = np.maximum(widths, heights)
    lengths = np.minimum(longer_sides, np.maximum(heights, np.percentile(longer_sides, MAX_WIDTH_PERCENTILE)))
    filtered = scipy.ndimage.median_filter(lengths, MEDIAN_FILTER_FRAMES, mode="reflect")
    local_maxima = scipy.ndimage.maximum_filter1d(filtered, MAXIMUM_FILTER_FRAMES)
    return np.minimum(local_maxima, np.percentile(lengths, MAX_HEIGHT_PERCENTILE))


def crop_image(
    image: np.ndarray, window: np.ndarray, *, size: int = CROP_SIZE, border_mode: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    """Resample `window` of `image` to `size` × `size` pixels, padding by OpenCV's `border_mode`."""
    while window[2] > 2 * size and min(image.shape[:2]) > 1:  # bilinear sampling alone would alias
        image, window = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), window / 2
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(
        image, _build_crop_transform(window, size), (size, size), flags=flags, borderMode=border_mode
    )


def crop_mask(mask: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Resample `window` of a boolean `mask` to the size of a crop, padding with False."""
    return crop_image(mask * np.uint8(255), window, border_mode=cv2.BORDER_CONSTANT) > 127


def paste_mask(mask: np.ndarray, window: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Invert `crop_mask`: map a crop's `mask` back onto a frame whose `shape` starts with (height, width)."""
    return cv2.warpAffine(mask * np.uint8(255), _build_crop_transform(window, CROP_SIZE), shape[1::-1]) > 127


def _build_crop_transform(window: np.ndarray, size: int) -> np.ndarray:
    """Return the 2 × 3 affine matrix from the pixel coordinates of a crop of side `size` to the frame's."""
    x, y, side = window
    scale = side / size
    return np.array([[scale, 0, x - side / 2 + scale / 2 - 0.5], [0, scale, y - side / 2 + scale / 2 - 0.5]])
