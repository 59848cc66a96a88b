"""The conformance suite for backends. To test a new backend, add its name or class to a list here."""

import copy
import pickle

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_aer import AerSimulator

from qhar.circuits import Backend, QuantumLayer, resolved
from qhar.errors import InputError, QharError


class CustomBackend(Backend):
    """A third-party backend that uses only the documented interface."""

    name = "custom"
    differentiable = False

    def run(self, rows, angles):
        circuit = self.setup.ansatz.to_qiskit(angles.tolist())
        states = [Statevector(row).evolve(circuit) for row in self.setup.encoding.states(rows).numpy()]
        operators = self.setup.readout.to_qiskit()
        values = np.real(
            [[state.expectation_value(observable) for observable in operators] for state in states]
        )
        if shots := self.setup.shots:
            sampled = 2 * self.rng.binomial(shots, np.clip((1 + values) / 2, 0, 1)) / shots - 1
            values = np.where(self.setup.readout.informative, sampled, self.setup.readout.constants)
        return torch.from_numpy(values)


DIFFERENTIABLE_BACKENDS = ["torch", "aer", "pennylane"]
EXACT_BACKENDS = [*DIFFERENTIABLE_BACKENDS, "pennylane:lightning.qubit", CustomBackend]
NOISELESS_BACKENDS = [*EXACT_BACKENDS, pytest.param(AerSimulator(), id="BackendV2")]
ALL_BACKENDS = [*NOISELESS_BACKENDS, "fake:manila"]


def create_layer(backend, *arguments, **options):
    """Return a layer on `backend`, and the absolute tolerance of its outputs."""
    if backend in EXACT_BACKENDS:
        return QuantumLayer(*arguments, backend=backend, seed=0, **options), 1e-5
    tolerance = 0.15 if backend == "fake:manila" else 0.06
    return QuantumLayer(*arguments, backend=backend, seed=0, shots=4096, **options), tolerance


def generate_rows(n_rows, n_columns):
    return torch.randn(n_rows, n_columns, generator=torch.Generator().manual_seed(1))


def build_reference_ansatz(name, n, weights):
    """Build three layers of the built-in ansatz `name` in Qiskit, from its definition."""
    circuit, weights = QuantumCircuit(n), iter(weights)
    for layer in range(3):
        for gate in {"ry": ["ry"], "mixed": [("rx", "ry", "rz")[layer]], "rxyz": ["rx", "ry", "rz"]}[name]:
            for qubit in range(n):
                getattr(circuit, gate)(next(weights), qubit)
        for qubit in range(n):
            (circuit.cz if (name, layer) == ("mixed", 1) else circuit.cx)(qubit, (qubit + 1) % n)
    return circuit


def compute_finite_differences(function, point):
    point = np.asarray(point, dtype=float)
    return np.array([(function(point + h) - function(point - h)) / 2e-6 for h in 1e-6 * np.eye(len(point))])


@pytest.mark.parametrize("backend", EXACT_BACKENDS)
@pytest.mark.parametrize("ansatz", ["ry", "mixed", "rxyz"])
def test_built_in_ansatzes_match_qiskit(backend, ansatz, qiskit_expectations):
    layer, x = QuantumLayer(ansatz=ansatz, backend=backend, seed=0), generate_rows(3, 200)
    circuit = build_reference_ansatz(ansatz, 8, layer.weight.tolist())
    with torch.no_grad():
        np.testing.assert_allclose(layer(x), [qiskit_expectations(circuit, row) for row in x], atol=1e-5)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("name", ["efficient_su2", "real_amplitudes", "custom"])
def test_custom_ansatzes_match_qiskit(backend, name, custom_ansatz, qiskit_expectations):
    circuit = {"efficient_su2": efficient_su2(2), "real_amplitudes": real_amplitudes(2)}.get(
        name, custom_ansatz
    )
    layer, tolerance = create_layer(backend, circuit.num_qubits, ansatz=circuit)
    x, bound = generate_rows(2, layer.in_features), circuit.assign_parameters(layer.weight.tolist())
    with torch.no_grad():
        np.testing.assert_allclose(layer(x), [qiskit_expectations(bound, row) for row in x], atol=tolerance)


@pytest.mark.parametrize("backend", NOISELESS_BACKENDS)
def test_fourteen_qubits_match_qiskit(backend, qiskit_expectations):
    circuit = efficient_su2(14, reps=1)
    layer, tolerance = create_layer(backend, 14, ansatz=circuit, encoding="staircase")
    x = generate_rows(1, 40)
    full_circuit = layer.encoding.loader.to_qiskit(x[0].tolist()).compose(
        circuit.assign_parameters(layer.weight.tolist())
    )
    with torch.no_grad():
        np.testing.assert_allclose(layer(x)[0], qiskit_expectations(full_circuit), atol=tolerance)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_weight_gradients_match_finite_differences(backend, qiskit_expectations):
    layer, tolerance = create_layer(backend, 2)
    layer(torch.tensor([[1.0, 2, 3, 4]])).sum().backward()
    expected_gradient = compute_finite_differences(
        lambda w: qiskit_expectations(build_reference_ansatz("ry", 2, w), [1, 2, 3, 4]).sum(),
        layer.weight.tolist(),
    )
    np.testing.assert_allclose(layer.weight.grad, expected_gradient, atol=2 * tolerance)


@pytest.mark.parametrize("backend", NOISELESS_BACKENDS)
def test_shared_weight_gradients_match_finite_differences(backend, custom_ansatz, qiskit_expectations):
    layer, tolerance = create_layer(backend, 3, ansatz=custom_ansatz)
    x, grad_output = generate_rows(1, 8), np.linspace(-1, 1, 9)
    (layer(x) @ torch.tensor(grad_output).float()).backward()
    expected_gradient = compute_finite_differences(
        lambda w: qiskit_expectations(custom_ansatz.assign_parameters(w), x[0]) @ grad_output,
        layer.weight.tolist(),
    )
    np.testing.assert_allclose(layer.weight.grad, expected_gradient, atol=2 * tolerance)


@pytest.mark.parametrize("backend", DIFFERENTIABLE_BACKENDS)
@pytest.mark.parametrize("ansatz", ["ry", "rxyz"])
def test_amplitude_gradients_match_finite_differences(backend, ansatz, qiskit_expectations):
    layer, x = QuantumLayer(3, ansatz=ansatz, backend=backend, seed=0), generate_rows(3, 2)
    matrix = generate_rows(2, 7).requires_grad_()
    layer(x @ matrix).square().sum().backward()
    circuit = build_reference_ansatz(ansatz, 3, layer.weight.tolist())

    def compute_loss(flat):
        return sum(
            np.square(qiskit_expectations(circuit, row)).sum() for row in x.numpy() @ flat.reshape(2, 7)
        )

    np.testing.assert_allclose(
        matrix.grad.ravel(), compute_finite_differences(compute_loss, matrix.ravel().tolist()), atol=1e-4
    )


@pytest.mark.parametrize(
    "backend", [backend for backend in ALL_BACKENDS if backend not in DIFFERENTIABLE_BACKENDS]
)
def test_amplitude_gradients_raise_on_non_differentiable_backends(backend, monkeypatch):
    layer, _ = create_layer(backend, 2)
    monkeypatch.setattr(layer.backend, "run", lambda *_: pytest.fail("a job was sent"))
    with pytest.raises(QharError, match="would not learn"):
        layer(torch.nn.Linear(2, 4)(generate_rows(1, 2)))


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_staircase_input_gradients_match_finite_differences(backend, qiskit_expectations):
    layer, tolerance = create_layer(backend, 2, encoding="staircase")
    x = generate_rows(2, 4).requires_grad_()
    layer(x).sum().backward()
    ansatz = build_reference_ansatz("ry", 2, layer.weight.tolist())

    def compute_loss(angles):
        return qiskit_expectations(layer.encoding.loader.to_qiskit(angles).compose(ansatz)).sum()

    np.testing.assert_allclose(
        x.grad, [compute_finite_differences(compute_loss, row) for row in x.tolist()], atol=2 * tolerance
    )


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_patches_of_block_amplitudes_match_qiskit_outputs_and_gradients(backend, qiskit_expectations):
    layer, tolerance = create_layer(backend, 3, encoding="block-amplitude", block_qubits=2, n_patches=2)
    x = generate_rows(1, 8).requires_grad_(backend in DIFFERENTIABLE_BACKENDS)
    grad_output = np.linspace(-1, 1, 18)

    def compute_reference(weights, row):
        states = [np.kron([1, patch[3]], [1, *patch[:3]]) for patch in np.reshape(row, (2, 4))]
        return np.hstack([qiskit_expectations(build_reference_ansatz("ry", 3, weights), s) for s in states])

    (outputs := layer(x)[0]).backward(torch.tensor(grad_output).float())
    weights, row = layer.weight.tolist(), x[0].tolist()
    np.testing.assert_allclose(outputs.detach(), compute_reference(weights, row), atol=tolerance)
    expected = compute_finite_differences(lambda w: compute_reference(w, row), weights) @ grad_output
    np.testing.assert_allclose(layer.weight.grad, expected, atol=3 * tolerance)
    if x.requires_grad:
        expected = compute_finite_differences(lambda r: compute_reference(weights, r), row) @ grad_output
        np.testing.assert_allclose(x.grad[0], expected, atol=3 * tolerance)


def compute_expectations(state, observables):
    return np.array([state.expectation_value(SparsePauliOp(observable)).real for observable in observables])


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("ansatz", ["ry", "rxyz"])
@pytest.mark.parametrize(
    "observables", ["pairs", ["YY", "ZX", "IY", SparsePauliOp(["XZ", "ZI"], [0.5, -0.5])]]
)
def test_observables_and_gradients_match_qiskit(backend, ansatz, observables):
    layer, tolerance = create_layer(backend, 2, ansatz=ansatz, observables=observables)
    row, grad_output = np.array([1.0, -2, 4, 2]) / 5, np.linspace(-1, 1, layer.out_features)
    expected_observables = layer.readout.observables if observables == "pairs" else observables

    def compute_reference(weights):
        return compute_expectations(
            Statevector(row).evolve(build_reference_ansatz(ansatz, 2, weights)), expected_observables
        )

    outputs = layer(torch.tensor(row))
    outputs.backward(torch.tensor(grad_output))
    np.testing.assert_allclose(outputs.detach(), compute_reference(layer.weight.tolist()), atol=tolerance)
    expected_gradient = compute_finite_differences(compute_reference, layer.weight.tolist()) @ grad_output
    np.testing.assert_allclose(layer.weight.grad, expected_gradient, atol=2 * tolerance)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("name", ["feature map", "reupload", "interleaved"])
def test_input_dependent_angles_match_qiskit_outputs_and_gradients(backend, name, interleaved_circuit):
    if name == "interleaved":
        circuit, inputs, observables = interleaved_circuit
        options = resolved(QuantumLayer.from_qiskit(circuit, inputs, observables=observables))
    else:
        inputs, observables, circuit = ParameterVector("x", 2), ["IZ", "XX"], QuantumCircuit(2)
        feature_map, rotations = zz_feature_map(2, reps=1, alpha=0.4), QuantumCircuit(2)
        rotations.ry(inputs[0], 0)
        rotations.ry(inputs[1], 1)
        for weights in np.reshape(ParameterVector("a", 4), (2, 2)):
            if name == "reupload" or not circuit.data:
                circuit.compose(
                    rotations if name == "reupload" else feature_map.assign_parameters(inputs), inplace=True
                )
            circuit.compose(rotations.assign_parameters(weights), inplace=True)
            circuit.cx([0, 1], [1, 0])
        options = {"encoding": "angle", "reupload": True} if name == "reupload" else {"encoding": feature_map}
        options |= {"n_qubits": 2, "n_layers": 2, "observables": observables}
    layer, tolerance = create_layer(backend, **options)
    x, n_weights = generate_rows(2, 2).requires_grad_(), len(layer.weight)

    def compute_reference(point):
        weights, row = point[:n_weights], point[n_weights:]
        return compute_expectations(Statevector(circuit.assign_parameters([*weights, *row])), observables)

    (outputs := layer(x)).sum().backward()
    points = [layer.weight.tolist() + row for row in x.tolist()]
    expected_gradient = np.array(
        [compute_finite_differences(compute_reference, point).sum(axis=1) for point in points]
    )
    np.testing.assert_allclose(
        outputs.detach(), [compute_reference(point) for point in points], atol=tolerance
    )
    np.testing.assert_allclose(
        layer.weight.grad, expected_gradient[:, :n_weights].sum(axis=0), atol=3 * tolerance
    )
    np.testing.assert_allclose(x.grad, expected_gradient[:, n_weights:], atol=3 * tolerance)


@pytest.mark.parametrize("backend", EXACT_BACKENDS)
def test_duplicate_rows_give_equal_outputs(backend):
    outputs = QuantumLayer(3, backend=backend)(generate_rows(2, 8)[[0, 1, 0]])
    torch.testing.assert_close(outputs[0], outputs[2], atol=1e-6, rtol=0)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_shots_are_reproducible_with_seed_and_independent_between_calls(backend):
    x = generate_rows(1, 8).repeat(2, 1)
    layer, same_seed_layer = (QuantumLayer(3, 1, backend=backend, shots=100, seed=5) for _ in range(2))
    first = layer(x)
    assert torch.equal(first, same_seed_layer(x))
    assert not torch.equal(first[0], first[1])
    assert not torch.equal(first, layer(x))


@pytest.mark.parametrize("backend", NOISELESS_BACKENDS)
def test_sampled_outputs_are_integer_counts_with_exact_zero_y(backend):
    with torch.no_grad():
        outputs = QuantumLayer(backend=backend, shots=100, seed=0)(generate_rows(2, 256))
    assert outputs.shape == (2, 24)
    assert outputs.dtype == torch.float32
    torch.testing.assert_close(outputs * 50, (outputs * 50).round(), atol=1e-4, rtol=0)
    assert not outputs[:, 8:16].any()


@pytest.mark.parametrize("backend", DIFFERENTIABLE_BACKENDS)
def test_shots_do_not_affect_simulator_gradients(backend):
    layers = [QuantumLayer(3, backend=backend, shots=shots, seed=0) for shots in (None, 10)]
    for layer in layers:
        layer(generate_rows(4, 8)).sum().backward()
    torch.testing.assert_close(layers[0].weight.grad, layers[1].weight.grad)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("run_first", [False, True])
def test_state_dict_deepcopy_and_pickle_preserve_outputs(backend, run_first):
    source, x = QuantumLayer(2, seed=9), generate_rows(2, 4)
    layer, tolerance = create_layer(backend, 2)
    if run_first:
        layer(x)
    assert list(layer.state_dict()) == ["weight"]
    layer.load_state_dict(source.state_dict(), strict=True)
    clones = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    outputs = layer(x)
    torch.testing.assert_close(outputs, source(x), atol=tolerance, rtol=0)
    for clone in clones:
        assert list(clone.state_dict()) == ["weight"]
        assert clone.weight is not layer.weight
        torch.testing.assert_close(clone(x), outputs)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_amplitude_encoding_is_scale_invariant_and_maps_zeros_to_zero_state(backend):
    layer, tolerance = create_layer(backend, 2, 1)
    row = torch.tensor([1.0, -2, 3])
    with torch.no_grad():
        outputs = layer(torch.stack([row * 1e38, row * 1e-38, row * 0]))
        expected = QuantumLayer(2, 1, seed=0)(torch.stack([row, row, torch.eye(3)[0]]))
    torch.testing.assert_close(outputs, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_zero_layers_measure_the_encoded_state(backend):
    layer, tolerance = create_layer(backend, 2, 0)
    expected = torch.tensor([[0.0, 0, 0, 0, -1, 1]])
    torch.testing.assert_close(layer(torch.tensor([[0.0, 1]])), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([[1, 2], [1, np.nan]], "Row 1 .* NaN"),
        ([[np.inf, 0]], "Row 0 .* infinity"),
        ([[1] * 5], "1 to 4 values"),
    ],
)
def test_invalid_rows_raise_input_error(backend, x, message):
    with pytest.raises(InputError, match=message):
        create_layer(backend, 2)[0](torch.tensor(x))


@pytest.mark.parametrize("backend", ["aer", "pennylane:lightning.qubit", "fake:manila"])
def test_second_derivatives_raise_on_unsupported_backends(backend):
    layer, _ = create_layer(backend, 2, 1)
    with pytest.raises(QharError, match="second derivatives"):
        torch.autograd.grad(layer(generate_rows(1, 4)).sum(), layer.weight, create_graph=True)


@pytest.mark.parametrize("backend", ["torch", "pennylane"])
def test_second_derivatives_pass_gradgradcheck(backend):
    layer = QuantumLayer(2, 1, backend=backend, seed=0).double()
    assert torch.autograd.gradgradcheck(layer, generate_rows(1, 4).double().requires_grad_())


@pytest.mark.parametrize("backend", [AerSimulator(), BasicSimulator()], ids=["aer", "basic"])
def test_backend_without_coupling_map_matches_torch(backend):
    assert backend.coupling_map is None
    layer, tolerance = create_layer(backend, 3)
    torch.testing.assert_close(
        layer(generate_rows(1, 8)), QuantumLayer(3, seed=0)(generate_rows(1, 8)), atol=tolerance, rtol=0
    )


@pytest.fixture(scope="module")
def trained_classifier():
    """A small classifier trained on exact values, with its rows and labels."""
    labels = torch.arange(24) % 3
    x = torch.eye(4)[labels] + 0.15 * generate_rows(24, 4)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layer, head = QuantumLayer(2, seed=0), torch.nn.Linear(6, 3)
    optimizer = torch.optim.Adam([*layer.parameters(), *head.parameters()], lr=0.05)
    for _ in range(100):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(head(layer(x)), labels).backward()
        optimizer.step()
    assert torch.equal(head(layer(x)).argmax(1), labels)
    return layer, head, x, labels


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_exactly_trained_model_predicts_same_labels_with_4096_shots(backend, trained_classifier):
    exact, head, x, labels = trained_classifier
    layer = QuantumLayer(2, backend=backend, shots=4096, seed=0)
    layer.load_state_dict(exact.state_dict())
    assert torch.equal(head(layer(x[:12])).argmax(1), labels[:12])
