"""Tolerant parsing of hand-written and spreadsheet CSV: header detection, paths and times.

The readers of manifests (one row per clip) and of the annotation tools BORIS and ELAN share it.
"""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from qhar.data.paths import check_file_size
from qhar.errors import InputError

MAX_ANNOTATION_BYTES = 100_000_000
TABLE_SUFFIXES = (".csv", ".tsv")
MISSING_VALUES = frozenset({"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "none", "null"})

_SENTINEL_ROW = "end of file"
_MAX_HEADER_ROW = 200
_MAX_REPORTED_ERRORS = 20
_TIME_PATTERN = re.compile(
    r"(?:(?:([0-9]+):)?([0-9]+):)?((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?) ?(?:s|sec)?"
)
# Thousands separators that cannot be decimal separators: 1,250.75 or 1.250,75 or 1 250
_THOUSANDS_PATTERN = re.compile(
    r"[0-9]{1,3}(?:([,.])[0-9]{3}(?!\1)[,.][0-9]+|([ '’])[0-9]{3}(?:[,.][0-9]+)?)"
)


class Table(NamedTuple):
    """A parsed CSV file, with whitespace stripped from every cell.

    Attributes:
        delimiter: The detected cell separator.
        preamble: The rows above the header.
        header: The header's cells.
        rows: The data rows by 1-based row number, without blank rows, comments and repeated headers.
    """

    delimiter: str
    preamble: list[list[str]]
    header: list[str]
    rows: dict[int, list[str]]

    def select_cells(self, cells: list[str], columns: dict[str, int]) -> dict[str, str]:
        """Validate one row's `cells`, and return them by name. `columns` maps each name to its index."""
        if any(cells[len(self.header) :]):
            raise InputError(
                f"it has more cells than the header; quote values that contain {self.delimiter!r}"
            )
        row = {name: cells[index] if index < len(cells) else "" for name, index in columns.items()}
        for name, cell in row.items():
            if "\n" in cell:
                raise InputError(f"the {name} spans several lines; is a quote open?")
            if re.search(r"[\x00-\x1f\x7f-\x9f]", cell):
                raise InputError(f"the {name} {cell!r} contains a control character")
        return row


def read_table(
    file: Path, aliases: Mapping[str, tuple[str, ...]], is_header: Callable[[set[str]], bool]
) -> Table | None:
    """Parse a UTF-8 CSV file, detecting its delimiter and its header row.

    Args:
        file: The file to read.
        aliases: The accepted normalised headings of each column.
        is_header: Whether a row that names this set of columns can be the header. Of the rows that can,
            the first that names the most columns is chosen.

    Returns:
        The table, or None if no row can be the header.
    """

    def count_columns(cells: list[str]) -> int:
        headings = set(map(normalize_heading, cells))
        columns = {column for column, names in aliases.items() if headings.intersection(names)}
        return len(columns) if is_header(columns) else 0

    check_file_size(file, MAX_ANNOTATION_BYTES)
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{file} is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".') from None
    head = "\n".join(text.split("\n", _MAX_HEADER_ROW)[:_MAX_HEADER_ROW])
    candidates = [
        (count_columns(cells), row_number, delimiter)
        for delimiter in ",;\t|"
        for row_number, cells in _iter_rows(file, head, delimiter)
    ]
    column_count, header_number, delimiter = max(
        candidates, key=lambda candidate: (candidate[0], -candidate[1]), default=(0, 0, "")
    )
    if not column_count:
        return None
    # The csv module silently reads every row after an unclosed quote into one cell, the sentinel included.
    *rows, (last_number, last_cells) = _iter_rows(file, f"{text}\n{_SENTINEL_ROW}", delimiter)
    if last_cells != [_SENTINEL_ROW]:
        raise InputError(f"{file}, row {last_number}: the row is unterminated; is a quote open?")
    *preamble, header = (cells for _, cells in rows[:header_number])
    data_rows = {
        row_number: cells
        for row_number, cells in rows[header_number:]
        if cells != header and _is_data_row(cells)
    }
    return Table(delimiter, preamble, header, data_rows)


def raise_row_errors(file: Path, errors: list[str]) -> None:
    """Raise one `InputError` that lists the first of `errors`, unless there are none."""
    if errors:
        omitted_count = len(errors) - _MAX_REPORTED_ERRORS
        remainder = [f"and {omitted_count} more rows"] if omitted_count > 0 else []
        raise InputError(
            "\n  ".join([f"{file} has invalid rows:", *errors[:_MAX_REPORTED_ERRORS], *remainder])
        )


def normalize_heading(heading: str) -> str:
    """Case-fold `heading` and strip punctuation and a unit of seconds: `Start time (s)` gives `starttime`."""
    text = unicodedata.normalize("NFKC", heading).casefold()
    return re.sub(r"[ _(\[]+(s|sec|secs|seconds)[)\]]?$|[\W_]", "", text)


def _is_data_row(cells: list[str]) -> bool:
    return any(cells[1:]) or (any(cells) and not cells[0].startswith("#"))


def _iter_rows(file: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's 1-based number and stripped cells. `file` is used only in error messages."""
    row_number = 0
    try:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for row_number, cells in enumerate(reader, start=1):
            yield row_number, [cell.strip("\0\ufeff\u200b").strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{file}, row {row_number + 1}, is not CSV ({error}); is a quote open?") from None


def resolve_path(cell: str, directory: Path) -> Path:
    """Resolve `cell` against `directory`, preferring a Unicode normalisation form that exists."""
    # Explorer's "Copy as path" adds quotes, and macOS stores accents as separate characters.
    raw_path = cell.strip('"').replace("\\", "/")
    variants = (raw_path, unicodedata.normalize("NFC", raw_path), unicodedata.normalize("NFD", raw_path))
    paths = [directory / os.path.expanduser(variant) for variant in dict.fromkeys(variants)]  # noqa: PTH111
    return next(filter(Path.exists, paths), paths[0])


def parse_seconds(name: str, cell: str, delimiter: str) -> float:
    """Parse `75.5`, `75,5`, `75.5 s`, `1:15.5` or `0:01:15.5`. `name` is the column, for error messages.

    `1,234` is ambiguous, and rejected, unless the table's `delimiter` is `;`, which implies decimal commas.
    """
    if delimiter != ";" and re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", cell):
        integer, decimal = cell.replace(",", ""), cell.replace(",", ".")
        raise InputError(f"the {name} {cell!r} is ambiguous; write {integer} or {decimal}")
    text = unicodedata.normalize("NFKC", cell).casefold().removeprefix("+")
    if grouped := _THOUSANDS_PATTERN.fullmatch(text):
        text = text.replace(grouped[1] or grouped[2], "")
    match = _TIME_PATTERN.fullmatch(text.replace(",", "."))
    if match is None:
        raise InputError(f"the {name} is {cell!r}, not a time in seconds such as 75.5 or 1:15.5")
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return 3600 * hours + 60 * minutes + seconds


def resolve_linked_file(raw_path: str, directory: Path) -> Path:
    """Resolve a linked path. It may be another computer's, so fall back to its name in `directory`."""
    path = resolve_path(raw_path, directory)
    return path if path.exists() else resolve_path(path.name, directory)


def describe_missing_file(path: Path) -> str:
    return f"there is no file {os.path.normpath(path.absolute())}"
