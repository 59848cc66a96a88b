"""Shot boundary detection, and the splitting of a frame stream into chunks of bounded length.

A chunk is a few seconds of one shot, with any letterbox removed. The later stages process one chunk at a
time, so memory does not grow with the length of the video.

A `Frame` has a `time` in seconds and a uint8 RGB `image`. A descriptor is a feature extractor; its `needs`
attribute says which input it takes.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from qhar.data import Frame
from qhar.vision.scene_motion import SceneOverview, compute_scene_overview

MIN_CHUNK_FRAMES = 6  # fewer are not enough to estimate a background

# Cut detection. A frame difference is compared with the differences before and after it.
LOOKBACK_FRAMES = 8
LOOKAHEAD_FRAMES = 2
MAX_DUPLICATE_FRAMES = 12  # up to this many duplicates indicate a low frame rate, not a static scene
MIN_CUT_RATIO = 1.5  # of the difference at a cut to the largest neighbouring difference
CUT_MARGIN_LEVELS = 2.0  # in strongly compressed video, I-frames change a static scene by nearly this much

# Letterbox detection. A line is a row or a column.
MAX_BLACK_LEVEL = 20
MAX_BAR_FRACTION = 0.02  # of non-black pixels in a line of a black bar
MIN_EDGE_RATIO = 0.6  # of non-black pixels at the edge of the content, relative to the line with the most


@dataclass(frozen=True)
class VideoChunk:
    """Consecutive frames of one shot: the input of a descriptor whose `needs` is `"scene"`.

    Attributes:
        times: The timestamp of each frame in seconds, of shape (n_frames,).
        images: The frames without their black borders, uint8 RGB of shape (n_frames, height, width, 3).
        origin: The (left, top) of `images` within the decoded frames, in pixels.
        after_cut: True if a cut separates this chunk from the previous one. False if it continues the same
            shot, or is the first.
    """

    times: np.ndarray
    images: np.ndarray
    origin: tuple[int, int]
    after_cut: bool = False

    @cached_property
    def overview(self) -> SceneOverview:
        """Low-resolution frames and their camera-compensated optical flow, computed on first access."""
        return compute_scene_overview(self.images)


def split_into_chunks(frames: Iterable[Frame], *, chunk_length: int) -> Iterator[VideoChunk]:
    """Split `frames` at cuts, and split long shots into chunks of `chunk_length` frames.

    The last chunk of a shot absorbs a short remainder, so it can be up to 1.5 times that length.
    """
    buffer: list[Frame] = []
    after_cut = False
    for frame, is_cut in _detect_cuts(frames):
        if is_cut and len(buffer) >= MIN_CHUNK_FRAMES:
            yield _build_chunk(buffer, after_cut)
            buffer, after_cut = [], True
        elif len(buffer) == chunk_length + chunk_length // 2:
            yield _build_chunk(buffer[:chunk_length], after_cut)
            buffer, after_cut = buffer[chunk_length:], False
        buffer.append(frame)
    if buffer:
        yield _build_chunk(buffer, after_cut)


def _detect_cuts(frames: Iterable[Frame]) -> Iterator[tuple[Frame, bool]]:
    """Yield each frame, and whether a cut immediately precedes it.

    A cut is an isolated peak in the difference between consecutive frames. A pan, a flash or a person close
    to the lens raises several differences in a row.
    """
    history: deque[float] = deque([0.0], maxlen=LOOKBACK_FRAMES)
    pending: deque[tuple[Frame, float | None]] = deque()  # the difference is None for a duplicate frame
    previous, duplicate_count = None, 0
    for frame in frames:
        thumbnail = cv2.resize(frame.image, (24, 18), interpolation=cv2.INTER_AREA)
        previous = thumbnail if previous is None else previous
        duplicate_count = duplicate_count + 1 if np.array_equal(previous, thumbnail) else 0
        is_duplicate = 0 < duplicate_count <= MAX_DUPLICATE_FRAMES
        pending.append((frame, None if is_duplicate else _compute_frame_difference(previous, thumbnail)))
        previous = thumbnail
        if len(pending) > LOOKAHEAD_FRAMES:
            oldest, difference = pending.popleft()
            baseline = max(*history, *(later or 0.0 for _, later in pending))
            yield oldest, difference is not None and difference > MIN_CUT_RATIO * baseline + CUT_MARGIN_LEVELS
            if difference is not None:
                history.append(difference)
    yield from ((frame, False) for frame, _ in pending)


def _compute_frame_difference(previous: np.ndarray, current: np.ndarray) -> float:
    """Return the mean absolute pixel difference, trimmed of its largest eighth to exclude moving people."""
    differences = np.sort(cv2.absdiff(previous, current).mean(axis=2), axis=None)
    return float(differences[: len(differences) * 7 // 8].mean())


def _build_chunk(frames: list[Frame], after_cut: bool) -> VideoChunk:
    """Stack `frames` and crop their black bars."""
    images = np.stack([frame.image for frame in frames])
    non_black = images[:: len(images) // 8 + 1].max(axis=0).max(axis=2) > MAX_BLACK_LEVEL
    rows, columns = _find_content_slice(non_black.mean(axis=1)), _find_content_slice(non_black.mean(axis=0))
    return VideoChunk(
        times=np.array([frame.time for frame in frames]),
        images=np.ascontiguousarray(images[:, rows, columns]),
        origin=(columns.start, rows.start),
        after_cut=after_cut,
    )


def _find_content_slice(fractions: np.ndarray) -> slice:
    """Return the lines between two black bars, given the `fractions` of non-black pixels in each line.

    A dark scene is not cropped: unlike letterboxed content, it does not start with a sharp edge.
    """
    indices = np.flatnonzero(fractions > MAX_BAR_FRACTION)
    if (
        len(indices) < len(fractions) / 5
        or min(fractions[indices[:3]].max(), fractions[indices[-3:]].max()) < MIN_EDGE_RATIO * fractions.max()
    ):
        return slice(0, len(fractions))
    return slice(int(indices[0]), int(indices[-1]) + 1)
