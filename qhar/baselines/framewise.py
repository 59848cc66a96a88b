"""Baselines that classify single frames. A clip's probabilities are the mean over its frames.

The inherited `_get_person_sequences` returns an array (frames, ...) for each of up to two tracked people: 64
× 64 RGB crops (thumbnails), or a pretrained backbone's features of their crops if `default_backbone` is set.
`learner_class` defines the network and its training. The setting `parts`, the number of temporal crops for
augmentation, does not apply.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from qhar.baselines.learners.frame_networks import CnnLearner, LinearProbeLearner, QccnnLearner
from qhar.baselines.model_selection import average_frame_scores
from qhar.baselines.pixels import PixelBaseline
from qhar.errors import InputError
from qhar.features import ClipFeatures, sample_frames_uniformly
from qhar.features.backbones import is_timm_model
from qhar.features.descriptors.deep import DeepDescriptor
from qhar.settings import Runtime, Settings

THUMBNAIL_FRAME_COUNT = 24  # of each person in a clip
BACKBONE_FRAME_COUNT = 8  # fewer, since a backbone runs on only 2.5 frames a second


class FramewiseBaseline(PixelBaseline):
    """Trains on frames, each weighted by the inverse of its clip's frame count."""

    max_inner_folds = 1  # only for the temperature: the papers select no hyperparameters
    averages_frames = True
    ignored_settings = PixelBaseline.ignored_settings | {"parts"}

    @abstractmethod
    def _get_frames(self, clip: ClipFeatures, *, is_training: bool) -> np.ndarray:
        """Return the network's inputs for one clip, of shape (frames, ...)."""

    def _build_training_samples(
        self, clips: Sequence[ClipFeatures], labels: np.ndarray, groups: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        frames, clip_index = self._stack_frames(clips, is_training=True)
        return frames, clip_index, 1 / np.bincount(clip_index)[clip_index]

    def _compute_scores(self, clips: Sequence[ClipFeatures], /) -> np.ndarray:
        frames, clip_index = self._stack_frames(clips, is_training=False)
        return average_frame_scores(
            self.learner.compute_scores(self.learner_state, frames, self.context), clip_index
        )

    def _stack_frames(
        self, clips: Sequence[ClipFeatures], *, is_training: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        frames = [self._get_frames(clip, is_training=is_training) for clip in clips]
        return np.concatenate(frames), np.arange(len(clips)).repeat([*map(len, frames)])


class FrameCnnBaseline(FramewiseBaseline):
    """The single-frame CNN of the action-imitation paper. It sees no motion, so expect it to be weak.

    Both convolutions have stride 2, so that it trains in seconds, and a softmax replaces the sigmoid, so that
    it takes any number of classes.
    """

    learner_class = CnnLearner

    def _get_frames(self, clip: ClipFeatures, *, is_training: bool) -> np.ndarray:
        sequences = self._get_person_sequences(clip)
        return np.concatenate([sample_frames_uniformly(each, THUMBNAIL_FRAME_COUNT) for each in sequences])


class QccnnBaseline(FramewiseBaseline):
    """The hybrid quantum-classical CNN of Liu et al. (2021), as the QI-CNN paper summarises it.

    That network classifies still images, so a second channel holds the difference to the next frame. It
    always runs on the exact torch simulator, since one frame is 512 circuits.
    """

    learner_class = QccnnLearner

    def _get_frames(self, clip: ClipFeatures, *, is_training: bool) -> np.ndarray:
        """Return float16 (frames, 2, 32, 32): the grey level, and its absolute change by the next frame."""
        frames = []
        for sequence in self._get_person_sequences(clip):
            index = sample_frames_uniformly(np.arange(len(sequence)), THUMBNAIL_FRAME_COUNT)
            pairs = torch.as_tensor(sequence[np.c_[index, np.minimum(index + 1, len(sequence) - 1)]])
            current, following = nn.functional.avg_pool2d(pairs.float().mean(dim=-1) / 255, 2).unbind(1)
            frames.append(torch.stack([current, (4 * (following - current).abs()).clip(max=1)], dim=1))
        return torch.cat(frames).half().numpy()


class Vgg16Baseline(FramewiseBaseline):
    """A linear probe on VGG-16's last feature map, with one dropout in place of the paper's two.

    Crops are 128 pixels wide, not 224. The augmentation is one fixed copy of each crop, mirrored and shifted,
    so that its features can be cached.
    """

    learner_class = LinearProbeLearner
    default_backbone = "timm/vgg16.tv_in1k"
    learner: LinearProbeLearner

    def __init__(self, settings: Settings, runtime: Runtime) -> None:
        super().__init__(settings, runtime)
        if not is_timm_model(self.backbone):
            raise InputError(f"The method vgg16 needs a timm backbone; got {self.backbone!r}.")

    def _build_deep_descriptor(self) -> DeepDescriptor:
        return DeepDescriptor(self.backbone, maps=True)

    def _get_frames(self, clip: ClipFeatures, *, is_training: bool) -> np.ndarray:
        sequences = self._get_person_sequences(clip)
        features = np.concatenate([sample_frames_uniformly(each, BACKBONE_FRAME_COUNT) for each in sequences])
        # With `maps=True`, each row is the features of the crop followed by those of its augmented copy.
        original, augmented = np.split(features, 2, axis=1)
        return np.vstack([original, augmented]) if is_training and self.learner.augment else original
