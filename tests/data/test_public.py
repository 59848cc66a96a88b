import time
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from qhar.data import is_multi_label, list_targets, load_dataset
from qhar.data.skeleton.reading import read_skeleton
from qhar.errors import InputError, QharWarning

JOINTS = np.random.default_rng(0).uniform(1, 2, (6, 20, 3)).astype(np.float32)


def load_detected(root, format):
    data = load_dataset(root)
    assert data.format == format
    assert data == load_dataset(root, format=format)
    return data


def summarize_clips(data):
    return [(clip.label, clip.subject, clip.split) for clip in data]


@pytest.mark.parametrize(
    ("directory", "counts", "n_folds", "n_tested"),
    [
        ("weizmann", (90, 10, 9, 0), 9, 90),
        ("ut_interaction", (60, 6, 10, 0), 10, 60),
        ("utkinect", (199, 10, 10, 1), 1, 99),
        ("msr_action3d", (566, 20, 10, 1), 1, 275),
        ("utd_mhad", (861, 27, 8, 0), 1, 430),
    ],
)
def test_real_dataset_is_detected_with_standard_protocol(
    data_directory, directory, counts, n_folds, n_tested
):
    data = load_dataset(data_directory / directory)
    assert data.format == directory.replace("_", "-")
    assert (len(data), len(data.classes), len(data.subjects), len(data.skipped)) == counts
    folds = data.folds()
    assert (len(folds), sum(len(fold.test) for fold in folds)) == (n_folds, n_tested)


def test_real_kth_index_gives_2391_ranges(data_directory, create_files):
    index = (data_directory / "kth/00sequences.txt").read_text()
    videos = [line.split()[0] for line in index.splitlines() if "\tframes" in line]
    root = create_files(*(f"{name.split('_')[1]}/{name}_uncomp.avi" for name in videos))
    (root / "00sequences.txt").write_text(index)
    data = load_detected(root, "kth")
    assert (len(data), list(data.skipped)) == (2391, ["person13_handclapping_d3"])
    assert [len(data.select_split(split).subjects) for split in ("train", "val", "test")] == [8, 8, 9]


def test_weizmann_accepts_numbered_repeats_and_skips_misnamed_file(create_files):
    root = create_files("run/lena_run1.avi", "run/lena_run2.avi", "wave1/ido_wave1.avi", "run/mine.mp4")
    with pytest.warns(QharWarning, match=r"skips 1 .*mine\.mp4"):
        data = load_detected(root, "weizmann")
    assert summarize_clips(data) == [("run", "lena", None), ("run", "lena", None), ("wave1", "ido", None)]
    assert list(data.skipped) == [str(root / "run/mine.mp4")]


def test_user_directories_are_not_detected_as_public_dataset(create_files):
    root = create_files(
        "run/ana_run.avi", "run/2.avi", "Walk/001/a.avi", "Walk/002/a.avi", "Kicking/001/b.avi"
    )
    data = load_dataset(root)
    assert (data.format, len(data)) == ("folders", 5)


def test_ut_interaction_loads_both_sets_or_one(create_files):
    root = create_files("segmented_set1/0_1_4.avi", "segmented_set2/7_11_0.avi")
    assert summarize_clips(load_detected(root, "ut-interaction")) == [
        ("punch", "1", None),
        ("shake hands", "11", None),
    ]
    assert len(load_detected(root / "segmented_set1", "ut-interaction")) == 1


def test_kth_ranges_are_one_based_and_inclusive(create_files):
    root = create_files("boxing/person02_boxing_d1_uncomp.avi", "walking/person11_walking_d2_uncomp.avi")
    (root / "00sequences.txt").write_text(
        "Training: person11, 12\nTest: person22, 02\n\nperson02_boxing_d1\t\tframes\t1-25, 51-100\n"
        "person11_walking_d1\t*missing*\nperson11_walking_d2\tframes\t26-50\nperson12_boxing_d1\tframes\t1-9\n"
    )
    data = load_detected(root, "kth")
    assert [(c.start, c.end, c.split) for c in data] == [(0, 1, "test"), (2, 4, "test"), (1, 2, "train")]
    assert list(data.skipped.values())[1] == "this copy lacks 1 of the videos that it lists"


def test_utkinect_ranges_are_resampled_and_each_file_is_parsed_once(tmp_path, monkeypatch):
    numbers = np.array([10, 12, 12, 14, 20, 22, 24, 26, 28, 30])
    (tmp_path / "joints").mkdir()
    np.savetxt(tmp_path / "joints/joints_s01_e01.txt", np.repeat(numbers[:, None], 61, axis=1))
    (tmp_path / "actionLabel.txt").write_text("s01_e01\npush: 26 30 \nwalk: 10 22\ncarry:  NaN NaN\n")
    time.sleep(0.05)
    parsed, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: parsed.append(path) or read_bytes(path))
    data = load_detected(tmp_path, "utkinect")
    np.testing.assert_allclose(read_skeleton(data[0]).joints[:, 0][:, 0, 0], [26, 28, 30], rtol=1e-6)
    np.testing.assert_allclose(read_skeleton(data[1]).joints[:, 0][:, 0, 0], range(10, 23, 2), rtol=1e-6)
    assert (data.labels, len(data.skipped), len(parsed)) == (["push", "walk"], 1, 1)


def test_msr_action3d_skips_empty_clip_but_keeps_corrupt_file(tmp_path):
    rows = np.pad(JOINTS.reshape(-1, 3), [(0, 0), (0, 1)], constant_values=1)
    for name, table in {"a01_s01_e01": rows, "a02_s02_e01": rows[:-3], "a13_s09_e02": 0 * rows}.items():
        np.savetxt(tmp_path / f"{name}_skeleton3D.txt", table)
    data = load_detected(tmp_path, "msr-action3d")
    assert summarize_clips(data) == [("high arm wave", "1", "train"), ("horizontal arm wave", "2", "test")]
    assert list(data.skipped) == [str(tmp_path / "a13_s09_e02_skeleton3D.txt")]
    np.testing.assert_array_equal(read_skeleton(data[0]).joints[:, 0], JOINTS)
    with pytest.raises(InputError, match="cannot be read as msr-action3d"):
        read_skeleton(data[1])


def test_utd_mhad_attaches_videos_only_if_all_exist(create_files):
    root = create_files("Skeleton/a27_s2_t1_skeleton.mat", "RGB/a1_s1_t1_color.avi")
    savemat(root / "Skeleton/a1_s1_t1_skeleton.mat", {"d_skel": JOINTS.transpose(1, 2, 0)})
    data = load_detected(root, "utd-mhad")
    assert summarize_clips(data) == [("swipe left", "1", "train"), ("squat", "2", "test")]
    np.testing.assert_array_equal(read_skeleton(data[0]).joints[:, 0], JOINTS)
    with pytest.raises(InputError, match="not a MATLAB file"):
        read_skeleton(data[1])
    assert data[0].video is None
    assert (
        load_detected(create_files("RGB/a27_s2_t1_color.avi"), "utd-mhad")[0].video
        == root / "RGB/a1_s1_t1_color.avi"
    )


def test_sysu_trains_on_alternate_subjects(create_files):
    clip_directories = [
        f"3DvideoNorm/{person}/video{action}" for person in ("Ao", "Bai") for action in (2, 12)
    ]
    root = create_files(
        *(f"{clip_directory}/rgb/1.jpg" for clip_directory in clip_directories),
        "3DvideoNorm/matlabcode/show.m",
    )
    for clip_directory in clip_directories:
        savemat(root / clip_directory / "sklWorld.mat", {"SW": JOINTS.transpose(1, 2, 0)})
    data = load_detected(root, "sysu")
    assert summarize_clips(data)[1:3] == [("sweeping", "Ao", "train"), ("pouring", "Bai", "test")]
    assert data == load_detected(root / "3DvideoNorm", "sysu")
    assert data[0].video == root / clip_directories[0] / "rgb"
    np.testing.assert_array_equal(read_skeleton(data[0]).joints[:, 0], JOINTS)


def test_d3d_hoi_interpolates_missing_poses_and_skips_empty_clips(create_files):
    clip_directories = {"laptop/b001-0001": [1, None, 3], "oven/b002-0001": [None, None]}
    root = create_files(*(f"{clip_directory}/frames/images-0001.jpg" for clip_directory in clip_directories))
    for clip_directory, values in clip_directories.items():
        (root / clip_directory / "joints3d").mkdir()
        for index, value in enumerate(values):
            np.save(
                root / clip_directory / f"joints3d/{index}.npy",
                np.full((49, 3), value) if value else np.ones(147),
            )
    data = load_detected(root, "d3d-hoi")
    assert (data.labels, data.protocol, len(data.skipped)) == (["laptop"], None, 1)
    skeleton = read_skeleton(data[0])
    assert (skeleton.layout, skeleton.joints[:, 0].shape) == ("openpose-25", (3, 25, 3))
    assert list(skeleton.joints[:, 0][:, 0, 0]) == [1, 2, 3]


def test_ucf_sports_merges_views_and_prefers_video_to_frames(create_files):
    root = create_files(
        "Golf-Swing-Back/001/a.avi",
        "Golf-Swing-Back/001/1.jpg",
        "Golf-Swing-Side/001/1.jpg",
        "Swing-Bench/001/b.avi",
        "Swing-SideAngle/001/c.avi",
    )
    data = load_detected(root, "ucf-sports")
    assert data.labels == ["Golf-Swing", "Golf-Swing", "Swing-Bench", "Swing-SideAngle"]
    assert ([clip.path.name for clip in data[:2]], data.protocol) == (["a.avi", "001"], "leave-one-out")


def test_ucf101_uses_standard_split_only_with_all_groups(create_files):
    root = create_files(
        *(f"{name}/v_{name}_g0{g}_c0{c}.avi" for name in ("Bow", "Row") for g in (6, 7) for c in (1, 2))
    )
    assert load_detected(root, "ucf101").folds().name == "leave-one-subject-out"
    data = load_detected(
        create_files(*(f"Row/v_Row_g{group:02}_c01.avi" for group in range(1, 26))), "ucf101"
    )
    assert data.protocol == "split"
    assert data.select_split("test").subjects == tuple(f"g0{group}" for group in range(1, 8))
    assert (
        data.describe_held_out_clips()
        == "Of the 31 clips, read as ucf101, the data's split holds out 13 as test."
    )


def test_hollywood2_loads_one_vs_rest_labels(create_files):
    root = create_files(*(f"AVIClips/{name}.avi" for name in "abcd"), "ClipSets/Eat_autotrain.txt")
    lists = {
        "Eat_train": "a  1\r\nb -1\r\nc -1",
        "Run_train": "a  1\nb  1\nc -1\n",
        "Eat_test": "d  1\n",
        "Run_test": "d -1\n",
        "actions_train": "a  1\nb  1\nc  1\n",
        "actions_test": "d  1\n",
    }
    for name, text in lists.items():
        (root / f"ClipSets/{name}.txt").write_text(text)
    assert (is_multi_label(root), list_targets(root)) == (True, ("Eat", "Run"))
    actual = {clip.path.stem: (clip.label, clip.split) for clip in load_dataset(root, target="Run")}
    assert actual == {
        "a": ("Run", "train"),
        "b": ("Run", "train"),
        "c": ("not Run", "train"),
        "d": ("not Run", "test"),
    }
    with pytest.raises(InputError, match=r"several labels.*Eat, Run"):
        load_dataset(root)
