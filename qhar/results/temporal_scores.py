"""Temporal evaluation: score the predicted segments of recordings against their annotated events.

There are time-based scores (seconds labelled correctly) and event-based ones (events found, events missed
and false alarms). A known class is one that the model was trained on.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qhar.data import Label
from qhar.timeline import Segment

MIN_OVERLAP_FRACTION = 0.5  # of an event's duration that must have its label, for the event to be found
MIN_UNKNOWN_SECONDS = 1e-3  # less than this is rounding error


class Event(NamedTuple):
    """An annotated time range.

    Attributes:
        start: Seconds from the start of the recording.
        end: Seconds from the start of the recording.
        label: The annotated class.
    """

    start: float
    end: float
    label: Label | None = None


class Durations(NamedTuple):
    """Scored time, in seconds.

    Attributes:
        total: All scored time.
        correct: Time with the label of a concurrent event, or with no label and no event of a known class.
        withheld: Time with no predicted label.
        unknown: Time with no event of a known class.
        unknown_labeled: The part of `unknown` that has a predicted label.
    """

    total: float
    correct: float
    withheld: float
    unknown: float
    unknown_labeled: float

    @property
    def accuracy(self) -> float:
        """The fraction of the scored time that is correct."""
        return self.correct / self.total


class EventCounts(NamedTuple):
    """Event-level detection counts for one class.

    Attributes:
        found: True positives: events that have their label for at least half of their duration.
        missed: False negatives: the other events.
        false_alarms: False positives: predicted segments that overlap no event of their class.
    """

    found: int
    missed: int
    false_alarms: int


@dataclass(frozen=True)
class ScoredRecording:
    """The scores of one recording.

    Attributes:
        name: The recording's name.
        events: Its annotated events.
        segments: Its predicted segments.
        seconds: The time-based scores.
        counts: The event counts of each known class.
    """

    name: str
    events: Sequence[Event]
    segments: Sequence[Segment]
    seconds: Durations
    counts: dict[Label, EventCounts]


def score_recording(
    name: str,
    events: Sequence[Event],
    segments: Sequence[Segment],
    classes: Collection[Label],
    ignored: Sequence[Event] = (),
) -> ScoredRecording:
    """Score the predicted `segments` of a recording against its annotated `events`.

    The time axis is split at every start and end, so that each resulting interval is either wholly inside
    or wholly outside any span. The masks below have one entry for each such interval.

    Args:
        name: The recording's name.
        events: The annotations. They may overlap.
        segments: The predictions. Only the time that they cover is scored.
        classes: The known classes.
        ignored: Ranges that are not scored, except where they overlap one of `events`.
    """
    all_spans: list[Event | Segment] = [*events, *segments, *ignored]
    boundaries = np.unique([time for span in all_spans for time in (span.start, span.end)])

    def build_mask(spans: Iterable[Event | Segment]) -> np.ndarray:
        mask = np.zeros(len(boundaries) - 1, bool)
        for span in spans:
            mask[slice(*boundaries.searchsorted([span.start, span.end]))] = True
        return mask

    scored_seconds = np.diff(boundaries) * (
        build_mask(segments) & (build_mask(events) | ~build_mask(ignored))
    )

    def sum_seconds(spans: Sequence[Event | Segment], mask: np.ndarray | bool = True) -> np.ndarray:
        """Return the scored seconds of each of `spans` that lie inside `mask`."""
        cumulative = np.cumulative_sum(scored_seconds * mask, include_initial=True)
        indices = boundaries.searchsorted(np.reshape([(span.start, span.end) for span in spans], (-1, 2)))
        return cumulative[indices[:, 1]] - cumulative[indices[:, 0]]

    is_known = build_mask(event for event in events if event.label in classes)
    is_labeled = build_mask(segment for segment in segments if segment.label is not None)
    is_correct, counts = ~is_known & ~is_labeled, {}
    for label in classes:
        annotated = [event for event in events if event.label == label]
        predicted = [segment for segment in segments if segment.label == label]
        overlap = build_mask(annotated) & build_mask(predicted)
        is_correct |= overlap
        found = int((sum_seconds(annotated, overlap) >= MIN_OVERLAP_FRACTION * sum_seconds(annotated)).sum())
        false_alarms = int(((sum_seconds(predicted, overlap) == 0) & (sum_seconds(predicted) > 0)).sum())
        counts[label] = EventCounts(found, len(annotated) - found, false_alarms)
    durations = Durations(
        total=float(scored_seconds.sum()),
        correct=float((scored_seconds * is_correct).sum()),
        withheld=float((scored_seconds * ~is_labeled).sum()),
        unknown=float((scored_seconds * ~is_known).sum()),
        unknown_labeled=float((scored_seconds * (~is_known & is_labeled)).sum()),
    )
    return ScoredRecording(name, events, segments, durations, counts)


@dataclass(frozen=True, repr=False, eq=False)
class TemporalScores:
    """Temporal scores, summed over recordings.

    Attributes:
        recordings: The scores of each recording.
    """

    recordings: Sequence[ScoredRecording]

    @property
    def seconds(self) -> Durations:
        """The durations, summed over recordings."""
        return Durations(*np.sum([recording.seconds for recording in self.recordings], axis=0).tolist())

    @property
    def counts(self) -> dict[Label, EventCounts]:
        """The event counts of each known class, summed over recordings."""
        return {
            label: EventCounts(
                *np.sum([recording.counts[label] for recording in self.recordings], axis=0).tolist()
            )
            for label in self.recordings[0].counts
        }

    @property
    def time_right(self) -> float:
        """The time-weighted accuracy: the fraction of the scored time that is correct."""
        return self.seconds.accuracy

    @property
    def time_withheld(self) -> float:
        """The time-weighted rejection rate: the fraction of the scored time with no label."""
        return self.seconds.withheld / self.seconds.total

    @property
    def unknown_time_labelled(self) -> float | None:
        """The false acceptance rate over the time with no known event; None if there is no such time."""
        seconds = self.seconds
        return seconds.unknown_labeled / seconds.unknown if seconds.unknown > MIN_UNKNOWN_SECONDS else None

    @property
    def events_found(self) -> float | None:
        """The event recall over the known classes; None if they have no events."""
        found, missed, _ = np.sum([*self.counts.values()], axis=0).tolist()
        return found / (found + missed) if found + missed else None
