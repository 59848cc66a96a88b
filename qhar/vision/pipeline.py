"""The vision pipeline for one chunk: camera motion, detection, tracking, track selection and cropping.

A chunk is a few seconds of video with no cuts. `camera` holds a 3 × 3 similarity transform from each frame to
the middle one. A `Track` is one person's masks and boxes in every frame, and `select_main_tracks` drops
distant people and passers-by. A window is the square (centre x, centre y, side) that is cropped around a
person; a scene window is that square in the middle frame's coordinates, so without camera motion. A `Person`
holds these arrays for feature extraction, with its masks cropped to `CROP_SIZE` (96) pixels.
"""

import cv2
import numpy as np

from qhar.settings import VisionSettings
from qhar.vision.camera import estimate_camera_motion
from qhar.vision.detection.base import Footage, resolve_detector
from qhar.vision.person import Person
from qhar.vision.tracking.crops import CROP_SIZE, compute_crop_windows, crop_mask
from qhar.vision.tracking.selection import select_main_tracks
from qhar.vision.tracking.tracker import Track, build_tracks

MAX_FRAME_SIDE = 384  # pixels, of decoded frames
MAX_TRACKING_SIDE = 192  # pixels, of the downscaled frames used for detection and tracking


def track_people(frames: np.ndarray, settings: VisionSettings, *, max_people: int = 2) -> list[Person]:
    """Detect and track the people in one chunk.

    Args:
        frames: uint8 RGB of shape (n_frames, height, width, 3), with no cuts.
        settings: The detector and frame rate, and the settings that each `Person` keeps.
        max_people: The maximum number of people to return.

    Returns:
        The people, in descending order of mask area summed over the frames. If nobody is detected, one
        placeholder `Person` that covers the whole frame.
    """
    scale = max(1.0, max(frames.shape[1:3]) / MAX_TRACKING_SIDE)
    size = tuple(max(round(side / scale), 2) for side in frames.shape[2:0:-1])
    small_frames = np.stack([cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in frames])
    camera = estimate_camera_motion(small_frames)
    detections = resolve_detector(settings.detector).detect(
        Footage(frames, small_frames, camera, settings.rate)
    )
    tracks = select_main_tracks(build_tracks(small_frames, detections))[:max_people]
    people = [_build_person(frames, settings, track, camera, scale) for track in tracks]
    return people or [_build_whole_frame_person(frames, settings)]


def _build_person(
    frames: np.ndarray, settings: VisionSettings, track: Track, camera: np.ndarray, scale: float
) -> Person:
    """Convert `track` to a `Person`. `track` and `camera` are at 1 / `scale` of the size of `frames`."""
    windows = compute_crop_windows(track)
    scene_centers = np.einsum("tij,tj->ti", camera[:, :2], np.c_[windows[:, :2], np.ones(len(windows))])
    scene_sides = windows[:, 2] * np.hypot(camera[:, 0, 0], camera[:, 0, 1])
    return Person(
        frames,
        settings,
        present=track.present,
        boxes=track.boxes * scale,
        windows=windows * scale,
        scene_windows=np.c_[scene_centers, scene_sides] * scale,
        body_masks=np.stack([*map(crop_mask, track.masks, windows, strict=True)]),
        object_masks=np.stack([*map(crop_mask, track.object_masks, windows, strict=True)]),
    )


def _build_whole_frame_person(frames: np.ndarray, settings: VisionSettings) -> Person:
    frame_count, height, width = frames.shape[:3]
    windows = np.tile([width / 2, height / 2, max(width, height)], (frame_count, 1))
    return Person(
        frames,
        settings,
        present=np.ones(frame_count, bool),
        boxes=np.tile([0.0, 0.0, width, height], (frame_count, 1)),
        windows=windows,
        scene_windows=windows,
        body_masks=np.ones((frame_count, CROP_SIZE, CROP_SIZE), bool),
        object_masks=np.zeros((frame_count, CROP_SIZE, CROP_SIZE), bool),
        is_detected=False,
    )
