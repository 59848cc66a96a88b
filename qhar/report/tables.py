"""Number formatting, and tables as plain text, Markdown, LaTeX and CSV.

Labels and paths are user input, so each format escapes the characters that it would otherwise interpret.
"""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from unicodedata import category

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # At the start of a row, these would be parsed as options of the previous row's \\.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
        "–": "--",
    }
)


class Estimate(NamedTuple):
    """A formatted value and confidence interval.

    Attributes:
        value: Such as "50.0".
        interval: Such as "25.0 to 100.0", or empty.
    """

    value: str
    interval: str

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})" if self.interval else self.value


@dataclass(frozen=True)
class Table:
    """A table of formatted cells.

    Attributes:
        name: The stem of its file names in a saved report.
        header: The column titles.
        rows: The cells of each row.
        n_text_columns: The number of leading columns that are left-aligned. The others are right-aligned.
    """

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Estimate]]
    n_text_columns: int = 1

    @property
    def alignments(self) -> list[str]:
        """The alignment of each column: "left" or "right"."""
        return ["left" if index < self.n_text_columns else "right" for index in range(len(self.header))]

    def text(self) -> str:
        """Return the table as plain text, with columns padded for a monospaced font."""
        rows = self._escape_cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join(
                cell.ljust(width) if alignment == "left" else cell.rjust(width)
                for cell, width, alignment in zip(row, widths, self.alignments, strict=True)
            ).rstrip()
            for row in rows
        )

    def markdown(self) -> str:
        """Return the table as GitHub-flavoured Markdown."""
        header, *rows = ([escape_markdown(cell) for cell in row] for row in self._escape_cells())
        delimiters = ["---" if alignment == "left" else "--:" for alignment in self.alignments]
        return "\n".join(f"| {' | '.join(row)} |" for row in [header, delimiters, *rows])

    def latex(self) -> str:
        """Return the table as a LaTeX `tabular`, which needs the booktabs package."""
        header, *rows = (
            " & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\"
            for row in self._escape_cells()
        )
        begin = r"\begin{tabular}{" + "".join(alignment[0] for alignment in self.alignments) + "}"
        return "\n".join(
            [begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""]
        )

    def _escape_cells(self) -> list[list[str]]:
        """Return the header and then the rows, as strings with no control characters."""
        return [[escape_control_characters(cell) for cell in row] for row in [self.header, *self.rows]]


def escape_control_characters(value: object) -> str:
    """Return `str(value)` with backslash escapes for unprintable characters, other than Unicode spaces.

    This keeps a label from breaking a table row or a figure, or sending escape sequences to a terminal.
    """
    return "".join(
        character if character.isprintable() or category(character) == "Zs" else ascii(character)[1:-1]
        for character in str(value)
    )


def escape_markdown(text: str) -> str:
    """Backslash-escape the characters of `text` that Markdown would interpret."""
    return re.sub(r"([\\|<>*_`\[\]&$])", r"\\\1", text)


def format_csv(rows: Iterable[Mapping[str, Any]]) -> str:
    """Return `rows` as CSV text, with a column for every key of any row.

    To prevent formula injection, a string that a spreadsheet would evaluate is prefixed with an apostrophe.
    """

    def escape_formula(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    rows, buffer = list(rows), io.StringIO()
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in rows)]
    csv.writer(buffer).writerows(map(escape_formula, line) for line in lines)
    return buffer.getvalue()


def format_percent(
    value: float | None, interval: Sequence[float | None] = (), *, signed: bool = False
) -> Estimate:
    """Format the fraction `value` and its `interval` as percentages, with one decimal and no % sign."""
    bounds = [bound and 100 * bound for bound in interval]
    return format_number(value and 100 * value, bounds, format_spec="+z.1f" if signed else ".1f")


def format_number(
    value: float | None, interval: Sequence[float | None] = (), *, format_spec: str = ".2f"
) -> Estimate:
    """Format `value` and its `interval` with `format_spec` and a Unicode minus sign. None becomes a dash."""
    value_text, *bounds = (
        "–" if number is None else format(number, format_spec).replace("-", "−")
        for number in (value, *interval)
    )
    return Estimate(value_text, "" if value is None else " to ".join(bounds))


def format_quantity(value: float | None, unit: str = "") -> str:
    """Format `value` with three significant figures and an SI prefix, such as "1.76 k" or "3.1 ms"."""
    if value is None:
        return "–"
    value = float(f"{value:.3g}")
    prefixes = {1e9: "G", 1e6: "M", 1e3: "k", 1: "", 1e-3: "m", 1e-6: "µ"}
    scale = next((scale for scale in prefixes if value >= scale), 1)
    return f"{value / scale:g} {prefixes[scale]}{unit}".strip()
