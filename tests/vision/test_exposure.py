import numpy as np
import pytest

from qhar.data.synthetic import render_scene
from qhar.vision.exposure import TARGET_BRIGHTNESS, brighten_frames


@pytest.fixture(scope="module")
def bright_frames():
    return render_scene("lift", seconds=0.5).frames


def test_brighten_frames_returns_bright_input_unchanged(bright_frames):
    assert brighten_frames(bright_frames) is bright_frames


@pytest.mark.parametrize(("gain", "black_level"), [(0.05, 0), (0.1, 8)])
def test_brighten_frames_reaches_target_with_monotonic_curve(bright_frames, gain, black_level):
    dark = (gain * bright_frames + black_level).astype(np.uint8)
    corrected = brighten_frames(dark)
    assert corrected.mean() / 255 == pytest.approx(TARGET_BRIGHTNESS, abs=0.02)
    assert (np.diff(corrected.ravel()[dark.argsort(axis=None)].astype(int)) >= 0).all()


def test_brighten_frames_is_continuous_at_threshold(bright_frames):
    dim = (bright_frames * (59.8 / bright_frames.mean())).round().astype(np.uint8)
    assert np.abs(brighten_frames(dim).astype(int) - dim).max() <= 2


def test_brighten_frames_keeps_black_frames_black():
    assert not brighten_frames(np.zeros((2, 8, 8, 3), np.uint8)).any()
