"""`qhar evaluate`, `qhar ablate`, `qhar compare` and `qhar tune`, and the options that the first three share.

The first use of `qhar.evaluate` or another experiment imports torch. Each command loads its data set before
that, so that a wrong path fails without the delay.

A parameter whose type is an options dataclass is expanded into one command-line option for each field. A
backend is the simulator or device that runs the model's quantum circuit. A `RunPlan` estimates the circuits
and shots (repetitions of a circuit) that a quantum device would run. `--dry-run` returns one.
`timeline_arguments` are the sliding-window options, and are empty without `--window`. A target is one class
of a multi-label set, and gets its own one-vs-rest model.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import qhar
from qhar.cli.options import (
    ClusterOption,
    DataArgument,
    DataOptions,
    DryRunOption,
    JsonOption,
    ModelOptions,
    WindowOptions,
    print_assumed_frame_rate,
)
from qhar.cli.output import format_flag, format_json, print_message, print_result, print_run_plan
from qhar.cli.parsing import parse_factors, parse_names, parse_search_dimension
from qhar.errors import InputError

if TYPE_CHECKING:
    from qhar.circuits import RunPlan
    from qhar.evaluation.base import Result

# An output with one of these suffixes was meant as a file, but would be created as a report directory.
UNSUPPORTED_SUFFIXES = (
    ".csv", ".tsv", ".xlsx", ".tex", ".md", ".txt", ".htm", ".pdf", ".svg", ".png", ".qhar"
)  # fmt: skip


@dataclass
class ExperimentOptions:
    """The evaluation protocol, where it runs, and where its result goes."""

    protocol: Annotated[
        str | None,
        Option(
            help="split, leave-one-subject-out, leave-one-out, grouped-k-fold, stratified-k-fold or hold-out;"
            " by default the data set's own, or one that groups by subject."
        ),
    ] = None
    folds: Annotated[int, Option(min=2, help="The number of folds of a k-fold protocol.")] = 10
    seeds: Annotated[
        int | None,
        Option(min=1, help="The number of seeds, counting up from --seed; 3 for ablate, and otherwise 1."),
    ] = None
    test_backend: Annotated[
        str | None,
        Option(help="Test on this backend, not the training one. --shots then applies to testing."),
    ] = None
    cluster: ClusterOption = None
    dry_run: DryRunOption = False
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            help="A directory for the report, tables and figures; or one .html or .json file.",
        ),
    ] = None
    as_json: JsonOption = False

    def build_arguments(self, model_options: ModelOptions, source: Path) -> dict[str, Any]:
        """Validate `output`, and return the keyword arguments of `evaluate`, `ablate` or `compare`."""
        self.validate_output(source)
        arguments: dict[str, Any] = {"seeds": self.seeds} if self.seeds else {}
        if self.test_backend is not None and model_options.shots is not None:
            arguments["shots"], model_options = (
                model_options.shots or None,
                replace(model_options, shots=None),
            )
        return arguments | {
            "model": model_options.build_recognizer(),
            "protocol": self.protocol,
            "n_folds": self.folds,
            "test_backend": self.test_backend,
            "cluster": self.cluster,
            "dry_run": self.dry_run,
        }

    def validate_output(self, *inputs: Path) -> None:
        """Raise `InputError` before any training if `output` cannot be written or is one of `inputs`."""
        from qhar.files import require_writable

        if self.output:
            is_single_file = self.output.suffix.lower() in (".html", ".json")
            require_writable(self.output.expanduser() / ("" if is_single_file else "report.html"), *inputs)
            if self.output.suffix.lower() in UNSUPPORTED_SUFFIXES and not self.output.is_dir():
                raise InputError(
                    "--output must be a .html or .json file, or a directory for the report with its CSV,"
                    f" LaTeX and figures; got {self.output}."
                )

    def write_result(self, result: Result | RunPlan) -> None:
        """Print `result`, and save it to `output` even if printing fails. A `RunPlan` is only printed."""
        from qhar.circuits import RunPlan

        if isinstance(result, RunPlan):
            print_run_plan(result, self.as_json)
            return
        try:
            print_result(format_json(result.to_dict()) if self.as_json else result)
        finally:
            if self.output:
                print_message(f"Saved {result.save(self.output)}.")


def evaluate_model(
    source: DataArgument,
    experiment: ExperimentOptions,
    data_options: DataOptions,
    model_options: ModelOptions,
    window_options: WindowOptions,
    model_file: Annotated[
        Path | None, Option("--model", help="Test this saved model, without training.")
    ] = None,
) -> None:
    """Train and test under a protocol, or test a saved model."""
    from qhar.data import is_multi_label, list_targets

    timeline_arguments = window_options.get_timeline_arguments(dry_run=experiment.dry_run)
    if model_file:
        _score_saved_model(model_file, source, experiment, data_options, model_options, timeline_arguments)
    elif timeline_arguments:
        raise InputError("--window scores a saved model over time; name it with --model FILE.")
    elif data_options.target is None and is_multi_label(source, format=data_options.format):
        datasets = {
            target: replace(data_options, target=str(target)).load_dataset(source)
            for target in list_targets(source, format=data_options.format)
        }
        from qhar.experiments import evaluate_targets

        experiment.write_result(
            evaluate_targets(datasets, **experiment.build_arguments(model_options, source))
        )
    else:
        dataset = data_options.load_dataset(source)
        experiment.write_result(qhar.evaluate(dataset, **experiment.build_arguments(model_options, source)))


def _score_saved_model(
    model_file: Path,
    source: Path,
    experiment: ExperimentOptions,
    data_options: DataOptions,
    model_options: ModelOptions,
    timeline_arguments: dict[str, Any],
) -> None:
    """Run `qhar evaluate --model`, which rejects the options that apply only to training."""
    for name in ("protocol", "folds", "seeds", "cluster"):
        if getattr(experiment, name) != getattr(ExperimentOptions, name):
            raise InputError(f"{format_flag(name)} is for training, and cannot be combined with --model.")
    experiment.validate_output(source, model_file)
    dataset = data_options.load_dataset(source)
    model = replace(model_options, backend=experiment.test_backend or model_options.backend).load_recognizer(
        model_file
    )
    print_assumed_frame_rate(dataset if timeline_arguments else ())
    experiment.write_result(
        model.dry_run(dataset.select_split("test") or dataset)
        if experiment.dry_run
        else model.score(dataset, **timeline_arguments)
    )


def run_ablation(
    source: DataArgument,
    experiment: ExperimentOptions,
    data_options: DataOptions,
    model_options: ModelOptions,
    variant: Annotated[
        list[str] | None, Option(help="Run only these built-in variants, such as no-quantum,no-fuzzy.")
    ] = None,
    variants_file: Annotated[
        Path | None, Option("--add", help="A TOML file with a table of settings for each additional variant.")
    ] = None,
    sweep: Annotated[
        list[str] | None,
        Option(metavar="NAME=A,B", help="Vary one factor at a time over these values; may be repeated."),
    ] = None,
    grid: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=A,B",
            help="Run every combination; repeat it for each factor: a setting, clips_per_class, test_shots,"
            " test_backend or depolarizing.",
        ),
    ] = None,
) -> None:
    """Measure what each component of the model contributes."""
    factors: dict[str, Any] = {
        "sweep": parse_factors(sweep, "--sweep"),
        "grid": parse_factors(grid, "--grid"),
    }
    dataset = data_options.load_dataset(source)
    experiment.write_result(
        qhar.ablate(
            dataset,
            variants=parse_names(variant),
            add=variants_file,
            **factors,
            **experiment.build_arguments(model_options, source),
        )
    )


def compare_methods(
    source: DataArgument,
    experiment: ExperimentOptions,
    data_options: DataOptions,
    model_options: ModelOptions,
    # This list replaces the single-valued `--method` of `ModelOptions`.
    method: Annotated[
        list[str] | None,
        Option(help="The baselines, such as svm,knn, or all; by default those that download nothing."),
    ] = None,
) -> None:
    """Compare the baselines with QI-CNN on the same folds."""
    dataset = data_options.load_dataset(source)
    experiment.write_result(
        qhar.compare(
            dataset, methods=parse_names(method), **experiment.build_arguments(model_options, source)
        )
    )


def tune_hyperparameters(
    source: DataArgument,
    data_options: DataOptions,
    model_options: ModelOptions,
    optimizer: Annotated[str, Option("--optimiser", help="qwsa, fho, isso, random or tpe.")] = "qwsa",
    trials: Annotated[int, Option(min=1, help="The maximum number of configurations to evaluate.")] = 20,
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=A..B|A,B",
            help="Search this range or list instead of the default search space; may be repeated.",
        ),
    ] = None,
    folds: Annotated[int, Option(min=2, help="Cross-validation folds of the training clips.")] = 3,
    cluster: ClusterOption = None,
    output: Annotated[Path, Option("-o", "--output", help="The config file to write.")] = Path("tuned.toml"),
    as_json: JsonOption = False,
) -> None:
    """Search hyperparameters, and write the best as a config file."""
    if output.suffix.lower() != ".toml":
        raise InputError(f"--output must end in .toml; got {output}.")
    search_space = dict(map(parse_search_dimension, vary)) if vary else None
    dataset = data_options.load_dataset(source, output.expanduser(), config=model_options.config)
    result = qhar.tune(
        dataset,
        model_options.build_recognizer(),
        optimiser=optimizer,
        trials=trials,
        space=search_space,
        n_folds=folds,
        cluster=cluster,
        **{name: value for name, value in model_options.get_overrides().items() if name != "preset"},
    )
    print_result(format_json(result.to_dict()) if as_json else result)
    print_message(f"Saved {result.save(output)}; train with --config {output}.")
