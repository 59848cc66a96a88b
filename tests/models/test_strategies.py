import numpy as np
import pytest
import torch

import qhar
from qhar.errors import InputError
from qhar.models.strategies import Distillation, HardLabels, RidgeStacking, resolve_strategy
from qhar.models.trained_network import TrainedNetwork
from qhar.preprocessing.training_set import TrainingSet
from qhar.settings import resolve_preset

LABELS = np.repeat([0, 1, 2], [30, 20, 10])
INPUTS = (4 * np.eye(3, 6)[LABELS] + np.random.default_rng(0).normal(size=(60, 6))).astype(np.float32)


def record_training(strategy):
    """Return the inputs and targets that `strategy` trains on, and its result."""
    calls = []

    def train(inputs, targets):
        calls.append((inputs, targets))
        with torch.random.fork_rng([]):
            return TrainedNetwork(qhar.QICNN(inputs.shape[1], 3, n_qubits=2).eval(), {}, seed=0)

    data = TrainingSet(INPUTS, LABELS, np.ones(60), np.arange(60), np.arange(60) % 5)
    network = strategy.fit_network(data, train, np.random.default_rng(0))
    [(inputs, targets)] = calls
    return inputs, targets, network


@pytest.mark.parametrize(
    ("overrides", "feature_count", "expected"),
    [
        ({}, 9999, Distillation),
        ({"teacher": 0}, 9999, HardLabels),
        ({"class_scores": True}, 3, RidgeStacking),
        ({"class_scores": True, "teacher": 0}, 3, RidgeStacking),
        ({"preset": "paper", "class_scores": True}, 3, RidgeStacking),
        ({"trained_map": True}, 256, Distillation),
        ({"trained_map": True}, 257, RidgeStacking),
        ({"trained_map": True, "class_scores": False, "teacher": 3}, 257, Distillation),
    ],
)
def test_settings_select_the_strategy(overrides, feature_count, expected):
    assert isinstance(resolve_strategy(resolve_preset(**overrides), feature_count), expected)


def test_teacher_that_stacking_would_ignore_is_refused():
    with pytest.raises(InputError, match="teacher=3 has no effect with class_scores=True"):
        qhar.Recognizer(class_scores=True, teacher=3)
    with pytest.raises(InputError, match="teacher=3 has no effect with class_scores='auto' on 300 features"):
        qhar.Recognizer(trained_map=True, teacher=3).fit((INPUTS.repeat(50, axis=1), LABELS))
    with pytest.raises(InputError, match="teacher=4 has no effect"):
        qhar.QICNNClassifier(class_scores=True, teacher=4).fit(INPUTS, LABELS)


def test_hard_labels_oversample_rare_classes_and_keep_every_sample():
    inputs, targets, network = record_training(HardLabels())
    assert np.bincount(targets).tolist() == [30, 30, 30]
    np.testing.assert_array_equal(np.unique(inputs, axis=0), np.unique(INPUTS, axis=0))
    assert network.temperature == 1


def test_distillation_temperature_divides_the_teachers_logits():
    (_, sharp, _), (_, soft, _) = (record_training(Distillation(t, 500, seed=0)) for t in (2, 4))
    assert soft.shape == (500, 3)
    np.testing.assert_allclose(soft**2 / (soft**2).sum(axis=1, keepdims=True), sharp, atol=1e-5)


def test_stacking_trains_on_scaled_class_probabilities():
    inputs, targets, network = record_training(RidgeStacking())
    np.testing.assert_allclose(inputs.sum(axis=1), network.class_scores.gain_)
    assert np.ptp(np.bincount(targets)) == 0
    assert np.mean(inputs.argmax(axis=1) == targets) > 0.9


def test_string_groups_give_the_same_fit_as_their_indices():
    groups = np.arange(60) % 5
    by_index, by_name = (
        qhar.ClassScores().fit(INPUTS, LABELS, each) for each in (groups, groups.astype(str))
    )
    np.testing.assert_array_equal(by_name.weights_, by_index.weights_)
