"""The sections of an HTML report that describe one evaluated model.

A function that returns a list returns an empty one if the model has nothing to show in that section.

An `Outcome` holds the held-out predictions, one for each clip and seed. Its `tracks` are each clip's person
boxes, its `records` are the measurements of each fold and seed, and its `sampling_units` are the groups that
intervals treat as independent. A descriptor is a named block of features. A feature's fuzzy relevance is its
class separability, its profile is its vector of class means, and its cluster is the class it indicates.
"""

from pathlib import PurePath

import numpy as np

from qhar.circuits import QuantumLayer, draw_figure
from qhar.errors import InputError
from qhar.report.metric_tables import METRIC_TITLES, build_class_table, build_metric_table
from qhar.report.page import CaptionedFigure, ClipCard, Section
from qhar.report.tables import format_number
from qhar.results.outcome import Outcome

MAX_MISCLASSIFIED_CLIPS = 12


def format_interval_note(outcome: Outcome) -> str:
    """Return a sentence that names the sampling units of the confidence intervals."""
    kind, unit_ids = outcome.sampling_units
    caveat = "" if kind == "subjects" else ", so they do not account for variation between subjects"
    return f"Intervals are 95%, over {len(set(unit_ids)):,} test {kind}{caveat}."


def build_metrics_section(outcome: Outcome, model_name: str | None) -> Section:
    """Return the averaged and per-class metric tables. Give `model_name` in a report on several models."""
    paragraphs = [
        "Top-1 accuracy and log loss are means over clips, and the others over classes. One-against-rest"
        " accuracy counts true negatives too, so it is far above top-1; it is included because some papers"
        " report it as their accuracy. In the second table, all but log loss are in %.",
        f"This section and those below are about {model_name} alone."
        if model_name
        else format_interval_note(outcome),
    ]
    class_metrics = [name for name in METRIC_TITLES if name not in ("accuracy", "one_vs_rest_accuracy")]
    return Section(
        f"Metrics of {model_name}" if model_name else "Metrics",
        paragraphs,
        tables=[
            build_metric_table(outcome.get_scores()),
            build_class_table(outcome.get_class_metrics(), class_metrics),
        ],
    )


def build_classes_section(outcome: Outcome) -> Section:
    """Return the confusion matrix, the ROC curves and the reliability diagram."""
    from qhar.report.figures import plot_calibration, plot_confusion_matrix, plot_roc_curves

    classes, n_seeds = outcome.classes, len(set(outcome.seeds))
    seed_note = f"Counts are summed over {n_seeds} seeds. " if n_seeds > 1 else ""
    roc_auc = np.array([outcome.get_scores(label)["roc_auc"].value for label in classes], dtype=float)
    return Section(
        "Classes",
        figures=[
            CaptionedFigure(
                "confusion",
                plot_confusion_matrix(outcome.confusion_matrix, classes),
                f"Confusion matrix. {seed_note}The colour shows the fraction of the true class.",
                scrollable=len(classes) > 10,
            ),
            CaptionedFigure(
                "roc",
                plot_roc_curves(outcome.y_true, outcome.probabilities, classes, roc_auc),
                "One-vs-rest ROC curves, pooled over folds. The legend lists those with the lowest AUC.",
            ),
            CaptionedFigure(
                "calibration",
                plot_calibration(outcome.calibration),
                "Reliability diagram: ten confidence bins, with their counts. Below the dotted line, the"
                " model is overconfident. The expected calibration error is"
                f" {outcome.calibration.error:.3f}.",
            ),
        ],
    )


def build_error_sections(outcome: Outcome, frame_rate: float) -> list[Section]:
    """Return cards of the misclassified clips whose true class has the lowest probability.

    `frame_rate` is that of `outcome.tracks`, in frames per second.
    """
    from qhar.report.thumbnails import build_thumbnail_uri

    error_indices = np.flatnonzero(~outcome.is_correct)
    true_class_probabilities = outcome.probabilities[np.arange(len(outcome.clip_indices)), outcome.y_true]
    worst_by_clip: dict[int, int] = {}  # a clip has a prediction for each seed
    for index in error_indices[np.argsort(true_class_probabilities[error_indices], kind="stable")]:
        worst_by_clip.setdefault(outcome.clip_indices[index], index)
    cards = [
        ClipCard(
            name="/".join(PurePath(outcome.data[clip_index].name).parts[-2:]),
            image_uri=build_thumbnail_uri(outcome.data[clip_index], outcome.tracks[clip_index], frame_rate),
            prediction=str(outcome.classes[outcome.y_pred[index]]),
            details=f"Probability {outcome.probabilities[index].max():.0%};"
            f" the true class has {true_class_probabilities[index]:.0%}."
            + (f" The label was withheld: {reason}." if (reason := outcome.reasons[index]) else ""),
            true_label=str(outcome.data[clip_index].label),
        )
        for clip_index, index in list(worst_by_clip.items())[:MAX_MISCLASSIFIED_CLIPS]
    ]
    text = (
        f"{len(worst_by_clip)} of {outcome.n_clips:,} test clips were misclassified"
        f"{' with at least one seed' if len(set(outcome.seeds)) > 1 else ''}. Those with the lowest"
        f" probability of the true class come first."
        f"{' Boxes mark tracked people.' if any(outcome.tracks) else ''}"
    )
    return [Section("Worst mistakes", [text], cards=cards)] if cards else []


def build_training_sections(outcome: Outcome) -> list[Section]:
    """Return the training curves, fuzzy clusters and descriptor weights of the first fold and seed."""
    from qhar.report.figures import plot_descriptor_weights, plot_feature_clusters, plot_training_history

    record, figures = outcome.records[0], []
    if history := {name: values for name, values in record["history"].items() if values}:
        figures.append(
            CaptionedFigure(
                "training", plot_training_history(history), "Each training batch, and a moving average."
            )
        )
    if clusters := record.get("clusters"):
        figures += [
            CaptionedFigure(
                "clusters",
                plot_feature_clusters(clusters),
                "The most relevant features, positioned by class profile and coloured by fuzzy cluster."
                f" Silhouette {format_number(clusters['silhouette'])} (1 is best);"
                f" Davies-Bouldin {format_number(clusters['davies_bouldin'])} (0 is best).",
            ),
            CaptionedFigure(
                "weights",
                plot_descriptor_weights(record["descriptor_weights"]),
                "Each descriptor's mean fuzzy relevance, as a fraction of their sum.",
            ),
        ]
    paragraphs = ["From the model of the first fold and seed."] if len(outcome.records) > 1 else []
    return [Section("Training", paragraphs, figures)] if figures else []


def build_circuit_sections(layer: QuantumLayer | None) -> list[Section]:
    """Return the size and diagram of `layer`, which is None for a model with no circuit."""
    if layer is None:
        return []
    text = f"{layer.n_qubits} qubits, {layer.in_features:,} inputs (x) and {len(layer.weight):,} weights (w)."
    if layer.n_patches > 1:
        text += f" The inputs are cut into {layer.n_patches} patches, which share the weights."
    try:
        return [Section("Circuit", [text], [CaptionedFigure("circuit", draw_figure(layer), scrollable=True)])]
    except InputError:
        return [Section("Circuit", [f"{text} The circuit is too long to draw."])]
