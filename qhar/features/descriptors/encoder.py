"""The `encoder` descriptor: a pretrained video network's features of the region that contains the motion.

A chunk is a few seconds of whole frames (`images`) with their `times`, the input that `needs = "scene"`
selects; `overview.flow` is its low-resolution optical flow without camera motion. A backbone is a frozen
network that returns one feature row per image, and takes `frame_count` frames at once (1 for an image
network). `block_variance` is the features' weight relative to other descriptors (1 by default). `pin_weights`
downloads the weights, and returns a copy that records their revision and hash.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from qhar.errors import InputError, QharError
from qhar.features.backbones import load_backbone, resolve_backbone_version
from qhar.features.descriptors.base import Descriptor
from qhar.features.pooling import sample_frames_uniformly
from qhar.vision.chunks import VideoChunk

X_CLIP = "microsoft/xclip-base-patch32"
X_CLIP_REVISION = "a2e27a78a2b5d802e894b8a1ef14f3a8ce490963"
X_CLIP_SHA256 = "ec5fca8c42f33e0632935bfd135613c5554733caf578cdfc80c6fbe7473203a8"
IMAGE_MODEL_FRAME_COUNT = 8  # frames sampled per segment; a video network defines its own number

FLOW_NOISE_FLOOR, MAX_FLOW_WEIGHT = 0.3, 3.0  # a pixel's weight is its flow above the floor, clipped
MOTION_QUANTILES = (0.1, 0.9)  # along each axis, these bound the motion that the window must contain
WINDOW_SCALE = 1.8  # the window's side divided by the extent of that motion
MIN_WINDOW_FRACTION = 0.5  # of the frame's shorter side; a smaller window would lose the scene context


@dataclass(frozen=True)
class EncoderDescriptor(Descriptor):
    """Video embeddings of consecutive segments of a chunk, each cropped to its motion.

    A segment is one input of the network, so overlapping sliding windows of a long video share forward
    passes. Each frame gets the embedding of the nearest sampled frame.

    Attributes:
        model: The hub id or directory of any backbone; see `load_backbone`.
        seconds: The approximate duration of a segment.
        half: Whether to use bfloat16 on hardware that supports it, which is about three times as fast.
        revision: The hub revision of the weights; set by `pin_weights`. The default model's is built in.
        sha256: The expected hash of the weights, likewise.
    """

    name = "encoder"
    needs = "scene"
    block_variance = 12.0

    model: str = X_CLIP
    seconds: float = 4.0
    half: bool = True
    revision: str | None = None
    sha256: str | None = None

    def pin_weights(self) -> Self:
        is_unpinned_default = self.model == X_CLIP and not self.sha256
        expected = (X_CLIP_REVISION, X_CLIP_SHA256) if is_unpinned_default else (self.revision, self.sha256)
        try:
            revision, sha256 = resolve_backbone_version(self.model, *expected)
        except InputError:
            raise
        except QharError as error:
            raise QharError(
                f"The video encoder {self.model} could not be loaded ({type(error.__cause__).__name__}). To"
                f" work offline, copy its files into $QHAR_MODEL_DIR/{self.model.rpartition('/')[2]}/. To"
                ' train without it, use --preset light (preset="light" in Python).'
            ) from error
        return replace(self, revision=revision or expected[0], sha256=sha256)

    def describe(self, chunk: VideoChunk) -> np.ndarray:
        backbone = load_backbone(self.model, self.revision, self.sha256)
        sample_count = backbone.frame_count if backbone.frame_count > 1 else IMAGE_MODEL_FRAME_COUNT
        segment_count = max(round(np.ptp(chunk.times) / self.seconds), 1)
        outputs = []
        for frame_indices in filter(len, np.array_split(np.arange(len(chunk.images)), segment_count)):
            sampled_indices = sample_frames_uniformly(frame_indices, sample_count)
            rows, columns = find_motion_window(chunk.overview.flow[frame_indices], chunk.images.shape[1:3])
            images = chunk.images[sampled_indices, rows, columns]
            features = backbone(images, device=self.device, half=self.half)
            outputs.append(features[np.abs(frame_indices[:, None] - sampled_indices).argmin(axis=1)])
        return np.vstack(outputs).astype(np.float16)


def find_motion_window(flow: np.ndarray, frame_shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Return the row and column slices of a square window that contains most of the motion.

    Args:
        flow: Optical flow of shape (frames, flow_height, flow_width, 2), at any resolution.
        frame_shape: The (height, width) of the frames that the slices index.
    """
    speed = np.hypot(flow[..., 0], flow[..., 1])
    # The constant centres the window if nothing moves.
    motion = (speed - FLOW_NOISE_FLOOR).clip(0, MAX_FLOW_WEIGHT).mean(axis=0) + 1e-4
    extents = [
        _compute_motion_extent(motion.sum(axis=1), frame_shape[0]),
        _compute_motion_extent(motion.sum(axis=0), frame_shape[1]),
    ]
    requested_side, max_side = WINDOW_SCALE * np.ptp(extents, axis=1).max(), min(frame_shape)
    side = max(int(np.clip(requested_side, MIN_WINDOW_FRACTION * max_side, max_side)), 1)
    top, left = np.clip(np.mean(extents, axis=1) - side / 2, 0, np.subtract(frame_shape, side)).astype(int)
    return slice(top, top + side), slice(left, left + side)


def _compute_motion_extent(marginal: np.ndarray, pixel_count: int) -> np.ndarray:
    """Return the `MOTION_QUANTILES` of a `marginal` distribution, on an axis of `pixel_count` pixels."""
    cdf = np.r_[0, marginal.cumsum()] / marginal.sum()
    return np.interp(MOTION_QUANTILES, cdf, np.linspace(0, pixel_count, len(cdf)))
