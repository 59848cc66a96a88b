"""Time a training step on the Aer backend beside per-sample parameter shift, and print a Markdown table.

The step is the paper's: 8 qubits, 3 layers of `ry`, 32 rows, one core, and gradients of the weights.
Both methods must give the same gradient before they are timed.
"""

import os
import time
from collections.abc import Callable

os.environ["OMP_NUM_THREADS"] = "1"  # before Aer and torch start their threads

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.primitives import EstimatorV2

from qhar.circuits import QuantumLayer, to_template

ROWS = np.random.default_rng(0).standard_normal((32, 256))


def build_connector_step(shots: int | None = None, input_gradients: bool = False) -> Callable[[], np.ndarray]:
    layer = QuantumLayer(backend="aer", shots=shots, seed=0)
    rows = torch.tensor(ROWS, dtype=torch.float32, requires_grad=input_gradients)
    return lambda: torch.autograd.grad(layer(rows).square().sum(), layer.weight)[0].numpy()


def build_estimator_step() -> Callable[[], np.ndarray]:
    """Return a step that calls the Estimator once, with one circuit per row. Like qhar, it omits ⟨Y⟩."""
    layer, estimator = QuantumLayer(seed=0), EstimatorV2()
    ansatz, identity = to_template(layer), np.eye(len(layer.weight))
    bindings = layer.weight.detach().numpy() + np.pi / 2 * np.vstack([0 * identity[0], identity, -identity])
    observables = [[SparsePauliOp.from_sparse_list([(axis, [q], 1)], 8)] for axis in "XZ" for q in range(8)]

    def run_step() -> np.ndarray:
        pubs = []
        for row in ROWS:
            circuit = QuantumCircuit(8)
            circuit.set_statevector(row / np.linalg.norm(row))
            pubs.append((circuit.compose(ansatz), observables, bindings))
        values = np.array([result.data.evs for result in estimator.run(pubs).result()])
        plus, minus = np.split(values[..., 1:], 2, axis=-1)
        return (values[..., :1] * (plus - minus)).sum(axis=(0, 1))

    return run_step


def measure_min_milliseconds(run_step: Callable[[], np.ndarray], repeats: int) -> float:
    timestamps = [time.process_time()]
    for _ in range(repeats):
        run_step()
        timestamps.append(time.process_time())
    return 1000 * np.diff(timestamps).min()


def main() -> None:
    np.testing.assert_allclose(build_connector_step()(), build_estimator_step()(), atol=1e-4)
    times = {
        "Parameter shift on Aer's Estimator, one circuit a row": measure_min_milliseconds(
            build_estimator_step(), 3
        ),
        "qhar through `TorchConnector`": measure_min_milliseconds(build_connector_step(), 20),
        "The same with 1,024 shots": measure_min_milliseconds(build_connector_step(shots=1024), 20),
        "The same, exact, with input gradients too": measure_min_milliseconds(
            build_connector_step(input_gradients=True), 20
        ),
    }
    baseline = next(iter(times.values()))
    print("| Training step at batch 32 | ms | Speed-up |\n|---|---:|---:|")
    for name, milliseconds in times.items():
        print(f"| {name} | {milliseconds:,.0f} | {baseline / milliseconds:.0f}× |")


if __name__ == "__main__":
    main()
