"""Answers under measurement noise, and fine-tuning for a noisy backend."""

import numpy as np
import pytest
import torch
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer.noise import NoiseModel, amplitude_damping_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

import qhar
from qhar.circuits import Backend, QuantumLayer, resolved
from qhar.errors import InputError, QharError, QharWarning
from qhar.models.measurement_noise import BackendResponse

SMALL_CIRCUIT = {"n_qubits": 4, "n_patches": 2, "steps": 200}
NOISY_BACKEND = "depolarizing:0.08"


def make_blobs(class_size, seed, class_count=6):
    labels = np.arange(class_count * class_size) % class_count
    centers = np.random.default_rng(0).normal(size=(class_count, 24))
    return centers[labels] + np.random.default_rng(seed).normal(size=(len(labels), 24)), labels


TRAIN, (X_TEST, Y_TEST) = make_blobs(20, 1), make_blobs(20, 2)


class DistortingBackend(Backend):
    """A paid backend that scales every output by its argument, and shifts it."""

    name, paid, differentiable = "distorting", True, False

    def run(self, rows, angles):
        simulator = QuantumLayer(
            4, encoding="block-amplitude", entanglement="line", observables="pairs", n_patches=1
        )
        exact = torch.func.functional_call(simulator, {"weight": angles}, rows)
        return float(self.argument) * exact + 0.5 * torch.linspace(-1, 1, exact.shape[1]).sign()


@pytest.fixture(scope="module")
def model():
    return qhar.Recognizer(**SMALL_CIRCUIT).fit(TRAIN)


@pytest.fixture(scope="module")
def tuned_model(model):
    return model.on(NOISY_BACKEND, shots=4096).fine_tune(TRAIN, steps=20)


def compute_accuracy(model):
    return np.mean(model.predict(X_TEST, reject=False) == Y_TEST)


def compute_wrong_label_rate(answers):
    return np.mean([answer.label not in (None, label) for answer, label in zip(answers, Y_TEST, strict=True)])


@pytest.mark.parametrize(
    "settings", [{}, {"encoding": "amplitude", "n_patches": 1, "spread": 0.1, "noise": 0}]
)
def test_few_shots_withhold_labels_instead_of_giving_wrong_ones(settings):
    model = qhar.Recognizer(**SMALL_CIRCUIT | settings, withhold=0).fit(TRAIN)
    exact_rate, withheld_rates = compute_wrong_label_rate(model.answers(X_TEST)), []
    for shots in (1, 8, 64, 1024, 10**6):
        answers = model.on(shots=shots).answers(X_TEST)
        assert compute_wrong_label_rate(answers) <= exact_rate + 0.05
        assert {answer.reason for answer in answers if answer.label is None} <= {"measurement noise"}
        withheld_rates.append(np.mean([answer.label is None for answer in answers]))
    assert withheld_rates == sorted(withheld_rates, reverse=True)
    assert withheld_rates[0] > 0.9
    assert withheld_rates[-1] < 0.02


def test_probabilities_allow_for_shot_noise_and_keep_the_measured_ranking(model):
    noisy = model.on(shots=4)
    probabilities = noisy.predict_proba(X_TEST)
    logits = noisy.method.network.compute_logits(noisy.circuit_inputs(X_TEST))
    np.testing.assert_array_equal(probabilities.argsort(axis=1), logits.argsort(axis=1))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    is_correct, confidence = probabilities.argmax(axis=1) == Y_TEST, probabilities.max(axis=1)
    naive_confidence = torch.tensor(logits / noisy.method.network.temperature).softmax(1).amax(1).mean()
    assert confidence.mean() < is_correct.mean() + 0.05 < naive_confidence
    np.testing.assert_allclose(
        model.on(shots=10**9).predict_proba(X_TEST), model.predict_proba(X_TEST), atol=1e-3
    )


def test_noise_of_training_shots_is_not_counted_twice():
    model = qhar.Recognizer(**SMALL_CIRCUIT | {"steps": 30}, shots=16).fit(TRAIN)
    network = model.method.network
    logits = torch.tensor(network.compute_logits(model.circuit_inputs(X_TEST)))
    np.testing.assert_allclose(model.predict_proba(X_TEST), (logits / network.temperature).softmax(1))


def test_too_deep_circuit_on_a_fake_device_gives_no_labels():
    model = qhar.Recognizer(n_qubits=4, n_layers=20, entanglement="ring", n_patches=1, steps=30).fit(TRAIN)
    answers = model.on("fake:manila", allow_noisy=True, withhold=0).answers(X_TEST[:6])
    assert [(answer.label, answer.reason) for answer in answers] == [(None, "measurement noise")] * 6
    assert max(max(answer.probabilities.values()) for answer in answers) < 0.6


def test_shallow_circuit_on_a_fake_device_keeps_its_labels(model):
    labels = model.on("fake:fez").predict(X_TEST[:24])
    assert np.mean(labels == model.predict(X_TEST[:24])) > 0.9


def test_response_recovers_gains_offsets_and_residual_variance():
    rng = np.random.default_rng(0)
    exact, gain, offset = (
        rng.normal(0.2, 0.3, (2000, 6)),
        np.tile([0.9, 0.5, 0.2], 2),
        np.tile([0, 0.1, -0.2], 2),
    )
    measured = gain * exact + offset + rng.normal(0, np.sqrt(0.001 + 0.002), exact.shape)
    response = BackendResponse.fit("backend", exact, measured, np.full(6, 0.001), n_patches=2)
    np.testing.assert_allclose([response.gain, response.offset], [gain, offset], atol=0.01)
    np.testing.assert_allclose(response.residual_variance, 0.002, rtol=0.1)
    errors = response.correct_outputs(torch.tensor(measured)).numpy() - exact
    np.testing.assert_allclose(errors.var(axis=0), response.get_corrected_variance(0.001), rtol=0.1)


def test_fine_tuning_recovers_the_accuracy_lost_to_relaxation(model):
    noise_model, damping = NoiseModel(["rz", "sx", "x", "cx"]), amplitude_damping_error(0.07)
    noise_model.add_all_qubit_quantum_error(damping.tensor(damping), "cx")
    exact, noisy = compute_accuracy(model), compute_accuracy(model.on(noise_model))
    assert exact - noisy > 0.2
    assert compute_accuracy(model.on(noise_model).fine_tune(TRAIN)) - noisy > 0.75 * (exact - noisy)


def test_fine_tuning_restores_the_labels_of_a_low_fidelity_circuit(model, tuned_model):
    assert set(model.on(NOISY_BACKEND).predict(X_TEST[:6])) == {None}
    assert np.mean(tuned_model.predict(X_TEST[:36]) == Y_TEST[:36]) > 0.75
    assert torch.equal(tuned_model.circuit.weight, model.circuit.weight)


def test_tuned_model_is_saved_and_stays_accurate_on_other_backends(model, tuned_model, tmp_path):
    tuned_model.save(tmp_path / "model.qhar")
    loaded = qhar.load(tmp_path / "model.qhar")
    np.testing.assert_array_equal(loaded.predict_proba(X_TEST[:6]), tuned_model.predict_proba(X_TEST[:6]))
    assert resolved(loaded) == resolved(model)
    assert compute_accuracy(loaded.on("torch", shots=None)) > compute_accuracy(model) - 0.05


@pytest.mark.parametrize("train_circuit", [False, True])
def test_one_clip_of_each_class_suffices_and_the_budget_is_charged(model, train_circuit):
    spec = qhar.circuits.BackendSpec.parse(DistortingBackend)
    on_backend, probabilities = model.on(f"{spec.name}:0.2", shots=1000), model.predict_proba(X_TEST)
    assert compute_accuracy(on_backend.on(max_executions=10**6)) < 0.5
    assert on_backend.fine_tune(make_blobs(1, 3), 5, batch_size=4, train_circuit=train_circuit) is on_backend
    assert on_backend.circuit.backend.budget.spent == 5 * 4 * (4 if train_circuit else 1) * 4 * 1000
    assert torch.equal(on_backend.circuit.weight, model.circuit.weight) != train_circuit
    assert compute_accuracy(on_backend.on(max_executions=10**6)) > compute_accuracy(model) - 0.1
    np.testing.assert_array_equal(model.predict_proba(X_TEST), probabilities)


def test_fine_tuning_over_budget_sends_nothing_and_keeps_the_model(model):
    on_backend = model.on(DistortingBackend, max_executions=100)
    network = on_backend.method.network
    with pytest.raises(QharError, match=r"Nothing was sent.* 320 executions"):
        on_backend.fine_tune(TRAIN, train_circuit=True)
    assert (on_backend.circuit.backend.budget.spent, on_backend.method.network) == (0, network)


def test_backend_without_signal_gives_no_labels_after_fine_tuning(model):
    with pytest.warns(QharWarning, match="too little signal"):
        tuned = model.on("depolarizing:1", shots=64).fine_tune(TRAIN, steps=5)
    assert set(tuned.predict(X_TEST[:12])) == {None}
    np.testing.assert_array_equal(
        tuned.on("torch", shots=None).predict_proba(X_TEST), model.predict_proba(X_TEST)
    )


def test_model_that_was_trained_on_a_noisy_backend_can_be_tuned():
    name = qhar.circuits.BackendSpec.parse(DistortingBackend).name
    settings = {"backend": f"{name}:0.3", "train_circuit": False, "noise": 0, "max_executions": 10**9}
    model = qhar.Recognizer(**SMALL_CIRCUIT, **settings).fit(TRAIN)
    accuracy = compute_accuracy(model)
    assert compute_accuracy(model.fine_tune(TRAIN)) > accuracy - 0.05 > 0.8


def test_correction_applies_to_every_spelling_of_a_device():
    names = (
        "fake:manila",
        "fake:Manila",
        "fake:fake_manila",
        FakeManilaV2(),
        "ibm:manila",
        "ibm:ibm_manila",
        "aer",
    )
    sources = [qhar.circuits.BackendSpec.parse(name).noise_source for name in names]
    assert sources == ["fake_manila"] * 4 + ["ibm_manila"] * 2 + [""]


@pytest.mark.parametrize("mitigation", ["none", "readout"])
def test_random_readout_gives_no_labels(model, mitigation):
    noise_model = NoiseModel()
    noise_model.add_all_qubit_readout_error([[0.5, 0.5], [0.5, 0.5]])
    assert set(model.on(noise_model, mitigation=mitigation).predict(X_TEST[:12])) == {None}


def test_unknown_activity_takes_precedence_over_noise(model):
    unknown_rows = np.random.default_rng(0).normal(size=(20, 24))
    exact, noisy = (
        [a.reason == "unknown activity" for a in m.answers(unknown_rows)] for m in (model, model.on(shots=1))
    )
    assert any(exact)
    assert noisy == exact


def test_fine_tuning_on_an_exact_simulator_warns_and_keeps_the_accuracy(model):
    with pytest.warns(QharWarning, match="no noise to adapt to"):
        tuned = model.on().fine_tune(make_blobs(1, 3))
    assert compute_accuracy(tuned) > compute_accuracy(model) - 0.03


def test_default_fine_tuning_plans_at_most_half_of_the_budget(model):
    on_backend = model.on(GenericBackendV2(4, seed=0))
    plan = on_backend.fine_tune(TRAIN, dry_run=True)
    assert (plan.executions, plan.jobs, plan.objections) == (20 * 3 * 4 * 1024, 1, ())
    assert on_backend.circuit.backend.budget.spent == 0


def test_fine_tuning_learns_the_labels_that_the_model_gets_wrong(model):
    X, y = TRAIN
    tuned = model.on(shots=10**6).fine_tune((X, np.choose(y, [1, 0, 2, 3, 4, 5])))
    assert np.mean(tuned.predict(X_TEST, reject=False) == np.choose(Y_TEST, [1, 0, 2, 3, 4, 5])) > 0.85


@pytest.mark.parametrize("settings", [{"class_scores": True}, {"trained_map": True, "teacher": 0}])
def test_networks_with_an_input_projection_can_be_tuned(settings):
    model = qhar.Recognizer(**SMALL_CIRCUIT, **settings).fit(TRAIN)
    assert compute_accuracy(model.on(shots=256).fine_tune(TRAIN)) > compute_accuracy(model) - 0.05


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (make_blobs(2, 3, class_count=7), {}, "no class 6"),
        (make_blobs(2, 3, class_count=5), {}, "none of 5"),
        (TRAIN, {"steps": 0}, "steps must be"),
        (TRAIN, {"batch_size": 0}, "batch_size must be"),
    ],
)
def test_invalid_fine_tuning_is_refused(model, data, options, message):
    with pytest.raises(InputError, match=message):
        model.on(NOISY_BACKEND).fine_tune(data, **options)


def test_fine_tuning_needs_a_trained_circuit():
    with pytest.raises(QharError, match="not trained yet"):
        qhar.Recognizer().fine_tune(TRAIN)
    with pytest.raises(InputError, match="no such circuit"):
        qhar.Recognizer(layer="none", steps=2).fit(TRAIN).fine_tune(TRAIN)


def test_fit_is_refused_after_a_change_of_backend(model, tmp_path):
    model.save(path := tmp_path / "model.qhar")
    for on_backend in (model.on(NOISY_BACKEND), model.on(shots=8).on(withhold=0), qhar.load(path, "aer")):
        with pytest.raises(QharError, match=r"fine_tune\(data\).*clone\(\)\.fit"):
            on_backend.fit(TRAIN)
    assert model.on(shots=8).clone(steps=2).fit(TRAIN).settings.circuit.shots == 8
    assert compute_accuracy(qhar.load(path).on("torch", withhold=0).fit(TRAIN)) == compute_accuracy(model)
