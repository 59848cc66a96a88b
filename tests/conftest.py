import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Point QHAR_CACHE_DIR at a temporary directory, so that no test uses the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QHAR_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def block_encoder_download():
    """Fail any test that would download X-CLIP without `pretrained_encoder`. Yield the unpatched resolver."""
    from qhar.features.descriptors import encoder

    identify = encoder.resolve_backbone_version

    def guarded(model, *pins):
        assert model != encoder.X_CLIP, "This test would download X-CLIP; use the preset light."
        return identify(model, *pins)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoder, "resolve_backbone_version", guarded)
        yield identify


@pytest.fixture
def pretrained_encoder(data_directory, block_encoder_download, monkeypatch):
    """Allow the pretrained video encoder, or skip the test if its weights are unavailable."""
    from qhar import QharError
    from qhar.features.descriptors import encoder

    monkeypatch.setattr(encoder, "resolve_backbone_version", block_encoder_download)
    try:
        encoder.EncoderDescriptor().pin_weights()
    except QharError as error:
        pytest.skip(f"needs the video encoder: {error}")


@pytest.fixture(scope="session")
def data_directory():
    """The directory of the public data sets, from QHAR_DATA. The test is skipped if that is unset."""
    if not os.environ.get("QHAR_DATA"):
        pytest.skip("needs real data: set QHAR_DATA (see CONTRIBUTING.md)")
    return Path(os.environ["QHAR_DATA"])


@pytest.fixture(scope="session")
def pose_model():
    """Skip the test unless QHAR_MODEL_DIR is set, since tests never download the pose model."""
    if not os.environ.get("QHAR_MODEL_DIR"):
        pytest.skip("needs the pose model: set QHAR_MODEL_DIR (see CONTRIBUTING.md)")


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """A synthetic data set of 12 videos (3 classes × 4 subjects), without skeletons."""
    from qhar.data.synthetic import make_dataset

    folder = tmp_path_factory.mktemp("videos")
    return make_dataset(folder, classes=["carry", "lift", "wave"], people=4, seconds=1.5, skeletons=False)


@pytest.fixture(scope="session")
def trained_recognizer(videos):
    """A `Recognizer` with the preset light, trained on `videos` with the subject person3 held out."""
    import qhar

    return qhar.Recognizer("light", jobs=1, steps=150).fit(
        videos[[clip.subject != "person3" for clip in videos]]
    )


@pytest.fixture(scope="session")
def make_clip_features():
    """A factory of `ClipFeatures`, which takes each descriptor by name, of shape (frames, people, width)."""
    import numpy as np

    from qhar.features.clip_features import DETECTED, ClipFeatures, Tracks

    def make(scene_windows=None, poses=None, thumbnails=None, **people):
        shape = next(iter(people.values())).shape[:2]
        scene_windows = np.ones((*shape, 3)) if scene_windows is None else scene_windows
        tracks = Tracks(np.full(shape, DETECTED), scene_windows, np.zeros((*shape, 4)), np.zeros((*shape, 2)))
        return ClipFeatures(tracks, people, poses=poses, thumbnails=thumbnails)

    return make
