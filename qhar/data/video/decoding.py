"""Decoding with FFmpeg (PyAV): safe opening of untrusted files, seeking, and monotonic frame timestamps.

An `InputError` from here has a short reason, to which the caller adds the file's name.
"""

import errno
import itertools
import math
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from qhar.data.arrays import DEFAULT_FRAME_RATE
from qhar.errors import InputError, QharWarning

if TYPE_CHECKING:
    from av import Packet, VideoFrame
    from av.container import InputContainer
    from av.video.stream import VideoStream

MAX_FRAME_PIXELS = 8192 * 8192
TIMESTAMP_TOLERANCE_SECONDS = 1e-3  # Matroska and FLV round their timestamps to this

# Only demuxers that read the one file they are given. Playlists (HLS, DASH, concat) open others.
_ALLOWED_DEMUXERS = (
    "apng,asf,avi,dhav,dv,flv,gif,h264,hevc,ivf,jpeg_pipe,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,"
    "mpjpeg,mxf,nut,ogg,rm,wtv,yuv4mpegpipe"
)


class TimedFrame[T](NamedTuple):
    """A frame before conversion to RGB.

    Attributes:
        time: Presentation time in seconds.
        duration: Display duration in seconds.
        source: A decoded frame, a camera image or a frame index.
    """

    time: float
    duration: float
    source: T


def check_frame_size(width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise InputError(f"its frames are {width}x{height}, and the limit is 8192x8192 pixels in total")


def _read_declared_size(file: BinaryIO, size: int) -> int:
    """Return the size in bytes that an AVI, Matroska or MP4 header declares, or 0 if it declares none."""
    header = file.read(128)
    if header.startswith(b"RIFF"):
        length = int.from_bytes(header[4:8], "little")
        return 0 if length == 0xFFFFFFFF else length + 8
    if header.startswith(b"\x1a\x45\xdf\xa3") and (size_field := header.partition(b"\x18\x53\x80\x67")[2]):
        field_width = min(9 - size_field[0].bit_length(), 8)
        unknown_size = (1 << 7 * field_width) - 1
        length = int.from_bytes(size_field[:field_width]) & unknown_size
        return 0 if length == unknown_size else length
    end = 0
    while header[4:8] == b"ftyp" and end < size:
        file.seek(end)
        box = file.read(16)
        length = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
        if length < 8 or (end + length > size and box[4:8] not in (b"mdat", b"moov")):
            break  # an open-ended box, or a vendor-specific trailer
        end += length
    return end


def _check_complete(path: Path) -> None:
    """Raise `InputError` if `path` is missing, empty, or shorter than its header declares."""
    if not path.is_file():
        raise InputError("there is no such file")
    size = path.stat().st_size
    if size == 0:
        raise InputError("the file is empty")
    with path.open("rb") as file:
        declared_size = _read_declared_size(file, size)
    if size < 0.99 * declared_size:  # some writers' headers are a few bytes out
        raise InputError(f"the file is truncated: it has {size:,} of its {declared_size:,} bytes")


@contextmanager
def open_decoder(path: Path) -> Iterator[Decoder]:
    """Open the video file `path`, allowing only the file protocol and single-file demuxers."""
    import av

    try:
        _check_complete(path)
        container = av.open(
            f"file:{path.absolute()}",
            container_options={"format_whitelist": _ALLOWED_DEMUXERS, "protocol_whitelist": "file"},
            options={"max_pixels": str(MAX_FRAME_PIXELS), "threads": "1"},
        )
    except av.FFmpegError as error:
        raise InputError("it is not a video, or it is truncated or damaged") from error
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror})") from error
    with container, closing(Decoder(container, str(path))) as decoder:
        yield decoder


class Decoder:
    """An iterable over a container's video frames, timed in seconds from the first frame.

    Timestamps never decrease, and clock discontinuities are removed. Damaged packets are skipped, with one
    warning.

    Attributes:
        container: The open container, which the caller closes.
        name: The source's name, for warnings.
        stream: The first video stream that is not cover art.
        rate: The average frame rate, in frames per second.
        first_frame: The first decoded frame.
    """

    def __init__(self, container: InputContainer, name: str) -> None:
        import av

        self.container = container
        self.name = name
        self.stream = _select_video_stream(container)
        self.rate = float(self.stream.average_rate or self.stream.guessed_rate or DEFAULT_FRAME_RATE)
        self._damaged = self._warned = False
        self._time_base = float(self.stream.time_base or 0)
        # AVI stores only decoding timestamps, and FFmpeg's presentation estimates decrease around B-frames.
        self._use_dts = container.format.name == "avi"
        allows_discontinuities = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
        self._max_gap_seconds = (
            10.0 if allows_discontinuities else min(max(self.duration or math.inf, 10.0), 3600.0)
        )

        frames = self._decode_frames()
        if (first_frame := next(frames, None)) is None:
            raise InputError("none of its frames can be decoded")
        self.first_frame = first_frame
        self._first_timestamp = self._get_timestamp(first_frame)
        self._frames: Iterator[VideoFrame] = itertools.chain([first_frame], frames)

    def close(self) -> None:
        """Break the reference cycle through the generator, which would keep the codec's buffers alive."""
        self._frames = iter(())

    @property
    def duration(self) -> float | None:
        """The duration in seconds according to the header, or None."""
        if self.stream.duration:
            return self.stream.duration * self._time_base
        return self.container.duration / 1e6 if self.container.duration else None

    def seek(self, time: float) -> bool:
        """Seek to a key frame at or before `time` seconds. If this returns False, open a new decoder."""
        import av

        # A raw stream has no timestamps, and an MPEG program stream's are a few frames out after a seek.
        if self._first_timestamp is None or self.container.format.name == "mpeg":
            return False
        # Transport streams have no index, and land on the key frame after the one that was asked for.
        for target in (time - margin for margin in (0, 1, 4, 16) if margin < time):
            try:
                self.container.seek(
                    int((self._first_timestamp + target) / self._time_base), stream=self.stream
                )
            except av.FFmpegError:
                break
            frames = self._decode_frames()
            frame = next(frames, None)
            timestamp = None if frame is None else self._get_timestamp(frame)
            if (
                frame is not None
                and timestamp is not None
                and 0 <= timestamp - self._first_timestamp <= time + TIMESTAMP_TOLERANCE_SECONDS
            ):
                self._frames, self._damaged = itertools.chain([frame], frames), False
                return True
        return False

    def __iter__(self) -> Iterator[TimedFrame[VideoFrame]]:
        offset = self._first_timestamp or 0.0
        previous_time: float | None = None
        expected_time = 0.0
        for frame in self._frames:
            self._warn_if_damaged(expected_time)
            timestamp = self._get_timestamp(frame)
            time = expected_time if timestamp is None else timestamp - offset
            if previous_time is not None and not -1 < time - previous_time < self._max_gap_seconds:
                offset += time - expected_time  # the recorder's clock restarted or jumped
                time = expected_time
            previous_time = time if previous_time is None else max(time, previous_time)
            duration = (frame.duration or 0) * self._time_base
            if not 0 < duration < self._max_gap_seconds:
                duration = 1 / self.rate
            expected_time = previous_time + duration
            yield TimedFrame(previous_time, duration, frame)
        self._warn_if_damaged(expected_time)

    def _warn_if_damaged(self, time: float) -> None:
        if self._damaged and not self._warned:
            self._warned = True
            warnings.warn(
                f"{self.name} is damaged near {time:.1f} s; its readable frames are used.",
                QharWarning,
                stacklevel=1,
            )

    def _get_timestamp(self, frame: VideoFrame) -> float | None:
        ticks = frame.dts if self._use_dts else frame.best_effort_timestamp
        return None if ticks is None else ticks * self._time_base

    def _decode_frames(self) -> Iterator[VideoFrame]:
        import av

        for packet in self._iter_packets():
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:
                self._damaged = True
                continue
            for frame in frames:
                self._damaged |= frame.is_corrupt or (packet is not None and packet.is_corrupt)
                yield frame

    def _iter_packets(self) -> Iterator[Packet | None]:
        """Yield the video packets. After a premature end, yield None to flush the codec's buffered frames."""
        import av

        is_matroska = self.container.format.name.startswith("matroska")
        try:
            yield from self._iter_matroska_packets() if is_matroska else self.container.demux(self.stream)
        except av.InvalidDataError:
            self._damaged = True
            yield None
        except av.FFmpegError as error:
            # FFmpeg reports the end of an HTTP response of unstated length as an I/O error.
            if not (error.errno == errno.EIO and self.name.startswith(("http://", "https://"))):
                raise InputError(f"reading failed before the end ({error.strerror})") from None
            yield None

    def _iter_matroska_packets(self) -> Iterator[Packet]:
        """Yield the video packets. This demuxer skips damage silently, so detect gaps in bytes and time."""
        position = time = math.inf
        for packet in self.container.demux():
            if packet.pts is not None and packet.pos is not None and packet.time_base:
                packet_start = float(packet.pts * packet.time_base)
                packet_end = packet_start + float((packet.duration or 0) * packet.time_base)
                self._damaged |= packet.pos > position + 200 and packet_start > time + 0.25
                position = packet.pos + packet.size
                time = packet_end if time == math.inf else max(time, packet_end)
            if packet.stream_index == self.stream.index:
                yield packet
        self._damaged |= (self.container.duration or 0) / 1e6 > time + 0.25


def _select_video_stream(container: InputContainer) -> VideoStream:
    from av.stream import Disposition

    streams = [
        stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic
    ]
    if not streams:
        raise InputError(
            "it has audio but no video stream" if container.streams.audio else "it has no video stream"
        )
    codec = streams[0].codec_context
    if codec is None:
        raise InputError("FFmpeg has no decoder for its codec")
    check_frame_size(codec.width, codec.height)
    codec.thread_count = 1
    codec.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    return streams[0]
