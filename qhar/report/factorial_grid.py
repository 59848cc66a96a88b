"""The report of `ablate(grid=...)`: a full factorial design, with each combination against the first.

A factor is a setting that is varied, and `row.settings` has each factor's level (value). A row is `supported`
if its accuracy differs significantly from the first row's after Holm's correction. `_to_sweep_point` returns
a row's levels, accuracy and confidence interval, for plotting.
"""

from typing import Any

from qhar.report.ablation import AblationReport
from qhar.report.page import CaptionedFigure, Page
from qhar.report.paired_comparison import STATISTICS_HEADER
from qhar.report.tables import Table, format_quantity
from qhar.results.paired_comparison import VariantRow, get_factor_title

MAX_SUBPLOTS = 36  # a grid that needs more has no figures


class GridReport(AblationReport):
    """A row for each combination of factor levels, and a column for each factor."""

    def build_summary(self) -> list[str]:
        model_line, *other_lines = super().build_summary()
        return [model_line.replace("Model:", "First row:", 1), *other_lines]

    def build_table(self) -> Table:
        factors = [get_factor_title(factor) for factor in self.rows[0].settings]
        rows = [
            [
                *map(str, row.settings.values()),
                *self._format_statistics(row),
                format_quantity(row.costs.parameters),
            ]
            for row in self.rows
        ]
        return Table("grid", [*factors, *STATISTICS_HEADER, "Parameters"], rows, len(factors))

    def build_page(self) -> Page:
        return self._assemble_page(
            title="Grid", table_title="Grid", skipped_title="Left out", notices=self.caveats
        )

    def build_figures(self) -> list[CaptionedFigure]:
        """Return a line plot and, for two or more factors, a heatmap. Further factors become subplots."""
        from qhar.report.sweep_figures import (
            get_levels,
            is_numeric,
            plot_accuracy_curves,
            plot_accuracy_heatmap,
        )

        points = [self._to_sweep_point(row, row.settings) for row in self.rows]
        levels = {factor: get_levels(points, factor) for factor in points[0].levels}
        # A numeric factor is the best x axis, and a constant one the worst.
        x_factor, *other_factors = sorted(
            levels, key=lambda factor: (len(levels[factor]) < 2, not is_numeric(levels[factor]))
        )
        second_factor, *subplot_factors = other_factors or [""]
        if (
            len({tuple(point.levels[factor] for factor in subplot_factors) for point in points})
            > MAX_SUBPLOTS
        ):
            return []
        scrollable, caption = bool(subplot_factors), "Top-1 accuracy, with its 95% interval."
        figures = [
            CaptionedFigure(
                "grid-lines", plot_accuracy_curves(points, x_factor, second_factor), caption, scrollable
            )
        ]
        if second_factor:
            heatmap = plot_accuracy_heatmap(points, x_factor, second_factor)
            figures.append(CaptionedFigure("grid-map", heatmap, scrollable=scrollable))
        return figures

    def _build_csv_row(self, row: VariantRow) -> dict[str, Any]:
        return {
            "name": row.name,
            **{get_factor_title(factor): level for factor, level in row.settings.items()},
        } | super()._build_csv_row(row)

    def _summarize_verdicts(self) -> list[str]:
        if len(self.rows) < 2:
            return []
        best = max(self.rows, key=lambda row: row.accuracy)
        return [
            f"Best: {best.name}, with {best.accuracy:.1%}. It was selected on these clips, so that score is"
            " optimistic.",
            "The data support a difference from the first row for"
            f" {sum(row.supported for row in self.rows)} of the other rows.",
        ]
