"""Bounding-box geometry, and the `Detection` that detectors pass to the tracker."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Detection:
    """One person in one frame, or several people whose masks touch.

    Coordinates and masks are at the resolution of the downscaled frames used for tracking (`Footage.small`).
    The masks may be coarse, because segmentation refines them later.

    Attributes:
        box: The (left, top, right, bottom) of `mask` in pixels, float of shape (4,).
        mask: The person's pixels, bool of shape (height, width). At least one must be True.
        objects: The pixels of objects within the person's reach, bool of shape (height, width), or None if
            the detector does not detect objects.
    """

    box: np.ndarray
    mask: np.ndarray
    objects: np.ndarray | None = None


def compute_bounding_box(mask: np.ndarray) -> np.ndarray:
    """Return the (left, top, right, bottom) of a boolean `mask` as floats, or zeros if it is empty."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.array([left, top, left + width, top + height], dtype=float)


def compute_box_coverage(box: np.ndarray, other: np.ndarray) -> float:
    """Return the area of the intersection of `box` and `other`, divided by the area of `box`."""
    left, top, right, bottom = box.tolist()
    other_left, other_top, other_right, other_bottom = other.tolist()
    width = max(min(right, other_right) - max(left, other_left), 0)
    height = max(min(bottom, other_bottom) - max(top, other_top), 0)
    return width * height / max((right - left) * (bottom - top), 1e-9)
