"""Feature maps, data re-uploading, and complete circuits imported from Qiskit and PennyLane."""

import json
from xml.etree import ElementTree

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import pauli_feature_map, real_amplitudes, z_feature_map, zz_feature_map
from qiskit.quantum_info import Statevector

import qhar
from qhar import QICNNClassifier
from qhar.circuits import (
    QuantumLayer,
    count_gates,
    draw_svg,
    draw_text,
    resolved,
    to_qasm,
    to_qiskit,
    to_template,
)
from qhar.errors import InputError
from qhar.models.qicnn import QICNN

a, b = Parameter("a"), Parameter("b")


def build_ry_circuit(*angles):
    circuit = QuantumCircuit(2)
    for angle in angles:
        circuit.ry(angle, 0)
    return circuit


def generate_uniform(*shape):
    return torch.from_numpy(np.random.default_rng(0).uniform(0.1, 0.9, shape))


@pytest.mark.parametrize(
    "feature_map", [zz_feature_map(6), z_feature_map(6), pauli_feature_map(6, 1, paulis=["Y", "XY"])]
)
def test_feature_map_precedes_ansatz(feature_map, qiskit_expectations):
    ansatz, x = real_amplitudes(6), generate_uniform(2, 6)
    layer = QuantumLayer(6, ansatz=ansatz, encoding=feature_map, seed=0).double()
    bound = ansatz.assign_parameters(layer.weight.tolist())
    expected = [qiskit_expectations(feature_map.assign_parameters(row).compose(bound)) for row in x.tolist()]
    np.testing.assert_allclose(layer(x).detach(), expected, atol=1e-12)


@pytest.mark.parametrize(("reupload", "n_layers", "n_uploads"), [(False, 3, 1), (True, 3, 3), (True, 0, 1)])
def test_reuploaded_ry_angles_accumulate(reupload, n_layers, n_uploads):
    layer = QuantumLayer(5, n_layers, "ry", "none", "angle", reupload=reupload, seed=0).double()
    x = generate_uniform(3, 5)
    angles = n_uploads * x + layer.weight.view(n_layers, 5).sum(0)
    torch.testing.assert_close(layer(x), torch.cat([angles.sin(), 0 * x, angles.cos()], dim=1))
    assert layer.encoding.takes_angles


@pytest.mark.parametrize("backend", ["torch", "aer", "pennylane", "pennylane:lightning.qubit"])
@pytest.mark.parametrize("encoding", ["angle", "staircase"])
def test_encoding_without_ansatz_has_input_gradients(encoding, backend):
    layer = QuantumLayer(2, 0, encoding=encoding, backend=backend)
    x = generate_uniform(2, layer.in_features).requires_grad_()
    grad_input, grad_weight = torch.autograd.grad(layer(x).sum(), [x, layer.weight])
    assert grad_input.any()
    assert grad_weight.shape == (0,)


def test_single_staircase_upload_equals_staircase_encoding():
    reuploaded, loaded_once = (
        QuantumLayer(3, 1, encoding="staircase", reupload=reupload_flag, seed=0)
        for reupload_flag in (True, False)
    )
    torch.testing.assert_close(reuploaded(generate_uniform(2, 7)), loaded_once(generate_uniform(2, 7)))


@pytest.mark.parametrize(
    "angle",
    [
        a * b - 1 / (a + 2),
        a.sin() * b.cos() + (a - b).tan(),
        a.arcsin() - a.arccos() * b.arctan(),
        (a * b).exp() + a.log(),
        a**2 + 2**b + a**b + a**0.5,
        abs(a - b) + (b * a).conjugate() + abs(b.exp()),
        a - a + b * b + a / 3,
    ],
    ids=str,
)
def test_angle_expressions_round_trip_through_json_and_export(angle):
    layer = QuantumLayer.from_qiskit(build_ry_circuit(angle), inputs=[a], observables="IZ", seed=0).double()
    rebuilt = QuantumLayer(**json.loads(json.dumps(resolved(layer))), seed=0).double()
    x, weight = generate_uniform(3, 1), layer.weight.item()
    expected = [float(angle.bind({a: value, b: weight})) for value in x.ravel().tolist()]
    np.testing.assert_allclose(rebuilt(x).detach().ravel(), np.cos(expected), atol=1e-12)
    for exported in (to_qiskit(layer, x[0]), to_qiskit(layer).assign_parameters(x[0].tolist())):
        assert float(exported.data[0].params[0]) == pytest.approx(expected[0])


def test_from_qiskit_orders_inputs_as_given_and_weights_as_qiskit():
    c, d = Parameter("c"), Parameter("d")
    layer = QuantumLayer.from_qiskit(build_ry_circuit(d, a, c, b), inputs=[c, a])
    assert [str(step.params[0]) for step in to_template(layer).data] == ["w[1]", "x[1]", "x[0]", "w[0]"]


def test_ansatz_weights_follow_feature_map_weights():
    first = resolved(QuantumLayer.from_qiskit(build_ry_circuit(a * b), inputs=[a]))["encoding"]
    layer = QuantumLayer(2, ansatz=build_ry_circuit(a * b), encoding=first, observables="IZ", seed=0).double()
    scale, left, right = layer.weight
    torch.testing.assert_close(layer(x := generate_uniform(3, 1)), (x * scale + left * right).cos())


def test_angle_outside_domain_raises():
    with pytest.raises(InputError, match="NaN or infinite"):
        QuantumLayer(2, encoding=build_ry_circuit(a.arcsin()))(torch.tensor([[0.5], [2.0]]))


def test_reuploading_circuit_is_drawn_counted_and_exported(qiskit_expectations):
    layer, row = (
        QuantumLayer(3, 2, encoding=zz_feature_map(3, reps=1), reupload=True, seed=0),
        generate_uniform(3),
    )
    assert count_gates(layer).two_qubit_gates == 2 * (6 + 3)
    assert {"x0", "x1,x2", "w5"} <= set(ElementTree.fromstring(draw_svg(layer)).itertext())
    assert "x[2]" in draw_text(layer)
    np.testing.assert_allclose(
        qiskit_expectations(qasm3.loads(to_qasm(layer, row))), layer(row).detach(), atol=1e-6
    )
    assert Statevector(qasm3.loads(to_qasm(layer)).assign_parameters(row.tolist())).equiv(
        to_qiskit(layer, row)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ansatz": z_feature_map(2).compose(real_amplitudes(2))}, "encoding="),
        ({"ansatz": resolved(QuantumLayer(2, encoding="angle"))["encoding"]}, "encoding="),
        ({"encoding": z_feature_map(3)}, "n_qubits=3"),
        ({"encoding": build_ry_circuit(0.5)}, "takes an input"),
        ({"encoding": 3}, "feature map"),
        ({"reupload": True}, "only once"),
        ({"reupload": "yes", "encoding": "angle"}, "true or false"),
        ({"reupload": True, "encoding": "angle", "ansatz": real_amplitudes(2)}, "from_qiskit"),
    ],
)
def test_incompatible_encoding_and_ansatz_raise(options, message):
    with pytest.raises(InputError, match=message):
        QuantumLayer(2, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": []}, "at least one"),
        ({"inputs": [a, a]}, "none twice"),
        ({"inputs": ParameterVector("x", 1)}, "is not one"),
        ({"inputs": ["a"]}, "'a' is not one"),
        ({"inputs": [a], "n_layers": 2}, "n_layers cannot be given"),
    ],
)
def test_from_qiskit_rejects_invalid_arguments(options, message):
    with pytest.raises(InputError, match=message):
        QuantumLayer.from_qiskit(build_ry_circuit(a, b), **options)


@pytest.mark.parametrize(
    ("angle", "message"),
    [
        (["x0", "floor"], "got 'floor'"),
        (["x0", "mul"], "postfix"),
        (["x0", "x0"], "postfix"),
        (["sin", "x0"], "postfix"),
        ([1.0], "of inputs or weights"),
        (["x1"], "an input index .* 0 to 0"),
        (["x0", None, "add"], "finite number"),
        ("x0", "must be a list"),
    ],
)
def test_malformed_formula_raises(angle, message):
    gates = [{"name": "ry", "qubits": [0], "angle": angle}]
    with pytest.raises(InputError, match=message):
        QuantumLayer(2, encoding={"format": 2, "n_qubits": 2, "n_inputs": 1, "n_weights": 0, "gates": gates})


def apply_templates(inputs, weights, scale):
    qml.AngleEmbedding(inputs * scale, range(3), "Y")
    qml.StronglyEntanglingLayers(weights, range(3))
    qml.IQPEmbedding(inputs, range(3))
    return [qml.expval(qml.Z(0)), qml.expval(0.5 * qml.X(0) @ qml.Y(2) - qml.Z(1) + 2 * qml.I(0))]


def apply_custom_gates(inputs, weights, scale):
    qml.H(2)
    qml.RX(torch.sin(inputs[..., 0]) * scale, 0)
    qml.RY(qml.math.arctan(inputs[1]) + inputs @ weights[0, 0], 1)
    qml.ctrl(qml.Rot(*weights[0, 1], wires=0), [2, 1], control_values=[1, 0])
    qml.ctrl(qml.RY(inputs[2], 2), [0, 1])
    qml.adjoint(qml.U3(*inputs, 1))
    qml.QubitUnitary(qml.matrix(qml.CRX(0.4, [0, 1])), [2, 0])
    qml.IsingXY(scale, [0, 2])
    qml.SWAP([0, 1])
    qml.S(0)
    return qml.expval(qml.Hermitian(np.diag([1.0, 2, 3, 5]), [2, 0])), qml.expval(qml.X(0))


def apply_amplitude_embedding(inputs, weights, scale):
    qml.AmplitudeEmbedding(inputs, [0, 1], pad_with=0, normalize=True)
    qml.BasicEntanglerLayers(weights[0] * scale, range(3))
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


@pytest.mark.parametrize("function", [apply_templates, apply_custom_gates, apply_amplitude_embedding])
def test_from_pennylane_matches_qnode_outputs_and_gradients(function):
    qnode, x = qml.QNode(function, qml.device("default.qubit", wires=3)), generate_uniform(3)
    layer = QuantumLayer.from_pennylane(qnode, 3, {"weights": (1, 3, 3), "scale": 1}, seed=0).double()
    expected = torch.stack(list(qnode(x, layer.weight[:9].view(1, 3, 3), layer.weight[9])))
    torch.testing.assert_close(layer(x), expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), layer.weight) for y in (layer(x), expected)))


@pytest.mark.parametrize(
    ("gates", "measure", "message"),
    [
        (lambda x: qml.RX(x[0], 0), lambda: qml.probs(0), "expval"),
        (lambda x: qml.RX(x[5], 0), None, "n_inputs"),
        (lambda x: qml.RX(0.1, 0), None, "in no gate"),
        (lambda x: qml.RX(x[0], 0) if x[1] > 0 else None, None, "does not branch on inputs"),
        (lambda x: qml.measure(0), None, "only unitary gates"),
        (lambda x: qml.BitFlip(x[0], 0), None, "BitFlip"),
        (lambda x: (qml.AmplitudeEmbedding(x, 0), qml.RX(x[0], 1)), None, "in angles too"),
    ],
)
def test_from_pennylane_rejects_unsupported_qnodes(gates, measure, message):
    @qml.qnode(qml.device("default.qubit", wires=2))
    def qnode(x):
        gates(x)
        return measure() if measure else qml.expval(qml.Z(0))

    with pytest.raises(InputError, match=message):
        QuantumLayer.from_pennylane(qnode, 2)


@pytest.mark.parametrize("is_imported", [False, True])
def test_recognizer_with_custom_circuit_fits_saves_and_loads(is_imported, interleaved_circuit, tmp_path):
    circuit = {"encoding": zz_feature_map(3, reps=1), "observables": "pairs"}
    if is_imported:
        circuit = resolved(
            QuantumLayer.from_qiskit(*interleaved_circuit[:2], observables=interleaved_circuit[2])
        )
    labels = np.arange(24) % 2
    x = generate_uniform(24, 5).numpy() + 3 * labels[:, None]
    model = qhar.Recognizer(steps=60, jobs=1, **circuit).fit((x, labels, np.arange(24) // 4))
    model.save(tmp_path / "model.qhar")
    loaded = qhar.load(tmp_path / "model.qhar")
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))
    assert np.mean(loaded.predict_proba(x).argmax(axis=1) == labels) > 0.9
    assert resolved(loaded) == resolved(QuantumLayer(**{"n_qubits": 3, "entanglement": "line"} | circuit))
    assert len(repr(loaded)) < 160


def test_draw_text_accepts_any_model_with_a_circuit():
    options = {"n_qubits": 2, "n_layers": 0, "encoding": "angle"}
    for model in (qhar.Recognizer(**options), QICNN(4, 2, **options), QICNNClassifier(**options)):
        assert draw_text(model) == draw_text(QuantumLayer(**options))
    with pytest.raises(InputError, match="this QICNN has none"):
        draw_text(QICNN(4, 2, layer="none"))
