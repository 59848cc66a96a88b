import numpy as np
import pytest

from qhar.results.temporal_scores import Durations, Event, EventCounts, TemporalScores, score_recording
from qhar.timeline import Segment


def make_segments(*ends_and_labels):
    ends, labels = ends_and_labels[::2], ends_and_labels[1::2]
    return [Segment(*span, {}) for span in zip([0, *ends], ends, labels, strict=False)]


def test_score_recording_matches_a_worked_example():
    events = [Event(0, 4, "a"), Event(4, 8, "b"), Event(10, 12, "unknown"), Event(14, 16, "a")]
    predicted = make_segments(3, "a", 5, "b", 9, None, 11, "a", 15, None, 16, "a")
    scored = score_recording("", events, predicted, ["a", "b"])
    assert scored.seconds == Durations(total=16, correct=9, withheld=8, unknown=6, unknown_labeled=2)
    assert scored.counts == {"a": EventCounts(2, 0, 1), "b": EventCounts(0, 1, 0)}
    scores = TemporalScores([scored, scored])
    assert (scores.time_right, scores.events_found, scores.unknown_time_labelled) == (9 / 16, 2 / 3, 1 / 3)


def test_score_recording_excludes_ignored_ranges():
    scored = score_recording("", [Event(5, 8, "a")], make_segments(5, "b", 8, "a"), ["a", "b"], [Event(0, 5)])
    assert (scored.seconds, scored.counts["b"]) == (Durations(3, 3, 0, 0, 0), EventCounts(0, 0, 0))


@pytest.mark.parametrize("seed", range(10))
def test_correct_seconds_match_a_per_second_count(seed):
    rng = np.random.default_rng(seed)
    events = [
        Event(start, start + rng.integers(1, 9), rng.choice([*"abc"])) for start in rng.integers(50, size=8)
    ]
    predicted = rng.choice(["a", "b", None], 60)
    accepted_labels = [
        {event.label for event in events if event.start <= time < event.end} - {"c"} or {None}
        for time in range(60)
    ]
    scored = score_recording(
        "", events, [Segment(time, time + 1, predicted[time], {}) for time in range(60)], ["a", "b"]
    )
    assert scored.seconds.correct == sum(
        label in accepted for label, accepted in zip(predicted, accepted_labels, strict=True)
    )
