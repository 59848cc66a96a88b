import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KernelDensity, KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

from qhar.baselines.learners.base import VOTE_SMOOTHING, RunContext, compute_row_space_basis
from qhar.baselines.learners.dense import LogisticLearner, MlpLearner
from qhar.baselines.learners.forest import ForestLearner
from qhar.baselines.learners.kernels import KnnLearner, ParzenLearner, SvmLearner
from qhar.preprocessing.training_set import balance_class_weights

RNG = np.random.default_rng(0)
LABELS = np.r_[[0] * 14, [1] * 10, [2] * 6]
X = RNG.normal(size=(30, 80)) + 0.4 * RNG.normal(size=(3, 80))[LABELS]
X_TEST = X[::3] + RNG.normal(size=(10, 80))
MEAN_SQUARED_NORM = np.square(X).sum(axis=1).mean()
WEIGHTS = balance_class_weights(LABELS, np.ones(30))


def fit_and_score(learner, train=X, test=X_TEST, labels=LABELS, weights=WEIGHTS):
    return learner.compute_scores(learner.fit(train, labels, weights, RunContext()), test, RunContext())


def test_parzen_scores_match_kernel_density_estimation():
    train, test = (normalize(inputs - X.mean(axis=0)) for inputs in (X, X_TEST))
    densities = [
        KernelDensity(bandwidth=0.6).fit(train[label == LABELS]).score_samples(test) for label in range(3)
    ]
    log_normalizer = 80 / 2 * np.log(2 * np.pi * 0.6**2)
    np.testing.assert_allclose(
        fit_and_score(ParzenLearner(bandwidth=0.6, scaling=0)) - log_normalizer, np.transpose(densities)
    )


@pytest.mark.parametrize(
    ("kernel", "arguments"),
    [
        ("linear", {"kernel": "poly", "degree": 1, "gamma": 1 / MEAN_SQUARED_NORM}),
        ("cubic", {"kernel": "poly", "degree": 3, "gamma": 1 / MEAN_SQUARED_NORM, "coef0": 1}),
        ("rbf", {"kernel": "rbf", "gamma": 0.25 / MEAN_SQUARED_NORM}),
    ],
)
def test_svm_scores_match_scikit_learn(kernel, arguments):
    svms = [SVC(C=1, **arguments).fit(X, label == LABELS, WEIGHTS) for label in range(3)]
    expected = np.transpose([svm.decision_function(X_TEST) for svm in svms])
    np.testing.assert_allclose(fit_and_score(SvmLearner(kernel=kernel, C=1)), expected, atol=1e-3)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_knn_probabilities_match_scikit_learn(metric):
    expected = KNeighborsClassifier(5, metric=metric).fit(X, LABELS).predict_proba(X_TEST)
    scores = fit_and_score(KnnLearner(k=5, metric=metric, weighted=False), weights=np.ones(30))
    np.testing.assert_allclose(np.exp(scores) - VOTE_SMOOTHING, expected, atol=1e-9)


def test_forest_probabilities_match_scikit_learn():
    expected = RandomForestClassifier(20, random_state=0).fit(X, LABELS, WEIGHTS).predict_proba(X_TEST)
    np.testing.assert_allclose(
        np.exp(fit_and_score(ForestLearner(trees=20))) - VOTE_SMOOTHING, expected, atol=1e-6
    )


@pytest.mark.parametrize("labels", [LABELS, LABELS % 2])
def test_logistic_regression_in_the_row_space_matches_scikit_learn(labels):
    assert compute_row_space_basis(X).shape == (80, 30)
    expected = (
        LogisticRegression(alpha=MEAN_SQUARED_NORM / 10, tol=1e-8)
        .fit(X, labels, WEIGHTS)
        .predict_proba(X_TEST)
    )
    np.testing.assert_allclose(
        softmax(fit_and_score(LogisticLearner(C=10), labels=labels), axis=1), expected, atol=2e-3
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_mlp_probabilities_match_scikit_learn():
    train, test = X[:, :8], X_TEST[:, :8]
    scale = np.sqrt(np.square(train).sum(axis=1).mean())
    model = MLPClassifier((6,), solver="lbfgs", alpha=0.03, max_iter=10, random_state=0)
    expected = model.fit(train / scale, LABELS, WEIGHTS).predict_proba(test / scale)
    scores = fit_and_score(MlpLearner(hidden=6, alpha=0.03, iterations=10), train, test)
    np.testing.assert_allclose(softmax(scores, axis=1), expected, atol=1e-6)
