"""The on-disk feature cache: one zlib-compressed safetensors file for each stage and clip.

A stage is one step of feature extraction, such as tracking or HoG. Its key is a hash of the code and settings
that determine its output.
"""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from qhar.files import atomic_write, get_cache_directory

type Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class FeatureCache:
    """The cache entries of one clip. A stage's key names the directory, and `fingerprint` the file.

    Attributes:
        fingerprint: The hash of the clip's content.
    """

    fingerprint: str

    def read_entry(self, key: str) -> Arrays:
        """Return the arrays stored under `key`; empty if the entry is missing or fails zlib's checksum."""
        try:
            return load(zlib.decompress(self._get_path(key).read_bytes()))
        except OSError, zlib.error, SafetensorError:
            return {}

    def write_entry(self, key: str, arrays: Arrays, *, compress: bool = False) -> None:
        """Store `arrays` under `key` atomically, so that concurrent runs can share the cache.

        Without `compress`, zlib only adds its checksum.
        """
        content = save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
        with atomic_write(self._get_path(key)) as temporary_path:
            temporary_path.write_bytes(zlib.compress(content, level=int(compress)))

    def _get_path(self, key: str) -> Path:
        return get_cache_directory() / "features" / key[:16] / f"{self.fingerprint}.z"
