"""Convert metrics and their confidence intervals to display tables, JSON objects and CSV rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from qhar.report.tables import Estimate, Table, format_number, format_percent
from qhar.results.metric_scores import ClassMetrics, Score

METRIC_TITLES = {
    "accuracy": "Top-1 accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "specificity": "Specificity",
    "false_positive_rate": "False-positive rate",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "one_vs_rest_accuracy": "One-against-rest accuracy",
    "log_loss": "Log loss",
}


def format_metric(scores: Mapping[str, Score], metric: str) -> Estimate:
    """Format `scores[metric]` as a percentage, or as a plain number for the log loss."""
    formatter = format_number if metric == "log_loss" else format_percent
    return formatter(scores[metric].value, scores[metric].interval)


def build_metric_table(scores: Mapping[str, Score]) -> Table:
    """Return a table with a row for each metric."""
    rows = [
        [title + ("" if metric == "log_loss" else ", %"), *format_metric(scores, metric)]
        for metric, title in METRIC_TITLES.items()
    ]
    return Table("metrics", ["Metric", "Value", "95% interval"], rows)


def build_class_table(classes: Sequence[ClassMetrics], metrics: Sequence[str]) -> Table:
    """Return a table with a row for each of `classes` and a column for each of `metrics`."""
    rows: list[list[str | Estimate]] = [
        [str(row.label), str(row.clips), *(format_metric(row.scores, metric) for metric in metrics)]
        for row in classes
    ]
    return Table("classes", ["Class", "Clips", *(METRIC_TITLES[metric] for metric in metrics)], rows)


def serialize_scores(scores: Mapping[str, Score]) -> dict[str, Any]:
    """Return the "value" and "interval" of each metric, for result.json."""
    return {
        metric: {"value": score.value, "interval": list(score.interval)} for metric, score in scores.items()
    }


def serialize_class_metrics(metrics: ClassMetrics) -> dict[str, Any]:
    """Return one class's label, support and scores, for result.json."""
    return {"label": metrics.label, "clips": metrics.clips, **serialize_scores(metrics.scores)}


def build_class_csv_row(metrics: ClassMetrics) -> dict[str, Any]:
    """Return one class's CSV row, with the columns NAME, NAME_low and NAME_high for each metric."""
    row: dict[str, Any] = {"label": metrics.label, "clips": metrics.clips}
    for name, score in metrics.scores.items():
        row |= {name: score.value, f"{name}_low": score.interval[0], f"{name}_high": score.interval[1]}
    return row
