"""The report of `ablate` for named variants and one-factor sweeps: each variant against the full model.

A variant is a change to the full model, which is `rows[0]`, and a control is a variant that removes or
replaces one component. A factor is a swept setting, and `row.settings` has each factor's level (value).
`withhold` is the setting for the false rejection rate, and `row.withheld` is the fraction of predictions with
no label. A control is not `informative` if a trained map (a dense layer before the quantum circuit) can
absorb its effect.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from qhar.report.page import CaptionedFigure, Page
from qhar.report.paired_comparison import STATISTICS_HEADER, PairedComparisonReport
from qhar.report.tables import Table, format_quantity
from qhar.results.paired_comparison import SweepPoint, VariantRow, get_factor_title

CEILING_ACCURACY = 0.99
CEILING_EFFECT_CAVEAT = (
    "Ceiling effect: the reference makes next to no mistakes on these clips, so no variant can do measurably"
    " better, and a component that matters on harder data may seem to add nothing."
)
TRAINING_SIZE_FACTORS = ("train_share", "clips_per_class")


@dataclass(frozen=True)
class AblationReport(PairedComparisonReport[VariantRow]):
    """A row for each variant, and a plot for each swept factor.

    Attributes:
        model_caveats: Notes on how the full model's other stages limit what the controls can show.
        reference_levels: The full model's level of each swept factor.
    """

    model_caveats: Sequence[str]
    reference_levels: Mapping[str, Any]

    @property
    def caveats(self) -> list[str]:
        """`model_caveats`, and a warning if the reference accuracy is too high to be improved on."""
        return [
            *self.model_caveats,
            *([CEILING_EFFECT_CAVEAT] if self.rows[0].accuracy >= CEILING_ACCURACY else []),
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "variants": [self._serialize_row(row) for row in self.rows],
            "caveats": self.caveats,
            **super().to_dict(),
        }

    def build_table(self) -> Table:
        rows = [
            [row.name, *self._format_statistics(row), format_quantity(row.costs.parameters)]
            for row in self.rows
        ]
        return Table("ablation", ["Variant", *STATISTICS_HEADER, "Parameters"], rows)

    def build_notes(self) -> list[str]:
        return [
            *self._summarize_verdicts(),
            *self._build_rejection_notes(),
            *(f"{names}: left out: {reason}" for names, reason in self._group_skipped_models().items()),
            "",
            *self.caveats,
            self._format_statistics_note(),
        ]

    def build_page(self) -> Page:
        return self._assemble_page(
            title="Ablation",
            table_title="Variants",
            skipped_title="Left out",
            descriptions={row.name: row.description for row in self.rows[1:] if row.description},
            notices=self.caveats,
        )

    def build_figures(self) -> list[CaptionedFigure]:
        factors = dict.fromkeys(factor for row in self.rows for factor in row.settings)
        return [*super().build_figures(), *map(self._build_sweep_figure, factors)]

    def _serialize_row(self, row: VariantRow) -> dict[str, Any]:
        return super()._serialize_row(row) | {
            "description": row.description,
            "informative": row.informative,
            "changes": row.changes,
            "settings": row.settings,
            "training_clips_per_class": row.clips_per_class,
        }

    def _build_rejection_notes(self) -> list[str]:
        """Return each row's rejection rate if a variant changes `withhold`, which accuracy does not show."""
        if not any("withhold" in row.changes for row in self.rows):
            return []
        rates = "; ".join(f"{row.name} {row.withheld:.1%}" for row in self.rows)
        return [f"Accuracy uses the top-1 label, even where it is withheld. With no label: {rates}."]

    def _summarize_verdicts(self) -> list[str]:
        verdicts = super()._summarize_verdicts()
        if uninformative := [row.name for row in self.rows if not row.informative]:
            verdicts.append(f"Uninformative behind a trained map: {'; '.join(uninformative)}.")
        if "shuffled-labels" in self.evaluations:
            verdicts.append(
                f"Chance is about {self.evaluations[self.reference_name].outcome.chance_accuracy:.1%}."
            )
        return verdicts

    def _to_sweep_point(self, row: VariantRow, levels: Mapping[str, Any]) -> SweepPoint:
        """Return the accuracy of `row` at the factor `levels`, for plotting.

        Either of `TRAINING_SIZE_FACTORS` is replaced by the actual number of training clips per class.
        """
        plotted_levels = dict(
            ("clips_per_class", round(row.clips_per_class, 1))
            if factor in TRAINING_SIZE_FACTORS
            else (factor, level)
            for factor, level in levels.items()
        )
        return SweepPoint(plotted_levels, row.accuracy, row.accuracy_interval)

    def _build_sweep_figure(self, factor: str) -> CaptionedFigure:
        """Plot accuracy against `factor`, including the full model's level if the sweep lacks it."""
        from qhar.report.sweep_figures import plot_accuracy_curves

        points = [self._to_sweep_point(row, row.settings) for row in self.rows if factor in row.settings]
        reference = self._to_sweep_point(self.rows[0], {factor: self.reference_levels[factor]})
        [(x_factor, reference_level)] = reference.levels.items()
        if reference_level is not None and reference.levels not in (point.levels for point in points):
            points.insert(0, reference)
        return CaptionedFigure(
            f"sweep-{get_factor_title(factor)}",
            plot_accuracy_curves(points, x_factor, reference_accuracy=reference.accuracy),
            "Top-1 accuracy, with its 95% interval. The dashed line is the full model.",
        )
