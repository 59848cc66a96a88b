"""Conversion of decoded frames to 8-bit RGB as a player displays them.

That covers deinterlacing, the colour matrix, HDR tone mapping, rotation, pixel aspect ratio and downscaling.
A `Decoder` iterates over a PyAV stream as `TimedFrame`s, whose `source` is the decoded `av.VideoFrame`.
"""

import itertools
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from qhar.data.video.decoding import Decoder, TimedFrame

if TYPE_CHECKING:
    from av import VideoFrame

type Size = tuple[int, int]  # width and height in pixels

_PQ, _HLG = 16, 18  # transfer characteristics, as ITU-T H.273 numbers them
BT709, _UNTAGGED = 1, 2  # colour matrices, likewise
_SUPPORTED_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)  # those that swscale accepts; others are read as BT.709
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def is_hd(width: int, height: int) -> bool:
    """Return whether mpv treats untagged video of this size as BT.709. swscale always assumes BT.601."""
    return width >= 1280 or height > 576


class Letterbox:
    """Fits frames to one output `size`: the first frame's, downscaled so that no side exceeds `max_side`."""

    def __init__(self, width: float, height: float, max_side: int | None) -> None:
        scale = min(1.0, max_side / max(width, height)) if max_side else 1.0
        self.size = _scale_size(width, height, scale)

    def fit_size(self, width: float, height: float) -> Size:
        """Return the largest size within `self.size` that has the aspect ratio of `width` × `height`.

        A size within 2 pixels of `self.size` is rounded to it.
        """
        fitted = _scale_size(width, height, max(self.size) / max(width, height))
        if max(abs(fitted[0] - self.size[0]), abs(fitted[1] - self.size[1])) <= 2:
            return self.size
        return _scale_size(width, height, min(self.size[0] / width, self.size[1] / height))

    def pad_image(self, image: np.ndarray) -> np.ndarray:
        """Centre `image`, which has a size from `fit_size`, on a black background of `self.size`."""
        extra_width, extra_height = self.size[0] - image.shape[1], self.size[1] - image.shape[0]
        if extra_width or extra_height:
            return np.pad(
                image,
                [
                    (extra_height // 2, extra_height - extra_height // 2),
                    (extra_width // 2, extra_width - extra_width // 2),
                    (0, 0),
                ],
            )
        return np.ascontiguousarray(image)

    def resize_image(self, image: np.ndarray) -> np.ndarray:
        """Scale and pad `image`, of shape (height, width, 3), to `self.size`."""
        import cv2

        size = self.fit_size(image.shape[1], image.shape[0])
        return self.pad_image(cv2.resize(image, size, interpolation=cv2.INTER_AREA))


def _scale_size(width: float, height: float, scale: float) -> Size:
    return max(1, round(width * scale)), max(1, round(height * scale))


class FrameConverter:
    """A callable that converts `decoder`'s frames to uint8 RGB arrays of one shape, (height, width, 3)."""

    def __init__(self, decoder: Decoder, max_side: int | None) -> None:
        from av.sidedata.sidedata import SideDataContainer
        from av.video.reformatter import VideoReformatter

        self._reformatter = VideoReformatter()
        aspect = float(decoder.stream.sample_aspect_ratio or 1)
        self._pixel_aspect = aspect if 0.2 < aspect < 5 else 1.0
        # The display matrix maps the pixel (x, y) to (ax + cy, bx + dy).
        # Reading it through frame.side_data would put the frame in a reference cycle.
        matrix = SideDataContainer(decoder.first_frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self._transposed = abs(b) > abs(a)
        x_scale, y_scale = (c, b) if self._transposed else (a, d)
        self._flips = np.s_[:: -1 if y_scale < 0 else 1, :: -1 if x_scale < 0 else 1]
        self._letterbox = Letterbox(*self._get_display_size(decoder.first_frame), max_side)

    def _get_display_size(self, frame: VideoFrame) -> tuple[float, float]:
        width, height = frame.width * self._pixel_aspect, frame.height
        return (height, width) if self._transposed else (width, height)

    def __call__(self, frame: VideoFrame) -> np.ndarray:
        width, height = self._letterbox.fit_size(*self._get_display_size(frame))[
            :: -1 if self._transposed else 1
        ]
        untagged_hd = frame.colorspace == _UNTAGGED and is_hd(frame.width, frame.height)
        if untagged_hd or frame.colorspace not in _SUPPORTED_MATRICES:
            frame.colorspace = BT709
        rgb = self._reformatter.reformat(frame, width, height, "rgb24", interpolation="AREA", threads=1)
        image = rgb.to_ndarray()
        if frame.color_trc in (_PQ, _HLG):
            image = _tone_map(image, frame.color_trc)
        if self._transposed:
            image = image.transpose(1, 0, 2)
        return self._letterbox.pad_image(image[self._flips])


def deinterlace_frames(frames: Iterable[TimedFrame[VideoFrame]]) -> Iterator[TimedFrame[VideoFrame]]:
    """Replace each frame that is flagged as interlaced by its first field. Timestamps are unchanged."""

    def get_interlaced_format(timed_frame: TimedFrame[VideoFrame]) -> tuple[int, int, str] | None:
        frame = timed_frame.source
        # The filter needs at least 8 lines.
        is_filtered = frame.interlaced_frame and min(frame.width, frame.height) >= 8
        return (frame.width, frame.height, frame.format.name) if is_filtered else None

    for interlaced_format, run in itertools.groupby(frames, get_interlaced_format):
        if interlaced_format:
            yield from _apply_bwdif(run, *interlaced_format)
        else:
            yield from run


def _apply_bwdif(
    frames: Iterable[TimedFrame[VideoFrame]], width: int, height: int, pixel_format: str
) -> Iterator[TimedFrame[VideoFrame]]:
    """Apply FFmpeg's bwdif filter, which outputs each frame after it receives the next one, or the end."""
    import av.filter

    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add("buffer", video_size=f"{width}x{height}", pix_fmt=pixel_format, time_base="1/1")
    graph.link_nodes(source, graph.add("bwdif", mode="send_frame"), graph.add("buffersink")).configure()
    pending = None
    for frame in itertools.chain(frames, [None]):
        graph.vpush(None if frame is None else frame.source)
        if pending is not None:
            yield pending._replace(source=graph.vpull())
        pending = frame


@cache
def _build_linear_light_table(transfer: int) -> np.ndarray:
    """Return each 8-bit code's linear light (ITU-R BT.2100); 1 is reference white (BT.2408: 203 cd/m²)."""
    code = np.linspace(0, 1, 256)
    if transfer == _PQ:
        root = code ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    else:
        scene = np.where(
            code <= 0.5, code**2 / 3, (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12
        )
        nits = 1000 * scene**1.2
    return (nits / 203).astype(np.float32)


def _tone_map(image: np.ndarray, transfer: int) -> np.ndarray:
    """Tone-map HDR to SDR. swscale can do this too, but spends seconds on lookup tables for every file."""
    light = np.maximum(_build_linear_light_table(transfer)[image] @ _BT2020_TO_BT709.T, 0)
    return (255 * np.tanh(light) ** (1 / 2.4) + 0.5).astype(np.uint8)
