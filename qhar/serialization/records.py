"""Save a `TrainedModel` as plain data, and rebuild it without relying on any current default.

A model has a method (the classifier), a pipeline (the fitted feature transforms), an open-set detector and an
extraction spec. The spec lists the stages that compute features from a clip: the person detector, the
descriptors (feature extractors), and optional pose and thumbnail stages. A stage is saved as its registered
name, version, code hash and constructor parameters. `pin_weights` downloads its pretrained weights, and
verifies them against the saved hash.
"""

import warnings
from dataclasses import asdict
from typing import Any

import numpy as np

from qhar.circuits.backends import get_backend_for_loading
from qhar.code_hash import hash_code
from qhar.core.configuration import parse_keywords, serialize_settings
from qhar.core.methods import METHODS, build_method, find_class, get_method_name
from qhar.core.model import TrainedModel, build_pipeline
from qhar.errors import InputError, QharError, QharWarning
from qhar.features import DESCRIPTORS, Descriptor, ExtractionSpec, Pooling
from qhar.features.descriptors.auxiliary import PoseStage, ThumbnailStage
from qhar.files import PathLike
from qhar.models.method import FeatureMethod
from qhar.registry import Registry
from qhar.rejection.detector import OpenSetDetector
from qhar.serialization.model_file import read_model_file, write_model_file
from qhar.settings import SETTING_NAMES, Runtime, Settings, VisionSettings
from qhar.stage import Stage, build_stage, is_builtin
from qhar.vision.detection.base import DETECTORS, Detector

type Record = dict[str, Any]


def save_model(model: TrainedModel, path: PathLike) -> None:
    """Write `model` to a model file at `path`."""
    contents = {
        "preset": model.settings.preset,
        "settings": serialize_settings(model.settings),
        "extraction_spec": _serialize_extraction_spec(model.extraction_spec),
        "method": identify_method(model.settings.method),
        "classes": model.classes.tolist(),
        "skeleton_layout": model.skeleton_layout,
        "modalities": model.modalities,
        "method_state": model.method.get_state(),
        "pipeline_state": model.pipeline.get_state() if model.pipeline else {},
        "detector_state": model.detector.get_state() if model.detector else {},
    }
    write_model_file(path, contents)


def load_model(path: PathLike, overrides: dict[str, Any]) -> TrainedModel:
    """Read the model file at `path`, and apply inference `overrides` such as `backend`.

    Raises:
        InputError: If the file is invalid or incomplete, or names a stage that is unregistered or has changed
            its version.
    """
    try:
        return _deserialize_model(read_model_file(path), overrides)
    except QharError:
        raise
    except (KeyError, IndexError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a complete qhar model ({type(error).__name__}: {error}).") from error


def identify_method(method: str | type) -> Record:
    """Return the name, version and code hash of the setting `method`."""
    return _identify_class(get_method_name(method), METHODS[method] if isinstance(method, str) else method)


def _deserialize_model(contents: Record, overrides: dict[str, Any]) -> TrainedModel:
    _check_class(contents["method"], "method", find_class(contents["method"]["name"]))
    extraction_spec = _deserialize_extraction_spec(contents["extraction_spec"]).pin_weights()
    keywords = {name: contents["settings"][name] for name in SETTING_NAMES}
    if "backend" not in overrides:
        # The backend runs the quantum circuit. A paid or otherwise non-portable one is replaced by the
        # "torch" simulator.
        keywords["backend"] = get_backend_for_loading(keywords["backend"])
    settings, runtime = parse_keywords(Settings(preset=contents["preset"]), Runtime(), keywords | overrides)
    method = build_method(settings, runtime)
    method.load_state(contents["method_state"])
    detector = OpenSetDetector.from_state(state) if (state := contents["detector_state"]) else None
    pipeline = None
    if detector or isinstance(method, FeatureMethod):
        pipeline = build_pipeline(method, extraction_spec).load_state(contents["pipeline_state"])
    return TrainedModel(
        settings,
        runtime,
        extraction_spec.to_device(runtime.device),
        method,
        pipeline,
        detector,
        np.array(contents["classes"]),
        contents["modalities"],
        contents["skeleton_layout"],
    )


def _serialize_extraction_spec(spec: ExtractionSpec) -> Record:
    return {
        "vision": dict(spec.vision) | {"detector": _serialize_stage(spec.detector)},
        "descriptors": [*map(_serialize_stage, spec.descriptors)],
        "pooling": asdict(spec.pooling),
        "pose": spec.pose and spec.pose.parameters,
        "thumbnails": spec.thumbnails and spec.thumbnails.parameters,
        "video": spec.video,
        "skeletons": spec.skeletons,
    }


def _deserialize_extraction_spec(record: Record) -> ExtractionSpec:
    detector = _deserialize_stage(record["vision"]["detector"], DETECTORS, Detector)
    return ExtractionSpec(
        VisionSettings(**record["vision"] | {"detector": detector}),
        tuple(_deserialize_stage(each, DESCRIPTORS, Descriptor) for each in record["descriptors"]),
        Pooling(**record["pooling"]),
        record["pose"] and PoseStage(**record["pose"]),
        record["thumbnails"] and ThumbnailStage(**record["thumbnails"]),
        record["video"],
        record["skeletons"],
    )


def _serialize_stage(stage: Stage) -> Record:
    return _identify_class(stage.name, type(stage)) | {"parameters": stage.parameters}


def _deserialize_stage(record: Record, registry: Registry[Any], base_class: type[Stage]) -> Any:
    _check_class(record, registry.kind, registry[record["name"]])
    return build_stage(registry, base_class, {**record["parameters"], "name": record["name"]})


def _identify_class(name: str, cls: type) -> Record:
    """Built-in stages keep their behaviour across releases, so they get no code hash."""
    return {
        "name": name,
        "version": getattr(cls, "version", 1),
        "code": None if is_builtin(cls) else hash_code(cls),
    }


def _check_class(record: Record, kind: str, cls: type) -> None:
    """Raise if `cls` has another version than `record`, and warn if it has other code."""
    current = _identify_class(record["name"], cls)
    if current["version"] != record["version"]:
        raise InputError(
            f"This model was trained with version {record['version']} of the {kind} {record['name']}, and"
            f" this is version {current['version']}. Use that version, or train the model again."
        )
    if record["code"] not in (None, current["code"]):
        message = (
            f"The code of the {kind} {record['name']}, or Python or a library that it uses, has changed since"
            " this model was saved. If its outputs differ now, increase its version and train again."
        )
        warnings.warn(message, QharWarning, stacklevel=2)
