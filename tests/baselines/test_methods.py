import shutil

import numpy as np
import pytest

import qhar
from qhar.baselines.pooled import ISSO_CLASSIFIERS
from qhar.core.methods import METHODS
from qhar.core.model import train_model
from qhar.errors import InputError
from qhar.preprocessing.pipeline import FeaturePipeline

FAST_OPTIONS = {
    "svm": {},
    "knn": {},
    "random-forest": {"trees": 24},
    "logistic": {},
    "mlp": {"hidden": 16},
    "qccnn": {"steps": 30, "batch_size": 16},
    "frame-cnn": {"steps": 40, "filters": 8, "stride": 4},
    "vgg16": {"steps": 60, "learning_rate": 0.03},
    "qwsa-hdlar": {"steps": 25, "trials": 2},
    "fhodl-ar": {},
    "isso": {"budget": 10},
}
CLASSICAL, PRETRAINED = list(FAST_OPTIONS)[:5], list(FAST_OPTIONS)[7:]


@pytest.fixture(autouse=True)
def local_default_backbones(tiny_backbone, monkeypatch):
    """Replace the pretrained backbones, which training would download to pin their weights."""
    for name in PRETRAINED:
        monkeypatch.setattr(METHODS[name], "default_backbone", tiny_backbone)


def make_recognizer(name, **options):
    model = qhar.Recognizer(descriptors=["gist", "flow"], parts=1)
    return model.clone(method=name, options=FAST_OPTIONS[name] | options)


def fit_model(recognizer, clips, labels, subjects=None):
    """Return a `TrainedModel` of the extracted `clips`. Without `subjects`, each clip is its own group."""
    data = qhar.Dataset.from_matrix(np.zeros((len(labels), 1)), labels, subjects)
    return train_model(recognizer.settings, recognizer.runtime, data, clips)


def test_every_baseline_is_tested_and_declares_whether_it_downloads():
    assert set(METHODS.built_in) == {"qi-cnn", *FAST_OPTIONS}
    assert [name for name in FAST_OPTIONS if METHODS[name].requires_download] == PRETRAINED


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in FAST_OPTIONS), *(("isso", {"classifier": name}) for name in ISSO_CLASSIFIERS)],
)
def test_minority_classes_are_learned_and_state_round_trips(make_labeled_clips, name, options):
    labels, test_labels = np.r_[[0] * 16, [1] * 4, [2] * 4], np.arange(9) % 3
    model = fit_model(
        make_recognizer(name, **options), make_labeled_clips(labels, 1), labels, np.arange(24) % 4
    )
    clips = make_labeled_clips(test_labels, 2)
    probabilities = model.predict_proba(clips)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), test_labels)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    restored = model.with_settings(model.settings, model.runtime)  # a new method, loaded from get_state
    np.testing.assert_array_equal(restored.predict_proba(clips), probabilities)
    np.testing.assert_allclose(restored.predict_proba(clips[:1]), probabilities[:1], atol=1e-3)


@pytest.mark.parametrize("name", FAST_OPTIONS)
def test_fit_accepts_one_clip_per_class_and_is_deterministic(make_labeled_clips, name):
    labels, steps = np.arange(2), {"steps": 2} if "steps" in FAST_OPTIONS[name] else {}
    clips = make_labeled_clips(labels, 0)
    first, second = (
        fit_model(make_recognizer(name, **steps), clips, labels).predict_proba(clips) for _ in range(2)
    )
    np.testing.assert_allclose(first.sum(axis=1), [1, 1])
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("name", ["logistic", "fhodl-ar"])
def test_uninformative_features_give_low_confidence(make_labeled_clips, name):
    labels = np.arange(40) % 2
    recognizer = qhar.Recognizer(descriptors=["gist", "flow"], weighting="none").clone(method=name)
    model = fit_model(recognizer, make_labeled_clips(labels, 0, snr=0), labels)
    assert model.predict_proba(make_labeled_clips(labels, 1, snr=0)).max(axis=1).mean() < 0.7


def test_calibration_on_misclassified_clips_lowers_the_confidence(make_labeled_clips):
    labels = np.arange(12) % 3
    model = fit_model(make_recognizer("svm"), make_labeled_clips(labels, 0), labels)
    clips = make_labeled_clips(labels, 1)
    assert model.predict_proba(clips).max(axis=1).min() > 0.8
    model.method.calibrate(model.get_method_inputs(clips), (labels + 1) % 3)
    assert model.predict_proba(clips).max() < 0.4


def test_classical_baselines_train_on_the_same_features_as_qi_cnn(make_labeled_clips):
    labels = np.arange(6) % 2
    clips = make_labeled_clips(labels, 0)
    model = qhar.Recognizer(descriptors=["gist", "flow"], parts=1)
    pipeline = FeaturePipeline(model.settings.features, model.extraction_spec)
    expected = pipeline.fit_transform(clips, labels, np.arange(6)).inputs
    knn = fit_model(make_recognizer("knn"), clips, labels).method
    np.testing.assert_array_equal(knn.learner_state["reference_inputs"], expected)


def test_explicit_option_is_not_searched(make_labeled_clips):
    labels = np.arange(12) % 3
    clips = make_labeled_clips(labels, 0)
    assert fit_model(make_recognizer("svm", C=0.123), clips, labels).method.learner.C == 0.123
    assert fit_model(make_recognizer("fhodl-ar", bandwidth=2), clips, labels).method.learner.bandwidth == 2


def test_setting_with_the_name_of_an_option_sets_that_option(make_labeled_clips):
    labels = np.arange(12) % 3
    model = qhar.Recognizer(method="mlp", hidden=128, descriptors=["gist"])
    mlp = fit_model(model, make_labeled_clips(labels, 0), labels).method
    assert mlp.learner_state["w0"].shape[1] == 128


def test_saved_model_is_unaffected_by_a_changed_default_backbone(videos, tmp_path, monkeypatch):
    model = qhar.Recognizer(method="fhodl-ar", jobs=1).fit(videos)
    model.save(tmp_path / "model.qhar")
    monkeypatch.setattr(METHODS["fhodl-ar"], "default_backbone", "timm/another")
    np.testing.assert_array_equal(
        qhar.load(tmp_path / "model.qhar").predict_proba(videos), model.predict_proba(videos)
    )


def test_load_rejects_changed_backbone_weights(videos, tiny_backbone, tmp_path):
    directory = shutil.copytree(tiny_backbone.removeprefix("local-dir:"), tmp_path / "backbone")
    model = qhar.Recognizer("light", backbone=f"local-dir:{directory}", steps=2, jobs=1).fit(videos)
    model.save(tmp_path / "model.qhar")
    weights = bytearray((directory / "model.safetensors").read_bytes())
    weights[-1] ^= 1
    (directory / "model.safetensors").write_bytes(weights)
    with pytest.raises(InputError, match="not those that this model was trained with"):
        qhar.load(tmp_path / "model.qhar")


@pytest.mark.parametrize("name", [name for name in FAST_OPTIONS if name not in CLASSICAL])
def test_pixel_baselines_reject_skeleton_data(name):
    joints = np.random.default_rng(0).normal(size=(2, 5, 17, 2))
    data = qhar.Dataset(
        qhar.Clip(skeleton=qhar.Skeleton(joints[label], "coco-17"), label=label) for label in (0, 1)
    )
    model = qhar.Recognizer("light", method=name, jobs=1)
    with pytest.raises(InputError, match=f"{name} reads pixels"):
        model.fit(data)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "svm", "options": {"C": -1}}, "option C cannot be -1"),
        ({"method": "svm", "options": {"k": 1}}, "its options are kernel, C, gamma"),
        ({"method": "svm", "n_qubits": 4}, "n_qubits has no effect on svm; its options are kernel"),
        ({"method": "frame-cnn", "descriptors": ["hog"]}, "descriptors has no effect on frame-cnn"),
        ({"method": "knn", "options": {"k": 1.5}}, "option k cannot be 1.5"),
        ({"method": "isso", "options": {"classifier": "tree"}}, "choose from linear-svm"),
        ({"method": "vgg16", "backbone": "facebook/dinov2-small"}, "needs a timm backbone"),
    ],
)
def test_constructor_rejects_invalid_options(settings, message):
    with pytest.raises(InputError, match=message):
        qhar.Recognizer(**settings)


@pytest.mark.parametrize("name", FAST_OPTIONS)
def test_probabilities_are_equal_after_saving_and_loading(videos, tiny_backbone, tmp_path, name):
    options = FAST_OPTIONS[name] | ({"steps": 2} if "steps" in FAST_OPTIONS[name] else {})
    backbone = tiny_backbone if name in PRETRAINED else None
    model = qhar.Recognizer("light", method=name, options=options, backbone=backbone, jobs=1).fit(videos)
    model.save(tmp_path / "model.qhar")
    loaded = qhar.load(tmp_path / "model.qhar", jobs=1)
    np.testing.assert_array_equal(loaded.predict_proba(videos), model.predict_proba(videos))
