import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from qhar.data import Clip
from qhar.data.joints import LAYOUTS
from qhar.data.video.io import read_frames
from qhar.errors import QharError
from qhar.settings import VisionSettings
from qhar.vision import pose
from qhar.vision.pipeline import track_people


@pytest.fixture
def served_directory(tmp_path, monkeypatch):
    """Serve a directory on loopback, and point the model's download URL at its file `model`."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.delenv("QHAR_MODEL_DIR", raising=False)
        monkeypatch.setenv("QHAR_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setattr(pose, "WEIGHTS_URL", f"http://127.0.0.1:{server.server_port}/model")
        monkeypatch.setattr(pose, "WEIGHTS_SHA256", hashlib.sha256(b"weights").hexdigest())
        yield tmp_path
        server.shutdown()


def test_get_weights_path_caches_download(served_directory):
    (served_directory / "model").write_bytes(b"weights")
    pose.get_weights_path()
    (served_directory / "model").unlink()
    assert pose.get_weights_path().read_bytes() == b"weights"


@pytest.mark.parametrize("content", [None, b"tampered"])
def test_get_weights_path_download_error_names_both_workarounds(served_directory, content):
    if content:
        (served_directory / "model").write_bytes(content)
    with pytest.raises(QharError, match=r"QHAR_MODEL_DIR.*--no-pose"):
        pose.get_weights_path()
    assert not list((served_directory / "cache").rglob("*.tflite"))


def test_get_weights_path_verifies_hash_of_local_file(tmp_path, monkeypatch):
    (tmp_path / pose.WEIGHTS_FILENAME).write_bytes(b"something else")
    monkeypatch.setenv("QHAR_MODEL_DIR", str(tmp_path))
    with pytest.raises(QharError, match="SHA-256"):
        pose.get_weights_path()


def test_estimate_pose_returns_nan_for_blank_frame(pose_model):
    frames = np.full((1, 100, 100, 3), 150, np.uint8)
    assert np.isnan(pose.estimate_pose(frames, np.array([[50.0, 50, 90]]), np.array([True]))).all()


def test_poses_are_anatomically_plausible_in_real_video(pose_model, data_directory):
    clip = Clip(video=data_directory / "weizmann/wave2/moshe_wave2.avi", end=2)
    (person,) = track_people(
        np.stack([frame.image for frame in read_frames(clip, rate=12.5)]), VisionSettings(pose=True)
    )
    image_points, world_points = person.poses[..., :2], person.poses[..., 2:]
    nose, hip, knee, ankle, wrist = map(
        LAYOUTS["qhar23"].joints.index, ("nose", "left_hip", "left_knee", "left_ankle", "left_wrist")
    )
    assert (image_points > person.boxes[:, None, :2] - 6).all()
    assert (image_points < person.boxes[:, None, 2:] + 6).all()
    assert (np.diff(image_points[:, [nose, hip, knee, ankle], 1], axis=1) > 0).all()
    assert np.ptp(world_points[:, wrist, 1]) > 4 * np.ptp(world_points[:, hip, 1])
    assert 1.1 < np.linalg.norm(world_points[:, nose] - world_points[:, ankle], axis=1).mean() < 1.8
