"""`qhar demo`: generate synthetic clips, train on them, compare two simulators and write a report.

`qhar.Recognizer` is the activity classifier, and "light" is one of its presets of settings. Its quantum
circuit is trained on qhar's own torch simulator, and then run on Qiskit's Aer simulator as a cross-check.
"""

from pathlib import Path
from typing import Annotated

from typer import Option

import qhar
from qhar.cli.options import JobsOption
from qhar.cli.output import print_message, print_result
from qhar.errors import InputError

MARKER_FILE_NAME = "SYNTHETIC.txt"  # identifies a directory that the demo wrote, and so may overwrite
SYNTHETIC_NOTICE = (
    "These clips are synthetic: they show that the stages work, and say nothing about real video."
)


def run_demo(
    output_directory: Annotated[Path, Option("-o", "--output", help="The output directory.")] = Path(
        "qhar-demo"
    ),
    seed: Annotated[int, Option(help="The random seed.")] = 0,
    jobs: JobsOption = None,
) -> None:
    """Run the whole pipeline on generated clips, with no download."""
    import numpy as np

    from qhar.data.synthetic import make_dataset
    from qhar.files import atomic_write
    from qhar.report.preview import save_preview

    if any(output_directory.glob("*")) and not (output_directory / MARKER_FILE_NAME).exists():
        raise InputError(
            f"--output {output_directory} has files that the demo did not write; give an empty directory."
        )
    model = qhar.Recognizer("light", seed=seed, jobs=jobs)
    with atomic_write(output_directory / MARKER_FILE_NAME) as marker_path:
        marker_path.write_text(
            f"{SYNTHETIC_NOTICE} `qhar demo` wrote this directory, and may overwrite it.\n"
        )
    print_message(f"Generating clips. {SYNTHETIC_NOTICE}")
    dataset = make_dataset(output_directory / "clips", seed=seed)
    save_preview(dataset[0].path, output_directory / "stages.png", model.settings.vision)

    print_message(f"Training on the torch simulator, with {dataset.subjects[-1]} held out.")
    is_test = np.array([clip.subject == dataset.subjects[-1] for clip in dataset])
    model.fit(dataset[~is_test]).save(output_directory / "model.qhar")
    correct_count = np.sum(model.predict(dataset[is_test]) == dataset[is_test].labels)
    print_result(
        f"Synthetic clips of the held-out subject labelled correctly: {correct_count} of {is_test.sum()}"
    )

    print_message("Running the same weights on Aer.")
    aer_probabilities = qhar.load(output_directory / "model.qhar", backend="aer", jobs=jobs).predict_proba(
        dataset[is_test]
    )
    max_difference = np.abs(aer_probabilities - model.predict_proba(dataset[is_test])).max()
    print_result(f"Largest difference between torch's and Aer's probabilities: {max_difference:.1e}")

    print_message("Running leave-one-subject-out cross-validation for the report.")
    qhar.evaluate(dataset, model).save(output_directory / "report.html", notice=SYNTHETIC_NOTICE)
    print_result(f"The clips, model.qhar, stages.png and report.html are in {output_directory}.")
