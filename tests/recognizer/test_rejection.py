"""Open-set rejection and input checks, through `Recognizer` and the command line."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import qhar
from qhar.cli import main
from qhar.data.joints import LAYOUTS
from qhar.data.skeleton.reading import read_skeleton
from qhar.data.synthetic import render_scene
from qhar.data.video.io import write_video
from qhar.features.skeleton.body import get_mirror_indices


class ConstantMethod(qhar.Method):
    def fit(self, clips, labels, groups):
        self.class_count_ = int(labels.max()) + 1
        return self

    def predict_proba(self, clips):
        return np.eye(self.class_count_)[[0] * len(clips)]


def make_blobs(classes, class_size, seed, separation=4):
    """Return (features, labels, subjects): Gaussian clusters on the vertices of a simplex, 8 subjects."""
    rng, labels = np.random.default_rng(seed), np.repeat(classes, class_size)
    X = separation * np.eye(6).repeat(5, axis=1)[labels] + rng.normal(size=(len(labels), 30))
    return X, labels, rng.integers(8, size=len(labels))


def fit_on_blobs(**settings):
    return qhar.Recognizer(**{"method": "logistic"} | settings).fit(make_blobs([0, 1, 2, 3], 100, seed=0))


def render_frames(activity, person=7):
    return render_scene(activity, person, seconds=1.5).frames


@pytest.fixture(scope="module")
def utkinect_split(data_directory):
    data = qhar.load_dataset(data_directory / "utkinect")
    test = data.select_split("test")
    return qhar.Recognizer(method="logistic").fit(data), [*map(read_skeleton, test)], np.array(test.labels)


@pytest.mark.parametrize("method", ["qi-cnn", "svm", LogisticRegression(), ConstantMethod], ids=str)
def test_every_method_type_rejects_unknown_classes_before_and_after_saving(method, tmp_path):
    model = fit_on_blobs(method=method, **{"steps": 100} if method == "qi-cnn" else {})
    model.save(tmp_path / "model.qhar")
    known, unknown = make_blobs([0, 1, 2, 3], 50, seed=1)[0], make_blobs([4, 5], 50, seed=1)[0]
    for recognizer in (model, qhar.load(tmp_path / "model.qhar")):
        assert {(answer.label, answer.reason) for answer in recognizer.answers(unknown)} == {
            (None, "unknown activity")
        }
        assert np.mean([label is not None for label in recognizer.predict(known)]) > 0.9
        top_labels = recognizer.predict_proba(unknown).argmax(axis=1)
        assert recognizer.predict(unknown, reject=False).tolist() == top_labels.tolist()


@pytest.mark.parametrize("rate", [0, 0.05, 0.2])
def test_false_rejection_rate_matches_withhold(rate):
    model = qhar.Recognizer(method="logistic").fit(make_blobs([0, 1, 2, 3], 200, seed=0, separation=1.2))
    labels = model.on(withhold=rate).predict(make_blobs([0, 1, 2, 3], 500, seed=2, separation=1.2)[0])
    assert np.mean([label is None for label in labels]) == pytest.approx(rate, rel=0.4)


def test_false_rejection_rate_is_lower_for_well_separated_classes():
    labels = fit_on_blobs().predict(make_blobs([0, 1, 2, 3], 500, seed=2)[0])
    assert np.mean([label is None for label in labels]) < 0.01


def test_distant_outliers_are_rejected_with_two_classes_and_few_clips():
    def make_scaled_blobs(classes, class_size, seed):
        rng, labels = np.random.default_rng(seed), np.repeat(classes, class_size)
        scales = rng.uniform(0.7, 1.5, (len(labels), 1))
        noise = rng.normal(0, 0.4, (len(labels), 400))
        return scales * np.eye(2).repeat(200, axis=1)[labels] + noise, labels

    models = [qhar.Recognizer(method="logistic").fit(make_scaled_blobs([0, 1], 5, seed)) for seed in range(5)]
    outliers = np.random.default_rng(9).normal(0.5, 2, (30, 400))
    known, _ = make_scaled_blobs([0, 1], 50, seed=9)
    assert {label for model in models for label in model.predict(outliers)} == {None}
    assert max(answer.familiarity for model in models for answer in model.answers(outliers)) < -1
    assert np.mean([label is None for model in models for label in model.predict(known)]) <= 0.1


def test_one_versus_rest_model_labels_unknown_classes_as_negative():
    X, labels, _ = make_blobs([0, 1, 2, 3], 50, seed=0)
    model = qhar.Recognizer(method="logistic").fit((X, np.where(labels == 0, "fall", "not fall")))
    assert set(model.predict(make_blobs([4, 5], 20, seed=1)[0])) == {"not fall"}


def test_withhold_sweep_reports_each_rejection_rate():
    data = make_blobs([0, 1, 2], 60, seed=0, separation=1.2)
    result = qhar.ablate(data, method="logistic", sweep={"withhold": [0, 0.4]}, seeds=1, jobs=1)
    assert result.to_frame().withheld.tolist()[1:] == pytest.approx([0, 0.4], abs=0.15)
    assert "withhold=0 0.0%" in repr(result)


def test_one_clip_per_class_disables_the_threshold():
    model = qhar.Recognizer(method="knn").fit(make_blobs([0, 1, 2], 1, seed=0))
    assert model.trained_model.get_threshold() == -np.inf


def test_predictions_keep_the_label_dtype_unless_one_is_rejected():
    model, X = fit_on_blobs(), 4 * np.eye(6).repeat(5, axis=1)
    assert model.predict(X[:2]).dtype == model.classes_.dtype
    assert model.predict(X[[1, 5]]).tolist() == [1, None]


@pytest.mark.filterwarnings("ignore:.*nobody was found")
def test_black_empty_and_static_videos_are_rejected_for_no_person(trained_recognizer):
    frame, noise = render_frames("wave")[10], np.random.default_rng(0).integers(0, 3, (30, 1, 1, 3), np.uint8)
    videos = [
        np.zeros((30, *frame.shape), np.uint8),
        np.full_like(frame, 90) + noise,
        np.stack([frame] * 30),
    ]
    answers = trained_recognizer.answers([qhar.Frames(images, 20) for images in videos])
    assert [(answer.label, answer.reason, answer.people) for answer in answers] == [
        (None, "nobody in view", 0)
    ] * 3


def test_detected_but_static_person_is_rejected_for_no_motion(videos):
    class FixedBoxDetector(qhar.Detector):
        def boxes(self, frame):
            return [np.multiply([0.25, 0.1, 0.75, 0.95], frame.shape[1::-1] * 2)]

    model = qhar.Recognizer("light", detector=FixedBoxDetector(), method="logistic", jobs=1).fit(videos[::2])
    [answer] = model.answers(qhar.Frames(np.stack([render_frames("wave")[10]] * 30), 20))
    assert (answer.reason, answer.people) == ("nothing happens", 1)


@pytest.mark.filterwarnings("ignore:.*nobody was found")
def test_class_without_people_can_be_learned(videos):
    def make_empty_video(gray_level):
        return qhar.Frames(np.full_like(render_frames("wave"), gray_level), 20)

    empty = [qhar.Clip(make_empty_video(80 + 4 * n), label="empty", subject=f"person{n}") for n in range(4)]
    model = qhar.Recognizer("light", method="logistic", jobs=1).fit(qhar.Dataset([*videos, *empty]))
    assert model.predict(make_empty_video(86)).tolist() == ["empty"]


def test_static_and_random_skeletons_are_rejected(utkinect_split):
    model, skeletons, _ = utkinect_split
    rng, joints = np.random.default_rng(0), skeletons[0].joints
    static = joints[:1] + rng.normal(0, 0.005, joints.shape)
    answers = model.answers(
        [replace(skeletons[0], joints=j) for j in (static, rng.normal(size=joints.shape))]
    )
    assert [answer.reason for answer in answers] == ["nothing happens", "unfamiliar body"]


@pytest.mark.parametrize(
    ("transform", "reason", "min_recall"),
    [
        (lambda joints: joints * [1, -1, 1], "upside-down body", 0.98),
        (lambda joints: joints[:, :, get_mirror_indices(LAYOUTS["kinect-v1"])], "mirrored body", 0.5),
        (lambda joints: np.roll(joints, 4, axis=2), "unfamiliar body", 0.98),
    ],
)
def test_changed_joint_convention_is_reported_and_rarely_misclassified(
    utkinect_split, transform, reason, min_recall
):
    model, skeletons, labels = utkinect_split
    answers = model.answers([replace(skeleton, joints=transform(skeleton.joints)) for skeleton in skeletons])
    assert np.mean([answer.reason == reason for answer in answers]) >= min_recall
    is_wrong = [answer.label not in (None, label) for answer, label in zip(answers, labels, strict=True)]
    assert np.mean(is_wrong) <= 0.05


def test_false_rejection_rate_is_low_on_held_out_subjects(utkinect_split):
    model, skeletons, _ = utkinect_split
    assert np.mean([label is None for label in model.predict(skeletons)]) <= 0.1


def test_held_out_weizmann_classes_are_rejected_as_unknown(data_directory):
    data = qhar.load_dataset(data_directory / "weizmann")
    is_held_out = np.isin(data.labels, ["bend", "jack", "skip"])
    model = qhar.Recognizer("light", method="logistic", jobs=1).fit(data[~is_held_out])
    answers = model.answers(data[is_held_out])
    assert np.mean([answer.reason == "unknown activity" for answer in answers]) >= 0.75


def test_nearest_clip_names_omit_the_common_directory(trained_recognizer, videos):
    [answer] = trained_recognizer.answers(videos[0])
    assert next(iter(answer.nearest.items())) == ("carry/person0.mp4", pytest.approx(1, abs=1e-3))
    assert all(name.startswith("carry/") for name in answer.nearest)


def test_predict_command_reports_the_rejection_reason_in_every_format(
    trained_recognizer, videos, tmp_path, capsys
):
    trained_recognizer.save(model := tmp_path / "model.qhar")
    write_video(black := tmp_path / "<b>.mp4", np.zeros_like(render_frames("wave")), 20)

    def run_predict(*options):
        with pytest.raises(SystemExit, match="0"):
            main(["predict", *map(str, [model, videos[0].path, black, *options])])
        return capsys.readouterr().out

    known, empty = json.loads(run_predict("--json", "-o", tmp_path / "a.csv", "-o", tmp_path / "a.html"))
    assert [*known] == ["path", "label", "reason", "best", "probabilities"]
    assert (known["label"], known["reason"], known["best"]) == ("carry", None, "carry")
    assert (empty["label"], empty["reason"]) == (None, "nobody in view")
    records = [*csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())]
    assert [(row["label"], row["reason"]) for row in records] == [("carry", ""), ("", "nobody in view")]
    html = (tmp_path / "a.html").read_text()
    assert [*map(html.count, ["<img", "No label: nobody in view", "&lt;b&gt;.mp4"])] == [2, 1, 2]
    assert f"{black}\t-\tnobody in view\n" in run_predict()
    assert "Nearest training clips: carry/person0.mp4 (1.00)" in run_predict("--explain")
    assert json.loads(run_predict("--json", "--no-reject"))[1]["label"] == empty["best"]
