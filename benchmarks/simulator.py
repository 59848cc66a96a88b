"""Time qhar's torch backend beside other simulators, on one core, and print a Markdown table.

    pip install -r benchmarks/requirements-simulator.txt
    python benchmarks/simulator.py [ROW ...]

A training step is the forward and backward pass, to the weights and to the inputs, with new weights each
time. The outputs' gradient is given, so no loss is timed.

All peers run the same gates on the same rows in single precision, and are checked against qhar
before they are timed. Compilation is not timed. A peer that is not installed is left out.
Most of a run is JAX's compiling, which JAX_COMPILATION_CACHE_DIR keeps for the next one.
"""

import argparse
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import compress
from typing import Any, NamedTuple

# Before the libraries start their threads.
os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import numpy as np
import pennylane as qml
import torch
from qiskit.circuit.library import efficient_su2, zz_feature_map

from qhar.circuits import QuantumLayer
from qhar.circuits.backends.pennylane import PENNYLANE_GATES, build_pauli_operator
from qhar.circuits.ir.angles import AngleEvaluator

SECONDS_PER_CELL = 0.5  # after one warm-up call
ROUND_COUNT = 3  # simulators are timed round-robin, so that a load spike does not affect only one
MAX_UNROLLED_GATES = 500  # JAX takes many minutes to compile more, so deeper circuits use `lax.scan`


class Case(NamedTuple):
    label: str
    options: dict[str, Any]  # of `QuantumLayer`
    batch: int = 32
    training: bool = True


ZZ = Case("ZZ feature map, `ry`", {"encoding": zz_feature_map(8)})
REUPLOAD = Case("`ry`, re-uploading", {"encoding": "angle", "reupload": True})
PAIRS = Case("`ry`, pair readout", {"observables": "pairs"})
DEEP = Case("`ry`, 48 layers", {"n_layers": 48})
PATCHES = Case(
    "Five patches, as in `default`",
    {"encoding": "block-amplitude", "entanglement": "line", "observables": "pairs"},
)
CASES = {
    "ry": Case("`ry`", {}),
    "ry-1024": Case("`ry`", {}, 1024),
    "mixed": Case("`mixed`", {"ansatz": "mixed"}),
    "rxyz": Case("`rxyz`", {"ansatz": "rxyz"}),
    "su2": Case("`efficient_su2`", {"ansatz": efficient_su2(8, reps=3)}),
    "4-qubits": Case("`ry`", {"n_qubits": 4}),
    "12-qubits": Case("`ry`", {"n_qubits": 12}),
    "inference": Case("`ry`, inference", {}, 1, training=False),
    "zz": ZZ,
    "zz-1024": ZZ._replace(batch=1024),
    "reupload": REUPLOAD,
    "reupload-1024": REUPLOAD._replace(batch=1024),
    "pairs": PAIRS,
    "pairs-1024": PAIRS._replace(batch=1024),
    "patches": PATCHES,
    "patches-1024": PATCHES._replace(batch=1024),
    "deep": DEEP,
    "deep-1024": DEEP._replace(batch=1024),
}

# Takes the weights, and returns the outputs or, in training, the gradients of the weights and the rows.
type Step = Callable[[np.ndarray], Any]


def list_informative_observables(layer: QuantumLayer) -> list[str]:
    """Return the non-constant observables, so that the peers, like qhar, skip ⟨Y⟩ of a real circuit."""
    return list(compress(layer.readout.observables, layer.informative))


def bind_gates(
    layer: QuantumLayer, row: Any, weights: Any
) -> Iterator[tuple[str, tuple[Any, ...], tuple[int, ...]]]:
    """Yield each gate's name, arguments and qubits, with its angle computed in the peer's array type."""
    circuit = layer.ansatz
    inputs = [row[..., index] for index in range(circuit.n_inputs)]
    return circuit.bind(
        circuit.compute_angles([weights[index] for index in range(circuit.n_weights)], inputs)
    )


def wrap_convolution(layer: QuantumLayer, forward: Callable[..., Any], xp: Any) -> Callable[..., Any]:
    """Return a peer's `forward`, which takes whole states, on rows of patches. `xp` is its array module."""
    if layer.encoding.name != "block-amplitude":
        return forward

    def run_patches(x: Any, w: Any) -> Any:
        blocks = x.reshape(len(x) * layer.n_patches, 2, -1)
        blocks = xp.concatenate([xp.ones_like(blocks[..., :1]), blocks], axis=2)
        states = (blocks[:, 1, :, None] * blocks[:, 0, None]).reshape(len(blocks), -1)
        return forward(states, w).reshape(len(x), -1)

    return run_patches


def build_torch_step(
    forward: Callable[..., Any],
    rows: np.ndarray,
    grad_output: np.ndarray | None,
    input_gradients: bool = True,
) -> Step:
    training = grad_output is not None
    cotangent = torch.tensor(grad_output) if training else None
    x = torch.tensor(rows, requires_grad=training and input_gradients)

    def run_step(weights: np.ndarray) -> Any:
        w = torch.from_numpy(weights).requires_grad_(training)
        if not training:
            with torch.no_grad():
                return [forward(x, w)]
        return torch.autograd.grad(forward(x, w), [w, x] if input_gradients else [w], cotangent)

    return run_step


def build_jax_step(
    layer: QuantumLayer, forward: Callable[..., Any], rows: np.ndarray, grad_output: np.ndarray | None
) -> Step:
    import jax

    forward, x = wrap_convolution(layer, forward, jax.numpy), jax.numpy.asarray(rows)
    cotangent = None if grad_output is None else jax.numpy.asarray(grad_output)

    @jax.jit
    def run_compiled(w: Any, x: Any, cotangent: Any) -> Any:
        if cotangent is None:
            return [forward(x, w)]
        return jax.vjp(lambda w, x: forward(x, w), w, x)[1](cotangent)

    return lambda weights: jax.block_until_ready(run_compiled(weights, x, cotangent))


def build_scanned_forward(
    layer: QuantumLayer, build_forward: Callable[..., Callable[..., Any]]
) -> Callable[..., Any]:
    """Return `build_forward(layer)`, or for a deep `ry` a scan over layers that measures after the last."""
    import jax

    if len(layer.ansatz.gates) <= MAX_UNROLLED_GATES:
        return build_forward(layer)
    single_layer = QuantumLayer(layer.n_qubits, 1)
    apply_layer, apply_last_layer = build_forward(single_layer, measured=False), build_forward(single_layer)

    def forward(x: Any, w: Any) -> Any:
        w = w.reshape(-1, layer.n_qubits)
        state, _ = jax.lax.scan(lambda state, w: (apply_layer(state, w), None), x.astype("complex64"), w[:-1])
        return apply_last_layer(state, w[-1])

    return forward


def build_qhar_step(layer: QuantumLayer, rows: np.ndarray, grad_output: np.ndarray | None) -> Step:
    def forward(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        layer._parameters["weight"] = w
        return layer(x)

    return build_torch_step(forward, rows, grad_output)


def build_qnode(
    layer: QuantumLayer, simulator: str, method: str, measured: bool = True
) -> Callable[..., Any]:
    wires = list(reversed(range(layer.n_qubits)))

    @qml.qnode(qml.device(simulator, wires=wires), diff_method=method)
    def run_circuit(x: Any, w: Any) -> Any:
        if not layer.encoding.takes_angles:
            qml.AmplitudeEmbedding(x, wires, normalize=measured)
        for name, arguments, qubits in bind_gates(layer, x, w):
            PENNYLANE_GATES[name](*arguments, wires=qubits)
        return (
            [qml.expval(build_pauli_operator(label)) for label in list_informative_observables(layer)]
            if measured
            else qml.state()
        )

    return (lambda x, w: qml.math.stack(run_circuit(x, w), axis=-1)) if measured else run_circuit


def build_pennylane_torch_step(layer: QuantumLayer, rows: np.ndarray, grad_output: np.ndarray | None) -> Step:
    return build_torch_step(
        wrap_convolution(layer, build_qnode(layer, "default.qubit", "backprop"), torch), rows, grad_output
    )


def build_lightning_step(layer: QuantumLayer, rows: np.ndarray, grad_output: np.ndarray | None) -> Step:
    return build_torch_step(
        wrap_convolution(layer, build_qnode(layer, "lightning.qubit", "adjoint"), torch),
        rows,
        grad_output,
        input_gradients=False,
    )


def build_pennylane_jax_step(layer: QuantumLayer, rows: np.ndarray, grad_output: np.ndarray | None) -> Step:
    build_forward = partial(build_qnode, simulator="default.qubit", method="backprop")
    return build_jax_step(layer, build_scanned_forward(layer, build_forward), rows, grad_output)


def build_tensorcircuit_forward(layer: QuantumLayer, measured: bool = True) -> Callable[..., Any]:
    import jax
    import tensorcircuit as tc

    tc.set_backend("jax")
    last_qubit = layer.n_qubits - 1  # its first qubit is the most significant bit, as is DeepQuantum's

    def simulate_row(x: Any, w: Any) -> Any:
        state = x / jax.numpy.linalg.norm(x) if measured else x
        circuit = tc.Circuit(layer.n_qubits, inputs=None if layer.encoding.takes_angles else state)
        for name, arguments, qubits in bind_gates(layer, x, w):
            getattr(circuit, name)(
                *(last_qubit - q for q in qubits), **dict(zip(["theta"], arguments, strict=False))
            )
        if not measured:
            return circuit.state()
        values = [
            circuit.expectation_ps(ps=["IXYZ".index(a) for a in label])
            for label in list_informative_observables(layer)
        ]
        return jax.numpy.stack(values).real

    return jax.vmap(simulate_row, in_axes=(0, None))


def build_tensorcircuit_step(layer: QuantumLayer, rows: np.ndarray, grad_output: np.ndarray | None) -> Step:
    return build_jax_step(layer, build_scanned_forward(layer, build_tensorcircuit_forward), rows, grad_output)


def build_deepquantum_step(layer: QuantumLayer, rows: np.ndarray, grad_output: np.ndarray | None) -> Step:
    import deepquantum as dq

    last_qubit = layer.n_qubits - 1
    circuit = dq.QubitCircuit(layer.n_qubits)
    for gate in layer.ansatz.gates:
        options = {"encode": True} if gate.angle else {}
        getattr(circuit, gate.name.replace("cx", "cnot"))(*(last_qubit - q for q in gate.qubits), **options)
    for label in list_informative_observables(layer):
        circuit.observable(
            [wire for wire, axis in enumerate(label) if axis != "I"], label.replace("I", "").lower()
        )
    evaluate_angles = AngleEvaluator(layer.ansatz)

    def forward(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        circuit(
            evaluate_angles(x, w),
            state=None if layer.encoding.takes_angles else circuit.amplitude_encoding(x),
        )
        return circuit.expectation()

    return build_torch_step(wrap_convolution(layer, forward, torch), rows, grad_output)


# Name: (step builder, required package, whether it trains through torch).
PEERS = {
    "PennyLane torch": (build_pennylane_torch_step, "pennylane", True),
    "PennyLane lightning¹": (build_lightning_step, "pennylane_lightning", True),
    "DeepQuantum": (build_deepquantum_step, "deepquantum", True),
    "PennyLane jax.jit": (build_pennylane_jax_step, "jax", False),
    "TensorCircuit-NG jax.jit": (build_tensorcircuit_step, "tensorcircuit", False),
}


def measure_min_milliseconds(steps: dict[str, Step], n_weights: int) -> dict[str, float]:
    """Return each step's minimum CPU time, the statistic that is least sensitive to other processes."""
    rng = np.random.default_rng(1)
    times: dict[str, list[float]] = {name: [] for name in steps}
    for time_limit in np.linspace(SECONDS_PER_CELL / ROUND_COUNT, SECONDS_PER_CELL, ROUND_COUNT):
        for name, run_step in steps.items():
            elapsed = sum(times[name])
            while elapsed < time_limit:
                weights = rng.uniform(-3, 3, n_weights).astype(np.float32)
                start = time.process_time()
                run_step(weights)
                times[name].append(time.process_time() - start)
                elapsed += times[name][-1]
    return {name: 1000 * min(seconds) for name, seconds in times.items()}


def benchmark_case(case: Case, peers: list[str]) -> dict[str, float]:
    layer, rng = QuantumLayer(**case.options, seed=0), np.random.default_rng(0)
    weights, measured = layer.weight.detach().numpy(), layer.informative.numpy()
    rows = rng.standard_normal((case.batch, layer.in_features), dtype=np.float32)
    grad_output = rng.standard_normal((case.batch, layer.out_features), dtype=np.float32)
    steps = {"qhar": build_qhar_step(layer, rows, grad_output if case.training else None)}
    expected = steps["qhar"](weights) if case.training else [steps["qhar"](weights)[0][:, measured]]
    for name in peers:
        print(f"{time.process_time():4.0f} s  {case.label}, {case.batch}: {name}", file=sys.stderr)
        steps[name] = PEERS[name][0](layer, rows, grad_output[:, measured] if case.training else None)
        for actual, reference in zip(steps[name](weights), expected, strict=False):
            np.testing.assert_allclose(
                np.ravel(actual), np.ravel(reference), atol=1e-3 * float(reference.abs().max())
            )
    return measure_min_milliseconds(steps, len(weights))


def main() -> None:
    parser = argparse.ArgumentParser(description="Time qhar's simulator beside its peers.")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(CASES)}; by default, all")
    names = parser.parse_args().rows or CASES
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"There is no row {unknown[0]!r}; choose from {', '.join(CASES)}.")
    warnings.simplefilter("ignore")
    peers = [name for name, (_, package, _) in PEERS.items() if find_spec(package)]
    header = ["Circuit", "Qubits", "Batch", "qhar", *peers, "Lead on the fastest", "Lead on those for torch"]
    lines = [header, ["---", *["---:"] * (len(header) - 1)]]
    for case in (CASES[name] for name in names):
        timed = [name for name in peers if case.batch <= 32 or PEERS[name][0] is not build_lightning_step]
        times = benchmark_case(case, timed)
        fastest = min(times[name] for name in timed), min(times[name] for name in timed if PEERS[name][2])
        formatted = {name: f"{ms:.3g}" if ms < 100 else f"{ms:,.0f}" for name, ms in times.items()}
        cells = [formatted.get(name, "–") for name in ["qhar", *peers]]
        speedups = [f"{ms / times['qhar']:.1f}×" for ms in fastest]
        lines.append([case.label, str(case.options.get("n_qubits", 8)), f"{case.batch:,}", *cells, *speedups])
    print("\n".join(f"| {' | '.join(line)} |" for line in lines))
    print("\nMilliseconds a step, best of several.")
    print("¹ Gradients of the weights only. It runs one row at a time, so it is left out of large batches.")


if __name__ == "__main__":
    main()
