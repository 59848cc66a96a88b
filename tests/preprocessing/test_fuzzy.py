import numpy as np
import pytest
from sklearn.feature_selection import f_classif
from sklearn.utils.estimator_checks import parametrize_with_checks

from qhar import FuzzyWeighting


@pytest.fixture
def data():
    """Features 0 to 5 indicate classes 0, 0, 1, 1, 2, 2. The other 14 are noise."""
    y = np.arange(300) % 3
    X = np.random.default_rng(0).normal(size=(300, 20))
    X[:, :6] += 3 * np.eye(3)[y].repeat(2, axis=1)
    return (X - X.mean(axis=0)) / X.std(axis=0), y


@parametrize_with_checks([FuzzyWeighting(), FuzzyWeighting(output="amplitudes")])
def test_fuzzy_weighting_passes_estimator_checks(estimator, check):
    check(estimator)


def test_relevance_follows_from_the_f_statistic(data):
    f_statistic = f_classif(*data)[0]
    correlation_ratio = 2 * f_statistic / (2 * f_statistic + 297)
    np.testing.assert_allclose(
        FuzzyWeighting().fit(*data).relevance_,
        correlation_ratio / (correlation_ratio + correlation_ratio.mean()),
    )


def test_memberships_match_fuzzy_c_means(data):
    fuzzy = FuzzyWeighting().fit(*data)
    distances = np.linalg.norm(fuzzy.profiles_[:, None] - np.eye(3), axis=2)
    expected = 1 / ((distances[:, :, None] / distances[:, None]) ** (2 / 0.2)).sum(axis=2)
    np.testing.assert_allclose(fuzzy.memberships_, expected, atol=1e-9)
    assert fuzzy.memberships_[:6].argmax(axis=1).tolist() == [0, 0, 1, 1, 2, 2]


def test_amplitudes_are_unit_vectors_that_follow_equation_8(data):
    X, y = data
    fuzzy = FuzzyWeighting(output="amplitudes").fit(X, y)
    rules = fuzzy.memberships_ * fuzzy.relevance_[:, None]
    scores = X @ (rules / rules.sum(axis=0))
    expected = np.exp(scores / scores.std())
    np.testing.assert_allclose(fuzzy.transform(X), expected / np.linalg.norm(expected, axis=1, keepdims=True))


def test_informative_block_gets_most_weight_and_separated_clusters(data):
    fuzzy = FuzzyWeighting(blocks={"signal": 6, "noise": 14}).fit(*data)
    assert fuzzy.descriptor_weights_["signal"] > 0.9
    clusters = fuzzy.summarize_clusters(max_features=6)
    assert clusters["silhouette"] > 0.9
    assert clusters["davies_bouldin"] < 0.1
