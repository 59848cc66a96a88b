"""Pickle-free encoding of Python values as JSON plus numeric arrays, which is all that a model file holds.

A type that JSON lacks becomes an object with one key that starts with `$`. An estimator becomes its class
name and its attributes. That name is only looked up among registered classes and scikit-learn's, never
imported.
"""

import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from qhar.core.methods import find_class, get_method_name, is_estimator, register_class
from qhar.errors import InputError, QharError


def encode_value(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    """Return `value` as JSON-compatible data.

    Args:
        value: The value to encode.
        path: Its location in the file's contents, for array keys and error messages.
        arrays: Receives each numeric array under its path.

    Raises:
        QharError: If `value` contains an object that only pickle could store.
    """
    match value:
        case np.generic():
            return {"$scalar": encode_value(np.asarray(value), path, arrays)}
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else {"$float": str(value)}
        case PurePath():
            return str(value)
        case np.ndarray() if value.dtype.kind in "fiub":
            arrays[path] = value
            return {"$array": path}
        case np.ndarray() if value.dtype.kind == "U":
            return {"$texts": value.tolist()}
        case list():
            return [encode_value(item, f"{path}[{index}]", arrays) for index, item in enumerate(value)]
        case tuple() if type(value) is tuple:
            return {"$tuple": encode_value(list(value), path, arrays)}
        case dict() if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {
                key: encode_value(item, f"{path}/{key}".lstrip("/"), arrays) for key, item in value.items()
            }
        case dict():
            return {"$items": encode_value([[*pair] for pair in value.items()], path, arrays)}
    if not isinstance(value, type) and is_estimator(type(value)):
        register_class(type(value))
        attributes = encode_value(vars(value), f"{path}/{type(value).__name__}", arrays)
        return {"$estimator": [get_method_name(type(value)), attributes]}
    raise QharError(
        f"This model cannot be saved without pickle, which qhar never uses: {path} is a"
        f" {type(value).__name__}. A saved stage may hold numbers, strings, arrays, lists and dicts."
    )


def decode_value(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Invert `encode_value`."""
    match value:
        case list():
            return [decode_value(item, arrays) for item in value]
        case {"$scalar": array}:
            return decode_value(array, arrays)[()]
        case {"$float": text}:
            return float(text)
        case {"$array": path}:
            return arrays[path]
        case {"$texts": texts}:
            return np.array(texts, str)
        case {"$tuple": items}:
            return tuple(decode_value(items, arrays))
        case {"$items": items}:
            return dict(decode_value(items, arrays))
        case {"$estimator": [name, attributes]}:
            if not is_estimator(cls := find_class(name)):
                raise InputError(f"The model file names {name} as an estimator, but it is not one.")
            estimator: Any = object.__new__(cls)
            vars(estimator).update(decode_value(attributes, arrays))
            return estimator
        case dict():
            return {key: decode_value(item, arrays) for key, item in value.items()}
    return value
