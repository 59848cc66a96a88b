"""Format the shell command or Python call that started a run, so that its report shows how to repeat it."""

import os
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

# The shell command that is running. `qhar.cli.main` sets it, so it is None when qhar is used as a library.
CURRENT_SHELL_COMMAND: ContextVar[str | None] = ContextVar("command", default=None)


def format_invocation(function_name: str, data: Any, arguments: Mapping[str, Any]) -> str:
    """Return the running shell command if there is one, or else the source code of a Python call.

    Args:
        function_name: The function that was called, without the prefix `qhar.`.
        data: Its first argument. A path is shown as a string, and anything else as the variable `data`.
        arguments: Its keyword arguments. Those that are None are omitted.
    """
    data_source = _format_literal(data) if isinstance(data, str | os.PathLike) else "data"
    keywords = [f"{name}={_format_literal(value)}" for name, value in arguments.items() if value is not None]
    return CURRENT_SHELL_COMMAND.get() or f"qhar.{function_name}({', '.join([data_source, *keywords])})"


def _format_literal(value: Any) -> str:
    """Format `value` as a Python literal, with `...` for a circuit dict or an object that has no literal."""
    # A mapping with the key "gates" is a serialised quantum circuit, which is too long to show.
    if isinstance(value, Mapping):
        entries = (f"{_format_literal(key)}: {_format_literal(item)}" for key, item in value.items())
        return "..." if "gates" in value else f"{{{', '.join(entries)}}}"
    if isinstance(value, tuple) and len(value) == 2:  # a (low, high) range of `tune`; a list is choices
        return f"({', '.join(map(_format_literal, value))})"
    if isinstance(value, list | tuple | range):
        return f"[{', '.join(map(_format_literal, value))}]"
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if hasattr(value, "tolist"):  # NumPy arrays and scalars, and tensors
        return _format_literal(value.tolist())
    return repr(value) if isinstance(value, str | int | float | None) else "..."
