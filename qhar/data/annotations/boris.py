"""The BORIS reader (Friard and Gamba, 2016): state events become time ranges of their videos.

An aggregated export has one STATE row per event, and a tabular export has START and STOP rows. Both give
times on the observation's clock, which runs through its videos in order and includes a time offset.

BORIS is a tool for annotating behaviour in video. An observation is one annotation session, in which each
player plays a list of videos. A state event has a duration, and a point event has none. The result is a
`Listing` of `clips` (labelled time ranges), and of the reason for each `skipped` video.
"""

import math
import warnings
from collections import defaultdict
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from qhar.data.annotations.directories import has_class_directories
from qhar.data.annotations.tables import (
    MISSING_VALUES,
    TABLE_SUFFIXES,
    Table,
    describe_missing_file,
    normalize_heading,
    parse_seconds,
    raise_row_errors,
    read_table,
    resolve_linked_file,
)
from qhar.data.clip import Clip, Listing
from qhar.data.paths import list_files
from qhar.data.video.io import probe_video
from qhar.errors import InputError, QharWarning

# The headings differ between the two exports, and between versions.
_COLUMN_ALIASES = {
    "observation": ("observationid",),
    "media": ("mediafilename", "mediafilepath", "mediafile"),
    "players": ("source",),
    "total": ("totallength",),
    "offset": ("timeoffset",),
    "subject": ("subject",),
    "behavior": ("behavior",),
    "status": ("status", "behaviortype"),
    "start": ("start", "time"),
    "stop": ("stop",),
}
_REQUIRED_COLUMNS = frozenset({"media", "behavior", "status", "start"})
_LENGTH_TOLERANCE_SECONDS = 1.0  # BORIS and FFmpeg may disagree on the length of an observation's videos


class _Event(NamedTuple):
    """A state event, with `start` and `stop` in seconds on the observation's clock."""

    row_number: int
    fields: dict[str, str]
    start: float
    stop: float


def is_boris(path: Path) -> bool:
    """Return whether `path` is a BORIS export, or a directory with one and no class directories."""
    if path.is_file():
        return read_table(path, _COLUMN_ALIASES, _REQUIRED_COLUMNS.issubset) is not None
    for file in list_files(path, TABLE_SUFFIXES):
        with suppress(InputError):  # an unrelated table may be malformed
            if is_boris(file):
                return not has_class_directories(path)
    return False


def read_boris(path: Path) -> Listing:
    """Read the export `path`, or every table in that directory. Missing videos go to `Listing.skipped`."""
    listing = Listing()
    for file in list_files(path, TABLE_SUFFIXES) or [path]:
        table = read_table(file, _COLUMN_ALIASES, _REQUIRED_COLUMNS.issubset)
        if table is None:
            raise InputError(
                f"{file} has no BORIS header row, with Behavior, a media file and times. Export it again, or"
                " move it to another directory if it is not an export."
            )
        observations = defaultdict(list)
        for event in _parse_events(file, table):
            observations[event.fields.get("observation")].append(event)
        for events in observations.values():
            _add_observation(
                listing, file, table, sorted(events, key=lambda event: (event.start, event.row_number))
            )
    return listing


def _get_preamble_values(table: Table, heading: str) -> list[str]:
    """Return the values of `heading` in the preamble that older tabular exports write above the header."""
    return [cells[1] for cells in table.preamble if len(cells) > 1 and normalize_heading(cells[0]) == heading]


def _parse_events(file: Path, table: Table) -> list[_Event]:
    """Return the state events of `table`, pairing START with STOP rows. Warn about point events."""
    headings = {normalize_heading(cell): index for index, cell in enumerate(table.header)}
    columns = {
        column: headings[name]
        for column, names in _COLUMN_ALIASES.items()
        for name in names[::-1]
        if name in headings
    }
    defaults = {"offset": next(iter(_get_preamble_values(table, "timeoffset")), "0")}
    events, errors, point_count = [], [], 0
    open_events: dict[tuple[str | None, ...], list[_Event]] = defaultdict(list)
    for row_number, cells in table.rows.items():
        try:
            row = defaults | table.select_cells(cells, columns)
            status, time = row["status"].upper(), _parse_event_time(row, "start", table)
            pending = open_events[row.get("observation"), row.get("subject"), row["behavior"]]
            if not row["behavior"]:
                raise InputError("the behavior is empty")
            if status == "POINT":
                point_count += 1
            elif status == "STATE" and "stop" in row:
                events.append(_Event(row_number, row, time, _parse_event_time(row, "stop", table)))
            elif status == "START":
                pending.append(_Event(row_number, row, time, time))
            elif status == "STOP" and pending:
                events.append(pending.pop(0)._replace(stop=time))
            else:
                message = f"the type is {row['status']!r}, not POINT, START, STOP, or STATE with a stop"
                raise InputError("STOP has no matching START" if status == "STOP" else message)
        except InputError as error:
            errors.append(f"row {row_number}: {error}")
    errors += [
        f"row {event.row_number}: START has no matching STOP"
        for pending in open_events.values()
        for event in pending
    ]
    errors += [
        f"row {event.row_number}: the start is before the start of its video"
        for event in events
        if event.start < 0
    ]
    errors += [
        f"row {event.row_number}: the stop is before the start"
        for event in events
        if event.stop < event.start
    ]
    raise_row_errors(file, errors)
    state_events = [event for event in events if event.stop > event.start]
    if point_count := point_count + len(events) - len(state_events):
        warnings.warn(
            f"Skipped {point_count} of the events in {file}: they are point events, not ranges.",
            QharWarning,
            stacklevel=7,
        )
    return state_events


def _parse_event_time(row: dict[str, str], name: str, table: Table) -> float:
    """Parse the column `name` as seconds, minus the time offset that BORIS adds to every event."""
    time, offset = (
        (-1 if cell.startswith("-") else 1) * parse_seconds(column, cell.removeprefix("-"), table.delimiter)
        for column, cell in ((name, row[name]), ("offset", row["offset"] or "0"))
    )
    return round(time - offset, 6)


def _add_observation(listing: Listing, file: Path, table: Table, events: list[_Event]) -> None:
    """Add a clip to `listing` for each of one observation's `events`, which are sorted by start time."""
    if live_events := [event for event in events if event.fields["media"].casefold() in MISSING_VALUES]:
        raise InputError(
            f"{file}, row {live_events[0].row_number}: it names no video, as in a live observation."
        )
    playlist = _get_playlist(table, events[0])
    names = playlist or dict.fromkeys(event.fields["media"] for event in events)
    videos = [resolve_linked_file(name, file.parent) for name in names]
    errors = {str(video): describe_missing_file(video) for video in videos if not video.exists()}
    durations = []
    for video in videos[:-1] if playlist else videos:
        try:
            durations.append(probe_video(video).duration)
        except InputError as error:
            errors.setdefault(str(video), str(error))
    listing.skipped |= errors
    if errors:
        return
    # Older aggregated exports leave out a video without events, though its length is in every later time.
    total_length = "" if playlist else events[0].fields.get("total")
    if (
        total_length
        and parse_seconds(f"total length in {file}", total_length, table.delimiter)
        > sum(durations) + _LENGTH_TOLERANCE_SECONDS
    ):
        raise InputError(
            f"{file} has an observation of {total_length} s, but its videos last {sum(durations):.1f} s,"
            " so its times cannot be mapped to videos. Export it from BORIS 8 or later, which lists them all."
        )

    video_offsets = dict(zip(videos, accumulate(durations, initial=0.0), strict=False))
    for event in events:
        video = resolve_linked_file(event.fields["media"], file.parent)
        start, end = (
            round(time - video_offsets.get(video, math.inf), 6) for time in (event.start, event.stop)
        )
        if start < -_LENGTH_TOLERANCE_SECONDS or end <= 0:
            raise InputError(f"{file}, row {event.row_number}: its time does not fall in {video.name}.")
        subject = event.fields.get("subject") or None
        listing.clips.append(
            Clip(
                video,
                label=event.fields["behavior"],
                subject=None if subject == "No focal subject" else subject,
                start=max(start, 0.0),
                end=end,
            )
        )


def _get_playlist(table: Table, event: _Event) -> list[str]:
    """Return the first player's videos, if listed as in `player #1:a.mp4;b.mp4|player #2:c.mp4`."""
    first_player = event.fields.get("players", "").partition("|")[0].partition("#1:")[2]
    return (
        [name.strip() for name in first_player.split(";")]
        if first_player
        else _get_preamble_values(table, "player1")
    )
