"""The report of `compare`: each baseline method against QI-CNN, with its costs.

QI-CNN is this package's classifier: a quantum circuit followed by a dense head. It is the first row. The base
class formats each row's accuracy, paired difference and Holm-adjusted p-value, and the verdicts: sentences
that name the methods that are significantly better or worse.
"""

from typing import Any

from qhar.report.page import Page
from qhar.report.paired_comparison import STATISTICS_HEADER, PairedComparisonReport
from qhar.report.tables import Table, format_quantity
from qhar.results.paired_comparison import PairedComparisonRow


class ComparisonReport(PairedComparisonReport[PairedComparisonRow]):
    """A row for each method, with its accuracy, paired difference, run times and size."""

    def to_dict(self) -> dict[str, Any]:
        return {"methods": [self._serialize_row(row) for row in self.rows], **super().to_dict()}

    def build_table(self) -> Table:
        rows = [
            [
                row.name,
                *self._format_statistics(row),
                format_quantity(row.costs.train_seconds, "s"),
                format_quantity(row.costs.inference_seconds, "s"),
                format_quantity(row.costs.parameters),
                format_quantity(row.costs.bytes, "B"),
            ]
            for row in self.rows
        ]
        return Table(
            "comparison", ["Method", *STATISTICS_HEADER, "Training", "Per clip", "Parameters", "Size"], rows
        )

    def build_notes(self) -> list[str]:
        return [
            *self._summarize_verdicts(),
            *(f"{names}: cannot run: {reason}" for names, reason in self._group_skipped_models().items()),
            "",
            self._format_statistics_note(),
        ]

    def build_page(self) -> Page:
        return self._assemble_page(title="Comparison", table_title="Methods", skipped_title="Could not run")

    def _serialize_row(self, row: PairedComparisonRow) -> dict[str, Any]:
        return super()._serialize_row(row) | {
            "options": self.evaluations[row.name].metadata.settings["options"]
        }

    def _format_statistics_note(self) -> str:
        return (
            f"{super()._format_statistics_note()} Times are medians on one thread, excluding feature"
            " extraction."
        )
