from dataclasses import replace

import numpy as np

from qhar.preprocessing.block_gains import fit_block_gains
from qhar.preprocessing.scene_groups import group_by_scene

LABELS, GROUPS = np.arange(96) // 8 % 3, np.arange(96) // 8


def make_block(seed, cluster_count, cluster_index, snr):
    """Return unit-variance features: a random mean for each cluster, plus Gaussian noise."""
    rng = np.random.default_rng(seed)
    values = snr * rng.normal(size=(cluster_count, 40))[cluster_index] + rng.normal(
        size=(len(cluster_index), 40)
    )
    values -= values.mean(axis=0)
    return values / values.std()


def test_informative_block_gets_a_larger_gain_than_noise():
    signal_gain, noise_gain = fit_block_gains(
        [make_block(0, 3, LABELS, 0.4), make_block(1, 3, LABELS, 0)], LABELS, GROUPS
    )
    assert signal_gain > 3 * noise_gain
    np.testing.assert_allclose(signal_gain + noise_gain, 2)


def test_group_specific_block_gets_a_low_gain_only_under_grouped_cross_validation():
    blocks = [make_block(0, 3, LABELS, 0.4), make_block(1, 12, GROUPS, 3)]
    action_gain, scenery_gain = fit_block_gains(blocks, LABELS, GROUPS)
    assert action_gain > 3 * scenery_gain
    action_gain, scenery_gain = fit_block_gains(blocks, LABELS, np.arange(96))
    assert action_gain < scenery_gain


def test_gains_are_one_if_no_group_can_be_held_out():
    assert fit_block_gains(
        [make_block(0, 3, LABELS, 1), make_block(1, 3, LABELS, 0)], LABELS, LABELS
    ).tolist() == [1, 1]


def test_clips_without_subjects_are_grouped_by_scenery(make_clip_features):
    clips = [
        replace(make_clip_features(hog=np.zeros((1, 1, 1))), scene={"scenery": row[None]})
        for row in make_block(0, 12, GROUPS, 9)
    ]
    scene_groups = group_by_scene(clips, LABELS, np.arange(96))
    np.testing.assert_array_equal(scene_groups[:, None] == scene_groups, GROUPS[:, None] == GROUPS)
    np.testing.assert_array_equal(group_by_scene(clips, LABELS, np.arange(96) % 4), np.arange(96) % 4)
