from dataclasses import replace

import numpy as np
import pytest

from qhar.timeline import LOW_CONFIDENCE_REASON, NO_PERSON_REASON, Segment
from qhar.timeline.segments import WindowPrediction, assign_labels, merge_predictions, smooth_predictions


def make_predictions(probabilities_of_a, *, cut_indices=(), person=None):
    """Yield one prediction per second for the classes "a" and "b". None means that nobody is in view."""
    for index, value in enumerate(probabilities_of_a):
        probabilities = {"a": 0.5, "b": 0.5} if value is None else {"a": value, "b": 1 - value}
        segment = Segment(
            index, index + 1, None, probabilities, NO_PERSON_REASON if value is None else None, person
        )
        is_last = index == len(probabilities_of_a) - 1
        yield WindowPrediction(segment, ends_run=is_last or index in cut_indices, ends_track=is_last)


def get_probabilities_of_a(predictions):
    return [prediction.segment.probabilities["a"] for prediction in predictions]


@pytest.mark.parametrize("window_count", [1, 2, 3, 5, 12])
def test_smoothing_equals_normalized_convolution_with_a_triangular_kernel(window_count):
    values = np.random.default_rng(window_count).random(window_count)
    sums, weights = (np.convolve(signal, [1, 2, 3, 2, 1])[2:-2] for signal in (values, np.ones(window_count)))
    np.testing.assert_allclose(
        get_probabilities_of_a(smooth_predictions(make_predictions(values))), sums / weights
    )


def test_smoothing_stops_at_cuts_and_skips_windows_without_people():
    smoothed = smooth_predictions(make_predictions([1, None, 1, 0, 0], cut_indices=[2]))
    assert get_probabilities_of_a(smoothed) == pytest.approx([1, 0.5, 1, 0, 0])


@pytest.mark.parametrize(
    ("unstable_indices", "expected"),
    [([3], [("a", None)]), (range(7), [(None, "measurement noise")])],
    ids=["one window", "every window"],
)
def test_stable_neighbours_determine_the_label_of_a_noisy_window(unstable_indices, expected):
    predictions = [
        replace(prediction, is_unstable=index in unstable_indices)
        for index, prediction in enumerate(make_predictions([0.9] * 7))
    ]
    segments = merge_predictions(assign_labels(smooth_predictions(predictions), min_confidence=0.5))
    assert [(segment.label, segment.reason) for segment in segments] == expected


def test_adjacent_windows_with_equal_labels_are_merged_and_averaged():
    predictions = make_predictions([0.9, 0.7, 0.8, 0.55, None, None, 0.1])
    segments = list(merge_predictions(assign_labels(predictions, min_confidence=0.6)))
    assert [(segment.start, segment.end, segment.label, segment.reason) for segment in segments] == [
        (0, 3, "a", None),
        (3, 4, None, LOW_CONFIDENCE_REASON),
        (4, 6, None, NO_PERSON_REASON),
        (6, 7, "b", None),
    ]
    assert segments[0].probabilities == pytest.approx({"a": 0.8, "b": 0.2})


def test_each_person_is_smoothed_and_merged_separately():
    pairs = zip(make_predictions([1] * 6, person=1), make_predictions([0] * 6, person=2), strict=True)
    smoothed = smooth_predictions(prediction for pair in pairs for prediction in pair)
    assert [
        (segment.person, segment.start, segment.end, segment.label)
        for segment in merge_predictions(assign_labels(smoothed, min_confidence=0.99))
    ] == [(1, 0, 6, "a"), (2, 0, 6, "b")]


def test_familiarity_is_max_pooled_only_over_neighbors_with_the_same_top_label():
    pairs = zip(make_predictions([1] * 7 + [0] * 3), [-1, -1, -1, -1, 0, -1, 0, -1, -1, -1], strict=True)
    smoothed = smooth_predictions(replace(prediction, familiarity=score) for prediction, score in pairs)
    assert [
        (segment.end, segment.label or segment.reason, segment.best)
        for segment in merge_predictions(assign_labels(smoothed, min_confidence=0.5, min_familiarity=-0.5))
    ] == [(2, "unknown activity", "a"), (7, "a", "a"), (10, "unknown activity", "b")]
