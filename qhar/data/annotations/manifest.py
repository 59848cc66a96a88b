"""The manifest reader: a CSV file with one row per clip, whose headings may be common synonyms.

A `Clip` is one sample: a video, a skeleton (a file of joint coordinates) or both, with an optional time range
in seconds; its subject is the person in it. `read_table` detects the delimiter and the header row, and
`normalize_heading` case-folds a heading and strips its punctuation. The result is a `Listing` of the `clips`
found, and of the reason for each `skipped` row.
"""

import difflib
import re
from dataclasses import replace
from pathlib import Path

from qhar.data.annotations.directories import make_clip
from qhar.data.annotations.tables import (
    MISSING_VALUES,
    describe_missing_file,
    normalize_heading,
    parse_seconds,
    raise_row_errors,
    read_table,
    resolve_path,
)
from qhar.data.arrays import MAX_FRAME_RATE
from qhar.data.clip import SPLIT_NAMES, Clip, Listing
from qhar.data.paths import require_existing_path
from qhar.errors import InputError

MANIFEST_NAME = "manifest.csv"

# The normalised headings of each column: its canonical name, then its synonyms.
_COLUMN_ALIASES = {
    "path": ("path", "filepath", "videopath", "file", "filename", "video", "clip"),
    "label": ("label", "class", "activity", "action", "category"),
    "subject": ("subject", "subjectid", "person", "personid", "participant", "participantid", "actor"),
    "split": ("split", "subset", "partition"),
    "start": ("start", "starttime", "begin"),
    "end": ("end", "endtime", "stop", "stoptime"),
    "skeleton": ("skeleton", "skeletonpath", "skeletonfile"),
    "fps": ("fps", "framerate", "framespersecond"),
}
# Headings that are ambiguous alone, and are accepted only with a column for the other end of the range.
_START_ALIASES = (
    "onset",
    "onsettime",
    "begintime",
    "timestart",
    "tstart",
    "t0",
    "in",
    "inpoint",
    "timein",
    "from",
)
_END_ALIASES = ("offset", "offsettime", "finish", "timeend", "tend", "t1", "out", "outpoint", "timeout", "to")
_DURATION_ALIASES = ("duration", "dur", "length")
_UNSUPPORTED_UNITS = r"(frames?|ms|msec|millis\w*|min|minutes)"


def read_manifest(path: Path, *, require_labels: bool = True) -> Listing:
    """Read the manifest `path`, or the `manifest.csv` in that directory.

    Rows whose files are missing go to `Listing.skipped`. With `require_labels=False`, labels may be absent.

    Raises:
        InputError: If the header is missing or ambiguous, or any row is invalid.
    """
    manifest = require_existing_path(path / MANIFEST_NAME) if path.is_dir() else path
    table = read_table(manifest, _COLUMN_ALIASES, lambda columns: "path" in columns or "skeleton" in columns)
    if table is None:
        raise InputError(
            f"{manifest} has no header row with a path column. The first row should be path,label; an export"
            " from BORIS needs its own header."
        )
    columns = _match_columns(manifest, table.header)
    if require_labels and "label" not in columns:
        headings = ", ".join(filter(None, table.header))
        raise InputError(f"{manifest} has no label column; its header has {headings}.")

    listing, errors = Listing(), []
    whole_file_rows: dict[tuple[Path, ...], int] = {}
    for row_number, cells in table.rows.items():
        try:
            row = table.select_cells(cells, columns)
            if require_labels and not row["label"]:
                raise InputError("the label is empty")
            clip = _parse_row(row, manifest.parent, table.delimiter)
            is_whole_file = clip.start is None and clip.end is None
            if (
                is_whole_file
                and (first_row := whole_file_rows.setdefault(clip.files, row_number)) != row_number
            ):
                raise InputError(
                    f"it repeats the file of row {first_row} with no times; name their columns start and end"
                )
        except InputError as error:
            errors.append(f"row {row_number}: {error}")
            continue
        if missing_files := [file for file in clip.files if not file.exists()]:
            listing.skipped[f"{manifest}, row {row_number}"] = describe_missing_file(missing_files[0])
        else:
            listing.clips.append(clip)
    raise_row_errors(manifest, errors)
    return listing


def _match_range_columns(headings: list[str], columns: dict[str, int]) -> dict[str, int]:
    """Return the indices of range columns that use ambiguous headings, such as onset and offset.

    `headings` are normalised, and `columns` has the indices that were already matched by name.
    """

    def find_index(names: tuple[str, ...]) -> int | None:
        return next((headings.index(name) for name in names if name in headings), None)

    start = columns.get("start", find_index(_START_ALIASES))
    end = columns.get("end", find_index(_END_ALIASES))
    duration = find_index(_DURATION_ALIASES)
    if start is None and duration is not None and "offset" in headings:
        start, end = headings.index("offset"), columns.get("end")
    if start is None:
        return {}
    if end is not None and not (duration is not None and "start" in columns and "end" not in columns):
        return {"start": start, "end": end}
    if duration is not None:
        return {"start": start, "duration": duration}
    return {"start": start} if headings[start].startswith("onset") else {}


def _match_columns(manifest: Path, header: list[str]) -> dict[str, int]:
    """Map each column name to its index in `header`. Reject repeated columns and probable misspellings."""
    headings = [normalize_heading(cell) for cell in header]
    columns = {}
    for column, names in _COLUMN_ALIASES.items():
        accepted = [column] if column in headings else names
        indices = [index for index, heading in enumerate(headings) if heading in accepted]
        if len(indices) > 1:
            conflicting = " and ".join(repr(header[index]) for index in indices)
            raise InputError(
                f"{manifest} has several {column} columns, {conflicting}. Name only one of them {column}."
            )
        if indices:
            columns[column] = indices[0]
    columns |= _match_range_columns(headings, columns)
    # An overlooked column would silently mix subjects, or train on whole files.
    present_columns = {*columns, "fps", "end" if "duration" in columns else ""}
    absent_columns = [column for column in _COLUMN_ALIASES if column not in present_columns]
    range_aliases = {
        "start": _START_ALIASES,
        "end": _END_ALIASES + (_DURATION_ALIASES if "start" in columns else ()),
    }
    for index, heading in enumerate(headings):
        suggestions = difflib.get_close_matches(heading, absent_columns, cutoff=0.82)
        suggestions += [
            column
            for column in absent_columns
            if re.match(rf"{column}(frame|ms|min|time|name|no|num)", heading)
        ]
        suggestions += [
            column
            for column, names in range_aliases.items()
            if column in absent_columns and re.fullmatch(f"({'|'.join(names)}){_UNSUPPORTED_UNITS}", heading)
        ]
        if suggestions and index not in columns.values():
            unit = ", in seconds" if suggestions[0] in ("start", "end") else ""
            raise InputError(
                f"{manifest} has the column {header[index]!r}. If that is the {suggestions[0]}, name it"
                f" {suggestions[0]}{unit}; if not, give it a more distinct name."
            )
    return columns


def _parse_row(row: dict[str, str], directory: Path, delimiter: str) -> Clip:
    """Build a clip from one `row` of cells by column name. Paths are relative to `directory`."""
    values = {name: cell for name, cell in row.items() if cell.casefold() not in MISSING_VALUES}
    path, skeleton = (
        resolve_path(values[name], directory) if name in values else None for name in ("path", "skeleton")
    )
    if path is None and skeleton is None:
        raise InputError("the path is empty")
    clip = Clip() if path is None else make_clip(path)
    if skeleton is not None:
        if clip.skeleton not in (None, skeleton):
            raise InputError("both the path and the skeleton are skeleton files")
        clip = replace(clip, skeleton=skeleton, skeleton_format=make_clip(skeleton).skeleton_format)

    split = values.get("split")
    if split is not None and split.casefold() not in SPLIT_NAMES:
        raise InputError(f"the split is {split!r}, not train, val or test")
    start, end, duration = (
        parse_seconds(name, values[name], delimiter) if name in values else None
        for name in ("start", "end", "duration")
    )
    if duration is not None:
        end = round((start or 0) + duration, 9)
    if end is not None and end <= (start or 0):
        raise InputError(f"the end, {end:g} s, is not after the start, {start or 0:g} s")
    return replace(
        clip,
        label=row.get("label") or None,
        subject=row.get("subject") or None,
        split=SPLIT_NAMES[split.casefold()] if split else None,
        start=start,
        end=end,
        fps=_parse_frame_rate(values["fps"]) if "fps" in values and clip.needs_frame_rate else None,
    )


def _parse_frame_rate(cell: str) -> float:
    """Parse `30`, `29,97`, `30 fps` or `30000/1001` as frames per second."""
    match = re.fullmatch(r"([0-9]+(?:[.,][0-9]+)?)(?:/([1-9][0-9]*))? ?(?:fps|hz)?", cell.casefold())
    rate = float(match[1].replace(",", ".")) / float(match[2] or 1) if match else 0
    if not 0 < rate <= MAX_FRAME_RATE:
        raise InputError(f"the fps is {cell!r}, not a frame rate in (0, {MAX_FRAME_RATE:,}]")
    return rate
