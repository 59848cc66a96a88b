"""The base class of every result, which delegates display and export to a `Report`."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qhar.files import PathLike
from qhar.report.base import Report
from qhar.report.tables import Table

if TYPE_CHECKING:
    import pandas as pd


class Result(ABC):
    """A result that prints as a table, in a terminal or a notebook."""

    @abstractmethod
    def build_report(self) -> Report:
        """Return the object that renders this result."""

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-compatible data, as `--json` prints it."""
        return self.build_report().to_dict()

    def to_frame(self) -> pd.DataFrame:
        """Return the main table as a data frame, unrounded."""
        return self.build_report().to_frame()

    def table(self) -> Table:
        """Return the main table, formatted, with the methods `text`, `markdown` and `latex`."""
        return self.build_report().build_table()

    def markdown(self) -> str:
        """Return the run's description, the main table and its notes as Markdown."""
        return self.build_report().to_markdown()

    def save(self, path: PathLike, *, notice: str | None = None) -> Path:
        """Write the HTML report, JSON, CSV and LaTeX tables, and figures.

        Args:
            path: The output directory; or a path that ends in .html or .json, for that file alone.
            notice: Text to show at the top of the report.

        Returns:
            The path of the report.

        Raises:
            InputError: If `path` is not writable.
        """
        return self.build_report().save(path, notice=notice)

    def __repr__(self) -> str:
        return self.build_report().to_text()

    def _repr_html_(self) -> str:
        return self.build_report().to_notebook_html()
