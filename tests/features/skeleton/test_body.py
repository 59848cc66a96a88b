import numpy as np
import pytest

from qhar.data.joints import LAYOUTS
from qhar.features.skeleton.body import ReferenceSkeleton, standardize_clips


@pytest.fixture(params=[LAYOUTS["kinect-v1"], None], ids=["known layout", "unknown layout"])
def body(request, make_action):
    actions = ["left arm", "right arm", "stand"]
    clips = standardize_clips(
        [make_action(action, seed).joints[:, 0] for action in actions for seed in range(3)]
    )
    return ReferenceSkeleton.fit(clips, request.param, np.random.default_rng(0))


def test_mirror_clips_exchanges_left_and_right_arms(body, make_action):
    left, right = (
        body.align_clips(standardize_clips([make_action(arm).joints[:, 0]]))
        for arm in ("left arm", "right arm")
    )
    assert np.abs(left.poses - right.poses).max() > 0.5
    mirrored = body.mirror_clips(left)
    np.testing.assert_allclose(mirrored.poses, right.poses, atol=1e-3)
    np.testing.assert_allclose(mirrored.velocity, right.velocity, atol=1e-3)


def test_align_clips_preserves_the_angle_between_lying_and_standing(body, make_action):
    standing, lying = body.align_clips(
        standardize_clips([make_action("stand").joints[:, 0], make_action("lie").joints[:, 0]])
    ).up
    assert np.degrees(np.arccos(standing @ lying)) == pytest.approx(90, abs=5)
