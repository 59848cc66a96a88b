"""SHA-256 hashes of clip contents, which key the feature cache and identify exact duplicates.

A clip's `contents` are its video, its skeleton (joint coordinates) and its `row` of precomputed features,
where set. Each is a path or an in-memory `Frames`, `Skeleton` or `FeatureRow`. A layout is a joint order.
"""

import hashlib
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from qhar.data.arrays import FeatureRow, Frames, Skeleton
from qhar.data.clip import Clip, Content
from qhar.data.paths import IMAGE_SUFFIXES, cache_by_file_version, list_files
from qhar.data.skeleton_formats.pose_json import list_openpose_files
from qhar.errors import InputError


@cache_by_file_version(100_000)
def hash_file(file: Path) -> bytes:
    """Return the SHA-256 digest of `file`, which is read again only after it changes."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def _list_member_files(path: Path) -> list[Path]:
    """List the files that make up `path`: the file itself, or its per-frame images or poses."""
    if poses := list_openpose_files(path):
        return [*poses.values(), *list_files(path, IMAGE_SUFFIXES)]
    if path.is_dir():
        return list_files(path, IMAGE_SUFFIXES) or list_files(path, {".npy"})
    if not path.is_file():
        raise InputError("there is no such file")
    return [path]


def _hash_array(array: np.ndarray, *metadata: object) -> str:
    digest = hashlib.sha256(repr((array.shape, array.dtype.str, metadata)).encode())
    digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _hash_content(content: Content) -> str:
    match content:
        case Frames(images, rate):
            return _hash_array(images, rate)
        case Skeleton(joints, layout, rate, confidence):
            return _hash_array(joints, layout, rate, confidence is not None and _hash_array(confidence))
        case FeatureRow(values):
            return _hash_array(values)
    try:
        return hashlib.sha256(b"".join(map(hash_file, _list_member_files(content)))).hexdigest()
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror})") from error


def get_time_range(clip: Clip) -> tuple[float, float | None]:
    return float(clip.start or 0), None if clip.end is None else float(clip.end)


def compute_fingerprint(clip: Clip) -> str:
    """Hash everything that determines what is read from a clip: content, time range, rate and layout.

    File names, labels and subjects are ignored. A file is read once, however many ranges it has.

    Args:
        clip: The clip to hash.

    Returns:
        A SHA-256 digest in hexadecimal.

    Raises:
        InputError: If one of the clip's files is missing or unreadable.
    """
    video = clip.video and _hash_content(clip.video)
    skeleton = clip.skeleton and (_hash_content(clip.skeleton), clip.skeleton_format, clip.skeleton_layout)
    metadata = _hash_content(clip.row) if clip.row else (video, skeleton, get_time_range(clip))
    hashed_values = (metadata, float(clip.fps)) if clip.fps and clip.needs_frame_rate else metadata
    return hashlib.sha256(repr(hashed_values).encode()).hexdigest()


def compute_content_keys(clips: Sequence[Clip]) -> tuple[list[list[Hashable]], list[Hashable]]:
    """Return, for each clip, the keys of its `contents` and a key for the whole clip.

    Keys are equal for byte-identical content; a clip's key includes its time range. Only files that share
    their size with another are hashed. Any other file, and an unreadable one, is keyed by its path.
    """
    paths = {path for clip in clips for path in clip.files}
    sizes: dict[Path, int] = {}
    for path in paths:
        with suppress(InputError, OSError):
            sizes[path] = sum(member.stat().st_size for member in _list_member_files(path))
    size_counts = Counter(sizes.values())
    in_memory = {content for clip in clips for content in clip.contents} - paths
    keys: dict[Content, Hashable] = {path: path for path in paths}
    keys |= {content: _hash_content(content) for content in in_memory}
    for path, size in sizes.items():
        if size and size_counts[size] > 1:
            with suppress(InputError):
                keys[path] = _hash_content(path)
    file_keys = [[keys[content] for content in clip.contents] for clip in clips]
    return file_keys, [(keys[clip.contents[0]], get_time_range(clip)) for clip in clips]
