import numpy as np
import pytest

from qhar.data import Dataset, check, load_dataset

NAMES = [(label, f"v_{label}_g{group:02}_c01.avi") for label in ("run", "sit") for group in range(1, 10)]


def test_partial_ucf101_naming_holds_out_no_clips(create_files):
    data = load_dataset(create_files(*(f"{label}/{name}" for label, name in NAMES)))
    assert (len(data.select_split("train")), data.describe_held_out_clips()) == (18, None)
    assert data.folds().description == "leave-one-subject-out, 9 folds; no subject is on both sides"


@pytest.mark.parametrize("template", ["{label}/day1/{name}", "train/{label}/{name}"])
def test_ucf101_groups_are_subjects_at_any_depth(create_files, template):
    data = load_dataset(create_files(*(template.format(label=label, name=name) for label, name in NAMES)))
    assert [clip.subject for clip in data] == [name[6:9] for _, name in NAMES]
    assert data.folds().name == "leave-one-subject-out"


@pytest.mark.parametrize("template", ["{split}/{label}/{name}", "{split}/{name}"])
def test_check_reports_group_shared_by_split_directories(create_files, template):
    splits = ["test"] + ["train"] * 17
    paths = (
        template.format(split=split, label=label, name=name)
        for split, (label, name) in zip(splits, NAMES, strict=True)
    )
    data = load_dataset(create_files(*paths))
    assert (data.classes, check(data).shared_subjects) == (("run", "sit"), {"g01": ["test", "train"]})
    assert data.describe_held_out_clips().endswith("the data's split holds out 1 as test.")


def test_kth_names_give_subjects_unless_manifest_has_subject_column(create_files):
    root = create_files("person01_run_d1.avi", "person02_run_d1.avi")
    rows = "person01_run_d1.avi,run,x\nperson02_run_d1.avi,run,y\n"
    for heading, subjects in (("notes", ("person01", "person02")), ("subject", ("x", "y"))):
        (root / "manifest.csv").write_text(f"path,label,{heading}\n{rows}")
        assert load_dataset(root).subjects == subjects


def test_numeric_subjects_merge_and_placeholders_become_none(create_files):
    written = ["1.0", "1", "01", "1,00", "1.5", "10", "nan", "NaN", "?", "N/A", "-", "unknown", "Nan"]
    expected = ["1", "1", "1", "1", "1.5", "10", *[None] * 6, "Nan"]
    root = create_files("a.mp4")
    rows = "".join(f"a.mp4;x;{subject};{start}\n" for start, subject in enumerate(written))
    (root / "manifest.csv").write_text(f"path;label;subject;start\n{rows}")
    for data in (load_dataset(root), Dataset.from_matrix(np.eye(13), ["x"] * 13, written)):
        assert [clip.subject for clip in data] == expected
