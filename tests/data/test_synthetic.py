import numpy as np
import pytest

from qhar.data import check
from qhar.data.joints import LAYOUTS
from qhar.data.skeleton.reading import read_skeleton
from qhar.data.synthetic import ACTIVITIES, OBJECT_CLASSES, make_dataset, render_scene
from qhar.data.video.io import read_frames
from qhar.errors import InputError

JOINT_NAMES = LAYOUTS["qhar23"].joints


def compute_centroids(masks):
    return np.array([np.argwhere(mask).mean(axis=0)[::-1] for mask in masks])


@pytest.mark.parametrize(("person", "activity"), list(enumerate(ACTIVITIES)))
def test_joints_masks_and_frames_are_consistent(person, activity):
    scene = render_scene(activity, person, rate=10)
    assert (scene.frames.shape, scene.joints.shape) == ((20, 180, 240, 3), (20, 23, 3))
    x, y = scene.joints_2d.round().astype(int).T
    covered = scene.person_mask | scene.object_mask
    assert covered[np.arange(20), y, x].mean() > 0.97
    assert scene.object_mask.sum(axis=(1, 2)).min() > 20
    assert not (scene.person_mask & scene.object_mask).any()

    changed = np.abs(scene.frames[0].astype(int) - scene.frames[9]).max(axis=2) > 30
    assert covered[[0, 9]].any(axis=0)[changed].mean() > 0.75

    for axis in (0, 1):
        assert np.corrcoef(scene.joints[..., axis].flat, scene.joints_2d[..., axis].flat)[0, 1] > 0.9999
    for bone in [("shoulder", "elbow"), ("elbow", "wrist"), ("hip", "knee"), ("knee", "ankle")]:
        a, b = (scene.joints[:, JOINT_NAMES.index(f"right_{name}")] for name in bone)
        assert np.ptp(np.linalg.norm(a - b, axis=1)) < 1e-4


def test_render_is_deterministic_and_varies_by_person_and_seed():
    first, repeated, *others = (
        render_scene("wave", p, seed=s, seconds=0.2) for p, s in [(0, 0), (0, 0), (1, 0), (0, 1)]
    )
    np.testing.assert_array_equal(first.frames, repeated.frames)
    assert all(np.abs(first.joints - other.joints).max() > 0.01 for other in others)


def test_carry_translates_and_wave_moves_only_right_arm():
    assert np.ptp(compute_centroids(render_scene("carry", rate=5).person_mask)[:, 0]) > 50
    is_moving = np.ptp(render_scene("wave", rate=5).joints, axis=0).max(axis=1) > 0.05  # the rest only sways
    assert list(np.array(JOINT_NAMES)[is_moving]) == ["right_elbow", "right_wrist", "right_hand"]


def test_object_classes_share_motion_and_object_follows_hand():
    scenes = [render_scene(name, 2, rate=5) for name in OBJECT_CLASSES]
    for scene in scenes:
        np.testing.assert_array_equal(scene.joints, scenes[0].joints)
        hand = scene.joints_2d[:, JOINT_NAMES.index("right_hand")]
        assert np.ptp(compute_centroids(scene.object_mask) - hand, axis=0).max() < 3 < 20 < np.ptp(hand[:, 1])
    ball, *others = (scene.object_mask for scene in scenes)
    assert all((ball & other).sum() / (ball | other).sum() < 0.75 for other in others)


def test_make_dataset_writes_rendered_clips(tmp_path):
    data = make_dataset(tmp_path, classes=["lift", "wave"], people=2, seed=3, seconds=0.5)
    assert check(data).ok
    assert (data.classes, data.subjects) == (("lift", "wave"), ("person0", "person1"))
    scene, skeleton = render_scene("wave", 1, seed=3, seconds=0.5), read_skeleton(data[3])
    assert skeleton.layout == "qhar23"
    np.testing.assert_array_equal(skeleton.joints[:, 0], scene.joints)
    assert np.abs(np.array([frame.image for frame in read_frames(data[3])], int) - scene.frames).mean() < 4


def test_make_dataset_rejects_unknown_activity_before_writing(tmp_path):
    with pytest.raises(InputError, match="choose from carry"):
        make_dataset(tmp_path, classes=["wave", "fly"])
    assert not any(tmp_path.iterdir())
