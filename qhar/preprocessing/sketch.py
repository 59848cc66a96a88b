"""CountSketch projection to at most 2,048 dimensions, which approximately preserves cosine similarity.

It keeps the training embeddings that a model file stores small, however many features there are.
"""

from functools import cache

import numpy as np

MAX_DIMENSIONS = 2048  # the error of a cosine similarity is then about 0.02


def compute_count_sketch(features: np.ndarray) -> np.ndarray:
    """Project `features` (samples, n) to float32 unit vectors (samples, min(n, MAX_DIMENSIONS)).

    Feature j is multiplied by a fixed random sign and added to dimension j mod MAX_DIMENSIONS.
    """
    feature_count = features.shape[1]
    signs = _get_signs(feature_count)
    sketch = np.zeros((len(features), min(feature_count, MAX_DIMENSIONS)), np.float32)
    for start in range(0, feature_count, MAX_DIMENSIONS):
        columns = features[:, start : start + MAX_DIMENSIONS]
        sketch[:, : columns.shape[1]] += columns * signs[start : start + MAX_DIMENSIONS]
    return sketch / (np.linalg.norm(sketch, axis=1, keepdims=True) + 1e-30)


@cache
def _get_signs(count: int) -> np.ndarray:
    # Saved models depend on these signs, and only RandomState's stream is stable across NumPy releases.
    return np.random.RandomState(0).choice(np.array([-1, 1], np.float32), count)
