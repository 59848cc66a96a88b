"""The three modes of `qhar predict`: whole clips, sliding windows over files, and over a live source.

Each builds one row (a dict) for each clip or segment, prints it, and saves all rows to the `outputs` paths.
With `as_json`, stdout gets one JSON list at the end instead of a line for each row. `timeline_arguments` are
keyword arguments of `Recognizer.timeline`.

This module imports NumPy and torch, so the command imports it only when it runs.

A `Timeline` iterates over segments: time intervals with one prediction. A clip's answer has a `label`, or
None and the `reason` for its rejection; `best` is the top-1 label regardless.
"""

import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.live import Live
from typer import Exit

from qhar.cli.output import emit_warning, print_message, print_result
from qhar.cli.prediction_output import (
    HTML_SUFFIX,
    VIDEO_SUFFIXES,
    format_prediction,
    format_segment,
    write_rows,
)
from qhar.data import Clip, Dataset
from qhar.data.video.spool import FrameSpool
from qhar.errors import BadFilesError, InputError
from qhar.recognizer import Recognizer
from qhar.report.prediction_files import (
    PredictionRow,
    build_segment_row,
    format_evidence,
    save_explanation_page,
)

if TYPE_CHECKING:
    from qhar.timeline import Timeline

DEFAULT_ANSWER_FIELDS = ("label", "reason", "best", "probabilities")  # --explain adds the others


def classify_clips(
    model: Recognizer, dataset: Dataset, outputs: list[Path], *, as_json: bool, reject: bool, explain: bool
) -> None:
    """Predict one label for each clip. If `reject` is False, every clip gets its top-1 label."""
    # `describe` extracts features, and returns them with the usable clips.
    dataset, features = model.describe(dataset)
    answers, rows = model.trained_model.predict_answers(features), []
    answers = answers if reject else [replace(answer, label=answer.best, reason=None) for answer in answers]
    has_time_ranges = any(clip.start is not None or clip.end is not None for clip in dataset)
    for clip, answer in zip(dataset, answers, strict=True):
        time_range = {"start": clip.start, "end": clip.end} if has_time_ranges else {}
        fields = {
            name: value for name, value in vars(answer).items() if explain or name in DEFAULT_ANSWER_FIELDS
        }
        rows.append({"path": str(clip.path), **time_range, **fields})
        if not as_json:
            evidence = format_evidence(answer) if explain else []
            print_result("\n\t".join([f"{clip.name}\t{format_prediction(fields)}", *evidence]))
    write_rows(rows, [path for path in outputs if path.suffix.lower() != HTML_SUFFIX], as_json)
    for output in (path for path in outputs if path.suffix.lower() == HTML_SUFFIX):
        save_explanation_page(output, dataset.clips, answers, features, model.extraction_spec.vision.rate)
        print_message(f"Saved {output}.")


def segment_files(
    model: Recognizer,
    clips: tuple[Clip, ...],
    timeline_arguments: dict[str, Any],
    outputs: list[Path],
    *,
    as_json: bool,
    skip_bad: bool,
) -> None:
    """Label each of `clips` over time.

    Raises:
        BadFilesError: If a file is unreadable and `skip_bad` is False, or if all are unreadable.
    """
    read_errors: dict[str, str] = {}
    timelines, rows = [], []
    for clip in clips:  # open all of them first, so that one error names every unreadable file
        try:
            timelines.append(model.timeline(clip, **timeline_arguments))
        except BadFilesError as error:
            read_errors |= error.reasons
    if read_errors and not (skip_bad and timelines):
        raise BadFilesError(read_errors)
    for timeline in timelines:
        try:
            file_rows = _stream_rows(
                timeline,
                timeline_arguments,
                quiet=as_json,
                has_outputs=bool(outputs),
                print_path=len(clips) > 1,
            )
            rows += sorted(file_rows, key=itemgetter("start"))
        except BadFilesError as error:
            read_errors |= error.reasons
            if not skip_bad or len(read_errors) == len(clips):
                raise
    for name, reason in read_errors.items():
        emit_warning(f"Skipped {name}: {reason}")
    write_rows(rows, outputs, as_json, clips[0])


def segment_live_source(
    model: Recognizer, source: str, timeline_arguments: dict[str, Any], outputs: list[Path], *, as_json: bool
) -> None:
    """Label a camera or stream until it ends, fails or is interrupted.

    The first SIGINT stops reading, and the queued frames are still labelled; a second one aborts. For a video
    output, the frames are spooled to a temporary file beside it until their labels are known.
    """

    def handle_interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, previous_handler)
        timeline.stop()

    rows: list[PredictionRow] = []
    with ExitStack() as stack:
        spool = None
        if video_path := next((path for path in outputs if path.suffix.lower() in VIDEO_SUFFIXES), None):
            video_path.parent.mkdir(parents=True, exist_ok=True)
            spool = FrameSpool(
                stack.enter_context(tempfile.TemporaryFile(dir=video_path.parent)),
                model.extraction_spec.vision.rate,
            )
        timeline = model.timeline(source, on_frame=spool and spool.add_frame, **timeline_arguments)
        print_message(f"Labelling {timeline.name}. Press Ctrl-C to finish.")
        previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
        try:
            for row in _stream_rows(timeline, timeline_arguments, quiet=as_json, has_outputs=bool(outputs)):
                rows.append(row)
                if as_json:
                    print_message(format_segment(row))
        finally:
            signal.signal(signal.SIGINT, previous_handler)
            if rows:  # a live source cannot be read again, so save the partial results after an error too
                write_rows(sorted(rows, key=itemgetter("start")), outputs, as_json, spool)
    if not rows:
        raise InputError(f"No frames were received from {timeline.name}.")


def _stream_rows(
    timeline: Timeline,
    timeline_arguments: dict[str, Any],
    *,
    quiet: bool,
    has_outputs: bool,
    print_path: bool = False,
) -> Iterator[PredictionRow]:
    """Yield each segment's row when it ends, print it unless `quiet`, and show progress on a terminal.

    If stdout's pipe is closed, the command exits unless it `has_outputs` to save. In that case a file is
    processed to its end, and a live source is stopped.
    """

    def format_progress() -> str:
        total = f" of {timeline.duration:.0f}" if timeline.duration else ""
        return f"{timeline.progress:.0f}{total} s labelled"

    console, per_person = Console(stderr=True), timeline_arguments.get("per_person", False)
    progress = Live(
        get_renderable=format_progress, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    )
    with closing(timeline), progress if console.is_terminal else nullcontext():
        for segment in timeline:
            row = {"path": timeline.name} | build_segment_row(segment, per_person=per_person)
            if not quiet and not print_result(
                (f"{timeline.name}\t" if print_path else "") + format_segment(row)
            ):
                if not has_outputs:
                    raise Exit
                timeline.stop()
            yield row
