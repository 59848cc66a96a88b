"""The scene descriptors and the video encoder's crop window."""

import cv2
import numpy as np
import pytest

from qhar.data.synthetic import render_scene
from qhar.features.descriptors import scene
from qhar.features.descriptors.encoder import find_motion_window
from qhar.vision.chunks import VideoChunk
from qhar.vision.scene_motion import compute_scene_overview


def make_texture(seed, height, width):
    noise = np.random.default_rng(seed).integers(256, size=(height // 6, width // 6, 3), dtype=np.uint8)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)


def render_moving_square(pan, step, left=40):
    """Render six frames in which the camera moves by `pan` and a square by `step`, in pixels per frame."""
    frames = []
    for frame_index in range(6):
        background = make_texture(0, 128, 240)
        background[40:82, left + step * frame_index :][:, :42] = make_texture(1, 42, 42)
        frames.append(background[:, pan * frame_index :][:, :160])
    return np.stack(frames)


def compute_scene_flow(frames):
    chunk = VideoChunk(np.arange(len(frames)), frames, (0, 0))
    return scene.SceneFlowDescriptor().describe(chunk).astype(float).mean(axis=0)


def compute_cosine_similarity(first, second):
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


@pytest.mark.parametrize("pan", [0, 2])
def test_overview_flow_excludes_camera_motion(pan):
    flow = compute_scene_overview(render_moving_square(pan, 5)).flow[0]
    np.testing.assert_allclose(np.median(flow[24:36, 24:36], axis=(0, 1)), [5, 0], atol=0.7)
    assert np.abs(flow[:, 55:75]).mean() < 0.1


def test_mean_embedding_dot_product_approximates_the_mean_gaussian_kernel():
    first, second = np.random.default_rng(0).normal(0, 0.25, (2, 1, 30, 8)).astype(np.float32)
    weights = np.full((1, 30), 1 / 30)
    kernel = np.exp(-np.square(first[0, :, None] - second[0]).sum(axis=2) / 2).mean()
    product = (
        scene.compute_mean_embedding(first, weights)[0]
        @ scene.compute_mean_embedding(second, weights)[0]
        / scene.FREQUENCY_COUNT
    )
    assert product == pytest.approx(kernel, abs=0.04)


def test_channel_mirror_indices_match_cells_of_flipped_overview():
    view = compute_scene_overview(render_moving_square(0, 3))
    flow = view.flow[:, :, ::-1] * np.float32([-1, 1])
    mirrored = type(view)(view.rgb, view.gray[:, :, ::-1].copy(), flow)
    expected = scene._compute_motion_cells(view)[:, :, ::-1, scene.CHANNEL_MIRROR_INDICES]
    np.testing.assert_allclose(scene._compute_motion_cells(mirrored), expected, atol=1e-4)


def test_scene_flow_is_invariant_to_position_and_flip_but_not_to_vertical_motion():
    horizontal = compute_scene_flow(render_moving_square(0, 4))
    vertical = compute_scene_flow(np.ascontiguousarray(render_moving_square(0, 4).transpose(0, 2, 1, 3)))
    equivalent = [
        compute_scene_flow(render_moving_square(0, 4, left=72)),
        compute_scene_flow(np.ascontiguousarray(render_moving_square(0, 4)[:, :, ::-1])),
    ]
    assert min(compute_cosine_similarity(horizontal, each) for each in equivalent) > 0.85
    assert compute_cosine_similarity(horizontal, vertical) < 0.6


def test_scene_flow_is_zero_for_a_static_scene():
    assert not compute_scene_flow(render_moving_square(2, 0)[:1].repeat(4, axis=0)).any()


def test_motion_window_contains_the_motion_or_is_centered():
    clip = render_scene("wave", 1, rate=12.5, size=(384, 160))
    motion_mask = np.ptp(clip.frames.astype(int), axis=0).max(axis=2) > 60
    rows, columns = find_motion_window(compute_scene_overview(clip.frames).flow, (160, 384))
    assert rows.stop - rows.start == columns.stop - columns.start < 160
    assert motion_mask[rows, columns].sum() > 0.6 * motion_mask.sum()
    rows, columns = find_motion_window(np.zeros((3, 40, 96, 2)), (160, 384))
    assert (rows, columns.start, columns.stop) == (
        slice(0, 160),
        pytest.approx(112, abs=1),
        columns.start + 160,
    )
