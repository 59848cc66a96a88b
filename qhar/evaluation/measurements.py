"""Measurements of a trained model as JSON-compatible records, which `Outcome.from_records` aggregates.

A `TrainedModel` has a `method` (the classifier) and may have a `pipeline` (the fitted preprocessing, whose
output a `FeatureMethod` reads). An `Answer` is one clip's prediction; its `reason` says why the label was
rejected, or is None. The fuzzy weights of QI-CNN, the quantum classifier, score each feature's class
separability and cluster the features by class. A `State` is a dict of fitted values.
"""

import time
from collections.abc import Sequence
from typing import Any

from qhar.core.model import TrainedModel
from qhar.data import Label
from qhar.features import ClipFeatures
from qhar.models.answer import Answer
from qhar.models.method import FeatureMethod
from qhar.state import State, measure_state

type Record = dict[str, Any]


def record_predictions(
    model: TrainedModel, clips: Sequence[ClipFeatures], classes: Sequence[Label]
) -> tuple[list[Answer], Record]:
    """Predict `clips`, and record the time and the probabilities of `classes`: 0 for one the model lacks."""
    start_time = time.perf_counter()
    answers = model.predict_answers(clips)
    return answers, {
        "inference_seconds": (time.perf_counter() - start_time) / len(answers),
        "probabilities": [[answer.probabilities.get(label, 0.0) for label in classes] for answer in answers],
        "reasons": [answer.reason for answer in answers],
    }


def record_size(model: TrainedModel) -> Record:
    """Record the classifier's parameter count, FLOPs for one clip, and bytes."""
    flops, byte_count = model.method.flops, measure_state(get_classifier_state(model)).byte_count
    return {"parameters": int(model.method.n_parameters), "flops": flops and int(flops), "bytes": byte_count}


def record_training_details(model: TrainedModel) -> Record:
    """Record what a report plots: the training history and, for QI-CNN, the fuzzy weights."""
    record: Record = {
        "history": {name: [*map(float, values)] for name, values in model.method.history.items()}
    }
    if model.settings.method == "qi-cnn" and model.pipeline and (weights := model.pipeline.fuzzy_weights):
        clusters = weights.summarize_clusters() | {"classes": model.classes.tolist()}
        record |= {"clusters": clusters, "descriptor_weights": weights.descriptor_weights_}
    return record


def get_classifier_state(model: TrainedModel) -> State:
    """Return the fitted values that the probabilities depend on, which exclude the open-set detector."""
    pipeline = model.pipeline if isinstance(model.method, FeatureMethod) else None
    return model.method.get_state() | (pipeline.get_state() if pipeline else {})
