import numpy as np
import pytest

from qhar.vision.denoising import apply_bilateral_filter


@pytest.mark.parametrize(("sigma_space", "sigma_range"), [(5, 30), (2, 10)])
def test_bilateral_filter_matches_equation_1(sigma_space, sigma_range):
    image = np.random.default_rng(0).integers(60, 200, (31, 31, 3), dtype=np.uint8)
    image[:, :15] //= 2
    filtered = apply_bilateral_filter(image, sigma_space=sigma_space, sigma_range=sigma_range)
    rows, columns = np.indices((31, 31))
    for row, column in [(15, 15), (12, 18), (20, 10)]:
        squared_distances = (rows - row) ** 2 + (columns - column) ** 2
        color_distances = np.abs(image.astype(float) - image[row, column]).sum(axis=2)
        weights = np.exp(
            -squared_distances / (2 * sigma_space**2) - color_distances**2 / (2 * sigma_range**2)
        )
        weights[squared_distances > round(1.5 * sigma_space) ** 2] = 0
        expected = np.average(image.reshape(-1, 3), axis=0, weights=weights.ravel())
        np.testing.assert_allclose(filtered[row, column], expected, atol=0.51)


def test_bilateral_filter_removes_noise_and_preserves_step_edge():
    clean = np.repeat([50.0, 200.0], 20) * np.ones((40, 1))
    noisy = (clean + np.random.default_rng(0).normal(0, 8, clean.shape)).round().astype(np.uint8)
    assert np.abs(apply_bilateral_filter(noisy) - clean).max() < 8 < np.abs(noisy - clean).max() / 2
