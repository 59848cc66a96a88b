"""The `qhar` command line: the table of subcommands, and the top-level error handler.

Each subcommand parses its options, calls the library and prints the result. It imports the library inside its
function, or through the lazy attributes of `qhar`, so that `qhar --help` loads none of NumPy, torch, pydantic
and OpenCV. The docstring of that function is the subcommand's help text.
"""

import io
import logging
import shlex
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

from qhar import __version__
from qhar.cli import circuit, data, demo, experiments, predict, train
from qhar.cli.options import BACKEND_OPTIONS
from qhar.cli.output import print_message
from qhar.cli.registration import register_command
from qhar.errors import QharError, QharWarning
from qhar.invocation import CURRENT_SHELL_COMMAND

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "check": data.check_dataset,
    "preview": data.preview_clip,
    "extract": data.extract_features,
    "train": train.train_model,
    "fine-tune": train.run_fine_tuning,
    "predict": predict.predict_labels,
    "evaluate": experiments.evaluate_model,
    "ablate": experiments.run_ablation,
    "compare": experiments.compare_methods,
    "tune": experiments.tune_hyperparameters,
    "circuit": circuit.inspect_circuit,
    "cache": data.manage_cache,
}
# The fields of `ModelOptions` that have no effect on a command. Its help hides them, and using one warns.
IGNORED_OPTIONS = {
    "preview": (*BACKEND_OPTIONS, "withhold", "jobs", "device", "method", "backbone", "seed"),
    "extract": (*BACKEND_OPTIONS, "withhold", "device"),
    "circuit": (
        "shots", "mitigation", "withhold", "max_executions", "allow_noisy", "jobs", "device", "detector",
        "pose", "backbone",
    ),
}  # fmt: skip

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for name, function in COMMANDS.items():
    register_command(app, name, function, IGNORED_OPTIONS.get(name, ()))


def _print_version(requested: bool) -> None:
    if requested:
        print(f"qhar {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Recognise human activities in video with a hybrid quantum-classical network."""


def main(arguments: list[str] | None = None) -> None:
    """Run a subcommand, and exit.

    Args:
        arguments: The command line without the program name; by default `sys.argv[1:]`.

    Raises:
        SystemExit: Always. After a `QharError`, `OSError` or `MemoryError`, which the user can fix, the
            status is 1 and stderr has one message instead of a traceback.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may not cover the characters of a label
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("qhar"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with (
            CURRENT_SHELL_COMMAND.set(
                shlex.join(["qhar", *(sys.argv[1:] if arguments is None else arguments)])
            ),
            warnings.catch_warnings(action="default", category=QharWarning),
        ):
            warnings.showwarning = lambda message, *_, **__: print_message(f"Warning: {message}")
            app(arguments, prog_name="qhar")
    except (QharError, OSError, MemoryError) as error:
        print_message(f"Error: {_format_error(error)}")
        sys.exit(1)
    finally:
        logger.removeHandler(handler)


def _format_error(error: Exception) -> str:
    """Return the message of `error`, without an `OSError`'s errno. A `MemoryError` may have no message."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error) or "Out of memory."
