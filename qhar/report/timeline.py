"""Visualise predicted segments: as a Gantt chart, or as captions and boxes drawn on their video.

A `SegmentRow` has "start" and "end" in seconds, "label", "probabilities" and "reason". A segment of one
person also has "person", numbered from 1, and "boxes": rows of (time, left, top, right, bottom), with the
coordinates as fractions of the frame.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cache
from typing import Any

import numpy as np
from matplotlib import colormaps, font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont

from qhar.data import Frame
from qhar.files import PathLike, atomic_write
from qhar.report.figures import BLUE, DARK_GRAY, GRAY, RC_PARAMS, create_figure
from qhar.report.tables import escape_control_characters

type SegmentRow = Mapping[str, Any]

MAX_CHART_ROWS = 150
# tab10 without its grey, which is reserved for segments with no label.
LABEL_COLORS = [f"#{bytes(rgb).hex()}" for rgb in colormaps["tab10"](np.r_[:7, 8, 9], bytes=True)[:, :3]]

_load_font = cache(ImageFont.truetype)


def save_timeline_figure(path: PathLike, segments: Sequence[SegmentRow], title: str = "") -> None:
    """Save a Gantt chart with a row for each label or rejection reason, and for each person.

    Beyond `MAX_CHART_ROWS`, the rows with the shortest total duration are omitted.

    Args:
        path: The output file. Its suffix selects the format.
        segments: At least one segment.
        title: The chart's title.
    """
    bars = defaultdict(list)  # the (start, duration) pairs of each (caption, colour) row
    for segment in sorted(segments, key=lambda row: (row.get("person") or np.inf, row["label"] is None)):
        bars[_format_caption(segment), _get_color(segment)].append(
            (segment["start"], segment["end"] - segment["start"])
        )
    longest = set(sorted(bars, key=lambda row: -sum(duration for _, duration in bars[row]))[:MAX_CHART_ROWS])
    rows = [row for row in bars if row in longest]
    captions = [caption for caption, _ in rows]
    title = escape_control_characters(title) + (
        f" (the {MAX_CHART_ROWS} longest of {len(bars)} rows)" if len(bars) > MAX_CHART_ROWS else ""
    )
    family = font_manager.get_font(_find_font_path("".join([title, *captions]))).family_name
    with (
        rc_context(RC_PARAMS | {"font.family": [family, "sans-serif"]}),
        atomic_write(path) as temporary_path,
    ):
        figure, axes = create_figure(10, 1.1 + 0.28 * len(rows))
        for y, (caption, color) in enumerate(rows):
            axes.broken_barh(bars[caption, color], (y - 0.36, 0.72), color=color, linewidth=0.3)
        _configure_axes(
            axes,
            captions,
            start=min(segment["start"] for segment in segments),
            end=max(segment["end"] for segment in segments),
        )
        axes.set_title(title, loc="left")
        figure.savefig(temporary_path, dpi=150)


@rc_context(RC_PARAMS)
def plot_events_and_segments(events: Sequence[Any], segments: Sequence[Any]) -> Figure:
    """Plot a Gantt chart of annotated `events` above predicted `segments`, with a row for each label.

    Both have the attributes `start`, `end` and `label`. Segments with no label come last, with a row for
    each `reason`.
    """
    bars: dict[str, tuple[list, list]] = defaultdict(lambda: ([], []))  # annotated, predicted
    for index, spans in enumerate([events, sorted(segments, key=lambda segment: segment.label is None)]):
        for span in spans:
            caption = f"({span.reason})" if span.label is None else escape_control_characters(span.label)
            bars[caption][index].append((span.start, span.end - span.start))
    captions = list(bars)[:MAX_CHART_ROWS]
    figure, axes = create_figure(10, 1.2 + 0.3 * len(captions))
    for y, (annotated, predicted) in enumerate(bars[caption] for caption in captions):
        axes.broken_barh(annotated, (y - 0.38, 0.36), color=GRAY, linewidth=0.3, label="Annotated")
        axes.broken_barh(predicted, (y + 0.02, 0.36), color=BLUE, linewidth=0.3, label="Predicted")
    _configure_axes(axes, captions, start=0, end=max(segment.end for segment in segments))
    figure.legend(handles=axes.collections[:2], loc="outside upper right", ncols=2)
    return figure


def _configure_axes(axes: Axes, captions: Sequence[str], start: float, end: float) -> None:
    """Label the rows, and show `start` to `end` seconds, as h:mm:ss if `end` is over three minutes."""
    axes.set_yticks(range(len(captions)), [text if len(text) <= 48 else f"{text[:47]}…" for text in captions])
    axes.set(xlim=(start, end), ylim=(len(captions) - 0.5, -0.5), xlabel="Seconds")
    if end > 180:
        unit_seconds = 60 if end - start > 300 else 1
        candidates = MaxNLocator(8, integer=True).tick_values(start / unit_seconds, end / unit_seconds)
        ticks = [unit_seconds * tick for tick in candidates if start <= unit_seconds * tick <= end]
        axes.set_xticks(ticks, [str(timedelta(seconds=tick)) for tick in ticks])
        axes.set_xlabel("Time")
    axes.grid()


def annotate_frames(frames: Iterable[Frame], segments: Sequence[SegmentRow]) -> Iterator[np.ndarray]:
    """Yield the RGB image of each of `frames`, which are in time order, with its active `segments` drawn.

    A scene's caption is in the top left corner. A person's is above their box, which is interpolated
    linearly in time.
    """
    pending = deque(sorted(segments, key=lambda segment: segment["start"]))
    active: list[tuple[SegmentRow, np.ndarray]] = []
    for time, pixels in frames:
        while pending and pending[0]["start"] <= time + 1e-6:
            segment = pending.popleft()
            active.append((segment, np.array(segment.get("boxes", ()))))
        active = [(segment, boxes) for segment, boxes in active if segment["end"] > time + 1e-6]
        image = Image.fromarray(pixels)
        for segment, boxes in active:
            if len(boxes) or not segment.get("person"):
                _draw_segment(image, segment, [np.interp(time, boxes[:, 0], edge) for edge in boxes.T[1:]])
        yield np.asarray(image)


def _draw_segment(image: Image.Image, segment: SegmentRow, box: Sequence[Any]) -> None:
    """Draw a caption in place, and `box`: (left, top, right, bottom) as fractions, or empty for a scene."""
    caption, color, draw = _format_caption(segment), _get_color(segment), ImageDraw.Draw(image)
    label = segment["label"]
    text = caption if label is None else f"{caption}  {segment['probabilities'][label]:.0%}"
    font_size = max(max(image.size) // (40 if box else 26), 10)
    font, margin = _load_font(_find_font_path(caption), font_size), font_size // 4
    width, height = font.getlength(text) + 2 * margin, 1.2 * font_size + 2 * margin
    left = top = float(margin)
    if box:
        pixel_box = np.multiply(box, 2 * image.size).tolist()
        draw.rectangle(pixel_box, outline=color, width=max(font_size // 8, 1))
        left, top = max(min(pixel_box[0], image.width - width), 0), max(pixel_box[1] - height, 0)
    draw.rectangle((left, top, left + width, top + height), DARK_GRAY, outline=color)
    draw.text((left + margin, top + margin), text, "white", font)


def _format_caption(segment: SegmentRow) -> str:
    text = (
        f"({segment['reason']})" if segment["label"] is None else escape_control_characters(segment["label"])
    )
    return f"{segment['person']}: {text}" if segment.get("person") else text


def _get_color(segment: SegmentRow) -> str:
    if segment["label"] is None:
        return GRAY
    return LABEL_COLORS[list(segment["probabilities"]).index(segment["label"]) % len(LABEL_COLORS)]


@cache
def _find_font_path(text: str) -> str:
    """Return a font file with a glyph for every character of `text`, preferring matplotlib's default."""
    default_path = font_manager.findfont("DejaVu Sans")
    installed = sorted(
        font_manager.fontManager.ttflist, key=lambda font: (font.style != "normal", font.weight != 400)
    )
    # The Last Resort font has a placeholder glyph for every character.
    for path in [default_path, *(font.fname for font in installed if "Last Resort" not in font.name)]:
        if all(map(font_manager.get_font(path).get_char_index, map(ord, text))):
            return path
    return default_path
