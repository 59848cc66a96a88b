import numpy as np

from qhar.baselines.learners.base import RunContext
from qhar.baselines.learners.kernels import ParzenLearner, SvmLearner
from qhar.baselines.model_selection import InnerCrossValidation, average_frame_scores
from qhar.preprocessing.training_set import TrainingSet


def make_cross_validation(X, labels, groups=None):
    index = np.arange(len(X))
    data = TrainingSet(X, labels, np.ones(len(X)), index, index if groups is None else groups)
    return InnerCrossValidation(data, RunContext())


def test_folds_keep_groups_together_and_are_stratified():
    groups = np.arange(48) // 3
    validation = make_cross_validation(np.zeros((48, 1)), groups % 4, groups)
    is_train, is_test = np.swapaxes(validation.splits, 0, 1)
    np.testing.assert_array_equal(is_train, ~is_test)
    np.testing.assert_array_equal(is_test.sum(axis=0), 1)
    folds = is_test.argmax(axis=0)
    assert len(set(zip(groups, folds, strict=True))) == 16
    assert len(set(zip(groups % 4, folds, strict=True))) == 16


def test_grid_search_selects_the_rbf_kernel_for_a_circular_boundary():
    X = np.random.default_rng(0).normal(size=(120, 2))
    labels = (np.square(X).sum(axis=1) < 1.4).astype(int)
    assert make_cross_validation(X, labels).search_grid(SvmLearner()).kernel == "rbf"


def test_fire_hawk_optimizer_finds_a_bandwidth_that_separates_interleaved_classes():
    angles = np.linspace(0, 2 * np.pi, 320, endpoint=False)
    validation = make_cross_validation(np.c_[np.cos(angles), np.sin(angles)], np.arange(320) // 10 % 2)
    best = validation.search_with_optimizer(ParzenLearner(), "fho", 24)
    assert validation.compute_loss(best) < 0.15 < validation.compute_loss(ParzenLearner())


def test_clip_probabilities_are_the_mean_over_its_frames():
    frame_scores = np.log([[0.9, 0.1], [0.5, 0.5], [0.3, 0.7]])
    clip_scores = average_frame_scores(frame_scores, clip_index=np.array([0, 1, 0]))
    np.testing.assert_allclose(np.exp(clip_scores), [[0.6, 0.4], [0.5, 0.5]])
