from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load, save
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation
from sklearn.linear_model import RidgeClassifier

from qhar.data import Skeleton, load_dataset
from qhar.data.skeleton.reading import read_skeleton
from qhar.errors import InputError, QharError
from qhar.features.skeleton.vectorizer import SkeletonVectorizer

ACTIONS = ["left arm", "right arm", "kick", "turn", "advance", "retreat", "stand", "lie"]


def compute_features(vectorizer, skeletons):
    return np.hstack(list(vectorizer.transform(skeletons).values()))


def compute_relative_error(first, second):
    """Return the largest distance between matching rows, over the total standard deviation of `first`."""
    total_std = np.sqrt(first.var(axis=0).sum())
    return np.linalg.norm(first - second, axis=1).max() / total_std


def compute_accuracy(train, train_labels, test, test_labels):
    vectorizer = SkeletonVectorizer().fit(train)
    scales = [np.sqrt(block.var(axis=0).sum()) for block in vectorizer.transform(train).values()]

    def compute_scaled_features(skeletons):
        blocks = vectorizer.transform(skeletons).values()
        return np.hstack([block / scale for block, scale in zip(blocks, scales, strict=True)])

    return (
        RidgeClassifier(0.02)
        .fit(compute_scaled_features(train), train_labels)
        .score(compute_scaled_features(test), test_labels)
    )


def map_joints(skeletons, function):
    return [replace(skeleton, joints=function(skeleton.joints[:, 0])) for skeleton in skeletons]


@pytest.fixture(scope="module")
def clips(make_action):
    return [make_action(action, seed, noise=0.003) for seed, action in enumerate(ACTIONS * 3)]


@pytest.fixture(scope="module")
def vectorizer(clips):
    return SkeletonVectorizer().fit(clips)


@pytest.mark.parametrize("layout", ["kinect-v1", None])
def test_features_separate_side_direction_rotation_and_lying_for_new_subjects(make_action, layout):
    labels = ACTIONS * 6
    clips = [make_action(action, seed, 12, noise=0.01, layout=layout) for seed, action in enumerate(labels)]
    assert compute_accuracy(clips[:32], labels[:32], clips[32:], labels[32:]) == 1


def test_class_trained_on_one_arm_generalizes_to_the_other(make_action):
    labels = ["right arm", "kick", "stand", "turn"] * 3
    train = [make_action(action, seed, noise=0.003) for seed, action in enumerate(labels)]
    test = [make_action("left arm", seed, noise=0.003) for seed in range(20, 24)]
    assert compute_accuracy(train, labels, test, ["right arm"] * 4) == 1


def test_features_generalize_to_an_unseen_utkinect_subject(data_directory):
    data = load_dataset(data_directory / "utkinect")
    first, second, third = ([clip for clip in data if clip.subject == name] for name in data.subjects[:5:2])
    train, test = (
        ([read_skeleton(c) for c in part], [c.label for c in part]) for part in (first + second, third)
    )
    assert compute_accuracy(*train, *test) >= 0.9


@pytest.mark.parametrize(("unit", "origin"), [(1000, 0), (1e-9, 0), (1, 1e6)])
def test_features_are_invariant_to_unit_and_origin(vectorizer, clips, unit, origin):
    transformed = map_joints(clips, lambda joints: joints * unit + origin)
    assert (
        compute_relative_error(compute_features(vectorizer, clips), compute_features(vectorizer, transformed))
        < 1e-3
    )


def test_geometry_block_is_nearly_invariant_to_heading(vectorizer, clips):
    transformed = map_joints(clips, lambda joints: joints @ Rotation.from_euler("y", 2).as_matrix())
    expected, actual = (vectorizer.transform(each)["geometry"] for each in (clips, transformed))
    assert compute_relative_error(expected, actual) < 0.01


@pytest.mark.parametrize("layout", ["kinect-v1", None])
@pytest.mark.parametrize(
    ("dimensions", "axes"),
    [(3, np.eye(3)[[0, 2, 1]]), (3, Rotation.from_rotvec([1, 2, 3]).as_matrix()), (2, np.diag([1, -1]))],
    ids=["z up and left-handed", "tilted camera", "image rows"],
)
def test_feature_distances_are_invariant_to_dataset_axes(clips, layout, dimensions, axes):
    original = [Skeleton(clip.joints[:, 0][..., :dimensions], layout) for clip in clips]
    transformed = map_joints(original, lambda joints: joints @ axes)
    # A principal component's sign is arbitrary, so compare the distances between rows.
    expected, actual = (
        pdist(compute_features(SkeletonVectorizer().fit(each), each)) for each in (original, transformed)
    )
    np.testing.assert_allclose(actual, expected, rtol=0.01)


@pytest.mark.parametrize("frames", [24, 3000])
def test_features_are_nearly_invariant_to_frame_rate(vectorizer, make_action, frames):
    baseline, resampled = (
        [make_action(action, frames=count) for action in ACTIONS] for count in (60, frames)
    )
    assert (
        compute_relative_error(
            compute_features(vectorizer, baseline), compute_features(vectorizer, resampled)
        )
        < 0.1
    )


def test_row_is_independent_of_its_batch(vectorizer, clips):
    one_at_a_time = np.vstack([compute_features(vectorizer, [clip]) for clip in clips])
    assert compute_relative_error(compute_features(vectorizer, clips), one_at_a_time) < 1e-4


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("joints", [2, 3, 23, 200])
def test_degenerate_skeletons_give_finite_features_of_bounded_width(joints, dimensions):
    rng = np.random.default_rng(joints)
    arrays = [rng.normal(size=(frames, joints, dimensions)) for frames in (1, 2, 50)]
    arrays += [np.zeros_like(arrays[2]), arrays[2][:, [0] * joints], (100 * arrays[2]).astype(np.int16)]
    skeletons = [Skeleton(array) for array in arrays]
    for train in (skeletons, skeletons[:1], skeletons[3:4]):
        blocks = SkeletonVectorizer().fit(train).transform(skeletons)
        assert all(block.dtype == np.float32 and np.isfinite(block).all() for block in blocks.values())
        assert sum(block.shape[1] for block in blocks.values()) <= 11_000


def test_transform_of_no_clips_returns_no_rows(vectorizer, clips):
    assert compute_features(vectorizer, []).shape == (0, compute_features(vectorizer, clips[:1]).shape[1])


def test_fit_is_deterministic(vectorizer, clips):
    np.testing.assert_array_equal(
        compute_features(SkeletonVectorizer().fit(clips), clips), compute_features(vectorizer, clips)
    )


def test_state_round_trips_through_safetensors(vectorizer, clips):
    restored = SkeletonVectorizer().load_state(load(save(vectorizer.get_state())))
    np.testing.assert_array_equal(compute_features(restored, clips), compute_features(vectorizer, clips))
    assert restored.layout_ == "kinect-v1"


def test_saved_state_gives_pinned_features():
    """If this fails, models that users have saved now predict differently."""

    def make_values(*shape):
        return np.sin(np.arange(np.prod(shape), dtype=np.float32) ** 2).reshape(shape)

    state = {
        "layout": np.zeros(0, np.uint8),
        "body.axes": np.eye(2),
        "body.reference": np.array([[1.0, 0], [-0.5, 1], [-0.5, -1]]),
        "body.up": np.array([1.0, 0]),
        "body.bones": np.array([[0, 1], [0, 2]]),
        "body.bone_pairs": np.array([[0, 1]]),
        "body.joint_pairs": np.array([[1, 2]]),
        "body.mirror_indices": np.array([0, 2, 1]),
        "body.reflection": np.diag([1.0, -1]),
        "motion.frequencies": make_values(26, 2) / 4,
        "geometry.mean": make_values(18),
        "geometry.components": make_values(18, 2),
    }
    row = compute_features(
        SkeletonVectorizer(repair_glitches=False, trim_idle_frames=False).load_state(state),
        [Skeleton(make_values(5, 3, 2))],
    )[0]
    np.testing.assert_allclose(row[::6], [0.354, -0.037, 2.396, 2.664, 0.132, 0.523], atol=1e-3)


def test_load_state_rejects_a_missing_key(vectorizer):
    state = vectorizer.get_state()
    del state["body.bones"]
    with pytest.raises(InputError, match=r"body\.bones"):
        SkeletonVectorizer().load_state(state)


@pytest.mark.parametrize(
    ("skeleton", "message"),
    [
        (Skeleton(np.ones((5, 17, 3))), "17 joints in 3-D, but the training data has 20 joints in 3-D"),
        (Skeleton(np.ones((5, 20, 2))), "20 joints in 2-D, but the training data has 20 joints in 3-D"),
        (Skeleton(np.ones((5, 20, 3)), "utd-mhad"), "layout utd-mhad, but the training data has kinect-v1"),
        (Skeleton(np.ones((5, 601, 3))), "2 to 600 joints"),
        (Skeleton(np.full((5, 20, 3), np.nan)), "NaN"),
    ],
)
def test_fit_and_transform_reject_incompatible_skeletons(vectorizer, clips, skeleton, message):
    for method in (vectorizer.transform, SkeletonVectorizer().fit):
        with pytest.raises(InputError, match=message):
            method([clips[0], skeleton])


def test_fit_rejects_a_layout_with_another_joint_count():
    with pytest.raises(InputError, match="the layout coco-17 has 17"):
        SkeletonVectorizer().fit([Skeleton(np.ones((5, 20, 3)), "coco-17")])


def test_empty_fit_and_unfitted_transform_raise(clips):
    with pytest.raises(InputError, match="skeletons is empty"):
        SkeletonVectorizer().fit([])
    with pytest.raises(QharError, match="is not fitted"):
        SkeletonVectorizer().transform(clips)
