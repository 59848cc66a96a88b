"""The options that several subcommands share.

A single option is an `Annotated` alias. Related options form a dataclass, and `register_command` exposes each
field as an option of the same name. A field that is None was not given, so the library's default applies.

A `Recognizer` is the model. Its method is its classifier: QI-CNN, which has a quantum circuit, or a baseline.
A backend is the simulator or device that runs the circuit, and shots are its measurement repetitions.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import qhar
from qhar.cli.output import emit_warning, format_flag, print_message
from qhar.cli.parsing import parse_setting
from qhar.errors import InputError

MAX_SKIPPED_CLIP_WARNINGS = 10
BACKEND_OPTIONS = ("backend", "shots", "mitigation", "max_executions", "allow_noisy")

DataArgument = Annotated[
    Path,
    Argument(metavar="DATA", help="A directory of class directories, a CSV manifest or a public data set."),
]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]
DryRunOption = Annotated[
    bool, Option("--dry-run", help="Count the circuits and shots that a device would run, and send nothing.")
]
SkipBadOption = Annotated[bool, Option("--skip-bad", help="Skip unreadable files with a warning.")]
FpsOption = Annotated[
    float | None, Option(help="The frame rate of pose files and directories of frames; 30 by default.")
]
JobsOption = Annotated[
    int | None,
    Option(min=1, help="The number of worker processes; by default one for each core.", show_default=False),
]
ClusterOption = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]


@dataclass
class DataOptions:
    """The keyword arguments of `qhar.load_dataset`."""

    format: Annotated[str | None, Option(help="The data set's format; by default it is detected.")] = None
    subject_pattern: Annotated[
        str | None, Option(help="A regular expression whose first group captures the subject in a file name.")
    ] = None
    skeleton_layout: Annotated[
        str | None,
        Option(
            help="The joint layout of skeletons, such as coco-17; append :xyc or :xyz to name the columns."
        ),
    ] = None
    fps: FpsOption = None
    tier: Annotated[
        str | None, Option(help="The name of the ELAN tier that holds the labels; * matches any text.")
    ] = None
    target: Annotated[str | None, Option(help="Classify this class against all others (one-vs-rest).")] = None
    skip_bad: SkipBadOption = False

    def load_dataset(self, source: Path, *outputs: Path, config: Path | None = None) -> qhar.Dataset:
        """Load `source`, and warn about the clips that were skipped.

        Raises:
            InputError: If a path in `outputs` is not writable, or is `source`, `config` or a clip's file.
        """
        from qhar.files import require_writable

        dataset = qhar.load_dataset(source, **vars(self))
        for output in outputs:
            require_writable(
                output, source, config or source, *(file for clip in dataset for file in clip.files)
            )
        for name, reason in list(dataset.skipped.items())[:MAX_SKIPPED_CLIP_WARNINGS]:
            emit_warning(f"Skipped {name}: {reason}")
        if (unlisted_count := len(dataset.skipped) - MAX_SKIPPED_CLIP_WARNINGS) > 0:
            emit_warning(f"Skipped {unlisted_count:,} more; `qhar check` lists them.")
        return dataset


@dataclass
class RuntimeOptions:
    """The settings that can be overridden when a trained model is loaded."""

    backend: Annotated[
        str | None,
        Option(help="torch, aer, pennylane[:DEVICE], depolarizing:STRENGTH, fake:NAME or ibm:NAME."),
    ] = None
    shots: Annotated[
        int | None, Option(min=0, help="Shots for each measurement basis; 0 gives exact expectation values.")
    ] = None
    mitigation: Annotated[
        str | None, Option(help="Error mitigation on a noisy backend: none, readout (the default) or zne.")
    ] = None
    withhold: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="The false rejection rate: the fraction of clips of known classes that may get no label;"
            " 0.05 by default.",
        ),
    ] = None
    max_executions: Annotated[
        int | None, Option(help="The maximum of circuits × shots on a real device.")
    ] = None
    allow_noisy: Annotated[
        bool | None, Option("--allow-noisy", help="Use a real device even if it will return only noise.")
    ] = None
    jobs: JobsOption = None
    device: Annotated[str | None, Option(help="The torch device: cpu or cuda.")] = None

    def get_overrides(self) -> dict[str, Any]:
        """Return the options that were given, as keyword arguments of `Recognizer` or `qhar.load`."""
        return replace_zero_shots_with_none(
            {name: value for name, value in vars(self).items() if value is not None}
        )

    def warn_if_backend_unused(self, model: qhar.Recognizer) -> None:
        """Warn about each of the `BACKEND_OPTIONS` that was given, if `model` has no circuit."""
        for name in BACKEND_OPTIONS if model.circuit is None else ():
            if getattr(self, name) is not None:
                emit_warning(
                    f"{format_flag(name)} has no effect, as this model does not have QI-CNN's circuit."
                )

    def load_recognizer(self, model_file: Path) -> qhar.Recognizer:
        """Load a trained model, with these options as overrides."""
        self.warn_if_backend_unused(model := qhar.load(model_file, **self.get_overrides()))
        return model


@dataclass
class ModelOptions(RuntimeOptions):
    """The settings of a new `Recognizer`."""

    preset: Annotated[str | None, Option(help="default, light, paper or hardware.")] = None
    method: Annotated[str | None, Option(help="qi-cnn, a baseline such as svm, or a plugin's name.")] = None
    detector: Annotated[
        str | None, Option(help="The person detector: motion, detr, a Hugging Face model ID or a directory.")
    ] = None
    pose: Annotated[bool | None, Option("--pose/--no-pose", help="Estimate skeletons from video.")] = None
    backbone: Annotated[
        str | None, Option(help="Add the features of the pretrained network with this Hugging Face model ID.")
    ] = None
    seed: Annotated[int | None, Option(help="The random seed; 0 by default.")] = None
    config: Annotated[Path | None, Option(help="A TOML file of settings. Options override it.")] = None
    set: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any other setting; may be repeated.")
    ] = None

    def get_overrides(self) -> dict[str, Any]:
        """Return the settings of `--config`, overridden by `--set` and then by the named options."""
        from qhar.settings import read_config

        named_options = super().get_overrides()
        config = read_config(named_options.pop("config")) if self.config else {}
        overrides = dict(map(parse_setting, named_options.pop("set", []))) | named_options
        if overrides.get("method", config_method := config.get("method", "qi-cnn")) != config_method:
            from qhar.core.methods import get_method_class, parse_method

            # The config was written for another method, so drop the settings that this one does not use.
            unused_settings = get_method_class(parse_method(overrides["method"])[0]).ignored_settings
            config = {name: value for name, value in config.items() if name not in unused_settings}
        return replace_zero_shots_with_none(config | overrides)

    def build_recognizer(self) -> qhar.Recognizer:
        """Return an unfitted model with these settings."""
        self.warn_if_backend_unused(model := qhar.Recognizer(**self.get_overrides()))
        return model


@dataclass
class WindowOptions:
    """The sliding-window keyword arguments of `Recognizer.timeline`."""

    window: Annotated[
        float | None, Option(metavar="SECONDS", help="Label over time, with a sliding window of this length.")
    ] = None
    step: Annotated[
        float | None, Option(metavar="SECONDS", help="The stride between windows; by default --window / 4.")
    ] = None
    min_confidence: Annotated[
        float | None, Option(help="Reject a window whose top-1 probability is below this; 0.5 by default.")
    ] = None
    per_person: Annotated[
        bool | None, Option("--per-person", help="Label each tracked person instead of the whole scene.")
    ] = None
    smooth: Annotated[
        bool | None, Option(help="Average the probabilities of neighbouring windows; on by default.")
    ] = None
    merge: Annotated[bool | None, Option(help="Merge adjacent windows with equal labels; on by default.")] = (
        None
    )

    def get_timeline_arguments(self, *, dry_run: bool) -> dict[str, Any]:
        """Return the options that were given. The result is empty if whole clips are to be classified."""
        arguments = {name: value for name, value in vars(self).items() if value is not None}
        if arguments and dry_run:
            raise InputError(
                "--dry-run counts whole clips, and cannot be combined with --window, where each window costs"
                " as much as a clip."
            )
        if arguments and self.window is None:
            raise InputError(f"{format_flag(next(iter(arguments)))} applies only with --window SECONDS.")
        return arguments


def replace_zero_shots_with_none(settings: dict[str, Any]) -> dict[str, Any]:
    """Replace `shots=0` by `shots=None` (exact expectation values), which TOML and options cannot express."""
    return settings | {"shots": None} if settings.get("shots") == 0 else settings


def print_assumed_frame_rate(clips: Iterable[qhar.Clip]) -> None:
    """Name the first clip, if any, whose timestamps depend on the default frame rate."""
    from qhar.data.arrays import DEFAULT_FRAME_RATE

    if path := next((clip.path for clip in clips if clip.uses_default_frame_rate), None):
        print_message(
            f"Times assume that {path} has {DEFAULT_FRAME_RATE:g} fps; set its frame rate with --fps."
        )
