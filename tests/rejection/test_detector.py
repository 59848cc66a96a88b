from dataclasses import replace

import numpy as np
import pytest

from qhar import Answer, Skeleton
from qhar.data.synthetic import render_scene
from qhar.features.clip_features import ClipFeatures
from qhar.rejection.detector import OpenSetDetector
from qhar.rejection.input_checks import CHECK_REASONS, SkeletonValidator, run_input_checks

NAMES = [str(index) for index in range(300)]
MATRIX_ROW = ClipFeatures(row=np.zeros(1))
STATIC_SKELETON = ClipFeatures(skeleton=Skeleton(np.tile(np.eye(2), (5, 1, 1))))


def make_answer(label):
    return Answer(label, None, label, dict(enumerate(np.eye(3)[label])))


def make_skeleton_clip(person, transform=np.asarray):
    joints = render_scene("wave", person, seconds=0.8, size=(32, 24)).joints
    return ClipFeatures(skeleton=Skeleton(transform(joints), "qhar23"))


@pytest.fixture(scope="module")
def detector(training_set):
    return OpenSetDetector.fit(training_set, [MATRIX_ROW] * 300, NAMES)


def test_outlier_is_rejected_only_if_comparable_and_keeps_its_top_label(detector):
    answers = detector.apply_rejection(
        [make_answer(0)] * 3, [MATRIX_ROW] * 3, np.eye(12)[[0, 7, 7]], 0.05, is_comparable=[True, True, False]
    )
    assert [(a.label, a.reason, a.best) for a in answers] == [
        (0, None, 0),
        (None, "unknown activity", 0),
        (0, None, 0),
    ]
    assert answers[0].familiarity > detector.get_threshold(0.05) > answers[1].familiarity
    assert answers[2].familiarity is None


def test_failed_input_check_takes_precedence_over_unknown_activity(detector):
    [answer] = detector.apply_rejection([make_answer(0)], [STATIC_SKELETON], np.eye(12)[[7]], 0.05, [True])
    assert (answer.label, answer.reason) == (None, "nothing happens")


def test_check_is_disabled_for_a_class_whose_training_clips_fail_it(training_set):
    clips = [STATIC_SKELETON if label == 2 else MATRIX_ROW for label in training_set.labels]
    answers = OpenSetDetector.fit(training_set, clips, NAMES).apply_rejection(
        [make_answer(1), make_answer(2)], [STATIC_SKELETON] * 2, np.eye(12)[[1, 2]], 0.05, [True, True]
    )
    assert [answer.reason for answer in answers] == ["nothing happens", None]


@pytest.mark.parametrize(("rate_per_check", "remaining_rate"), [(0.02, 0.3), (0.1, 0.2)])
def test_input_checks_use_at_most_half_of_the_rejection_rate(detector, rate_per_check, remaining_rate):
    failure_rates = np.full((3, len(CHECK_REASONS)), rate_per_check)
    threshold = replace(detector, failure_rates=failure_rates).get_threshold(0.4)
    assert threshold == pytest.approx(detector.scorer.get_threshold(remaining_rate))


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (np.asarray, None),
        (lambda joints: joints * [1, -1, -1], "upside-down body"),
        (lambda joints: joints * [-1, 1, 1], "mirrored body"),
        (lambda joints: np.roll(joints, 7, axis=1), "unfamiliar body"),
        (lambda joints: joints[..., :2], "unfamiliar body"),
        (lambda joints: joints[[0] * len(joints)], "nothing happens"),
    ],
)
def test_skeleton_checks_name_the_changed_convention(transform, expected):
    validator = SkeletonValidator.fit([*map(make_skeleton_clip, range(4))], np.random.default_rng(0))
    [failures] = run_input_checks([make_skeleton_clip(5, transform)], validator)
    assert (CHECK_REASONS[failures.argmax()] if failures.any() else None) == expected
