"""The `scene-flow` and `scenery` descriptors. They need no detection, so they work in crowds and close-ups.

Each is a kernel mean embedding of a frame's local patches: the weighted mean of their random Fourier
features. The dot product of two embeddings approximates the mean Gaussian kernel between the two frames'
patches, regardless of position. Both read the chunk's `SceneOverview`, a downscaled copy of about 80 × 60
pixels whose optical flow has camera motion removed.

A chunk is a few seconds of whole frames, the input that `needs = "scene"` selects. Its overview has `rgb` and
`gray` in [0, 1] and the x and y `flow`, each starting with (frames, height, width). `describe` returns one
feature row per frame, and `block_variance` is their weight relative to other descriptors (1 by default).
"""

from functools import cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qhar.features.descriptors.base import Descriptor
from qhar.vision.chunks import VideoChunk
from qhar.vision.scene_motion import SceneOverview, downsample_by_two

PATCH_CELLS = 3  # the side of a patch
PATCH_STRIDES = (3, 2, 1)  # in cells, for cells of 2, 4 and 8 overview pixels
FREQUENCY_COUNT = 128

# These scale the other motion channels to about the magnitude of the flow.
ACCELERATION_WEIGHT, FLOW_GRADIENT_WEIGHT, MOVING_EDGE_WEIGHT = 0.7, 2.5, 25.0
MAX_EDGE_SPEED = 2.0  # the flow magnitude at which the weight of a moving edge saturates
MIN_PATCH_ENERGY = 3.0  # a motion patch whose channels sum to less has zero weight
PATCH_ENERGY_OFFSET = 20.0  # far above this sum, normalisation removes a patch's speed and keeps its shape
TOTAL_WEIGHT_OFFSET = 2.0  # below this total patch weight, a frame's embedding shrinks towards zero
EDGE_ENERGY_OFFSET = 0.1  # below this sum of edge strengths, a patch's texture shrinks towards zero
MOTION_INVERSE_BANDWIDTH, APPEARANCE_INVERSE_BANDWIDTH = 2.5, 4.0  # of the Gaussian kernels
# RGB to opponent colours: luminance, red-green and yellow-blue.
RGB_TO_OPPONENT = 0.6 * np.array([[0.3, 0.59, 0.11], [2, -2, 0], [1, 1, -2]], np.float32).T

RIGHTWARD_CHANNEL, LEFTWARD_CHANNEL = 0, 2
# The permutation that a horizontal flip causes among the channels of `_compute_motion_cells`.
CHANNEL_MIRROR_INDICES = np.array([2, 1, 0, 3, 6, 5, 4, 7, 8, 13, 14, 11, 12, 9, 10, 15, 16, 17, 19, 18])


class SceneFlowDescriptor(Descriptor):
    """Embeddings of the scene's motion patches at three scales, invariant to a horizontal flip."""

    name = "scene-flow"
    needs = "scene"
    block_variance = 2.0

    def describe(self, chunk: VideoChunk) -> np.ndarray:
        fine = _compute_motion_cells(chunk.overview)
        pyramid = [fine, medium := downsample_by_two(fine), downsample_by_two(medium)]
        patches_by_scale = map(_extract_patches, pyramid, PATCH_STRIDES, strict=True)
        return np.hstack([_embed_motion_patches(patches) for patches in patches_by_scale], dtype=np.float16)


class SceneryDescriptor(Descriptor):
    """An embedding of the texture and colour of the scene's patches."""

    name = "scenery"
    needs = "scene"
    block_variance = 0.5

    def describe(self, chunk: VideoChunk) -> np.ndarray:
        overview, frame_count = chunk.overview, len(chunk.images)
        edge_cells = downsample_by_two(downsample_by_two(_compute_edge_strengths(overview.gray)))
        edges = _extract_patches(edge_cells, 2).reshape(frame_count, -1, 4 * PATCH_CELLS**2)
        textures = np.sqrt(edges / (edges.sum(axis=2, keepdims=True) + EDGE_ENERGY_OFFSET))
        center_colors = downsample_by_two(downsample_by_two(overview.rgb))[:, 1:-1:2, 1:-1:2].reshape(
            frame_count, -1, 3
        )
        points = np.concatenate([textures, center_colors @ RGB_TO_OPPONENT], axis=2)
        weights = np.full(edges.shape[:2], 1 / edges.shape[1], np.float32)
        return compute_mean_embedding(APPEARANCE_INVERSE_BANDWIDTH * points, weights).astype(np.float16)


def compute_mean_embedding(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted sum (frames, 2 × FREQUENCY_COUNT) of the random Fourier features of `points`.

    For two points at distance d, the features' dot product is about FREQUENCY_COUNT × exp(-d² / 2).

    Args:
        points: Array of shape (frames, n_points, width).
        weights: Array of shape (frames, n_points).
    """
    angles = points @ _sample_frequencies(points.shape[2])
    return np.hstack([(weights[:, None] @ sinusoid(angles))[:, 0] for sinusoid in (np.cos, np.sin)])


@cache
def _sample_frequencies(width: int) -> np.ndarray:
    # Saved models depend on these values, and only RandomState's stream is stable across NumPy releases.
    return np.random.RandomState(0).standard_normal((width, FREQUENCY_COUNT)).astype(np.float32)


def _compute_motion_cells(overview: SceneOverview) -> np.ndarray:
    """Return non-negative motion channels of shape (frames, height / 2, width / 2, 20).

    They are the positive and negative parts of the flow (4), of its acceleration (4) and of its spatial
    gradients (8), then the edge strengths weighted by speed (4).
    """
    flow = downsample_by_two(overview.flow)
    acceleration = np.diff(flow, axis=0, prepend=flow[:1])
    flow_gradients = downsample_by_two(np.concatenate(_compute_frame_gradients(overview.flow), axis=3))
    speed = np.hypot(flow[..., :1], flow[..., 1:]).clip(max=MAX_EDGE_SPEED)
    signed = [flow, ACCELERATION_WEIGHT * acceleration, FLOW_GRADIENT_WEIGHT * flow_gradients]
    rectified = [np.maximum(sign * channels, 0) for channels in signed for sign in (1, -1)]
    moving_edges = MOVING_EDGE_WEIGHT * speed * downsample_by_two(_compute_edge_strengths(overview.gray))
    return np.concatenate([*rectified, moving_edges], axis=3)


def _embed_motion_patches(patches: np.ndarray) -> np.ndarray:
    """Return the energy-weighted mean embedding of `patches`, after flipping the leftward ones in place."""
    leftward, rightward = (patches[:, :, i].sum(axis=(2, 3)) for i in (LEFTWARD_CHANNEL, RIGHTWARD_CHANNEL))
    is_leftward = leftward > rightward
    patches[is_leftward] = patches[is_leftward][:, CHANNEL_MIRROR_INDICES, :, ::-1]
    patches = patches.reshape(*is_leftward.shape, -1)
    energy = patches.sum(axis=2)
    weights = np.sqrt(np.maximum(energy - MIN_PATCH_ENERGY, 0))
    points = np.sqrt(patches * (MOTION_INVERSE_BANDWIDTH**2 / (energy[..., None] + PATCH_ENERGY_OFFSET)))
    return compute_mean_embedding(
        points, weights / (weights.sum(axis=1, keepdims=True) + TOTAL_WEIGHT_OFFSET)
    )


def _extract_patches(cells: np.ndarray, stride: int) -> np.ndarray:
    """Copy the patches of `cells` (frames, height, width, channels) to (frames, n, channels, 3, 3)."""
    windows = sliding_window_view(cells, (PATCH_CELLS, PATCH_CELLS), axis=(1, 2))[:, ::stride, ::stride]
    return windows.copy().reshape(len(cells), -1, *windows.shape[3:])


def _compute_edge_strengths(gray: np.ndarray) -> np.ndarray:
    """Return the absolute derivatives (frames, height, width, 4) along x, y and the two diagonals."""
    x, y = _compute_frame_gradients(gray)
    return np.abs(np.stack([x, y, (x + y) * 0.5**0.5, (x - y) * 0.5**0.5], axis=-1))


def _compute_frame_gradients(frames: np.ndarray) -> list[np.ndarray]:
    """Return the central differences of `frames` along x and along y."""
    return [
        np.stack([cv2.Sobel(frame, -1, *order, ksize=1, scale=0.5) for frame in frames])
        for order in ((1, 0), (0, 1))
    ]
