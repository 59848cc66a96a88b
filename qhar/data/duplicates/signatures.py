"""Clip signatures for near-duplicate search: (steps, width) arrays that survive re-encoding and resizing.

Video signatures are cached on disk, keyed on the clip's fingerprint (a hash of its content and time range)
and on the code that computes them.
"""

import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from qhar.data.clip import Clip
from qhar.data.duplicates.fingerprint import compute_fingerprint
from qhar.data.skeleton.reading import read_skeleton
from qhar.data.video.io import read_clip_frames
from qhar.errors import InputError
from qhar.files import atomic_write, get_cache_directory
from qhar.stage import hash_package_files

GRID_SIZE = 32  # cells per side
STEPS_PER_SECOND = 15
_FRAMES_PER_STEP = 2
_TEMPORAL_KERNEL = np.array([1, 2, 1]) / 4  # reduces sensitivity to the frame at which a copy starts


def compute_skeleton_signature(clip: Clip) -> np.ndarray:
    """Return the most prominent person's joints, centred per frame, as (frames, joints × D).

    `read_skeleton` sorts people by prominence (time in view, size and motion). D is 2 or 3 coordinates.
    Centring removes translation, which is similar for all people who walk.
    """
    joints = read_skeleton(clip).joints[:, 0]
    return (joints - joints.mean(axis=1, keepdims=True)).reshape(len(joints), -1)


def compute_video_signature(clip: Clip) -> np.ndarray:
    """Decode the whole clip, and cache and return its signature, float16 (steps, `GRID_SIZE`²).

    Each row is the brightness of a grid of cells, minus the mean brightness of the frame.
    """
    import cv2

    cells = [
        cv2.resize(frame.image.astype(np.float32), (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA).mean(
            axis=2
        )
        for frame in read_clip_frames(clip, rate=STEPS_PER_SECOND * _FRAMES_PER_STEP, max_side=3 * GRID_SIZE)
    ]
    brightness = np.reshape(cells, (len(cells), -1))
    blurred = cv2.filter2D(brightness, -1, _TEMPORAL_KERNEL[:, None], borderType=cv2.BORDER_REPLICATE)[
        ::_FRAMES_PER_STEP
    ]
    signature = (blurred - blurred.mean(axis=1, keepdims=True)).astype(np.float16)
    if isinstance(clip.video, Path):
        # A cache that is full or read-only costs only time.
        with suppress(InputError, OSError), atomic_write(_get_cache_path(clip)) as temporary:
            temporary.write_bytes(zlib.compress(signature.tobytes(), level=0))
    return signature


def load_cached_signature(clip: Clip) -> np.ndarray | None:
    """Return the cached video signature, or None if it is missing or fails zlib's checksum."""
    try:
        return np.frombuffer(zlib.decompress(_get_cache_path(clip).read_bytes()), np.float16).reshape(
            -1, GRID_SIZE**2
        )
    except InputError, OSError, zlib.error:
        return None


def _get_cache_path(clip: Clip) -> Path:
    code_hash = hash_package_files("data/duplicates/signatures.py", "data/video/*.py")
    fingerprint = compute_fingerprint(replace(clip, skeleton=None))
    return get_cache_directory() / "traces" / code_hash[:16] / f"{fingerprint}.z"
