"""The output formats of `qhar predict`: tab-separated lines, tables, timeline figures and labelled videos.

A row maps the fields of one clip's `Answer`, or of one `Segment`, to their values, and also has a "path".
The suffix of an output path selects its format. The command imports this module only when it runs.
"""

from collections.abc import Sequence
from pathlib import Path

from qhar.cli.output import format_json, print_message, print_result
from qhar.data import Clip
from qhar.data.video.io import probe_video, read_frames, write_video
from qhar.data.video.spool import FrameSpool
from qhar.errors import InputError
from qhar.report.prediction_files import PredictionRow, save_rows

TABLE_SUFFIXES = (".json", ".csv")
HTML_SUFFIX = ".html"
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")
VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".webm", ".avi")
# In the order of writing: the fastest format first.
OUTPUT_SUFFIXES = (*TABLE_SUFFIXES, HTML_SUFFIX, *IMAGE_SUFFIXES, *VIDEO_SUFFIXES)


def validate_output_format(output: Path, clips: tuple[Clip, ...], *, has_window: bool) -> None:
    """Raise `InputError` if the format of `output` does not suit `clips`, empty for a live source."""
    if (suffix := output.suffix.lower()) not in OUTPUT_SUFFIXES:
        raise InputError(f"--output must end in one of {', '.join(OUTPUT_SUFFIXES)}; got {output}.")
    if suffix == HTML_SUFFIX and has_window:
        raise InputError(f"--output {output} shows whole clips. With --window, write an image or a video.")
    if suffix in IMAGE_SUFFIXES + VIDEO_SUFFIXES and (len(clips) > 1 or not has_window):
        raise InputError(
            f"--output {output} shows a timeline, and needs exactly one source and --window SECONDS."
        )
    if suffix in VIDEO_SUFFIXES and clips and clips[0].video is None:
        raise InputError(f"--output {output} needs a video to annotate, but {clips[0].name} is a skeleton.")


def format_prediction(row: PredictionRow) -> str:
    """Return the label and its probability, or "-" and the rejection reason, separated by a tab."""
    label = row["label"]
    return f"-\t{row['reason']}" if label is None else f"{label}\t{row['probabilities'][label]:.0%}"


def format_segment(row: PredictionRow) -> str:
    """Return the start, end, person (with `--per-person`) and prediction, separated by tabs."""
    columns = [f"{row['start']:.2f}", f"{row['end']:.2f}"]
    if "person" in row:
        columns.append(f"person {row['person']}" if row["person"] else "-")
    return "\t".join([*columns, format_prediction(row)])


def write_rows(
    rows: Sequence[PredictionRow], outputs: list[Path], as_json: bool, source: Clip | FrameSpool | None = None
) -> None:
    """Save `rows` to each of `outputs`, the fastest format first, so that an interruption loses the least.

    Args:
        rows: The predictions.
        outputs: The paths of tables, images or videos.
        as_json: Whether to print `rows` to stdout as JSON too.
        source: The recording, or a live source's spooled frames, to annotate for a video output.
    """
    if as_json:
        print_result(format_json(rows))
    for output in sorted(outputs, key=lambda path: OUTPUT_SUFFIXES.index(path.suffix.lower())):
        if output.suffix.lower() in TABLE_SUFFIXES:
            save_rows(output, rows)
        else:
            _save_visualization(output, rows, source)
        print_message(f"Saved {output}.")


def _save_visualization(
    output: Path, rows: Sequence[PredictionRow], source: Clip | FrameSpool | None
) -> None:
    """Save a timeline figure or a labelled video. A file's video is limited to 60 fps and 1,920 pixels."""
    from qhar.report.timeline import annotate_frames, save_timeline_figure

    if output.suffix.lower() in IMAGE_SUFFIXES:
        save_timeline_figure(output, rows, source.path.name if isinstance(source, Clip) else rows[0]["path"])
    elif isinstance(source, Clip):
        frame_rate = min(probe_video(source.path, source.fps).rate, 60)
        frames = read_frames(source, rate=frame_rate, max_side=1920)
        write_video(output, annotate_frames(frames, rows), frame_rate)
    elif source:
        write_video(output, annotate_frames(source, rows), source.rate)
