"""The location of the cache directory, atomic file writes, and validation of output paths."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from qhar.errors import InputError

type PathLike = str | os.PathLike[str]

# Subdirectories of the cache that may be deleted. Downloads and the records of paid device jobs are excluded.
# They hold extracted features, the results of each fold and seed, and signatures for duplicate detection.
CLEARABLE_CACHE_DIRECTORIES = ("features", "cells", "traces")


def get_cache_directory() -> Path:
    """Return `$QHAR_CACHE_DIR` if it is set, or else the platform's user cache directory for qhar."""
    return Path(os.environ.get("QHAR_CACHE_DIR") or user_cache_path("qhar")).expanduser()


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Write the file `path` atomically, so that no reader sees it partly written.

    Args:
        path: The output file. Missing parent directories are created.

    Yields:
        A temporary path for the block to write, with the same directory and suffix. It is renamed to `path`
        if the block succeeds, and deleted otherwise.

    Raises:
        InputError: If `path` is not writable.
        OSError: If the write fails. The error names `path` instead of the temporary file.
    """
    path = Path(path).expanduser()
    require_writable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        if error.filename is None or temporary_path.name in str(error.filename):
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def require_writable(path: PathLike, *input_paths: PathLike) -> None:
    """Validate an output path, so that a command fails before its computation instead of after it.

    Args:
        path: The output file. Neither it nor its parent directories need exist.
        *input_paths: Files that must not be overwritten.

    Raises:
        InputError: If `path` exists but is not a regular file, is one of `input_paths`, or its nearest
            existing ancestor is not a writable directory.
    """
    path = Path(path).expanduser()
    if path.exists() and not path.is_file():
        file_type = "a directory" if path.is_dir() else "a device or a pipe"
        raise InputError(f"{path} is {file_type}; give the path of a regular file.")
    sources = (Path(input_path).expanduser() for input_path in input_paths)
    if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
        raise InputError(f"{path} is also an input, and would be overwritten; give another output path.")
    ancestor = next(parent for parent in path.absolute().parents if parent.exists())
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise InputError(f"{path} cannot be written, because {ancestor} is not a writable directory.")
