import hashlib
import os
import shutil
import time

import pytest

from qhar.data import Clip, Dataset, compute_fingerprint, load_dataset
from qhar.errors import InputError


def test_fingerprint_depends_on_content_range_and_layout_only(create_files):
    root = create_files("a.mp4", "b.mp4", "a.npy")
    shutil.copy(root / "a.mp4", root / "copy.mp4")
    video, skeleton = root / "a.mp4", root / "a.npy"
    assert compute_fingerprint(Clip(video)) == compute_fingerprint(
        Clip(root / "copy.mp4", label="x", subject="s", start=0)
    )
    different = [
        Clip(video),
        Clip(root / "b.mp4"),
        Clip(video, start=1),
        Clip(video, end=1),
        Clip(video, skeleton),
        Clip(video, skeleton, skeleton_layout="coco-17"),
    ]
    assert len(set(map(compute_fingerprint, different))) == len(different)
    with pytest.raises(InputError, match="no such file"):
        compute_fingerprint(Clip(root / "absent.mp4"))


def test_fingerprint_detects_change_with_same_size_and_mtime(create_files):
    root = create_files("frames/1.jpg", "frames/2.jpg")
    clip, file = Clip(root / "frames"), root / "frames/2.jpg"
    time.sleep(0.05)
    before, stat = compute_fingerprint(clip), file.stat()
    file.write_text("x" * stat.st_size)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    time.sleep(0.05)
    assert compute_fingerprint(clip) != before


def test_file_is_hashed_once_for_all_its_ranges(create_files, monkeypatch):
    path, reads, digest = create_files("long.mp4") / "long.mp4", [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *args: reads.append(1) or digest(*args))
    time.sleep(0.05)
    assert len({compute_fingerprint(Clip(path, start=second, end=second + 1)) for second in range(20)}) == 20
    assert len(reads) == 1


@pytest.mark.parametrize("protocol", [None, "leave-one-out", "hold-out"])
def test_folds_never_separate_duplicates_or_ranges_of_one_file(create_files, protocol):
    root = create_files(
        *(f"{label}/{index}.mp4" for label in ("sit", "run") for index in range(5)), "long.mp4"
    )
    shutil.copy(root / "sit/0.mp4", root / "sit/copy.mp4")
    ranges = [Clip(root / "long.mp4", label="run", start=second, end=second + 1) for second in range(3)]
    data = Dataset((*load_dataset(root), *ranges))
    for seed in range(5):
        for fold in data.folds(protocol, seed=seed):
            train, test = ({clip.path.read_text() for clip in data[rows]} for rows in fold)
            assert not train & test
