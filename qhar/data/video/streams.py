"""Live sources: cameras and network streams, read by a background thread into a bounded queue.

A `Frame` is a time in seconds and an RGB image, and a `TimedFrame` is one before conversion to RGB.
`sample_frames` resamples the latter to `rate` and converts them. `Letterbox` scales and pads to one size.
"""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Self

from qhar.data.arrays import DEFAULT_FRAME_RATE
from qhar.data.clip import Frame
from qhar.data.video.conversion import FrameConverter, Letterbox, deinterlace_frames
from qhar.data.video.decoding import Decoder, TimedFrame
from qhar.data.video.sampling import check_sampling_options, sample_frames
from qhar.errors import InputError

_URL_SCHEMES = ("http", "https", "rtmp", "rtmps", "rtp", "rtsp", "rtsps", "tcp", "udp")
_TIMEOUT_SECONDS = 10.0  # without a frame, after which a stream raises InputError


def is_live(source: object) -> bool:
    """Return whether `source` is a camera index (0 or "0") or a stream URL, as opposed to a path."""
    pattern = rf"[0-9]+|({'|'.join(_URL_SCHEMES)})://.+"
    return isinstance(source, int | str) and re.fullmatch(pattern, str(source)) is not None


def redact_source_name(source: object) -> str | None:
    """Return a display name for a camera or URL without credentials, or None for any other `source`.

    Only a URL's scheme, host and port are kept, because cameras also accept passwords in the path.
    """
    if isinstance(source, str) and (
        parts := re.fullmatch(r"\s*(\w+://)(?:(.*)@)?([^/?#]*).*", source, re.DOTALL)
    ):
        # An @ after a slash may end a password or lie within one, so the host cannot be identified.
        return parts[1] + ("…" if re.search(r"[/?#]", parts[2] or "") else parts[3])
    if is_live(source) and not (isinstance(source, str) and Path(source).exists()):
        return f"camera {source}"
    return None


def open_stream(
    source: int | str, *, rate: float | None = None, max_side: int | None = None, max_queued_frames: int = 8
) -> Stream:
    """Create a `Stream`, which connects when it is iterated.

    Args:
        source: A camera index or a stream URL.
        rate: Frames per second to resample to, as in `read_frames`; None keeps every frame.
        max_side: Maximum frame side in pixels, as in `read_frames`.
        max_queued_frames: Maximum number of queued frames.

    Raises:
        InputError: If `source` is not live, or `rate` or `max_side` is out of range.
    """
    check_sampling_options(rate, max_side)
    name = redact_source_name(source) or str(source)
    if not is_live(source):
        raise InputError(f"{name} is neither a camera index nor a stream URL ({', '.join(_URL_SCHEMES)}).")
    if str(source).isdigit():
        return Stream(partial(_open_camera, int(source), rate, max_side), name, max_queued_frames)
    return Stream(
        lambda: _translate_timeout(_read_network_frames(str(source), name, rate, max_side)),
        name,
        max_queued_frames,
    )


class Stream:
    """An iterable of live frames, which a thread reads into a queue of at most `max_queued_frames` frames.

    When the consumer falls behind real time, the oldest frames are dropped, so latency stays bounded.
    Reading stops when iteration ends, or on `close`.

    Attributes:
        name: The source's display name, without credentials.
        dropped_frame_count: Number of frames dropped so far.
    """

    def __init__(
        self, open_frames: Callable[[], Generator[Frame]], name: str, max_queued_frames: int
    ) -> None:
        self.name = name
        self.dropped_frame_count = 0
        self._open_frames = open_frames
        self._queue: deque[Frame] = deque(maxlen=max(max_queued_frames, 1))
        self._condition = threading.Condition()
        self._closed = False
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[Frame]:
        threading.Thread(
            target=self._fill_queue, args=[self._open_frames()], name="qhar-stream", daemon=True
        ).start()
        with self:
            while (frame := self._pop_frame()) is not None:
                yield frame
        if isinstance(self._error, InputError):
            raise InputError(f"Cannot read {self.name}: {self._error}.")
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        """Stop the reader thread. Frames that are already queued are still yielded."""
        with self._condition:
            self._closed = True
            self._condition.notify_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _pop_frame(self) -> Frame | None:
        with self._condition:
            self._condition.wait_for(lambda: self._queue or self._closed)
            self._condition.notify_all()
            return self._queue.popleft() if self._queue else None

    def _has_capacity(self) -> bool:
        return len(self._queue) != self._queue.maxlen

    def _fill_queue(self, frames: Generator[Frame]) -> None:
        start_time = time.monotonic()
        try:
            with closing(frames):
                for frame in frames:
                    with self._condition:
                        # A server may send faster than real time, so a frame may block until its own time.
                        lead_seconds = frame.time - (time.monotonic() - start_time)
                        self._condition.wait_for(
                            lambda: self._has_capacity() or self._closed, max(lead_seconds, 0)
                        )
                        if self._closed:
                            return
                        self.dropped_frame_count += not self._has_capacity()
                        self._queue.append(frame)
                        self._condition.notify_all()
        except Exception as error:  # raised again in the consumer's thread
            self._error = error
        finally:
            self.close()


def _read_network_frames(url: str, name: str, rate: float | None, max_side: int | None) -> Generator[Frame]:
    import av

    options = {
        "protocol_whitelist": ",".join([*_URL_SCHEMES, "tls", "crypto"]),
        "fpsprobesize": "0",  # frames that FFmpeg buffers to measure the rate would all arrive at once
    } | ({"rtsp_flags": "prefer_tcp"} if url.lower().startswith("rtsp") else {})
    try:
        container = av.open(url, container_options=options, timeout=_TIMEOUT_SECONDS)
    except av.FFmpegError as error:
        raise InputError(error.strerror) from None  # FFmpeg's own message repeats the password
    with container:
        decoder = Decoder(container, name)
        # Motion JPEG and raw streams carry no times, and FFmpeg counts them at 25 frames a second.
        lacks_timestamps = av.format.Flags.no_timestamps in av.format.Flags(container.format.flags)
        timed_frames = (
            _timestamp_by_arrival(decoder)
            if lacks_timestamps or container.format.name == "jpeg_pipe"
            else decoder
        )
        yield from sample_frames(deinterlace_frames(timed_frames), FrameConverter(decoder, max_side), rate)


def _translate_timeout(frames: Generator[Frame]) -> Generator[Frame]:
    """Yield `frames`, and raise a timeout error if they end or fail `_TIMEOUT_SECONDS` after the last one.

    Depending on the protocol, FFmpeg reports a timeout as invalid data, an exit request, or the end of file.
    """
    last_frame_time = time.monotonic()
    try:
        with closing(frames):
            for frame in frames:
                yield frame
                last_frame_time = time.monotonic()
    except InputError:
        if time.monotonic() - last_frame_time < _TIMEOUT_SECONDS:
            raise
    if time.monotonic() - last_frame_time >= _TIMEOUT_SECONDS:
        raise InputError(f"no frames for {_TIMEOUT_SECONDS:g} s")


def _timestamp_by_arrival(frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
    start_time = time.monotonic()
    for index, frame in enumerate(frames):
        yield frame._replace(time=time.monotonic() - start_time if index else 0.0)


def _open_camera(index: int, rate: float | None, max_side: int | None) -> Generator[Frame]:
    """Open the camera in the caller's thread, since macOS asks for permission only on the main one."""
    import cv2

    return _read_camera_frames(cv2.VideoCapture(index), rate, max_side)


def _read_camera_frames(camera: Any, rate: float | None, max_side: int | None) -> Generator[Frame]:
    """Yield frames from the `cv2.VideoCapture` `camera`, timed by arrival, and release it afterwards."""
    import cv2

    try:
        success, first_image = camera.read()
        if not success:
            raise InputError("it is not connected, or another program is using it")
        start_time = time.monotonic()
        letterbox = Letterbox(first_image.shape[1], first_image.shape[0], max_side)

        def capture_frames() -> Iterator[TimedFrame]:
            yield TimedFrame(0.0, 1 / DEFAULT_FRAME_RATE, first_image)
            while (result := camera.read())[0]:
                yield TimedFrame(time.monotonic() - start_time, 1 / DEFAULT_FRAME_RATE, result[1])
            raise InputError("it stopped sending frames")

        yield from sample_frames(
            capture_frames(), lambda bgr: cv2.cvtColor(letterbox.resize_image(bgr), cv2.COLOR_BGR2RGB), rate
        )
    finally:
        camera.release()
