"""`Crops`, a torch data set of tracked person crops, for training a custom network.

A crop is a square image that follows one person through a video. An `ExtractionSpec` says what to extract
from each clip; here it has no feature extractors, only the stage that stores the crops as `thumbnails`
(frames, people, side, side, 3). `select_actors(clip, 1)` picks the person with the largest total crop area,
and `select_frames` keeps the frames in which they are visible.
"""

from typing import Any

import numpy as np
import torch

from qhar.data import DatasetLike, as_dataset
from qhar.errors import InputError
from qhar.features.descriptors.auxiliary import ThumbnailStage
from qhar.features.extraction.dataset import extract_dataset_features
from qhar.features.extraction.spec import ExtractionSpec
from qhar.features.pooling import sample_frames_uniformly
from qhar.settings import resolve_preset
from qhar.workers import Workers


class Crops(torch.utils.data.Dataset):
    """A torch `Dataset` of the tracked crops of each clip's most prominent person.

    Each item is `(crops, class_index)`, where `crops` is a float32 RGB tensor of shape
    (frames, 3, side, side) with values in [0, 1]. All crops are extracted at construction, through the
    feature cache, and are kept in memory.

    Args:
        data: A `qhar.Dataset` of labelled video clips, or a path that `qhar.load_dataset` accepts.
        frames: The number of frames per clip, from 1 to 1,024, sampled uniformly from those in which the
            person is visible.
        side: The width and height of a crop in pixels, from 8 to 512.
        jobs: The number of worker processes, or None for one per core.
        **settings: Vision settings that override the `light` preset, such as `rate` or `detector`.

    Attributes:
        data: The clips, in item order. Its `folds()` gives indices for `torch.utils.data.Subset`.
        classes: The label of each class index.

    Raises:
        InputError: If `frames` or `side` is out of range, or a clip has no video or cannot be read.
    """

    def __init__(
        self, data: DatasetLike, frames: int = 8, side: int = 64, *, jobs: int | None = None, **settings: Any
    ) -> None:
        if not (1 <= frames <= 1024 and 8 <= side <= 512):
            raise InputError(
                f"frames must be in [1, 1024] and side in [8, 512]; got frames={frames}, side={side}."
            )
        data = as_dataset(data)
        if names_without_video := [clip.name for clip in data if clip.video is None]:
            raise InputError(f"Crops requires video clips; {names_without_video[0]} has no video.")
        vision = ExtractionSpec.from_settings(resolve_preset("light", **settings)).vision
        spec = ExtractionSpec(vision, (), thumbnails=ThumbnailStage(side), skeletons=False)
        self.data, clip_features = extract_dataset_features(data, spec, Workers(jobs))
        self.classes = self.data.classes
        self._class_indices = np.searchsorted(self.classes, self.data.labels).tolist()
        self._crops = [
            sample_frames_uniformly(
                spec.pooling.select_actors(clip, 1)[0].select_frames(np.asarray(clip.thumbnails)), frames
            )
            for clip in clip_features
        ]

    def __len__(self) -> int:
        return len(self._crops)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.from_numpy(self._crops[index]).permute(0, 3, 1, 2) / 255, self._class_indices[index]

    def __repr__(self) -> str:
        return f"Crops(clips={len(self)}, classes={len(self.classes)}, shape={tuple(self[0][0].shape)})"
