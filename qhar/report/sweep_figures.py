"""Line plots and heatmaps of accuracy against the factors of an ablation's sweep or grid.

A factor is a setting that the experiment varies, and a level is one of its values. Factors that are on no
axis and in no legend get a subplot for each combination of their levels.

A `SweepPoint` has one model's `levels` by factor, its `accuracy` and its confidence `interval`. Shots are the
measurement repetitions of a quantum circuit, and a level of 0 shots stands for exact simulation.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import compress, cycle
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from qhar.report.figures import BLUE, DARK_GRAY, GRAY, LINE_COLORS, RC_PARAMS, WIDTH_INCHES, truncate_label
from qhar.results.paired_comparison import SweepPoint

ACCURACY_LABEL = "Top-1 accuracy, %"
MIN_LOG_SCALE_RATIO = 16  # of the largest level to the smallest
MAX_SUBPLOT_COLUMNS = 3
AXIS_TITLES = {
    "n_qubits": "Qubits",
    "n_layers": "Layers",
    "shots": "Shots",
    "test_shots": "Shots in testing",
    "noise": "Noise added in training",
    "depolarizing": "Depolarising strength",
    "clips_per_class": "Training clips per class",
}


@rc_context(RC_PARAMS)
def plot_accuracy_curves(
    points: Sequence[SweepPoint],
    x_factor: str,
    color_factor: str = "",
    reference_accuracy: float | None = None,
) -> Figure:
    """Plot accuracy, with confidence intervals, against one factor.

    Args:
        points: The results to plot.
        x_factor: The factor on the x axis. Lines connect its levels only if they are numeric.
        color_factor: The factor with a series for each level, or "" for a single series.
        reference_accuracy: The accuracy in [0, 1] at which to draw a dashed line, if any.
    """
    figure, subplots = _create_subplots(points, [x_factor, color_factor], row_height_inches=3)
    color_levels, positions = get_levels(points, color_factor), _compute_positions(points, x_factor)
    colors = [BLUE, *(color for color in LINE_COLORS if color != BLUE)]
    for axes, subplot_points in subplots:
        _configure_x_axis(axes, x_factor, positions)
        if reference_accuracy is not None:
            axes.axhline(100 * reference_accuracy, color=GRAY, linewidth=0.8, linestyle="--")
        for index, (level, color) in enumerate(zip(color_levels, cycle(colors), strict=False)):
            series = sorted(
                (point for point in subplot_points if point.levels.get(color_factor) == level),
                key=lambda point: positions[point.levels[x_factor]],
            )
            # An offset in display units, not data units, keeps the error bars of several series apart.
            offset = 3 * (index - (len(color_levels) - 1) / 2)
            style: dict[str, Any] = {
                "color": color,
                "transform": offset_copy(axes.transData, figure, offset, units="points"),
            }
            xs = [positions[point.levels[x_factor]] for point in series]
            ys = [100 * point.accuracy for point in series]
            for x, point in zip(xs, series, strict=True):
                axes.plot([x, x], np.multiply(100, point.interval), alpha=0.35, linewidth=2, **style)
                axes.update_datalim([(x, 100 * bound) for bound in point.interval])
            axes.plot(xs, ys, "o", markersize=4.5, label=_format_level(color_factor, level), **style)
            if is_numeric(positions.keys()):  # the line stops short of exact simulation, which is last
                stop = -1 if series and _is_exact_simulation(x_factor, series[-1].levels[x_factor]) else None
                axes.plot(xs[:stop], ys[:stop], linewidth=1.2, **style)
        axes.autoscale_view(scalex=False)
        axes.grid(axis="y")
    figure.supylabel(ACCURACY_LABEL, size="medium")
    if color_factor:
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(),
            title=_get_axis_title(color_factor),
            loc="outside upper center",
            ncols=min(len(color_levels), 4),
        )
    return figure


@rc_context(RC_PARAMS)
def plot_accuracy_heatmap(points: Sequence[SweepPoint], x_factor: str, y_factor: str) -> Figure:
    """Plot accuracy for each pair of levels of `x_factor` and `y_factor`. Subplots share one colour scale."""
    x_levels, y_levels = (list(_compute_positions(points, factor)) for factor in (x_factor, y_factor))
    figure, subplots = _create_subplots(points, [x_factor, y_factor], 1.1 + 0.42 * len(y_levels))
    vmax = 100 * max(point.accuracy for point in points)
    # Span at least 5 percentage points, or a difference of one clip could fill the whole colour range.
    vmin = min(100 * min(point.accuracy for point in points), vmax - 5)
    for axes, subplot_points in subplots:
        values = np.full((len(y_levels), len(x_levels)), np.nan)
        for point in subplot_points:
            row, column = y_levels.index(point.levels[y_factor]), x_levels.index(point.levels[x_factor])
            values[row, column] = value = 100 * point.accuracy
            color = "white" if value > vmin + 0.55 * (vmax - vmin) else DARK_GRAY
            axes.text(column, row, f"{value:.1f}", ha="center", va="center", color=color, size=8.5)
        edges = (np.arange(len(levels) + 1) - 0.5 for levels in (x_levels, y_levels))
        mesh = axes.pcolormesh(*edges, values, cmap="Blues", vmin=vmin, vmax=vmax, edgecolor="white")
        axes.set_xticks(range(len(x_levels)), [_format_level(x_factor, level) for level in x_levels])
        axes.set_yticks(range(len(y_levels)), [_format_level(y_factor, level) for level in y_levels])
        axes.set_xlabel(_get_axis_title(x_factor))
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
    figure.supylabel(_get_axis_title(y_factor), size="medium")
    figure.colorbar(mesh, ax=figure.axes, label=ACCURACY_LABEL).outline.set_visible(False)
    return figure


def get_levels(points: Sequence[SweepPoint], factor: str) -> list[Any]:
    """Return the distinct levels of `factor`, in order of appearance, or [None] if `points` lack it."""
    return list(dict.fromkeys(point.levels.get(factor) for point in points))


def is_numeric(levels: Collection[Any]) -> bool:
    """Return whether all `levels` are ints or floats. Booleans are categorical."""
    return all(isinstance(level, int | float) and not isinstance(level, bool) for level in levels)


def _create_subplots(
    points: Sequence[SweepPoint], plotted_factors: Sequence[str], row_height_inches: float
) -> tuple[Figure, list[tuple[Axes, list[SweepPoint]]]]:
    """Group `points` by their factors other than `plotted_factors`, and pair each group with an axes."""
    groups = defaultdict(list)
    for point in points:
        title = "\n".join(
            f"{_get_axis_title(factor)}: {_format_level(factor, level)}"
            for factor, level in point.levels.items()
            if factor not in plotted_factors
        )
        groups[title].append(point)
    n_columns = 2 if len(groups) == 4 else min(len(groups), MAX_SUBPLOT_COLUMNS)
    n_rows = math.ceil(len(groups) / n_columns)
    figure = Figure(
        (WIDTH_INCHES + 2.3 * (n_columns - 1), 0.4 + row_height_inches * n_rows), layout="constrained"
    )
    for axes in figure.subplots(n_rows, n_columns, sharey=True, squeeze=False).ravel()[len(groups) :]:
        axes.remove()
    for axes, title in zip(figure.axes, groups, strict=True):
        axes.set_title(title, size="medium")
    return figure, list(zip(figure.axes, groups.values(), strict=True))


def _compute_positions(points: Sequence[SweepPoint], factor: str) -> dict[Any, float]:
    """Return the axis coordinate of each level of `factor`, in ascending order.

    Exact simulation is the limit of infinitely many shots, so it comes after the largest shot count.
    """
    levels = get_levels(points, factor)
    if not is_numeric(levels):
        return {level: index for index, level in enumerate(levels)}
    finite = sorted(level for level in levels if not _is_exact_simulation(factor, level))
    positions = np.log(finite) if _uses_log_scale(factor, levels) else np.array(finite or [0], float)
    exact_position = positions[-1] + (np.ptp(positions) or 1) / max(len(positions) - 1, 2)
    return dict(zip(finite, positions, strict=False)) | {
        level: exact_position for level in levels if level not in finite
    }


def _uses_log_scale(factor: str, levels: Collection[Any]) -> bool:
    finite = [level for level in levels if not _is_exact_simulation(factor, level)]
    return is_numeric(levels) and len(finite) > 1 and 0 < MIN_LOG_SCALE_RATIO * min(finite) <= max(finite)


def _configure_x_axis(axes: Axes, factor: str, positions: Mapping[Any, float]) -> None:
    """Set the ticks, label and limits of the x axis from `positions`, the coordinate of each level."""
    ticks, labels = np.array([*positions.values()]), [_format_level(factor, level) for level in positions]
    span, numeric = np.ptp(ticks) or 1, is_numeric(positions.keys())
    for index in range(1, len(ticks)):  # hide a label that would overlap the previous visible one
        if numeric and ticks[index] - max(compress(ticks, labels[:index])) < span / 14:
            labels[index] = ""
    rotation: dict[str, Any] = {"rotation": 25, "ha": "right"} if sum(map(len, labels)) > 36 else {}
    axes.set_xticks(ticks, labels, **rotation)
    margin = span / 12 if numeric else 0.5
    axes.set(
        xlabel=_get_axis_title(factor)
        + (" (log scale)" if _uses_log_scale(factor, positions.keys()) else ""),
        xlim=(ticks[0] - margin, ticks[-1] + margin),
    )


def _is_exact_simulation(factor: str, level: Any) -> bool:
    return factor in ("shots", "test_shots") and level == 0


def _format_level(factor: str, level: Any) -> str:
    text = f"{level:.3g}" if type(level) is float else level
    return "exact" if _is_exact_simulation(factor, level) else truncate_label(text)


def _get_axis_title(factor: str) -> str:
    return AXIS_TITLES.get(factor, truncate_label(factor))
