"""Render a run's `RunMetadata`: as a three-line summary, and in full as sections of an HTML report.

`RunMetadata` records an experiment's protocol, data, settings and versions. The method is the classifier, and
a preset is a named set of default settings. `testing` has the quantum circuit's backend (simulator or
device), shots (measurement repetitions) and error mitigation, where they differ from training.
"""

import json

from qhar.circuits import abbreviate_argument
from qhar.report.page import Section
from qhar.results.run_metadata import RunMetadata
from qhar.settings import resolve_preset

RUN_FIELDS = ("protocol", "folds", "seeds", "preset", "testing", "format", "data_fingerprint", "source_hash")


def summarize_run(metadata: RunMetadata) -> list[str]:
    """Return one sentence each for the model, the data and the protocol."""
    seeds = f"{len(metadata.seeds)} seeds" if len(metadata.seeds) > 1 else f"seed {metadata.seeds[0]}"
    skipped = f" ({len(metadata.skipped)} skipped)" if metadata.skipped else ""
    return [
        f"Model: {_format_model(metadata)}{_format_test_conditions(metadata)}; {seeds}.",
        f"Data: {metadata.clips:,} clips of {len(metadata.classes)} classes{skipped}.",
        f"Protocol: {metadata.protocol_description}.",
    ]


def build_provenance_sections(metadata: RunMetadata) -> list[Section]:
    """Return a section of skipped clips, if any, and one with the command, settings and versions."""
    groups = {
        "Run": {name: getattr(metadata, name) for name in RUN_FIELDS},
        "Settings": metadata.settings,
        "Versions": metadata.versions,
    }
    formatted_groups = {
        title: {name: value if isinstance(value, str) else json.dumps(value) for name, value in group.items()}
        for title, group in groups.items()
    }
    return [
        *([Section("Skipped", definitions=metadata.skipped)] if metadata.skipped else []),
        Section("To repeat this run", code=metadata.command, metadata=formatted_groups),
    ]


def _format_model(metadata: RunMetadata) -> str:
    """Name the method, the preset and the settings that override the preset."""
    method, seed = metadata.settings["method"], metadata.settings["seed"]
    # `metadata.settings` has been through JSON, which turns tuples into lists.
    defaults = json.loads(
        json.dumps(resolve_preset(metadata.preset, method=method, seed=seed).to_flat_dict())
    )
    # `abbreviate_argument` is None unless the value is a circuit argument that is too long to print.
    overrides = [
        f"custom {name}" if abbreviate_argument(name, value) else f"{name}={value}"
        for name, value in metadata.settings.items()
        if value != defaults[name]
    ]
    return f"{method} with the {metadata.preset} preset" + (f" ({', '.join(overrides)})" if overrides else "")


def _format_test_conditions(metadata: RunMetadata) -> str:
    """Return a clause on the test backend, shots and mitigation, or "" if they are those of training."""
    if not (testing := metadata.testing):
        return ""
    train_backend = metadata.settings["backend"]
    test_backend = testing.get("backend", train_backend)
    shots = f" with {testing['shots']:,} shots" if testing.get("shots") else ""
    mitigation = f" and the mitigation {testing['mitigation']}" if "mitigation" in testing else ""
    return f", trained on {train_backend} and tested on {test_backend}{shots}{mitigation}"
