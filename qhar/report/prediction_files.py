"""The output files of `qhar predict`: JSON, CSV and an HTML page that explains each prediction.

A `PredictionRow` describes a clip or a segment, and has at least "path", "label" and "probabilities".

A segment is a time interval of a recording with one prediction; its "boxes" are a person's bounding boxes
over time. An `Answer` is one clip's prediction: `label` is None if it was rejected for a `reason`, `best` is
the top-1 label regardless, and `nearest` maps the most similar training clips to their cosine similarities.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qhar.data import Clip
from qhar.features import ClipFeatures
from qhar.models.answer import Answer
from qhar.report.base import write_files
from qhar.report.page import ClipCard, Page, Section
from qhar.report.tables import format_csv

if TYPE_CHECKING:
    from qhar.timeline import Segment

type PredictionRow = Mapping[str, Any]


def save_rows(path: Path, rows: Sequence[PredictionRow]) -> None:
    """Write `rows` as a JSON array if `path` ends in .json; else as CSV with the columns of `flatten_row`."""
    text = (
        json.dumps(rows, indent=2, allow_nan=False) + "\n"
        if path.suffix.lower() == ".json"
        else format_csv(map(flatten_row, rows))
    )
    write_files({path: text.encode(errors="backslashreplace")})


def flatten_row(row: PredictionRow) -> dict[str, Any]:
    """Expand the nested values of `row` into CSV columns, and drop "boxes".

    Each class gets a column such as `p(walk)`. Each nearest training clip gets two, such as `nearest 1` for
    its name and `likeness 1` for its similarity.
    """
    columns = {key: value for key, value in row.items() if key not in ("probabilities", "boxes", "nearest")}
    for rank, (name, similarity) in enumerate(row.get("nearest", {}).items(), 1):
        columns |= {f"nearest {rank}": name, f"likeness {rank}": similarity}
    return columns | {f"p({label})": probability for label, probability in row["probabilities"].items()}


def build_segment_row(segment: Segment, *, per_person: bool = False) -> dict[str, Any]:
    """Return the fields of `segment`, and its top-1 label as "best".

    "person" and "boxes" are included only with `per_person`, or if the segment belongs to a person.
    """
    row = vars(segment) | {"best": segment.best}
    if not (per_person or segment.person):
        del row["person"], row["boxes"]
    return row


def save_explanation_page(
    path: Path,
    clips: Sequence[Clip],
    answers: Sequence[Answer],
    features: Sequence[ClipFeatures],
    frame_rate: float,
) -> None:
    """Write an HTML page with each clip's thumbnail, tracked people, prediction and nearest training clips.

    Args:
        path: The output file.
        clips: The classified clips.
        answers: The prediction for each clip.
        features: The extracted features of each clip, for their tracks.
        frame_rate: The frames per second at which `features` were extracted.
    """
    from qhar.report.thumbnails import build_thumbnail_uri

    cards = [
        ClipCard(
            name=clip.name,
            image_uri=build_thumbnail_uri(clip, clip_features.tracks, frame_rate),
            prediction=f"No label: {answer.reason}" if answer.label is None else str(answer.label),
            details=" ".join(format_evidence(answer)),
        )
        for clip, answer, clip_features in zip(clips, answers, features, strict=True)
    ]
    rejected_count = sum(answer.label is None for answer in answers)
    section = Section("Clips", ["Boxes mark tracked people."], cards=cards)
    page = Page("Predictions", f"{rejected_count:,} of {len(cards):,} clips got no label.", {}, [section])
    write_files({path: page.render_html().encode(errors="replace")})


def format_evidence(answer: Answer) -> list[str]:
    """Return sentences on the top-1 label, the number of people and the nearest training clips."""
    nearest = ", ".join(f"{name} ({similarity:.2f})" for name, similarity in answer.nearest.items())
    return [
        f"Top-1 label: {answer.best} ({answer.probabilities[answer.best]:.0%}).",
        f"People: {answer.people}.",
        *([f"Nearest training clips: {nearest}."] if nearest else []),
    ]
