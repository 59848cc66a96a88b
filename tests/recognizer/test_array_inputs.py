"""Frames, skeletons and feature matrices passed as in-memory arrays."""

import cv2
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

import qhar
from qhar.data.synthetic import render_scene
from qhar.errors import InputError, QharWarning


def test_frames_array_matches_image_directory_and_is_not_cached(trained_recognizer, tmp_path, monkeypatch):
    images = render_scene("lift", 3, rate=30, seconds=1).frames
    for index, image in enumerate(images):
        cv2.imwrite(str(tmp_path / f"{index}.png"), image[..., ::-1])
    expected = trained_recognizer.predict_proba(tmp_path)
    monkeypatch.setenv("QHAR_CACHE_DIR", str(tmp_path / "cache"))
    np.testing.assert_array_equal(trained_recognizer.predict_proba(qhar.Frames(images, 30)), expected)
    with pytest.warns(QharWarning, match="Assuming 30 frames per second"):
        np.testing.assert_array_equal(trained_recognizer.predict_proba([images]), expected)
    assert [segment.label for segment in trained_recognizer.timeline(qhar.Frames(images, 30))] == ["lift"]
    assert not (tmp_path / "cache").exists()


def test_frame_rate_determines_timestamps(trained_recognizer):
    clip = qhar.Clip(qhar.Frames(render_scene("carry", 3, rate=50, seconds=1.6).frames, 50), start=0.8)
    assert trained_recognizer.describe(qhar.Dataset([clip]))[1][0].n_frames == 10


def test_joints_array_matches_skeleton_file(tmp_path):
    clips = [
        qhar.Clip(
            skeleton=qhar.Skeleton(render_scene(name, person, size=(32, 24)).joints, "qhar23"), label=name
        )
        for name in ("lift", "wave")
        for person in range(2)
    ]
    model = qhar.Recognizer(steps=30).fit(qhar.Dataset(clips))
    joints, confidence = render_scene("drink", 5, size=(32, 24)).joints, np.ones((40, 23))
    joints[7, 3] = np.nan
    np.save(tmp_path / "clip.npy", joints)
    corrupted, confidence[7, 3] = np.nan_to_num(joints, nan=99), 0
    sources = [tmp_path / "clip.npy", joints, qhar.Skeleton(corrupted, confidence=confidence)]
    first, *others = model.predict_proba(sources)
    np.testing.assert_allclose(others, [first] * 2, atol=1e-5)
    *_, last = model.timeline(qhar.Skeleton(joints, rate=10), window=1)
    assert last.end == 4


def test_matrix_evaluation_holds_out_subjects_and_is_scale_invariant():
    X, y = load_wine(return_X_y=True)
    subjects = np.arange(len(y)) % 3
    result = qhar.evaluate((X, y, subjects), steps=60, n_qubits=4, jobs=1)
    assert result.accuracy > 0.93
    assert result.metadata.protocol == "leave-one-subject-out"
    table = (pd.DataFrame(X * np.logspace(-9, 9, 13) + 1e-9), pd.Series(y * 1.0), pd.Series(subjects))
    assert qhar.evaluate(table, steps=60, n_qubits=4, jobs=1).accuracy == result.accuracy


def test_experiments_and_saved_models_accept_a_matrix(tmp_path):
    X, y = load_wine(return_X_y=True)
    data, model = (X, np.array(["a", "b", "c"])[y]), qhar.Recognizer(steps=40, n_qubits=3, jobs=1)
    ablation = qhar.ablate(data, model, protocol="hold-out", seeds=1)
    assert ablation["shuffled-labels"].accuracy < 0.7 < ablation["full"].accuracy
    assert ablation.save(tmp_path / "report").exists()
    comparison = qhar.compare(data, model, methods=["svm", "qccnn"], protocol="hold-out")
    assert list(comparison.left_out) == ["qccnn"]
    assert len(qhar.tune(data, model, trials=2, space={"hidden": [8]}).trials) == 2
    model.fit(data).save(tmp_path / "model.qhar")
    assert qhar.load(tmp_path / "model.qhar").predict(X[[0, -1]]).tolist() == ["a", "c"]
    with pytest.raises(InputError, match="5 features here, and had 13"):
        model.predict(X[:, :5])


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: qhar.Frames(np.zeros((4, 8, 8, 3)), 25), "uint8"),
        (lambda: qhar.Frames(np.zeros((4, 3, 8, 8), np.uint8), 25), "height, width, 3"),
        (lambda: qhar.Frames(np.zeros((4, 8, 8, 3), np.uint8), 0), "rate must be"),
        (lambda: qhar.Skeleton(np.zeros((4, 17, 5))), "needs the shape"),
        (lambda: qhar.Skeleton(np.zeros((4, 17, 2)), confidence=np.ones(4)), "confidence has the shape"),
        (lambda: qhar.evaluate((np.full((2, 2), np.nan), [0, 1])), "row 0, column 0"),
        (lambda: qhar.evaluate((np.eye(3), [0, 1])), "3 rows of features"),
        (lambda: qhar.evaluate((np.eye(2), [0, np.nan])), "Row 1 has no label"),
        (lambda: qhar.evaluate(np.eye(2)), "tuple"),
    ],
)
def test_invalid_array_raises_with_the_expected_format(invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call()
