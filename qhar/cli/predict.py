"""`qhar predict`: validate the options, load the model, and choose whole-clip, file or live inference.

`timeline_arguments` are the sliding-window options, and are empty without `--window`. A manifest is a CSV
file that lists clips. A dry run counts the circuits that a quantum device would run, and sends nothing.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qhar.cli.options import (
    DryRunOption,
    FpsOption,
    JsonOption,
    RuntimeOptions,
    SkipBadOption,
    WindowOptions,
    print_assumed_frame_rate,
)
from qhar.cli.output import print_run_plan
from qhar.cli.startup import preload_recognizer
from qhar.errors import InputError


def predict_labels(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A file from `qhar train`.")],
    sources: Annotated[
        list[str],
        Argument(
            metavar="CLIP...",
            help="Videos, skeletons, directories or manifests; with --window, also a camera index or URL.",
        ),
    ],
    window_options: WindowOptions,
    runtime_options: RuntimeOptions,
    outputs: Annotated[
        list[Path] | None,
        Option(
            "-o",
            "--output",
            help="A .json, .csv or .html file; with --window, an image or video. May be repeated.",
        ),
    ] = None,
    reject: Annotated[
        bool, Option(help="Give no label to input that is unlike the training clips (open-set rejection).")
    ] = True,
    explain: Annotated[
        bool, Option("--explain", help="Add the number of people and the nearest training clips.")
    ] = False,
    fps: FpsOption = None,
    skip_bad: SkipBadOption = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Label clips, or label a long video or a camera over time."""
    preload_recognizer()
    from qhar.cli import inference, prediction_output
    from qhar.data import as_clips
    from qhar.data.video.streams import redact_source_name
    from qhar.files import require_writable

    outputs, timeline_arguments = outputs or [], window_options.get_timeline_arguments(dry_run=dry_run)
    # `redact_source_name` names a camera or URL without its credentials, and is None for a file.
    live_name = next(filter(None, map(redact_source_name, sources)), None)
    # MODEL is a URL here. The message omits it, since it may contain a password.
    if len(model_file.parts) > 1 and model_file.parts[0].endswith(":"):
        raise InputError("MODEL must be a model file; give the stream URL after it.")
    if live_name and (len(sources) > 1 or not timeline_arguments):
        raise InputError(f"{live_name} is live: it must be the only source, and needs --window SECONDS.")
    model = runtime_options.load_recognizer(model_file)
    clips = (
        ()
        if live_name
        else model.trained_model.to_dataset(as_clips(sources, fps=fps, skip_bad=skip_bad)).clips
    )
    input_paths = [] if live_name else [*sources, *(str(file) for clip in clips for file in clip.files)]
    for output in outputs:
        prediction_output.validate_output_format(output, clips, has_window=bool(timeline_arguments))
        require_writable(output, model_file, *input_paths)

    if explain and timeline_arguments:
        raise InputError(
            "--explain cannot be combined with --window. To explain an interval, give its start and end in a"
            " manifest."
        )
    if timeline_arguments:
        timeline_arguments["reject"] = reject
        print_assumed_frame_rate(clips)
    if dry_run:
        print_run_plan(model.dry_run(list(clips)), as_json)
    elif live_name:
        inference.segment_live_source(model, sources[0], timeline_arguments, outputs, as_json=as_json)
    elif timeline_arguments:
        inference.segment_files(model, clips, timeline_arguments, outputs, as_json=as_json, skip_bad=skip_bad)
    else:
        dataset = model.trained_model.to_dataset(clips, skip_bad=skip_bad)
        inference.classify_clips(model, dataset, outputs, as_json=as_json, reject=reject, explain=explain)
