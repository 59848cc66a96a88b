"""Feature extraction from video: caching, bad files and robustness to the recording format."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import qhar
from qhar.data import Clip, Dataset
from qhar.data.synthetic import render_scene
from qhar.data.video.io import write_video
from qhar.errors import BadFilesError, QharWarning
from qhar.features.descriptors.gist import GistDescriptor
from qhar.features.descriptors.hog import HogDescriptor
from qhar.features.extraction import cached_video
from qhar.features.extraction.dataset import extract_dataset_features
from qhar.features.extraction.spec import ExtractionSpec
from qhar.settings import resolve_preset
from qhar.vision import person
from qhar.workers import Workers


def extract_clips(*sources, skip_bad=False, **settings):
    """Return the usable clips and their features, for `sources` that are clips or video paths."""
    clips = [source if isinstance(source, Clip) else Clip(video=source) for source in sources]
    spec = ExtractionSpec.from_settings(resolve_preset("light", **settings))
    return extract_dataset_features(Dataset(clips, skip_bad=skip_bad), spec, Workers(1))


@pytest.fixture
def executed_stages(monkeypatch, tmp_path):
    """The names of the stages that have been executed, starting from an empty cache."""
    stage_names = set()

    def record_calls(owner, attribute, name):
        function = getattr(owner, attribute)
        monkeypatch.setattr(owner, attribute, lambda *a, **k: stage_names.add(name) or function(*a, **k))

    monkeypatch.setenv("QHAR_CACHE_DIR", str(tmp_path / "cache"))
    record_calls(cached_video, "track_people", "detector")
    record_calls(person, "refine_labels", "segmentation")
    record_calls(HogDescriptor, "describe", "hog")
    record_calls(GistDescriptor, "describe", "gist")
    return stage_names


def test_cache_is_keyed_by_file_content(videos, tmp_path, executed_stages):
    path = shutil.copy(videos[0].path, tmp_path / "a.mp4")
    (first,) = extract_clips(path)[1]
    executed_stages.clear()
    (reloaded,) = extract_clips(videos[0].path)[1]
    assert not executed_stages
    np.testing.assert_equal(dict(reloaded.iter_arrays()), dict(first.iter_arrays()))
    shutil.copy(videos[5].path, path)
    extract_clips(path)
    assert "detector" in executed_stages


def test_only_required_uncached_stages_run(videos, tmp_path, executed_stages, monkeypatch):
    steps = [
        ({"descriptors": ["path"]}, {"detector"}),
        ({"descriptors": ["hog"]}, {"segmentation", "hog"}),
        ({"descriptors": ["hog", "gist"], "denoise": False}, {"segmentation", "hog", "gist"}),
        ({"descriptors": ["hog", "path"], "rate": 10}, {"detector", "segmentation", "hog"}),
        ({"descriptors": ["path", "hog", "gist"]}, {"gist"}),
    ]
    for settings, expected in steps:
        executed_stages.clear()
        (incremental,) = extract_clips(videos[0].path, **settings)[1]
        assert executed_stages == expected
    monkeypatch.setenv("QHAR_CACHE_DIR", str(tmp_path / "another"))
    (from_scratch,) = extract_clips(videos[0].path, **settings)[1]
    np.testing.assert_equal(dict(incremental.iter_arrays()), dict(from_scratch.iter_arrays()))


@pytest.mark.parametrize("corrupt", [lambda b: b[:-100], lambda b: b[:400] + bytes(len(b) - 800) + b[-400:]])
def test_corrupt_cache_entry_is_recomputed(videos, tmp_path, executed_stages, corrupt):
    (first,) = extract_clips(videos[0].path)[1]
    for entry in (tmp_path / "cache").glob("features/*/*"):
        if len(content := entry.read_bytes()) > 1000:
            entry.write_bytes(corrupt(content))
    executed_stages.clear()
    (reloaded,) = extract_clips(videos[0].path)[1]
    assert executed_stages >= {"hog", "gist", "detector"}
    np.testing.assert_equal(dict(reloaded.iter_arrays()), dict(first.iter_arrays()))


@pytest.mark.parametrize("fault", ["full", "not a directory"])
def test_unwritable_cache_warns_and_continues(videos, tmp_path, executed_stages, monkeypatch, fault):
    def raise_disk_full(path, data):
        raise OSError(28, "No space left on device")

    if fault == "full":
        monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    else:
        (tmp_path / "cache").touch()
    with pytest.warns(QharWarning, match="not cached"):
        assert extract_clips(videos[0].path)[1][0].has_people


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_file_changed_during_extraction_is_reported_and_not_cached(
    videos, tmp_path, executed_stages, monkeypatch, change
):
    path, track_people = shutil.copy(videos[0].path, tmp_path / "a.mp4"), cached_video.track_people

    def change_file_and_track(images, settings):
        shutil.copy(videos[5].path, path) if change == "replaced" else path.unlink()
        return track_people(images, settings)

    monkeypatch.setattr(cached_video, "track_people", change_file_and_track)
    with pytest.raises(BadFilesError, match=r"a\.mp4: (the file changed|there is no such file)"):
        extract_clips(path)
    assert not list(tmp_path.glob("cache/features/*/*"))


def test_overlong_clip_is_rejected_early(tmp_path, monkeypatch):
    write_video(path := tmp_path / "long.mp4", np.full((31 * 6, 16, 16, 3), 99, np.uint8), 0.1)
    tracked_frames, track_people = [], cached_video.track_people
    monkeypatch.setattr(
        cached_video,
        "track_people",
        lambda images, s: tracked_frames.extend(images) or track_people(images, s),
    )
    with pytest.raises(BadFilesError, match="over 30 minutes"):
        extract_clips(path, rate=1)
    assert len(tracked_frames) < 60
    for start, end, length in [(31 * 60 - 40, None, 40), (0, 35, 35)]:
        with pytest.warns(QharWarning, match="nobody"):
            assert extract_clips(Clip(path, start=start, end=end), rate=1)[1][0].n_frames == length


def test_clip_without_pose_warns(videos, executed_stages, monkeypatch):
    monkeypatch.setattr("qhar.vision.pose.get_weights_path", lambda: None)
    monkeypatch.setattr("qhar.vision.pose._predict_landmarks", lambda *_: None)
    with pytest.warns(QharWarning, match="no pose was found"):
        extract_clips(videos[0].path, pose=True)


def test_all_bad_files_are_reported_together_or_skipped(videos, tmp_path):
    empty, text = tmp_path / "empty.mp4", tmp_path / "text.avi"
    empty.touch()
    text.write_text("not a video")
    with pytest.raises(BadFilesError) as error:
        extract_clips(empty, videos[0].path, text)
    assert set(error.value.reasons) == {str(empty), str(text)}
    with pytest.warns(QharWarning, match="Skipped"):
        data, clip_features = extract_clips(empty, videos[0].path, text, skip_bad=True)
    assert (len(data), len(clip_features), set(data.skipped)) == (1, 1, {str(empty), str(text)})


def test_segmentation_masks_out_the_background_in_hog(videos):
    (segmented,), (unsegmented,) = (
        extract_clips(videos[0].path, segment=segment)[1] for segment in (True, False)
    )
    corner = np.s_[:, 0, :9]
    assert not segmented.people["hog"][corner].any()
    assert unsegmented.people["hog"][corner].any()


@pytest.mark.parametrize(
    ("count", "height", "width"), [(1, 48, 64), (2, 47, 33), (9, 2, 2), (5, 3, 900), (8, 60, 80)]
)
def test_tiny_blank_clips_warn_and_give_valid_probabilities(
    trained_recognizer, tmp_path, count, height, width
):
    for index in range(count):
        cv2.imwrite(str(tmp_path / f"{index}.png"), np.full((height, width, 3), 40 + count, np.uint8))
    with pytest.warns(QharWarning, match="nobody was found"):
        probabilities = trained_recognizer.predict_proba(tmp_path)
    np.testing.assert_allclose(probabilities.sum(axis=1), [1])


@pytest.mark.parametrize("change", ["frame rate", "resolution", "black bars"])
def test_features_are_stable_across_recording_formats(trained_recognizer, tmp_path, change):
    rate = 50 if change == "frame rate" else 25
    images = render_scene("lift", 3, rate=rate, seconds=1.5).frames
    if change == "resolution":
        images = [cv2.resize(image, (960, 720), interpolation=cv2.INTER_CUBIC) for image in images]
    if change == "black bars":
        images = np.pad(images, [(0, 0), (0, 0), (60, 60), (0, 0)])
    write_video(tmp_path / "changed.mp4", images, rate)
    write_video(tmp_path / "original.mp4", render_scene("lift", 3, rate=25, seconds=1.5).frames, 25)
    rows = trained_recognizer.trained_model.pipeline.transform(
        extract_clips(tmp_path / "original.mp4", tmp_path / "changed.mp4")[1]
    ).inputs
    assert np.corrcoef(rows)[0, 1] > 0.9


def test_extract_returns_a_named_block_per_descriptor(videos, tmp_path):
    blocks = qhar.extract(videos, preset="light", jobs=1)
    assert {"hog", "gist", "flow", "path", "object"} <= blocks.keys()
    blocks.save(tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz", allow_pickle=False) as saved:
        assert saved["labels"].tolist() == videos.labels
        np.testing.assert_array_equal(saved["hog"], blocks["hog"])


def test_pretrained_backbone_adds_a_deep_block(videos, data_directory):
    blocks = qhar.extract(videos[[0, 4]], backbone="timm/resnet18.a1_in1k", descriptors=["deep"], jobs=1)
    assert blocks["deep"].shape == (2, 5 * 512)
