"""The report of `score` with a window: the predicted segments of recordings against their annotations.

An event is an annotated time range, and a segment is a predicted one. Time is right if it has the label of a
concurrent event, or has no label and no event of a known (trained) class. It is withheld if it has no label,
and unknown if it has no event of a known class. `EventCounts` is (found, missed, false_alarms).
"""

from dataclasses import dataclass
from typing import Any

from qhar.report.base import CsvRows, Report
from qhar.report.evaluation import EvaluationReport
from qhar.report.page import CaptionedFigure, Page, Section
from qhar.report.prediction_files import build_segment_row, flatten_row
from qhar.report.tables import Table, format_percent
from qhar.results.temporal_scores import EventCounts, TemporalScores

MAX_PLOTTED_RECORDINGS = 12


@dataclass(frozen=True)
class TemporalReport(Report):
    """Event counts for each class, time-weighted scores, and timelines of the least accurate recordings.

    Attributes:
        scores: The temporal scores of the recordings.
        clip_report: The evaluation of each annotated range as a separate clip.
    """

    scores: TemporalScores
    clip_report: EvaluationReport

    def to_dict(self) -> dict[str, Any]:
        return self.clip_report.to_dict() | {
            "seconds": self.scores.seconds.total,
            "time_right": self.scores.time_right,
            "time_withheld": self.scores.time_withheld,
            "unknown_time_labelled": self.scores.unknown_time_labelled,
            "events_found": self.scores.events_found,
            "activities": self._build_event_count_rows(),
            "recordings": [
                {
                    "path": recording.name,
                    "time_right": recording.seconds.accuracy,
                    "events": [event._asdict() for event in recording.events],
                    "segments": [build_segment_row(segment) for segment in recording.segments],
                }
                for recording in self.scores.recordings
            ],
        }

    def build_table(self) -> Table:
        rows = [
            [
                str(row["label"]),
                *(f"{row[key]:,} ({row[f'{key}_per_hour']:,.1f})" for key in EventCounts._fields),
            ]
            for row in self._build_event_count_rows()
        ]
        return Table("events", ["Activity", "Found (per hour)", "Missed", "Falsely raised"], rows)

    def build_notes(self) -> list[str]:
        scores, unknown_labeled = self.scores, self.scores.unknown_time_labelled
        return [
            f"Of {scores.seconds.total:,.0f} s, {scores.time_right:.1%} is correct;"
            f" {scores.time_withheld:.1%} has no label.",
            *(
                [f"Of the time with no known activity, {unknown_labeled:.1%} got a label."]
                if unknown_labeled is not None
                else []
            ),
            f"As clips, {self.clip_report.outcome.accuracy:.1%} of the annotated ranges are correct.",
            "An event is found if at least half of it has its label. A segment is falsely raised (a false"
            " alarm) if it overlaps no event of its activity.",
        ]

    def build_csv_tables(self) -> dict[str, CsvRows]:
        return {
            "events": self._build_event_count_rows(),
            "segments": [
                flatten_row({"path": recording.name} | build_segment_row(segment))
                for recording in self.scores.recordings
                for segment in recording.segments
            ],
            **self.clip_report.build_csv_tables(),
        }

    def build_figures(self) -> list[CaptionedFigure]:
        from qhar.report.timeline import plot_events_and_segments

        worst_first = sorted(self.scores.recordings, key=lambda recording: recording.seconds.accuracy)
        return [
            CaptionedFigure(
                f"timeline-{rank}",
                plot_events_and_segments(recording.events, recording.segments),
                f"{recording.name}: {recording.seconds.accuracy:.0%} of the time is correct.",
                scrollable=True,
            )
            for rank, recording in enumerate(worst_first[:MAX_PLOTTED_RECORDINGS], 1)
        ]

    def build_page(self) -> Page:
        return Page(
            "Evaluation over time",
            self.subtitle,
            key_metrics={
                "Time right, %": format_percent(self.scores.time_right),
                "Events found, %": format_percent(self.scores.events_found),
                "Unknown time labelled, %": format_percent(self.scores.unknown_time_labelled),
            },
            sections=[
                Section("Events", self.build_notes(), tables=[self.build_table()]),
                Section(
                    "Timelines",
                    [f"Up to {MAX_PLOTTED_RECORDINGS} recordings, the least accurate first."],
                    self.build_figures(),
                ),
                *self.clip_report.build_sections("the ranges as clips"),
            ],
        )

    def _build_event_count_rows(self) -> CsvRows:
        """Return a row for each known class, with its event counts in total and per hour."""
        hours = self.scores.seconds.total / 3600
        return [
            {"label": label, **counts._asdict()}
            | {f"{name}_per_hour": count / hours for name, count in counts._asdict().items()}
            for label, counts in self.scores.counts.items()
        ]
