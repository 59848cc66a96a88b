import pickle
from contextlib import suppress

import numpy as np
import pytest

from qhar.data import Clip
from qhar.data.joints import convert_blazepose_joints
from qhar.data.skeleton.reading import interpolate_missing_joints, read_skeleton
from qhar.errors import InputError


def make_linear_motion(n_frames=12, n_joints=5, n_axes=3, seed=0):
    """Return joints at constant velocity, which linear interpolation recovers exactly."""
    start, velocity = np.random.default_rng(seed).uniform(1, 2, (2, n_joints, n_axes))
    return start + velocity * np.arange(n_frames)[:, None, None]


@pytest.fixture
def save_skeleton(tmp_path):
    def save_npy_clip(joints, **fields):
        np.save(tmp_path / "a.npy", joints)
        return Clip(skeleton=tmp_path / "a.npy", **fields)

    return save_npy_clip


def test_blazepose_conversion_matches_published_indices(save_skeleton):
    indices = np.broadcast_to(np.arange(33.0)[:, None], (4, 33, 2)) + 1
    expected = [0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, (17 + 19) / 2, (18 + 20) / 2, *range(23, 33)]
    assert list(convert_blazepose_joints(indices)[0, :, 0] - 1) == expected
    skeleton = read_skeleton(save_skeleton(indices, skeleton_layout="blazepose-33"))
    assert (skeleton.layout, skeleton.joints[:, 0].shape) == ("qhar23", (4, 23, 2))


def test_read_skeleton_infers_no_layout_and_rejects_wrong_joint_count(save_skeleton):
    assert read_skeleton(save_skeleton(make_linear_motion(n_joints=17))).layout is None
    with pytest.raises(InputError, match="17 joints, but the layout kinect-v1 has 20"):
        read_skeleton(save_skeleton(make_linear_motion(n_joints=17), skeleton_layout="kinect-v1"))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("marker", [0, np.nan, np.inf, 3e38])
def test_read_skeleton_interpolates_missing_joints_and_frames(save_skeleton, marker, seed):
    expected, rng = make_linear_motion(n_axes=2 + seed % 2, seed=seed), np.random.default_rng(seed)
    joints = expected.copy()
    joints[1:-1][rng.random((10, 5)) < 0.4] = marker
    joints[4:6] = marker
    np.testing.assert_allclose(read_skeleton(save_skeleton(joints)).joints[:, 0], expected, rtol=1e-5)


def test_interpolation_repeats_edge_values_and_copies_input():
    joints = make_linear_motion().astype(np.float32)
    joints[:2] = joints[-1] = np.nan
    np.testing.assert_array_equal(interpolate_missing_joints(joints), joints[[2, 2, *range(2, 11), 10]])
    assert np.isnan(joints[0]).all()


def test_read_skeleton_trims_leading_and_trailing_empty_frames(save_skeleton):
    padded = np.pad(make_linear_motion(), [(3, 40), (0, 0), (0, 0)])
    np.testing.assert_allclose(
        read_skeleton(save_skeleton(padded)).joints[:, 0], make_linear_motion(), rtol=1e-6
    )


def test_interpolation_keeps_root_at_origin_and_fills_unobserved_joint_with_centroid():
    centered = np.random.default_rng(0).normal(size=(6, 8, 3)).astype(np.float32)
    centered[:, 0] = 0
    np.testing.assert_array_equal(interpolate_missing_joints(centered), centered)
    pixels = 100 * make_linear_motion(n_axes=2)
    pixels[:, 0] = 0
    np.testing.assert_allclose(
        interpolate_missing_joints(pixels)[:, 0], pixels[:, 1:].mean(axis=1), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("joints", "reason"),
    [
        (np.zeros((9, 20, 3)), "no usable frame"),
        (np.full((9, 20, 3), np.nan), "no usable frame"),
        (np.ones((0, 20, 3)), "empty"),
        (np.ones((9, 60)), r"shape \(9, 60\)"),
        (np.ones((9, 3, 20)), r"shape \(9, 3, 20\)"),
        (np.ones((3, 300, 25, 2)), "300 people"),
        (np.zeros((9, 2, 20, 3)), "no usable frame"),
        (np.ones((2, 300, 3)), "limit is 256"),
        (np.full((2, 2, 2), "a"), "not real numbers"),
    ],
)
def test_read_skeleton_rejects_invalid_array(save_skeleton, joints, reason):
    with pytest.raises(InputError, match=reason):
        read_skeleton(save_skeleton(joints))


def test_read_skeleton_accepts_any_numeric_dtype(save_skeleton):
    for dtype in (np.uint16, np.float16, ">f8"):
        joints = np.asfortranarray((10 * make_linear_motion(n_frames=1, n_axes=2)).round().astype(dtype))
        np.testing.assert_array_equal(read_skeleton(save_skeleton(joints)).joints[:, 0], joints)


class FailsWhenUnpickled:
    def __reduce__(self):
        return pytest.fail, ("the file's code ran",)


def test_read_skeleton_never_loads_pickle(save_skeleton):
    clip = save_skeleton(np.array([FailsWhenUnpickled()], dtype=object))
    with pytest.raises(InputError, match="pickled"):
        read_skeleton(clip)
    clip.path.write_bytes(pickle.dumps(FailsWhenUnpickled()))
    with pytest.raises(InputError, match="not a NumPy"):
        read_skeleton(clip)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::SyntaxWarning")
def test_truncated_or_corrupt_npy_raises_input_error(save_skeleton):
    clip, rng = save_skeleton(make_linear_motion()), np.random.default_rng(0)
    original = np.fromfile(clip.path, np.uint8)
    for length in (0, 5, 60, 128, 700):
        original[:length].tofile(clip.path)
        with pytest.raises(InputError, match="truncated"):
            read_skeleton(clip)
    for _ in range(300):
        data = original.copy()
        data[rng.integers(80, size=2)] = rng.integers(32, 127, size=2)
        data.tofile(clip.path)
        with suppress(InputError):
            assert np.isfinite(read_skeleton(clip).joints[:, 0]).all()


def test_time_range_uses_default_rate_or_video_duration(save_skeleton, encode_video):
    joints, video = make_linear_motion(60).astype(np.float32), encode_video("a.mp4", 30, rate=5)
    np.testing.assert_array_equal(
        read_skeleton(save_skeleton(joints, start=0.5, end=1)).joints[:, 0], joints[15:30]
    )
    np.testing.assert_array_equal(
        read_skeleton(save_skeleton(joints, video=video, start=4)).joints[:, 0], joints[40:]
    )
    already_cut = save_skeleton(joints[:10], video=video, start=2, end=4)
    np.testing.assert_array_equal(read_skeleton(already_cut).joints[:, 0], joints[:10])
    with pytest.raises(InputError, match="no frame in that range"):
        read_skeleton(save_skeleton(joints, start=3))
