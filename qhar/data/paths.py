"""File suffixes, directory listing in natural sort order, path checks, and caching by file version."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import lru_cache, wraps
from pathlib import Path

from qhar.errors import InputError
from qhar.files import PathLike

VIDEO_SUFFIXES = frozenset(
    [
        ".264",
        ".265",
        ".3g2",
        ".3gp",
        ".asf",
        ".avi",
        ".dav",
        ".divx",
        ".dv",
        ".f4v",
        ".flv",
        ".gif",
        ".h264",
        ".h265",
        ".hevc",
        ".m2ts",
        ".m2v",
        ".m4v",
        ".mjpeg",
        ".mjpg",
        ".mkv",
        ".mod",
        ".mov",
        ".mp4",
        ".mpeg",
        ".mpg",
        ".mts",
        ".mxf",
        ".ogv",
        ".qt",
        ".ts",
        ".vob",
        ".webm",
        ".wmv",
        ".y4m",
    ]
)
IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_SYSTEM_DIRECTORIES = frozenset(
    {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)
# Names of optical flow images, in which each number has been replaced by "#".
_OPTICAL_FLOW_NAME = re.compile(r"(.*[_-])?flow[_-]?[xyuv]?[_-]?#\..*|[xyuv]_#\..*", re.IGNORECASE)


def make_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a case-insensitive key that compares numbers by value, so `2.jpg` precedes `10.jpg`."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    """List `directory` in natural sort order, without hidden files and system directories."""
    if not directory.is_dir():
        return []
    with os.scandir(directory) as entries:
        visible = [
            entry
            for entry in entries
            if not entry.name.startswith(".") and entry.name not in _SYSTEM_DIRECTORIES
        ]
    return sorted(visible, key=lambda entry: make_natural_sort_key(entry.name))


def list_subdirectories(directory: Path) -> list[Path]:
    """List the subdirectories of `directory`; empty if it is not a directory."""
    return [directory / entry.name for entry in _list_entries(directory) if entry.is_dir()]


def list_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """List the files of `directory` that have one of `suffixes`, in any case; empty if it is no directory."""
    paths = (directory / entry.name for entry in _list_entries(directory) if not entry.is_dir())
    return [path for path in paths if path.suffix.lower() in suffixes]


def list_frame_files(directory: Path) -> list[Path]:
    """List the images of a frame directory, without the optical flow that extraction tools write there.

    Raises:
        InputError: If there are no images, or two name patterns share frame numbers (`rgb_#`, `depth_#`).
    """
    images = list_files(directory, IMAGE_SUFFIXES)
    if not images:
        raise InputError("the directory contains no frames (JPEG, PNG or other images)")
    patterns = {image: re.sub(r"[0-9]+", "#", image.name) for image in images}
    frames = [image for image in images if not _OPTICAL_FLOW_NAME.fullmatch(patterns[image])] or images
    sequences: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for image in frames:
        sequences[patterns[image]].add(tuple(re.findall(r"[0-9]+", image.name)))
    longest = max(sequences, key=lambda pattern: len(sequences[pattern]))
    for pattern, frame_numbers in sequences.items():
        if pattern != longest and len(frame_numbers & sequences[longest]) > 1:
            raise InputError(
                f"the directory contains two image sequences, {longest} and {pattern}; move each to its own"
                " directory"
            )
    return frames


def require_existing_path(source: PathLike) -> Path:
    """Return `source` with `~` expanded. Raise `InputError` unless it is a file or a directory."""
    path = Path(source).expanduser()
    if not str(source) or not (path.is_file() or path.is_dir()):
        raise InputError(f"There is no file or directory {path.absolute() if str(source) else repr('')}.")
    return path


def check_file_size(file: Path, max_bytes: int) -> None:
    if (size := file.stat().st_size) > max_bytes:
        raise InputError(f"{file} is too large: it has {size:,} bytes, and the limit is {max_bytes:,}.")


def cache_by_file_version[T](max_files: int) -> Callable[[Callable[[Path], T]], Callable[[Path], T]]:
    """Return an LRU cache decorator for a function of a path, keyed on inode, size and timestamps."""

    def add_cache(read: Callable[[Path], T]) -> Callable[[Path], T]:
        cached = lru_cache(max_files)(lambda path, *version: read(path))

        @wraps(read)
        def read_cached(path: Path) -> T:
            stat = path.stat()
            # File timestamps are coarse, so a file that was just written could change without a new key.
            if abs(time.time() - stat.st_ctime) < 0.03:
                return read(path)
            return cached(path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

        return read_cached

    return add_cache
