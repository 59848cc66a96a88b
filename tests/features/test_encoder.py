import numpy as np
import pytest

import qhar
from qhar.data.synthetic import render_scene
from qhar.errors import QharError
from qhar.features.descriptors import encoder


def test_failed_download_names_both_fixes_before_any_clip_is_read(
    videos, block_encoder_download, monkeypatch
):
    def raise_connection_error(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(encoder, "resolve_backbone_version", block_encoder_download)
    monkeypatch.setattr("qhar.features.backbones.resolve_model_files", raise_connection_error)
    monkeypatch.setattr("qhar.features.extraction.dataset.CachedVideo", None)
    with pytest.raises(QharError, match=r"QHAR_MODEL_DIR/xclip-base-patch32/.*--preset light"):
        qhar.Recognizer().fit(videos)


def test_skeleton_model_does_not_load_the_encoder(tmp_path):
    clips = [
        qhar.Clip(skeleton=qhar.Skeleton(render_scene(name, person, size=(32, 24)).joints), label=name)
        for name in ("lift", "wave")
        for person in range(2)
    ]
    qhar.Recognizer("default", steps=50).fit(qhar.Dataset(clips)).save(tmp_path / "model.qhar")
    assert qhar.load(tmp_path / "model.qhar").predict(clips).tolist() == ["lift", "lift", "wave", "wave"]


def test_real_encoder_learns_ucf101_from_two_groups_per_class(pretrained_encoder, data_directory, tmp_path):
    data = qhar.load_dataset(data_directory / "ucf101_nine")
    data = data[[clip.label in ("Archery", "BabyCrawling", "BandMarching") for clip in data]]
    train, test = (data[[c.subject in groups for c in data]] for groups in (("g01", "g02"), ("g03", "g04")))
    qhar.Recognizer(jobs=1).fit(train).save(tmp_path / "model.qhar")
    model = qhar.load(tmp_path / "model.qhar", jobs=1)
    assert (model.predict(test) == test.labels).sum() >= len(test) - 1
    assert model.extraction_spec.descriptors[-1] == encoder.EncoderDescriptor(
        revision=encoder.X_CLIP_REVISION, sha256=encoder.X_CLIP_SHA256
    )
    assert {segment.label for segment in model.timeline(test[0], window=3)} == {test[0].label}

    float32_model = model.clone(
        descriptors=[*model.extraction_spec.descriptor_names[:-1], encoder.EncoderDescriptor(half=False)]
    )
    float32_probabilities = model.proba_described(float32_model.describe(test[:2])[1])
    np.testing.assert_allclose(float32_probabilities, model.predict_proba(test[:2]), atol=0.02)
