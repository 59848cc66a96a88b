"""qhar's exception and warning classes, with helpers for recording warnings and for optional imports.

The command line prints a `QharError` or a `QharWarning` as one message, without a traceback.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class QharError(Exception):
    """Base class of the errors that the user can fix. The message names the cause."""


class InputError(QharError, ValueError):
    """An invalid path, file, label, setting or array."""


class BadFilesError(InputError):
    """Some files of a data set are unusable. One error reports all of them.

    Args:
        reasons: The error message of each unusable file, by file name.

    Attributes:
        reasons: A dict copy of that argument.
    """

    def __init__(self, reasons: Mapping[str, str]) -> None:
        self.reasons = dict(reasons)
        super().__init__(self.reasons)  # unpickling calls the constructor with `args`

    def __str__(self) -> str:
        file_lines = "".join(f"  {name}: {reason}\n" for name, reason in self.reasons.items())
        return (
            f"These files cannot be used:\n{file_lines}"
            "Fix them, or skip them with --skip-bad (skip_bad=True in Python)."
        )


class MissingExtraError(QharError, ImportError):
    """An optional dependency is not installed. The message names the extra that provides it."""


class QharWarning(UserWarning):
    """A condition that did not stop the operation but may affect its result."""


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Suppress the display of all warnings in the block, and record those of category `QharWarning`.

    Yields:
        A list that receives the message of each `QharWarning` when the block exits without an exception.
    """
    messages: list[str] = []
    with warnings.catch_warnings(record=True, action="always", category=QharWarning) as records:
        yield messages
    messages += [str(record.message) for record in records if issubclass(record.category, QharWarning)]


def import_optional(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency.

    Args:
        module: The absolute name of the module.
        extra: The extra of qhar that installs it, such as "ibm".

    Raises:
        MissingExtraError: If the module or one of its dependencies is not installed.
    """
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"The optional dependency {error.name} is not installed. In your qhar checkout, run: "
            f'pip install ".[{extra}]"'
        ) from error
