"""`evaluate`: data isolation, the record cache, execution budgets and saved reports."""

import csv
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from qiskit.providers.fake_provider import GenericBackendV2
from sklearn.metrics import average_precision_score
from threadpoolctl import threadpool_limits

import qhar
from qhar.circuits.hardware.provider import Provider
from qhar.errors import InputError, QharError, QharWarning
from qhar.experiments import evaluate_targets, runner
from qhar.files import get_cache_directory


def assign_splits(data, **splits):
    """Return `data` with the split of each clip set to `splits[subject]`, or None."""
    return replace(data, clips=tuple(replace(clip, split=splits.get(clip.subject)) for clip in data))


def test_fold_probabilities_equal_those_of_fit_and_predict_proba(data, model):
    result, is_test = qhar.evaluate(data, model), np.array([clip.subject == "s0" for clip in data])
    outcome = result.outcome
    with threadpool_limits(1):  # as in a fold run: training amplifies the rounding error of parallel sums
        expected = model.clone().fit(data[~is_test]).predict_proba(data[is_test])
    assert outcome.probabilities[is_test[outcome.clip_indices]] == pytest.approx(expected, abs=1e-5)
    assert sorted(outcome.clip_indices) == list(range(len(data)))
    assert result.accuracy > 0.9
    assert "n_qubits=3" in str(result).splitlines()[0]
    assert result.to_dict()["protocol"] == "leave-one-subject-out"
    assert result.to_frame().loc["(average)", "accuracy"] == result.accuracy


def test_test_clips_do_not_leak_into_the_fitted_state(make_manifest, model):
    data = assign_splits(qhar.load_dataset(make_manifest()), s2="test")

    def get_state_hash_and_probabilities(clips):
        outcome = qhar.evaluate(clips, model).outcome
        return outcome.records[0]["state_hash"], outcome.probabilities.tolist()

    before = get_state_hash_and_probabilities(data)
    for clip in data.select_split("test"):
        np.save(clip.path, 5 * np.load(clip.path)[:, ::-1] ** 2)
    relabelled = replace(
        data, clips=tuple(replace(clip, label="bow") if clip.split == "test" else clip for clip in data)
    )
    after = get_state_hash_and_probabilities(relabelled)
    assert after[0] == before[0]
    assert after[1] != before[1]
    np.save(data[0].path, np.load(data[0].path) ** 2)
    assert get_state_hash_and_probabilities(data)[0] != before[0]


def test_explicit_protocol_overrides_test_split_but_never_trains_on_val(data, model, training_sets):
    qhar.evaluate(assign_splits(data, s1="test", s2="val"), model, protocol="leave-one-subject-out")
    assert [{(clip.subject, clip.split) for clip in dataset} for dataset in training_sets] == [
        {("s1", "train"), ("s2", "val")},
        {("s0", "train"), ("s2", "val")},
    ]


def test_class_absent_from_the_training_fold_has_zero_recall(data, model):
    imbalanced = data[[clip.label != "bow" or clip.subject == "s0" for clip in data]]
    with pytest.warns(QharWarning, match="'bow' has only one subject"):
        result = qhar.evaluate(imbalanced, model)
    assert result.get_scores("bow")["recall"].value == 0
    assert result.get_scores("wave")["recall"].value == 1
    json.dumps(result.to_dict(), allow_nan=False)


def test_intervals_are_over_clips_when_subjects_are_unknown(data, model):
    without_subjects = replace(data, clips=tuple(replace(clip, subject=None) for clip in data))
    result = qhar.evaluate(without_subjects, model, seed=4, seeds=2, n_folds=2).to_dict()
    assert (result["seeds"], result["intervals_over"]) == ([4, 5], "clips")
    assert "subjects were unknown" in result["protocol_description"]
    assert np.sum(result["confusion_matrix"]) == 2 * len(data)
    assert result["accuracy"] == pytest.approx(np.mean(result["accuracy_by_seed"]))
    assert result["interval"] == pytest.approx(result["metrics"]["accuracy"]["interval"])


def test_cached_record_is_reused_unless_corrupt_or_settings_or_code_change(
    data, model, training_sets, monkeypatch
):
    def count_trainings(**settings):
        training_sets.clear()
        qhar.evaluate(data, model, protocol="hold-out", **settings)
        return len(training_sets)

    assert [count_trainings(), count_trainings(), count_trainings(jobs=2)] == [1, 0, 0]
    (record_path,) = get_cache_directory().glob("cells/*/*.json")
    record_path.write_text(record_path.read_text().replace('"parameters": ', '"parameters": 1'))
    assert [count_trainings(), count_trainings(), count_trainings(hidden=8), count_trainings(seed=1)] == [
        1,
        0,
        1,
        1,
    ]
    monkeypatch.setattr(runner, "hash_source_files", lambda: "edited")
    assert count_trainings() == 1


def test_skipped_clips_are_listed_and_excluded_from_the_folds(make_manifest, model):
    data = qhar.load_dataset(make_manifest(), skip_bad=True)
    data[0].path.write_bytes(b"")
    with pytest.warns(QharWarning, match="Skipped"):
        result = qhar.evaluate(data, model)
    assert list(result.to_dict()["skipped"]) == [data[0].name]
    assert len(result.outcome.clip_indices) == len(data) - 1


def test_shots_apply_only_to_testing_with_a_test_backend(data, model):
    exact = qhar.evaluate(data, model, protocol="hold-out").outcome
    sampled = qhar.evaluate(data, model, protocol="hold-out", test_backend="torch", shots=16).outcome
    assert sampled.records[0]["state_hash"] == exact.records[0]["state_hash"]
    assert not np.allclose(sampled.probabilities, exact.probabilities)


@pytest.fixture
def paid_device(monkeypatch):
    """A mock device that is treated as paid, and a list of the execution count of each job sent to it."""
    job_executions = []

    def record_sample(self, routed, values, shots, seed):
        job_executions.append(len(values) * shots)
        return [{0: shots}] * len(values)

    monkeypatch.setattr("qhar.circuits.backends.spec.QISKIT_SIMULATORS", ())
    monkeypatch.setattr(Provider, "sample_counts", record_sample)
    return GenericBackendV2(3, seed=0), job_executions


def test_max_executions_covers_all_folds_on_a_paid_device(data, model, paid_device):
    device, job_executions = paid_device
    execution_count = len(data) * 5 * 2 * 10  # five patches in two bases, and ten shots of each
    with pytest.raises(QharError, match=f"Nothing was sent.* {execution_count:,} executions"):
        qhar.evaluate(data, model, test_backend=device, shots=10, max_executions=execution_count - 1)
    assert not job_executions
    qhar.evaluate(data, model, test_backend=device, shots=10, max_executions=execution_count, jobs=2)
    assert sum(job_executions) == execution_count


def test_paid_device_rejects_repeated_training_and_excess_variants_or_targets(data, model, paid_device):
    device, job_executions = paid_device
    with pytest.raises(QharError, match="would train 3 model"):
        qhar.evaluate(data, model, backend=device)
    with pytest.raises(QharError, match="the budget is 500"):
        qhar.ablate(data, model, test_backend=device, shots=10, max_executions=500, seeds=1)
    with pytest.raises(QharError, match="one --target"):
        evaluate_targets({"bow": data}, model, test_backend=device)
    assert not job_executions


def test_paid_plugin_enforces_the_budget_and_rejects_tuning(data, model, monkeypatch):
    monkeypatch.setattr("qhar.circuits.backends.spec.PENNYLANE_SIMULATORS", ())
    plugin, execution_count = "pennylane:default.qubit", len(data) * 5 * 2 * 10
    with pytest.raises(QharError, match=f"Nothing was sent.* {execution_count:,} executions"):
        qhar.evaluate(data, model, test_backend=plugin, shots=10, max_executions=execution_count - 1)
    with pytest.raises(QharError, match="would train 3 model"):
        qhar.evaluate(data, model, backend=plugin)
    with pytest.raises(QharError, match="tune on a simulator"):
        qhar.tune(data, model, backend=plugin)


def test_unwritable_cache_warns_and_the_experiment_completes(data, model, tmp_path, monkeypatch):
    (tmp_path / "cache").touch()
    monkeypatch.setenv("QHAR_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.warns(qhar.QharWarning, match="cannot be resumed"):
        assert qhar.evaluate(data, model).accuracy > 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": [-1]}, "seeds must be"),
        ({"protocol": "loso"}, "no protocol"),
        ({"test_backend": "qpu"}, "no backend named"),
        ({"test_backend": "aer", "layer": "none"}, "has none"),
        ({"qubits": 3}, "did you mean n_qubits"),
    ],
)
def test_evaluate_rejects_invalid_arguments_before_training(data, model, training_sets, arguments, message):
    with pytest.raises(InputError, match=message):
        qhar.evaluate(data, model, **arguments)
    assert not training_sets


def test_evaluate_targets_matches_sklearn_mean_average_precision(manifest, model):
    datasets = {name: qhar.load_dataset(manifest, target=name) for name in ("bow", "wave")}
    result = evaluate_targets(datasets, model, steps=1, learning_rate=1e-4)
    precisions = []
    for name, evaluation in result.targets.items():
        column = evaluation.metadata.classes.index(name)
        precisions.append(
            average_precision_score(
                evaluation.outcome.y_true == column, evaluation.outcome.probabilities[:, column]
            )
        )
    assert result.to_dict()["mean_average_precision"] == pytest.approx(np.mean(precisions))
    assert "Mean average precision" in result.build_report().build_page().render_html()


def test_saved_report_is_self_contained_and_escapes_labels(make_manifest, model, tmp_path):
    labels = ("<b>x</b>", "=1+1", "a_b% $\\q$ 跑")
    manifest = make_manifest(labels)
    # A near copy of another class's clip guarantees a misclassification, and so a thumbnail.
    np.save(manifest.with_name("1_0_0.npy"), np.load(manifest.with_name("0_0_0.npy")) + 1e-3)
    result = qhar.evaluate(manifest, model)
    html = result.save(tmp_path, notice="Synthetic <clips>").read_text(encoding="utf-8")

    assert "Synthetic &lt;clips&gt;" in html
    for page in (html, result._repr_html_()):
        assert "<b>x</b>" not in page
    assert "&lt;b&gt;x&lt;/b&gt;" in html
    sources = re.findall(r'(?:src|href)="(data:[\w/]+|.)', html)
    assert set(sources) == {"#", "data:image/svg", "data:image/jpeg"}
    assert json.loads((tmp_path / "result.json").read_text()) == json.loads(json.dumps(result.to_dict()))
    with (tmp_path / "tables/predictions.csv").open(encoding="utf-8", newline="") as file:
        assert {row["label"] for row in csv.DictReader(file)} == {labels[0], "'=1+1", labels[2]}
    assert r"a\_b\% \$\textbackslash{}q\$" in (tmp_path / "tables/classes.tex").read_text(encoding="utf-8")
    assert set(labels) <= set(ElementTree.parse(tmp_path / "figures/confusion.svg").getroot().itertext())
    figures = {"calibration", "confusion", "roc", "training", "clusters", "weights", "circuit"}
    assert {file.stem for file in tmp_path.glob("figures/*.pdf")} == figures
