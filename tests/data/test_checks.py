import json
import shutil
from fractions import Fraction

import numpy as np
import pytest

from qhar.data import Clip, Dataset, check, load_dataset


@pytest.fixture
def root(encode_video, tmp_path):
    for index, name in enumerate(["sit/ana", "sit/bo", "run/ana", "run/bo"]):
        encode_video(f"{name}.mp4", 10 * (index + 1), rate=10)
    return tmp_path


def test_check_counts_and_accepts_valid_dataset(root):
    report = check(load_dataset(root, subject_pattern=r"[a-z]+"))
    assert json.loads(json.dumps(report.to_dict()))["ok"] is True
    assert (report.classes, report.subjects) == ({"run": 2, "sit": 2}, {"ana": 2, "bo": 2})
    assert report.durations == pytest.approx({"shortest": 1, "median": 2.5, "longest": 4, "total": 10})
    assert "leave-one-subject-out, 2 folds" in str(report)


def test_check_reports_all_unreadable_files(root):
    (root / "sit/empty.mp4").touch()
    np.save(root / "run/lost.npy", np.zeros((5, 20, 3)))
    report = check(load_dataset(root))
    assert set(report.unreadable) == {str(root / "sit/empty.mp4"), str(root / "run/lost.npy")}
    assert not report.ok
    assert "empty.mp4: the file is empty" in str(report)


def test_check_reports_exact_duplicates(root):
    shutil.copy(root / "sit/ana.mp4", root / "run/again.mp4")
    report = check(load_dataset(root))
    assert (report.ok, report.duplicates) == (
        False,
        [[str(root / "run/again.mp4"), str(root / "sit/ana.mp4")]],
    )


def test_check_fails_on_shared_subject_or_missing_file(root):
    text = "path,label,subject,split\nsit/ana.mp4,sit,ana,\nrun/ana.mp4,run,ana,\nsit/bo.mp4,sit,bo,test\n"
    reports = []
    for last_row in ("run/bo.mp4,run,bo,test", "run/bo.mp4,run,ana,test", "run/absent.mp4,run,bo,test"):
        (root / "m.csv").write_text(text + last_row)
        reports.append(check(load_dataset(root / "m.csv", skip_bad=True)))
    assert [report.ok for report in reports] == [True, False, False]
    assert reports[1].shared_subjects == {"ana": ["test", "train"]}


def test_check_notes_single_class_and_mixed_modalities(root):
    shutil.rmtree(root / "run")
    np.save(root / "sit/cy.npy", np.ones((15, 17, 2)))
    report = check(load_dataset(root))
    assert not report.ok
    assert "only the class 'sit'" in report.notes[0]
    assert "2 with video; 1 with a 2-D skeleton of 17 joints" in report.notes[1]


def test_check_rejects_overlong_clip_but_accepts_its_ranges(root, encode_video):
    long_video = encode_video("sit/long.mp4", 32, rate=Fraction(1, 60))
    assert "over 30 minutes long" in check(load_dataset(root)).unreadable[str(long_video)]
    assert not check(Dataset([Clip(long_video, label="sit", start=1850, end=1852)])).unreadable
