"""Conversion of a detector's bounding boxes to coarse masks: a person is the foreground inside their box.

A box is (left, top, right, bottom). A `Detection` holds a person's box, their boolean mask, and the mask of
the objects within their reach. `compute_box_coverage(box, other)` is the fraction of `box` inside `other`.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from qhar.vision.boxes import Detection, compute_bounding_box, compute_box_coverage
from qhar.vision.detection.background import compute_foreground_masks

EXCLUSION_MARGIN = 0.08  # in box heights; this surround is also excluded from the background estimate
REACH_MARGIN = 0.3  # in box heights; the maximum distance of a limb or a held object from the box
MIN_FOREGROUND_FRACTION = 0.12  # of a box; with less, the person is too similar to the background
MIN_OBJECT_COVERAGE = 0.5  # the fraction of an object's box that must be within reach


def convert_boxes_to_detections(
    frames: np.ndarray,
    camera: np.ndarray,
    person_boxes: Sequence[np.ndarray],
    object_boxes: Sequence[np.ndarray],
) -> list[list[Detection]]:
    """Give each person's box a mask by background subtraction, and attach the objects within reach.

    Args:
        frames: uint8 RGB of shape (n_frames, height, width, 3).
        camera: Transforms (n_frames, 3, 3) from each frame to the middle one.
        person_boxes: For each frame, boxes of shape (n_people, 4) in its pixels.
        object_boxes: For each frame, boxes of shape (n_objects, 4) in its pixels.

    Returns:
        The detections in each frame.
    """
    excluded = [
        _rasterize_boxes(_expand_boxes(boxes, EXCLUSION_MARGIN), frames.shape[1:3]) for boxes in person_boxes
    ]
    foreground_masks = compute_foreground_masks(frames, camera, np.stack(excluded))
    return [*map(_split_foreground, foreground_masks, person_boxes, object_boxes, strict=True)]


def _split_foreground(
    foreground: np.ndarray, person_boxes: np.ndarray, object_boxes: np.ndarray
) -> list[Detection]:
    """Divide one frame's `foreground` mask among its `person_boxes`."""
    foreground, shape = cv2.medianBlur(foreground.view(np.uint8), 3), foreground.shape
    components = cv2.connectedComponents(foreground)[1]
    outside_boxes = ~_rasterize_boxes(person_boxes, shape)
    object_areas = (object_boxes[:, 2:] - object_boxes[:, :2]).prod(axis=1)
    detections = []
    for box, reach_box in zip(person_boxes, _expand_boxes(person_boxes, REACH_MARGIN), strict=True):
        box_mask = _rasterize_boxes(box[None], shape)
        mask = box_mask & (foreground > 0)
        if mask.sum() < MIN_FOREGROUND_FRACTION * box_mask.sum():
            mask = _rasterize_boxes(box[None], shape, as_ellipses=True)
        else:  # a limb may have left the box since the detector's last keyframe
            mask |= (
                np.isin(components, components[mask])
                & _rasterize_boxes(reach_box[None], shape)
                & outside_boxes
            )
        coverage = np.array([compute_box_coverage(object_box, reach_box) for object_box in object_boxes])
        is_held = (coverage > MIN_OBJECT_COVERAGE) & (object_areas < (box[2:] - box[:2]).prod())
        if mask.any():
            object_mask = _rasterize_boxes(object_boxes[is_held], shape, as_ellipses=True)
            detections.append(Detection(compute_bounding_box(mask), mask, object_mask))
    return detections


def _expand_boxes(boxes: np.ndarray, margin: float) -> np.ndarray:
    """Add `margin` times each box's height to its left and right, and half of that above and below."""
    return boxes + margin * (boxes[:, 3:] - boxes[:, 1:2]) * [-1, -0.5, 1, 0.5]


def _rasterize_boxes(boxes: np.ndarray, shape: tuple[int, ...], *, as_ellipses: bool = False) -> np.ndarray:
    """Return a boolean mask of `shape` with the union of `boxes`, or of their inscribed ellipses."""
    mask = np.zeros(shape, np.uint8)
    for left, top, right, bottom in boxes.round().astype(int).tolist():
        if as_ellipses:
            cv2.ellipse(
                mask, (((left + right) / 2, (top + bottom) / 2), (right - left, bottom - top), 0), 1, -1
            )
        else:
            cv2.rectangle(mask, (left, top), (right - 1, bottom - 1), 1, -1)
    return mask > 0
