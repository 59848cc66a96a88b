"""`qhar train` and `qhar fine-tune`: fit a model or adapt one to a noisy backend, and save it.

`DataOptions`, `ModelOptions` and `RuntimeOptions` hold the shared options that load a data set, build a model
and load one. A dry run counts the circuits that a quantum device would run, and sends nothing.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qhar.cli.options import DataArgument, DataOptions, DryRunOption, ModelOptions, RuntimeOptions
from qhar.cli.output import print_message, print_run_plan
from qhar.errors import InputError

# These suffixes would suggest that another framework can load the file.
FOREIGN_MODEL_SUFFIXES = (
    ".onnx", ".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".joblib", ".h5", ".keras", ".tflite"
)  # fmt: skip
MAX_LISTED_CLASSES = 3


def train_model(
    source: DataArgument,
    data_options: DataOptions,
    model_options: ModelOptions,
    output: Annotated[Path, Option("-o", "--output", help="The model file to write.")] = Path("model.qhar"),
    dry_run: DryRunOption = False,
) -> None:
    """Fit a model to labelled clips, and save it."""
    _validate_model_suffix(output)
    dataset = data_options.load_dataset(source, output, config=model_options.config)
    model = model_options.build_recognizer()
    if dry_run:
        print_run_plan(model.dry_run(), as_json=False)
        return
    model.fit(dataset).save(output)
    if split_summary := dataset.describe_held_out_clips():
        print_message(split_summary)
    clip_count = len(dataset.skip_clips(model.skipped_).select_split("train"))
    print_message(f"Trained on {clip_count} clips of {len(model.classes_)} classes, and saved {output}.")
    # The recall of each class, from cross-validating a kernel ridge classifier; it may be empty.
    if recalls := model.held_out_recall:
        print_message(
            f"Held-out accuracy: about {sum(recalls.values()) / len(recalls):.0%}. That is the mean recall of"
            " a classical proxy model on the same features; `qhar evaluate` measures the model itself."
        )
    if lowest := sorted((recall, str(label)) for label, recall in recalls.items() if recall < 1)[
        :MAX_LISTED_CLASSES
    ]:
        print_message(f"Weakest classes: {', '.join(f'{label} {recall:.0%}' for recall, label in lowest)}.")


def run_fine_tuning(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A file from `qhar train`.")],
    source: DataArgument,
    data_options: DataOptions,
    runtime_options: RuntimeOptions,
    output: Annotated[Path, Option("-o", "--output", help="The model file to write.")] = Path("tuned.qhar"),
    steps: Annotated[int, Option(help="The number of batches to measure on the backend.")] = 20,
    batch_size: Annotated[
        int | None, Option(help="The rows in each; by default as many, up to 8, as half the budget allows.")
    ] = None,
    train_circuit: Annotated[
        bool, Option("--train-circuit", help="Also train the circuit by SPSA, at four times the cost.")
    ] = False,
    seed: Annotated[int, Option(help="Selects the rows; another one measures a device anew.")] = 0,
    dry_run: DryRunOption = False,
) -> None:
    """Adapt a trained model to the noise of a --backend, and save it."""
    from qhar.files import require_writable

    _validate_model_suffix(output)
    require_writable(output, model_file)
    dataset, model = data_options.load_dataset(source, output), runtime_options.load_recognizer(model_file)
    if dry_run:
        plan = model.fine_tune(
            dataset, steps, batch_size=batch_size, train_circuit=train_circuit, dry_run=True
        )
        print_run_plan(plan, as_json=False)
        return
    model.fine_tune(dataset, steps, batch_size=batch_size, train_circuit=train_circuit, seed=seed).save(
        output
    )
    print_message(f"Fine-tuned for {model.backend.name}, and saved {output}.")


def _validate_model_suffix(output: Path) -> None:
    if (suffix := output.suffix.lower()) in FOREIGN_MODEL_SUFFIXES:
        raise InputError(f"--output cannot end in {suffix}: qhar has its own model format. Use model.qhar.")
