"""The base class of experiment reports, and the saving of their files.

A subclass builds the content: JSON data, a main table with notes, CSV tables and a page. `Report` converts
that content to each output format, and `qhar.experiments` exposes those formats on its result objects.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qhar.files import PathLike, atomic_write
from qhar.report.page import CaptionedFigure, Page, render_notebook_html
from qhar.report.run_metadata import summarize_run
from qhar.report.tables import Table, escape_control_characters, escape_markdown, format_csv
from qhar.results.run_metadata import RunMetadata

if TYPE_CHECKING:
    import pandas as pd

type CsvRows = list[dict[str, Any]]  # each row maps column names to values


@dataclass(frozen=True)
class Report(ABC):
    """Renders one experiment result in every output format.

    Attributes:
        metadata: The protocol, data and settings of the run.
    """

    metadata: RunMetadata

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the content of result.json."""

    @abstractmethod
    def build_table(self) -> Table:
        """Return the main table."""

    @abstractmethod
    def build_notes(self) -> list[str]:
        """Return the lines that are printed below the main table."""

    @abstractmethod
    def build_csv_tables(self) -> dict[str, CsvRows]:
        """Return the rows of each CSV file, by file stem. The first is the main table, unrounded."""

    @abstractmethod
    def build_page(self) -> Page:
        """Return the content of report.html."""

    def build_figures(self) -> list[CaptionedFigure]:
        """Return the figures that a notebook shows with the main table."""
        return []

    def build_summary(self) -> list[str]:
        """Return the lines that are printed above the main table: the model, data and protocol."""
        return summarize_run(self.metadata)

    @property
    def subtitle(self) -> str:
        """The summary, as one paragraph."""
        return " ".join(self.build_summary())

    def to_text(self) -> str:
        """Return the summary, main table and notes as plain text."""
        blocks = [
            "\n".join(self.build_summary()),
            self.build_table().text(),
            "\n".join(map(escape_control_characters, self.build_notes())),
        ]
        return "\n\n".join(filter(None, blocks))

    def to_markdown(self) -> str:
        """Return the summary, main table and notes as Markdown."""
        notes = "\n".join(f"- {escape_markdown(note)}" for note in self.build_notes() if note)
        return "\n\n".join([escape_markdown(self.subtitle), self.build_table().markdown(), notes])

    def to_notebook_html(self) -> str:
        """Return the summary, main table, figures and notes as an HTML fragment."""
        return render_notebook_html(
            self.build_summary(), self.build_table(), self.build_notes(), self.build_figures()
        )

    def to_frame(self) -> pd.DataFrame:
        """Return the main table, unrounded and indexed by its first column."""
        import pandas as pd

        frame = pd.DataFrame(next(iter(self.build_csv_tables().values())))
        return frame.set_index(frame.columns[0])

    def save(self, path: PathLike, *, notice: str | None = None) -> Path:
        """Save the report.

        Args:
            path: A .json or .html file. Any other path is a directory, which gets report.html,
                result.json, `tables/` (CSV and LaTeX) and `figures/` (SVG and PDF).
            notice: A warning to show at the top of the HTML page.

        Returns:
            The path of the single file, or of report.html in the directory.
        """
        path = Path(path).expanduser()
        if path.suffix.lower() == ".json":
            write_files({path: self._encode_json()})
            return path
        page = self.build_page()
        page = replace(page, notices=[notice, *page.notices]) if notice else page
        if path.suffix.lower() == ".html":
            write_files({path: page.render_html().encode()})
            return path
        csv_files = {
            f"tables/{name}.csv": format_csv(rows).encode(errors="replace")
            for name, rows in self.build_csv_tables().items()
        }
        files = page.render_files() | csv_files | {"result.json": self._encode_json()}
        write_files({path / name: content for name, content in files.items()})
        return path / "report.html"

    def _encode_json(self) -> bytes:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False).encode()


def write_files(files: Mapping[Path, bytes]) -> None:
    """Write all of `files` before replacing any, so that a full disk cannot mix two runs' results."""
    with ExitStack() as stack:
        for path, content in files.items():
            stack.enter_context(atomic_write(path)).write_bytes(content)
