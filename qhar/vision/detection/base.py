"""The `Detector` interface, its input `Footage`, and the registry that resolves the `detector` setting.

A `Detection` is one person's boolean mask and bounding box in one frame. `Stage`, the base class, gives a
detector a `name` and a cache key. `DETECTORS` maps names to classes that are imported on first use, and
`build_stage` instantiates one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qhar.errors import QharError
from qhar.registry import Registry
from qhar.stage import Stage, build_stage
from qhar.vision.boxes import Detection
from qhar.vision.detection.box_masks import convert_boxes_to_detections


@dataclass(frozen=True)
class Footage:
    """The input of `Detector.detect`: a few seconds of video with no cuts.

    Attributes:
        frames: uint8 RGB of shape (n_frames, height, width, 3), at most 384 pixels on the longer side.
        small: The same frames downscaled for tracking, at most 192 pixels on the longer side. Detections
            are at this resolution.
        camera: The camera motion, float of shape (n_frames, 3, 3): homogeneous similarity transforms from
            the pixel coordinates of each frame of `small` to those of the middle one.
        rate: The frame rate, in frames per second.
    """

    frames: np.ndarray
    small: np.ndarray
    camera: np.ndarray
    rate: float


class Detector(Stage):
    """The base class of person detectors.

    Override `boxes` to return bounding boxes, from which qhar derives masks by background subtraction. To
    return masks directly, override `detect` instead.
    """

    def boxes(self, frame: np.ndarray) -> Any:
        """Detect the people in one frame.

        Args:
            frame: uint8 RGB of shape (height, width, 3).

        Returns:
            An array-like of shape (n_people, 4), with rows of (left, top, right, bottom) in the pixels of
            `frame`. An empty sequence or None if there is nobody.

        Raises:
            QharError: If the subclass overrides neither this method nor `detect`.
        """
        raise QharError(f"The detector {self.name!r} must implement boxes(frame) or detect(footage).")

    def detect(self, footage: Footage) -> Sequence[list[Detection]]:
        """Detect the people in every frame. By default, mask the foreground inside the result of `boxes`.

        Args:
            footage: The frames at two resolutions, their camera motion and their frame rate.

        Returns:
            For each frame, a list of `qhar.vision.boxes.Detection` at the resolution of `footage.small`.

        Raises:
            QharError: If `boxes` returns the wrong shape, a non-finite value, or a box of negative size.
        """
        scale = np.tile(np.divide(footage.small.shape[2:0:-1], footage.frames.shape[2:0:-1]), 2)
        person_boxes = [self._validate_boxes(self.boxes(frame)) * scale for frame in footage.frames]
        object_boxes = [np.empty((0, 4))] * len(person_boxes)
        return convert_boxes_to_detections(footage.small, footage.camera, person_boxes, object_boxes)

    def _validate_boxes(self, boxes: Any) -> np.ndarray:
        boxes = np.asarray([] if boxes is None else boxes, float)
        rows = np.atleast_2d(boxes) if boxes.size else np.empty((0, 4))
        if rows.shape[1:] != (4,) or not np.isfinite(rows).all() or (rows[:, 2:] < rows[:, :2]).any():
            raise QharError(
                f"boxes(frame) of the detector {self.name!r} must return rows of (left, top, right, bottom)"
                f" in pixels; got {np.array2string(boxes, threshold=12, precision=1)}."
            )
        return rows


DETECTORS: Registry[type[Detector]] = Registry(
    "detector",
    {
        "motion": "qhar.vision.detection.motion:MotionDetector",
        "detr": "qhar.vision.detection.detr:DetrDetector",
    },
)


def resolve_detector(value: Any) -> Detector:
    """Return the detector for a `value` of the `detector` setting.

    `value` is a registered name, a mapping of "name" and parameters, a `Detector` subclass or instance, or
    the Hugging Face Hub ID or directory of a model for the `detr` detector.
    """
    if isinstance(value, Path) or (
        isinstance(value, str) and value not in DETECTORS and ("/" in value or Path(value).is_dir())
    ):
        value = {"name": "detr", "model": str(value)}
    return build_stage(DETECTORS, Detector, value)
