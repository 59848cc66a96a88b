"""Readers for the sources of a timeline: skeleton files, video files, and cameras or streams.

Each reader passes over its source once, and yields `FeatureSpan`s (frame indices with their features) one
chunk at a time, as the input of the sliding window.

A timeline labels a source over time. A chunk is a few seconds of one shot, and `after_cut` marks one that
follows a scene cut. A `Clip` refers to a video, a skeleton (joint positions for each frame) or both, with an
optional time range. An `ExtractionSpec` configures feature extraction; its `skeletons` says whether to read a
supplied skeleton. With `per_person`, there is a span for each tracklet: an interval in which one person stays
in view. `ClipFeatures.crop_time` takes fractions of the clip's duration.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import groupby

from qhar.data import Clip, Frame
from qhar.data.skeleton.files import NoPersonTrackedError, read_clip_joints, read_skeleton_file
from qhar.data.skeleton.reading import read_skeleton
from qhar.data.video.decoding import TIMESTAMP_TOLERANCE_SECONDS
from qhar.data.video.io import probe_video, read_frames
from qhar.data.video.streams import is_live, open_stream
from qhar.errors import BadFilesError, InputError
from qhar.features import ClipFeatures, ExtractionSpec
from qhar.features.extraction.video import CHUNK_SECONDS, extract_chunk_features, iter_video_chunks
from qhar.timeline.reidentification import PersonReidentifier
from qhar.timeline.segments import DROPPED_FRAMES_REASON
from qhar.timeline.windows import FeatureSpan
from qhar.vision.chunks import MIN_CHUNK_FRAMES, VideoChunk
from qhar.vision.pipeline import MAX_FRAME_SIDE, track_people
from qhar.workers import Workers

LIVE_CHUNK_SECONDS = 2.0
LIVE_QUEUE_SECONDS = 4.0  # older frames are dropped; it must hold the 1.5 chunks that the chunker reads ahead


class Recording(ABC):
    """A source of frames at a constant rate, in which frame `k` starts at `k / frame_rate` seconds.

    Attributes:
        name: The path, or the redacted address of a live source.
        frame_rate: Frames per second, after resampling.
        start: The start of the time range to read, in seconds.
        end: The end of that range, in seconds; infinite for a live source.
        frame_size: The (width, height) of a video frame in pixels, once one has been read.
    """

    name: str
    frame_rate: float
    start, end = 0.0, math.inf
    frame_size = (1, 1)

    @abstractmethod
    def iter_span_batches(self) -> Iterator[list[FeatureSpan]]:
        """Yield the spans of each chunk, sorted by first frame."""

    def get_window_features(self, span: FeatureSpan) -> ClipFeatures | None:
        """Return the model's input for the window over `span`, or None if there is nothing to classify."""
        return span.features

    def get_frame_time(self, frame_index: int) -> float:
        """Return a frame's start time in seconds, snapped to `start` or `end` if under one frame after it."""
        time = frame_index / self.frame_rate
        bounds = (
            bound
            for bound in (self.end, self.start)
            if -TIMESTAMP_TOLERANCE_SECONDS
            <= time - bound
            < 1 / self.frame_rate - TIMESTAMP_TOLERANCE_SECONDS
        )
        return round(next(bounds, time), 6)


class SkeletonFileRecording(Recording):
    """A skeleton without video. Each window is preprocessed separately, as a manifest's time range is."""

    def __init__(self, clip: Clip) -> None:
        self.clip, self.name, self.start = clip, str(clip.path), clip.start or 0.0
        with _convert_to_bad_file_error(clip), suppress(NoPersonTrackedError):
            read_clip_joints(replace(clip, start=self.start, end=self.start + 1))  # validates from one second
        joints, times, self.frame_rate = self._file_contents = read_skeleton_file(clip)
        duration = len(joints) / self.frame_rate if times is None else times[-1] + 1 / self.frame_rate
        self.end = min(duration, clip.end or math.inf)
        if self.start >= self.end:
            raise BadFilesError(
                {clip.name: f"start is {self.start:g} s, but its skeleton is only {duration:.2f} s long"}
            )

    def iter_span_batches(self) -> Iterator[list[FeatureSpan]]:
        """Yield spans of 30 seconds without features, which `get_window_features` reads for each window."""
        first, stop = (
            math.ceil((time - TIMESTAMP_TOLERANCE_SECONDS) * self.frame_rate)
            for time in (self.start, self.end)
        )
        frames, chunk_size = range(first, max(stop, first + 1)), round(30 * self.frame_rate)
        return (
            [FeatureSpan(frames[start : start + chunk_size])] for start in range(0, len(frames), chunk_size)
        )

    def get_window_features(self, span: FeatureSpan) -> ClipFeatures | None:
        window_clip = replace(
            self.clip, start=self.get_frame_time(span.frames.start), end=self.get_frame_time(span.frames.stop)
        )
        with _convert_to_bad_file_error(self.clip), suppress(NoPersonTrackedError):
            return ClipFeatures(skeleton=read_skeleton(window_clip, self._file_contents))
        return None


class _VideoRecording(Recording):
    """The chunking and feature extraction that video files and live sources share."""

    def __init__(self, extraction_spec: ExtractionSpec, per_person: bool) -> None:
        self.extraction_spec, self.frame_rate = extraction_spec, extraction_spec.vision.rate
        self._reidentifier = PersonReidentifier(extraction_spec) if per_person else None

    def _iter_chunks(
        self, source: Iterable[Frame], chunk_seconds: float
    ) -> Iterator[tuple[VideoChunk, range]]:
        """Yield each chunk of `source`, with the indices of its frames."""

        def record_frame_size(frame: Frame) -> Frame:
            self.frame_size = (frame.image.shape[1], frame.image.shape[0])  # a chunk has its borders cropped
            return frame

        for chunk in iter_video_chunks(
            map(record_frame_size, source), self.extraction_spec.vision, chunk_seconds
        ):
            first = math.ceil((chunk.times[0] - TIMESTAMP_TOLERANCE_SECONDS) * self.frame_rate)
            yield chunk, range(first, first + len(chunk.times))

    def _extract_spans(self, chunk: VideoChunk, frames: range) -> list[FeatureSpan]:
        """Return the features of `chunk`: one span for the scene, or one for each person's tracklet."""

        def extract_chunk_spans(chunk: VideoChunk) -> list[FeatureSpan]:
            if self._reidentifier:
                return self._reidentifier.extract_spans(chunk, frames, self.frame_size)
            people = track_people(chunk.images, self.extraction_spec.vision)
            features = extract_chunk_features(chunk, people, self.extraction_spec.video_stages)
            return [FeatureSpan(frames, features, after_cut=chunk.after_cut)]

        # `Workers` limits the call to one thread, as for a whole clip, so the features are bitwise identical.
        [spans] = Workers(1).map(extract_chunk_spans, [chunk], "")
        return spans


class VideoFileRecording(_VideoRecording):
    """A video file or a directory of frames. The clip's own skeleton, if any, replaces pose estimation."""

    def __init__(self, clip: Clip, extraction_spec: ExtractionSpec, per_person: bool) -> None:
        self.clip, self.name, self.start = clip, str(clip.path), clip.start or 0.0
        has_skeleton = clip.skeleton is not None and extraction_spec.skeletons
        with _convert_to_bad_file_error(clip):
            self.end = min(probe_video(clip.video or clip.path, clip.fps).duration, clip.end or math.inf)
            self._skeleton_features = ClipFeatures(skeleton=read_skeleton(clip)) if has_skeleton else None
        super().__init__(replace(extraction_spec, pose=None) if has_skeleton else extraction_spec, per_person)

    def iter_span_batches(self) -> Iterator[list[FeatureSpan]]:
        with _convert_to_bad_file_error(self.clip):
            source = read_frames(self.clip, rate=self.frame_rate, max_side=MAX_FRAME_SIDE)
            for chunk, frames in self._iter_chunks(source, CHUNK_SECONDS):
                yield self._extract_spans(chunk, frames)

    def get_window_features(self, span: FeatureSpan) -> ClipFeatures | None:
        """Return the video features of `span`, with the same time range of the clip's skeleton."""
        if not (self._skeleton_features and span.features):
            return span.features
        times = map(self.get_frame_time, (span.frames.start, span.frames.stop))
        fractions = ((time - self.start) / (self.end - self.start) for time in times)
        return replace(span.features, skeleton=self._skeleton_features.crop_time(*fractions).skeleton)


class LiveRecording(_VideoRecording):
    """A camera or a network stream.

    Attributes:
        stream: The queue of frames, which a background thread fills.
        error: The read error that ended the stream, if any. It is stored, not raised, so that the frames
            before it are still classified.
        dropped_frame_count: The number of frames skipped so far because processing fell behind real time.
    """

    def __init__(
        self,
        source: int | str,
        name: str,
        extraction_spec: ExtractionSpec,
        per_person: bool,
        on_frame: Callable[[Frame], object] | None,
    ) -> None:
        super().__init__(extraction_spec, per_person)
        if not is_live(source):
            raise InputError(
                f"Cannot read {name}: unsupported URL; give an address such as rtsp://, http://, tcp:// or udp://."
            )
        self._chunk_seconds = max(LIVE_CHUNK_SECONDS, 2 * MIN_CHUNK_FRAMES / self.frame_rate)
        queue_size = round(LIVE_QUEUE_SECONDS / LIVE_CHUNK_SECONDS * self._chunk_seconds * self.frame_rate)
        self.stream = open_stream(
            source, rate=self.frame_rate, max_side=MAX_FRAME_SIDE, max_queued_frames=queue_size
        )
        self.name = self.stream.name = name
        self.error: InputError | None = None
        self.dropped_frame_count = 0
        self._on_frame = on_frame

    def iter_span_batches(self) -> Iterator[list[FeatureSpan]]:
        """Yield the spans of each chunk, and a span with `DROPPED_FRAMES_REASON` for each gap."""
        next_index = 0
        with self.stream:
            # A frame's index minus the number of frames received before it is constant between two gaps.
            runs = groupby(
                enumerate(self._iter_frames()), lambda pair: round(pair[1].time * self.frame_rate) - pair[0]
            )
            for _, run in runs:
                for chunk, frames in self._iter_chunks((frame for _, frame in run), self._chunk_seconds):
                    if frames.start > next_index:
                        if len(frames) < MIN_CHUNK_FRAMES:  # too short for the tracker, so it joins the gap
                            continue
                        self.dropped_frame_count += frames.start - next_index
                        yield [FeatureSpan(range(next_index, frames.start), reason=DROPPED_FRAMES_REASON)]
                    yield self._extract_spans(chunk, frames)
                    next_index = frames.stop

    def _iter_frames(self) -> Iterator[Frame]:
        try:
            for frame in self.stream:
                if self._on_frame:
                    self._on_frame(frame)
                yield frame
        except InputError as error:
            self.error = error


@contextmanager
def _convert_to_bad_file_error(clip: Clip) -> Iterator[None]:
    """Re-raise an `InputError` as a `BadFilesError` that names `clip`."""
    try:
        yield
    except InputError as error:
        raise BadFilesError({clip.name: str(error)}) from None
