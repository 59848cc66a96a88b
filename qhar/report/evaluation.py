"""The reports of `evaluate`: for one multi-class model, and for the binary models of a multi-label set.

A model may reject a clip, or withhold its label, with a reason such as "unknown activity". The metrics still
use its top-1 label. `outcome.sampling_units` are the groups that confidence intervals treat as independent:
subjects, recordings or clips. An `Estimate` is a formatted value and the text shown with it.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from qhar.circuits import QuantumLayer
from qhar.data import Label
from qhar.report import evaluation_sections as sections
from qhar.report.base import CsvRows, Report
from qhar.report.metric_tables import (
    build_class_csv_row,
    build_class_table,
    build_metric_table,
    format_metric,
    serialize_class_metrics,
    serialize_scores,
)
from qhar.report.page import Page, Section
from qhar.report.run_metadata import build_provenance_sections
from qhar.report.tables import Estimate, Table, format_percent, format_quantity
from qhar.results.metric_scores import ClassMetrics
from qhar.results.outcome import Outcome


@dataclass(frozen=True)
class EvaluationReport(Report):
    """The report on one model. Reports on several models embed its sections and CSV rows.

    Attributes:
        outcome: The model's held-out predictions.
        circuit: The model's quantum layer, if it has one.
        unknown_classes: The test classes that a saved model was not trained on.
    """

    outcome: Outcome
    circuit: QuantumLayer | None
    unknown_classes: Sequence[Label] = ()

    def to_dict(self) -> dict[str, Any]:
        outcome = self.outcome
        return {
            "accuracy": outcome.accuracy,
            "interval": list(outcome.accuracy_interval),
            "intervals_over": outcome.sampling_units.kind,
            "accuracy_by_seed": [
                float(outcome.is_correct[outcome.seeds == seed].mean()) for seed in self.metadata.seeds
            ],
            "withheld": outcome.withheld,
            "withheld_for": outcome.withheld_by_reason,
            "accuracy_when_answered": outcome.accuracy_when_answered,
            **({"untaught": self._summarize_unknown_classes()} if self.unknown_classes else {}),
            "calibration_error": outcome.calibration.error,
            **asdict(outcome.costs),
            **asdict(self.metadata),
            "metrics": serialize_scores(outcome.get_scores()),
            "per_class": [serialize_class_metrics(metrics) for metrics in outcome.get_class_metrics()],
            "confusion_matrix": outcome.confusion_matrix.tolist(),
        }

    def build_table(self) -> Table:
        return build_metric_table(self.outcome.get_scores())

    def build_notes(self) -> list[str]:
        costs = self.outcome.costs
        training = f"{format_quantity(costs.train_seconds, 's')} to train and " if costs.train_seconds else ""
        return [
            *self._build_rejection_notes(),
            sections.format_interval_note(self.outcome),
            f"{costs.parameters:,} parameters; {training}{format_quantity(costs.inference_seconds, 's')} to"
            " label a clip, excluding feature extraction.",
        ]

    def build_csv_tables(self) -> dict[str, CsvRows]:
        classes = self.metadata.classes
        return {
            "classes": self.build_class_rows(),
            "confusion": [
                {"label": label}
                | {f"predicted {predicted}": count for predicted, count in zip(classes, counts, strict=True)}
                for label, counts in zip(classes, self.outcome.confusion_matrix.tolist(), strict=True)
            ],
            "predictions": self.build_prediction_rows(),
        }

    def build_page(self) -> Page:
        return Page("Evaluation", self.subtitle, self.build_key_metrics(), self.build_sections())

    def build_key_metrics(self) -> dict[str, Estimate]:
        """Return the values that are highlighted at the top of the page, by title."""
        costs, scores = self.outcome.costs, self.outcome.get_scores()
        return {
            "Top-1 accuracy, %": format_metric(scores, "accuracy"),
            "F1, %": format_metric(scores, "f1"),
            "ROC AUC, %": format_metric(scores, "roc_auc"),
            "No label, %": format_percent(self.outcome.withheld),
            "Parameters": Estimate(
                format_quantity(costs.parameters),
                f"{format_quantity(costs.flops, 'FLOPs')} per clip" if costs.flops else "",
            ),
            "Training time": Estimate(
                format_quantity(costs.train_seconds, "s"),
                f"{format_quantity(costs.inference_seconds, 's')} to label a clip",
            ),
        }

    def build_sections(self, model_name: str | None = None) -> list[Section]:
        """Return the body of the page. Give `model_name` in a report on several models."""
        return [
            sections.build_metrics_section(self.outcome, model_name),
            Section("Labels withheld", self._build_rejection_notes()),
            sections.build_classes_section(self.outcome),
            *sections.build_error_sections(self.outcome, self.metadata.settings["rate"]),
            *sections.build_training_sections(self.outcome),
            *sections.build_circuit_sections(self.circuit),
            *build_provenance_sections(self.metadata),
        ]

    def build_class_rows(self) -> CsvRows:
        """Return the rows of classes.csv: one for each class, and then the average."""
        average = ClassMetrics("(average)", self.outcome.n_clips, self.outcome.get_scores())
        return [build_class_csv_row(metrics) for metrics in [*self.outcome.get_class_metrics(), average]]

    def build_prediction_rows(self) -> CsvRows:
        """Return the rows of predictions.csv: one for each test clip and seed."""
        outcome, classes = self.outcome, self.metadata.classes
        return [
            {"path": clip.name, "subject": clip.subject, "seed": seed, "label": clip.label}
            | {"predicted": classes[class_index], "reason": reason}
            | {f"p({label})": probability for label, probability in zip(classes, probabilities, strict=True)}
            for clip, seed, class_index, reason, probabilities in zip(
                (outcome.data[index] for index in outcome.clip_indices),
                outcome.seeds.tolist(),
                outcome.y_pred,
                outcome.reasons,
                outcome.probabilities.tolist(),
                strict=True,
            )
        ]

    def _summarize_unknown_classes(self) -> dict[str, Any]:
        """Return `unknown_classes`, their number of predictions and their rejection rate."""
        outcome = self.outcome
        is_unknown = np.array([outcome.classes[index] in self.unknown_classes for index in outcome.y_true])
        return {
            "classes": list(self.unknown_classes),
            "clips": int(is_unknown.sum()),
            "withheld": float(1 - outcome.is_accepted[is_unknown].mean()),
        }

    def _build_rejection_notes(self) -> list[str]:
        outcome, accuracy = self.outcome, self.outcome.accuracy_when_answered
        reasons = ", ".join(f"{reason} {rate:.1%}" for reason, rate in outcome.withheld_by_reason.items())
        accuracy_clause = "" if accuracy is None else f"; {accuracy:.1%} of the others are correct"
        notes = [
            f"{outcome.withheld:.1%} of the test clips got no label ({reasons}){accuracy_clause}. The metrics"
            " use every clip's top-1 label."
            if reasons
            else "Every test clip got a label."
        ]
        if self.unknown_classes:
            unknown = self._summarize_unknown_classes()
            notes.append(
                f"The model was not trained on {', '.join(map(str, self.unknown_classes))}. Those"
                f" {unknown['clips']:,} clips count as errors, and {unknown['withheld']:.1%} of them"
                " correctly got no label."
            )
        return notes


@dataclass(frozen=True)
class TargetReport(Report):
    """The report on a multi-label data set, which has a binary model for each target.

    Attributes:
        targets: The metrics of each target, from its own model.
        accuracy: The mean of the binary accuracies.
        mean_average_precision: The mAP over the targets that have a test clip, or None.
    """

    targets: Sequence[ClassMetrics]
    accuracy: float
    mean_average_precision: float | None

    def to_dict(self) -> dict[str, Any]:
        return {
            "mean_average_precision": self.mean_average_precision,
            "accuracy": self.accuracy,
            **asdict(self.metadata),
            "targets": [serialize_class_metrics(target) for target in self.targets],
        }

    def build_table(self) -> Table:
        return build_class_table(self.targets, ["average_precision", "roc_auc", "precision", "recall"])

    def build_notes(self) -> list[str]:
        return [f"Mean average precision: {format_percent(self.mean_average_precision)}%."]

    def build_csv_tables(self) -> dict[str, CsvRows]:
        return {"classes": [build_class_csv_row(target) for target in self.targets]}

    def build_page(self) -> Page:
        text = "A clip can have several labels, so each target has its own binary model. Values are in %."
        return Page(
            "Evaluation",
            self.subtitle,
            key_metrics={"Mean average precision, %": format_percent(self.mean_average_precision)},
            sections=[
                Section("Targets", [text], tables=[self.build_table()]),
                *build_provenance_sections(self.metadata),
            ],
        )
