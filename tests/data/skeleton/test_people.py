import numpy as np
import pytest

from qhar.data import Clip, Skeleton
from qhar.data.skeleton.reading import read_skeleton

FRAME_COUNT = 30


def make_person(x, size=1.0, speed=0.01):
    """Return six joints that move along x at constant `speed`."""
    body = size * np.random.default_rng(0).normal(0, 0.3, (6, 3)) + [x, 1, 4]
    return (body + np.arange(FRAME_COUNT)[:, None, None] * [speed, 0, 0]).astype(np.float32)


def read_tracks(*people):
    return read_skeleton(Clip(skeleton=Skeleton(np.stack(people, axis=1)))).joints


def test_tracks_are_sorted_by_prominence_regardless_of_input_order(tmp_path):
    expected = np.stack([make_person(0, 1.2), make_person(1.5), make_person(-2, 0.6, speed=0.05)], axis=1)
    rng = np.random.default_rng(0)
    np.save(tmp_path / "a.npy", [rng.permutation(frame) for frame in expected])
    np.testing.assert_array_equal(read_skeleton(Clip(skeleton=tmp_path / "a.npy")).joints, expected)


def test_moving_person_outranks_static_person_of_similar_size():
    static, moving = make_person(0, 1.05, speed=0), make_person(2)
    np.testing.assert_array_equal(read_tracks(static, moving)[:, 0], moving)


@pytest.mark.parametrize("marker", [0, np.nan])
@pytest.mark.parametrize("visible_frames", [0, 3])
def test_empty_and_short_tracks_are_dropped(marker, visible_frames):
    other = make_person(2)
    other[visible_frames:] = marker
    np.testing.assert_array_equal(read_tracks(other, make_person(0)), make_person(0)[:, None])


def test_track_continues_when_person_index_changes():
    first, second = make_person(0), make_person(0)
    first[15:] = second[:15] = 0
    np.testing.assert_array_equal(read_tracks(first, second), make_person(0)[:, None])


def test_absent_person_keeps_nearest_observed_pose():
    visitor = make_person(2)
    visitor[:8] = visitor[12:15] = visitor[25:] = np.nan
    expected = np.stack([make_person(0), make_person(2)[np.clip(np.arange(FRAME_COUNT), 8, 24)]], axis=1)
    np.testing.assert_allclose(read_tracks(visitor, make_person(0)), expected, atol=1e-5)


def test_crossing_tracks_keep_their_identities():
    near, far = make_person(-1, 1.1, speed=0.07), make_person(1, speed=-0.07) + np.float32([0, 0, 0.5])
    np.testing.assert_array_equal(read_tracks(far, near), np.stack([near, far], axis=1))
