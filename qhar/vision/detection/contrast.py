"""The colour distance between a frame and the background, and the threshold that makes it foreground."""

import cv2
import numpy as np

CHANNEL_WEIGHTS = (0.3, 2.0, 2.0)  # Y, Cr and Cb; luma has less weight, because shadows change it
EXPOSURE_STRIDE = 8  # pixels between the samples that estimate an exposure shift
MIN_CONTRAST = 7.0  # a smaller colour distance is noise
NOISE_FACTOR = 4  # the noise floor is at least this times the median contrast
SIGNAL_PERCENTILE = 75  # of the contrasts above the noise floor: the foreground's typical contrast
SIGNAL_FRACTION = 0.25  # the threshold is at least this fraction of that contrast


def compute_color_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the weighted Euclidean distance (height, width) between two uint8 YCrCb images."""
    difference = cv2.subtract(first, second, dtype=cv2.CV_32F)
    return np.sqrt(cv2.transform(difference * difference, np.array([CHANNEL_WEIGHTS])))


def compute_contrast(frame: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return the colour distance of `frame` from `background`, after removing any global exposure shift."""
    grid = np.s_[::EXPOSURE_STRIDE, ::EXPOSURE_STRIDE]
    shift = np.median((frame[grid].astype(np.int16) - background[grid]).reshape(-1, 3), axis=0)
    return compute_color_distance(frame, cv2.add(background, (*shift.tolist(), 0)))


def estimate_threshold(contrast: np.ndarray) -> float:
    """Return the foreground threshold for `contrast` (n_frames, height, width), from its noise and signal."""
    values = contrast[..., ::2, ::2].ravel()
    noise_floor = max(MIN_CONTRAST, NOISE_FACTOR * float(np.median(values)))
    signal = values[values > noise_floor]
    return (
        max(noise_floor, SIGNAL_FRACTION * float(np.percentile(signal, SIGNAL_PERCENTILE)))
        if signal.size
        else noise_floor
    )
