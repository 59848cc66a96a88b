"""End-to-end tests of the subcommands, through `main`."""

import json
import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from qiskit import qasm3

import qhar
from qhar.cli import main
from qhar.data import Clip
from qhar.data.video.io import read_frames

LIGHT_PRESET = ("--preset", "light")


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """A function that runs a command in `tmp_path`, and returns its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return exit_info.value.code, *capsys.readouterr()

    return run_command


@pytest.fixture
def clips_directory(videos, tmp_path):
    """A copy of the class directories, which a test may modify."""
    return shutil.copytree(videos[0].path.parents[1], tmp_path / "clips", ignore=lambda *_: ["manifest.csv"])


def test_demo_writes_every_output_and_marks_it_as_synthetic(run_cli, tmp_path):
    status, stdout, stderr = run_cli("demo", "--jobs", 1)
    assert status == 0
    assert "5 of 5" in stdout
    assert "synthetic" in stderr
    assert float(stdout.split("probabilities: ")[1].split()[0]) < 1e-4
    assert len(qhar.load("qhar-demo/model.qhar").classes_) == 5
    assert cv2.imread("qhar-demo/stages.png").std() > 10
    assert "synthetic" in (tmp_path / "qhar-demo/report.html").read_text()


def test_demo_rejects_a_directory_that_it_did_not_write(run_cli, tmp_path):
    (tmp_path / "model.qhar").write_text("mine")
    assert run_cli("demo", "-o", ".")[0] == 1
    assert (tmp_path / "model.qhar").read_text() == "mine"


def test_named_options_override_set_which_overrides_config(run_cli, clips_directory, tmp_path):
    config = '\ufeffpreset = "hardware"\r\nsteps = 20\r\nseed = 1\r\nhidden = 8\r\n'  # with a BOM and CRLF
    (tmp_path / "my.toml").write_text(config, encoding="utf-8")
    assert (
        run_cli("train", clips_directory, "--config=my.toml", "--set=hidden=9", "--set=seed=2", "--seed=3")[0]
        == 0
    )
    settings = qhar.load("model.qhar").settings.to_flat_dict()
    assert [settings[name] for name in ("n_patches", "steps", "hidden", "seed")] == [2, 20, 9, 3]
    (row,) = json.loads(run_cli("predict", "model.qhar", clips_directory / "lift/person0.mp4", "--json")[1])
    assert sum(row["probabilities"].values()) == pytest.approx(1)


def test_unreadable_files_are_all_reported_and_can_be_skipped(run_cli, clips_directory, tmp_path):
    (clips_directory / "lift/empty.mp4").touch()
    (clips_directory / "wave/notes.avi").write_text("no video")
    for command in ("check", "train"):
        status, stdout, stderr = run_cli(
            command, clips_directory, "--jobs", 1, *LIGHT_PRESET * (command == "train")
        )
        assert status == 1
        assert all(name in stdout + stderr for name in ("empty.mp4", "notes.avi"))
    assert not (tmp_path / "model.qhar").exists()
    status, _, stderr = run_cli("train", clips_directory, *LIGHT_PRESET, "--skip-bad", "--set", "steps=5")
    assert (status, "Trained on 12 clips" in stderr) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("train nowhere", "no file or directory"),
        ("train clips -o clips", "is a directory"),
        ("train clips -o clips/lift/person0.mp4", "also an input"),
        ("train clips --preset best", "no preset 'best'"),
        ("train clips --set steps", "NAME=VALUE"),
        ("train clips --config none.toml", "none.toml: No such file"),
        ("train clips --config clips/lift/person0.mp4", "not a TOML file"),
        ("train clips --device tpu", "not available"),
        ("predict clips/lift/person0.mp4 clips", "not a qhar model"),
        ("preview clips/lift/person0.mp4 -o out.txt", "must end in"),
        ("preview clips/lift -o clips/lift/1.png", "would become part of the clip"),
        ("circuit -o out.doc", "must end in"),
        ("circuit --backend aer:gpu", "aer:gpu"),
        ("evaluate clips --format weizman", "no format 'weizman'"),
        ("evaluate clips -o results.csv", "or a directory"),
        ("evaluate clips --seeds 100000000000000000000", "seeds must be"),
    ],
)
def test_invalid_arguments_print_one_error_and_write_nothing(
    run_cli, clips_directory, tmp_path, arguments, expected_message
):
    status, stdout, stderr = run_cli(*arguments.split())
    assert (status, stdout, stderr.count("\n")) == (1, "", 1)
    assert expected_message in stderr
    assert list(tmp_path.iterdir()) == [clips_directory]


def test_control_characters_in_labels_are_escaped(run_cli, clips_directory):
    (clips_directory / "lift").rename(clips_directory / "\x1b[2Jlift")
    stdout = run_cli("check", clips_directory, "--jobs", 1)[1]
    assert "[2Jlift" in stdout
    assert "\x1b" not in stdout


def test_preview_video_has_every_sampled_frame(run_cli, videos, tmp_path):
    assert run_cli("preview", videos[0].path, "-o", "out.mp4")[0] == 0
    assert len([*read_frames(Clip(video=tmp_path / "out.mp4"))]) == len([*read_frames(videos[0], rate=12.5)])


def test_extract_writes_one_row_per_clip(run_cli, clips_directory):
    assert run_cli("extract", clips_directory, *LIGHT_PRESET, "-o", "out.npz")[0] == 0
    with np.load("out.npz") as arrays:
        assert len(arrays["flow"]) == len(arrays["paths"]) == 12


def test_fine_tune_saves_a_model_for_the_backend(run_cli, trained_recognizer, videos, tmp_path):
    trained_recognizer.save("model.qhar")
    rows = [f"{clip.video},{clip.label}" for clip in videos]
    (tmp_path / "clips.csv").write_text("\n".join(["path,label", *rows]))
    command = "fine-tune", "model.qhar", "clips.csv", "--steps", 2, "--batch-size", 3
    status, stdout, _ = run_cli(*command, "--backend", "depolarizing:0.01", "--dry-run")
    assert (status, (tmp_path / "tuned.qhar").exists()) == (0, False)
    assert f"{6 * 2 * trained_recognizer.circuit.n_patches * 1024:,}" in stdout
    assert run_cli(*command, "--shots", 64, "-o", "model.qhar")[0] == 1
    assert run_cli(*command, "--shots", 64)[0] == 0
    expected = trained_recognizer.on(shots=64).fine_tune(videos, 2, batch_size=3).predict_proba(videos)
    np.testing.assert_allclose(qhar.load("tuned.qhar").predict_proba(videos), expected, atol=1e-3)


def test_circuit_exports_trained_weights_and_counts_routed_gates(run_cli, trained_recognizer):
    trained_recognizer.save("model.qhar")
    assert run_cli("circuit", "model.qhar", "-o", "out.qasm")[0] == 0
    angles = [gate.params[0] for gate in qasm3.load("out.qasm").data if gate.name == "ry"]
    assert sorted(angles) == pytest.approx(sorted(trained_recognizer.circuit.weight.tolist()), abs=1e-6)
    gate_count = json.loads(
        run_cli("circuit", "--preset", "hardware", "--backend", "fake:torino", "--json")[1]
    )
    assert gate_count["two_qubit_gates"] <= 40


def test_cache_clear_keeps_job_records_and_user_files(run_cli, clips_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("QHAR_CACHE_DIR", str(cache := tmp_path / "shared"))
    run_cli("evaluate", clips_directory, *LIGHT_PRESET, "--method", "knn", "--folds", 2, "--jobs", 1)
    assert {path.name for path in cache.iterdir()} == {"features", "cells", "traces"}
    expected_files = {
        cache / "jobs/ab" / f"{64 * 'a'}.json",
        cache / "features/01/mine.json",
        cache / "cells/a.png",
    }
    for path in expected_files:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert "features" in run_cli("cache", "--clear")[1]
    assert {path for path in cache.rglob("*") if path.is_file()} == expected_files


def test_train_and_predict_warn_about_skipped_manifest_rows(run_cli, clips_directory, tmp_path):
    rows = ["path,label", "clips/lift/person0.mp4,lift", "clips/wave/person0.mp4,wave", "gone.mp4,wave"]
    (tmp_path / "list.csv").write_text("\n".join(rows))
    for arguments in (
        ["train", "list.csv", *LIGHT_PRESET, "--set", "steps=5"],
        ["predict", "model.qhar", "list.csv"],
    ):
        assert run_cli(*arguments)[0] == 1
        status, stdout, stderr = run_cli(*arguments, "--skip-bad")
        assert (status, "Skipped list.csv, row 4" in stderr) == (0, True)
    assert len(stdout.splitlines()) == 2


def test_train_does_not_overwrite_its_config(run_cli, clips_directory, tmp_path):
    (tmp_path / "my.toml").write_text("steps = 5")
    assert "also an input" in run_cli("train", clips_directory, "--config", "my.toml", "-o", "my.toml")[2]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("circuit --no-pose", "--pose has no effect on `qhar circuit`"),
        ("extract clips --preset light --backend nowhere", "--backend has no effect"),
        ("train clips --preset light --method knn --backend aer", "does not have QI-CNN's circuit"),
        (
            "evaluate clips --preset light --method knn --protocol hold-out --folds 3",
            "no effect under hold-out",
        ),
    ],
)
def test_option_without_effect_warns_once(run_cli, clips_directory, arguments, expected_message):
    status, _, stderr = run_cli(*arguments.split())
    assert (status, stderr.count(expected_message)) == (0, 1)


def test_help_hides_ignored_options(run_cli):
    stdout = run_cli("preview", "--help")[1]
    assert ("--detector" in stdout, "--shots" in stdout) == (True, False)


def test_preview_accepts_runtime_settings_in_config(run_cli, videos, tmp_path):
    (tmp_path / "my.toml").write_text("max_executions = 9\nallow_noisy = true\njobs = 1\nshots = 0")
    assert run_cli("preview", videos[0].path, "--config", "my.toml")[0] == 0


@pytest.mark.parametrize("window_options", [[], ["--window", 0.5, "--no-merge"]])
def test_predict_writes_its_output_file_after_a_broken_pipe(
    run_cli, trained_recognizer, videos, tmp_path, monkeypatch, window_options
):
    trained_recognizer.save("model.qhar")
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with os.fdopen(write_fd, "w", buffering=1) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert run_cli("predict", "model.qhar", videos[0].path, *window_options, "-o", "out.json")[0] == 0
    assert json.loads((tmp_path / "out.json").read_text())[-1].get("end", 1.5) == pytest.approx(1.5, abs=0.1)


def test_stdout_with_legacy_encoding_does_not_raise(run_cli, tmp_path, monkeypatch):
    with (tmp_path / "out.txt").open("w", encoding="cp1252") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        assert run_cli("circuit")[0] == 0
    assert "Two-qubit gates" in (tmp_path / "out.txt").read_text("cp1252")


def test_importing_cli_loads_no_heavy_dependency():
    code = "import sys, qhar, qhar.cli; print(*{'numpy', 'torch', 'pydantic', 'cv2'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


def test_train_accepts_skeleton_layout_and_fps_and_reports_the_split(run_cli, tmp_path):
    rng = np.random.default_rng(0)
    for index, directory in enumerate(["train/a", "train/b", "test/a"] * 3):
        (tmp_path / "poses" / directory).mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "poses" / directory / f"{index}.npy", rng.uniform(0.6, 1, (20, 17, 3)))
    assert "depth or confidence" in run_cli("train", "poses", "--method", "knn")[2]
    status, _, stderr = run_cli(
        "train", "poses", "--method", "knn", "--skeleton-layout", "coco-17:xyc", "--fps", 10
    )
    assert (status, "split holds out 3 as test" in stderr) == (0, True)
    assert run_cli("predict", "model.qhar", "poses/test/a/2.npy")[0] == 0
