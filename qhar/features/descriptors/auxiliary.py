"""Stages that are run and cached like descriptors, but whose output is not pooled into features.

Their outputs become `ClipFeatures.poses` and `ClipFeatures.thumbnails`.

A descriptor is a feature extractor, whose `describe_frames` is called for each tracked `Person`. A pose has
23 joints, each with x and y in pixels and then x, y and z in metres from the hips. `pin_weights` is called
before extraction, to fetch and verify pretrained weights.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from qhar.features.descriptors.base import Descriptor
from qhar.vision import pose
from qhar.vision.person import Person
from qhar.vision.pretrained import verify_sha256


@dataclass(frozen=True)
class PoseStage(Descriptor):
    """Pose estimation with BlazePose, which gives an array (frames, 23, 5) for each person.

    Attributes:
        sha256: The expected hash of the pose model's weights.
    """

    name = "pose"

    sha256: str = pose.WEIGHTS_SHA256

    def pin_weights(self) -> Self:
        verify_sha256(pose.WEIGHTS_FILENAME, pose.WEIGHTS_SHA256, self.sha256)
        pose.get_weights_path()  # downloads the weights before any clip is read
        return self

    def describe_frames(self, person: Person, n_frames: int) -> np.ndarray:
        return person.poses


@dataclass(frozen=True)
class ThumbnailStage(Descriptor):
    """Unfiltered RGB crops, as a uint8 array (frames, side, side, 3) for each person.

    Attributes:
        side: The width and height of a crop, in pixels.
    """

    name = "thumbnails"

    side: int = 64

    def describe_frames(self, person: Person, n_frames: int) -> np.ndarray:
        return person.crops(self.side)
