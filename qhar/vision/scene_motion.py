"""Low-resolution frames and camera-compensated dense optical flow, for descriptors of the whole scene."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

FLOW_INPUT_PIXELS = 160 * 120  # the area at which flow is computed; the output has a quarter of it
FLOW_INPUT_MULTIPLE = 16  # of each side, so that the output can be downsampled by 2 three more times
MIN_RELIABLE_DIFFERENCE = 0.015  # in brightness from 0 to 1; below it, flow is unreliable and is attenuated
RESIDUAL_SCALE_PIXELS = 0.2  # flow further than this from the camera's motion is down-weighted as an outlier


@dataclass(frozen=True)
class SceneOverview:
    """A chunk's frames and motion at about 80 × 60 pixels.

    Attributes:
        rgb: RGB in [0, 1], float32 of shape (n_frames, height, width, 3).
        gray: Brightness in [0, 1], float32 of shape (n_frames, height, width).
        flow: The x and y displacement to the next frame without the camera's motion, in half pixels of
            this resolution, float32 of shape (n_frames, height, width, 2).
    """

    rgb: np.ndarray
    gray: np.ndarray
    flow: np.ndarray


def compute_scene_overview(frames: np.ndarray) -> SceneOverview:
    """Downscale `frames`, uint8 RGB of shape (n_frames, height, width, 3), and compute their optical flow."""
    height, width = frames.shape[1:3]
    scale = (FLOW_INPUT_PIXELS / (height * width)) ** 0.5
    size = [
        FLOW_INPUT_MULTIPLE * int(np.clip(round(side * scale / FLOW_INPUT_MULTIPLE), 3, 24))
        for side in (width, height)
    ]
    resized = np.stack([cv2.resize(frame, size) for frame in frames])  # by at most 2.4, so little aliasing
    rgb = downsample_by_two(resized).astype(np.float32) / 255
    gray = cv2.cvtColor(rgb.reshape(-1, *rgb.shape[2:]), cv2.COLOR_RGB2GRAY).reshape(rgb.shape[:3])
    flow = _subtract_camera_flow(compute_dense_flow(resized, stride=4))
    return SceneOverview(rgb, gray, flow * _compute_flow_confidence(gray)[..., None])


def compute_dense_flow(images: np.ndarray, *, stride: int) -> np.ndarray:
    """Compute the optical flow from each image to the next, by Dense Inverse Search (DIS).

    Args:
        images: uint8 RGB of shape (n_frames, height, width, 3).
        stride: The spacing of the matched patches, in pixels.

    Returns:
        The x and y displacement in the pixels of `images`, float32 of shape (n_frames, height / 2,
        width / 2, 2). The last image repeats the previous flow.
    """
    solver = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    solver.setFinestScale(1)
    solver.setPatchStride(stride)
    gray = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images]
    # A single image is paired with itself.
    flows = [solver.calc(*pair, None)[::2, ::2] for pair in zip(gray, gray[1:] or gray, strict=False)]
    return np.stack([*flows, flows[-1]][: len(images)])


def downsample_by_two(maps: np.ndarray) -> np.ndarray:
    """Apply 2 × 2 average pooling to `maps` (n_frames, height, width, n_channels), whose sides are even."""
    frame_count, height, width, channel_count = maps.shape
    stacked = maps.reshape(frame_count * height, width, channel_count)
    pooled = cv2.resize(stacked, (width // 2, frame_count * height // 2), interpolation=cv2.INTER_AREA)
    return pooled.reshape(frame_count, height // 2, width // 2, channel_count)


def _subtract_camera_flow(flow: np.ndarray) -> np.ndarray:
    """Subtract each frame's dominant affine motion, fitted by iteratively reweighted least squares."""
    y, x = np.mgrid[-1 : 1 : flow.shape[1] * 1j, -1 : 1 : flow.shape[2] * 1j].astype(np.float32)
    basis = np.stack([np.ones_like(x), x, y], axis=-1)
    design, observed = basis[2::4, 2::4].reshape(-1, 3), flow[:, 2::4, 2::4].reshape(len(flow), -1, 2)
    predicted = np.median(observed, axis=1, keepdims=True)
    for _ in range(3):
        residuals = np.linalg.norm(observed - predicted, axis=2, keepdims=True)
        weighted_design = (design / (RESIDUAL_SCALE_PIXELS + residuals) ** 2).mT
        coefficients = np.linalg.solve(weighted_design @ design, weighted_design @ observed)
        predicted = design @ coefficients
    return flow - (basis.reshape(-1, 3) @ coefficients).reshape(flow.shape)


def _compute_flow_confidence(gray: np.ndarray) -> np.ndarray:
    """Return per-pixel weights, from 0 where a frame equals the next to 1 where they clearly differ."""
    differences = [cv2.blur(cv2.absdiff(*pair), (3, 3)) for pair in pairwise(gray)]
    differences += differences[-1:] or [np.zeros_like(gray[0])]
    return np.minimum(np.stack(differences) / MIN_RELIABLE_DIFFERENCE, 1)
