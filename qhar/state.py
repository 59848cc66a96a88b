"""Fitted state as a flat dictionary of arrays and plain values, in which dotted prefixes give the nesting."""

import hashlib
from collections.abc import Mapping
from pickle import PickleBuffer
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

type State = dict[str, Any]


class StateSize(NamedTuple):
    """The total size of a state's arrays."""

    element_count: int
    byte_count: int


def add_prefix(prefix: str, state: Mapping[str, Any]) -> State:
    """Return `state` with each key as `<prefix>.<key>`."""
    return {f"{prefix}.{key}": value for key, value in state.items()}


def select_prefix(prefix: str, state: Mapping[str, Any]) -> State:
    """Return the entries of `state` under `prefix`, with the prefix removed. It inverts `add_prefix`."""
    start = f"{prefix}."
    return {key.removeprefix(start): value for key, value in state.items() if key.startswith(start)}


def hash_arrays(state: Mapping[str, Any], header: str = "") -> str:
    """Return the SHA-256 of `header` and the arrays in `state`. Model files depend on this definition."""
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(state.items()):
        if isinstance(array, np.ndarray):
            digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def measure_state(state: Mapping[str, Any]) -> StateSize:
    """Measure the arrays in `state`, including those nested in a user's objects."""
    arrays: list[Any] = [value for value in state.values() if isinstance(value, np.ndarray)]
    buffers: list[PickleBuffer] = []
    objects = [value for value in state.values() if not isinstance(value, np.ndarray)]
    cloudpickle.dumps(objects, protocol=5, buffer_callback=buffers.append)  # only to collect nested arrays
    arrays += map(memoryview, buffers)
    return StateSize(sum(a.nbytes // a.itemsize for a in arrays), sum(a.nbytes for a in arrays))
