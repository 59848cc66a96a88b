"""Frame selection by timestamp: time ranges, and nearest-neighbour resampling to a constant rate.

The inputs are `TimedFrame`s: a `time` and a `duration` in seconds, and a `source`, which is a decoded frame,
a camera image or a frame index. A `Frame` is a time and an RGB image.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from qhar.data.clip import Frame
from qhar.data.video.decoding import TIMESTAMP_TOLERANCE_SECONDS, TimedFrame
from qhar.errors import InputError


def check_sampling_options(rate: float | None, max_side: int | None) -> None:
    if rate is not None and not 0 < rate <= 1000:
        raise InputError(f"rate must be in (0, 1000] frames per second; got {rate}.")
    if max_side is not None and max_side < 1:
        raise InputError(f"max_side must be at least 1 pixel; got {max_side}.")


def select_time_range[T](
    frames: Iterable[TimedFrame[T]], start: float, end: float
) -> Iterator[TimedFrame[T]]:
    """Yield the frame displayed at `start`, then those that begin before `end`. Both are in seconds."""
    frames = iter(frames)
    current = next(frames)
    for frame in frames:
        if frame.time > start + TIMESTAMP_TOLERANCE_SECONDS:
            yield current
            if frame.time >= end - TIMESTAMP_TOLERANCE_SECONDS:
                return
        current = frame
    duration = current.time + current.duration
    if start > max(duration - TIMESTAMP_TOLERANCE_SECONDS, current.time + TIMESTAMP_TOLERANCE_SECONDS):
        raise InputError(f"the range starts at {start:g} s, but the video is {duration:.2f} s long")
    yield current


def resample_frames[T](
    frames: Iterable[TimedFrame[T]], rate: float, start: float, end: float
) -> Iterator[TimedFrame[T]]:
    """Yield the nearest frame to each time k / `rate` in [`start`, `end`), and always at least one."""
    first_step = step = max(0, math.ceil((start - TIMESTAMP_TOLERANCE_SECONDS) * rate))
    frames = iter(frames)
    current = next(frames)
    for frame in frames:
        while (
            step / rate <= (current.time + frame.time) / 2 + TIMESTAMP_TOLERANCE_SECONDS
            and step / rate < end - TIMESTAMP_TOLERANCE_SECONDS
        ):
            yield TimedFrame(step / rate, 1 / rate, current.source)
            step += 1
        current = frame
    while step / rate < min(end, current.time + current.duration) - TIMESTAMP_TOLERANCE_SECONDS:
        yield TimedFrame(step / rate, 1 / rate, current.source)
        step += 1
    if step == first_step:
        yield current._replace(time=max(current.time, start))


def sample_frames[T](
    frames: Iterable[TimedFrame[T]],
    convert: Callable[[T], np.ndarray],
    rate: float | None,
    start: float = 0.0,
    end: float = math.inf,
) -> Iterator[Frame]:
    """Resample `frames` unless `rate` is None, and call `convert` only on those selected.

    Each yielded image is a separate array, even for a repeated frame, so callers may modify it.
    """
    for frame in frames if rate is None else resample_frames(frames, rate, start, end):
        yield Frame(frame.time, convert(frame.source))
