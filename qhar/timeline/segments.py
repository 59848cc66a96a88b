"""Post-process per-window class probabilities into labelled segments.

The steps are generators, applied in this order: `smooth_predictions`, `assign_labels`, `merge_predictions`.
Windows of different people may be interleaved in the input; each person is processed separately.

A track is the consecutive windows of one person, or of the whole scene. A run is the part of a track between
scene cuts.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from qhar.data import Label
from qhar.models.answer import MEASUREMENT_NOISE_REASON
from qhar.rejection.detector import UNKNOWN_ACTIVITY_REASON

LOW_CONFIDENCE_REASON, DROPPED_FRAMES_REASON = "low confidence", "frames dropped"
SMOOTHING_RADIUS_WINDOWS = 2

type TimedBox = tuple[float, ...]


@dataclass(frozen=True)
class Segment:
    """A time interval of a recording, with its predicted label or the reason why it has none.

    Attributes:
        start: The start time, in seconds from the beginning of the file or stream.
        end: The end time, exclusive, in seconds.
        label: The predicted class, or None if the prediction is rejected or there is none.
        probabilities: The probability of each class, averaged over the segment's windows with their durations
            as weights. Empty if there were no features to classify.
        reason: Why `label` is None: "low confidence", "frames dropped", or a reason that `Answer` can have,
            such as "unknown activity" or "nobody in view". None if there is a label.
        person: With `per_person=True`, the person's ID, counted from 1. None stands for the whole scene.
        boxes: The person's bounding box in every third sampled frame, as rows of (time, left, top, right,
            bottom). Times are in seconds, and coordinates are fractions of the frame's width and height.
            Empty if `person` is None.
    """

    start: float
    end: float
    label: Label | None
    probabilities: dict[Label, float]
    reason: str | None = None
    person: int | None = None
    boxes: tuple[TimedBox, ...] = field(default=(), repr=False)

    @property
    def best(self) -> Label | None:
        """The top-1 label, even if it was rejected; None if `probabilities` is empty."""
        return max(self.probabilities, key=self.probabilities.__getitem__, default=None)


@dataclass(frozen=True)
class WindowPrediction:
    """The model's output for one window.

    Attributes:
        segment: The interval that the prediction applies to. Its `label` is None until `assign_labels`.
        ends_run: Whether a scene cut or the end of the track follows. Smoothing stops here.
        ends_track: Whether no window of the same track follows directly. Merging stops here.
        familiarity: The in-distribution score of open-set recognition; lower is less like the training set.
        is_unstable: Whether measurement noise could have decided the top-1 label.
    """

    segment: Segment
    ends_run: bool
    ends_track: bool
    familiarity: float = 0.0
    is_unstable: bool = False


def smooth_predictions(predictions: Iterable[WindowPrediction]) -> Iterator[WindowPrediction]:
    """Apply a triangular moving average to the probabilities, within each run of windows.

    The output lags the input by up to `SMOOTHING_RADIUS_WINDOWS`. A window that already has a `reason` is
    passed through unchanged, and does not contribute to its neighbours.
    """
    buffers: dict[int | None, deque[WindowPrediction]] = defaultdict(
        lambda: deque(maxlen=2 * SMOOTHING_RADIUS_WINDOWS + 1)
    )
    for prediction in predictions:
        buffer = buffers[prediction.segment.person]
        buffer.append(prediction)
        center = len(buffer) - 1 - SMOOTHING_RADIUS_WINDOWS  # the last window with all its later neighbours
        for index in range(max(center, 0), len(buffer) if prediction.ends_run else center + 1):
            yield buffer[index] if buffer[index].segment.reason else _smooth_window(buffer, index)
        if prediction.ends_run:
            del buffers[prediction.segment.person]


def assign_labels(
    predictions: Iterable[WindowPrediction], min_confidence: float, min_familiarity: float = -np.inf
) -> Iterator[WindowPrediction]:
    """Give each prediction its top-1 label, or else a rejection reason.

    The first reason that applies is kept: one that is already set, `UNKNOWN_ACTIVITY_REASON` if the
    familiarity is below `min_familiarity`, `MEASUREMENT_NOISE_REASON` if the label is unstable, or
    `LOW_CONFIDENCE_REASON` if the top-1 probability is below `min_confidence`.
    """
    for prediction in predictions:
        segment, reason = prediction.segment, prediction.segment.reason
        if reason is None and prediction.familiarity < min_familiarity:
            reason = UNKNOWN_ACTIVITY_REASON
        elif reason is None and prediction.is_unstable:
            reason = MEASUREMENT_NOISE_REASON
        elif reason is None and not max(segment.probabilities.values()) >= min_confidence:
            reason = LOW_CONFIDENCE_REASON
        yield replace(
            prediction, segment=replace(segment, label=None if reason else segment.best, reason=reason)
        )


def merge_predictions(predictions: Iterable[WindowPrediction]) -> Iterator[Segment]:
    """Merge adjacent windows that have the same label and reason, and yield each segment when it ends."""
    open_segments: dict[int | None, Segment] = {}
    for prediction in predictions:
        segment = prediction.segment
        previous = open_segments.pop(segment.person, None)
        if previous and _get_merge_key(previous) == _get_merge_key(segment):
            durations = [previous.end - previous.start, segment.end - segment.start]
            mean = _average_probabilities([previous, segment], durations)
            segment = replace(
                previous, end=segment.end, probabilities=mean, boxes=previous.boxes + segment.boxes
            )
        elif previous:
            yield previous
        if prediction.ends_track:
            yield segment
        else:
            open_segments[segment.person] = segment


def _get_merge_key(segment: Segment) -> tuple[Label | None, str | None, bool]:
    """Return what must be equal to merge. Empty probabilities cannot be averaged with non-empty ones."""
    return segment.label, segment.reason, bool(segment.probabilities)


def _smooth_window(buffer: Sequence[WindowPrediction], center: int) -> WindowPrediction:
    """Return `buffer[center]` with the weighted mean probabilities of its neighbourhood.

    Its familiarity becomes the maximum over itself and the neighbours that share its smoothed top-1 label:
    a window at the edge of an event also covers the adjacent activity, so it scores below those inside. It
    is stable if any of those is.
    """
    weights = {
        index: SMOOTHING_RADIUS_WINDOWS + 1 - abs(index - center)
        for index, neighbor in enumerate(buffer)
        if abs(index - center) <= SMOOTHING_RADIUS_WINDOWS and not neighbor.segment.reason
    }
    mean = _average_probabilities([buffer[index].segment for index in weights], [*weights.values()])
    segment = replace(buffer[center].segment, probabilities=mean)
    agreeing = [buffer[i] for i in weights if i == center or buffer[i].segment.best == segment.best]
    return replace(
        buffer[center],
        segment=segment,
        familiarity=max(each.familiarity for each in agreeing),
        is_unstable=all(each.is_unstable for each in agreeing),
    )


def _average_probabilities(segments: Sequence[Segment], weights: Sequence[float]) -> dict[Label, float]:
    mean = np.divide(weights, sum(weights)) @ [[*segment.probabilities.values()] for segment in segments]
    return dict(zip(segments[0].probabilities, mean.tolist(), strict=True))
