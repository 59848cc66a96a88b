"""Slide a window along per-frame features that arrive one chunk at a time.

Features are extracted once per chunk, and overlapping windows share them as array views. Each person, and
the whole scene, is a separate track with its own buffer. All positions and lengths here are in frames.

A chunk is a few seconds of the source. A run is a track's contiguous frames up to a scene cut or a gap.
`ClipFeatures` holds per-frame arrays, and its `crop_time` takes fractions of their duration.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from qhar.features import ClipFeatures


@dataclass(frozen=True)
class FeatureSpan:
    """Consecutive frames of one track, with their features.

    Attributes:
        frames: Frame indices, counted from the start of the source.
        features: The per-frame features. None if there is a `reason`, or if they are read later, per window.
        person: The person's ID, or None for the whole scene.
        reason: Why these frames cannot be classified, such as `NO_PERSON_REASON`.
        after_cut: Whether the chunk that holds these frames follows a scene cut.
    """

    frames: range
    features: ClipFeatures | None = None
    person: int | None = None
    reason: str | None = None
    after_cut: bool = False

    def crop_frames(self, frames: range) -> FeatureSpan:
        """Return the part of this span that covers `frames`, with features that are views of its arrays."""
        start, end = ((index - self.frames.start) / len(self.frames) for index in (frames.start, frames.stop))
        return replace(self, frames=frames, features=self.features and self.features.crop_time(start, end))


@dataclass(frozen=True)
class Window:
    """One position of the sliding window.

    Attributes:
        span: The frames to classify.
        output_frames: The frames that receive the prediction: the central `step` frames of `span`, extended
            to its edge in the first and last windows of a run.
        ends_run: Whether a scene cut or the end of the track follows. Smoothing stops here.
        ends_track: Whether no window of the same track and `reason` follows directly. Merging stops here.
    """

    span: FeatureSpan
    output_frames: range
    ends_run: bool = False
    ends_track: bool = False


def iter_window_batches(
    span_batches: Iterable[Sequence[FeatureSpan]], size: int, step: int
) -> Iterator[list[Window]]:
    """Yield the windows that each batch of spans completes, and then those that remain.

    Every frame of every span is in the `output_frames` of exactly one window. A window crosses a scene cut
    only if fewer than `size` frames are buffered before the cut.

    Args:
        span_batches: The spans of each chunk, sorted by first frame.
        size: The window length. A run with fewer frames gives one shorter window.
        step: The stride, from 1 to `size`.
    """
    buffers: dict[int | None, _WindowBuffer] = {}
    for spans in span_batches:
        windows = []
        for span in spans:
            if buffer := buffers.get(span.person):
                is_contiguous = (buffer.tail.frames.stop, buffer.tail.reason) == (
                    span.frames.start,
                    span.reason,
                )
                if not is_contiguous or (span.after_cut and len(buffer.tail.frames) == size):
                    windows.append(buffers.pop(span.person).get_final_window(ends_track=not is_contiguous))
            windows += buffers.setdefault(span.person, _WindowBuffer(span, size, step)).add_span(span)
        chunk_stop = max(span.frames.stop for span in spans)
        ended_tracks = [person for person, buffer in buffers.items() if buffer.tail.frames.stop < chunk_stop]
        yield windows + [buffers.pop(person).get_final_window(ends_track=True) for person in ended_tracks]
    yield [buffer.get_final_window(ends_track=True) for buffer in buffers.values()]


class _WindowBuffer:
    """The sliding-window state of one run of contiguous spans. `tail` keeps only the last `size` frames."""

    def __init__(self, first_span: FeatureSpan, size: int, step: int) -> None:
        self.size, self.step = size, step
        self.window_start = self.output_start = first_span.frames.start
        self.tail = replace(first_span, frames=first_span.frames[:0], features=None)

    def add_span(self, span: FeatureSpan) -> list[Window]:
        """Append `span`, and return the windows that end before its last frame."""
        features = [part.features for part in (self.tail, span) if part.features]
        frames = range(self.tail.frames.start, span.frames.stop)
        joined = replace(
            span, frames=frames, features=ClipFeatures.concatenate(features) if features else None
        )
        windows = []
        # A window that includes the last frame may end the run, so `get_final_window` returns that one.
        while (window_stop := self.window_start + self.size) < frames.stop:
            output_frames = range(self.output_start, self.window_start + (self.size + self.step + 1) // 2)
            windows.append(Window(joined.crop_frames(range(self.window_start, window_stop)), output_frames))
            self.window_start, self.output_start = self.window_start + self.step, output_frames.stop
        self.tail = joined.crop_frames(frames[-self.size :])
        return windows

    def get_final_window(self, *, ends_track: bool) -> Window:
        """Return the window over `tail`, whose prediction goes to all the frames that have none yet."""
        output_frames = range(self.output_start, self.tail.frames.stop)
        return Window(self.tail, output_frames, ends_run=True, ends_track=ends_track)
