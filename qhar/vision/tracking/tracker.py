"""Multi-object tracking by detection, which keeps identities while people touch or cross.

In each frame, the Hungarian algorithm matches tracks to detections by box overlap, colour histogram and
distance from a constant-velocity prediction. People who touch are often one detection: an unmatched track
then shares the detection that covers it, and each pixel is assigned to the most likely track.

A `Detection` has a boolean `mask`, its bounding `box` (left, top, right, bottom), and an optional mask of the
`objects` within reach. The coverage of a box by another is their intersection divided by the first's area. A
chunk is a few seconds of video with no cuts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np
import scipy

from qhar.vision.boxes import Detection, compute_bounding_box, compute_box_coverage

MAX_TRACK_AGE = 12  # frames without a detection, after which a track ends
MAX_TRACKS = 12
MIN_TRACK_FRAMES = 3  # with a detection, before a track is returned or may share a detection
MAX_EXTRAPOLATION_FRAMES = 3  # for which an undetected person is assumed to keep their velocity
UPDATE_RATE = 0.2  # of the exponential moving averages of a track's histogram and width
BODY_QUANTILES = (0.15, 0.5, 0.85)  # of a mask's x coordinates: its left side, centre and right side
MIN_WIDTH_PIXELS = 2.0

# Appearance: a YCrCb histogram for each horizontal stripe of the body.
STRIPE_COUNT = 3
LUMA_BINS = 12
CHROMA_BIN_EDGES = (-20, -10, -4, 4, 10, 20)  # clothes are seldom saturated, so bins are finest near grey
CHROMA_BINS = len(CHROMA_BIN_EDGES) + 1
LUMA_LOOKUP = (np.sqrt(np.arange(256) / 256) * LUMA_BINS).astype(np.int16)
CHROMA_LOOKUP = np.digitize(np.arange(256) - 128, CHROMA_BIN_EDGES).astype(np.int16)

# Matching tracks to detections.
APPEARANCE_WEIGHT = 2  # in the match score; box coverage and distance in body heights each have weight 1
MIN_MATCH_SCORE = 0.6
MIN_OCCLUSION_COVERAGE = 0.5  # of an unmatched track's predicted box, by a detection that it may share

# Splitting a shared detection.
HISTOGRAM_EPSILON = 1e-4  # keeps the log-likelihood of an unseen colour finite
POSITION_WEIGHT = 3  # in a pixel's log-likelihood; colour has weight 1
LIKELIHOOD_BLUR_SIZE = (5, 5)  # pixels
MIN_VISIBLE_FRACTION = 0.1  # of a detection's pixels, for a track to be updated
MIN_UNOCCLUDED_FRACTION = 0.9  # of a detection's pixels, for the track's appearance to be updated too


@dataclass(frozen=True)
class Track:
    """One person's masks through a chunk, at the resolution used for tracking.

    Attributes:
        masks: The person's pixels, bool of shape (n_frames, height, width); empty where they are not visible.
        object_masks: The pixels of detected objects within their reach, of the same dtype and shape.
    """

    masks: np.ndarray
    object_masks: np.ndarray

    @cached_property
    def present(self) -> np.ndarray:
        """Whether the person is visible, bool of shape (n_frames,)."""
        return np.any(self.masks, axis=(1, 2))

    @cached_property
    def boxes(self) -> np.ndarray:
        """Bounding boxes of shape (n_frames, 4); zero where the person is not visible."""
        return np.array([compute_bounding_box(mask) for mask in self.masks])


@dataclass
class _TrackState:
    """The tracker's running estimate for one person, and their masks so far, keyed by frame index."""

    box: np.ndarray
    center_x: float
    width: float
    histogram: np.ndarray
    last_frame_index: int
    masks: dict[int, np.ndarray]
    object_masks: dict[int, np.ndarray] = field(default_factory=dict)
    velocity_x: float = 0.0  # pixels per frame

    def predict_shift(self, frame_index: int) -> float:
        """Return the expected horizontal displacement since the last update, in pixels."""
        return self.velocity_x * min(frame_index - self.last_frame_index, MAX_EXTRAPOLATION_FRAMES)

    def compute_log_likelihood(
        self, color_bins: np.ndarray, rows: np.ndarray, columns: np.ndarray, frame_index: int
    ) -> np.ndarray:
        """Score the pixels at (`rows`, `columns`) as this person's, by colour and predicted position."""
        _, top, _, bottom = self.box
        stripes = ((rows - top) * STRIPE_COUNT / (bottom - top)).astype(int).clip(0, STRIPE_COUNT - 1)
        probabilities = self.histogram[color_bins[rows, columns] * STRIPE_COUNT + stripes]
        offsets = (columns - self.center_x - self.predict_shift(frame_index)) / self.width
        return np.log(probabilities + HISTOGRAM_EPSILON) - POSITION_WEIGHT * np.log1p(offsets**2)

    def update_from_mask(
        self, mask: np.ndarray, color_bins: np.ndarray, frame_index: int, *, is_unoccluded: bool
    ) -> None:
        center_x, width = compute_center_and_width(mask)
        measured_velocity = (center_x - self.center_x) / (frame_index - self.last_frame_index)
        self.velocity_x = (self.velocity_x + measured_velocity) / 2
        self.box, self.center_x, self.last_frame_index = compute_bounding_box(mask), center_x, frame_index
        self.masks[frame_index] = mask
        if is_unoccluded:  # a shared mask would mix a neighbour's colours into the histogram
            self.histogram += UPDATE_RATE * (_compute_histogram(color_bins, mask) - self.histogram)
            self.width += UPDATE_RATE * (width - self.width)


def build_tracks(frames: np.ndarray, detections: Sequence[list[Detection]]) -> list[Track]:
    """Link per-frame detections into tracks.

    Args:
        frames: uint8 RGB of shape (n_frames, height, width, 3).
        detections: For each frame, its detections at the same resolution.

    Returns:
        At most `MAX_TRACKS` tracks, in descending order of mask area summed over the frames.
    """
    states: list[_TrackState] = []
    for frame_index, (frame, frame_detections) in enumerate(zip(frames, detections, strict=True)):
        active = [state for state in states if frame_index - state.last_frame_index <= MAX_TRACK_AGE]
        states += _update_tracks(active, frame_detections, _quantize_colors(frame), frame_index)
    confirmed = [state for state in states if len(state.masks) >= min(MIN_TRACK_FRAMES, len(frames))]
    confirmed.sort(key=lambda state: sum(map(np.count_nonzero, state.masks.values())), reverse=True)
    empty_mask = np.zeros(frames.shape[1:3], bool)

    def stack_masks(masks: dict[int, np.ndarray]) -> np.ndarray:
        return np.stack([masks.get(index, empty_mask) for index in range(len(frames))])

    return [
        Track(stack_masks(state.masks), stack_masks(state.object_masks)) for state in confirmed[:MAX_TRACKS]
    ]


def compute_color_histogram(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the tracker's appearance histogram of an RGB `image` within a non-empty `mask`. It sums to 1."""
    return _compute_histogram(_quantize_colors(image), mask)


def compute_center_and_width(mask: np.ndarray) -> tuple[float, float]:
    """Return the median x of `mask` and its interquantile width, both robust to an outstretched limb."""
    cumulative_area = np.cumsum(cv2.reduce(mask.view(np.uint8), 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S))
    left, center, right = np.searchsorted(cumulative_area, cumulative_area[-1] * np.array(BODY_QUANTILES))
    return float(center), max(float(right - left), MIN_WIDTH_PIXELS)


def _update_tracks(
    states: list[_TrackState], detections: list[Detection], color_bins: np.ndarray, frame_index: int
) -> list[_TrackState]:
    """Update `states` in place from a frame's `detections`, and return new states for unmatched ones."""
    histograms = [_compute_histogram(color_bins, detection.mask) for detection in detections]
    matches = _match_detections(states, detections, histograms, frame_index)
    pairs = [(states[state_index], detections[index]) for state_index, index in matches.items()]
    for (state, detection), mask in zip(
        pairs, _split_shared_masks(pairs, color_bins, frame_index), strict=True
    ):
        area, detection_area = np.count_nonzero(mask), np.count_nonzero(detection.mask)
        if area > MIN_VISIBLE_FRACTION * detection_area:
            is_unoccluded = bool(area > MIN_UNOCCLUDED_FRACTION * detection_area)
            state.update_from_mask(mask, color_bins, frame_index, is_unoccluded=is_unoccluded)
        if detection.objects is not None:
            state.object_masks[frame_index] = detection.objects
    return [
        _TrackState(
            detection.box,
            *compute_center_and_width(detection.mask),
            histogram=histograms[index],
            last_frame_index=frame_index,
            masks={frame_index: detection.mask},
            object_masks={} if detection.objects is None else {frame_index: detection.objects},
        )
        for index, detection in enumerate(detections)
        if index not in matches.values()
    ]


def _match_detections(
    states: list[_TrackState], detections: list[Detection], histograms: list[np.ndarray], frame_index: int
) -> dict[int, int]:
    """Return a mapping from state index to detection index. Occluded tracks may share a detection."""
    if not states or not detections:
        return {}
    shifts = np.array([state.predict_shift(frame_index) for state in states])
    boxes = np.array([state.box for state in states]) + np.outer(shifts, [1, 0, 1, 0])
    centers = shifts + [state.center_x for state in states]
    # These matrices have shape (n_states, n_detections).
    coverage = np.array([[compute_box_coverage(box, other.box) for other in detections] for box in boxes])
    bhattacharyya = np.sqrt([state.histogram for state in states]) @ np.sqrt(histograms).T
    distances = np.abs(centers[:, None] - [detection.box[::2].mean() for detection in detections])
    scores = coverage + APPEARANCE_WEIGHT * bhattacharyya - distances / (boxes[:, 3:] - boxes[:, 1:2])
    assignment = zip(*scipy.optimize.linear_sum_assignment(scores, maximize=True), strict=True)
    matches = {row: column for row, column in assignment if scores[row, column] > MIN_MATCH_SCORE}
    for row, state in enumerate(states):
        if (
            row not in matches
            and coverage[row].max() > MIN_OCCLUSION_COVERAGE
            and len(state.masks) >= MIN_TRACK_FRAMES
        ):
            matches[row] = coverage[row].argmax()
    return matches


def _split_shared_masks(
    pairs: list[tuple[_TrackState, Detection]], color_bins: np.ndarray, frame_index: int
) -> list[np.ndarray]:
    """Return disjoint masks for matched `pairs`, assigning each shared pixel to its most likely track."""
    masks = [detection.mask for _, detection in pairs]
    if len(masks) < 2 or not (is_shared := np.sum(masks, axis=0, dtype=np.uint8) > 1).any():
        return masks
    rows, columns = np.nonzero(is_shared)
    score_maps = np.zeros((len(pairs), *is_shared.shape), np.float32)
    for (state, _), score_map in zip(pairs, score_maps, strict=True):
        score_map[rows, columns] = state.compute_log_likelihood(color_bins, rows, columns, frame_index)
        cv2.blur(score_map, LIKELIHOOD_BLUR_SIZE, dst=score_map)
    best_indices = np.where(masks, score_maps, -np.inf).argmax(axis=0)
    return [mask & (best_indices == index) for index, mask in enumerate(masks)]


def _quantize_colors(frame: np.ndarray) -> np.ndarray:
    """Return the YCrCb bin index of each pixel of an RGB `frame`."""
    luma, red_chroma, blue_chroma = cv2.split(cv2.cvtColor(frame, cv2.COLOR_RGB2YCrCb))
    return (
        cv2.LUT(luma, LUMA_LOOKUP * CHROMA_BINS**2)
        + cv2.LUT(red_chroma, CHROMA_LOOKUP * CHROMA_BINS)
        + cv2.LUT(blue_chroma, CHROMA_LOOKUP)
    )


def _compute_histogram(color_bins: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the normalised joint histogram of colour bin and body stripe, over the pixels of `mask`."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    roi = np.s_[top : top + height, left : left + width]
    stripes = np.arange(height)[:, None] * STRIPE_COUNT // height
    bins = (color_bins[roi] * STRIPE_COUNT + stripes)[mask[roi]]
    return np.bincount(bins, minlength=LUMA_BINS * CHROMA_BINS**2 * STRIPE_COUNT) / len(bins)
