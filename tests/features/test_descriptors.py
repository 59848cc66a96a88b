"""The HoG, GIST, flow, path and object descriptors, against their equations and scikit-image."""

import cv2
import numpy as np
import pytest
from scipy.signal import fftconvolve
from skimage import feature, filters

from qhar.features.descriptors import flow, gist, hog, relations
from qhar.features.descriptors.cells import compute_cell_weights, compute_orientation_histograms


@pytest.fixture
def smooth_image():
    noise = np.random.default_rng(0).random((12, 12)).astype(np.float32)
    return cv2.resize(noise, (96, 96), interpolation=cv2.INTER_CUBIC)


def test_orientation_histograms_match_equation_4_with_interpolated_votes():
    x, y = np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32)
    expected, weights = np.zeros((2, 2, 9)), compute_cell_weights(8, 2)
    for row, column in np.ndindex(8, 8):
        degrees = np.degrees(np.arctan2(y[row, column], x[row, column]))
        votes = np.maximum(0, 1 - np.abs((degrees - 20 * np.arange(9) + 90) % 180 - 90) / 20)
        cells = np.outer(weights[:, row], weights[:, column])
        expected += cells[..., None] * votes * np.hypot(x[row, column], y[row, column])
    np.testing.assert_allclose(
        compute_orientation_histograms(x, y, grid_size=2, bin_count=9, period=np.pi), expected, atol=1e-5
    )


def test_hog_correlates_with_scikit_image(smooth_image):
    expected = feature.hog(smooth_image, 18, (8, 8), (12, 12), block_norm="L1").reshape(12, 12, 18)
    # scikit-image's bins start where qhar's are centred.
    expected = expected[..., ::2] + np.roll(expected, 1, axis=-1)[..., ::2]
    assert np.corrcoef(expected.ravel(), hog.hog(smooth_image) ** 2)[0, 1] > 0.8


def test_hog_is_invariant_to_brightness_and_contrast(smooth_image):
    np.testing.assert_allclose(hog.hog(0.3 * smooth_image + 0.5), hog.hog(smooth_image), atol=1e-4)


def test_gist_matches_pooled_scikit_image_gabor_responses():
    image = np.random.default_rng(0).random((48, 48)).astype(np.float32)
    tiled, weights = np.tile(image - image.mean(), (3, 3)), compute_cell_weights(48, 4)
    expected = []
    for frequency in gist.FREQUENCIES:
        for theta in np.pi * np.arange(8) / 8:
            sigma = gist.SIGMA_WAVELENGTHS / frequency
            kernel = filters.gabor_kernel(frequency, theta, sigma_x=sigma, sigma_y=sigma, n_stds=6)
            expected.append(weights @ np.abs(fftconvolve(tiled, kernel, "same"))[48:96, 48:96] @ weights.T)
    expected = np.stack(expected, axis=-1).ravel()
    np.testing.assert_allclose(gist.gist(image) ** 2, expected / expected.sum(), rtol=0.02)


def test_optical_flow_recovers_a_known_shift(smooth_image):
    first = np.repeat((smooth_image.clip(0, 1) * 255).astype(np.uint8)[..., None], 3, axis=2)
    fields = flow.compute_crop_flow(np.stack([first, np.roll(first, (-2, 3), axis=(0, 1))]))
    np.testing.assert_allclose(np.median(fields, axis=(1, 2)), [[3, -2]] * 2, atol=0.2)


def test_uniform_flow_fills_one_bin_and_has_no_motion_boundaries():
    field = np.tile(np.float32([0, 4]), (48, 48, 1))
    histograms = flow.compute_flow_histograms(field, np.ones((48, 48), np.float32)).reshape(-1, 24)
    np.testing.assert_allclose(histograms, np.tile(2 * np.eye(24)[2], (49, 1)), atol=1e-3)


def test_mirror_indices_match_features_of_flipped_input(smooth_image):
    for compute_features, mirror_indices in [(hog.hog, hog.MIRROR_INDICES), (gist.gist, gist.MIRROR_INDICES)]:
        np.testing.assert_allclose(
            compute_features(smooth_image[:, ::-1].copy()),
            compute_features(smooth_image)[mirror_indices],
            atol=2e-3,
        )

    field, mask = (
        np.stack([smooth_image, smooth_image.T], axis=-1)[::2, ::2] - 0.5,
        np.float32(smooth_image[::2, ::2] > 0.3),
    )
    mirrored = flow.compute_flow_histograms(field[:, ::-1] * np.float32([-1, 1]), mask[:, ::-1].copy())
    np.testing.assert_allclose(
        mirrored, flow.compute_flow_histograms(field, mask)[flow.MIRROR_INDICES], atol=2e-3
    )

    object_mask = np.zeros((96, 96), bool)
    object_mask[30:50, 60:64] = object_mask[30:34, 60:75] = True
    expected = relations.compute_object_features(object_mask)[relations.OBJECT_MIRROR_INDICES]
    np.testing.assert_allclose(relations.compute_object_features(object_mask[:, ::-1]), expected, atol=2e-3)


def test_trajectory_features_are_scale_invariant_and_mirror():
    def compute_path(scale, direction):
        windows = scale * np.c_[direction * 15.0 * np.arange(5), np.zeros(5), np.full(5, 150)]
        boxes = np.tile(windows[:, :2], 2) + scale * np.array([-20, -50, 20, 50])
        return relations.compute_trajectory_features(
            windows, boxes, windows, windows + scale * np.array([direction * 80, 0, 0]), rate=10
        )

    speed, partner_offset = compute_path(1, 1)[2].reshape(7, -1)[:2]
    assert (speed.argmax(), partner_offset.argmax()) == (
        8,
        8,
    )  # the bins for 1.5 heights per second and 0.8 heights
    np.testing.assert_allclose(compute_path(3, 1), compute_path(1, 1), atol=1e-9)
    np.testing.assert_allclose(
        compute_path(1, -1), compute_path(1, 1)[:, relations.PATH_MIRROR_INDICES], atol=1e-9
    )


def test_block_hog_matches_scikit_image_away_from_the_border():
    image = np.random.default_rng(0).random((96, 96))
    expected = feature.hog(image, 9, (8, 8), (2, 2), feature_vector=False)
    inner = np.s_[1:-1, 1:-1]  # at the border, scikit-image treats every edge as horizontal or vertical
    np.testing.assert_allclose(
        hog.compute_block_hog(image, 2).reshape(expected.shape)[inner], expected[inner], atol=1e-6
    )


def test_block_hog_mirrors_exactly_for_vertical_edges():
    image = np.zeros((96, 96))
    image[10:80, 20:37] = 1
    mirrored = hog.HogDescriptor(block=2).mirror(hog.compute_block_hog(image, 2)[None])[0]
    np.testing.assert_allclose(mirrored, hog.compute_block_hog(image[:, ::-1], 2), atol=1e-6)
