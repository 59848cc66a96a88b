"""`Recognizer.score` and `evaluate --model`: a trained model on new clips and recordings."""

import json
from dataclasses import replace

import numpy as np
import pytest

import qhar
from qhar.cli import main
from qhar.data.clip import binarize_label
from qhar.data.synthetic import render_scene
from qhar.data.video.io import read_frames, write_video
from qhar.errors import InputError, QharWarning


@pytest.fixture(scope="module")
def held_out_clips(videos):
    return videos[[clip.subject == "person3" for clip in videos]]


@pytest.fixture(scope="module")
def annotation_file(tmp_path_factory):
    """Annotations of a recording of `wave`, blank frames and `lift`, with `lift` mislabelled as `carry`."""
    directory = tmp_path_factory.mktemp("recording")
    wave, lift = (render_scene(action, 3, seconds=2).frames for action in ("wave", "lift"))
    write_video(directory / "recording.mp4", [*wave, *np.full_like(wave, 90), *lift], 20)
    (directory / "events.csv").write_text(
        "path,label,start,end\nrecording.mp4,wave,0,2\nrecording.mp4,carry,4,6\n"
    )
    return directory / "events.csv"


def run_command(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        main([*map(str, arguments)])
    return exit_info.value.code


def test_score_uses_top_1_labels_and_counts_unknown_classes_as_errors(trained_recognizer, held_out_clips):
    blank_clip = qhar.Clip(qhar.Frames(np.zeros((20, 120, 160, 3), np.uint8), 20), label="dark")
    data = qhar.Dataset([*held_out_clips[1:], blank_clip])
    with pytest.warns(QharWarning, match="nobody was found"):
        result, answers = trained_recognizer.score(data), trained_recognizer.answers(data)
    assert [answer.best for answer in answers[:2]] == held_out_clips[1:].labels
    assert float(result) == result.accuracy == 2 / 3
    assert result.withheld == pytest.approx(np.mean([answer.label is None for answer in answers]))
    assert result.to_dict()["untaught"] == {"classes": ["dark"], "clips": 1, "withheld": 1}
    assert result.to_dict()["classes"] == ["carry", "dark", "lift", "wave"]


def test_score_excludes_and_lists_training_clips(trained_recognizer, videos, held_out_clips):
    with pytest.warns(QharWarning, match="Left out 9 of the 12"):
        result = trained_recognizer.score(videos)
    assert result.outcome.data.clips == held_out_clips.clips
    assert len(result.metadata.skipped) == 9
    with pytest.warns(QharWarning, match="says nothing of new ones"):
        trained_recognizer.score(videos[:2])


def test_score_uses_only_test_clips_and_excludes_duplicates_of_training_clips(
    trained_recognizer, videos, held_out_clips, tmp_path
):
    write_video(copy_path := tmp_path / "copy.webm", read_frames(videos[0]), 20)
    test_clips = [
        replace(clip, split="test") for clip in (*held_out_clips, replace(videos[0], video=copy_path))
    ]
    result = trained_recognizer.score(qhar.Dataset([videos[0], *test_clips]))
    assert (result.metadata.clips, [*result.metadata.skipped]) == (3, [str(copy_path)])


@pytest.mark.parametrize("labels", [(False, True), (0.1, 1.1), (20240101000, 20240101001)])
def test_score_accepts_boolean_float_and_large_integer_labels(labels):
    rows = np.random.default_rng(0).normal(size=(40, 4)) + np.tile([[0], [9]], (20, 1))
    data = qhar.Dataset(
        [replace(clip, label=labels[clip.label]) for clip in qhar.Dataset.from_matrix(rows, [0, 1] * 20)]
    )
    assert qhar.Recognizer(method="logistic").fit(data[:20]).score(data[20:]).accuracy == 1


def test_one_versus_rest_model_needs_only_its_target_annotated(videos, annotation_file, held_out_clips):
    training_clips = [
        replace(clip, label=binarize_label("wave", clip.label))
        for clip in videos
        if clip.subject != "person3"
    ]
    model = qhar.Recognizer("light", method="logistic", jobs=1).fit(qhar.Dataset(training_clips))
    assert model.score(held_out_clips).accuracy == 1
    result = model.score(qhar.load_dataset(annotation_file)[:1], window=1.5)
    assert (result.time_right, result.counts) == (1, {"wave": (1, 0, 0)})


def test_train_range_is_ignored_when_no_range_is_marked_test(trained_recognizer, annotation_file):
    wave_range, other_range = qhar.load_dataset(annotation_file)
    result = trained_recognizer.score(
        qhar.Dataset([replace(wave_range, split="train"), other_range]), window=1.5
    )
    assert (result.seconds.total, result.counts["wave"]) == (4, (0, 0, 0))


def test_score_converts_numeric_strings_to_the_model_label_type():
    rows = np.random.default_rng(0).normal(size=(2, 40, 4)) + np.repeat([[0], [9]], 20, axis=0)
    model = qhar.Recognizer(method="logistic").fit((rows[0], np.repeat([2, 10], 20)))
    assert model.score((rows[1], np.repeat(["2", "10"], 20))).accuracy == 1
    with pytest.raises(InputError, match="numbers such as 2; 'ten' is not"):
        model.score((rows[1], np.repeat(["2", "ten"], 20)))


def test_evaluate_command_scores_a_recording_against_its_annotations(
    trained_recognizer, annotation_file, tmp_path, capsys
):
    trained_recognizer.save(model := tmp_path / "model.qhar")
    assert (
        run_command(
            "evaluate", annotation_file, "--model", model, "--window", 1.5, "--json", "-o", tmp_path / "out"
        )
        == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert (result["accuracy"], result["events_found"], result["unknown_time_labelled"]) == (0.5, 0.5, 0)
    assert result["time_right"] == pytest.approx(4 / 6)
    counts = {
        activity["label"]: (activity["found"], activity["missed"], activity["false_alarms_per_hour"])
        for activity in result["activities"]
    }
    assert counts == {"carry": (0, 1, 0), "lift": (0, 0, pytest.approx(600)), "wave": (1, 0, 0)}
    assert "Annotated" in (tmp_path / "out/figures/timeline-1.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--window", 1], "name it with --model"),
        (["--model", "m.qhar", "--seeds", 2], "--seeds is for training"),
        (["--model", "m.qhar", "--preset", "light"], "cannot change preset"),
    ],
)
def test_evaluate_command_rejects_inapplicable_options(annotation_file, options, message, capsys):
    assert run_command("evaluate", annotation_file, *options) == 1
    assert message in capsys.readouterr().err


def test_train_command_prints_held_out_accuracy_and_lowest_recall_classes(videos, tmp_path, capsys):
    """One subject's `lift` is mislabelled as `wave`, so it is misclassified when that subject is held out."""
    rows = [
        (clip.path, "wave" if (clip.label, clip.subject) == ("lift", "person0") else clip.label, clip.subject)
        for clip in videos
    ]
    (tmp_path / "a.csv").write_text(
        "path,label,subject\n" + "".join("{},{},{}\n".format(*row) for row in rows)
    )
    arguments = ["train", tmp_path / "a.csv", "--preset", "light", "--method", "logistic", "-o"]
    assert run_command(*arguments, tmp_path / "m.qhar") == 0
    *_, accuracy, weakest = capsys.readouterr().err.splitlines()
    assert accuracy.startswith("Held-out accuracy: about 93%")
    assert weakest == "Weakest classes: wave 80%."
    assert run_command(*arguments, tmp_path / "m.onnx") == 1
    assert not (tmp_path / "m.onnx").exists()
