import numpy as np
import pytest

from qhar.features.skeleton import temporal


@pytest.mark.parametrize("frame_count", [2, 7, 33, 5000])
def test_resample_frames_samples_a_ramp_at_interval_midpoints(frame_count):
    ramp = np.linspace(0, 1, frame_count)[:, None]
    np.testing.assert_allclose(temporal.resample_frames(ramp, 8)[:, 0], (np.arange(8) + 0.5) / 8)


def test_resample_frames_averages_out_high_frequency_noise():
    jitter = np.random.default_rng(0).normal(size=(8000, 1))
    assert np.abs(temporal.resample_frames(jitter, 8)).max() < 0.15


def test_progress_follows_arc_length_not_time():
    delayed, static = temporal.compute_progress(np.array([[0.0] * 10 + [1.0] * 10, [0.0] * 20]))
    assert delayed[9] < 0.15
    np.testing.assert_allclose(static, (np.arange(20) + 0.5) / 20)


def test_phase_weights_reproduce_a_gaussian_kernel_on_progress():
    step_count = 21
    weights = step_count * temporal.compute_phase_weights(np.ones((1, step_count)))[0]
    times = (np.arange(step_count) + 0.5) / step_count
    gaussian = np.exp(-0.5 * np.square((times - 0.5) / temporal.PROGRESS_BANDWIDTH))
    np.testing.assert_allclose(weights[:, step_count // 2] @ weights, gaussian, atol=1e-5)
