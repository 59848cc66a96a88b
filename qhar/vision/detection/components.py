"""Grouping of the foreground's connected components into people, for the `motion` detector.

Sizes are relative to a typical person, which is estimated from the largest component of each frame.

The foreground is the result of background subtraction. Each person is returned as a `Detection`: a boolean
`mask` and its bounding `box` (left, top, right, bottom).
"""

import cv2
import numpy as np

from qhar.vision.boxes import Detection, compute_bounding_box

MIN_FRAME_HEIGHT_FRACTION = 0.1  # a shorter person is too small for feature extraction
CLOSING_HEIGHT_DIVISOR = 32  # the vertical radius of the closing is the frame's height divided by this
TYPICAL_SIZE_PERCENTILE = 60  # over frames, of the height and area of the largest component

# Relative to a typical person's area.
MIN_COMPONENT_AREA = 0.01  # a smaller component is ignored
MIN_PERSON_AREA = 0.2  # a smaller component is a fragment, which is not a person by itself

# Relative to a typical person's height.
VERTICAL_GAP_RANGE = (-0.15, 0.3)  # between components one above the other; a negative gap is an overlap
MAX_FRAGMENT_GAP = 0.05  # between a fragment and its person, in any direction
MAX_PERSON_HEIGHT = 1.15  # a fragment that would make a person taller is someone else's foot or shadow
MIN_PERSON_HEIGHT = 0.4

type Box = list[int]  # not an array, whose overhead would dominate over the many pairs in a crowd


def group_foreground(masks: np.ndarray) -> list[list[Detection]]:
    """Return the people in each of the foreground `masks`, bool of shape (n_frames, height, width)."""
    labeled_frames = [_label_components(mask) for mask in masks]
    largest = np.array([stats[stats[:, cv2.CC_STAT_AREA].argmax()] for _, stats in labeled_frames])
    largest = largest[largest[:, cv2.CC_STAT_HEIGHT] >= MIN_FRAME_HEIGHT_FRACTION * masks.shape[1]]
    if not len(largest):
        return [[] for _ in masks]
    _, _, _, height, area = np.percentile(largest, TYPICAL_SIZE_PERCENTILE, axis=0).tolist()
    return [_group_components(labels, stats, height, area) for labels, stats in labeled_frames]


def _label_components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the label image and OpenCV's statistics of the connected components of `mask`.

    A vertical closing connects body parts that a belt or collar of the background's colour separates. The
    label image omits the pixels that this adds.
    """
    denoised = cv2.medianBlur(mask.view(np.uint8), 3)
    kernel = np.ones((len(mask) // CLOSING_HEIGHT_DIVISOR * 2 + 1, 3), np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(
        cv2.morphologyEx(denoised, cv2.MORPH_CLOSE, kernel)
    )
    stats[0] = 0  # label 0 is the background
    foreground = cv2.morphologyEx(denoised, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    return (labels * foreground).astype(np.uint16), stats


def _group_components(
    labels: np.ndarray, stats: np.ndarray, typical_height: float, typical_area: float
) -> list[Detection]:
    """Add each component, largest first, to the first group that it can join, and return the large groups."""
    boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]).tolist()
    areas, min_person_area = stats[:, cv2.CC_STAT_AREA], MIN_PERSON_AREA * typical_area
    component_count = np.count_nonzero(areas > MIN_COMPONENT_AREA * typical_area)
    group_boxes: list[Box] = []
    group_indices = np.full(len(stats), -1, np.int16)
    for label in np.argsort(-areas, kind="stable")[:component_count].tolist():
        box, is_fragment = boxes[label], bool(areas[label] < min_person_area)
        for index, group_box in enumerate(group_boxes):
            if _can_join_group(box, group_box, typical_height, is_fragment=is_fragment):
                group_boxes[index] = [
                    *map(min, box[:2], group_box[:2], strict=True),
                    *map(max, box[2:], group_box[2:], strict=True),
                ]
                group_indices[label] = index
                break
        else:
            group_indices[label] = len(group_boxes)
            group_boxes.append(box)
    group_image = group_indices.take(labels)
    masks = [
        group_image == index
        for index in range(len(group_boxes))
        if areas[group_indices == index].sum() > min_person_area
    ]
    detections = [Detection(compute_bounding_box(mask), mask) for mask in masks]
    return [
        person for person in detections if person.box[3] - person.box[1] > MIN_PERSON_HEIGHT * typical_height
    ]


def _can_join_group(box: Box, group_box: Box, typical_height: float, *, is_fragment: bool) -> bool:
    """Return whether a component is directly above or below a group, or is a fragment adjacent to it."""
    gap_x = max(group_box[0] - box[2], box[0] - group_box[2])
    gap_y = max(group_box[1] - box[3], box[1] - group_box[3])
    is_stacked = (
        gap_x < 0 and VERTICAL_GAP_RANGE[0] * typical_height < gap_y < VERTICAL_GAP_RANGE[1] * typical_height
    )
    if not is_fragment:
        return is_stacked
    is_adjacent = max(gap_x, gap_y) < MAX_FRAGMENT_GAP * typical_height
    merged_height = max(group_box[3], box[3]) - min(group_box[1], box[1])
    max_height = max(MAX_PERSON_HEIGHT * typical_height, group_box[3] - group_box[1])
    return (is_stacked or is_adjacent) and merged_height <= max_height
