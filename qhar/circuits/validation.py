"""Argument validators. Each error message names the parameter, the allowed values and the value received."""

import sys
from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np

from qhar.errors import InputError

MIN_CHECKED_BYTES = 2**28  # smaller allocations skip the import of psutil and the system call


def validate_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`, else raise `InputError` for the parameter `name`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")
    return value


def validate_integer(name: str, value: Any, min_value: int, max_value: int) -> int:
    """Return `value` as an int if it is in [min_value, max_value], else raise `InputError`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not min_value <= int(value) <= max_value:
        raise InputError(f"{name} must be an integer from {min_value:,} to {max_value:,}; got {value!r}.")
    return int(value)


def validate_finite(name: str, value: Any) -> float:
    """Return `value` as a float if it is a finite real number, else raise `InputError`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float | np.floating | np.integer)
        or not -1e300 < value < 1e300
    ):
        raise InputError(f"{name} must be a finite number; got {value!r}.")
    return float(value)


def validate_boolean(name: str, value: Any) -> bool:
    """Return `value` as a bool if it equals True or False, else raise `InputError`."""
    if value not in (True, False):  # the string "false" is truthy
        raise InputError(f"{name} must be true or false, with no quotes; got {value!r}.")
    return bool(value)


def is_instance(value: Any, module_name: str, class_name: str) -> bool:
    """Test `isinstance` without importing `module_name`: a class that is not loaded has no instances."""
    return module_name in sys.modules and isinstance(value, getattr(sys.modules[module_name], class_name))


def check_available_memory(description: str, n_bytes: int) -> None:
    """Raise `InputError` if `n_bytes` exceeds the available RAM, before the OS would kill the process."""
    if n_bytes < MIN_CHECKED_BYTES:
        return
    import psutil

    if n_bytes > (available_bytes := psutil.virtual_memory().available):
        raise InputError(
            f"{description} needs about {n_bytes / 2**30:,.1f} GiB of memory, and "
            f"{available_bytes / 2**30:,.1f} GiB is available. Reduce n_qubits, the number of gates or the "
            "batch size."
        )
