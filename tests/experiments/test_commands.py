"""The commands `evaluate`, `ablate` and `compare`."""

import json

import pytest

from qhar.cli import main
from qhar.data.synthetic import MOTION_CLASSES, render_scene
from qhar.data.video.io import write_video


@pytest.fixture
def run_command(manifest, fast_options, capsys):
    """A function that runs a subcommand on `manifest`, and returns its exit code, stdout and stderr."""

    def run_main(name, *arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([name, str(manifest), *fast_options, *map(str, arguments)])
        return exit_info.value.code, *capsys.readouterr()

    return run_main


def test_evaluate_prints_json_and_saves_a_single_html_file(run_command, tmp_path):
    exit_code, stdout, _ = run_command(
        "evaluate", "--json", "--test-backend", "torch", "--shots", 64, "-o", tmp_path / "r.html"
    )
    result = json.loads(stdout)
    assert (exit_code, result["protocol"], result["skipped"]) == (0, "leave-one-subject-out", {})
    assert result["accuracy"] > 0.8
    assert (result["settings"]["shots"], result["testing"]) == (None, {"backend": "torch", "shots": 64})
    assert [file.name for file in tmp_path.iterdir()] == ["r.html"]


def test_ablate_parses_comma_separated_variants_and_sweeps(run_command):
    arguments = [
        "--variant",
        "full,no-quantum",
        "--sweep",
        "shots=0, 32",
        "--seeds",
        1,
        "--protocol",
        "hold-out",
    ]
    variants = json.loads(run_command("ablate", "--json", *arguments)[1])["variants"]
    assert [row["name"] for row in variants] == ["full", "no-quantum", "shots=0", "shots=32"]
    assert [row["changes"] for row in variants[2:]] == [{}, {"shots": 32}]


def test_compare_prints_a_row_for_each_method(run_command):
    exit_code, stdout, _ = run_command("compare", "--method", "knn", "--protocol", "hold-out")
    assert exit_code == 0
    assert [line.split()[0] for line in stdout.split("\n\n")[1].splitlines()] == ["Method", "qi-cnn", "knn"]


def test_evaluate_scores_every_target_of_a_multi_label_set(tmp_path, fast_options, capsys):
    (tmp_path / "ClipSets").mkdir()
    for person, split in enumerate(["train", "test"]):
        for index, action in enumerate(["Eat", "Run"]):
            scene = render_scene(MOTION_CLASSES[index], person, seconds=1)
            write_video(tmp_path / f"AVIClips/{split}{index}.avi", scene.frames, scene.rate)
            (tmp_path / f"ClipSets/{action}_{split}.txt").write_text(
                f"{split}{index} 1\n{split}{1 - index} -1\n"
            )
    with pytest.raises(SystemExit):
        main(["evaluate", str(tmp_path), "--json", *fast_options])
    result = json.loads(capsys.readouterr().out)
    assert [row["label"] for row in result["targets"]] == ["Eat", "Run"]
    assert (
        result["mean_average_precision"]
        == sum(row["average_precision"]["value"] for row in result["targets"]) / 2
    )


def test_invalid_options_print_one_error_line_before_training(run_command, manifest, training_sets):
    for arguments, message in [
        (["ablate", "--sweep", "n_qubits"], "--sweep takes NAME=A,B,C"),
        (["ablate", "--add", manifest.with_name("absent.toml")], "absent.toml"),
        (["evaluate", "-o", manifest], "not a writable directory"),
        (["compare", "--method", "svn"], "no method named 'svn'"),
    ]:
        exit_code, stdout, stderr = run_command(*arguments)
        assert (exit_code, stdout, stderr.count("\n")) == (1, "", 1)
        assert message in stderr
    assert not training_sets
