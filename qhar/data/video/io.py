"""Reading frames from video files, frame directories and `Frames`, and writing video files.

A `Clip` has a `video` and an optional range from `start` to `end` in seconds. `Frames` is a video in memory,
and a `Frame` is a time and an RGB image. A `TimedFrame` is a time, a duration and a frame or frame index that
is not yet converted to RGB. `Letterbox` scales and pads images to one size.
"""

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qhar.data.arrays import DEFAULT_FRAME_RATE, Frames
from qhar.data.clip import Clip, Frame
from qhar.data.paths import list_frame_files
from qhar.data.video.conversion import BT709, FrameConverter, Letterbox, deinterlace_frames, is_hd
from qhar.data.video.decoding import Decoder, TimedFrame, check_frame_size, open_decoder
from qhar.data.video.sampling import check_sampling_options, sample_frames, select_time_range
from qhar.errors import InputError, QharWarning
from qhar.files import PathLike, atomic_write

MAX_CLIP_SECONDS = 30 * 60
LENGTH_CHECK_SECONDS = 30  # after decoding this much, seek ahead to reject an overlong clip early

_H264 = ("libx264", {"crf": "20", "preset": "veryfast"})
_ENCODERS = {
    ".avi": ("mpeg4", {"qmax": "4"}),
    ".mkv": _H264,
    ".mov": _H264,
    ".mp4": _H264,
    ".webm": ("libvpx-vp9", {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6"}),
}


class VideoInfo(NamedTuple):
    """A video's `duration` in seconds, and its average `rate` in frames per second."""

    duration: float
    rate: float


def read_frames(clip: Clip, *, rate: float | None = None, max_side: int | None = None) -> Iterator[Frame]:
    """Decode the frames in a clip's time range, in constant memory.

    Args:
        clip: A clip with a video.
        rate: If given, yield the nearest frame to each time k / `rate`, counted from the start of the file;
            a slower source repeats frames. By default, yield every frame.
        max_side: If given, downscale frames so that no side exceeds this many pixels.

    Yields:
        At least one frame. All have the same size.

    Raises:
        InputError: If the video is unusable. The message omits the clip's name, which the caller adds.
    """
    check_sampling_options(rate, max_side)
    if clip.video is None:
        raise InputError("it has a skeleton but no video")
    start, end = clip.start or 0.0, math.inf if clip.end is None else clip.end
    if isinstance(clip.video, Frames):
        images = clip.video.images
        letterbox = Letterbox(images.shape[2], images.shape[1], max_side)
        selected = select_time_range(_iter_frame_indices(len(images), clip.video.rate), start, end)
        yield from sample_frames(
            selected, lambda index: letterbox.resize_image(images[index]), rate, start, end
        )
    elif clip.video.is_dir():
        image_files = list_frame_files(clip.video)
        selected = select_time_range(
            _iter_frame_indices(len(image_files), clip.fps or DEFAULT_FRAME_RATE), start, end
        )
        yield from sample_frames(selected, _ImageReader(image_files, max_side), rate, start, end)
    else:
        with _open_decoder_at(clip.video, start) as decoder:
            decoded = select_time_range(deinterlace_frames(decoder), start, end)
            yield from sample_frames(decoded, FrameConverter(decoder, max_side), rate, start, end)


def read_clip_frames(clip: Clip, *, rate: float, max_side: int) -> Iterator[Frame]:
    """Yield `read_frames` for a clip that gets one label; raise `InputError` beyond `MAX_CLIP_SECONDS`."""
    for index, frame in enumerate(read_frames(clip, rate=rate, max_side=max_side)):
        if index > MAX_CLIP_SECONDS * rate or (
            index == round(LENGTH_CHECK_SECONDS * rate) and _exceeds_max_duration(clip)
        ):
            raise InputError(
                f"it is over {MAX_CLIP_SECONDS // 60} minutes long, which is too long for one label: set"
                " start and end in a manifest, or label it over time with --window"
            )
        yield frame


def _exceeds_max_duration(clip: Clip) -> bool:
    """Return whether a frame exists beyond `MAX_CLIP_SECONDS`, without trusting the header's duration."""
    limit = (clip.start or 0) + MAX_CLIP_SECONDS
    if clip.end is None or clip.end > limit:
        with suppress(InputError):
            return next(read_frames(replace(clip, start=limit), max_side=16), None) is not None
    return False


def probe_video(video: Path | Frames, fps: float | None = None) -> VideoInfo:
    """Return the duration and rate of `video`, decoding it only if the header has no duration.

    `fps` is the rate of a frame directory, and is otherwise ignored.
    """
    if isinstance(video, Frames):
        return VideoInfo(len(video.images) / video.rate, video.rate)
    if video.is_dir():
        rate = fps or DEFAULT_FRAME_RATE
        return VideoInfo(len(list_frame_files(video)) / rate, rate)
    with open_decoder(video) as decoder:
        duration = decoder.duration or max(frame.time + frame.duration for frame in decoder)
        return VideoInfo(duration, decoder.rate)


def _iter_frame_indices(frame_count: int, rate: float) -> Iterator[TimedFrame[int]]:
    return (TimedFrame(index / rate, 1 / rate, index) for index in range(frame_count))


@contextmanager
def _open_decoder_at(path: Path, start: float) -> Iterator[Decoder]:
    """Open a decoder at or before `start` seconds, or at the beginning if seeking fails."""
    with open_decoder(path) as decoder:
        if start < 1 or decoder.seek(start):
            yield decoder
            return
    with open_decoder(path) as decoder:
        yield decoder


class _ImageReader:
    """A callable that decodes `images[index]`, or the nearest readable image if that one is damaged."""

    def __init__(self, images: list[Path], max_side: int | None) -> None:
        self._images = images
        self._max_side = max_side
        self._letterbox: Letterbox | None = None
        self._unreadable: set[int] = set()

    def __call__(self, index: int) -> np.ndarray:
        if (image := self._decode_image(index)) is None:
            image = self._decode_nearest_image(index)
        height, width = image.shape[:2]
        check_frame_size(width, height)
        self._letterbox = self._letterbox or Letterbox(width, height, self._max_side)
        return self._letterbox.resize_image(image)

    def _decode_image(self, index: int) -> np.ndarray | None:
        import cv2

        if index in self._unreadable:
            return None
        try:  # imread cannot open every Unicode path on Windows
            return cv2.imdecode(np.fromfile(self._images[index], np.uint8), cv2.IMREAD_COLOR_RGB)
        except OSError, cv2.error:
            return None

    def _decode_nearest_image(self, index: int) -> np.ndarray:
        is_first_error = not self._unreadable
        for other in sorted(range(len(self._images)), key=lambda other: abs(other - index)):
            if (image := self._decode_image(other)) is not None:
                if is_first_error:
                    warnings.warn(
                        f"{self._images[index]} is damaged; the directory's readable frames are used.",
                        QharWarning,
                        stacklevel=1,
                    )
                return image
            self._unreadable.add(other)
        raise InputError("none of its frames can be decoded")


def write_video(path: PathLike, frames: Iterable[Frame | np.ndarray], rate: float) -> None:
    """Encode `frames` to a video file atomically, so that a failure leaves no partial file.

    Args:
        path: The output file. Its suffix selects the codec: .avi, .mkv, .mov, .mp4 or .webm.
        frames: `Frame`s or uint8 RGB arrays of one shape, (height, width, 3). An odd width or height is
            padded by one pixel, because players need even sizes.
        rate: Frames per second.

    Raises:
        InputError: If the suffix is unsupported, `rate` is out of range, or there are no frames.
    """
    import av

    check_sampling_options(rate, None)
    if (encoder := _ENCODERS.get(Path(path).suffix.lower())) is None:
        raise InputError(f"Cannot write a video named {path}; end the name with {', '.join(_ENCODERS)}.")
    images = (frame.image if isinstance(frame, Frame) else frame for frame in frames)
    if (first := next(images, None)) is None:
        raise InputError(f"There are no frames to write to {path}.")
    height, width = first.shape[:2]
    with atomic_write(path) as temporary, av.open(f"file:{temporary.absolute()}", "w") as container:
        codec, options = encoder
        video = container.add_stream(
            codec, Fraction(rate).limit_denominator(1001), {**options, "threads": "1"}
        )
        assert isinstance(video, av.VideoStream)
        codec_context = video.codec_context
        codec_context.width, codec_context.height, codec_context.pix_fmt = (
            width + width % 2,
            height + height % 2,
            "yuv420p",
        )
        # Not every format keeps the tag, so the colour matrix must also be the one that a player assumes.
        matrix = BT709 if is_hd(codec_context.width, codec_context.height) else None
        if matrix:
            codec_context.colorspace = matrix
        for image in itertools.chain([first], images):
            padded = np.pad(image, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
            frame = av.VideoFrame.from_ndarray(padded, format="rgb24")
            if matrix:
                frame = frame.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range="MPEG")
            container.mux(video.encode(frame))
        container.mux(video.encode())
