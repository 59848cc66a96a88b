import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import LeaveOneGroupOut

from qhar.errors import InputError, QharWarning
from qhar.splits import PROTOCOLS, assign_group_folds, label_connected_components, make_folds


def make_crossed_design(n_subjects, n_classes=3, repeats=1):
    """Return the labels and subjects of a design in which every subject performs every class."""
    subjects, labels, _ = np.indices((n_subjects, n_classes, repeats)).reshape(3, -1)
    return labels, subjects


def as_lists(folds):
    return [[indices.tolist() for indices in fold] for fold in folds]


def test_default_for_ten_subjects_matches_sklearn_leave_one_group_out():
    labels, subjects = make_crossed_design(10)
    folds = make_folds(labels, subjects=subjects)
    assert as_lists(folds) == as_lists(LeaveOneGroupOut().split(labels, groups=subjects))
    assert folds.description == "leave-one-subject-out, 10 folds; no subject is on both sides"


def test_default_for_many_subjects_is_ten_balanced_grouped_folds():
    labels, subjects = make_crossed_design(25)
    folds = make_folds(labels, subjects=subjects)
    assert (folds.name, sorted(len(fold.test) for fold in folds)) == ("grouped-k-fold", [6] * 5 + [9] * 5)


def test_default_without_subjects_is_stratified_k_fold():
    labels = np.repeat(["a", "b", "c"], [43, 25, 7])
    folds = make_folds(labels)
    counts = np.array([[np.sum(labels[fold.test] == name) for name in "abc"] for fold in folds])
    assert (folds.name, len(folds)) == ("stratified-k-fold", 10)
    assert np.ptp(counts, axis=0).max() == np.ptp(counts.sum(axis=1)) == 1
    assert "subjects were unknown" in folds.description
    assert as_lists(folds) == as_lists(make_folds(labels)) != as_lists(make_folds(labels, seed=1))


def test_description_reports_shared_and_unknown_subjects():
    labels, subjects = make_crossed_design(4)
    assert (
        "4 of 4 subjects on both sides" in make_folds(labels, "leave-one-out", subjects=subjects).description
    )
    assert "1 of 1 subject on both sides" in make_folds(labels, subjects=["ana"] * 12).description
    assert "unknown for 1 clip" in make_folds(labels, subjects=[None, *subjects[1:]]).description


def test_hold_out_tests_a_fifth_of_subjects():
    labels, subjects = make_crossed_design(10)
    (fold,) = make_folds(labels, "hold-out", subjects=subjects)
    assert (len(set(subjects[fold.test])), len(set(subjects[fold.train]))) == (2, 8)


def test_predefined_split_is_default_and_drops_duplicates_of_test_clips():
    split = ["train", None, "val", "test", "train", "test"]
    folds = make_folds(list("ababab"), split=split, copies=[0, 1, 2, 3, 3, 5], files=[0, 1, 2, 3, 3, 0])
    assert (folds.name, as_lists(folds), folds[0].val.tolist()) == ("split", [[[0, 1], [3, 5]]], [2])
    assert (
        "left out 1 clip identical to a test clip; it puts parts of 1 recording on both" in folds.description
    )


@pytest.mark.filterwarnings("ignore::qhar.errors.QharWarning")
@pytest.mark.parametrize("protocol", PROTOCOLS[1:])
@pytest.mark.parametrize("seed", range(8))
def test_protocol_keeps_files_and_subjects_on_one_side(protocol, seed):
    rng = np.random.default_rng(seed)
    labels, subjects = make_crossed_design(14, repeats=2)
    files = np.where(rng.random(84) < 0.1, rng.integers(4, size=84), 10 + np.arange(84))
    split = np.where(rng.random(84) < 0.1, "val", "train")
    folds = make_folds(labels, protocol, subjects=subjects, files=files, split=split, n_folds=4, seed=seed)
    for fold in folds:
        assert sorted([*fold.train, *fold.test]) == np.flatnonzero(split == "train").tolist()
        assert set(split[fold.val]) <= {"val"}
        seen = [*fold.train, *fold.val]
        assert not set(files[seen]) & set(files[fold.test])
        if protocol not in ("leave-one-out", "stratified-k-fold"):
            assert not set(subjects[seen]) & set(subjects[fold.test])
    if protocol != "hold-out":
        assert (
            sorted(np.concatenate([fold.test for fold in folds])) == np.flatnonzero(split == "train").tolist()
        )


def test_connected_components_are_transitive():
    keys = ["a", "b", "c", "", "ab", "cd", "bd", "e"]
    assert label_connected_components(keys).tolist() == [0, 0, 0, 1, 0, 0, 0, 2]


@pytest.mark.parametrize("seed", range(10))
def test_connected_components_match_scipy(seed):
    has_key = np.random.default_rng(seed).random((200, 150)) < 0.002 * (1 + seed)
    _, expected = connected_components(coo_array(has_key @ has_key.T), directed=False)
    np.testing.assert_array_equal(label_connected_components(map(np.flatnonzero, has_key)), expected)


def test_assign_group_folds_keeps_groups_whole_and_balances_classes():
    groups = np.repeat(np.arange(24), 3)
    labels = groups % 2
    fold_indices = assign_group_folds(labels, groups, 4, 0)
    assert (np.ptp(fold_indices.reshape(24, 3), axis=1) == 0).all()
    assert np.bincount(2 * fold_indices + labels).tolist() == [9] * 8


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("aabbc", {}, "'c' has only one clip"),
        ("aabbcc", {"subjects": list("xyxyxx")}, "'c' has only one subject"),
        ("aabbcc", {"files": [0, 1, 2, 3, 4, 4]}, "'c' comes from only one recording"),
        ("abac", {"split": ["train", "train", "test", "test"]}, "'c' has no training clip"),
    ],
)
def test_make_folds_warns_about_untrainable_class(labels, options, message):
    with pytest.warns(QharWarning, match=message):
        assert len(labels) - 1 in np.concatenate([fold.test for fold in make_folds(list(labels), **options)])


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("", {}, "no clips"),
        ("aaa", {}, "only the class 'a'"),
        ("aaab", {}, "leaves only the class 'a' to train on: the class 'b' has only one clip"),
        ("aabbcc", {"subjects": list("xxyyzz")}, "can test no class.*'a' has only one subject"),
        ("aabb", {"files": [0] * 4}, "one recording"),
        ("aabb", {"protocol": "grouped-k-fold"}, "needs subjects"),
        ("aabb", {"protocol": "split"}, "no test clips"),
        ("aabb", {"split": ["test"] * 4}, "no training clips"),
        ("aabb", {"protocol": "loso"}, "choose from split, leave-one-subject-out"),
        ("aabb", {"n_folds": 1}, "at least 2"),
        ("aabb", {"subjects": [1]}, "each of the 4 labels"),
    ],
)
def test_make_folds_rejects_impossible_protocol(labels, options, message):
    with pytest.raises(InputError, match=message):
        make_folds(list(labels), **options)
