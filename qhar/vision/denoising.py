"""Edge-preserving denoising by the bilateral filter (Eq. 1 of the paper), applied to person crops.

The paper is that of Bukht et al., which qhar implements.
"""

import cv2
import numpy as np


def apply_bilateral_filter(
    image: np.ndarray, *, sigma_space: float = 5.0, sigma_range: float = 30.0
) -> np.ndarray:
    """Smooth an image while preserving its edges.

    Each pixel p becomes the mean of its neighbours q within 1.5 σd pixels, weighted by
    exp(-|p - q|² / 2σd²) exp(-|I(p) - I(q)|² / 2σr²). In colour, |I(p) - I(q)| sums over the channels.

    Args:
        image: uint8 of shape (height, width) or (height, width, 3).
        sigma_space: σd, in pixels.
        sigma_range: σr, in grey levels.

    Returns:
        An image of the same shape and dtype.
    """
    return cv2.bilateralFilter(image, 2 * round(1.5 * sigma_space) + 1, sigma_range, sigma_space)
