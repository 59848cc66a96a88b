"""The meaning of a pose array's last axis, whose third column may be depth or confidence."""

import numpy as np

from qhar.errors import InputError

DEPTH_COLUMNS, CONFIDENCE_COLUMNS = "xyz", "xyc"
MIN_JOINT_CONFIDENCE = 0.15  # below this, a 2-D joint counts as missing

_MAX_CONFIDENCE = 1.25  # heat map peaks can exceed 1
_MAX_RAW_CONFIDENCE = 6  # older estimators do not normalise their confidences
_MAX_METERS = 30  # no joint is this far from the origin, so larger coordinates are in pixels
_TYPICAL_CONFIDENCE = 0.7
_MIN_NORMALIZED_FRACTION = 0.8  # of x and y values in [0, 1], if they are normalised by the image size
_AMBIGUOUS_ROUGHNESS, _CONFIDENCE_ROUGHNESS = 0.15, 1.3  # white noise has a roughness of about 2
_MIN_ROUGHNESS_RATIO = 2  # third column to x and y, whose roughness a poor tracker also raises


def parse_skeleton_layout(skeleton_layout: str | None) -> tuple[str | None, str | None]:
    """Split a value such as `coco-17:xyc` into (layout name, columns). Either may be absent, and None."""
    name, _, columns = (skeleton_layout or "").rpartition(":")
    return (
        (name or None, columns) if columns in (DEPTH_COLUMNS, CONFIDENCE_COLUMNS) else (skeleton_layout, None)
    )


def extract_coordinates(joints: np.ndarray, columns: str) -> np.ndarray:
    """Drop the confidence column of `joints` (..., 2 to 4), and set undetected joints to NaN.

    `columns` says whether the last of three columns is depth ("xyz") or confidence ("xyc").
    """
    if joints.shape[-1] == 4:
        if (joints[..., 3] < 0).any():
            raise InputError("its skeleton has four columns, but the fourth is negative, so not a confidence")
        # A 3-D tracker estimates occluded joints well enough to keep, so only a confidence of 0 is missing.
        return np.where(joints[..., 3:] > 0, joints[..., :3], np.nan)
    if joints.shape[-1] == 3 and columns == CONFIDENCE_COLUMNS:
        return np.where(joints[..., 2:] >= MIN_JOINT_CONFIDENCE, joints[..., :2], np.nan)
    return joints


def infer_columns(joints: np.ndarray) -> str:
    """Infer whether the third column of `joints` (frames, people, joints, 3) is depth or confidence.

    Confidences lie in about [0, 1], whatever the unit of x and y, and jitter more between frames than depth.

    Returns:
        "xyz" or "xyc".

    Raises:
        InputError: If the values fit both.
    """
    # Three consecutive frames measure jitter, and 500 such triplets are enough for a long recording.
    center_frames = np.arange(0, len(joints), len(joints) // 500 + 1)
    triplets = joints[np.clip(center_frames + np.array([[-1], [0], [1]]), 0, len(joints) - 1)].astype(float)
    triplets[~np.isfinite(triplets).all(axis=-1)] = 0
    has_position, third = triplets[..., :2].any(axis=-1), triplets[..., 2]
    if not has_position.any() or not third.any() or third.min() < 0 or third.max() > _MAX_RAW_CONFIDENCE:
        return DEPTH_COLUMNS
    positions = triplets[has_position][:, :2]
    in_pixels = np.median(np.abs(positions).max(axis=1)) > _MAX_METERS
    if third.max() > _MAX_CONFIDENCE:
        is_ambiguous = in_pixels
    else:
        # An occluded joint is moved to (0, 0) but keeps its confidence. The root of centred data is always
        # at (0, 0), and scaling to the unit cube can put a single joint there, so neither counts.
        occluded = ~has_position & (third > 0) & has_position.any(axis=(0, 1))
        *xy_roughness, third_roughness = _compute_roughness(triplets[:, has_position.all(axis=0)])
        is_rougher = third_roughness > _MIN_ROUGHNESS_RATIO * max(xy_roughness)
        if in_pixels or occluded[1].sum() > 1 or (is_rougher and third_roughness > _CONFIDENCE_ROUGHNESS):
            return CONFIDENCE_COLUMNS
        is_normalized = np.mean((positions >= 0) & (positions <= 1)) > _MIN_NORMALIZED_FRACTION
        is_ambiguous = (is_rougher and third_roughness > _AMBIGUOUS_ROUGHNESS) or (
            is_normalized and np.median(third[has_position]) > _TYPICAL_CONFIDENCE
        )
    if is_ambiguous and np.ptp(third[has_position]):
        raise InputError(
            "its skeleton's third column may be depth or confidence; pass --skeleton-layout xyz or xyc"
            " (skeleton_layout= in Python), or append it to the layout name, as in coco-17:xyc"
        )
    return DEPTH_COLUMNS


def _compute_roughness(triplets: np.ndarray) -> np.ndarray:
    """Return each column's mean absolute second difference divided by its standard deviation.

    `triplets` has the shape (3, count, columns), with consecutive frames along the first axis.
    """
    if not triplets.size:
        return np.zeros(triplets.shape[2])
    return np.abs(np.diff(triplets, 2, axis=0)[0]).mean(axis=0) / (triplets[1].std(axis=0) + 1e-6)
