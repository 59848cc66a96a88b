import cv2
import numpy as np

from qhar.vision.camera import estimate_camera_motion


def test_estimate_camera_motion_recovers_pan_with_subpixel_error():
    noise = np.random.default_rng(0).integers(0, 256, (40, 80, 3), dtype=np.uint8)
    background = cv2.resize(noise, (400, 200), interpolation=cv2.INTER_CUBIC)
    frames = np.stack([background[index : index + 120, 3 * index : 3 * index + 160] for index in range(21)])
    for index, frame in enumerate(frames):
        frame[30:100, 5 * index : 5 * index + 25] = 0  # a moving person must not bias the estimate
    expected = np.outer(np.arange(21) - 10, [3, 1])
    np.testing.assert_allclose(estimate_camera_motion(frames)[:, :2, 2], expected, atol=0.75)


def test_estimate_camera_motion_returns_identity_for_textureless_frames():
    frames = np.full((5, 60, 80, 3), 90, np.uint8)
    np.testing.assert_array_equal(estimate_camera_motion(frames), np.tile(np.eye(3), (5, 1, 1)))
