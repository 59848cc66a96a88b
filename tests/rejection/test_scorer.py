from dataclasses import replace

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import NearestNeighbors

from qhar.rejection.scorer import DISTANCE_PENALTY, KERNEL_GAMMA, RIDGE_PENALTY, KernelRidgeScorer

# For unit vectors, exp(γ(u·v − 1)) = exp(−γ/2 × |u − v|²).
REFERENCE = KernelRidge(alpha=RIDGE_PENALTY, kernel="rbf", gamma=KERNEL_GAMMA / 2)


@pytest.fixture(scope="module")
def scorer(training_set):
    return KernelRidgeScorer.fit(training_set, [f"clip {index}" for index in range(300)])


def get_familiarity(scorer, embeddings):
    return np.array([score.familiarity for score in scorer.score_embeddings(embeddings)])


def test_offsets_and_recall_match_leave_one_subject_out_refits(scorer, training_set):
    X, labels = training_set.inputs.astype(float), training_set.labels
    scores = cross_val_predict(
        REFERENCE, X, np.eye(3)[labels], groups=training_set.subject_groups, cv=LeaveOneGroupOut()
    )
    expected_offsets = [scores[labels == label].max(axis=1).mean() for label in range(3)]
    np.testing.assert_allclose(scorer.class_score_offsets, expected_offsets, atol=1e-4)
    expected_recall = recall_score(labels, scores.argmax(axis=1), average=None)
    np.testing.assert_allclose(scorer.out_of_fold_recall, expected_recall)


def test_familiarity_is_the_top_kernel_ridge_score_minus_its_class_offset(
    scorer, training_set, make_embeddings
):
    queries = make_embeddings(np.arange(30) % 3, seed=1)
    scores = REFERENCE.fit(training_set.inputs, np.eye(3)[training_set.labels]).predict(queries)
    expected = scores.max(axis=1) - scorer.class_score_offsets[scores.argmax(axis=1)]
    np.testing.assert_allclose(get_familiarity(scorer, queries), expected, atol=5e-3)


def test_distance_penalty_is_linear_below_the_similarity_threshold(scorer, make_embeddings):
    queries = make_embeddings(np.arange(3, 12), seed=1)
    similarity = (queries @ scorer.reference_embeddings.T.astype(np.float32)).max(axis=1)
    unpenalized, penalized = (
        get_familiarity(replace(scorer, similarity_threshold=t), queries) for t in (0, 0.99)
    )
    np.testing.assert_allclose(unpenalized - penalized, DISTANCE_PENALTY * (1 - similarity / 0.99), atol=1e-5)


def test_nearest_clips_match_scikit_learn(scorer, training_set, make_embeddings):
    queries = make_embeddings(np.arange(3), seed=2)
    distances, indices = (
        NearestNeighbors(n_neighbors=3, metric="cosine").fit(training_set.inputs).kneighbors(queries)
    )
    for score, distance, index in zip(scorer.score_embeddings(queries), distances, indices, strict=True):
        assert list(score.nearest) == [f"clip {i}" for i in index]
        assert list(score.nearest.values()) == pytest.approx(1 - distance, abs=1e-3)


def test_unseen_classes_score_below_known_ones(scorer, make_embeddings):
    labels = np.arange(600) % 6
    assert roc_auc_score(labels < 3, get_familiarity(scorer, make_embeddings(labels, seed=3))) > 0.97


@pytest.mark.parametrize(("score_count", "rate"), [(6, 0.05), (99, 0.05), (99, 0.2)])
def test_threshold_rejects_new_normal_scores_at_the_requested_rate(scorer, score_count, rate):
    draws = np.random.default_rng(0).normal(size=(4000, score_count + 1))
    thresholds = [replace(scorer, out_of_fold_scores=np.sort(row[1:])).get_threshold(rate) for row in draws]
    assert np.mean(draws[:, 0] < thresholds) == pytest.approx(rate, abs=0.012)


def test_zero_rate_disables_the_threshold(scorer):
    assert scorer.get_threshold(0) == -np.inf
