"""In-memory clip contents: video frames, skeleton joints, or a row of precomputed features."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from qhar.errors import InputError

DEFAULT_FRAME_RATE = 30.0
"""Frames per second assumed for sources that store no rate: frame directories, pose files and arrays."""

MAX_FRAME_RATE = 10_000  # frames per second
MAX_JOINTS = 256
MAX_PEOPLE = 32  # an array with more probably holds images, or has its axes in another order
MAX_SKELETON_VALUES = 50_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Frames:
    """A video held in memory. Its features are never written to the cache.

    Attributes:
        images: RGB frames, uint8 of shape (frames, height, width, 3).
        rate: Frame rate in frames per second; positive and finite.

    Raises:
        InputError: If `images` has another dtype or shape, or `rate` is out of range.
    """

    images: np.ndarray
    rate: float

    def __post_init__(self) -> None:
        images = _as_numeric_array(self.images, "images")
        if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] != 3 or not images.size:
            raise InputError(
                "images must be RGB, with dtype uint8 and shape (frames, height, width, 3);"
                f" got {images.dtype} {images.shape}."
            )
        _check_rate(self.rate)
        object.__setattr__(self, "images", images)

    def __repr__(self) -> str:
        return f"<{len(self.images)} frames at {id(self):#x}>"


@dataclass(frozen=True, eq=False, repr=False)
class Skeleton:
    """A sequence of poses held in memory, sampled at a constant rate.

    Attributes:
        joints: Coordinates in any unit, of shape (frames, people, joints, 2 or 3). The people axis is added
            if it is omitted. A last column of confidences, as in (x, y, c) or (x, y, z, c), is accepted.
        layout: The joint order, a key of `qhar.data.joints.LAYOUTS`; None if the joints are unnamed.
        rate: Frame rate in frames per second; positive and finite.
        confidence: Optional tracker confidences, of shape `joints.shape[:-1]`. 0 marks a missing joint.

    Raises:
        InputError: If an array is not numeric or has another shape, or `rate` is out of range.
    """

    joints: np.ndarray
    layout: str | None = None
    rate: float = DEFAULT_FRAME_RATE
    confidence: np.ndarray | None = None

    def __post_init__(self) -> None:
        joints = _as_numeric_array(self.joints, "joints")
        if joints.ndim not in (3, 4) or joints.shape[-1] not in (2, 3, 4) or not joints.size:
            raise InputError(
                "joints needs the shape (frames, joints, 2 to 4) or (frames, people, joints, 2 to 4);"
                f" got {joints.shape}."
            )
        _check_rate(self.rate)
        object.__setattr__(self, "joints", joints[:, None] if joints.ndim == 3 else joints)
        if self.confidence is not None:
            confidence = _as_numeric_array(self.confidence, "confidence")
            if confidence.shape not in (joints.shape[:-1], self.joints.shape[:-1]):
                raise InputError(
                    f"confidence has the shape {confidence.shape}; expected {joints.shape[:-1]}."
                )
            object.__setattr__(self, "confidence", confidence.reshape(self.joints.shape[:-1]))

    def __repr__(self) -> str:
        return f"<{len(self.joints)} frames of joints at {id(self):#x}>"

    def slice_frames(self, frames: slice) -> Self:
        """Return a copy restricted to a range of frames.

        Args:
            frames: The frame indices to keep.

        Returns:
            A skeleton whose arrays are views of this one's.
        """
        confidence = None if self.confidence is None else self.confidence[frames]
        return replace(self, joints=self.joints[frames], confidence=confidence)


class RawSkeleton(NamedTuple):
    """Joints as a tracker recorded them, with missing values and people in any order.

    Attributes:
        joints: Shape (frames, people, joints, 2 to 4). A file reader may omit the people axis.
        times: Increasing timestamps in seconds, of shape (frames,); None if frames are evenly spaced.
        rate: Frames per second.
    """

    joints: np.ndarray
    times: np.ndarray | None = None
    rate: float = DEFAULT_FRAME_RATE


@dataclass(frozen=True, eq=False, repr=False)
class FeatureRow:
    """One row of a user's feature matrix.

    Attributes:
        values: The features, float of shape (n_features,).
        index: The row's index in the matrix, which names the clip in messages.
    """

    values: np.ndarray
    index: int

    def __repr__(self) -> str:
        return f"row {self.index}"


def make_feature_rows(matrix: Any) -> list[FeatureRow]:
    """Validate a finite `matrix` of shape (n_rows, n_features) and split it into rows."""
    matrix = _as_numeric_array(matrix, "features").astype(float, copy=False)
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"features needs the shape (n_rows, n_features); got {matrix.shape}.")
    if len(nonfinite_indices := np.argwhere(~np.isfinite(matrix))):
        row, column = nonfinite_indices[0]
        raise InputError(f"features must be finite; got {matrix[row, column]} in row {row}, column {column}.")
    return [FeatureRow(values, index) for index, values in enumerate(matrix)]


def _as_numeric_array(values: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
        array = array.astype(float) if array.dtype.kind in "Ob" else array
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must be a rectangular numeric array: {error}") from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must be real numbers; got dtype {array.dtype}.")
    return array


def _check_rate(rate: Any) -> None:
    if not (isinstance(rate, Real) and 0 < float(rate) < math.inf):
        raise InputError(f"rate must be a positive number of frames per second; got {rate!r}.")
