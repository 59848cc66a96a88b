from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm
from sklearn.datasets import make_circles

from qhar.models import distillation, mixup
from qhar.models.distillation import CrossValidationResult, RidgeTeacher, cross_validate_ridge
from qhar.preprocessing.training_set import Embeddings, TrainingSet


def make_training_set(X, labels):
    index = np.arange(len(X))
    return TrainingSet(X.astype(np.float32), labels, np.ones(len(X)), index, index % 10)


def make_gaussians(class_counts, separation, seed=0):
    """Two unit-variance classes whose means are `separation` apart on the first of four axes."""
    labels = np.repeat([0, 1], class_counts)
    X = np.random.default_rng(seed).normal(size=(len(labels), 4))
    X[:, 0] += separation * (labels - 0.5)
    return make_training_set(X, labels)


def fit_teacher(data):
    return RidgeTeacher.fit(data, np.random.default_rng(0))


def test_linear_teacher_reaches_the_bayes_error_of_two_gaussians():
    teacher = fit_teacher(make_gaussians([400, 400], separation=2))
    assert teacher.frequencies.size == 0
    assert teacher.error == pytest.approx(norm.cdf(-1), abs=0.03)


def test_teacher_uses_fourier_features_for_concentric_circles():
    teacher = fit_teacher(make_training_set(*make_circles(300, noise=0.05, factor=0.5, random_state=0)))
    assert teacher.frequencies.shape == (2, distillation.FOURIER_FEATURE_COUNT)
    assert teacher.error < 0.02


def test_teacher_confidence_equals_its_balanced_out_of_fold_accuracy():
    teacher = fit_teacher(make_gaussians([400, 400], separation=2))
    logits = (teacher.classifier.out_of_fold_logits_ + teacher.prior_correction) / teacher.temperature
    assert softmax(logits, axis=1).max(axis=1).mean() == pytest.approx(1 - teacher.error, abs=0.005)


def test_prior_correction_puts_the_boundary_midway_between_imbalanced_classes():
    teacher = fit_teacher(make_gaussians([900, 100], separation=4))
    positions = np.linspace(-2, 2, 401)
    logits = teacher.classifier.compute_logits(np.outer(positions, np.eye(4)[0]) - teacher.mean)
    uncorrected, corrected = (
        positions[(logits + c).argmax(axis=1).argmax()] for c in (0, teacher.prior_correction)
    )
    assert uncorrected < -0.5 or uncorrected > 0.5
    assert corrected == pytest.approx(0, abs=0.2)


def test_mixup_batch_is_class_balanced_and_labelled_by_the_teacher():
    data = make_gaussians([900, 100], separation=8)
    teacher = fit_teacher(data)
    batch = teacher.sample_mixup_batch(data, 20_000, np.random.default_rng(1))
    # Balanced sampling has the mean 0, which the norm scaling then draws towards the data's mean.
    expected_mean = (1 - np.mean(mixup.NORM_SCALE_RANGE)) * teacher.mean[0]
    assert batch.inputs[:, 0].mean() == pytest.approx(expected_mean, abs=0.15)
    expected = teacher.classifier.compute_logits(batch.inputs - teacher.mean) + teacher.prior_correction
    np.testing.assert_allclose(batch.logits, expected / teacher.temperature, atol=1e-3)


def test_mixup_without_noise_or_scaling_stays_in_the_convex_hull(monkeypatch):
    monkeypatch.setattr(mixup, "MAX_NOISE_SCALE", 0)
    monkeypatch.setattr(mixup, "NORM_SCALE_RANGE", (1, 1))
    labels = np.arange(30) % 3
    data = make_training_set(np.eye(3)[labels], labels)
    inputs = fit_teacher(data).sample_mixup_batch(data, 1000, np.random.default_rng(0)).inputs
    np.testing.assert_allclose(inputs.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(inputs.min(axis=1), 0, atol=1e-5)  # at most two samples are mixed
    assert 1 - mixup.MAX_MIXUP_WEIGHT <= inputs.max(axis=1).min() < 0.55


def test_overconfidence_is_the_ratio_of_the_cross_validated_temperature_to_the_teachers():
    teacher = fit_teacher(make_gaussians([50, 50], separation=8))
    results = [CrossValidationResult(0.1, 2.0), CrossValidationResult(0.1, 8.0)]
    expected = 4 / (teacher.classifier.temperature_ * teacher.temperature)
    assert teacher.estimate_overconfidence(results) == pytest.approx(expected)
    assert teacher.estimate_overconfidence([]) == 1


@pytest.mark.parametrize(
    ("feature_count", "scene_count", "result_count"), [(50, 10, 0), (999, 10, 1), (999, 5, 2)]
)
def test_cross_validation_runs_once_for_each_grouping_of_wide_features(
    feature_count, scene_count, result_count
):
    data = make_gaussians([50, 50], separation=10)
    embeddings = Embeddings(
        data.inputs, data.inputs, data.clip_index, data.clip_index % scene_count, feature_count
    )
    results = cross_validate_ridge(replace(data, embeddings=embeddings), seed=0)
    assert [result.error for result in results] == [0] * result_count
