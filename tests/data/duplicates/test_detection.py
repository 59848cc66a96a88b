import cv2
import numpy as np
import pytest

from qhar.data import Clip, Dataset, Frames, Skeleton, check, load_dataset
from qhar.data.duplicates import matching, signatures
from qhar.data.duplicates.detection import find_duplicates
from qhar.files import get_cache_directory

LOSSY = {"options": {"qp": "26"}}


def render_waving_figure(seed, n_frames=50):
    """Render a waving figure from a fixed camera. Seeds differ slightly in position, speed and amplitude."""
    scene = cv2.resize(np.random.default_rng(0).integers(60, 160, (6, 8, 3), np.uint8), (128, 96))
    speed, amplitude, drift = np.random.default_rng(seed).uniform(0.9, 1.1, 3)
    images = []
    for time in np.arange(n_frames) / 25:
        image, x = scene.copy(), round(30 + 3 * (seed % 9) + 15 * drift * time)
        angle = amplitude * np.sin(5 * speed * time)
        cv2.rectangle(image, (x - 6, 30), (x + 6, 85), (230, 220, 200), -1)
        cv2.line(
            image, (x, 38), (round(x + 30 * np.cos(angle)), round(38 + 30 * np.sin(angle))), (9, 9, 9), 5
        )
        images.append(image)
    return images


@pytest.fixture
def root(encode_video, tmp_path):
    for seed in range(8):
        encode_video(f"{'ab'[seed % 2]}/{seed}.avi", render_waving_figure(seed), codec="mpeg4")
    return tmp_path


def sample_random_walk(seed, n_frames=40):
    return 5 + np.random.default_rng(seed).normal(size=(n_frames, 6, 3)).cumsum(axis=0) / 10


def test_repeated_action_from_fixed_camera_is_not_duplicate(root):
    report = check(load_dataset(root))
    assert (report.ok, report.duplicates) == (True, [])


@pytest.mark.parametrize(
    ("transform", "rate"),
    [
        (lambda images: images, 25),
        (lambda images: [cv2.resize(image, (96, 64), interpolation=cv2.INTER_AREA) for image in images], 25),
        (lambda images: images[13:41], 25),
        (lambda images: render_waving_figure(20, 17) + images + render_waving_figure(21, 30), 25),
        (lambda images: [images[round(index * 25 / 30)] for index in range(59)], 30),
        (lambda images: [image // 2 + 30 for image in images], 25),
    ],
    ids=["re-encoded", "resized", "trimmed", "inside a longer one", "at another rate", "lower contrast"],
)
def test_near_duplicate_is_reported_and_shares_fold_with_original(root, encode_video, transform, rate):
    copy, original = (
        encode_video("a/copy.mp4", transform(render_waving_figure(1)), rate=rate, **LOSSY),
        root / "b/1.avi",
    )
    data = load_dataset(root)
    report = check(data)
    assert (report.ok, report.duplicates) == (False, [[str(copy), str(original)]])
    for protocol in (None, "leave-one-out", "hold-out"):
        for fold in data.folds(protocol):
            assert len({copy, original} & {clip.path for clip in data[fold.test]}) != 1


def test_near_duplicate_of_test_clip_is_excluded_from_training(root, encode_video):
    encode_video("copy.mp4", render_waving_figure(1)[5:], **LOSSY)
    rows = "a/0.avi,a,\nb/3.avi,b,\ncopy.mp4,b,\nb/1.avi,b,test\n"
    (root / "manifest.csv").write_text(f"path,label,split\n{rows}")
    folds = load_dataset(root).folds()
    assert folds[0].train.tolist() == [0, 1]
    assert "left out 1 clip sharing footage with a test clip" in folds.description


def test_signature_is_recomputed_only_if_cache_entry_is_corrupt(root, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("QHAR_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    decode_calls, read_clip_frames = [], signatures.read_clip_frames
    monkeypatch.setattr(
        signatures,
        "read_clip_frames",
        lambda clip, **options: decode_calls.append(1) or read_clip_frames(clip, **options),
    )
    check(load_dataset(root))
    (root / "a").rename(root / "c")
    load_dataset(root).folds()
    assert len(decode_calls) == 8
    entry = next(get_cache_directory().glob("traces/*/*"))
    entry.write_bytes(entry.read_bytes()[:99] + bytes(9) + entry.read_bytes()[108:])
    load_dataset(root).folds()
    assert len(decode_calls) == 9


def test_find_duplicates_handles_in_memory_frames_and_unwritable_cache(root, monkeypatch):
    monkeypatch.setenv("QHAR_CACHE_DIR", str(root / "a/0.avi"))
    clips = [*load_dataset(root), Clip(Frames(np.stack(render_waving_figure(0)), 25))]
    assert find_duplicates(clips).near_pairs == [(0, 8)]


def test_static_clips_are_not_near_duplicates(encode_video):
    still = render_waving_figure(0, 1) * 20
    assert (
        find_duplicates(
            [Clip(encode_video("a.mp4", still)), Clip(encode_video("b.mp4", still * 2))]
        ).near_pairs
        == []
    )


def test_scaled_and_trimmed_skeleton_is_duplicate_but_similar_one_is_not():
    joints = sample_random_walk(0)
    repeat = joints + (sample_random_walk(1) - 5) / 4
    versions = [
        joints,
        sample_random_walk(2),
        (1000 * joints[7:30] + 50).astype(np.float32),
        repeat,
        joints[..., :2],
    ]
    assert find_duplicates([Clip(skeleton=Skeleton(joints)) for joints in versions]).near_pairs == [(0, 2)]


def test_comparison_count_is_linear_in_clip_count(monkeypatch):
    comparisons, compute_mismatch = [], matching.compute_mismatch
    monkeypatch.setattr(
        matching, "compute_mismatch", lambda *pair: comparisons.append(1) or compute_mismatch(*pair)
    )
    originals = [sample_random_walk(seed).reshape(40, -1) for seed in range(600)]
    pairs = matching.find_matching_pairs(originals + [joints[9:31] for joints in originals[:20]], 0.002)
    assert sorted(pairs) == [(index, 600 + index) for index in range(20)]
    assert len(comparisons) <= 5 * 620


@pytest.fixture
def make_range_dataset(tmp_path):
    np.save(tmp_path / "long.npy", sample_random_walk(0, 600))
    return lambda *rows: Dataset(
        Clip(skeleton=tmp_path / "long.npy", label="ab"[index % 2], start=start, end=end, split=split)
        for index, (start, end, split) in enumerate(rows)
    )


def test_training_range_containing_test_range_is_reported_and_excluded(make_range_dataset):
    data = make_range_dataset((0, 2, "train"), (2, 4, "train"), (4, None, "train"), (8, 9, "test"))
    report = check(data)
    assert (report.ok, report.leaks) == (False, [[data[2].name, data[3].name]])
    assert f"both sides of the split:\n  {data[2].name} and {data[3].name}" in str(report)
    assert data.folds()[0].train.tolist() == [0, 1]


def test_split_may_separate_ranges_within_overlap_tolerance(make_range_dataset):
    data = make_range_dataset((0, 2, "train"), (2, 4.1, "train"), (4, 6, "test"), (6, 8, "train"))
    report = check(data)
    assert (report.ok, report.overlaps, data.folds()[0].train.tolist()) == (True, [], [0, 1, 3])
    assert "parts of 1 recording on both sides" in report.protocol


def test_only_windows_overlapping_a_test_window_are_excluded(make_range_dataset):
    data = make_range_dataset(*((start, start + 2, "train" if start < 6 else "test") for start in range(8)))
    assert data.folds()[0].train.tolist() == [0, 1, 2, 3, 4]
    report = check(data[[0, 1, 2, 7]])
    assert (report.ok, len(report.overlaps)) == (True, 2)


def test_real_repeated_actions_are_not_duplicates(data_directory):
    for name in ("weizmann", "kth", "utd_mhad"):
        assert find_duplicates(load_dataset(data_directory / name).clips).near_pairs == []


def test_find_duplicates_finds_clip_shared_by_two_ucf101_groups(data_directory):
    dunks = [clip for clip in load_dataset(data_directory / "ucf101_nine") if clip.label == "BasketballDunk"]
    assert [(dunks[a].subject, dunks[b].subject) for a, b in find_duplicates(dunks).near_pairs] == [
        ("g01", "g10")
    ]
