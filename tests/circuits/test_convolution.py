"""Block amplitude encoding, patches with shared weights, and their placement on wide devices."""

from functools import reduce
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import qasm3
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Pauli, Statevector
from qiskit_ibm_runtime.fake_provider import FakeFez
from qiskit_ibm_runtime.utils.utils import is_isa_circuit

import qhar
from qhar.circuits import (
    QuantumLayer,
    count_flops,
    count_gates,
    draw_svg,
    draw_text,
    dry_run,
    executions,
    resolved,
    to_qasm,
    to_qiskit,
    to_template,
)
from qhar.circuits.hardware.placement import merge_copies
from qhar.errors import InputError

CONVOLUTION = {"encoding": "block-amplitude", "entanglement": "line", "observables": "pairs", "seed": 0}


def generate_rows(n_rows, n_columns):
    return torch.randn(n_rows, n_columns, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(2, 8), st.integers(1, 5), st.data())
def test_loader_prepares_the_product_of_the_blocks(n_qubits, block_qubits, data):
    encoding = QuantumLayer(n_qubits, encoding="block-amplitude", block_qubits=block_qubits).encoding
    # Repeated values give degenerate singular values, and zeros give rank-deficient blocks.
    values = st.sampled_from([0.0, 1.0, -1.0]) | st.floats(-3, 3)
    row = data.draw(st.lists(values, min_size=encoding.in_features, max_size=encoding.in_features))
    block_size = 2**block_qubits - 1
    blocks = [[1, *row[start : start + block_size]] for start in range(0, len(row), block_size)]
    expected = reduce(np.kron, blocks[::-1], 1.0)
    expected /= np.linalg.norm(expected)
    loader = encoding.loader.to_qiskit(encoding.loader_angles(np.array([row]))[0])
    np.testing.assert_allclose(Statevector(loader).data, expected, atol=1e-9)
    np.testing.assert_allclose(
        encoding.states(torch.tensor([row], dtype=torch.float64))[0], expected, atol=1e-12
    )


def test_four_qubit_block_needs_nine_adjacent_two_qubit_gates():
    gates = QuantumLayer(4, encoding="block-amplitude").encoding.loader.gates
    assert [abs(gate.qubits[0] - gate.qubits[1]) for gate in gates if gate.name == "cx"] == [1] * 9


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "block-amplitude"},
        {"encoding": "amplitude"},
        {"encoding": "staircase"},
        {"encoding": "angle", "reupload": True},
        {"encoding": zz_feature_map(3)},
    ],
    ids=["block-amplitude", "amplitude", "staircase", "reupload", "feature map"],
)
def test_patches_equal_one_layer_applied_to_each(options):
    layer, single = (QuantumLayer(3, **options, n_patches=count, seed=0).double() for count in (4, 1))
    x = generate_rows(2, layer.in_features)
    outputs, expected = layer(x), single(x.view(2, 4, -1)).flatten(1)
    torch.testing.assert_close(outputs, expected)
    gradients = [
        torch.autograd.grad(y.square().sum(), m.weight) for y, m in [(outputs, layer), (expected, single)]
    ]
    torch.testing.assert_close(*gradients)
    assert layer.informative.tolist() == single.informative.tolist() * 4
    assert count_flops(layer) == 4 * count_flops(single)
    torch.testing.assert_close(QuantumLayer(**resolved(layer), seed=0).double()(x), outputs)


@pytest.mark.parametrize(
    ("n_qubits", "n_layers", "ansatz", "entanglement", "n_rows"),
    [
        (8, 3, "ry", "line", 140),  # more than one chunk
        (8, 0, "ry", "line", 2),
        (8, 2, "rxyz", "none", 2),
        (7, 2, "mixed", "ring", 2),
        (12, 1, "rxyz", "line", 2),
    ],
)
def test_factorised_simulation_matches_the_full_statevector(n_qubits, n_layers, ansatz, entanglement, n_rows):
    arguments = n_qubits, n_layers, ansatz, entanglement
    layer = QuantumLayer(*arguments, "block-amplitude", n_patches=2, observables="pairs", seed=0).double()
    dense = QuantumLayer(*arguments, "amplitude", observables="pairs", seed=0).double()
    assert len(layer.backend.factor_sizes) > 1
    x, grad_output = (
        generate_rows(n_rows, layer.in_features).requires_grad_(),
        generate_rows(n_rows, layer.out_features),
    )
    outputs, expected = layer(x), dense(layer.encoding.states(x.view(2 * n_rows, -1))).view(n_rows, -1)
    torch.testing.assert_close(outputs, expected)
    torch.testing.assert_close(
        torch.autograd.grad(outputs, [x, layer.weight], grad_output),
        torch.autograd.grad(expected, [x, dense.weight], grad_output),
    )
    with torch.no_grad():
        torch.testing.assert_close(layer(x), expected)


def test_factorised_simulation_supports_vmap_and_second_derivatives():
    layer = QuantumLayer(6, 1, encoding="block-amplitude", block_qubits=3, n_patches=2, seed=0).double()
    x = generate_rows(2, layer.in_features)
    torch.testing.assert_close(torch.vmap(layer)(x), layer(x))
    assert torch.autograd.gradgradcheck(layer, x[:1].requires_grad_(), fast_mode=True)


def test_rows_are_padded_and_huge_values_do_not_overflow():
    layer, row = QuantumLayer(**CONVOLUTION), generate_rows(1, 40).float()
    assert (layer.n_patches, layer.in_features, layer.out_features) == (5, 150, 400)
    torch.testing.assert_close(layer(row), layer(torch.nn.functional.pad(row, (0, 110))))
    torch.testing.assert_close(layer(row * 1e37), layer(row * 1e8))


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({}, torch.zeros(1, 151), "1 to 150 values; got 151"),
        ({}, torch.tensor([[0.0] * 150, [0.0] * 149 + [torch.nan]]), "Row 1 "),
        ({"encoding": "staircase", "n_patches": 2}, torch.zeros(1, 22), "44 inputs; got 22"),
        ({"n_patches": 0}, None, "n_patches must be"),
        ({"block_qubits": 0}, None, "block_qubits must be"),
        ({"reupload": True}, None, "only once"),
    ],
)
def test_invalid_arguments_and_rows_raise_input_error(options, x, message):
    with pytest.raises(InputError, match=message):
        QuantumLayer(**CONVOLUTION | options)(x)


def test_export_places_each_patch_on_its_own_qubits():
    layer = QuantumLayer(4, encoding="block-amplitude", n_patches=3, seed=0).double()
    row = generate_rows(1, 45)[0]
    state = Statevector(qasm3.loads(to_qasm(layer, row)))
    expected = [
        state.expectation_value(Pauli(axis), [4 * patch + qubit]).real
        for patch in range(3)
        for axis in "XYZ"
        for qubit in range(4)
    ]
    np.testing.assert_allclose(layer(row).detach(), expected, atol=1e-9)
    assert to_qiskit(layer).num_qubits == to_template(layer).num_qubits == 4


def test_drawings_show_the_blocks_and_the_patch_count():
    layer = QuantumLayer(**CONVOLUTION)
    assert draw_text(layer).count("load(x)") == draw_svg(layer).count("Amplitude encoding") == 2
    assert "5 patches" in draw_text(layer)
    assert "5 patches" in draw_svg(layer)


def test_diagnostics_sample_every_patch():
    layer = QuantumLayer(2, 1, entanglement="none", encoding="block-amplitude", n_patches=2)
    product_then_bell = [[0, 0, 0, 0, 0, 1]]
    diagnosis = qhar.diagnose(layer, inputs=product_then_bell, samples=1000)
    assert diagnosis.entangling_capability == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("preset", "gate_count", "circuit_count"), [("default", 39, 10), ("hardware", 25, 4)]
)
def test_presets_are_shallow_and_the_default_budget_covers_four_dozen_clips(
    preset, gate_count, circuit_count
):
    layer = qhar.Recognizer(preset, backend="fake:fez").circuit
    count, plan = count_gates(layer, "fake:fez"), dry_run(layer, 48)
    assert (count.two_qubit_gates, count.circuits_per_row) == (gate_count, circuit_count)
    assert (plan.circuits, plan.objections) == (48 * circuit_count, ())
    assert plan.executions == executions(layer, 48) == 48 * circuit_count * 1024


def test_wide_device_runs_patches_on_separate_good_qubits():
    layer = QuantumLayer(**CONVOLUTION, backend="fake:fez")
    copies, target = layer.backend.executor.copies, FakeFez().target
    coupling_map = target.build_coupling_map()
    assert len(copies) == 5
    for first, second in combinations(copies, 2):
        assert (
            min(coupling_map.distance(a, b) for a in first.measured_qubits for b in second.measured_qubits)
            > 1
        )
    assert min(copy.fidelity for copy in copies) > 0.85 * copies[0].fidelity
    circuit, table = merge_copies(copies, np.zeros((12, 56)))
    assert not is_isa_circuit(circuit, target)  # which returns an error message
    assert (circuit.num_clbits, table.shape) == (40, (3, circuit.num_parameters))

    plan, serial_plan = (
        dry_run(layer, 40),
        dry_run(QuantumLayer(**CONVOLUTION, backend="fake:fez", n_patches=1), 200),
    )
    assert plan.executions == serial_plan.executions
    assert plan.qpu_seconds < serial_plan.qpu_seconds / 4
    assert "5 at a time" in str(plan)


def test_side_by_side_outputs_keep_their_order():
    options = {"n_qubits": 3, "n_layers": 1, "encoding": "block-amplitude", "n_patches": 3, "seed": 0}
    layer, x = QuantumLayer(**options, backend="fake:fez", shots=4096), generate_rows(2, 21)
    with torch.no_grad():
        torch.testing.assert_close(layer(x), QuantumLayer(**options)(x), atol=0.12, rtol=0)
    assert len(layer.backend.executor.copies) == 3


def test_narrow_device_runs_one_patch_at_a_time():
    layer = QuantumLayer(4, 1, **CONVOLUTION, backend="fake:manila")
    assert dry_run(layer, 1).parallel_circuits == 1


def test_noise_model_fidelity_is_the_product_over_its_gates():
    count = count_gates(QuantumLayer(2, 1), "depolarizing:0.1")
    single_qubit_count = count.gates.get("sx", 0) + count.gates.get("x", 0)
    expected = (1 - 0.1 * 15 / 16) ** count.two_qubit_gates * (1 - 0.01 * 3 / 4) ** single_qubit_count
    assert count.fidelity == pytest.approx(expected)
