import itertools

import numpy as np
import pytest

from qhar.features.clip_features import ClipFeatures, Tracks
from qhar.timeline.windows import FeatureSpan, iter_window_batches


def make_span(start, stop, **fields):
    """Return a span whose `tracks.visibility` holds each frame's index, to identify it after cropping."""
    tracks = Tracks(
        np.arange(start, stop)[:, None], *(np.zeros((stop - start, 1, width)) for width in (3, 4, 2))
    )
    return FeatureSpan(range(start, stop), ClipFeatures(tracks), **fields)


def list_windows(span_batches, size, step):
    return [*itertools.chain(*iter_window_batches(span_batches, size, step))]


@pytest.mark.parametrize("seed", range(40))
def test_output_frames_partition_the_recording_for_any_chunk_boundaries(seed):
    rng = np.random.default_rng(seed)
    boundaries = np.r_[0, np.cumsum(rng.integers(1, 30, rng.integers(1, 7)))].tolist()
    size = int(rng.integers(1, 40))
    windows = list_windows(
        [[make_span(*pair)] for pair in itertools.pairwise(boundaries)], size, int(rng.integers(1, size + 1))
    )
    assert [frame for window in windows for frame in window.output_frames] == list(range(boundaries[-1]))
    for window in windows:
        frame_indices = window.span.features.tracks.visibility.ravel().tolist()
        assert frame_indices == list(window.span.frames)
        assert len(frame_indices) == min(size, boundaries[-1])
        assert window.output_frames
        assert set(window.output_frames) <= set(frame_indices)


def test_output_frames_are_centered_in_the_window():
    window = list_windows([[make_span(0, 20)]], size=10, step=2)[2]
    assert (window.span.frames, window.output_frames) == (range(4, 14), range(8, 10))


@pytest.mark.parametrize(
    ("size", "expected"), [(10, [range(10), range(2, 12), range(12, 20)]), (20, [range(20)])]
)
def test_window_crosses_a_scene_cut_only_to_reach_its_size(size, expected):
    span_batches = [[make_span(0, 12)], [make_span(12, 20, after_cut=True)]]
    assert [window.span.frames for window in list_windows(span_batches, size, step=5)] == expected


def test_final_window_of_a_track_is_yielded_with_the_chunk_in_which_it_ends():
    span_batches = [[make_span(0, 10, person=1), make_span(0, 4, person=2)], [make_span(10, 20, person=1)]]
    [window] = next(iter_window_batches(span_batches, size=10, step=5))
    assert (window.span.person, window.output_frames, window.ends_track) == (2, range(4), True)
