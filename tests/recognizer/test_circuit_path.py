"""The circuit receives PCA features rather than class scores, and performs the classification."""

import numpy as np
import pytest
import torch
from qiskit.circuit.library import zz_feature_map
from sklearn.datasets import make_moons

import qhar
from qhar.circuits import count_gates
from qhar.preprocessing.fuzzy import FuzzyWeights


def make_blobs(class_count, class_size, seed, width=300, center_std=0.5):
    labels = np.arange(class_count * class_size) % class_count
    centers = np.random.default_rng(0).normal(0, center_std, (class_count, width))
    return centers[labels] + np.random.default_rng(seed).normal(size=(len(labels), width)), labels


@pytest.mark.parametrize("preset", ["default", "light", "paper", "hardware"])
def test_circuit_inputs_depend_on_labels_only_through_the_fuzzy_weights(videos, preset, monkeypatch):
    model = qhar.Recognizer(preset, descriptors=["gist", "path"], library="opencv", backend="torch", steps=2)
    inputs = model.fit(videos).circuit_inputs(videos)
    labels = np.random.default_rng(0).permutation(videos.labels).tolist()
    permuted = qhar.Dataset(
        [qhar.Clip(c.video, None, label, c.subject) for c, label in zip(videos, labels, strict=True)]
    )
    assert inputs.shape == (len(videos), model.circuit.in_features)
    assert not np.allclose(model.clone().fit(permuted).circuit_inputs(videos), inputs)

    original_fit, weights = FuzzyWeights.fit, model.trained_model.pipeline.fuzzy_weights

    def fit_with_fixed_weights(self, *arguments):
        original_fit(self, *arguments)
        self.relevance_, self.gains_ = weights.relevance_, weights.gains_
        return self

    monkeypatch.setattr(FuzzyWeights, "fit", fit_with_fixed_weights)
    np.testing.assert_array_equal(model.clone().fit(permuted).circuit_inputs(videos), inputs)


def test_probabilities_depend_only_on_the_circuit_outputs():
    X, y = make_blobs(4, 10, 1)
    model = qhar.Recognizer(steps=60).fit((X, y))
    network = model.method.network.module
    with torch.no_grad():
        measurements = model.circuit(torch.tensor(model.circuit_inputs(X)))[:, model.circuit.informative]
        logits = network.head(network.norm(measurements)) / model.method.network.temperature
    np.testing.assert_allclose(logits.softmax(dim=1), model.predict_proba(X), atol=1e-5)


def test_hundred_classes_are_classified():
    model = qhar.Recognizer().fit(make_blobs(100, 8, 1))
    X, y = make_blobs(100, 3, 2)
    assert np.mean(model.predict(X) == y) > 0.9


def test_minority_class_does_not_absorb_the_majority_class():
    (X, y), (X_test, y_test) = make_blobs(10, 10, 1), make_blobs(10, 20, 2)
    minority_probabilities = qhar.Recognizer(steps=150).fit((X, np.minimum(y, 1))).predict_proba(X_test)[:, 0]
    assert minority_probabilities[y_test == 0].min() > 0.5
    assert minority_probabilities[y_test > 0].mean() < 0.05


def test_nonlinear_boundary_is_learned():
    X, y = make_moons(300, noise=0.1, random_state=1)
    model = qhar.Recognizer(n_qubits=4, steps=200).fit(make_moons(200, noise=0.1, random_state=0))
    assert np.mean(model.predict(X) == y) > 0.95


def test_mean_confidence_matches_accuracy():
    X, y = make_blobs(3, 500, 99, center_std=0.13)
    models = [qhar.Recognizer(steps=150).fit(make_blobs(3, 100, seed, center_std=0.13)) for seed in (1, 2, 3)]
    probabilities = np.vstack([model.predict_proba(X) for model in models])
    accuracy = np.mean(probabilities.argmax(axis=1) == np.tile(y, 3))
    assert 0.6 < accuracy < 0.9
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.07)


@pytest.mark.parametrize(
    "encoding", ["angle", "staircase", zz_feature_map(4, reps=1)], ids=["angle", "staircase", "zz"]
)
def test_projection_width_matches_the_encoding(encoding, tmp_path):
    model = qhar.Recognizer(n_qubits=4, n_layers=2, encoding=encoding, steps=150)
    model.fit(make_blobs(3, 20, 1)).save(tmp_path / "model.qhar")
    model, (X, y) = qhar.load(tmp_path / "model.qhar"), make_blobs(3, 20, 2)
    assert model.circuit_inputs(X).shape == (60, model.circuit.in_features)
    assert np.mean(model.predict(X) == y) > 0.9


def test_class_scores_stack_the_network_on_a_ridge_classifier():
    model = qhar.Recognizer(class_scores=True, steps=60).fit(make_blobs(5, 10, 1))
    X, y = make_blobs(5, 10, 2)
    assert model.method.network.class_scores.weights_.shape == (300, 5)
    assert np.mean(model.predict(X) == y) > 0.95


def test_paper_and_hardware_presets_have_the_documented_circuits():
    paper, hardware = qhar.Recognizer("paper"), qhar.Recognizer("hardware")
    assert (paper.circuit.n_qubits, len(paper.circuit.weight), paper.backend.name) == (8, 24, "aer")
    assert paper.settings.circuit.shots == 1024
    assert count_gates(hardware, "fake:fez").two_qubit_gates <= 40
