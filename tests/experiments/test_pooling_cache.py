"""`PoolingCache`, which lets the models of an experiment share a fold's pooled features."""

import pickle
from functools import partial
from unittest.mock import Mock

import numpy as np

from qhar.core.model import train_model
from qhar.experiments.pooling_cache import PoolingCache


def test_cache_hits_only_for_the_last_fold_and_key():
    cache, compute = PoolingCache(), Mock(return_value=(None, np.ones((2, 3))))
    call_counts = []
    for clip_indices, key in [([0, 1], "a"), ([0, 1], "a"), ([0, 2], "a"), ([0, 2], "b"), ([0, 1], "a")]:
        cache.get_or_compute(clip_indices, key, compute)
        call_counts.append(compute.call_count)
    assert call_counts == [1, 1, 2, 3, 4]


def test_modifying_a_result_does_not_corrupt_the_cache():
    cache, compute = PoolingCache(), Mock(return_value=(None, np.ones(3)))
    cache.get_or_compute([0], "a", compute)[1][:] = 0
    assert cache.get_or_compute([0], "a", compute)[1].tolist() == [1, 1, 1]


def test_unpickled_cache_is_empty():
    cache, compute = PoolingCache(), Mock(return_value=(None, np.ones(3)))
    cache.get_or_compute([0], "a", compute)
    pickle.loads(pickle.dumps(cache)).get_or_compute([0], "a", compute)
    assert compute.call_count == 2


def test_probabilities_are_equal_with_and_without_the_cache(data, model):
    model, cache = model.clone(parts=2), PoolingCache()
    _, clips = model.describe(data)
    memoize = partial(cache.get_or_compute, list(range(len(data))))
    expected = train_model(model.settings, model.runtime, data, clips).predict_proba(clips)
    for is_hit in (False, True):
        trained_model = train_model(model.settings, model.runtime, data, clips, memoize)
        np.testing.assert_array_equal(trained_model.predict_proba(clips), expected)
        assert (cache.saved_seconds > 0) == is_hit
