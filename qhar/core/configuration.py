"""Conversion between users' keyword arguments and the validated `Settings` and `Runtime`.

`Settings` determines what is learned, and is saved; a preset is a named set of its defaults. `Runtime`
(device, worker count and execution budget) is never saved. A stage is a person detector or a descriptor
(feature extractor). The method is the classifier, and `options` holds its own hyperparameters. The backend is
the simulator or device that runs the quantum circuit of the method "qi-cnn".
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from qhar.circuits import BackendSpec, serialize_arguments
from qhar.core.methods import get_method_class, get_method_name, parse_method
from qhar.errors import InputError
from qhar.features import DESCRIPTORS, Descriptor
from qhar.models.strategies import resolve_strategy
from qhar.settings import RUNTIME_NAMES, Runtime, Settings, resolve_preset
from qhar.stage import Stage, build_stage
from qhar.vision.detection.base import DETECTORS, resolve_detector

# The keywords that may change after training. `withhold` is the target false rejection rate.
INFERENCE_NAMES = frozenset({"backend", "shots", "mitigation", "withhold", *RUNTIME_NAMES})


def parse_keywords(
    settings: Settings, runtime: Runtime, keywords: Mapping[str, Any]
) -> tuple[Settings, Runtime]:
    """Return `settings` and `runtime` with `keywords` applied.

    Qiskit circuits are serialised to dicts. A user's detector and descriptors are instantiated, so that a
    worker process need not look them up by name.
    """
    changes = {name: value for name, value in keywords.items() if name not in RUNTIME_NAMES}
    runtime_changes = {
        name: value
        for name, value in keywords.items()
        if name in RUNTIME_NAMES and (value is not None or name == "jobs")
    }
    if "backend" in changes:
        backend = BackendSpec.parse(changes["backend"])
        changes["backend"] = backend.name
        # A user's class or a Qiskit object cannot be saved as a name, so it is kept in the runtime.
        runtime_changes["backend"] = backend if backend.custom_class or backend.qiskit_backend else None
    changes = serialize_arguments(changes)
    if "detector" in changes:
        changes["detector"] = _parse_detector(changes["detector"])
    if "descriptors" in changes:
        descriptors = changes["descriptors"]
        descriptors = descriptors if isinstance(descriptors, list | tuple | set) else [descriptors]
        changes["descriptors"] = [*map(_parse_descriptor, descriptors)]
    if "method" in changes:
        # A scikit-learn instance is split into its class and its non-default parameters. It, or another
        # method, resets `options` to those parameters, which explicit options then override.
        changes["method"], estimator_options = parse_method(changes["method"])
        if changes["method"] != settings.method or not isinstance(keywords["method"], str | type):
            options = changes.get("options", {})
            changes["options"] = estimator_options | options if isinstance(options, dict) else options
    return settings.replace(**changes), replace(runtime, **runtime_changes)


def apply_overrides(
    settings: Settings, runtime: Runtime, overrides: Mapping[str, Any]
) -> tuple[Settings, Runtime]:
    """Apply `overrides` before training. A setting that the method ignores becomes its option of that name.

    Raises:
        InputError: If an override is invalid, or changes a setting that has no effect on the method.
    """
    changed, runtime = parse_keywords(settings, runtime, overrides)
    method_class, before, after = (
        get_method_class(changed.method),
        settings.to_flat_dict(),
        changed.to_flat_dict(),
    )
    option_names = method_class.option_names
    ignored = [name for name in overrides if name in method_class.ignored_settings - INFERENCE_NAMES]
    if refused := [name for name in ignored if name not in option_names and after[name] != before[name]]:
        advice = f"; its options are {', '.join(option_names)}" if option_names else ""
        raise InputError(
            f"The setting {refused[0]} has no effect on {get_method_name(changed.method)}{advice}."
        )
    if changed.method == "qi-cnn":
        resolve_strategy(changed)  # raises if class_scores would ignore teacher, before any extraction
    converted = {name: after[name] for name in ignored if name in option_names}
    options = changed.options | converted | dict(overrides.get("options", {}))
    return changed.replace(options=options, **{name: before[name] for name in converted}), runtime


def validate_inference_overrides(backend: Any, overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge `backend`, unless None, into `overrides`; raise `InputError` for a setting fixed by training."""
    if fixed := sorted(overrides.keys() - INFERENCE_NAMES):
        allowed = ", ".join(sorted(INFERENCE_NAMES))
        raise InputError(f"A trained model cannot change {fixed[0]}; only {allowed}.")
    return overrides if backend is None else {"backend": backend, **overrides}


def get_backend_spec(settings: Settings, runtime: Runtime) -> BackendSpec:
    """Return the backend that a model with these settings runs on."""
    return BackendSpec.parse(runtime.backend or settings.circuit.backend)


def serialize_settings(settings: Settings) -> dict[str, Any]:
    """Return the flat settings as a config file would hold them, with stages as names and parameters."""

    def serialize_stage(stage: Any) -> Any:
        if not isinstance(stage, Stage):
            return stage
        return {"name": stage.name, **stage.parameters} if stage.parameters else stage.name

    return settings.to_flat_dict() | {
        "detector": serialize_stage(settings.vision.detector),
        "descriptors": [*map(serialize_stage, settings.features.descriptors)],
        "method": get_method_name(settings.method),
    }


def get_overrides(settings: Settings) -> dict[str, Any]:
    """Return the serialised settings that differ from those of their preset."""
    preset = serialize_settings(resolve_preset(settings.preset))
    return {name: value for name, value in serialize_settings(settings).items() if value != preset[name]}


def _parse_detector(spec: Any) -> Any:
    detector = resolve_detector(spec)
    return str(spec) if isinstance(spec, str | Path) and detector.name in DETECTORS.built_in else detector


def _parse_descriptor(spec: Any) -> Any:
    is_builtin_name = isinstance(spec, str) and spec in DESCRIPTORS.built_in
    return spec if is_builtin_name else build_stage(DESCRIPTORS, Descriptor, spec)
