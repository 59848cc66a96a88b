import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA

from qhar.preprocessing.projection import CircuitInputSpec, Projection


def test_amplitude_projection_is_a_constant_followed_by_scaled_principal_components():
    X = (np.random.default_rng(0).normal(size=(200, 30)) * 0.7 ** np.arange(30)).astype(np.float32)
    projection = Projection.fit(X, np.ones(200), CircuitInputSpec(8), max_components=63, rms_norm=0.5)
    expected = PCA(7).fit_transform(X)
    expected *= 0.5 / np.sqrt(np.square(expected).sum(axis=1).mean())
    np.testing.assert_allclose(
        np.abs(projection.transform(X)), np.c_[np.ones(200), np.abs(expected)], atol=1e-3
    )


@pytest.mark.parametrize("needs_constant", [False, True])
def test_blocks_share_the_components_evenly_and_preserve_their_geometry(needs_constant):
    X = (np.random.default_rng(0).normal(size=(200, 30)) * 0.9 ** np.arange(30)).astype(np.float32)
    spec = CircuitInputSpec(4 * (15 + needs_constant), block_count=4, needs_constant=needs_constant)
    blocks = Projection.fit(X, np.ones(200), spec, max_components=63, rms_norm=0.5).transform(X)
    blocks = blocks.reshape(200, 4, -1)
    np.testing.assert_array_equal(blocks[:, :, : int(needs_constant)], 1)
    values = blocks[:, :, int(needs_constant) :]
    np.testing.assert_allclose(np.sqrt(np.square(values).sum(axis=2).mean(axis=0)), 0.5, rtol=0.2)
    np.testing.assert_allclose(
        pdist(values.reshape(200, -1)), pdist(X) / np.sqrt(X.var(axis=0).sum()), rtol=1e-3
    )
