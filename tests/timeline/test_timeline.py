import itertools
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest

from qhar.data import Clip, Frame
from qhar.data.video import streams
from qhar.data.video.io import write_video
from qhar.data.video.streams import redact_source_name
from qhar.errors import InputError, QharWarning
from qhar.timeline import DROPPED_FRAMES_REASON, NO_PERSON_REASON, recordings


def get_covered_range(segments):
    """Assert that `segments` have no gap or overlap, and return their overall (start, end)."""
    assert all(first.start < first.end == second.start for first, second in itertools.pairwise(segments))
    return segments[0].start, segments[-1].end


def get_labels_or_reasons(segments):
    return [segment.label or segment.reason for segment in segments]


def get_probabilities(timeline):
    """Return shape (segments, classes), as `predict_proba` does for clips."""
    return [[*segment.probabilities.values()] for segment in timeline]


def test_segment_boundaries_match_the_scene_changes(model, multi_scene_video, labels):
    segments = list(model.timeline(multi_scene_video))
    assert get_labels_or_reasons(segments) == [labels["wave"], NO_PERSON_REASON, labels["lift"]]
    assert [segment.end for segment in segments] == [2, 4, 6]


@pytest.mark.parametrize("seconds", [0.05, 0.65, 2.5])
def test_segments_cover_a_video_of_any_length(model, render_frames, tmp_path, seconds):
    write_video(tmp_path / "a.mp4", render_frames("wave", seconds), 20)
    assert get_covered_range(list(model.timeline(tmp_path / "a.mp4", 1, merge=False))) == (0, seconds)


def test_segments_cover_a_frame_directory_and_a_time_range(model, render_frames, multi_scene_video, tmp_path):
    for index, image in enumerate(render_frames("wave", 0.75)):
        cv2.imwrite(tmp_path / f"{index}.png", image)
    assert get_covered_range(list(model.timeline(tmp_path, 0.2, merge=False))) == (0, 0.5)
    assert get_covered_range(
        list(model.timeline(Clip(multi_scene_video, start=4.5, end=5.5), 0.4, merge=False))
    ) == (4.5, 5.5)


def test_single_window_over_scene_cuts_equals_predict_proba(model, multi_scene_video):
    actual = get_probabilities(model.timeline(multi_scene_video, 6, smooth=False))
    np.testing.assert_array_equal(actual, model.predict_proba(multi_scene_video))


def test_single_window_with_a_skeleton_equals_predict_proba(skeleton_model, fit_model, clips):
    for model, source in [(skeleton_model, clips[0].skeleton), (fit_model(), clips[0])]:
        actual = get_probabilities(model.timeline(source, 2, smooth=False))
        np.testing.assert_array_equal(actual, model.predict_proba(source))


def test_skeleton_timestamps_include_untracked_frames(skeleton_model, clips, labels, tmp_path):
    waving = np.load(next(clip.skeleton for clip in clips if clip.label == labels["wave"]))
    np.save(tmp_path / "a.npy", np.concatenate([np.zeros((120, 23, 3)), waving]))
    segments = list(skeleton_model.timeline(tmp_path / "a.npy", 4 / 3))
    assert (segments[0].reason, segments[-1].label) == (NO_PERSON_REASON, labels["wave"])
    assert 3 < segments[0].end <= 4
    assert get_covered_range(segments) == pytest.approx((0, 160 / 30))


def test_label_is_rejected_below_min_confidence(model, clips):
    [segment] = model.timeline(clips[0].video, min_confidence=1)
    assert (segment.label, segment.reason) == (None, "low confidence")
    assert sum(segment.probabilities.values()) == pytest.approx(1)


def test_each_chunk_is_processed_once_and_lazily(model, multi_scene_video, monkeypatch):
    track_people, frame_counts = recordings.track_people, []
    monkeypatch.setattr(
        recordings,
        "track_people",
        lambda images, settings: frame_counts.append(len(images)) or track_people(images, settings),
    )
    timeline = model.timeline(multi_scene_video, 1, step=0.08, merge=False)
    next(timeline)
    assert frame_counts == [25]
    assert len(list(timeline)) > 30
    assert frame_counts == [25, 25, 25]


def test_person_ids_persist_across_chunks_and_absences(model, render_frames, labels, tmp_path, monkeypatch):
    monkeypatch.setattr(recordings, "CHUNK_SECONDS", 1.6)
    waving, lifting = render_frames("wave", 3.2, person=0), render_frames("lift", 3.2, person=1)
    side_by_side, swapped = (
        np.concatenate([waving, lifting], axis=2),
        np.concatenate([lifting, waving], axis=2),
    )
    write_video(tmp_path / "a.mp4", [*side_by_side, *np.full_like(side_by_side[:32], 90), *swapped[:32]], 20)
    timeline = model.timeline(tmp_path / "a.mp4", per_person=True, reject=False)
    segments = sorted(timeline, key=lambda segment: (segment.start, segment.person))
    assert [(segment.person, segment.start, segment.end) for segment in segments] == [
        (1, 0, 3.2), (2, 0, 3.2), (None, 3.2, 4.8), (1, 4.8, 6.4), (2, 4.8, 6.4)
    ]  # fmt: skip
    assert get_labels_or_reasons(segments[:3]) == [labels["wave"], labels["lift"], NO_PERSON_REASON]
    is_on_left = [
        np.mean(segment.boxes, axis=0)[[1, 3]].mean() < 0.5 for segment in segments if segment.person
    ]
    assert is_on_left == [True, False, False, True]


def test_stream_gives_the_same_segments_as_a_file(model, multi_scene_video, serve_video, labels):
    timeline = model.timeline(serve_video(multi_scene_video))
    segments = list(timeline)
    assert get_labels_or_reasons(segments) == [labels["wave"], NO_PERSON_REASON, labels["lift"]]
    assert (get_covered_range(segments), timeline.dropped) == ((0, 6), 0)


def test_dropped_frames_are_counted_and_get_a_segment(model, render_frames, monkeypatch):
    """The mock camera lags by 60 s, and sends all its frames while `on_frame` blocks on the first."""
    images, callback_entered, all_sent = render_frames("wave", 2.5), threading.Event(), threading.Event()

    def mock_camera(*_):
        yield Frame(0.0, images[0])
        callback_entered.wait()
        monkeypatch.setattr(streams.time, "monotonic", lambda now=streams.time.monotonic: now() + 60)
        yield from (Frame(index / 12.5, images[index % 50]) for index in range(1, 250))
        all_sent.set()

    monkeypatch.setattr(streams, "_open_camera", mock_camera)
    timeline = model.timeline(0, on_frame=lambda frame: callback_entered.set() or all_sent.wait())
    with pytest.warns(QharWarning, match="Dropped 199 frames"):
        segments = list(timeline)
    assert (segments[1].reason, segments[1].start, segments[1].end) == (DROPPED_FRAMES_REASON, 0.08, 16)
    assert get_covered_range(segments) == (0, 20)


def test_stream_timeout_is_raised_after_the_remaining_segments(
    model, multi_scene_video, serve_video, monkeypatch, labels
):
    monkeypatch.setattr(streams, "_TIMEOUT_SECONDS", 0.5)
    segments = []
    with pytest.raises(InputError, match=r"Cannot read http://127.0.0.1:\d+: "):
        segments.extend(model.timeline(serve_video(multi_scene_video, stall=True)))
    assert segments[-1].label == labels["lift"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("rtsp://admin:secret@127.0.0.1:554/cam", "rtsp://127.0.0.1:554"),
        ("rtsp://admin:se@cret@[::1]/cam?token=secret", "rtsp://[::1]"),
        ("rtsp://admin:se/cret@127.0.0.1/cam", "rtsp://…"),
        ("RTSP://127.0.0.1/user=admin&password=se@cret", "RTSP://…"),
        ("rtmp://127.0.0.1/live/secret", "rtmp://127.0.0.1"),
        (3, "camera 3"),
        ("clips/a.mp4", None),
    ],
)
def test_redact_source_name_removes_credentials(source, expected):
    assert redact_source_name(source) == expected


def test_numeric_directory_name_is_not_a_camera_index(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "001").mkdir()
    assert (redact_source_name("001"), redact_source_name("2")) == (None, "camera 2")


@pytest.mark.parametrize(
    "options", [{"window": 0}, {"window": np.nan}, {"window": 1e9}, {"step": 2}, {"min_confidence": 50}]
)
def test_out_of_range_options_are_rejected_before_iteration(model, multi_scene_video, options):
    with pytest.raises(InputError, match="must be"):
        model.timeline(multi_scene_video, **options)


def test_invalid_sources_are_rejected_with_the_cause(model, clips, tmp_path):
    (tmp_path / "a.mp4").touch()
    with pytest.raises(InputError, match=r"a\.mp4: the file is empty"):
        model.timeline(tmp_path / "a.mp4")
    with pytest.raises(InputError, match="holds 3 clips"):
        model.timeline(clips[0].video.parent)
    with pytest.raises(InputError, match="labelled together"):
        model.timeline(replace(clips[0], video=None), per_person=True)
