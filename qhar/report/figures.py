"""The matplotlib figures of evaluation reports and circuit diagnoses, and the style that all figures share.

Figures are created without pyplot and inside an `rc_context`, so the user's matplotlib state is unchanged.

A descriptor is a named block of features, such as HoG. Fuzzy clusters group features by the class that they
indicate. A comparison row is `supported` if its difference is significant after Holm's correction. A quantum
circuit's global cost measures all qubits jointly, and its local cost each qubit separately.
"""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from qhar.report.tables import escape_control_characters

if TYPE_CHECKING:  # these import scipy.stats, which would slow down plotting a timeline
    from qhar.metrics import Calibration
    from qhar.results.paired_comparison import PairedComparisonRow

DARK_GRAY, GRAY, LIGHT_GRAY, BLUE, ORANGE = "#22303c", "#66737f", "#d9dfe5", "#1f66a8", "#c8551b"
LINE_COLORS = [ORANGE, BLUE, "#2a8a68", "#8a57a8", "#b8900f", "#c2497d"]
WIDTH_INCHES = 4.7  # two figures fit side by side on a desktop, and one is still legible on a phone
MAX_LABEL_LENGTH = 28
MAX_ANNOTATED_CLASSES = 60  # a larger confusion matrix has no class names or counts
RC_PARAMS: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9.5,
    "font.family": "sans-serif",
    "svg.fonttype": "none",
    "svg.hashsalt": "qhar",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "grid.color": "#edf0f3",
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], DARK_GRAY),
    **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], "#aab4bd"),
}


def create_figure(width_inches: float, height_inches: float) -> tuple[Figure, Axes]:
    """Return a figure with constrained layout, and its single axes."""
    figure = Figure((width_inches, height_inches), layout="constrained")
    return figure, figure.subplots()


def truncate_label(label: object) -> str:
    """Escape `label` and elide its middle if it is too long, as long labels often differ only at one end."""
    text, half = escape_control_characters(label), MAX_LABEL_LENGTH // 2
    return text if len(text) <= MAX_LABEL_LENGTH else f"{text[:half]}…{text[1 - half :]}"


@rc_context(RC_PARAMS)
def plot_confusion_matrix(counts: np.ndarray, classes: Sequence[Any]) -> Figure:
    """Plot (classes, classes) `counts`, with true classes in rows: the diagonal blue, and errors orange."""
    n_classes, names = len(classes), [truncate_label(label) for label in classes]
    side_inches = float(np.clip(0.24 * n_classes + 0.07 * max(map(len, names)) + 0.6, WIDTH_INCHES, 14))
    figure, axes = create_figure(side_inches, side_inches - 0.2)
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    # The square root keeps rare errors visible.
    color_values = np.where(np.eye(n_classes, dtype=bool), fractions, -np.sqrt(fractions))
    colormap = LinearSegmentedColormap.from_list("", [ORANGE, "#f8fafb", BLUE])
    if n_classes > MAX_ANNOTATED_CLASSES:
        axes.imshow(color_values, cmap=colormap, vmin=-1, vmax=1, interpolation="none")
    else:
        edges = np.arange(n_classes + 1) - 0.5
        axes.pcolormesh(
            edges, edges, color_values, cmap=colormap, vmin=-1, vmax=1, edgecolor="white", linewidth=0.6
        )
        font_size = 9.5 if n_classes <= 12 else 8
        axes.set_xticks(
            range(n_classes), names, rotation=45, ha="right", rotation_mode="anchor", size=font_size
        )
        axes.set_yticks(range(n_classes), names, size=font_size)
        for row, column in np.argwhere(counts).tolist():
            color = "white" if abs(color_values[row, column]) > 0.65 else DARK_GRAY
            axes.text(
                column, row, str(counts[row, column]), ha="center", va="center", color=color, size=font_size
            )
    axes.set(xlabel="Predicted", ylabel="True", ylim=(n_classes - 0.5, -0.5))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return figure


@rc_context(RC_PARAMS)
def plot_roc_curves(
    y_true: np.ndarray, probabilities: np.ndarray, classes: Sequence[Any], roc_auc: np.ndarray
) -> Figure:
    """Plot one-vs-rest ROC curves. Those with the lowest AUC are coloured and listed in the legend.

    Args:
        y_true: (predictions,) indices into `classes`.
        probabilities: (predictions, classes).
        classes: The class labels.
        roc_auc: (classes,) the area under each curve. A class with NaN is not plotted.
    """
    from sklearn.metrics import roc_curve

    figure, axes = create_figure(WIDTH_INCHES, WIDTH_INCHES - 0.2)
    # Explicit legend entries, because matplotlib would omit a label that starts with an underscore.
    handles, labels = [], []
    for rank, index in enumerate(np.argsort(roc_auc)[: np.isfinite(roc_auc).sum()]):
        false_positive_rate, recall, _ = roc_curve(y_true == index, probabilities[:, index])
        if rank < len(LINE_COLORS):
            handles += axes.plot(
                false_positive_rate, recall, color=LINE_COLORS[rank], linewidth=1.5, zorder=9 - rank
            )
            labels.append(f"{truncate_label(classes[index])}  {100 * roc_auc[index]:.1f}")
        else:
            axes.plot(false_positive_rate, recall, color=LIGHT_GRAY, linewidth=1)
    axes.plot([0, 1], [0, 1], ":", color=GRAY, linewidth=0.8)
    axes.set(xlabel="False-positive rate", ylabel="Recall", xlim=(-0.02, 1), ylim=(0, 1.02))
    if handles:
        axes.legend(handles, labels, title="AUC, %", loc="lower right", alignment="left")
    return figure


@rc_context(RC_PARAMS)
def plot_calibration(calibration: Calibration) -> Figure:
    """Plot a reliability diagram. Each bin's marker is sized and labelled by its count."""
    figure, axes = create_figure(WIDTH_INCHES, WIDTH_INCHES - 0.2)
    axes.plot([0, 1], [0, 1], ":", color=GRAY, linewidth=0.8)
    areas = 12 + 260 * calibration.counts / calibration.counts.max()
    axes.scatter(
        calibration.confidence, calibration.accuracy, areas, BLUE, linewidths=0, clip_on=False, zorder=3
    )
    for x, y, count, area in zip(*calibration, areas, strict=True):
        offset = (area**0.5 / 2 + 7) * (-1 if y > 0.9 else 1)  # below a marker that is near the top
        axes.annotate(
            f"{count:,}", (x, y), (0, offset), textcoords="offset points", ha="center", va="center", size=8
        )
    axes.set(xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1.04), ylim=(-0.03, 1.04))
    axes.grid()
    return figure


@rc_context(RC_PARAMS)
def plot_training_history(history: Mapping[str, Sequence[float]]) -> Figure:
    """Plot each series of `history`, which has a value for each step, with its moving average."""
    figure = Figure((WIDTH_INCHES, 3.8), layout="constrained")
    subplots = figure.subplots(len(history), sharex=True, squeeze=False)[:, 0]
    for axes, (name, values), color in zip(subplots, history.items(), LINE_COLORS, strict=False):
        steps, window = np.arange(1, len(values) + 1), np.ones(len(values) // 25 + 1)
        average = np.convolve(values, window, "same") / np.convolve(np.ones(len(values)), window, "same")
        axes.plot(steps, values, color=color, alpha=0.25, linewidth=0.8)
        axes.plot(steps, average, color=color, linewidth=1.6)
        axes.set_ylabel(name.capitalize())
        axes.grid(axis="y")
    subplots[-1].set_xlabel("Step")
    return figure


@rc_context(RC_PARAMS)
def plot_feature_clusters(clusters: Mapping[str, Any]) -> Figure:
    """Plot features as points, coloured by fuzzy cluster.

    Args:
        clusters: "points", (features, 2) principal components; "cluster", (features,) cluster indices; and
            "classes", the class that each cluster favours, which is its label in the plot.
    """
    figure, axes = create_figure(WIDTH_INCHES, 3.8)
    points, assignments = np.array(clusters["points"]), np.array(clusters["cluster"])
    colormap = colormaps["tab10" if len(clusters["classes"]) <= 10 else "tab20"]
    axes.scatter(
        points[:, 0], points[:, 1], s=9, c=colormap(assignments % colormap.N), alpha=0.7, linewidths=0
    )
    # Label the largest clusters first, and skip a label that would overlap an earlier one.
    label_positions = np.empty((0, 2))
    for index in np.argsort(-np.bincount(assignments))[: len(set(assignments))]:
        center = np.median(points[assignments == index], axis=0)
        if (np.abs(label_positions - center) >= np.ptp(points, axis=0) * [0.28, 0.07]).any(axis=1).all():
            axes.text(
                center[0],
                center[1],
                truncate_label(clusters["classes"][index]),
                ha="center",
                va="center",
                size=8,
                bbox={
                    "boxstyle": "round,pad=0.2",
                    "facecolor": "white",
                    "edgecolor": colormap(index % colormap.N),
                    "alpha": 0.85,
                },
            )
            label_positions = np.vstack([label_positions, center])
    axes.set(xlabel="First principal component", ylabel="Second", xticks=[], yticks=[])
    return figure


@rc_context(RC_PARAMS)
def plot_descriptor_weights(weights: Mapping[str, float]) -> Figure:
    """Plot a horizontal bar for each descriptor. `weights` are fractions that sum to 1."""
    figure, axes = create_figure(WIDTH_INCHES, 0.7 + 0.28 * len(weights))
    names = sorted(weights, key=weights.__getitem__)
    bars = axes.barh([name.replace("_", " ") for name in names], sorted(weights.values()), 0.65, color=BLUE)
    axes.bar_label(bars, fmt="{:.0%}", padding=3, size=8.5)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.margins(x=0.12)
    axes.tick_params(axis="y", length=0)
    return figure


@rc_context(RC_PARAMS)
def plot_forest(rows: Sequence[PairedComparisonRow], reference_name: str) -> Figure:
    """Plot each row's accuracy difference from the reference, with its interval, in percentage points."""
    figure, axes = create_figure(WIDTH_INCHES + 0.2, 0.8 + 0.3 * len(rows))
    # The shuffled-labels control scores at chance, and would compress the scale for all other rows.
    scaled_rows = [row for row in rows if row.name != "shuffled-labels"] or rows
    bounds = 100 * np.array(
        [0.01, -0.01, *(bound for row in scaled_rows for bound in row.difference.interval)]
    )
    x_min, x_max = bounds.min() - 0.08 * np.ptp(bounds), bounds.max() + 0.05 * np.ptp(bounds)
    axes.axvline(0, color=GRAY, linewidth=0.8)
    for y, row in enumerate(rows):
        x = 100 * row.difference.mean
        color = (BLUE if x > 0 else ORANGE) if row.supported else GRAY
        face_color = color if row.supported else "white"
        if x < x_min:
            axes.plot(x_min, y, "<", color=color, markerfacecolor=face_color, clip_on=False)
            text = f"{x:.1f}, off the scale".replace("-", "−")
            axes.annotate(
                text, (x_min, y), (8, 0), textcoords="offset points", va="center", size=8.5, color=color
            )
        else:
            axes.plot(100 * np.array(row.difference.interval), [y, y], color=color, linewidth=1.6)
            axes.plot(x, y, "o", color=color, markerfacecolor=face_color, markeredgewidth=1.4)
    axes.set_yticks(range(len(rows)), [truncate_label(row.name) for row in rows])
    axes.set(
        xlim=(x_min, x_max),
        ylim=(len(rows) - 0.4, -0.6),
        xlabel=f"Points of top-1 accuracy, minus {reference_name}",
    )
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0, pad=8)
    axes.grid(axis="y")
    return figure


@rc_context(RC_PARAMS)
def plot_gradient_variances(rows: Sequence[Mapping[str, Any]]) -> Figure:
    """Plot gradient variance against qubit count, with a subplot for each cost and a line for each depth.

    Args:
        rows: "n_qubits", "n_layers" (None for a fixed circuit), and the variances "global_cost" and
            "local_cost", for each circuit size.
    """
    figure = Figure((1.5 * WIDTH_INCHES, 3.2), layout="constrained")
    depths = dict.fromkeys(row["n_layers"] for row in rows)
    for axes, cost in zip(figure.subplots(1, 2, sharey=True), ("global", "local"), strict=True):
        for depth, color in zip(depths, cycle(LINE_COLORS), strict=False):
            points = [(row["n_qubits"], row[f"{cost}_cost"]) for row in rows if row["n_layers"] == depth]
            axes.plot(
                *zip(*points, strict=True), "o-", color=color, markersize=4.5, label=str(depth or "own")
            )
        axes.set(xlabel="Qubits", xticks=sorted({row["n_qubits"] for row in rows}), yscale="log")
        axes.yaxis.set_major_formatter("{x:.0e}")
        axes.yaxis.set_minor_formatter("")
        axes.set_title(f"{cost.capitalize()} cost", size="medium")
        axes.grid(axis="y")
    figure.axes[0].set_ylabel("Variance of the gradient")
    figure.axes[1].legend(title="Layers")
    return figure
