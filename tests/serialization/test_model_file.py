import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qhar
from qhar.circuits import ansatz
from qhar.errors import InputError
from qhar.features.pooling import Pooling
from qhar.serialization.model_file import FORMAT_VERSION, read_model_file, write_model_file
from qhar.settings import PRESETS


@pytest.fixture
def model_path(trained_recognizer, tmp_path):
    trained_recognizer.save(tmp_path / "model.qhar")
    return tmp_path / "model.qhar"


def test_probabilities_are_equal_in_a_new_process(
    trained_recognizer, model_path, videos, tmp_path, monkeypatch
):
    monkeypatch.setenv("QHAR_CACHE_DIR", str(tmp_path / "another cache"))
    command = [sys.executable, "-m", "qhar", "predict", model_path, videos[3].path, "--json"]
    (row,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    monkeypatch.undo()
    np.testing.assert_allclose(
        [*row["probabilities"].values()], trained_recognizer.predict_proba(videos[3])[0], atol=1e-6
    )


def test_sampled_probabilities_are_equal_before_and_after_saving(trained_recognizer, videos, tmp_path):
    sampled = trained_recognizer.on(shots=200)
    sampled.save(tmp_path / "model.qhar")
    expected = sampled.predict_proba(videos)
    assert np.array_equal(sampled.predict_proba(videos), expected)
    assert np.array_equal(qhar.load(tmp_path / "model.qhar").predict_proba(videos), expected)
    assert not np.array_equal(trained_recognizer.predict_proba(videos), expected)


def test_load_rejects_truncation_or_bit_flip_at_any_offset(model_path):
    original_bytes, rng = model_path.read_bytes(), np.random.default_rng(0)
    for offset in (len(original_bytes) ** rng.random(60)).astype(int):
        for corrupted in (
            original_bytes[:offset],
            original_bytes[:offset] + bytes([original_bytes[offset] ^ 1]) + original_bytes[offset + 1 :],
        ):
            model_path.write_bytes(corrupted)
            with pytest.raises(InputError, match=r"damaged|format"):
                qhar.load(model_path)


def test_load_does_not_execute_a_pickle(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "executed",)

    (tmp_path / "model.qhar").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match="not a qhar model"):
        qhar.load(tmp_path / "model.qhar")
    assert not (tmp_path / "executed").exists()


def test_load_rejects_a_newer_format(model_path):
    write_model_file(model_path, read_model_file(model_path) | {"format": FORMAT_VERSION + 1})
    with pytest.raises(InputError, match="Upgrade qhar"):
        qhar.load(model_path)


def test_loaded_model_is_unaffected_by_changed_defaults(model_path, trained_recognizer, videos, monkeypatch):
    expected = trained_recognizer.predict_proba(videos)
    monkeypatch.setattr("qhar.models.class_scores.OUTPUT_GAIN", 2.0)
    monkeypatch.setattr(Pooling.__init__, "__defaults__", (4, "flow"))
    monkeypatch.setitem(ansatz.ANSATZES, "ry", ([["rx"]], ["cz"]))
    monkeypatch.setitem(PRESETS, "default", {"rate": 5, "descriptors": ("path",)})
    np.testing.assert_array_equal(qhar.load(model_path).predict_proba(videos), expected)


def test_stacked_model_loads_after_its_presets_teacher_changes(tmp_path, monkeypatch):
    X, labels = np.random.default_rng(0).normal(size=(12, 4)), np.arange(12) % 2
    model = qhar.Recognizer(class_scores=True, n_qubits=2, steps=2).fit((X, labels))
    model.save(tmp_path / "model.qhar")
    monkeypatch.setitem(PRESETS, "default", {"teacher": model.settings.training.teacher + 1})
    np.testing.assert_array_equal(qhar.load(tmp_path / "model.qhar").predict_proba(X), model.predict_proba(X))


def test_save_and_load_expand_the_home_directory(trained_recognizer, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    trained_recognizer.save("~/model.qhar")
    assert [path.name for path in tmp_path.iterdir()] == ["model.qhar"]
    assert qhar.load("~/model.qhar").settings == trained_recognizer.settings


def test_save_does_not_replace_a_fifo(trained_recognizer, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(InputError, match="device or a pipe"):
        trained_recognizer.save(pipe)
    assert pipe.is_fifo()


def test_load_rejects_incomplete_state(model_path):
    contents = read_model_file(model_path)
    del contents["method_state"]["network.circuit.weight"]
    write_model_file(model_path, contents)
    with pytest.raises(InputError, match="not a complete qhar model"):
        qhar.load(model_path)


@pytest.mark.parametrize(
    ("saved_backend", "expected"),
    [
        ("ibm:somewhere", "torch"),
        ("pennylane:braket.aws.qubit", "torch"),
        ("pennylane:lightning.qubit", "pennylane:lightning.qubit"),
    ],
)
def test_load_keeps_the_saved_backend_only_if_it_is_free(model_path, saved_backend, expected):
    contents = read_model_file(model_path)
    contents["settings"]["backend"] = saved_backend
    write_model_file(model_path, contents)
    assert qhar.load(model_path).backend.name == expected


@pytest.mark.parametrize("name", ["payload", "payload:Payload", "payload.Payload"])
def test_load_does_not_import_modules_named_in_the_file(model_path, tmp_path, monkeypatch, name):
    (tmp_path / "payload.py").write_text("class Payload: ...")
    monkeypatch.syspath_prepend(tmp_path)
    contents = read_model_file(model_path)
    for record in (
        contents["extraction_spec"]["descriptors"][0],
        contents["extraction_spec"]["vision"]["detector"],
        contents["method"],
    ):
        original_name, record["name"] = record["name"], name
        write_model_file(model_path, contents)
        with pytest.raises(InputError, match=f"no .* named '{name}'"):
            qhar.load(model_path)
        record["name"] = original_name
    assert "payload" not in sys.modules


def test_failed_write_keeps_the_existing_file(model_path, trained_recognizer, monkeypatch):
    def write_partially(path, data):
        with path.open("wb") as file:
            file.write(data[:100])
        raise OSError(28, "No space left on device")

    original_bytes = model_path.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", write_partially)
    with pytest.raises(OSError, match="No space"):
        trained_recognizer.save(model_path)
    assert [path.read_bytes() for path in model_path.parent.iterdir()] == [original_bytes]
