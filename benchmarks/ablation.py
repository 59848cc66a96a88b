"""Measure the circuit's contribution, on two skeleton data sets whose accuracy is far from 100%.

QHAR_DATA must hold utd_mhad/ and msr_action3d/. Every row is `default` with the changes in VARIANTS.
"""

import os
from pathlib import Path

import qhar

DATASETS = {"UTD-MHAD": "utd_mhad", "MSR Action3D": "msr_action3d"}
SINGLES = {"observables": "singles"}
VARIANTS = {  # row title: the name of a built-in variant, or settings
    "`default`": "full",
    **{f"{n} layer{'s' * (n != 1)}": {"n_layers": n} for n in (0, 1, 12)},
    "Frozen": "frozen-circuit",
    "No entanglement in the ansatz": "no-entanglement",
    "A classical convolution": "classical-twin",
    "No layer: the head reads the inputs": "no-quantum",
    "Ridge regression on all features": {"class_scores": True, "layer": "none"},
    "Logistic regression on all features": {"method": "logistic"},
    "Single-qubit readout": SINGLES,
    "The same, frozen": SINGLES | {"train_circuit": False},
    "The same, no entanglement": SINGLES | {"entanglement": "none"},
}


def format_cells(row):
    """Format top-1 accuracy and the difference from `full`, bold if significant after Holm's correction."""
    if row.name == "full":
        return f"{100 * row.accuracy:.1f} |"
    percentage_points = (100 * value for value in (row.difference.mean, *row.difference.interval))
    difference = "{:+.1f} ({:+.1f} to {:+.1f})".format(*percentage_points).replace("-", "−")
    return f"{100 * row.accuracy:.1f} | " + (f"**{difference}**" if row.supported else difference)


def run_ablation(dataset_name):
    """Return the formatted cells of each of VARIANTS on one data set."""
    result = qhar.ablate(
        qhar.load_dataset(Path(os.environ["QHAR_DATA"], dataset_name)),
        variants=[variant for variant in VARIANTS.values() if isinstance(variant, str)],
        add={title: variant for title, variant in VARIANTS.items() if isinstance(variant, dict)},
    )
    cells = {row.name: format_cells(row) for row in result.rows}
    return [cells[variant if isinstance(variant, str) else title] for title, variant in VARIANTS.items()]


if __name__ == "__main__":
    header = " | ".join(f"{title} | Difference" for title in DATASETS)
    print(f"| | {header} |\n|---|{'--:|' * 2 * len(DATASETS)}")
    for cells in zip(VARIANTS, *map(run_ablation, DATASETS.values()), strict=True):
        print(f"| {' | '.join(cells)} |")
