import csv
import json
import signal

import pytest

from qhar.cli import main
from qhar.data.video.io import probe_video
from qhar.data.video.spool import FrameSpool


@pytest.fixture
def run_predict(model, tmp_path, monkeypatch, capsys):
    """A function that runs `qhar predict` in `tmp_path`, and returns its exit status, stdout and stderr."""
    model.save(tmp_path / "model.qhar")
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["predict", "model.qhar", *map(str, arguments), "--jobs", "1"])
        return exit_info.value.code, *capsys.readouterr()

    return run_command


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_window_writes_every_output_format(run_predict, multi_scene_video, labels, tmp_path):
    outputs = [token for suffix in ("json", "csv", "svg", "MP4") for token in ("-o", f"out/a.{suffix}")]
    status, stdout, _ = run_predict(multi_scene_video, "--window", 1.5, "--json", *outputs)
    rows = json.loads(stdout)
    assert status == 0
    assert [*rows[0]] == ["path", "start", "end", "label", "probabilities", "reason", "best"]
    assert [row["label"] for row in rows] == [labels["wave"], None, labels["lift"]]
    assert json.loads((tmp_path / "out/a.json").read_text()) == rows
    csv_rows = read_csv_rows(tmp_path / "out/a.csv")
    assert [row["label"] for row in csv_rows] == ["'=Übung $x$", "", "<b>x</b>"]
    assert float(csv_rows[2]["p(<b>x</b>)"]) == rows[2]["probabilities"]["<b>x</b>"]
    assert probe_video(tmp_path / "out/a.MP4") == (6, 20)
    assert len(list((tmp_path / "out").iterdir())) == 4


def test_whole_clips_are_written_to_json_and_csv(run_predict, clips, tmp_path):
    status, stdout, _ = run_predict(clips[0].video, clips[-1].video, "-o", "a.json", "-o", "a.csv")
    rows = json.loads((tmp_path / "a.json").read_text())
    assert (status, len(stdout.splitlines())) == (0, 2)
    assert [*rows[0]] == ["path", "label", "reason", "best", "probabilities"]
    assert [row["label"] for row in rows] == [clips[0].label, clips[-1].label]
    assert [row["path"] for row in read_csv_rows(tmp_path / "a.csv")] == [row["path"] for row in rows]


def test_sigint_on_a_stream_saves_the_results_without_credentials(
    run_predict, multi_scene_video, serve_video, labels, tmp_path, monkeypatch
):
    def add_and_interrupt(spool, frame, add_frame=FrameSpool.add_frame):
        add_frame(spool, frame)
        if frame.time == 4:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(FrameSpool, "add_frame", add_and_interrupt)
    status, stdout, stderr = run_predict(
        serve_video(multi_scene_video, stall=True), "--window", 1.5, "-o", "a.json", "-o", "a.mp4"
    )
    text = (tmp_path / "a.json").read_text()
    rows = json.loads(text)
    assert (status, rows[0]["label"], len(stdout.splitlines())) == (0, labels["wave"], len(rows))
    assert probe_video(tmp_path / "a.mp4").duration == pytest.approx(rows[-1]["end"])
    assert rows[-1]["end"] > 4
    assert "secret" not in stdout + stderr + text


def test_unreadable_files_are_all_reported_or_skipped(run_predict, clips, tmp_path):
    for name in ("a.mp4", "b.mp4"):
        (tmp_path / name).touch()
    arguments = ("a.mp4", clips[0].video, "b.mp4", "--window", 2, "--json")
    status, stdout, stderr = run_predict(*arguments)
    assert (status, stdout, stderr.count("the file is empty")) == (1, "", 2)
    status, stdout, stderr = run_predict(*arguments, "--skip-bad")
    assert (status, len(json.loads(stdout)), stderr.count("Skipped")) == (0, 1, 2)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("a.mp4 -o a.png", "--window"),
        ("a.mp4 --per-person", "--per-person applies only with --window"),
        ("a.mp4 --window 1 -o a.txt", "must end in one of .json"),
        ("a.mp4 --window 1 -o a.mp4", "would be overwritten"),
        ("a.mp4 a.npy --window 1 -o a.png", "needs exactly one source"),
        ("a.npy --window 1 -o b.mp4", "needs a video to annotate"),
        ("rtsp://admin:secret@127.0.0.1/cam", "rtsp://127.0.0.1 is live"),
        ("rstp://admin:secret@127.0.0.1/cam --window 1", "give an address such as rtsp://"),
    ],
)
def test_invalid_arguments_print_one_error_without_credentials(
    run_predict, tmp_path, arguments, expected_message
):
    for name in ("a.mp4", "a.npy"):
        (tmp_path / name).touch()
    status, stdout, stderr = run_predict(*arguments.split())
    assert (status, stdout, len(stderr.splitlines())) == (1, "", 1)
    assert expected_message in stderr
    assert "secret" not in stderr
