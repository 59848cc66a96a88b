import numpy as np
import pytest
from sklearn.preprocessing import normalize

from qhar.preprocessing.training_set import Embeddings, TrainingSet


@pytest.fixture(scope="session")
def make_embeddings():
    """Return a function from labels to noisy unit vectors, each near the axis of its class."""

    def sample_embeddings(labels, seed):
        noise = np.random.default_rng(seed).normal(0, 0.2, (len(labels), 12))
        return normalize(np.eye(12)[labels] + noise).astype(np.float32)

    return sample_embeddings


@pytest.fixture(scope="session")
def training_set(make_embeddings):
    """300 whole clips of three classes, by ten subjects."""
    index = np.arange(300)
    labels, groups = index % 3, index % 10
    vectors = make_embeddings(labels, seed=0)
    return TrainingSet(
        vectors, labels, np.ones(300), index, groups, Embeddings(vectors, vectors, index, groups, 12)
    )
