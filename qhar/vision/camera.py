"""Camera motion estimation, so that background subtraction also works on hand-held and panning video.

A grid of points is tracked from the latest keyframe by pyramidal Lucas-Kanade optical flow, and RANSAC fits a
similarity transform to it. Registering to keyframes instead of consecutive frames limits drift.
"""

import cv2
import numpy as np

MIN_SHIFT_PIXELS = 0.3  # a smaller shift is treated as noise
KEYFRAME_SHIFT_PIXELS = 4.0  # a larger shift starts a new keyframe
GRID_POINT_COUNTS = (10, 8)  # along x and y
GRID_RANGE = (0.04, 0.96)  # the first and last grid point, as fractions of the frame's side
FLOW_WINDOW_SIZE = (15, 15)  # pixels
MAX_PYRAMID_LEVEL = 2
RANSAC_THRESHOLD_PIXELS = 0.6  # maximum reprojection error of an inlier
MIN_INLIER_FRACTION = 0.4  # of the grid points


def estimate_camera_motion(frames: np.ndarray) -> np.ndarray:
    """Return transforms (n_frames, 3, 3) from the pixel coordinates of each frame to the middle frame's.

    The camera is assumed not to have moved in a frame that cannot be registered.
    """
    gray_frames = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    # A regular grid instead of detected corners: on a plain background, most corners are on the people.
    fractions = np.meshgrid(*(np.linspace(*GRID_RANGE, count) for count in GRID_POINT_COUNTS), indexing="ij")
    points = (np.reshape(fractions, (2, -1)).T * frames.shape[2:0:-1]).astype(np.float32)
    keyframe_index, transforms = 0, [np.eye(3)]
    for index in range(1, len(frames)):
        to_keyframe = _estimate_similarity(gray_frames[keyframe_index], gray_frames[index], points)
        if to_keyframe is None:
            keyframe_index = index
            transforms.append(transforms[-1])
            continue
        shift = np.abs(points @ to_keyframe[:2, :2].T + to_keyframe[:2, 2] - points).max()
        transforms.append(
            transforms[keyframe_index] @ (to_keyframe if shift > MIN_SHIFT_PIXELS else np.eye(3))
        )
        if shift > KEYFRAME_SHIFT_PIXELS:
            keyframe_index = index
    return np.linalg.inv(transforms[len(transforms) // 2]) @ np.array(transforms)


def _estimate_similarity(keyframe: np.ndarray, frame: np.ndarray, points: np.ndarray) -> np.ndarray | None:
    """Return the 3 × 3 similarity from `frame` to `keyframe`, or None if too few `points` are inliers."""
    tracked_points, status, _ = cv2.calcOpticalFlowPyrLK(
        keyframe, frame, points, None, winSize=FLOW_WINDOW_SIZE, maxLevel=MAX_PYRAMID_LEVEL
    )
    is_tracked = status.ravel() == 1
    min_inliers = MIN_INLIER_FRACTION * len(points)
    if is_tracked.sum() < min_inliers:
        return None
    matrix, inliers = cv2.estimateAffinePartial2D(
        tracked_points[is_tracked], points[is_tracked], ransacReprojThreshold=RANSAC_THRESHOLD_PIXELS
    )
    return np.vstack([matrix, [0, 0, 1]]) if matrix is not None and inliers.sum() >= min_inliers else None
