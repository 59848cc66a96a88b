"""Pin a model format: with that release installed, run `python pin_models.py DIRECTORY` and commit it.

Each model is trained on two generated activities and evaluated without shot noise. The recorded test clips
are those with the least saturated probabilities, which are the most sensitive to a regression, and one clip
for each rejection reason.
"""

import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from clips import BACKBONE, CORRUPTIONS, make_clip, write_backbone
from sklearn.linear_model import LogisticRegression

import qhar
from qhar.data.synthetic import ACTIVITIES

UNSATURATED_CLIP_COUNT = 3
TARGET_CONFIDENCE = 0.67  # the label is unambiguous, and the softmax is not saturated
THRESHOLD_MARGIN = 0.03  # closer to the rejection threshold, rounding could change a label
SMALL = {"descriptors": ["path"], "parts": 1}
CUSTOM_ANSATZ = {
    "format": 1,
    "n_qubits": 2,
    "n_weights": 2,
    "gates": [
        {"name": "rx", "qubits": [0], "weights": [0, 1], "factors": [2.0, -1.0], "offset": 0.5},
        {"name": "cx", "qubits": [0, 1]},
        {"name": "ry", "qubits": [1], "weights": [1]},
    ],
}
MODELS = {
    "default-video": ("video", {"descriptors": ["gist", "path"], "parts": 1}),
    "default-skeleton": ("skeleton", {"parts": 1, "weighting": "none", "components": 1}),
    "default-pair": ("pair", SMALL),
    "paper": ("video", {"preset": "paper", "descriptors": ["gist"], "parts": 0, "pose": False, "steps": 60}),
    "hardware": ("video", SMALL | {"preset": "hardware"}),
    "class-scores": ("video", SMALL | {"class_scores": True, "n_qubits": 4, "n_layers": 3}),
    "clusters": ("video", SMALL | {"weighting": "clusters", "n_qubits": 3, "steps": 100}),
    "trained-map": ("video", SMALL | {"trained_map": True, "teacher": 0, "n_qubits": 3, "steps": 100}),
    "lda": ("video", SMALL | {"weighting": "lda", "ansatz": CUSTOM_ANSATZ, "n_qubits": 2}),
    "classical-twin": ("video", SMALL | {"layer": "classical", "n_qubits": 4}),
    "deep": ("video", SMALL | {"descriptors": ["deep"], "backbone": BACKBONE, "n_qubits": 4}),
    "svm": ("video", SMALL | {"method": "svm", "options": {"kernel": "rbf"}}),
    "knn": ("video", SMALL | {"method": "knn", "options": {"k": 7}}),
    "random-forest": ("video", SMALL | {"method": "random-forest", "options": {"trees": 30}}),
    "logistic": ("video", SMALL | {"method": "logistic"}),
    "mlp": ("video", SMALL | {"method": "mlp", "options": {"hidden": 8}}),
    "estimator": ("video", SMALL | {"method": LogisticRegression(alpha=0.1)}),
    "qccnn": ("video", {"method": "qccnn", "options": {"steps": 30, "hidden": 8}}),
    "frame-cnn": ("video", {"method": "frame-cnn", "options": {"steps": 40, "filters": 8}}),
    "vgg16": ("video", {"method": "vgg16", "backbone": BACKBONE, "options": {"learning_rate": 0.03}}),
    "qwsa-hdlar": (
        "video",
        {"method": "qwsa-hdlar", "backbone": BACKBONE, "seed": 1, "options": {"trials": 0, "hidden": 16}},
    ),
    "fhodl-ar": ("video", {"method": "fhodl-ar", "backbone": BACKBONE, "parts": 1}),
    "isso": ("video", {"method": "isso", "backbone": BACKBONE, "options": {"budget": 10}}),
}


def record_answers(model, clip_specs):
    answers = model.answers([make_clip(*spec) for spec in clip_specs])
    records = [
        {
            "clip": spec,
            "label": answer.label,
            "reason": answer.reason,
            "familiarity": round(answer.familiarity, 4),
            "probabilities": [round(value, 4) for value in answer.probabilities.values()],
        }
        for spec, answer in zip(clip_specs, answers, strict=True)
    ]
    threshold = model.trained_model.get_threshold()
    return [each for each in records if abs(each["familiarity"] - threshold) > THRESHOLD_MARGIN]


def pin_model(path, kind, settings):
    training_clips = [
        make_clip(kind, activity, person, label=activity, subject=str(person))
        for activity in ("lift", "wave")
        for person in range(4)
    ]
    qhar.Recognizer(**{"preset": "light", "jobs": 1} | settings).fit(qhar.Dataset(training_clips)).save(path)
    clip_specs = [[kind, activity, person] for activity in ACTIVITIES for person in (5, 6)]
    clip_specs += [[kind, "wave", 5, corruption] for corruption in CORRUPTIONS.get(kind, ())]
    records = record_answers(qhar.load(path, shots=None, jobs=1), clip_specs)
    records = [each for each in records if np.ptp(each["probabilities"]) > 0.1]
    records.sort(key=lambda record: abs(max(record["probabilities"]) - TARGET_CONFIDENCE))
    first_by_reason = {record["reason"]: record for record in reversed(records)}
    unsaturated = records[:UNSATURATED_CLIP_COUNT]
    return unsaturated + [record for record in first_by_reason.values() if record not in unsaturated]


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]).absolute()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        write_backbone()
        expected = {
            name: pin_model(output_directory / f"{name}.safetensors", *spec) for name, spec in MODELS.items()
        }
    lines = [f"  {json.dumps(name)}: {json.dumps(records)}" for name, records in expected.items()]
    (output_directory / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
