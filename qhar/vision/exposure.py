"""Gamma correction of dark video, so that the later stages' thresholds apply as they do in daylight."""

import cv2
import numpy as np

NO_CORRECTION_LEVEL = 60.0  # mean grey level; brighter frames are left unchanged
FULL_CORRECTION_LEVEL = 30.0  # mean grey level; the correction fades in linearly between the two
TARGET_BRIGHTNESS = 0.33  # mean level in [0, 1] after full correction
BLACK_POINT_QUANTILE = 0.005  # a sensor's black level is seldom 0
GAMMA_CANDIDATES = np.linspace(0.2, 1, 81)  # a smaller exponent would only amplify noise


def brighten_frames(frames: np.ndarray) -> np.ndarray:
    """Apply one black point and gamma curve to all `frames`, uint8 RGB (n_frames, height, width, 3).

    The exponent is the candidate that brings the mean level closest to the target. If the mean level is at
    least `NO_CORRECTION_LEVEL`, `frames` itself is returned.
    """
    sample = frames[:: len(frames) // 8 + 1, ::4, ::4]
    histogram, levels = np.bincount(sample.ravel(), minlength=256) / sample.size, np.arange(256)
    mean_level = histogram @ levels
    if mean_level >= NO_CORRECTION_LEVEL:
        return frames
    strength = np.interp(mean_level, [FULL_CORRECTION_LEVEL, NO_CORRECTION_LEVEL], [1, 0])
    black_point = strength * np.searchsorted(histogram.cumsum(), BLACK_POINT_QUANTILE)
    curves = ((levels - black_point) / (255 - black_point)).clip(min=0) ** GAMMA_CANDIDATES[:, None]
    target = strength * TARGET_BRIGHTNESS + (1 - strength) * mean_level / 255
    lookup_table = np.round(255 * curves[np.abs(curves @ histogram - target).argmin()]).astype(np.uint8)
    return cv2.LUT(frames.reshape(len(frames), -1), lookup_table).reshape(frames.shape)
