"""A small skeleton data set, a fast model, and a spy on the training of each fold."""

import csv

import numpy as np
import pytest

import qhar
from qhar.core.model import train_model


@pytest.fixture(scope="session")
def make_manifest(tmp_path_factory):
    """A function that writes skeleton clips, in which each class moves another joint, and their manifest."""

    def write_manifest(classes=("bow", "kick", "wave"), subject_count=3, repetition_count=2):
        directory, rng = tmp_path_factory.mktemp("clips"), np.random.default_rng(0)
        rest_pose, rows = rng.normal(size=(len(classes) + 3, 3)), [("path", "label", "subject")]
        for class_index, label in enumerate(classes):
            for subject, repetition in np.ndindex(subject_count, repetition_count):
                joints = rest_pose + 0.05 * rng.normal(size=(12, *rest_pose.shape))
                joints[:, class_index, 0] += np.sin(np.linspace(0, 6, 12))
                np.save(directory / (name := f"{class_index}_{subject}_{repetition}.npy"), joints)
                rows.append((name, label, f"s{subject}"))
        with (directory / "manifest.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
        return directory / "manifest.csv"

    return write_manifest


@pytest.fixture(scope="session")
def manifest(make_manifest):
    return make_manifest()


@pytest.fixture(scope="session")
def data(manifest):
    return qhar.load_dataset(manifest)


@pytest.fixture(scope="session")
def fast_settings():
    return {
        "preset": "light",
        "n_qubits": 3,
        "n_layers": 1,
        "spread": 1.0,
        "steps": 20,
        "learning_rate": 0.02,
        "parts": 0,
        "jobs": 1,
    }


@pytest.fixture(scope="session")
def fast_options(fast_settings):
    """`fast_settings` as command-line options."""
    return [f"--set={name}={value}" for name, value in fast_settings.items()]


@pytest.fixture(scope="session")
def model(fast_settings):
    return qhar.Recognizer(**fast_settings)


@pytest.fixture
def training_sets(monkeypatch, tmp_path):
    """The `Dataset` of each model that an experiment trains in this process. The cache starts empty."""
    monkeypatch.setenv("QHAR_CACHE_DIR", str(tmp_path / "cache"))
    datasets = []

    def record_and_train(settings, runtime, data, *arguments):
        datasets.append(data)
        return train_model(settings, runtime, data, *arguments)

    monkeypatch.setattr("qhar.experiments.fold_runs.train_model", record_and_train)
    return datasets
