from dataclasses import replace

import numpy as np
import pytest
from qiskit.circuit.library import efficient_su2

import qhar
from qhar.data import Clip, Dataset
from qhar.data.synthetic import OBJECT_CLASSES, make_dataset, render_scene
from qhar.data.video.io import write_video
from qhar.errors import InputError, QharError, QharWarning


def make_recognizer(**settings):
    return qhar.Recognizer(**{"preset": "light", "jobs": 1, "steps": 100} | settings)


def split_by_subject(data, subject="person3"):
    is_test = np.array([clip.subject == subject for clip in data])
    return data[~is_test], data[is_test]


@pytest.fixture(scope="module")
def multimodal_clips(tmp_path_factory):
    """Clips that each have a video and a skeleton."""
    return make_dataset(tmp_path_factory.mktemp("multimodal"), classes=["drink", "lift"], people=4, seconds=1)


@pytest.fixture(scope="module")
def skeletons(multimodal_clips):
    return Dataset([replace(clip, video=None) for clip in multimodal_clips])


def test_held_out_subject_is_classified(trained_recognizer, videos):
    test = split_by_subject(videos)[1]
    assert trained_recognizer.predict(test).tolist() == test.labels
    assert trained_recognizer.predict(str(test[0].path)).tolist() == test.labels[:1]


def test_classes_that_differ_only_in_the_held_object_are_separated(tmp_path):
    train, test = split_by_subject(
        make_dataset(tmp_path, classes=OBJECT_CLASSES, people=6, seconds=1.2, skeletons=False)
    )
    assert make_recognizer().fit(train).predict(test).tolist() == test.labels


def test_mirror_image_classes_are_separated(tmp_path):
    clips = []
    for person in range(4):
        images = render_scene("carry", person, seconds=1.2).frames
        for label, frames in [("original", images), ("mirrored", images[:, :, ::-1])]:
            write_video(path := tmp_path / f"{label} {person}.mp4", np.ascontiguousarray(frames), 20)
            clips.append(Clip(video=path, label=label, subject=f"person{person}"))
    train, test = split_by_subject(Dataset(clips))
    assert make_recognizer().fit(train).predict(test).tolist() == test.labels


def test_multimodal_model_warns_about_a_missing_modality(multimodal_clips):
    train, test = split_by_subject(multimodal_clips)
    model = make_recognizer().fit(train)
    assert {"hog", "skeleton.motion"} <= model.trained_model.pipeline.vectorizer.block_widths.keys()
    with pytest.warns(QharWarning, match="had a skeleton"):
        assert model.predict([clip.video for clip in test]).tolist() == test.labels
    with pytest.warns(QharWarning, match="had a video"):
        assert model.predict([clip.skeleton for clip in test]).tolist() == test.labels


def test_skeleton_model_rejects_video_input(skeletons, multimodal_clips):
    with pytest.raises(InputError, match="trained on skeletons"):
        make_recognizer().fit(skeletons).predict(multimodal_clips[0].video)


@pytest.mark.parametrize("labels", [(1, 5), ("NA", "007")])
def test_predictions_keep_label_values_and_types(skeletons, tmp_path, labels):
    data = Dataset([replace(clip, label=labels[clip.label == "lift"]) for clip in skeletons])
    make_recognizer().fit(data).save(tmp_path / "model.qhar")
    assert qhar.load(tmp_path / "model.qhar").predict(data).tolist() == data.labels


def test_test_split_is_not_read_and_val_split_only_calibrates(skeletons, tmp_path):
    train, held_out = split_by_subject(skeletons)
    missing_clip = Clip(skeleton=tmp_path / "missing.npy", label="lift", split="test")
    val_clips = [replace(clip, split="val") for clip in held_out.clips * 10]
    expected, actual = (
        model.method.get_state() | model.pipeline.get_state()
        for model in (
            make_recognizer().fit(data).trained_model
            for data in (train, Dataset([*train, *val_clips, missing_clip]))
        )
    )
    assert [key for key in expected if not np.array_equal(expected[key], actual[key])] == ["temperature"]


def test_fit_accepts_one_clip_per_class_but_not_one_class(skeletons):
    assert make_recognizer().fit(skeletons[[0, 4]]).predict(skeletons[[0, 4]]).tolist() == ["drink", "lift"]
    with pytest.raises(InputError, match="only the class 'drink'"):
        make_recognizer().fit(skeletons[:4])


def test_paper_preset_trains_on_aer_from_estimated_poses(pose_model, data_directory):
    data = qhar.load_dataset(data_directory / "weizmann")
    data = data[[c.label in ("bend", "jack") and c.subject in ("eli", "ido", "ira") for c in data]]
    train, test = split_by_subject(Dataset([replace(clip, end=1.3) for clip in data]), "ira")
    model = make_recognizer(preset="paper", steps=30).fit(train)
    assert {
        "hog",
        "gist",
        "skeleton.estimated.geometry",
    } <= model.trained_model.pipeline.vectorizer.block_widths.keys()
    assert type(model.circuit.backend).__name__ == "AerBackend"
    assert not list(model.method.network.module.map.parameters())
    assert model.predict(test).tolist() == test.labels


def test_estimated_pose_model_ignores_a_recorded_skeleton(pose_model, multimodal_clips):
    videos = Dataset([replace(clip, skeleton=None) for clip in multimodal_clips])
    model = make_recognizer(pose=True, descriptors=["skeleton"]).fit(videos)
    np.testing.assert_array_equal(model.predict_proba(multimodal_clips), model.predict_proba(videos))


def test_skeleton_model_does_not_read_video_files(skeletons, tmp_path):
    with_missing_videos = [replace(clip, video=tmp_path / "missing.mp4") for clip in skeletons]
    assert make_recognizer().fit(skeletons).predict(with_missing_videos).tolist() == skeletons.labels


def test_hardware_preset_classifies_under_device_noise(skeletons):
    train, test = split_by_subject(skeletons)
    model = make_recognizer(preset="hardware", n_qubits=4).fit(train)
    assert model.on("fake:manila", shots=1024).predict(test).tolist() == test.labels


def test_custom_ansatz_is_saved_with_the_model(skeletons, tmp_path):
    model = make_recognizer(ansatz=efficient_su2(3, reps=1)).fit(skeletons)
    model.save(tmp_path / "model.qhar")
    on_aer = qhar.load(tmp_path / "model.qhar", backend="aer")
    assert len(on_aer.circuit.weight) == 12
    np.testing.assert_allclose(on_aer.predict_proba(skeletons), model.predict_proba(skeletons), atol=1e-4)


@pytest.mark.parametrize("weighting", ["pca", "lda", "none", "clusters"])
@pytest.mark.parametrize("trained_map", [True, False])
def test_every_weighting_trains_and_survives_a_backend_change(skeletons, weighting, trained_map):
    model = make_recognizer(weighting=weighting, trained_map=trained_map).fit(skeletons)
    assert model.on("torch").predict(skeletons).tolist() == skeletons.labels


def test_lda_rejects_one_sample_per_class(skeletons):
    with pytest.raises(InputError, match="raise parts"):
        make_recognizer(weighting="lda", parts=0).fit(skeletons[[0, 4]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "best"}, "choose from default, light, paper, hardware"),
        ({"qubits": 4}, "did you mean n_qubits"),
        ({"steps": 0}, "steps cannot be 0"),
        ({"backend": "cloud"}, "no backend named 'cloud'"),
        ({"method": "magic"}, "no method named 'magic'"),
        ({"n_qubits": 60}, "n_qubits"),
    ],
)
def test_constructor_rejects_invalid_setting(settings, message):
    with pytest.raises(InputError, match=message):
        qhar.Recognizer(**settings)


def test_predict_raises_before_training(videos):
    with pytest.raises(QharError, match="not trained yet"):
        make_recognizer().predict(videos)
