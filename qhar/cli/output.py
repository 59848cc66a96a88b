"""Console output. Results go to stdout; progress, warnings and errors go to stderr."""

import errno
import json
import os
import re
import sys
import warnings
from dataclasses import asdict
from typing import TYPE_CHECKING

from qhar.errors import QharWarning
from qhar.report.tables import escape_control_characters

if TYPE_CHECKING:
    from qhar.circuits import RunPlan


def print_message(message: str) -> None:
    """Print `message` to stderr."""
    print(_sanitize_text(message), file=sys.stderr)


def emit_warning(message: str) -> None:
    """Issue a `QharWarning`, which `main` prints to stderr."""
    warnings.warn(message, QharWarning, stacklevel=2)


def print_result(result: object) -> bool:
    """Print `str(result)` to stdout, and return False if this write found the pipe closed.

    A closed pipe, as in `qhar ... | head`, does not raise, so the command still writes its output files.
    Later writes are discarded.
    """
    try:
        print(_sanitize_text(str(result)), flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        is_closed_windows_pipe = sys.platform == "win32" and error.errno == errno.EINVAL
        if not (isinstance(error, BrokenPipeError) or is_closed_windows_pipe):
            raise
        return False
    return True


def print_run_plan(plan: RunPlan, as_json: bool) -> None:
    """Print the result of `--dry-run`."""
    print_result(format_json(asdict(plan)) if as_json else plan)
    print_message("This was a dry run; nothing was sent.")


def format_json(value: object) -> str:
    """Return `value` as indented JSON. NaN and infinity, which JSON lacks, raise `ValueError`."""
    return json.dumps(value, indent=2, allow_nan=False)


def format_flag(parameter_name: str) -> str:
    """Return the option for a parameter, such as `--min-confidence` for `min_confidence`."""
    return f"--{parameter_name.replace('_', '-')}"


def _sanitize_text(text: str) -> str:
    """Escape control characters but newline and tab, so no label or path can inject terminal sequences."""
    return re.sub(r"[^\n\t -~]", lambda match: escape_control_characters(match[0]), text)
