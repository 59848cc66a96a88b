import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from qhar.data import Clip, Skeleton, as_clips, check, compute_fingerprint, load_dataset
from qhar.data.skeleton.reading import read_skeleton
from qhar.data.video.io import probe_video, read_frames
from qhar.errors import InputError


def make_joints(n_frames=20, n_joints=17, n_axes=2, seed=0):
    """Return joints in the unit square or cube, at constant velocity plus tracker jitter."""
    rng = np.random.default_rng(seed)
    start, velocity = rng.uniform(0.2, 0.6, (2, n_joints, n_axes))
    jitter = rng.normal(0, 1e-4, (n_frames, n_joints, n_axes))
    return (start + velocity * np.linspace(0, 0.3, n_frames)[:, None, None] + jitter).astype(np.float32)


def append_confidence(joints):
    scores = np.random.default_rng(0).uniform(0.5, 1, (*joints.shape[:-1], 1))
    return np.concatenate([joints, scores], axis=-1, dtype=np.float32)


@pytest.fixture
def read_array(tmp_path):
    def save_and_read(joints, **options):
        np.save(tmp_path / "a.npy", joints)
        return read_skeleton(*as_clips(tmp_path / "a.npy", **options))

    return save_and_read


def write_openpose(directory, poses, name="take"):
    directory.mkdir(parents=True, exist_ok=True)
    for frame, people in enumerate(poses):
        detections = [
            {"person_id": [-1], "pose_keypoints_2d": append_confidence(person).ravel().tolist()}
            for person in people
        ]
        (directory / f"{name}_{frame:012}_keypoints.json").write_text(
            json.dumps({"version": 1.3, "people": detections})
        )
    return directory


def write_coco(file, poses, name="{}.jpg".format):
    file.parent.mkdir(parents=True, exist_ok=True)
    detections = [
        {
            "image_id": name(frame),
            "category_id": 1,
            "keypoints": append_confidence(person).ravel().tolist(),
            "score": 2.5,
        }
        for frame, people in enumerate(poses)
        for person in people
    ]
    file.write_text(json.dumps(detections[::-1]))
    return file


@pytest.mark.parametrize("scale", [1, 640])
@pytest.mark.parametrize("occluded", [False, True])
def test_confidence_column_is_dropped_and_masks_occluded_joints(read_array, scale, occluded):
    coordinates, array = scale * make_joints(), append_confidence(scale * make_joints())
    if occluded:
        array[5:9, 3], coordinates[5:9, 3] = (0, 0, 0.1), np.nan
        array[12, 4], coordinates[12, 4] = (scale, scale, 0.02), np.nan
    expected = read_array(coordinates).joints
    np.testing.assert_array_equal(read_array(array).joints, expected)
    np.testing.assert_array_equal(read_skeleton(*as_clips(array)).joints, expected)


@pytest.mark.parametrize(
    "transform",
    [
        lambda joints: joints,
        lambda joints: joints + np.float32([0, 0, 2.5]),
        lambda joints: joints + np.float32([-0.5, 0, 0.4]),
        lambda joints: 1000 * joints,
        lambda joints: joints - joints[:, :1],
        lambda joints: joints - joints[:, :1] * np.float32([1, 1, 0]),
        lambda joints: joints * np.float32([640, 480, 0]),
    ],
    ids=["unit cube", "metres", "close up", "millimetres", "centred", "centred with height", "flat"],
)
def test_depth_column_is_inferred_and_kept(read_array, transform):
    joints = transform(make_joints(n_axes=3))
    np.testing.assert_allclose(read_array(joints).joints[:, 0], joints)


@pytest.mark.parametrize(
    "joints", [make_joints(n_axes=3) + np.float32([0, 0, 0.4]), make_joints(n_axes=3) * [640, 480, 5]]
)
def test_ambiguous_third_column_requires_declaration(read_array, joints):
    with pytest.raises(InputError, match="depth or confidence; pass --skeleton-layout xyz or xyc"):
        read_array(joints)
    assert read_array(joints, skeleton_layout="xyz").joints.shape[-1] == 3
    declared = read_array(joints, skeleton_layout="coco-17:xyc")
    assert (declared.joints.shape[-1], declared.layout) == (2, "coco-17")


def test_mediapipe_visibility_column_is_dropped(read_array):
    joints = make_joints(n_joints=33, n_axes=3) - np.float32([0, 0, 0.5])
    np.testing.assert_array_equal(read_array(append_confidence(joints)).joints[:, 0], joints)
    assert read_array(append_confidence(joints), skeleton_layout="blazepose-33").joints.shape == (
        20,
        1,
        23,
        3,
    )
    assert read_skeleton(Clip(skeleton=Skeleton(append_confidence(joints)))).joints.shape == (20, 1, 33, 3)
    with pytest.raises(InputError, match="not a confidence"):
        read_array(-append_confidence(joints))


@pytest.mark.parametrize("columns", [2, 3])
def test_yolo_zero_padded_people_are_dropped(read_array, columns):
    people = np.stack([640 * make_joints(), 300 * make_joints(seed=1) + 700], axis=1)
    padded = np.pad(append_confidence(people), [(0, 0), (0, 2), (0, 0), (0, 0)])
    np.testing.assert_array_equal(read_array(padded[..., :columns]).joints, people)


@pytest.mark.parametrize(
    ("write", "n_joints", "layout"),
    [
        (write_openpose, 25, "openpose-25"),
        (write_openpose, 18, "openpose-18"),
        (write_coco, 17, "coco-17"),
        (lambda file, poses: write_coco(file, poses, int), 26, None),
    ],
)
def test_json_poses_preserve_layout_people_and_timing(tmp_path, write, n_joints, layout):
    people = np.stack(
        [640 * make_joints(n_joints=n_joints), 300 * make_joints(n_joints=n_joints, seed=1) + 700], axis=1
    )
    poses = [[] if frame in (8, 9) else person[:: (-1) ** frame] for frame, person in enumerate(people)]
    (clip,) = as_clips(write(tmp_path / ("take" if write is write_openpose else "a.json"), poses), fps=10)
    skeleton = read_skeleton(clip)
    assert (skeleton.layout, skeleton.rate) == (layout, 10)
    np.testing.assert_allclose(skeleton.joints, people, atol=0.5)
    np.testing.assert_allclose(read_skeleton(replace(clip, start=1.2, end=1.5)).joints, people[12:15])


def test_readers_find_pose_json_and_ignore_other_json(create_files):
    root, poses = (
        create_files("a/x.mp4", "a/y.mp4", "a/y.json", "a/z.mp4", "b/w/w_0_rendered.png"),
        make_joints()[:3, None],
    )
    write_coco(root / "a/x.json", poses)
    write_openpose(root / "a/z", poses)
    write_openpose(root / "b/w", poses)
    for name in ("u", "v"):
        write_openpose(root / "c", poses, name)
    actual = [(clip.label, *(path.name for path in clip.files)) for clip in load_dataset(root)]
    first = [("c", f"{name}_000000000000_keypoints.json") for name in "uv"]
    assert actual == [("a", "x.mp4", "x.json"), ("a", "y.mp4"), ("a", "z.mp4", "z"), ("b", "w"), *first]
    assert [len(read_skeleton(clip).joints) for clip in as_clips(root / "c")] == [3, 3]
    (root / "m.csv").write_text("path,skeleton\na/x.mp4,a/z\na/x.json,\n")
    assert [clip.skeleton_format for clip in as_clips(root / "m.csv")] == ["openpose", "coco"]


def test_short_pose_file_stays_aligned_with_video(tmp_path, encode_video):
    joints = 640 * make_joints()
    encode_video("a.mp4", 40, rate=10)
    write_coco(tmp_path / "a.json", joints[:, None])
    skeleton = read_skeleton(replace(*as_clips(tmp_path), start=1, end=1.5))
    assert skeleton.rate == 10
    np.testing.assert_array_equal(skeleton.joints[:, 0], joints[10:15])


def test_changed_openpose_frame_invalidates_caches(tmp_path):
    (clip,) = as_clips(write_openpose(tmp_path, 640 * make_joints()[:, None]))
    before = compute_fingerprint(clip), read_skeleton(clip).joints.shape
    max(tmp_path.iterdir()).write_text('{"people": []}')
    assert compute_fingerprint(clip) != before[0]
    assert len(read_skeleton(clip).joints) == before[1][0] - 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"image_id": 1, "keypoints": [1, 2', "truncated"),
        ("[" * 100_000, "not JSON"),
        ('{"annotations": []}', "not a list of results"),
        ("[]", "no pose"),
        ('[{"image_id": 1, "keypoints": [1, 2]}]', "not x, y and confidence"),
        ('[{"image_id": 1, "keypoints": [1, 2, 1]}, {"image_id": 2, "keypoints": []}]', "number of joints"),
        ('[{"image_id": 99999999999, "keypoints": [1, 2, 1]}]', "frame numbers reach"),
    ],
    ids=range(7),
)
def test_read_coco_rejects_invalid_results(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_skeleton(*as_clips(tmp_path / "a.json"))


def test_real_openpose_and_alphapose_output_is_read(data_directory):
    kick, stills = (
        read_skeleton(*as_clips(data_directory / "formats" / tool)) for tool in ("openpose", "alphapose")
    )
    assert (kick.layout, kick.joints.shape) == ("openpose-25", (61, 1, 25, 2))
    np.testing.assert_allclose(kick.joints[30, 0, 0], [513.966, 875.372])
    assert (stills.layout, stills.joints.shape[0], stills.joints.shape[2:]) == ("coco-17", 6, (17, 2))


def write_frames(directory, **sequences):
    directory.mkdir(parents=True)
    for name, gray in sequences.items():
        for index in range(1, 11):
            cv2.imwrite(directory / f"{name}_{index:05}.png", np.full((8, 8), gray + index, np.uint8))
    return directory


def test_frame_rate_precedence_is_manifest_then_option_then_default(tmp_path, encode_video):
    joints = make_joints(120)
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", joints)
    write_frames(tmp_path / "f", img=0)
    encode_video("v.mp4")
    rows = "a.npy,x,120,0.5\nf,x,10,0.5\nb.npy,y,,\nv.mp4,y,variable,\n"
    (tmp_path / "manifest.csv").write_text(f"path,label,FPS,start\n{rows}")
    fast, slow, *_ = data = load_dataset(tmp_path)
    assert (read_skeleton(fast).rate, probe_video(slow.video, slow.fps)) == (120, (1, 10))
    np.testing.assert_array_equal(read_skeleton(fast).joints[:, 0], joints[60:])
    assert [(frame.time, frame.image.max()) for frame in read_frames(slow)][::4] == [(0.5, 6), (0.9, 10)]
    assert [clip.uses_default_frame_rate for clip in data] == [False, False, True, False]
    assert "assume 30 frames per second for 1 of the clips" in check(data).notes[-1]
    assert [clip.fps for clip in load_dataset(tmp_path, fps=15)] == [120, 10, 15, None]
    assert compute_fingerprint(slow) != compute_fingerprint(replace(slow, fps=None))
    assert read_skeleton(*as_clips([joints], fps=120)).rate == 120
    with pytest.raises(InputError, match=r"fps must be in \(0, 10,000\]; got 0"):
        load_dataset(tmp_path, fps=0)


def test_frame_directory_ignores_optical_flow_and_rejects_second_sequence(tmp_path):
    clip = Clip(write_frames(tmp_path / "a", img=0, flow_x=100, flow_y=200))
    assert [frame.image.max() for frame in read_frames(clip)] == list(range(1, 11))
    with pytest.raises(InputError, match=r"two image sequences, depth_#\.png and rgb_#\.png"):
        next(read_frames(Clip(write_frames(tmp_path / "b", rgb=0, depth=100))))
