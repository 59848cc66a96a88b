"""A one-entry cache that lets the models of an experiment pool a training fold's descriptors once.

Pooling reduces each clip's per-frame features (descriptors) to one vector. `PooledFeatures` is a tuple of the
fitted vectorizer that does so and its (clips, features) matrix.
"""

import time
from collections.abc import Callable
from typing import Any

from qhar.preprocessing.pipeline import PooledFeatures


class PoolingCache:
    """Holds the most recent pooled features. One instance must serve only one list of extracted clips.

    Attributes:
        saved_seconds: The total computation time that cache hits have avoided.
    """

    def __init__(self) -> None:
        self.saved_seconds = 0.0
        self._entry: tuple[Any, PooledFeatures, float] | None = None  # key, value, seconds to compute

    def get_or_compute(
        self, clip_indices: list[int], key: Any, compute: Callable[[], PooledFeatures]
    ) -> PooledFeatures:
        """Return `compute()`, reusing the last result if `clip_indices` and `key` are equal to its own."""
        if self._entry and self._entry[0] == (clip_indices, key):
            self.saved_seconds += self._entry[2]
        else:
            self._entry, start_time = None, time.perf_counter()  # free the old matrix first
            self._entry = (clip_indices, key), compute(), time.perf_counter() - start_time
        vectorizer, features = self._entry[1]
        # The fitted vectorizer is only read from here on, but a user's estimator may modify its input.
        return vectorizer, features.copy()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PoolingCache, ()  # a worker starts with an empty cache
