"""Fine-tuning of a trained model for the noise of the backend that its quantum circuit runs on.

Only the network of QI-CNN, the method with that circuit, changes. The feature pipeline and the open-set
detector stay as they were fitted. `ClipFeatures` holds one clip's extracted features.
"""

from dataclasses import replace

import numpy as np

from qhar.circuits import RunPlan, build_run_plans, combine_plans
from qhar.core.model import TrainedModel, get_subject_groups
from qhar.data import Dataset
from qhar.errors import InputError
from qhar.features import extract_dataset_features
from qhar.models.fine_tuning import FineTuningOptions
from qhar.models.qicnn_method import QICNNMethod
from qhar.workers import Workers


def fine_tune_model(model: TrainedModel, data: Dataset, options: FineTuningOptions) -> TrainedModel:
    """Return a copy of `model` that is tuned on the training clips of `data`.

    Raises:
        InputError: If `model` has no quantum circuit, or the classes of those clips are not the model's.
    """
    method, data = _get_quantum_method(model), model.match_conventions(data.select_split("train"))
    _validate_classes(model, data)  # before the slow extraction, and again without any clips that it skips
    data, clips = extract_dataset_features(data, model.extraction_spec, Workers(model.runtime.jobs))
    _validate_classes(model, data)
    assert model.pipeline
    labels = np.searchsorted(model.classes, data.labels)
    training_set = model.pipeline.transform_training_clips(clips, labels, get_subject_groups(data))
    return replace(model, method=method.fine_tune(training_set, options))


def plan_fine_tuning(model: TrainedModel, options: FineTuningOptions) -> RunPlan:
    """Estimate what `fine_tune_model` would send to the model's device."""
    layer = _get_quantum_method(model).circuit
    assert layer
    return combine_plans(build_run_plans(layer, options.list_row_counts(layer)), model.runtime.max_executions)


def _get_quantum_method(model: TrainedModel) -> QICNNMethod:
    if not isinstance(model.method, QICNNMethod) or model.method.circuit is None:
        raise InputError("Fine-tuning adapts QI-CNN's circuit to a backend; this model has no such circuit.")
    return model.method


def _validate_classes(model: TrainedModel, data: Dataset) -> None:
    classes = model.classes.tolist()
    if unknown := [label for label in data.classes if label not in classes]:
        raise InputError(f"The model has no class {unknown[0]!r}, and fine-tuning adds none. Train it again.")
    if missing := [label for label in classes if label not in data.classes]:
        raise InputError(
            f"Fine-tuning needs a training clip of every class, and there is none of {missing[0]!r}."
        )
