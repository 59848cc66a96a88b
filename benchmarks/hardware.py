"""Accuracy of the same trained weights exactly, with shots and on a fake device; and their labels' safety.

    python benchmarks/hardware.py [DATASET ...]

DATASET is a key of `accuracy.DATASETS`, and QHAR_DATA must hold a directory for each. The folds and seeds are
those of accuracy.py. The device is slow to simulate, so it gets a random sample of the test clips, and its
figure is the exact one plus the difference on that sample.
"""

import os
import sys
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # one data set on each core

import accuracy
import numpy as np

import qhar
from qhar.circuits import count_gates
from qhar.core.model import train_model

DEVICE, SHOTS, DEVICE_CLIP_COUNT = "fake:fez", 1024, 60
SHOT_COUNTS = (8, 32, 128, SHOTS)
DATASETS = ("nucla", "sbu", "utd_mhad", "msr_action3d", "weizmann", "ut_interaction", "utkinect")
SINGLE_STATE = {"n_patches": 1, "batch_size": 128, "learning_rate": 0.02, "circuit_rate_factor": 1}
MODELS = {
    "`default`": {},
    "`hardware`": {"preset": "hardware"},
    "256 amplitudes": SINGLE_STATE
    | {"encoding": "amplitude", "entanglement": "ring", "n_layers": 12}
    | {"components": 127, "spread": 0.35, "noise": 0},
    "Staircase": SINGLE_STATE
    | {"preset": "hardware", "encoding": "staircase", "n_layers": 3, "spread": 1, "noise": 0.3, "teacher": 2},
}
CONDITIONS = ("exact", SHOTS, "clip", DEVICE)


def iter_trained_models(dataset_name):
    """Yield each model of MODELS, trained on each fold and seed, with its test features and labels."""
    data = qhar.load_dataset(Path(os.environ["QHAR_DATA"], dataset_name))
    data, features = qhar.Recognizer(jobs=1).describe(data)
    seeds = accuracy.SEEDS[:1] if len(data.folds()) > 1 else accuracy.SEEDS
    for seed, (train, test) in [(each, fold) for each in seeds for fold in data.folds(seed=each)]:
        train_data, pooled = qhar.Dataset([replace(data[index], split="train") for index in train]), {}

        def get_or_compute(key, compute, pooled=pooled):
            if repr(key) not in pooled:
                pooled[repr(key)] = compute()
            return pooled[repr(key)]

        for title, settings in MODELS.items():
            recognizer = qhar.Recognizer(**settings, seed=seed)
            clips = [recognizer.extraction_spec.select_features(each) for each in features]
            model = train_model(
                recognizer.settings, recognizer.runtime, train_data, [clips[i] for i in train], get_or_compute
            )
            device_clip_count = -(-DEVICE_CLIP_COUNT // (len(seeds) * len(data.folds())))
            sample = np.random.default_rng(seed).permutation(len(test))[:device_clip_count]
            yield title, model, [clips[i] for i in test], np.array(data.labels)[test], sample


def score_answers(model, clips, labels, **overrides):
    """Return whether each clip's top-1 label is right, its given label is wrong, and it has no label."""
    answers = model.with_settings(model.settings.replace(**overrides), model.runtime).predict_answers(clips)
    pairs = zip(answers, labels, strict=True)
    return np.array([[a.best == y, a.label not in (None, y), a.label is None] for a, y in pairs], float)


def evaluate_dataset(dataset_name):
    """Return the mean of `score_answers`, in percent, for each model and condition."""
    warnings.filterwarnings("ignore", "A real device would refuse")
    scores, costs = defaultdict(list), {title: count_circuit_gates(title) for title in MODELS}
    for title, model, clips, labels, sample in iter_trained_models(dataset_name):
        scores[title, "exact"].append(exact := score_answers(model, clips, labels))
        shot_counts = {shots: shots for shots in SHOT_COUNTS} | {
            "clip": SHOTS // costs[title].circuits_per_row
        }
        for condition, shots in shot_counts.items():
            scores[title, condition].append(score_answers(model, clips, labels, shots=shots))
        if not costs[title].too_noisy:
            noisy = score_answers(model, [clips[index] for index in sample], labels[sample], backend=DEVICE)
            scores[title, DEVICE].append(noisy - exact[sample])
    means = {key: 100 * np.vstack(values).mean(axis=0) for key, values in scores.items()}
    print(f"{dataset_name} is done.", file=sys.stderr)
    return means | {(t, c): value + means[t, "exact"] for (t, c), value in means.items() if c == DEVICE}


def count_circuit_gates(title):
    return count_gates(qhar.Recognizer(**MODELS[title]).circuit, DEVICE)


def format_row(title, cells):
    return f"| {title} | {' | '.join(cells)} |"


def print_tables(results):
    """Print the accuracies, then the wrong and withheld labels against the number of shots."""
    mean = {
        key: np.mean([each[key] for each in results.values()], axis=0) for key in next(iter(results.values()))
    }
    print(format_row("", MODELS), f"|---|{'--:|' * len(MODELS)}", sep="\n")
    for name, scores in (results | {"Mean": mean}).items():
        cells = [
            " / ".join(f"{scores[title, c][0]:.1f}" if (title, c) in scores else "–" for c in CONDITIONS)
            for title in MODELS
        ]
        print(format_row(accuracy.DATASETS.get(name, name), cells))
    costs = [*map(count_circuit_gates, MODELS)]
    print(format_row("Two-qubit gates", [f"{cost.two_qubit_gates:,}" for cost in costs]))
    print(format_row("Circuits for a clip", [str(cost.circuits_per_row) for cost in costs]))

    print("\n" + format_row("Shots", MODELS), f"|---|{'--:|' * len(MODELS)}", sep="\n")
    for condition in (*SHOT_COUNTS, DEVICE, "exact"):
        cells = [
            "{1:.1f} / {2:.1f}".format(*mean[t, condition]) if (t, condition) in mean else "–" for t in MODELS
        ]
        print(format_row(condition, cells))
    excess = max(r[t, s][1] - r[t, "exact"][1] for r in results.values() for t in MODELS for s in SHOT_COUNTS)
    withheld = max(scores["`default`", SHOTS][2] for scores in results.values())
    print(f"\nOn the worst set, shots add {excess:.1f} points of wrong labels to any model,")
    print(f"and `default` withholds {withheld:.1f}% of the clips at {SHOTS:,} shots.")


if __name__ == "__main__":
    names = sys.argv[1:] or DATASETS
    with ProcessPoolExecutor() as executor:
        print_tables(dict(zip(names, executor.map(evaluate_dataset, names), strict=True)))
