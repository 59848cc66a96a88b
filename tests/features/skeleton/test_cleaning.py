from dataclasses import replace

import numpy as np
import pytest

from qhar.data.joints import LAYOUTS
from qhar.features.descriptors.skeleton import SkeletonDescriptor
from qhar.features.skeleton.cleaning import find_active_frames, repair_glitches

BONES = np.array(LAYOUTS["kinect-v1"].bones)
ACTIONS = ["left arm", "right arm", "kick", "turn", "advance", "retreat"]
UNIT_OFFSET = np.array([0.6, 0, 0.8])


def add_idle_frames(joints, jitter=0.0, sway=0.0):
    """Pad `joints` with two idle seconds at each end, with Gaussian `jitter` and sinusoidal `sway`."""
    rng, wave = np.random.default_rng(0), np.sin(np.linspace(0, 6, 60))[:, None, None, None]
    first, last = (
        pose + sway * wave * UNIT_OFFSET + rng.normal(0, jitter, (60, *pose.shape))
        for pose in joints[[0, -1]]
    )
    return np.concatenate([first[::-1], joints, last])


def add_glitch(joints, joint_indices=slice(None), frames=slice(12, 15)):
    joints = joints.copy()
    joints[frames, ..., joint_indices, :] += UNIT_OFFSET
    return joints


@pytest.mark.parametrize("unit", [1, 1000])
@pytest.mark.parametrize("frames", [slice(0, 3), slice(12, 15), slice(20, 21), slice(27, 30)], ids=str)
@pytest.mark.parametrize(
    "joint_indices", [slice(None), [7], [4, 5, 6, 7], slice(10), slice(1, None)], ids=str
)
def test_repair_glitches_removes_a_one_meter_jump(make_action, joint_indices, frames, unit):
    expected = make_action("kick").joints[:, 0]
    error = repair_glitches(unit * add_glitch(expected, joint_indices, frames), 30, BONES) / unit - expected
    assert np.abs(error - np.median(error, axis=(0, 1))).max() < 0.15


def test_repair_glitches_removes_a_persistent_body_jump(make_action):
    expected = make_action("advance").joints[:, 0]
    repaired = repair_glitches(add_glitch(expected, frames=slice(12, None)), 30, BONES)
    np.testing.assert_allclose(repaired, expected, atol=0.01)


@pytest.mark.parametrize("action", ACTIONS)
def test_repair_glitches_preserves_fast_real_motion(make_action, action):
    fast_motion = make_action(action, frames=4).joints[[0, 0, 0, 0, 1, 2, 3, 3, 3, 3], 0]
    np.testing.assert_array_equal(repair_glitches(fast_motion, 10, BONES), fast_motion)


@pytest.mark.parametrize(("jitter", "sway"), [(0, 0), (0.01, 0.04)])
@pytest.mark.parametrize("action", ACTIONS)
def test_find_active_frames_excludes_idle_frames(make_action, action, jitter, sway):
    active = find_active_frames(add_idle_frames(make_action(action).joints, jitter, sway), 30)
    assert (active.start, active.stop) == pytest.approx((60, 90), abs=5)


def test_find_active_frames_keeps_a_static_posture_whole(make_action):
    joints = add_idle_frames(make_action("stand").joints, 0.01, 0.04)
    assert len(joints[find_active_frames(joints, 30)]) == len(joints)


@pytest.mark.parametrize(
    ("corrupt", "parameter"),
    [
        (add_idle_frames, "trim_idling"),
        (lambda joints: add_idle_frames(joints, 0.01, 0.03), "trim_idling"),
        (add_glitch, "mend_slips"),
        (lambda joints: add_glitch(joints, [7, 11, 15]), "mend_slips"),
    ],
    ids=["frozen", "swaying", "body", "joints"],
)
def test_cleaning_halves_the_feature_error_of_corrupted_clips(make_action, corrupt, parameter):
    clips = [make_action(action, seed, noise=0.003) for seed, action in enumerate(ACTIONS * 2)]
    corrupted = [replace(clip, joints=corrupt(clip.joints)) for clip in clips]

    def compute_feature_error(descriptor):
        state = descriptor.fit_skeletons(clips, 0)
        before, after = (
            np.hstack([*descriptor.transform_skeletons(each, state, 3).values()])
            for each in (clips, corrupted)
        )
        return np.linalg.norm(after - before)

    assert (
        compute_feature_error(SkeletonDescriptor())
        < compute_feature_error(SkeletonDescriptor(**{parameter: False})) / 2
    )
