"""What a result records so that its run can be reproduced: the settings, code, libraries and data."""

import json
import platform
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from qhar import __version__
from qhar.circuits.hardware.noise import serialize_noise_model
from qhar.core.configuration import get_backend_spec, serialize_settings
from qhar.data import Dataset, compute_fingerprint
from qhar.results.run_metadata import RunMetadata
from qhar.settings import Runtime, Settings
from qhar.stage import hash_value

RECORDED_LIBRARIES = (
    "numpy scipy scikit-learn scikit-image torch qiskit qiskit-aer qiskit-machine-learning qiskit-ibm-runtime"
    " pennylane opencv-contrib-python-headless av timm transformers"
)
PRESENTATION_PACKAGES = ("cli/", "report/")  # their code cannot change a result


def build_run_metadata(
    settings: Settings, runtime: Runtime, data: Dataset, data_fingerprint: str, command: str
) -> RunMetadata:
    """Describe the test of a trained model on `data`. An experiment then replaces the protocol's fields."""
    noise_model = get_backend_spec(settings, runtime).noise_model
    return RunMetadata(
        protocol="saved-model",
        protocol_description="a saved model, with no further training",
        folds=1,
        seeds=[settings.seed],
        format=data.format,
        clips=len(data),
        subjects=len(data.subjects),
        classes=list(data.classes),
        skipped=dict(data.skipped),
        preset=settings.preset,
        settings=to_json_value(serialize_settings(settings)),
        testing={},
        noise_model=noise_model and serialize_noise_model(noise_model),
        train_share=1.0,
        clips_per_class=None,
        shuffle_labels=False,
        command=command,
        data_fingerprint=data_fingerprint,
        source_hash=get_loaded_source_hash(),
        versions=dict(get_library_versions()),
    )


def to_json_value(value: Any) -> Any:
    """Return `value` after a JSON round trip, in which an object that JSON lacks becomes its `repr`."""
    text = json.dumps(
        value, default=lambda item: item.item() if isinstance(item, np.generic) else repr(item), skipkeys=True
    )
    return json.loads(text, parse_constant=str)


@cache
def get_loaded_source_hash() -> str:
    """Return the first result of `hash_source_files` in this process."""
    return hash_source_files()


def hash_source_files() -> str:
    """Hash qhar's source files, so that an edited checkout reuses no stale result."""
    root = Path(__file__).parents[1]
    files = {file.relative_to(root).as_posix(): file for file in root.rglob("*.py")}
    return hash_value(
        {
            name: file.read_text("utf-8")
            for name, file in files.items()
            if not name.startswith(PRESENTATION_PACKAGES)
        }
    )


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of qhar, Python and the installed RECORDED_LIBRARIES."""
    names = RECORDED_LIBRARIES.split()
    installed = {name: package.version for name in names for package in metadata.distributions(name=name)}
    return {"qhar": __version__, "python": platform.python_version(), **installed}


def compute_data_fingerprint(data: Dataset) -> str:
    """Hash the clips' contents, labels, subjects and splits, in order. File names do not affect it."""
    return hash_value([(compute_fingerprint(clip), clip.label, clip.subject, clip.split) for clip in data])
