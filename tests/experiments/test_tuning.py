"""`tune` and the command of that name."""

import json
import tomllib

import numpy as np
import pytest

import qhar
from qhar.cli import main
from qhar.cli.options import replace_zero_shots_with_none
from qhar.errors import InputError, QharError

FAST_SETTINGS = {"jobs": 1, "parts": 0, "weighting": "none"}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Skeletons of two poses: four training subjects, and one test subject whose files are corrupt."""
    directory, rng = tmp_path_factory.mktemp("skeletons"), np.random.default_rng(0)
    poses, lines = rng.normal(size=(2, 6, 3)), ["path,label,subject,split"]
    for subject, label, repetition in np.ndindex(5, 2, 2):
        name = f"{subject}-{label}-{repetition}.npy"
        np.save(directory / name, poses[label] + rng.normal(0, 0.05, (8, 6, 3)))
        if subject == 4:
            (directory / name).write_text(name)
        lines.append(f"{name},pose{label},p{subject},{'test' if subject == 4 else 'train'}")
    (directory / "manifest.csv").write_text("\n".join(lines))
    return directory / "manifest.csv"


def test_tune_finds_a_better_setting_without_reading_test_clips(manifest):
    result = qhar.tune(
        manifest, steps=1, space={"steps": [2, 40]}, trials=8, n_folds=2, n_qubits=3, **FAST_SETTINGS
    )
    assert result.best == {"steps": 40}
    assert result.model.settings.training.steps == 40
    assert len(result.trials) == 3
    assert (result.metadata.clips, result.metadata.protocol) == (16, "grouped-k-fold")


def test_initial_model_wins_a_tie(manifest):
    result = qhar.tune(manifest, method="knn", space={"rate": (5, 9)}, trials=2, n_folds=2, **FAST_SETTINGS)
    assert (len(result.trials), result.best) == (2, {})


def test_default_space_excludes_settings_that_the_user_set(manifest):
    result = qhar.tune(manifest, steps=3, n_layers=3, trials=2, n_folds=2, n_qubits=3, **FAST_SETTINGS)
    assert set(result.trials[1].settings) == {"learning_rate", "hidden", "spread"}
    result = qhar.tune(manifest, method="knn", options={"k": 2}, trials=2, n_folds=2, **FAST_SETTINGS)
    assert set(result.trials[1].settings) == {"metric", "weighted"}


def test_zero_shots_means_exact_simulation(manifest):
    result = qhar.tune(
        manifest, steps=1, shots=8, space={"shots": [0]}, trials=2, n_qubits=3, **FAST_SETTINGS
    )
    assert (result.trials[1].settings, result.trials[1].error) == ({"shots": 0}, None)


def test_failed_trial_is_recorded_and_the_search_continues(manifest, tmp_path):
    result = qhar.tune(
        manifest, method="knn", space={"descriptors": [["hog"]]}, trials=2, n_folds=2, **FAST_SETTINGS
    )
    assert result.best == {}
    assert "Trial 2 failed: The descriptors ['hog'] are constant or missing" in str(result)
    assert "Trial 2 failed" in result.save(tmp_path).read_text(encoding="utf-8")


def test_to_toml_round_trips_the_best_settings(manifest):
    result = qhar.tune(
        manifest, preset="paper", shots=None, method="knn", options={"k": 2}, trials=1, **FAST_SETTINGS
    )
    assert (
        qhar.Recognizer(**replace_zero_shots_with_none(tomllib.loads(result.to_toml()))).settings
        == result.model.settings
    )


def test_train_command_accepts_the_config_that_tune_writes(manifest, tmp_path, capsys):
    config, model = str(tmp_path / "tuned.toml"), str(tmp_path / "model.qhar")
    options = "--method knn --set options={k=16,weighted=false} --vary k=1..3 --trials 3 --folds 2 --jobs 1"
    with pytest.raises(SystemExit, match="0"):
        main(["tune", str(manifest), *options.split(), "--set", "parts=0", "-o", config, "--json"])
    best = json.loads(capsys.readouterr().out)["best"]
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(manifest), "--config", config, "-o", model])
    assert qhar.load(model).settings.options == {"k": best["k"], "weighted": False}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"space": {"n_layer": (1, 3)}}, "did you mean n_layers"),
        ({"space": {"n_layers": (-1, 3)}}, "n_layers cannot be -1"),
        ({"space": {"n_layers": (3, 1)}}, "the lower first"),
        ({"space": {"n_layers": 3}}, "give a tuple"),
        ({"space": {"seed": (0, 9)}}, "cannot be searched"),
        ({"method": "logistic", "options": {"C": 1}}, "already set"),
        ({"optimiser": "grid"}, "choose from qwsa"),
    ],
)
def test_tune_rejects_invalid_search_arguments(manifest, arguments, message):
    with pytest.raises(InputError, match=message):
        qhar.tune(manifest, **arguments)


def test_tune_rejects_a_paid_backend(manifest):
    with pytest.raises(QharError, match="Nothing was sent"):
        qhar.tune(manifest, method="knn", backend="ibm:torino")


@pytest.mark.parametrize("arguments", [["--vary", "k"], ["--vary", "k=1.."], ["-o", "tuned.json"]])
def test_tune_command_names_an_invalid_option(manifest, capsys, arguments):
    with pytest.raises(SystemExit, match="1"):
        main(["tune", str(manifest), *arguments])
    assert arguments[1] in capsys.readouterr().err


def test_recorded_call_keeps_ranges_and_fold_count(manifest):
    result = qhar.tune(manifest, method="knn", space={"k": (1, 3)}, n_folds=10, trials=1, jobs=1)
    assert "space={'k': (1, 3)}" in result.metadata.command
    assert "n_folds=10" in result.metadata.command
