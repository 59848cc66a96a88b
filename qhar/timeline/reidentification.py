"""Person re-identification across video chunks, for `per_person=True`.

The tracker processes one chunk at a time, so its tracks end with the chunk. Here each track is split into
tracklets, and each tracklet is matched greedily to a gallery of known people, by the similarity of their
colour histograms and the overlap of their bounding boxes.

A chunk is a few seconds of one shot, without its black borders; `origin` is its offset in the frame, and
`after_cut` marks a preceding scene cut. For each frame, a `Person` has a visibility flag (`present`), a box,
a crop (`images`) and its segmentation (`labels`). A `FeatureSpan` is a range of frame indices with their
features and person ID, or with the `reason` why it has none.
"""

from dataclasses import dataclass, replace

import numpy as np

from qhar.features import ExtractionSpec
from qhar.features.extraction.video import extract_chunk_features
from qhar.rejection.input_checks import NO_PERSON_REASON
from qhar.timeline.windows import FeatureSpan
from qhar.vision.chunks import VideoChunk
from qhar.vision.person import Person
from qhar.vision.pipeline import track_people
from qhar.vision.segmentation import PERSON
from qhar.vision.tracking.tracker import (
    MAX_TRACK_AGE,
    MAX_TRACKS,
    compute_box_coverage,
    compute_color_histogram,
)

MATCH_THRESHOLD = 0.75  # two tracklets with a higher `_compute_similarity` show the same person
MAX_GALLERY_SIZE = 64  # people; the least recently seen is evicted first
MAX_EDGE_GAP_FRAMES = 3  # a tracklet that is this close to an end of its chunk is extended to that end


@dataclass(frozen=True)
class _Tracklet:
    """An interval of one chunk in which one person stays in view.

    Attributes:
        span: The frames and their features.
        boxes: Shape (2, 4): the first and last (left, top, right, bottom), as fractions of the frame.
        histogram: The person's mean colour histogram.
    """

    span: FeatureSpan
    boxes: np.ndarray
    histogram: np.ndarray


class PersonReidentifier:
    """Assigns each person an ID, counted from 1, that persists across chunks and absences."""

    def __init__(self, extraction_spec: ExtractionSpec) -> None:
        self.extraction_spec = extraction_spec
        self._gallery: dict[int, _Tracklet] = {}  # by ID, with the least recently seen first
        self._last_id = 0

    def extract_spans(
        self, chunk: VideoChunk, frames: range, frame_size: tuple[int, int]
    ) -> list[FeatureSpan]:
        """Return a span for each tracklet and each interval without people, sorted by first frame.

        Args:
            chunk: The next chunk of the recording.
            frames: The indices of its frames in the recording.
            frame_size: The (width, height) of a frame in pixels, before black borders are cropped.
        """
        tracklets = [
            tracklet
            for person in track_people(chunk.images, self.extraction_spec.vision, max_people=MAX_TRACKS)
            if person.is_detected
            for tracklet in self._extract_tracklets(chunk, person, frames, frame_size)
        ]
        spans = self._assign_ids(tracklets)
        is_empty = np.array([all(frame not in span.frames for span in spans) for frame in frames])
        spans += [
            FeatureSpan(frames[start:stop], reason=NO_PERSON_REASON)
            for start, stop in _find_runs(is_empty, max_gap=0)
        ]
        return sorted(spans, key=lambda span: span.frames.start)

    def _extract_tracklets(
        self, chunk: VideoChunk, person: Person, frames: range, frame_size: tuple[int, int]
    ) -> list[_Tracklet]:
        """Split the track of `person` at each absence of more than `MAX_TRACK_AGE` frames."""
        features = extract_chunk_features(chunk, [person], self.extraction_spec.video_stages)
        chunk_span = FeatureSpan(frames, features, after_cut=chunk.after_cut)
        boxes = (person.boxes + np.tile(chunk.origin, 2)) / np.tile(frame_size, 2)
        tracklets = []
        for start, stop in _find_runs(person.present, max_gap=MAX_TRACK_AGE):
            visible = start + np.flatnonzero(person.present[start:stop])
            histograms = [
                _compute_body_histogram(person, index) for index in visible[:: len(visible) // 8 + 1].tolist()
            ]
            start = 0 if start <= MAX_EDGE_GAP_FRAMES else start
            stop = len(frames) if stop >= len(frames) - MAX_EDGE_GAP_FRAMES else stop
            span = chunk_span.crop_frames(frames[start:stop])
            tracklets.append(_Tracklet(span, boxes[visible[[0, -1]]], np.mean(histograms, axis=0)))
        return tracklets

    def _assign_ids(self, tracklets: list[_Tracklet]) -> list[FeatureSpan]:
        """Return the tracklets' spans with `person` set, matching the most similar pairs first."""
        candidates = [
            (_compute_similarity(gallery_tracklet, tracklet), index, person_id)
            for index, tracklet in enumerate(tracklets)
            for person_id, gallery_tracklet in self._gallery.items()
        ]
        ids: dict[int, int] = {}  # by index in `tracklets`

        def try_assign_id(index: int, person_id: int) -> None:
            """Assign `person_id`, unless a tracklet that overlaps this one in time already has it."""
            spans = [tracklets[other].span for other in ids if ids[other] == person_id]
            if all(set(span.frames).isdisjoint(tracklets[index].span.frames) for span in spans):
                ids.setdefault(index, person_id)

        for similarity, index, person_id in sorted(candidates, reverse=True):
            if similarity > MATCH_THRESHOLD:
                try_assign_id(index, person_id)
        # New IDs are given in order of appearance, and then from left to right.
        order = sorted(
            range(len(tracklets)),
            key=lambda index: (tracklets[index].span.frames.start, tracklets[index].boxes[0, 0]),
        )
        for index in order:
            for other, person_id in list(ids.items()):  # a new person may leave and return within the chunk
                if _compute_similarity(tracklets[other], tracklets[index]) > MATCH_THRESHOLD:
                    try_assign_id(index, person_id)
            if index not in ids:
                ids[index] = self._last_id = self._last_id + 1
            self._update_gallery(ids[index], tracklets[index])
        return [replace(tracklets[index].span, person=ids[index]) for index in order]

    def _update_gallery(self, person_id: int, tracklet: _Tracklet) -> None:
        """Store `tracklet` without its features, and with an exponential moving average of the histogram."""
        histogram = (self._gallery.pop(person_id, tracklet).histogram + tracklet.histogram) / 2
        self._gallery[person_id] = _Tracklet(replace(tracklet.span, features=None), tracklet.boxes, histogram)
        if len(self._gallery) > MAX_GALLERY_SIZE:
            del self._gallery[next(iter(self._gallery))]


def _compute_body_histogram(person: Person, frame_index: int) -> np.ndarray:
    """Return the colour histogram inside the person's mask, or of the whole crop if the mask is empty."""
    mask = person.labels[frame_index] == PERSON
    return compute_color_histogram(person.images[frame_index], mask if mask.any() else ~mask)


def _compute_similarity(earlier: _Tracklet, later: _Tracklet) -> float:
    """Return the histograms' Bhattacharyya coefficient, plus half the box overlap if they are contiguous."""
    is_contiguous = earlier.span.frames.stop == later.span.frames.start and not later.span.after_cut
    overlap = compute_box_coverage(earlier.boxes[1], later.boxes[0]) if is_contiguous else 0.0
    return float(np.sqrt(earlier.histogram) @ np.sqrt(later.histogram) + 0.5 * overlap)


def _find_runs(mask: np.ndarray, *, max_gap: int) -> list[tuple[int, int]]:
    """Return the (start, stop) of each run of True in `mask`, joining runs up to `max_gap` items apart."""
    indices = np.flatnonzero(mask)
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > max_gap + 1) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]
