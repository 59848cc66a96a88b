"""The iterator that `Recognizer.timeline` returns: it opens a source and classifies its sliding windows.

A `Recording` reads the source in chunks of a few seconds. A `Window` has a `span` of frames and features to
classify, and the central `output_frames` that receive its prediction. The model returns an `Answer`: class
probabilities, any rejection `reason`, and a `familiarity`, which is the in-distribution score of open-set
recognition. A `Segment` is a time interval with a label, or with the reason why it has none.
"""

import math
import warnings
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from qhar.core.model import TrainedModel
from qhar.data import ClipSource, Frame
from qhar.data.video.decoding import TIMESTAMP_TOLERANCE_SECONDS
from qhar.data.video.io import MAX_CLIP_SECONDS
from qhar.data.video.streams import redact_source_name
from qhar.errors import InputError, QharWarning
from qhar.features import ClipFeatures
from qhar.models.answer import MEASUREMENT_NOISE_REASON, Answer
from qhar.rejection.input_checks import NO_PERSON_REASON
from qhar.timeline.recordings import LiveRecording, Recording, SkeletonFileRecording, VideoFileRecording
from qhar.timeline.segments import (
    Segment,
    TimedBox,
    WindowPrediction,
    assign_labels,
    merge_predictions,
    smooth_predictions,
)
from qhar.timeline.windows import FeatureSpan, Window, iter_window_batches

# Multiplies `withhold`, the false rejection rate. A window has a lower familiarity than a whole clip, so it
# needs a lower threshold.
WINDOW_WITHHOLD_SCALE = 0.6


class Timeline(Iterator[Segment]):
    """An iterator over the labelled segments of a recording, from sliding-window classification.

    Create one with `Recognizer.timeline`. The source is read once, during iteration, and memory does not grow
    with the length of a video. Each segment is yielded as soon as it ends. The segments cover the recording
    without gaps; with `per_person`, those of different people may overlap and are not sorted by `start`.

    Args:
        model: The `trained_model` of a `Recognizer`.
        source: One recording: the path of a video, a directory of frames or a skeleton file; a `Clip`,
            `Frames` or `Skeleton`; a camera index; or a stream's URL.
        window: The window length in seconds, above 0 and at most 1,800. It is rounded up to whole frames.
        step: The stride between windows in seconds, above 0 and at most `window`; by default `window / 4`.
            It is rounded to whole frames, and is at least one frame.
        smooth: Whether to apply a triangular moving average to the probabilities, over two windows on each
            side. It stops at scene cuts.
        merge: Whether to merge adjacent windows that have the same label and reason. If False, each window
            gives one segment, which covers the central `step` seconds of it.
        min_confidence: The minimum top-1 probability, in [0, 1]. A window below it has no label, and the
            reason "low confidence".
        reject: Whether to apply open-set rejection and the input checks, as `Recognizer.predict` does. If
            False, the only reasons are "nobody in view", "low confidence" and "frames dropped".
        per_person: Whether to classify each tracked person separately, instead of the whole scene. It needs
            a video without a skeleton.
        on_frame: A callback for each sampled `Frame` of a live source, which cannot be read a second time.
            It runs in the iterating thread, and is not called for files.

    Attributes:
        name: The path, or the camera's name, or the URL reduced to its scheme, host and port.
        progress: The number of seconds of the recording that have been classified so far.

    Raises:
        InputError: If `window`, `step` or `min_confidence` is out of range, or `source` is not exactly one
            recording that the model can read. During iteration, if a live source fails or times out; the
            segments before the failure are yielded first.
        BadFilesError: If the file cannot be read, on construction or during iteration.

    Warns:
        QharWarning: At the end of iteration, if frames of a live source were dropped.
    """

    def __init__(
        self,
        model: TrainedModel,
        source: ClipSource | int,
        window: float = 1.5,
        *,
        step: float | None = None,
        smooth: bool = True,
        merge: bool = True,
        min_confidence: float = 0.5,
        reject: bool = True,
        per_person: bool = False,
        on_frame: Callable[[Frame], object] | None = None,
    ) -> None:
        step = window / 4 if step is None else step
        if not 0 < window <= MAX_CLIP_SECONDS:
            raise InputError(f"window must be in (0, {MAX_CLIP_SECONDS}] seconds; got {window:g}.")
        if not 0 < step <= window:
            raise InputError(f"step must be above 0 and at most window ({window:g} seconds); got {step:g}.")
        if not 0 <= min_confidence <= 1:
            raise InputError(f"min_confidence must be in [0, 1]; got {min_confidence:g}.")
        self._model, self._reject = model, reject
        self._recording = recording = _open_recording(model, source, per_person, on_frame)
        self._live = recording if isinstance(recording, LiveRecording) else None
        self.name, self.progress = recording.name, 0.0

        window_frames = max(math.ceil((window - TIMESTAMP_TOLERANCE_SECONDS) * recording.frame_rate), 1)
        step_frames = min(max(round(step * recording.frame_rate), 1), window_frames)
        min_familiarity = model.get_threshold(WINDOW_WITHHOLD_SCALE) if reject else -math.inf
        predictions = self._iter_predictions(window_frames, step_frames)
        labeled = assign_labels(
            smooth_predictions(predictions) if smooth else predictions, min_confidence, min_familiarity
        )
        self._segments = self._report_failures_after(
            merge_predictions(labeled) if merge else (prediction.segment for prediction in labeled)
        )

    def __next__(self) -> Segment:
        return next(self._segments)

    @property
    def duration(self) -> float | None:
        """The length of the recording in seconds, or None if the source is live."""
        return None if self._live else self._recording.end - self._recording.start

    @property
    def dropped(self) -> int:
        """The number of sampled frames of a live source that have been dropped so far; 0 for a file.

        The oldest frames are dropped when more than four seconds of them are queued. Their intervals become
        segments with the reason "frames dropped".
        """
        return self._live.dropped_frame_count if self._live else 0

    def stop(self) -> None:
        """Stop reading a live source, and let iteration finish with the frames that were already read.

        It is safe to call from any thread or from a signal handler. It has no effect on a file.
        """
        if self._live:
            self._live.stream.close()

    def close(self) -> None:
        """End iteration immediately and release the source. Segments not yet yielded are discarded."""
        self.stop()
        self._segments.close()

    def _iter_predictions(self, window_frames: int, step_frames: int) -> Iterator[WindowPrediction]:
        """Classify the windows, with one call to the model for each chunk."""
        for windows in iter_window_batches(self._recording.iter_span_batches(), window_frames, step_frames):
            inputs = [self._recording.get_window_features(window.span) for window in windows]
            # `assign_labels` applies the familiarity threshold, after smoothing.
            clips = [*filter(None, inputs)]
            answers = iter(self._model.predict_answers(clips, rejects_unknown=False) if clips else [])
            for window, features in zip(windows, inputs, strict=True):
                yield self._build_prediction(window, features, next(answers) if features else None)

    def _build_prediction(
        self, window: Window, features: ClipFeatures | None, answer: Answer | None
    ) -> WindowPrediction:
        """Return the unlabelled prediction for `window.output_frames`, and advance `progress` to its end."""
        span = window.span.crop_frames(window.output_frames)
        if features and answer and (features.skeleton or (span.features and span.features.has_people)):
            reason = answer.reason if self._reject else None
        else:
            reason = NO_PERSON_REASON
        if is_unstable := reason == MEASUREMENT_NOISE_REASON:  # its neighbours may still determine the label
            reason = None
        start, end = map(self._recording.get_frame_time, (span.frames.start, span.frames.stop))
        self.progress = max(self.progress, end - self._recording.start)
        probabilities = answer.probabilities if answer else {}
        segment = Segment(
            start, end, None, probabilities, span.reason or reason, span.person, self._sample_boxes(span)
        )
        return WindowPrediction(
            segment, window.ends_run, window.ends_track, (answer and answer.familiarity) or 0.0, is_unstable
        )

    def _sample_boxes(self, span: FeatureSpan) -> tuple[TimedBox, ...]:
        """Return the person's normalised bounding box in every third frame in which they are visible."""
        if span.person is None or span.features is None or (tracks := span.features.tracks) is None:
            return ()
        indices = np.flatnonzero(tracks.visibility[:, 0])[::3]
        boxes = (tracks.boxes[indices, 0] / np.tile(self._recording.frame_size, 2)).round(3).tolist()
        return tuple(
            (self._recording.get_frame_time(span.frames[index]), *box)
            for index, box in zip(indices, boxes, strict=True)
        )

    def _report_failures_after(self, segments: Iterator[Segment]) -> Generator[Segment]:
        """Yield `segments`; then warn about dropped frames, and raise the error that ended a live source."""
        yield from segments
        if self.dropped:
            seconds = self.dropped / self._recording.frame_rate
            message = f"Dropped {self.dropped} frames ({seconds:.1f} s) to process {self.name} in real time."
            warnings.warn(message, QharWarning, stacklevel=3)
        if self._live and self._live.error:
            raise self._live.error


def _open_recording(
    model: TrainedModel,
    source: ClipSource | int,
    per_person: bool,
    on_frame: Callable[[Frame], object] | None,
) -> Recording:
    """Return the reader for `source`, preferring its video if the model uses video."""
    if live_name := redact_source_name(source):
        return LiveRecording(str(source), live_name, model.extraction_spec, per_person, on_frame)
    clip, *other_clips = model.to_dataset(cast(ClipSource, source))  # a camera index is handled above
    if other_clips:
        raise InputError(f"source must be one recording, but {source} holds {len(other_clips) + 1} clips.")
    if per_person and clip.skeleton:
        raise InputError(
            f"per_person does not support skeletons, whose people are labelled together; {clip.name} has one."
        )
    if clip.video and model.extraction_spec.video:
        return VideoFileRecording(clip, model.extraction_spec, per_person)
    if not (clip.skeleton and model.extraction_spec.skeletons):
        raise InputError(f"{clip.name} has neither a video nor a skeleton that this model can read.")
    return SkeletonFileRecording(replace(clip, video=None))
