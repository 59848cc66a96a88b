"""Runs each script in the `circuits/` gallery and checks its output."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
from qiskit import qasm3

from qhar.circuits import QuantumLayer

GALLERY_DIRECTORY = Path(__file__).parents[2] / "circuits"


@pytest.fixture
def run_example(capsys, monkeypatch):
    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(GALLERY_DIRECTORY / name))
        return capsys.readouterr().out

    return run_script


def test_train_layer_learns_digits_and_backends_agree(run_example):
    *exact, sampled = map(float, re.findall(r"([\d.]+)%", run_example("train_layer.py")))
    assert len(exact) == 3
    assert max(exact) - min(exact) < 0.5
    assert min(*exact, sampled) > 75


def test_own_ansatz_exports_openqasm(run_example):
    program = run_example("own_ansatz.py").partition("OPENQASM")[2]
    assert qasm3.loads("OPENQASM" + program).count_ops()["rx"] == 3


def test_feature_map_reuploading_beats_single_upload(run_example):
    single_upload, reuploaded = map(int, re.findall(r"(\d+)%", run_example("feature_map.py")))
    assert single_upload < 95 < reuploaded


def test_qcnn_classifies_bars(run_example):
    assert int(re.search(r"(\d+)%", run_example("qcnn.py"))[1]) > 95


def test_own_cnn_fits_training_crops(run_example):
    assert "Training clips: 100%" in run_example("own_cnn.py")


def test_pennylane_circuit_matches_on_all_backends(run_example):
    torch_values, aer_values, pennylane_values = (
        [*map(float, line.split()[1:])] for line in run_example("pennylane_circuit.py").splitlines()
    )
    assert torch_values == pytest.approx(pennylane_values, abs=2e-4) == aer_values


def test_noisy_device_shallow_circuit_keeps_signal_and_trains(run_example):
    text = run_example("noisy_device.py")
    deep, shallow = map(int, re.findall(r"Signal left: (-?\d+)%", text))
    assert deep < 50 < 75 < shallow
    assert float(text.split()[-1]) < -0.8


def test_committed_qasm_files_are_up_to_date(run_example, tmp_path):
    run_example("built_in.py", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} <= {path.name for path in GALLERY_DIRECTORY.iterdir()}
    programs = {path.name: path.read_text() for path in tmp_path.glob("*.qasm")}
    assert programs == {path.name: path.read_text() for path in GALLERY_DIRECTORY.glob("*.qasm")}


def test_staircase_qasm_matches_layer(qiskit_expectations):
    layer, x = QuantumLayer(encoding="staircase", entanglement="line"), torch.randn(22)
    parameter_values = {
        f"_{name}_{i}_": v for name, t in [("w", layer.weight), ("x", x)] for i, v in enumerate(t.tolist())
    }
    circuit = qasm3.load(GALLERY_DIRECTORY / "staircase.qasm").assign_parameters(parameter_values)
    assert layer(x).tolist() == pytest.approx(qiskit_expectations(circuit), abs=1e-5)
