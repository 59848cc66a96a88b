"""`qhar circuit`: draw, export or diagnose a model's circuit, and count its gates after transpilation.

QI-CNN is this package's classifier, and `model.circuit` is its quantum layer; a baseline model has None. A
backend is a simulator or device, and transpilation rewrites the circuit in that backend's native gates.
`ModelOptions` holds the shared options that build or load a model.
"""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import qhar
from qhar.cli.options import JsonOption, ModelOptions
from qhar.cli.output import format_json, print_message, print_result
from qhar.cli.startup import preload_recognizer
from qhar.errors import InputError


def inspect_circuit(
    model_options: ModelOptions,
    model_file: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="A trained model; by default, an untrained preset.")
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", help="A .qasm program, or a .txt, .svg, .pdf or .png drawing.")
    ] = None,
    diagnose: Annotated[
        bool,
        Option(
            "--diagnose",
            help="Measure expressibility, entangling capability and gradients. -o then saves their plot.",
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Draw, export or diagnose a circuit, and count its gates on a backend."""
    preload_recognizer()
    from qhar import circuits
    from qhar.files import atomic_write, require_writable

    # --backend is only the target of the gate count, so the model is built without it.
    target_backend, model_options = model_options.backend, replace(model_options, backend=None)
    model = model_options.load_recognizer(model_file) if model_file else model_options.build_recognizer()
    if (layer := model.circuit) is None:
        raise InputError("This model has no QI-CNN circuit.")
    text_renderers: dict[str, Callable[..., str]] = {
        ".qasm": circuits.to_qasm,
        ".txt": circuits.draw_text,
        ".svg": circuits.draw_svg,
    }
    suffixes = [".svg", ".pdf", ".png"] if diagnose else [*text_renderers, ".pdf", ".png"]
    if output:
        require_writable(output, *filter(None, [model_file, model_options.config]))
        if output.suffix.lower() not in suffixes:
            raise InputError(
                f"--output must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}; got {output}."
            )
    gate_count = circuits.count_gates(layer, target_backend or model.backend)
    diagnosis = qhar.diagnose(model, seed=model.settings.seed) if diagnose else None
    if output:
        with atomic_write(output) as temporary_path:
            if not diagnosis and (render_text := text_renderers.get(output.suffix.lower())):
                temporary_path.write_text(render_text(layer), encoding="utf-8")
            else:
                (diagnosis.figure() if diagnosis else circuits.draw_figure(layer)).savefig(
                    temporary_path, dpi=150
                )
        print_message(f"Saved {output}.")
    if as_json:
        print_result(format_json(asdict(gate_count) | (diagnosis.to_dict() if diagnosis else {})))
    elif diagnosis:
        print_result(f"{gate_count}\n\n{diagnosis}")
    else:
        print_result(gate_count if output else f"{circuits.draw_text(layer)}\n\n{gate_count}")
