"""The model file: a safetensors container with a checksummed JSON header. It holds data and never code."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from qhar import __version__
from qhar.errors import InputError
from qhar.files import PathLike, atomic_write
from qhar.serialization.codec import decode_value, encode_value
from qhar.serialization.format_1 import migrate_format_1
from qhar.serialization.migrations import MIGRATIONS
from qhar.state import hash_arrays

FORMAT_VERSION = 4
MAX_FILE_BYTES = 4 * 2**30


def write_model_file(path: PathLike, contents: dict[str, Any]) -> None:
    """Write `contents`, which `encode_value` must accept, atomically to `path`."""
    arrays: dict[str, np.ndarray] = {}
    # This moves each numeric array into `arrays`, and leaves a reference to it in the JSON header.
    header = encode_value({"format": FORMAT_VERSION, "written_by": __version__} | contents, "", arrays)
    arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
    text = json.dumps(header)
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(save(arrays, {"qhar": text, "sha256": hash_arrays(arrays, text)}))


def read_model_file(path: PathLike) -> dict[str, Any]:
    """Return the contents of a file of any released format, migrated to the current one.

    Raises:
        InputError: If the file is missing, too large, damaged, not a model, or of a newer format.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no model file {path}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_FILE_BYTES // 2**30} GiB for a model file.")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
            header = json.loads(metadata["qhar"])
            is_newer = (version := header["format"]) > FORMAT_VERSION
            arrays = {} if is_newer else {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a qhar model, or it is truncated or damaged.") from error
    if is_newer:
        raise InputError(
            f"{path} has format {version}, and this qhar reads up to format {FORMAT_VERSION}. Upgrade qhar."
        )
    if metadata.get("sha256") != hash_arrays(arrays, metadata["qhar"]):
        raise InputError(f"{path} is damaged: its contents do not match its checksum.")
    contents = migrate_format_1(header, arrays) if version == 1 else decode_value(header, arrays)
    for source_version in range(max(version, 2), FORMAT_VERSION):
        contents = MIGRATIONS[source_version](contents)
    return contents | {"format": FORMAT_VERSION}
