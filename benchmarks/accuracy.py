"""Top-1 accuracy on public data sets under their standard protocols, as the mean of seeds 0 to 2.

    python benchmarks/accuracy.py [MODEL ...] [DATASET ...]

MODEL is a key of MODELS, and DATASET a key of DATASETS. Under a protocol with several folds, qhar's models
run with seed 0 only. QHAR_DATA must hold a directory for each data set. The skeleton peer needs
`pip install aeon`.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import peers

import qhar

SEEDS = [0, 1, 2]
FEW_SHOT_DATASET = "ucf101_few"  # derived from ucf101_nine
DATASETS = {
    "ucf101_nine": "UCF101, nine classes",
    FEW_SHOT_DATASET: "The same, 3 clips a class",
    "surveillance_fight": "Surveillance fights",
    "arid": "ARID, at night",
    "weizmann": "Weizmann",
    "ut_interaction": "UT-Interaction 1",
    "nucla": "N-UCLA, unseen camera",
    "sbu": "SBU, two people",
    "utkinect": "UTKinect",
    "msr_action3d": "MSR Action3D",
    "utd_mhad": "UTD-MHAD",
}
MODELS = {  # column title: settings
    "default": {},
    "light": {"preset": "light"},
    "scores": {"class_scores": True},
    "paper": {"preset": "paper"},
    "frozen": {"preset": "paper", "train_circuit": False},
    "peer": None,
}


def load_experiments(dataset_name):
    """Return (data, seeds) pairs. The few-shot set has eight, which each train on three other groups."""
    is_few_shot = dataset_name == FEW_SHOT_DATASET
    data = qhar.load_dataset(Path(os.environ["QHAR_DATA"], "ucf101_nine" if is_few_shot else dataset_name))
    if not is_few_shot:
        return [(data, SEEDS)]
    experiments = []
    for seed in range(8):
        train_subjects = data.subjects[3 * seed : 3 * seed + 3]
        clips = [replace(clip, split="train" if clip.subject in train_subjects else "test") for clip in data]
        experiments.append((qhar.Dataset(clips), [seed]))
    return experiments


def evaluate_peer(data, seeds):
    """Return the accuracy of each variant of the peer: X-CLIP for video, and MiniRocket for skeletons."""
    if data[0].video:
        matrices, build_classifier = peers.iter_x_clip_matrices(data), peers.build_logistic_regression
    else:
        matrices, build_classifier = [np.stack([*map(peers.resample_joints, data)])], peers.build_minirocket
    y, accuracies = np.array(data.labels), []
    for X in matrices:
        is_correct = [
            build_classifier(seed).fit(X[train], y[train]).predict(X[test]) == y[test]
            for seed in seeds
            for train, test in data.folds(seed=seed)
        ]
        accuracies.append(np.concatenate(is_correct).mean())
    return accuracies


def compute_cells(model_name, dataset_name):
    """Return the top-1 accuracy as text; for `default`, also the rejection rate and calibration error."""
    experiments = load_experiments(dataset_name)
    if model_name == "peer":  # the peer's best variant is selected on the test clips, which favours it
        accuracies = np.mean([evaluate_peer(data, seeds) for data, seeds in experiments], axis=0)
        return f"{100 * accuracies.max():.1f}"
    scores = []
    for data, seeds in experiments:
        has_several_folds = len(data.folds()) > 1
        result = qhar.evaluate(data, seeds=seeds[:1] if has_several_folds else seeds, **MODELS[model_name])
        scores.append([100 * result.accuracy, 100 * result.withheld, result.outcome.calibration.error])
    template = "{:.1f} | {:.1f} | {:.3f}" if model_name == "default" else "{:.1f}"
    return template.format(*np.mean(scores, axis=0))


if __name__ == "__main__":
    model_names = [name for name in MODELS if name in sys.argv] or MODELS
    header = " | ".join(model_names).replace("default", "default | Withheld | Calibration error")
    print(f"| | {header} |\n|---|{'--:|' * (header.count('|') + 1)}")
    for dataset_name in [name for name in DATASETS if name in sys.argv] or DATASETS:
        cells = " | ".join(compute_cells(model_name, dataset_name) for model_name in model_names)
        print(f"| {DATASETS[dataset_name]} | {cells} |", flush=True)
