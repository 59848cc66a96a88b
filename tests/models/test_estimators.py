import numpy as np
import pytest
import torch
from sklearn.datasets import make_moons
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import recall_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from qhar import QICNNClassifier
from qhar.errors import InputError


def make_gaussians(labels, seed, *, width=400, separation=3.0):
    return (
        np.random.default_rng(seed).normal(size=(len(labels), width)) + separation * np.eye(3, width)[labels]
    )


@parametrize_with_checks([QICNNClassifier(n_qubits=3, steps=40, learning_rate=0.03)])
def test_classifier_passes_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("backend", ["torch", "aer", "pennylane"])
def test_probabilities_are_independent_of_the_batch(backend):
    X, y = make_moons(8, random_state=0)
    model = QICNNClassifier(n_qubits=2, steps=2, backend=backend).fit(X, y)
    expected = [model.predict_proba([row])[0] for row in X]
    np.testing.assert_allclose(model.predict_proba(X), expected, rtol=1e-12)


def test_nonlinear_boundary_is_learned():
    model = QICNNClassifier(n_qubits=4, steps=150).fit(*make_moons(200, noise=0.1, random_state=0))
    assert model.score(*make_moons(200, noise=0.1, random_state=1)) > 0.95


@pytest.mark.parametrize("train_circuit", [True, False])
def test_circuit_trains_with_the_head_unless_frozen(train_circuit):
    X, y = make_moons(40, random_state=0)
    short, long = (
        QICNNClassifier(steps=steps, train_circuit=train_circuit).fit(X, y).network_ for steps in (1, 9)
    )
    assert torch.equal(short.circuit.weight, long.circuit.weight) != train_circuit
    assert not torch.equal(short.head[0].weight, long.head[0].weight)


def test_seed_makes_a_run_reproducible_without_changing_the_global_generator():
    X, y = make_moons(40, random_state=0)
    rng_state = torch.get_rng_state()
    runs = [QICNNClassifier(steps=5, shots=100, random_state=s).fit(X, y).predict_proba(X) for s in (1, 1, 2)]
    assert np.array_equal(runs[0], runs[1])
    assert not np.array_equal(runs[0], runs[2])
    assert torch.equal(rng_state, torch.get_rng_state())


def test_mean_confidence_matches_accuracy_on_wide_data():
    train_labels, test_labels = np.arange(300) % 3, np.arange(1500) % 3
    # One training set of this size estimates its accuracy only to within about 0.04, so several are pooled.
    models = [QICNNClassifier(steps=100).fit(make_gaussians(train_labels, s), train_labels) for s in range(4)]
    probabilities = np.vstack([model.predict_proba(make_gaussians(test_labels, 99)) for model in models])
    accuracy = np.mean(probabilities.argmax(axis=1) == np.tile(test_labels, 4))
    assert 0.55 < accuracy < 0.9
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


def test_minority_class_is_recalled():
    labels = (np.arange(400) % 16 == 0).astype(int)
    model = QICNNClassifier(steps=100).fit(make_gaussians(labels, 0, width=1500, separation=8), labels)
    assert recall_score(labels, model.predict(make_gaussians(labels, 1, width=1500, separation=8))) > 0.6


def test_unavailable_device_raises_with_its_name():
    with pytest.raises(InputError, match="'cuda:99' is not available"):
        QICNNClassifier(device="cuda:99").fit(*make_moons(10))


@pytest.mark.parametrize(
    "transform",
    [
        lambda X: X + 1e9,
        lambda X: X * 1e25,
        lambda X: X * 1e-30,
        lambda X: np.c_[X[:, :2], np.full(len(X), 1.7e9)].astype(np.float32),
    ],
    ids=["offset", "huge", "tiny", "constant"],
)
def test_accuracy_is_invariant_to_feature_scale_and_offset(transform):
    labels = np.arange(3000) % 2
    X = transform(make_gaussians(labels, 0, width=3))
    assert QICNNClassifier(n_qubits=3, steps=60).fit(X, labels).score(X, labels) > 0.95


def test_calibrate_rejects_an_unknown_label():
    X, y = make_moons(10)
    with pytest.raises(InputError, match="label 1 is not"):
        QICNNClassifier(n_qubits=2, steps=1).fit(X, 2 * y).calibrate(X, y)


def test_accuracy_on_eighty_classes_is_close_to_a_ridge_classifier():
    rng, labels = np.random.default_rng(0), np.arange(800) % 80
    train, test = rng.normal(size=(2, 800, 400)) + rng.normal(0, 0.3, (80, 400))[labels]
    ridge_accuracy = RidgeClassifier().fit(train, labels).score(test, labels)
    assert QICNNClassifier().fit(train, labels).score(test, labels) > ridge_accuracy - 0.05


def test_logits_move_to_the_cpu_before_conversion_to_float64():
    class MpsTensor(torch.Tensor):
        def double(self):
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    labels = np.arange(12) % 3
    X = make_gaussians(labels, 0, width=8).astype(np.float32)
    classifier = QICNNClassifier(n_qubits=3, steps=2).fit(X, labels)
    expected = classifier.predict_proba(X)
    classifier.network_.register_forward_hook(lambda *call: call[-1].as_subclass(MpsTensor))
    np.testing.assert_array_equal(classifier.predict_proba(X), expected)
