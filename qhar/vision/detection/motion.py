"""The `motion` detector: background subtraction and connected components, with no pretrained model.

If the people are small, a second pass runs on an enlarged region of interest (ROI) around them.

`Footage` is a few seconds of video: RGB `frames`, their downscaled copies `small`, and `camera`, a 3 × 3
transform from each small frame to the middle one. A `Detection` is a person's boolean `mask` and its `box`
(left, top, right, bottom) in a small frame. Sway is the sub-pixel shift of a standing person's edges.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from qhar.vision.boxes import Detection, compute_bounding_box
from qhar.vision.detection.background import BACKGROUND_SAMPLE_COUNT, compute_foreground_masks
from qhar.vision.detection.base import Detector, Footage
from qhar.vision.detection.components import group_foreground
from qhar.vision.detection.contrast import MIN_CONTRAST
from qhar.vision.detection.stationary import MIN_SWAY_RATIO

MAX_DISTANT_HEIGHT = 0.25  # in frame heights; shorter people get a second pass
MIN_ROI_HEIGHT = 2.2  # in person heights
ROI_MARGIN = 0.25  # around the people, as a fraction of the ROI's minimum height
MIN_PIXEL_COVERAGE = 0.4  # the fraction of a pixel that a second-pass mask must cover when downscaled


@dataclass(frozen=True)
class MotionDetector(Detector):
    """Detect people as large, upright foreground regions that move, or that sway while they stand.

    Attributes:
        shake: The tolerance to camera shake: the minimum ratio of a stationary person's sway to the apparent
            shift of the background's edges.
        zoom: The maximum magnification of the second pass on distant people. 1 disables that pass.
    """

    name = "motion"

    shake: float = MIN_SWAY_RATIO
    zoom: float = 3.0

    def detect(self, footage: Footage) -> list[list[Detection]]:
        detections = self._detect_people(footage.small, footage.camera)
        roi = self._select_roi(footage.small, detections) if self.zoom > 1 else None
        roi_detections = [] if roi is None else self._detect_in_roi(footage, roi)
        return roi_detections if any(roi_detections) else detections

    def _detect_people(self, frames: np.ndarray, camera: np.ndarray) -> list[list[Detection]]:
        return group_foreground(compute_foreground_masks(frames, camera, min_sway_ratio=self.shake))

    def _select_roi(self, frames: np.ndarray, detections: list[list[Detection]]) -> np.ndarray | None:
        """Return a box around all `detections`, or around all motion if there are none.

        Return None if the people are not distant, or if the box would cover most of the frame's height.
        """
        height, width = frames.shape[1:3]
        boxes = np.array(
            [person.box for people in detections for person in people] or [_find_motion_box(frames)]
        )
        person_height = np.percentile(boxes[:, 3] - boxes[:, 1], 90)
        if not 0 < person_height < MAX_DISTANT_HEIGHT * height:
            return None
        min_height = max(MIN_ROI_HEIGHT * person_height, height / self.zoom)
        low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
        size = np.clip(
            high - low + 2 * ROI_MARGIN * min_height,
            [min_height * width / height, min_height],
            [width, height],
        )
        corner = np.clip((low + high - size) / 2, 0, [width, height] - size)
        return np.r_[corner, corner + size].round().astype(int) if size[1] < 0.75 * height else None

    def _detect_in_roi(self, footage: Footage, roi: np.ndarray) -> list[list[Detection]]:
        """Detect in `roi`, a box in `footage.small`, enlarged to full height from `footage.frames`."""
        left, top, right, bottom = roi.tolist()
        height, width = footage.small.shape[1:3]
        zoom = height / (bottom - top)
        x0, y0, x1, y1 = (roi * (footage.frames.shape[1] / height)).round().astype(int)
        size = round((right - left) * zoom), height
        frames = np.stack([cv2.resize(frame[y0:y1, x0:x1], size) for frame in footage.frames])
        to_roi = np.array([[zoom, 0, -zoom * left], [0, zoom, -zoom * top], [0, 0, 1]])

        def map_to_frame(detection: Detection) -> Detection:
            coverage = cv2.resize(
                detection.mask.astype(np.float32), (right - left, bottom - top), interpolation=cv2.INTER_AREA
            )
            mask = np.zeros((height, width), bool)
            mask[top:bottom, left:right] = coverage > MIN_PIXEL_COVERAGE
            return Detection(compute_bounding_box(mask), mask)

        detections = self._detect_people(frames, to_roi @ footage.camera @ np.linalg.inv(to_roi))
        return [
            [person for person in map(map_to_frame, people) if person.mask.any()] for people in detections
        ]


def _find_motion_box(frames: np.ndarray) -> np.ndarray:
    """Return the bounding box of the pixels whose green value varies strongly over time, or zeros."""
    samples = frames[:: len(frames) // BACKGROUND_SAMPLE_COUNT + 1, ..., 1]
    value_range = cv2.blur(np.ptp(samples, axis=0), (3, 3))
    return compute_bounding_box(value_range > max(2 * MIN_CONTRAST, value_range.max() / 2))
