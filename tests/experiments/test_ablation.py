"""`ablate` with built-in and custom variants, and `compare`."""

import os
from collections import Counter

import numpy as np
import pytest
from qiskit.circuit.library import real_amplitudes

import qhar
from qhar.core.methods import METHODS
from qhar.errors import InputError, QharError
from qhar.experiments.controls import BUILT_IN_VARIANTS, build_variant
from qhar.models.qicnn_method import QICNNMethod
from qhar.results.statistics import adjust_holm


@pytest.fixture(scope="module")
def result(data, model):
    return qhar.ablate(data, model, seeds=1)


def test_each_variant_runs_or_is_left_out_with_a_reason(result):
    assert result.left_out == {
        **dict.fromkeys(
            ["no-hog", "no-gist", "no-flow", "no-filter", "no-segmentation"], "the clips have no video"
        ),
        "no-skeleton": "no other descriptor would be left",
    }
    assert {*result.evaluations, *result.left_out} == {"full", *BUILT_IN_VARIANTS}
    state_hashes = {name: result[name].outcome.records[0]["state_hash"] for name in result.evaluations}
    assert state_hashes.pop("pca") == state_hashes["no-fuzzy"]  # as its description says
    assert len(set(state_hashes.values())) == len(state_hashes)


def test_differences_are_paired_with_the_full_model_and_holm_corrected(result):
    full, *variants = result.to_dict()["variants"]
    assert (full["name"], full["difference"], full["interval"]) == ("full", 0, [0, 0])
    for row in variants:
        assert row["difference"] == pytest.approx(row["accuracy"] - full["accuracy"])
        assert row["interval"][0] <= row["difference"] <= row["interval"][1]
        assert ("the data support" in row["verdict"]) == (row["p_holm"] < 0.05)
    assert [row["p_holm"] for row in variants] == adjust_holm([row["p_value"] for row in variants])
    assert list(result.to_frame().index) == list(result.evaluations)


def test_report_flags_controls_that_an_input_projection_makes_uninformative(data, model, result):
    assert all(row.informative for row in result.rows)
    assert "observables=singles" in str(result)
    variants = ["no-quantum", "no-fuzzy", "shuffled-labels"]
    model = model.clone(encoding="amplitude", trained_map=True)
    projected = qhar.ablate(data, model, variants=variants, seeds=1, protocol="hold-out")
    assert [row.name for row in projected.rows if row.informative] == ["full", "shuffled-labels"]
    assert "uninformative here" in str(projected)
    assert "uninformative here" in projected.build_report().build_page().render_html()


def test_report_states_each_verdict_once(result):
    for text in (str(result), result.build_report().build_page().render_html()):
        assert text.count("do not support a difference") == text.count("Intervals are 95%") == 1


def test_shuffled_labels_score_at_chance(make_manifest, model):
    result = qhar.ablate(make_manifest(repetition_count=6), model, variants=["shuffled-labels"], seeds=4)
    assert result["full"].accuracy > 0.95
    assert result["shuffled-labels"].accuracy == pytest.approx(1 / 3, abs=0.15)
    assert result.rows[1].supported
    assert "next to no mistakes" in str(result)


@pytest.mark.parametrize(
    "circuit", [{"encoding": "amplitude", "components": 63}, {"encoding": "block-amplitude", "n_patches": 5}]
)
def test_classical_twin_matches_the_parameter_count(data, model, circuit):
    full_model = model.clone(n_qubits=8, n_layers=3, parts=7, steps=2, **circuit)
    full, twin = qhar.ablate(data, full_model, variants=["classical-twin"], seeds=1, protocol="hold-out").rows
    assert twin.costs.parameters == pytest.approx(full.costs.parameters, rel=0.01)
    assert twin.informative


def test_build_variant_changes_one_setting_or_returns_a_reason(model, make_clip_features):
    video_clips = [make_clip_features(hog=np.zeros((1, 1, 1)))]
    paper_model = model.clone(descriptors=("hog", "gist", "skeleton"))
    assert build_variant("no-hog", paper_model, video_clips, 2).changes == {
        "descriptors": ["gist", "skeleton"]
    }
    assert build_variant("no-filter", paper_model, video_clips, 2).changes == {"denoise": False}
    assert build_variant("no-segmentation", paper_model, video_clips, 2).changes == {"segment": False}
    assert build_variant("no-flow", paper_model, video_clips, 2) == "the model does not use flow"
    assert (
        build_variant("no-skeleton", paper_model, video_clips, 2)
        == "the clips have no skeletons, and pose is off"
    )
    assert build_variant("no-hog", paper_model.clone(method="svm"), video_clips, 2).changes == {
        "descriptors": ["gist", "skeleton"]
    }
    assert "does not have" in build_variant("no-quantum", paper_model.clone(method="svm"), video_clips, 2)
    assert (
        build_variant("pca", paper_model.clone(weighting="pca"), video_clips, 2)
        == "the full model is already like this"
    )


def test_no_entanglement_removes_the_two_qubit_gates_of_a_custom_ansatz(data, model):
    custom_model = model.clone(ansatz=real_amplitudes(3, reps=1))
    result = qhar.ablate(data, custom_model, variants=["no-entanglement"], seeds=1, protocol="hold-out")
    assert [gate.name for gate in result["no-entanglement"].circuit.ansatz.gates] == ["ry"] * 6
    with pytest.raises(InputError, match="no effect on your own circuit"):
        qhar.ablate(data, custom_model, sweep={"layers": [1, 2]})


def test_ablate_combines_sweeps_with_variants_from_toml(data, model, training_sets, tmp_path):
    (path := tmp_path / "custom.toml").write_text("[deep]\nn_layers = 2\n[sampled]\ntest_shots = 8\n")
    sweep = {"train_share": [0.25, 0.5], "qubits": np.array([2])}
    result = qhar.ablate(data, model, add=path, sweep=sweep, seeds=1, protocol="hold-out")
    assert {row.name: row.changes for row in result.rows} == {
        "full": {},
        "deep": {"n_layers": 2},
        "sampled": {"testing": {"shots": 8}},
        "train_share=0.25": {"train_share": 0.25},
        "train_share=0.5": {"train_share": 0.5},
        "qubits=2": {"n_qubits": 2},
    }
    assert [set(Counter(training_sets[index].labels).values()) for index in (0, 2, 3)] == [{4}, {1}, {2}]
    assert set(training_sets[2]) < set(training_sets[3])
    figure_names = {
        figure.name for section in result.build_report().build_page().sections for figure in section.figures
    }
    assert {"forest", "sweep-train_share", "sweep-n_qubits"} <= figure_names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variants": ["no-qantum"]}, "no variant 'no-qantum'"),
        ({"add": {"custom": {"n_layer": 2}}}, "variant 'custom'.*did you mean n_layers"),
        ({"add": {"n_layers": 2}}, "must be a table"),
        ({"add": {"full": {}}}, "built in"),
        ({"add": {"large-budget": {"max_executions": 10**9}}}, "same for every variant"),
        ({"sweep": {"train_share": [50]}}, r"train_share must be in \(0, 1\]; got 50"),
        ({"sweep": {"n_qubits": 4}}, "list of values"),
        ({"sweep": {"preset": ["paper"]}}, "preset is the same for every variant"),
        ({"add": {"lr-0": {"1": {"learning_rate": 0.1}}}}, r'write \["lr-0.1"\]'),
        ({"add": {"custom": {"test_shots": ""}}}, "shots cannot be ''"),
        ({"add": {"custom": {"shuffle_labels": "false"}}}, "true or false"),
        ({"add": {"custom": {"method": "knn", "test_backend": "aer"}}}, "this model has none"),
        ({"add": os.devnull}, "has no variants"),
    ],
)
def test_ablate_rejects_invalid_variants_before_training(data, model, training_sets, arguments, message):
    with pytest.raises(InputError, match=message):
        qhar.ablate(data, model, **arguments)
    assert not training_sets


def test_compare_uses_the_same_folds_and_lists_failed_methods(data, model, training_sets, monkeypatch):
    class QICNNCopy(QICNNMethod):
        requires_download = False

    class Offline(QICNNMethod):
        requires_download = True

        def fit(self, *_):
            raise QharError("The weights cannot be downloaded.")

    for name in set(METHODS.built_in) - {"qi-cnn"}:
        monkeypatch.delitem(METHODS.built_in, name)
    for method_class in (QICNNCopy, Offline):
        monkeypatch.setattr(qhar, method_class.__name__, method_class, raising=False)
        monkeypatch.setitem(METHODS.built_in, method_class.__name__.lower(), f"qhar:{method_class.__name__}")

    result = qhar.compare(data, model)
    assert [(row["name"], row["difference"]) for row in result.to_dict()["methods"]] == [
        ("qi-cnn", 0),
        ("qicnncopy", 0),
    ]
    assert training_sets[::2] == training_sets[1::2]
    assert not result.left_out
    all_methods = qhar.compare(data, model, methods="all")
    assert all_methods.left_out == {"offline": "The weights cannot be downloaded."}
    assert "The weights cannot be downloaded." in all_methods.build_report().build_page().render_html()
    with pytest.raises(InputError, match="no method named 'svn'"):
        qhar.compare(data, model, methods=["svn"])
