"""Skeleton formats that store plain numeric arrays: NumPy, MATLAB and whitespace-separated text.

Each function returns a `RawSkeleton` of joint coordinates and, optionally, timestamps in seconds. MSR
Action3D and UTKinect are public data sets, and SPIN is a 3-D pose estimator.
"""

import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from qhar.data.arrays import DEFAULT_FRAME_RATE, RawSkeleton
from qhar.data.paths import cache_by_file_version, list_files
from qhar.errors import InputError


def read_npy(path: Path) -> RawSkeleton:
    """Memory-map a `.npy` file. Unlike `np.load`, this accepts no pickle or archive, and reads lazily."""
    try:
        return RawSkeleton(np.asarray(np.lib.format.open_memmap(path, mode="r")))
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:
        if "Python objects" in str(error):
            raise InputError(
                "it contains pickled objects, which are never loaded; save a numeric array"
            ) from None
        raise InputError("it is not a NumPy .npy array, or it is truncated") from error


def read_msr_action3d(path: Path) -> RawSkeleton:
    """Read text with one line of x, y, z and confidence for each of 20 joints per frame."""
    return RawSkeleton(np.array(path.read_bytes().split(), dtype=float).reshape(-1, 20, 4)[..., :3])


@cache_by_file_version(32)
def read_utkinect(path: Path) -> RawSkeleton:
    """Read text with a frame number and 20 × 3 coordinates per line. Frames may repeat or be absent."""
    table = np.array(path.read_bytes().split(), dtype=float).reshape(-1, 61)
    frame_numbers, rows = np.unique(table[:, 0], return_index=True)
    return RawSkeleton(table[rows, 1:].reshape(-1, 20, 3), frame_numbers / DEFAULT_FRAME_RATE)


def read_matlab(path: Path, variable: str) -> RawSkeleton:
    """Read the MATLAB array `variable`, of shape (joints, 3, frames)."""
    from scipy.io.matlab import MatReadError, loadmat

    try:
        joints = loadmat(path, variable_names=[variable])[variable]
    except (KeyError, MatReadError, NotImplementedError, TypeError, IndexError, zlib.error) as error:
        raise InputError(f"it is not a MATLAB file with the variable {variable}") from error
    return RawSkeleton(np.atleast_3d(joints).transpose(2, 0, 1))


def read_spin(directory: Path) -> RawSkeleton:
    """Read one `.npy` file per frame. SPIN's first 25 of 49 joints are OpenPose's; a 1-D array is no pose."""
    arrays = (read_npy(file).joints for file in list_files(directory, {".npy"}))
    poses = [
        array.reshape(49, 3)[:25].copy() if array.ndim > 1 else np.full((25, 3), np.nan) for array in arrays
    ]
    return RawSkeleton(np.reshape(poses, (-1, 25, 3)))
