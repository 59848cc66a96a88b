"""Pose estimation for a tracked person, by Google's BlazePose landmark model run in OpenCV's DNN module.

The model predicts 33 body landmarks and 6 auxiliary ones. `convert_blazepose_joints` reduces the 33 to qhar's
23 joints, by omitting the mouth, eye corners and thumbs, and merging each hand's other two points. A crop
window is the square around the person that tracking has already found.
"""

import os
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from qhar.data.joints import convert_blazepose_joints
from qhar.errors import QharError
from qhar.files import get_cache_directory

WEIGHTS_FILENAME = "pose_landmark_full.tflite"
WEIGHTS_URL = (
    f"https://storage.googleapis.com/mediapipe-assets/{WEIGHTS_FILENAME}?generation=1661875894245786"
)
WEIGHTS_SHA256 = "e9a5c5cb17f736fafd4c2ec1da3b3d331d6edbe8a0d32395855aeb2cdfd64b9f"
INPUT_SIZE = 256  # pixels
MAX_ROI_DRIFT = 0.15  # distance from the crop window's centre, as a fraction of its side
HIP_OFFSET = 0.05  # of the hips below the crop window's centre, as a fraction of its side


def get_weights_path() -> Path:
    """Return the path of the verified model file: in `QHAR_MODEL_DIR`, or else downloaded to the cache.

    Raises:
        QharError: If the file's SHA-256 is wrong, or the download fails.
    """
    import pooch

    directory = os.environ.get("QHAR_MODEL_DIR")
    if directory and (path := Path(directory) / WEIGHTS_FILENAME).is_file():
        if (actual := pooch.file_hash(str(path))) != WEIGHTS_SHA256:
            raise QharError(
                f"{path} is corrupt or is another version: expected SHA-256 {WEIGHTS_SHA256};"
                f" got {actual}. Replace the file, or delete it to download the model."
            )
        return path
    try:
        return Path(
            pooch.retrieve(
                WEIGHTS_URL, f"sha256:{WEIGHTS_SHA256}", WEIGHTS_FILENAME, get_cache_directory() / "models"
            )
        )
    except (OSError, ValueError) as error:
        raise QharError(
            f"The pose model could not be downloaded from {WEIGHTS_URL} ({type(error).__name__}). To work"
            f" offline, extract {WEIGHTS_FILENAME} from the wheel that `pip download --no-deps"
            " --python-version 3.12 --only-binary :all: mediapipe==0.10.21` saves, and set QHAR_MODEL_DIR to"
            " its directory. To disable pose estimation, pass --no-pose (pose=False in Python)."
        ) from error


def estimate_pose(frames: np.ndarray, windows: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Estimate one person's joints in each frame.

    Args:
        frames: uint8 RGB of shape (n_frames, height, width, 3).
        windows: The person's crop windows (centre x, centre y, side) in pixels, of shape (n_frames, 3).
        present: Which frames to process, bool of shape (n_frames,).

    Returns:
        float32 of shape (n_frames, 23, 5): x and y in the frame's pixels, then x, y and z in metres from the
        hips. Frames without a pose are NaN.
    """
    poses = np.full((len(frames), 23, 5), np.nan, np.float32)
    landmarks = None
    for index in np.flatnonzero(present):
        x, y, side = windows[index]
        # Landmarks 33 and 34 of the previous frame predict the region of interest (ROI). It rotates with the
        # body, but can drift to a neighbour, so it is used only while it stays close to the crop window.
        if landmarks is not None and np.hypot(*(landmarks[33, :2] - (x, y))) < MAX_ROI_DRIFT * side:
            center, up = landmarks[33, :2], landmarks[34, :2] - landmarks[33, :2]
        else:
            center, up = np.array([x, y + HIP_OFFSET * side]), np.array([0, -1])
        landmarks = _predict_landmarks(frames[index], center, up / np.hypot(*up), side)
        if landmarks is not None:
            poses[index] = convert_blazepose_joints(landmarks[:33])
    return poses


def _predict_landmarks(
    frame: np.ndarray, center: np.ndarray, up: np.ndarray, side: float
) -> np.ndarray | None:
    """Run the model on the square with this `center` and `side`, rotated so that unit vector `up` points up.

    Returns:
        Landmarks of shape (39, 5), with the columns of `estimate_pose`, or None if no person is detected.
    """
    rotation = np.array([[-up[1], -up[0]], [up[0], -up[1]]])
    linear = rotation * side / INPUT_SIZE
    offset = center - linear @ (INPUT_SIZE / 2, INPUT_SIZE / 2)
    image = cv2.warpAffine(
        frame,
        np.c_[linear, offset],
        (INPUT_SIZE, INPUT_SIZE),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    network = _load_network()
    network.setInput(cv2.dnn.blobFromImage(image, 1 / 255))
    image_points, presence_score, world_points = network.forward(["Identity", "Identity_1", "Identity_4"])
    if presence_score.item() < 0.5:
        return None
    image_points, world_points = image_points.reshape(39, 5), world_points.reshape(39, 3)
    return np.c_[
        image_points[:, :2] @ linear.T + offset, world_points[:, :2] @ rotation.T, world_points[:, 2]
    ]


@cache
def _load_network() -> Any:
    return cv2.dnn.readNetFromTFLite(str(get_weights_path()))
