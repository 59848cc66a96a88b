import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from sklearn.metrics.pairwise import rbf_kernel

from qhar.features.skeleton import streams, temporal
from qhar.features.skeleton.aggregation import (
    PAIR_AGGREGATORS,
    PERSON_AGGREGATORS,
    InvariantAggregator,
    MotionAggregator,
    compute_moment_power,
)
from qhar.features.skeleton.body import AlignedClips, ReferenceSkeleton, standardize_clips


@pytest.fixture(scope="module")
def aligned(make_action):
    clips = standardize_clips(
        [make_action(action, noise=0.002).joints[:, 0] for action in ("kick", "turn", "left arm", "lie")]
    )
    body = ReferenceSkeleton.fit(clips, None, np.random.default_rng(0))
    return body, body.align_clips(clips)


@pytest.fixture(scope="module")
def aligned_pairs(aligned, make_action):
    pairs = [
        np.concatenate(
            [make_action(action, seed).joints[:, 0], make_action("stand", seed + 9).joints[:, 0]], axis=1
        )
        for seed, action in enumerate(("kick", "advance", "left arm"))
    ]
    return aligned[0], aligned[0].align_clips(standardize_clips(pairs))


def test_moment_power_matches_scipy():
    series = np.random.default_rng(0).normal(size=(9, 5))
    expected = fractional_matrix_power(series.T @ series / 9, 0.25)
    np.testing.assert_allclose(
        compute_moment_power(series[None], 0.25, regularization=1e-9)[0], expected, atol=1e-6
    )


def test_motion_features_approximate_a_gaussian_kernel_between_steps(aligned):
    body, clips = aligned
    rows = MotionAggregator.fit(body, clips, np.random.default_rng(0)).transform(body, clips)
    steps = np.concatenate(
        streams.compute_streams(MotionAggregator.STREAM_WEIGHTS, *aligned)
        * streams.compute_stream_scales(MotionAggregator.STREAM_WEIGHTS, *aligned)
    )
    kernel = rbf_kernel(steps, gamma=0.5).reshape(4, temporal.STEP_COUNT, 4, temporal.STEP_COUNT)
    weights = temporal.compute_phase_weights(clips.speed)
    np.testing.assert_allclose(
        rows @ rows.T, np.einsum("apt,atbu,bpu->ab", weights, kernel, weights), atol=0.03
    )


@pytest.mark.parametrize("stream", streams.STREAMS)
def test_every_stream_affects_an_aggregator(aligned, aligned_pairs, stream, monkeypatch):
    aggregator_class = next(
        aggregator_class
        for aggregator_class in (PERSON_AGGREGATORS | PAIR_AGGREGATORS).values()
        if stream in aggregator_class.STREAM_WEIGHTS
    )
    inputs = aligned_pairs if aggregator_class in PAIR_AGGREGATORS.values() else aligned
    aggregator = aggregator_class.fit(*inputs, np.random.default_rng(0))
    before = aggregator.transform(*inputs)
    original = streams.STREAMS[stream]
    monkeypatch.setitem(streams.STREAMS, stream, lambda *args: original(*args)[::-1])
    assert np.linalg.norm(aggregator.transform(*inputs) - before) > 0.05 * np.linalg.norm(before)


@pytest.mark.parametrize("stream", InvariantAggregator.STREAM_WEIGHTS)
def test_invariant_streams_ignore_heading(aligned, stream):
    body, clips = aligned
    rotation = Rotation.from_euler("x", 2).as_matrix()
    rotated = AlignedClips(*(array @ rotation for array in clips))
    np.testing.assert_allclose(
        *(streams.compute_streams([stream], body, each) for each in (clips, rotated)), atol=1e-3
    )


def test_contact_is_the_log_distance_to_the_nearest_partner_joint(aligned_pairs):
    nearest = cdist(*np.split(aligned_pairs[1].poses[0, 0], 2)).min(axis=1)
    np.testing.assert_allclose(
        np.exp(streams.compute_streams(["contact"], *aligned_pairs)[0, 0]),
        nearest + streams.CONTACT_DISTANCE,
        rtol=1e-4,
    )
