"""Training sets that exceed the memory limit or MAX_FIT_SAMPLES."""

import shutil

import cloudpickle
import numpy as np

import qhar
from qhar.features.clip_features import LazyArrays
from qhar.features.extraction import dataset
from qhar.files import get_cache_directory
from qhar.preprocessing import pipeline


def test_lazily_loaded_features_give_the_same_model_after_cache_eviction(videos, monkeypatch):
    model = qhar.Recognizer("light", method="logistic", jobs=1)
    expected = model.fit(videos).predict_proba(videos)
    monkeypatch.setattr(dataset, "MAX_IN_MEMORY_BYTES", 0)
    data, clips = model.describe(videos)
    crop = model.extraction_spec.select_features(clips[0].crop_time(0, 0.5))
    assert isinstance(crop.people, LazyArrays)
    assert len(cloudpickle.dumps(clips[0])) < clips[0].people["hog"].nbytes
    shutil.rmtree(get_cache_directory() / "features" / model.extraction_spec.stage_keys["path"][:16])
    np.testing.assert_array_equal(model.fit_described(data, clips).proba_described(clips), expected)


def test_subsampled_fit_preserves_sample_order_and_keeps_the_minority_class(monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_FIT_SAMPLES", 30)
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [60, 60, 4])
    model = qhar.Recognizer(method="logistic")
    _, clips = model.describe(qhar.Dataset.from_matrix(rng.normal(size=(124, 5)), labels))
    feature_pipeline = pipeline.FeaturePipeline(model.settings.features, model.extraction_spec)
    data = feature_pipeline.fit_transform(clips, labels, np.arange(124))
    np.testing.assert_allclose(data.inputs, feature_pipeline.transform(clips).inputs, atol=1e-6)
    assert np.bincount(data.labels[data.embeddings.sample_index]).tolist() == [13, 13, 4]
