import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from qhar.preprocessing.sketch import MAX_DIMENSIONS, compute_count_sketch


# The standard error of a sketched cosine is at most √(2 / MAX_DIMENSIONS), and zero without collisions.
@pytest.mark.parametrize(
    ("feature_count", "max_rms_error"), [(500, 1e-6), (20_000, (2 / MAX_DIMENSIONS) ** 0.5)]
)
def test_count_sketch_preserves_cosine_similarity(feature_count, max_rms_error):
    # The offsets spread the cosines over (-1, 1), and would bias a sketch without random signs.
    features = np.random.default_rng(0).normal(size=(40, feature_count)) + np.linspace(-2, 2, 40)[:, None]
    sketch = compute_count_sketch(features)
    assert sketch.shape == (40, min(feature_count, MAX_DIMENSIONS))
    np.testing.assert_allclose(np.linalg.norm(sketch, axis=1), 1, rtol=1e-6)
    errors = sketch @ sketch.T - cosine_similarity(features)
    assert np.sqrt(np.mean(errors**2)) < max_rms_error
