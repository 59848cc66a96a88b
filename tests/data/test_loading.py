import pickle
import subprocess
import sys

import numpy as np
import pytest

from qhar.data import READERS, Clip, as_clips, list_targets, load_dataset
from qhar.data.clip import Listing
from qhar.data.readers import Reader
from qhar.errors import InputError


def list_relative_paths(clips, root):
    return [[path.relative_to(root).as_posix() for path in clip.files] for clip in clips]


def test_class_directories_ignore_hidden_and_unrelated_files(create_files):
    ignored = [".DS_Store", "._x.mp4", "Thumbs.db", "notes.txt", "cover.jpg", ".trash/a.mp4"]
    expected = ["drink/drinking (4).mp4", "drink/drinking (31).mp4", "drink/Übung 2.MOV"]
    root = create_files(
        *expected, *(f"drink/{name}" for name in ignored), "__MACOSX/drink/a.mp4", "README.md"
    )
    data = load_dataset(root)
    assert list_relative_paths(data, root) == [[name] for name in expected]
    assert (data.format, data.protocol, data.classes, data.skipped) == ("folders", None, ("drink",), {})


def test_class_directory_accepts_frames_skeletons_pairs_and_subdirectories(create_files):
    root = create_files(
        "1/a.mp4", "1/a.npy", "1/b.npy", "2/take.1/1.jpg", "2/take.1.npy", "10/ana/monday/c.avi"
    )
    (root / "10/ana/loop").symlink_to(root)
    data = load_dataset(root, skeleton_layout="coco-17")
    expected = [["1/a.mp4", "1/a.npy"], ["1/b.npy"], ["2/take.1", "2/take.1.npy"], ["10/ana/monday/c.avi"]]
    assert list_relative_paths(data, root) == expected
    assert data.labels == [1, 1, 2, 10]
    assert [clip.skeleton_layout for clip in data] == ["coco-17"] * 3 + [None]


def test_split_directories_set_split_not_label(create_files):
    data = load_dataset(
        create_files("Train/sit/a.mp4", "Train/walk/b.mp4", "valid/sit/c.mp4", "test/walk/d.mp4")
    )
    actual = {clip.path.stem: (clip.label, clip.split) for clip in data}
    assert actual == {
        "a": ("sit", "train"),
        "b": ("walk", "train"),
        "c": ("sit", "val"),
        "d": ("walk", "test"),
    }
    assert (data.protocol, len(data.select_split("train"))) == ("split", 2)


def test_class_directory_may_be_named_train(create_files):
    assert load_dataset(create_files("train/a/1.jpg", "rest/b/1.jpg")).classes == ("rest", "train")


def test_unlabeled_paths_are_listed_as_skipped(create_files):
    root = create_files("walk/a.mp4", "loose.mp4", "photos/1.jpg")
    assert set(load_dataset(root).skipped) == {str(root / "loose.mp4"), str(root / "photos")}


def test_manifest_takes_precedence_over_class_directories(create_files):
    root = create_files("walk/a.mp4")
    (root / "manifest.csv").write_text("path,label,subject\nwalk/a.mp4,stroll,ana\n")
    assert load_dataset(root).subjects == ("ana",)
    assert load_dataset(root, format="folders").classes == ("walk",)


@pytest.mark.parametrize(
    ("pattern", "subjects"),
    [
        (r"^([a-z]+)_", ["ana", "bo"]),
        (r"[a-z]+", ["ana", "bo"]),
        (r"(\w+)_(?P<subject>\d)", ["1", "2"]),
        (r"/(\w+)/", ["p1", "p2"]),
    ],
)
def test_subject_pattern_matches_names_or_paths(create_files, pattern, subjects):
    root = create_files("go_up/p1/ana_1.mp4", "go_up/p2/bo_2.mp4")
    assert [clip.subject for clip in load_dataset(root, subject_pattern=pattern)] == subjects


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("nowhere", {}, "There is no file or directory .*nowhere"),
        ("walk", {}, "Found no clips.*a directory for each class"),
        ("walk/ana_1.mp4", {}, "is one clip"),
        (".", {"format": "kht"}, "choose from manifest, elan, boris, weizmann.*folders"),
        (".", {"format": "kth"}, "expects boxing/person01"),
        (".", {"format": "manifest"}, "no file or directory .*manifest.csv"),
        (".", {"subject_pattern": "("}, "not a regular expression"),
        (".", {"subject_pattern": "(.*)_"}, r"1 of 2 names, such as other\.mp4"),
        (".", {"skeleton_layout": "kinect"}, "choose from qhar23"),
        (".", {"tier": "acts"}, "tier='acts' applies only to elan, but .* is read as folders"),
        (".", {"target": "fly"}, "no class 'fly'.*from walk"),
    ],
)
def test_load_dataset_rejects_invalid_source_or_option(create_files, source, options, message):
    with pytest.raises(InputError, match=message):
        load_dataset(create_files("walk/ana_1.mp4", "walk/other.mp4") / source, **options)


@pytest.mark.parametrize("target", [2, "2"])
def test_target_gives_one_vs_rest_labels(create_files, target):
    root = create_files("1/a.mp4", "2/b.mp4", "5/c.mp4")
    assert load_dataset(root, target=target).labels == ["not 2", "2", "not 2"]
    assert list_targets(root) == (1, 2, 5)


def test_dataset_indexing_returns_clip_or_subset(create_files):
    data = load_dataset(create_files("sit/a.mp4", "sit/b.mp4", "walk/c.mp4"))
    a, b, c = data
    assert (data[-1], data[np.int64(1)]) == (c, b)
    for index in (slice(None, None, 2), [0, 2], np.array([0, 2]), np.array([True, False, True])):
        assert data[index].clips == (a, c)
    assert len(data[[]]) == 0
    subset = data.skip_clips({b.name: "empty"})
    assert repr(subset) == "Dataset(clips=2, classes=2, format='folders', protocol=None, skipped=1)"
    assert pickle.loads(pickle.dumps(subset)) == subset


def test_as_clips_accepts_paths_clips_datasets_and_lists(create_files):
    root = create_files("sit/a.mp4", "sit/b.npy", "walk/frames/1.png")
    data = load_dataset(root)
    video, skeleton, frames = (Clip(clip.video, clip.skeleton) for clip in data)
    assert as_clips(str(video.path)) == as_clips(video) == [video]
    assert as_clips([skeleton.path, frames.path, data]) == [skeleton, frames, *data]
    assert as_clips(root) == [video, skeleton, frames]
    assert as_clips(skeleton.path, skeleton_layout="coco-17")[0].skeleton_layout == "coco-17"
    with pytest.raises(InputError, match="no file or directory"):
        as_clips(["absent.mp4"])
    with pytest.raises(InputError, match="not float"):
        as_clips([0.5])


def test_new_reader_needs_only_a_table_entry(create_files, monkeypatch):
    root = create_files("labels.list", "a.mp4")
    clips = [Clip(root / "a.mp4", label="sit")]
    reader = Reader(
        lambda path: Listing(clips),
        "a .list file",
        detect=lambda path: path.suffix == ".list",
        suffixes=(".list",),
    )
    monkeypatch.setitem(READERS, "list", reader)
    data = load_dataset(root / "labels.list")
    assert (data.format, list(data), as_clips(root / "labels.list")) == ("list", clips, clips)


def test_load_dataset_imports_no_decoder(create_files):
    code = "import sys, qhar.data as d; d.load_dataset(sys.argv[1]); print({'av', 'cv2'} & set(sys.modules))"
    assert (
        subprocess.check_output([sys.executable, "-c", code, create_files("sit/a.mp4")], text=True)
        == "set()\n"
    )
