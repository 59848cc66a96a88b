"""Sweeps and factorial grids of `ablate`, their figures, and dry runs."""

import json
import shlex
from collections import Counter

import numpy as np
import pytest
from qiskit.circuit.library import efficient_su2, real_amplitudes
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qhar
from qhar.cli import main
from qhar.errors import InputError
from qhar.preprocessing.vectorizer import Vectorizer
from qhar.report.sweep_figures import SweepPoint, plot_accuracy_curves

SINGLE_RUN = {"seeds": 1, "protocol": "hold-out"}


def build_cx_noise_model(strength):
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(strength, 2), "cx")
    return model


def run_command(capsys, *arguments):
    """Run the command line, assert that it succeeds, and return its stdout."""
    with pytest.raises(SystemExit) as exit_info:
        main([*map(str, arguments)])
    assert exit_info.value.code == 0
    return capsys.readouterr().out


def test_grid_covers_every_combination_and_trains_once_per_training_config(data, model, training_sets):
    grid = {"qubits": [2, 3], "n_layers": np.array([0, 1]), "test_shots": [4, 0]}
    result = qhar.ablate(data, model, grid=grid, **SINGLE_RUN)
    assert [tuple(row["settings"].values()) for row in result.to_dict()["variants"]] == [
        (n_qubits, depth, shots) for n_qubits in (2, 3) for depth in (0, 1) for shots in (4, 0)
    ]
    assert len(training_sets) == 4
    assert list(result.to_frame().columns[:4]) == ["n_qubits", "n_layers", "test_shots", "accuracy"]
    assert [figure.name for figure in result.build_report().build_figures()] == ["grid-lines", "grid-map"]
    assert result._repr_html_().count("<img") == 2


def test_shared_training_is_cached_and_matches_separate_training(
    data, model, training_sets, monkeypatch, tmp_path
):
    shared = qhar.ablate(data, model, grid={"test_shots": [4, 16]}, **SINGLE_RUN)
    qhar.ablate(data, model, grid={"test_shots": [16, 4]}, **SINGLE_RUN)
    assert len(training_sets) == 1
    monkeypatch.setenv("QHAR_CACHE_DIR", str(tmp_path / "other"))
    separate = qhar.evaluate(data, model, test_backend="torch", shots=16, **SINGLE_RUN)
    np.testing.assert_array_equal(
        separate.outcome.probabilities, shared["test_shots=16"].outcome.probabilities
    )


def test_fold_is_pooled_once_for_all_models_with_identical_results(
    data, model, training_sets, monkeypatch, tmp_path
):
    calls, fit_transform = [], Vectorizer.fit_transform
    monkeypatch.setattr(Vectorizer, "fit_transform", lambda *args: calls.append(0) or fit_transform(*args))
    shared = qhar.ablate(data, model, grid={"parts": [0, 2], "n_layers": [0, 1]}, seeds=1)
    assert (len(training_sets), len(calls)) == (12, 6)
    monkeypatch.setenv("QHAR_CACHE_DIR", str(tmp_path / "other"))
    separate = qhar.evaluate(data, model, parts=2).outcome.probabilities
    np.testing.assert_array_equal(separate, shared["parts=2, n_layers=1"].outcome.probabilities)


def test_noise_mitigation_and_shots_factors_share_one_training(data, model, training_sets):
    grid = {"depolarizing": [0, 1], "mitigation": ["none", "zne"], "shots": [2000]}
    result = qhar.ablate(data, model, grid=grid, **SINGLE_RUN)
    assert len(training_sets) == 1
    assert result.metadata.testing == {"backend": "depolarizing:0", "shots": 2000, "mitigation": "none"}
    noiseless_accuracy, _, noisy_accuracy, _ = (row.accuracy for row in result.rows)
    assert noisy_accuracy < 0.7 < noiseless_accuracy


@pytest.mark.parametrize("to_backend", [lambda model: model, lambda model: AerSimulator(noise_model=model)])
def test_noise_models_get_distinct_names_and_are_recorded(data, model, to_backend):
    backends = [to_backend(build_cx_noise_model(strength)) for strength in (0.016, 0.16)]
    result = qhar.ablate(data, model, sweep={"test_backend": backends}, shots=None, **SINGLE_RUN)
    _, *rows = json.loads(json.dumps(result.to_dict()))["variants"]
    assert all("noise-" in row["name"] and "(" not in row["name"] for row in rows)
    error_probabilities = [row["changes"]["noise_model"]["errors"][0]["probabilities"][1] for row in rows]
    assert error_probabilities == pytest.approx([0.001, 0.01])


def test_dict_keys_name_the_levels_of_a_factor(data, model):
    ansatzes = {"real": real_amplitudes(3, reps=1), "complex": efficient_su2(3, reps=1)}
    result = qhar.ablate(data, model, grid={"ansatz": ansatzes}, **SINGLE_RUN)
    assert [len(result[f"ansatz={name}"].circuit.weight) for name in ansatzes] == [6, 12]


def test_incompatible_combinations_are_left_out(data, model):
    result = qhar.ablate(
        data, model, grid={"encoding": ["amplitude", "angle"], "reupload": [False, True]}, **SINGLE_RUN
    )
    assert list(result.left_out) == ["encoding=amplitude, reupload=True"]
    assert len(result.rows) == 3
    assert "grid-map" in {
        figure.name for section in result.build_report().build_page().sections for figure in section.figures
    }


def test_clips_per_class_sweep_trains_on_nested_subsets(data, model, training_sets):
    result = qhar.ablate(data, model, sweep={"clips_per_class": [1, 3]}, **SINGLE_RUN)
    assert [set(Counter(dataset.labels).values()) for dataset in training_sets] == [{4}, {1}, {3}]
    assert set(training_sets[1]) < set(training_sets[2])
    [axes] = result.build_report().build_figures()[-1].figure.axes
    assert (axes.get_xlabel(), axes.get_xticks().tolist()) == ("Training clips per class", [1, 3, 4])


def test_sweep_figure_has_a_numeric_axis_with_the_base_level_and_a_factor_title(data, model):
    result = qhar.ablate(data, model, sweep={"n_layers": [6, 2, 3], "noise": [0.1]}, **SINGLE_RUN)
    _, layers, noise = (figure.figure.axes[0] for figure in result.build_report().build_figures())
    assert layers.get_xticks().tolist() == [1, 2, 3, 6]
    assert (noise.get_xlabel(), result.rows[-1].name) == ("Noise added in training", "training_noise=0.1")


def test_shots_axis_is_logarithmic_and_ends_with_exact():
    points = [SweepPoint({"shots": shots}, 0.5, (0.4, 0.6)) for shots in (0, 16, 256, 4096)]
    [axes] = plot_accuracy_curves(points, "shots").axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["16", "256", "4096", "exact"]
    np.testing.assert_allclose(np.diff(axes.get_xticks()), np.log(16))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"ansatz": ["ry", "rz"]}}, "ansatz=rz.*must be one of"),
        ({"grid": {"n_layer": [1]}}, "did you mean n_layers"),
        ({"grid": {"qubits": [2], "n_qubits": [3]}}, "given twice"),
        ({"grid": {"n_layers": [1]}, "variants": ["pca"]}, "stands alone"),
        ({"grid": {"mitigation": ["none", "zne"]}}, "without noise"),
        ({"grid": {"depolarizing": [0.1], "test_backend": ["aer"]}}, "give one of them"),
        ({"grid": {"clips_per_class": [0.5]}}, "clips_per_class must be an integer"),
        ({"grid": {"steps": range(1, 201), "hidden": range(1, 201)}}, "the limit is 10,000"),
    ],
)
def test_ablate_rejects_invalid_grids_before_training(data, model, training_sets, arguments, message):
    with pytest.raises(InputError, match=message):
        qhar.ablate(data, model, **arguments)
    assert not training_sets


def test_recorded_command_reproduces_the_result(manifest, fast_settings, fast_options, capsys, training_sets):
    cli_result = json.loads(
        run_command(
            capsys, "ablate", manifest, *fast_options, "--grid", "n_layers=0,1", "--seeds=1", "--json"
        )
    )
    assert json.loads(run_command(capsys, *shlex.split(cli_result["command"])[1:])) == cli_result

    python_result = qhar.ablate(manifest, grid={"n_layers": [0, 1]}, seeds=1, **fast_settings)
    assert eval(python_result.metadata.command).to_dict()["variants"] == cli_result["variants"]
    assert "qhar.ablate(" in python_result.build_report().build_page().render_html()
    assert len(training_sets) == 6


def test_dry_run_sums_the_whole_experiment_without_training(manifest, capsys, training_sets):
    options = (
        "--preset=hardware",
        "--set=n_qubits=3",
        "--test-backend=fake:manila",
        "--shots=100",
        "--seeds=2",
    )
    plan = json.loads(
        run_command(capsys, "ablate", manifest, *options, "--grid=mitigation=none,zne", "--dry-run", "--json")
    )
    assert (plan["circuits"], plan["jobs"], plan["shots"]) == (2 * 18 * 2 * 2 * (1 + 3), 2 * 3 * (1 + 3), 100)
    assert "QPU time" in run_command(capsys, "evaluate", manifest, *options, "--dry-run")
    assert not training_sets


@pytest.mark.parametrize(
    "options",
    [{"gradient": "spsa"}, {}, {"train_circuit": False}, {"trained_map": True, "encoding": "staircase"}],
)
def test_training_dry_run_equals_the_executions_spent(options):
    settings = {"n_qubits": 2, "n_layers": 1, "steps": 2, "batch_size": 2, "shots": 8} | options
    model = qhar.Recognizer("hardware", backend="depolarizing:0.01", **settings)
    planned_executions = model.dry_run().executions
    model.fit((np.random.default_rng(0).normal(size=(8, 5)), [0, 1] * 4))
    assert model.circuit.backend.budget.spent == planned_executions
