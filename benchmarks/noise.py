"""Accuracy against noise strength for each error mitigation; or after `fine-tune`; or a `grid`'s run time.

    python benchmarks/noise.py [fine-tune | grid]

QHAR_DATA must hold utkinect/ and msr_action3d/.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from qiskit_aer.noise import ReadoutError

import qhar
from qhar.circuits import MITIGATIONS
from qhar.circuits.hardware.noise import build_depolarizing_model

NOISE_STRENGTHS = (0.02, 0.05, 0.1, 0.2)
FINE_TUNING_BACKEND, FINE_TUNING_TEST_STRIDE = "depolarizing:0.08", 3


def build_noise_model(strength):
    """Return depolarising gate noise, plus a readout error from 1 to 0 with probability `strength`."""
    model = build_depolarizing_model(strength)
    model.add_all_qubit_readout_error(ReadoutError([[1, 0], [strength, 1 - strength]]))
    return model


def print_mitigation_table(data):
    backends = {str(strength): build_noise_model(strength) for strength in NOISE_STRENGTHS}
    backends["`fake:fez`"] = "fake:fez"
    grid = {"test_backend": backends, "mitigation": MITIGATIONS, "shots": [4096]}
    frame = qhar.ablate(
        data, preset="hardware", n_qubits=6, grid=grid, seeds=2, max_executions=10**7
    ).to_frame()
    print(f"| Noise | {' | '.join(f'`{name}`' for name in MITIGATIONS)} |\n|---|--:|--:|--:|")
    for name, rows in frame.groupby("test_backend", sort=False):
        print(f"| {name} | {' | '.join(f'{100 * accuracy:.1f}' for accuracy in rows.accuracy)} |", flush=True)


def print_fine_tuning_table(data):
    """Compare the two kinds of fine-tuning, on a sample of the test clips."""
    train, test = data.folds()[0]
    model, test_data = qhar.Recognizer().fit(data[train]), data[test[::FINE_TUNING_TEST_STRIDE]]
    models = {
        "Exact": model,
        f"On `{FINE_TUNING_BACKEND}`": model.on(FINE_TUNING_BACKEND),
        "After `fine_tune`": model.on(FINE_TUNING_BACKEND).fine_tune(data[train]),
        "With `train_circuit=True`": model.on(FINE_TUNING_BACKEND).fine_tune(
            data[train], batch_size=2, train_circuit=True
        ),
    }
    print("| | Executions to tune | Top-1 | Withheld |\n|---|--:|--:|--:|")
    for title, each in models.items():
        spent, result = each.circuit.backend.budget.spent, each.score(test_data)
        print(
            f"| {title} | {spent:,} | {100 * result.accuracy:.1f} | {100 * result.withheld:.1f} |", flush=True
        )


def print_grid_times(data):
    """Time a grid in which shots affect only testing, and one in which they affect training too."""
    for shots_factor in ("test_shots", "shots"):
        with tempfile.TemporaryDirectory() as os.environ["QHAR_CACHE_DIR"]:
            start_time = time.perf_counter()
            qhar.ablate(
                data, grid={"n_qubits": [4, 6, 8], "n_layers": [1, 3, 12], shots_factor: [128, 1024, 8192]}
            )
            seconds = time.perf_counter() - start_time
            print(f"3 qubit counts × 3 depths × 3 {shots_factor} × 3 seeds: {seconds:.0f} s")


if __name__ == "__main__":
    print_table, dataset_name = {
        "": (print_mitigation_table, "utkinect"),
        "fine-tune": (print_fine_tuning_table, "msr_action3d"),
        "grid": (print_grid_times, "utkinect"),
    }["".join(sys.argv[1:])]
    print_table(qhar.load_dataset(Path(os.environ["QHAR_DATA"], dataset_name)))
