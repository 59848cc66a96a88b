"""The base class of the `ablate` and `compare` reports, which test each model against a reference model.

A row's `difference` is its accuracy minus the reference's, with the interval and p-value of a paired t test.
`p_holm` is that p-value after Holm's correction, and the row is `supported` if it is below 0.05. `withheld`
is the fraction of predictions with no label. Sampling units are the groups that the test treats as
independent: subjects, recordings or clips.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from qhar.report.base import CsvRows, Report
from qhar.report.evaluation import EvaluationReport
from qhar.report.evaluation_sections import format_interval_note
from qhar.report.page import CaptionedFigure, Page, Section
from qhar.report.tables import Estimate, format_number, format_percent
from qhar.results.paired_comparison import PairedComparisonRow
from qhar.results.statistics import SIGNIFICANCE_LEVEL

STATISTICS_HEADER = ["Top-1, %", "Difference, points", "p (Holm)"]


@dataclass(frozen=True)
class PairedComparisonReport[RowT: PairedComparisonRow](Report):
    """A report with a row for each model, a forest plot, and the full evaluation of the reference model.

    Attributes:
        metadata: The protocol, data and settings of the reference model's run.
        rows: Each model's accuracy and paired difference. The first is the reference.
        evaluations: Each model's own report, by row name.
        skipped_models: The reason why each model that has no row did not run, by name.
    """

    rows: Sequence[RowT]
    evaluations: Mapping[str, EvaluationReport]
    skipped_models: Mapping[str, str]

    @property
    def reference_name(self) -> str:
        return self.rows[0].name

    def to_dict(self) -> dict[str, Any]:
        """Return the entries of result.json that apply to all rows. A subclass adds the rows."""
        return {
            "left_out": dict(self.skipped_models),
            "intervals_over": self.evaluations[self.reference_name].outcome.sampling_units.kind,
            **asdict(self.metadata),
        }

    def build_csv_tables(self) -> dict[str, CsvRows]:
        reports = self.evaluations.items()
        return {
            self.build_table().name: [self._build_csv_row(row) for row in self.rows],
            "classes": [
                {"name": name, **row} for name, report in reports for row in report.build_class_rows()
            ],
            "predictions": [
                {"name": name, **row} for name, report in reports for row in report.build_prediction_rows()
            ],
        }

    def build_figures(self) -> list[CaptionedFigure]:
        if len(self.rows) < 2:
            return []
        from qhar.report.figures import plot_forest

        caption = (
            f"Difference in top-1 accuracy from {self.reference_name}, with its 95% interval. A filled marker"
            " is a difference that is significant after Holm's correction."
        )
        return [CaptionedFigure("forest", plot_forest(self.rows[1:], self.reference_name), caption)]

    def _assemble_page(
        self,
        *,
        title: str,
        table_title: str,
        skipped_title: str,
        descriptions: Mapping[str, str] | None = None,
        notices: Sequence[str] = (),
    ) -> Page:
        """Return a page with the main table, the skipped models and the reference model's evaluation.

        Args:
            title: The title of the page.
            table_title: The title of the section with the main table.
            skipped_title: The title of the section that lists `skipped_models`.
            descriptions: A description of each row, by name, to show below the main table.
            notices: Warnings to show at the top.
        """
        reference = self.evaluations[self.reference_name]
        sections = [
            Section(
                table_title,
                [*self._summarize_verdicts(), self._format_statistics_note()],
                self.build_figures(),
                [self.build_table()],
                definitions=descriptions or {},
            ),
            *(
                [Section(skipped_title, definitions=self._group_skipped_models())]
                if self.skipped_models
                else []
            ),
            *reference.build_sections(self.reference_name),
        ]
        return Page(title, self.subtitle, reference.build_key_metrics(), sections, notices)

    def _serialize_row(self, row: RowT) -> dict[str, Any]:
        return {
            "name": row.name,
            "accuracy": row.accuracy,
            "accuracy_interval": list(row.accuracy_interval),
            "withheld": row.withheld,
            "difference": row.difference.mean,
            "interval": list(row.difference.interval),
            "p_value": row.difference.p_value,
            "p_holm": row.p_holm,
            "supported": row.supported,
            "verdict": self._format_verdict(row),
            **asdict(row.costs),
        }

    def _build_csv_row(self, row: RowT) -> dict[str, Any]:
        """Return the scalar values of `row`, and a column for each interval bound."""
        values = {
            key: value
            for key, value in self._serialize_row(row).items()
            if not isinstance(value, list | dict)
        }
        values["accuracy_low"], values["accuracy_high"] = row.accuracy_interval
        values["difference_low"], values["difference_high"] = row.difference.interval
        return values

    def _format_statistics(self, row: RowT) -> list[str | Estimate]:
        """Return the cells of `row` for the columns of `STATISTICS_HEADER`."""
        accuracy = format_percent(row.accuracy, row.accuracy_interval)
        if row.name == self.reference_name:
            return [accuracy, "", ""]
        return [
            accuracy,
            format_percent(row.difference.mean, row.difference.interval, signed=True),
            "<0.001" if row.p_holm < 0.001 else format_number(row.p_holm, format_spec=".3f"),
        ]

    def _format_verdict(self, row: RowT) -> str:
        """Return a sentence on the significance of the difference between `row` and the reference."""
        if row.name == self.reference_name:
            return "The reference."
        difference, correction = row.difference, f"allowing for {self._format_comparison_count()}"
        direction = "above" if difference.mean > 0 else "below"
        effect = f"{100 * abs(difference.mean):.1f} points {direction} {self.reference_name}"
        if row.supported:
            return f"It scores {effect}, and the data support that difference, {correction}."
        if difference.p_value < SIGNIFICANCE_LEVEL:
            return f"It scores {effect}, but the data do not support a difference, {correction}."
        low, high = (format_percent(bound, signed=True) for bound in difference.interval)
        return f"The data do not support a difference; it may be anywhere from {low} to {high} points."

    def _summarize_verdicts(self) -> list[str]:
        """Return a sentence each for the better, the worse and the non-significant rows, if there are any."""
        reference, *others = self.rows
        groups = {
            "Better than": [row.name for row in others if row.supported and row.difference.mean > 0],
            "Worse than": [row.name for row in others if row.supported and row.difference.mean < 0],
            "The data do not support a difference from": [row.name for row in others if not row.supported],
        }
        return [
            f"{verdict} {reference.name}: {'; '.join(names)}." for verdict, names in groups.items() if names
        ]

    def _format_statistics_note(self) -> str:
        return (
            f"{format_interval_note(self.evaluations[self.reference_name].outcome)} A difference is paired"
            " with the first row on the same folds, with seeds averaged first. Its interval is unadjusted;"
            f" its p-value has Holm's correction for {self._format_comparison_count()}."
        )

    def _format_comparison_count(self) -> str:
        return "1 comparison" if len(self.rows) == 2 else f"{len(self.rows) - 1} comparisons"

    def _group_skipped_models(self) -> dict[str, str]:
        """Return `skipped_models` with the names that share a reason joined into one key."""
        names_by_reason = defaultdict(list)
        for name, reason in self.skipped_models.items():
            names_by_reason[reason].append(name)
        return {"; ".join(names): reason for reason, names in names_by_reason.items()}
