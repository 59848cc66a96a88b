"""Every method on the same folds of Weizmann and UT-Interaction 1, as one Markdown table.

    python benchmarks/baselines.py [--seeds N] [--paper-backbones]
    python benchmarks/baselines.py --optimisers

QHAR_DATA must hold weizmann/ and ut_interaction/. VGG-16 and MobileNetV2 are downloaded from Hugging Face.
MobileNetV2 is one of iSSO's own backbones, and replaces NASNet-Large and SqueezeNet unless
--paper-backbones is given. --optimisers instead compares the optimisers on test functions.
"""

import argparse
import os
from pathlib import Path

import numpy as np

import qhar
from qhar.core.methods import METHODS
from qhar.experiments import Comparison
from qhar.report.tables import Table, format_percent, format_quantity
from qhar.search import OPTIMISERS, minimise

DATASETS = {"Weizmann": "weizmann", "UT-Interaction 1": "ut_interaction"}
SUBSTITUTE_BACKBONE = "timm/mobilenetv2_100.ra_in1k"
BACKBONES = {"vgg16": "VGG-16", "qwsa-hdlar": "NASNet-Large", "fhodl-ar": "SqueezeNet", "isso": "MobileNetV2"}
SUBSTITUTED_METHODS = ("qwsa-hdlar", "fhodl-ar")
QICNN_WITH_BACKBONE = "qi-cnn --backbone"
TEST_FUNCTIONS = {
    "Sphere": lambda z: z @ z,
    "Rastrigin": lambda z: np.sum(z**2 + 10 - 10 * np.cos(2 * np.pi * z)),
    "Rosenbrock": lambda z: np.sum(100 * (z[1:] - z[:-1] ** 2 - 2 * z[:-1]) ** 2 + z[:-1] ** 2),
}


def compare_all_methods(path, seeds, substituted):
    """Compare every method on the data set at `path`, with SUBSTITUTE_BACKBONE for those in `substituted`.

    The setting `backbone` also changes QI-CNN, so those methods run in a second comparison on the same folds.
    """
    data = qhar.load_dataset(path)
    common_arguments = {
        "seeds": seeds,
        "thumbnails": True,
    }  # so that all the methods share one feature extraction
    backbone_methods = [*substituted, "isso"]
    default_result = qhar.compare(
        data, methods=[name for name in METHODS if name not in backbone_methods], **common_arguments
    )
    backbone_result = qhar.compare(
        data, methods=backbone_methods, backbone=SUBSTITUTE_BACKBONE, **common_arguments
    )
    backbone_evaluations = {
        name: backbone_result[name] for name in backbone_methods if name in backbone_result.evaluations
    }
    return Comparison(
        default_result.evaluations | backbone_evaluations | {QICNN_WITH_BACKBONE: backbone_result["qi-cnn"]},
        default_result.left_out | backbone_result.left_out,
    )


def print_method_table(seeds, substituted):
    """Print each method's accuracy and paired difference from QI-CNN on each data set, and its costs."""
    data_directory = Path(os.environ["QHAR_DATA"])
    results = {
        title: compare_all_methods(data_directory / name, seeds, substituted)
        for title, name in DATASETS.items()
    }
    backbones = BACKBONES | {name: f"MobileNetV2, for {BACKBONES[name]}" for name in substituted}
    backbones[QICNN_WITH_BACKBONE] = "MobileNetV2"
    header, table_rows = ["Method", "Backbone"], {}
    for title in results:
        header += [f"{title}, top-1 %", "Difference", "One-against-rest %"]
    for name in [*METHODS, QICNN_WITH_BACKBONE]:
        rows = [next((row for row in result.rows if row.name == name), None) for result in results.values()]
        if None in rows:
            continue
        table_rows[name] = [name, backbones.get(name, "")]
        for row, result in zip(rows, results.values(), strict=True):
            table_rows[name] += [
                format_percent(row.accuracy, row.accuracy_interval),
                ""
                if name == "qi-cnn"
                else format_percent(row.difference.mean, row.difference.interval, signed=True),
                format_percent(result[name].get_scores()["one_vs_rest_accuracy"].value),
            ]
        table_rows[name] += [
            format_quantity(rows[0].costs.train_seconds, "s"),
            format_quantity(rows[0].costs.bytes, "B"),
        ]
    print(
        Table("baselines", [*header, "Training", "Size"], [*table_rows.values()], n_text_columns=2).markdown()
    )
    print("\nIntervals are 95%. Training time and size are for one fold of Weizmann, without any backbone.")
    for title, result in results.items():
        significant_names = ", ".join(row.name for row in result.rows if row.supported) or "none"
        print(f"{title}: {result.metadata.protocol_description}; seeds {result.metadata.seeds}.")
        print(f"Differences from qi-cnn that hold after Holm's correction: {significant_names}.")
        for name, reason in result.left_out.items():
            print(f"{name} could not run: {reason}")


def print_optimiser_table(budget=200, dimensions=5, run_count=9):
    """Print the median minimum that each optimiser finds on each randomly shifted test function."""

    def find_minimum(function, optimiser, seed):
        shift, bound = np.random.default_rng([seed, 1]).uniform(-3, 3, dimensions), np.full(dimensions, 5.0)
        return minimise(
            lambda x: function(x - shift), -bound, bound, optimiser=optimiser, budget=budget, seed=seed
        ).value

    def format_median(function, optimiser):
        return f"{np.median([find_minimum(function, optimiser, seed) for seed in range(run_count)]):.3g}"

    rows = [
        [name, *(format_median(function, name) for function in TEST_FUNCTIONS.values())]
        for name in OPTIMISERS
    ]
    print(Table("optimisers", ["Optimiser", *TEST_FUNCTIONS], rows).markdown())
    print(f"\nMedian minimum of {run_count} runs of {budget} evaluations, in {dimensions} dimensions.")
    print("Each run moves the optimum, whose value is 0, to a random position.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--paper-backbones", action="store_true")
    parser.add_argument("--optimisers", action="store_true")
    arguments = parser.parse_args()
    if arguments.optimisers:
        print_optimiser_table()
    else:
        print_method_table(arguments.seeds, () if arguments.paper_backbones else SUBSTITUTED_METHODS)
