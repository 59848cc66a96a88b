"""Clip thumbnails for HTML reports: three frames side by side, as video or as stick figures.

`Tracks` has `boxes` (frames, people, 4) in pixels, and `visibility` (frames, people), which is `DETECTED`
where the person is in view. A skeleton's layout names its `joints`, and lists its `bones` as index pairs.
"""

import warnings
from itertools import cycle, islice

import cv2
import numpy as np

from qhar.data import Clip, Skeleton
from qhar.data.joints import LAYOUTS
from qhar.data.skeleton.reading import read_skeleton
from qhar.data.video.io import probe_video, read_frames
from qhar.errors import InputError, QharWarning
from qhar.features.clip_features import DETECTED, Tracks
from qhar.report.page import to_data_uri
from qhar.vision.pipeline import MAX_FRAME_SIDE

TILE_PIXELS = 200  # the longer side of one frame
TIME_FRACTIONS = np.array([0.15, 0.5, 0.85])  # of the clip's duration
SKELETON_COLORS = ((31, 102, 168), (204, 102, 17))  # RGB, for the first and second person
BOX_COLORS = ((80, 220, 255), (255, 190, 40))  # brighter, to be visible on video


def build_thumbnail_uri(clip: Clip, tracks: Tracks | None, frame_rate: float) -> str | None:
    """Return the image of `draw_thumbnail` as a JPEG data URI, or None if there is none."""
    if (image := draw_thumbnail(clip, tracks, frame_rate)) is None:
        return None
    jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    return to_data_uri(jpeg.tobytes(), "image/jpeg")


def draw_thumbnail(clip: Clip, tracks: Tracks | None, frame_rate: float) -> np.ndarray | None:
    """Draw three frames of `clip` side by side.

    Args:
        clip: A video or skeleton clip.
        tracks: The person boxes to draw on a video, if any.
        frame_rate: The frames per second of `tracks`.

    Returns:
        A (height, width, 3) uint8 RGB image, or None if the clip is a row of a feature matrix or can no
        longer be read.
    """
    if clip.row:
        return None
    try:
        # Feature extraction has already warned about damaged files.
        with warnings.catch_warnings(action="ignore", category=QharWarning):
            tiles = (
                _draw_skeleton_tiles(read_skeleton(clip))
                if clip.video is None
                else _draw_video_tiles(clip, tracks, frame_rate)
            )
    except InputError, OSError:
        return None
    return np.hstack(tiles) if tiles else None


def _draw_video_tiles(clip: Clip, tracks: Tracks | None, frame_rate: float) -> list[np.ndarray]:
    """Return the frames at `TIME_FRACTIONS`, or fewer if the video has been truncated since extraction."""
    seconds = (clip.end or probe_video(clip.video or clip.path, clip.fps).duration) - (clip.start or 0)
    n_frames = len(tracks.visibility) if tracks else seconds * frame_rate
    indices = (TIME_FRACTIONS * n_frames).astype(int).tolist()
    frames = islice(read_frames(clip, rate=frame_rate, max_side=MAX_FRAME_SIDE), indices[-1] + 1)
    tiles = []
    for index, frame in enumerate(frames):
        if index in indices:
            scale = TILE_PIXELS / max(frame.image.shape)
            tile = cv2.resize(frame.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            people = (
                zip(tracks.boxes[index], tracks.visibility[index], BOX_COLORS, strict=False) if tracks else []
            )
            for box, visibility, color in people:
                if visibility == DETECTED:
                    cv2.rectangle(tile, *(scale * box).round().astype(int).reshape(2, 2).tolist(), color, 2)
            tiles += [tile] * indices.count(index)  # a very short clip repeats a frame
    return tiles


def _draw_skeleton_tiles(skeleton: Skeleton) -> list[np.ndarray]:
    """Return stick figures of the x and y coordinates at `TIME_FRACTIONS`, centred and on one scale."""
    joints = skeleton.joints  # (frames, people, joints, coordinates)
    poses = joints[(TIME_FRACTIONS * len(joints)).astype(int), ..., :2]
    poses = poses - (poses.min(axis=(1, 2), keepdims=True) + poses.max(axis=(1, 2), keepdims=True)) / 2
    layout = LAYOUTS.get(skeleton.layout or "")
    ankles = [index for index, name in enumerate(layout.joints) if "ankle" in name] if layout else []
    if ankles and joints[:, :, ankles, 1].mean() < joints[..., 1].mean():  # y points up, unlike in an image
        poses = poses * [1, -1]
    tiles = []
    for people in (TILE_PIXELS * (0.5 + 0.42 * poses / (np.abs(poses).max() + 1e-9))).astype(int).tolist():
        tile = np.full((TILE_PIXELS, TILE_PIXELS, 3), (243, 246, 248), np.uint8)
        for points, color in zip(people, cycle(SKELETON_COLORS)):
            for start, end in layout.bones if layout else ():
                cv2.line(tile, points[start], points[end], color, 2, cv2.LINE_AA)
            for point in points:
                cv2.circle(tile, point, 3, color, -1, cv2.LINE_AA)
        tiles.append(tile)
    return tiles
