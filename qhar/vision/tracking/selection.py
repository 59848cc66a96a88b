"""Track selection: drop distant people and passers-by, and merge the fragments of one person's track.

A `Track` is one person over consecutive frames. For each frame it has boolean masks of the person (`masks`)
and of objects within their reach (`object_masks`), a bounding box as left, top, right and bottom (`boxes`),
and whether the person is visible (`present`).
"""

import numpy as np

from qhar.vision.tracking.tracker import Track

MIN_HEIGHT_RATIO = 0.55  # to the primary track's height; anyone shorter is distant
MIN_DURATION_RATIO = 0.3  # to the primary track's frame count; anyone visible for less is passing by
TOP_MARGIN_PIXELS = 3  # a box that starts this close to the top of the frame is truncated by it


def select_main_tracks(tracks: list[Track]) -> list[Track]:
    """Return the tracks of the people who perform the activity.

    `tracks` is in descending order of total mask area. The first is the primary track, with which the others
    are compared.
    """
    merged = _merge_disjoint_tracks([track for track in tracks if not _is_distant(track, tracks[0])])
    return [track for track in merged if track.present.sum() >= MIN_DURATION_RATIO * merged[0].present.sum()]


def _is_distant(track: Track, primary: Track) -> bool:
    """Return whether `track` is much shorter than `primary`, or shows only legs at the top of the frame."""
    (top, bottom), (primary_top, primary_bottom) = map(_compute_vertical_extent, (track, primary))
    is_small = bottom - top < MIN_HEIGHT_RATIO * (primary_bottom - primary_top)
    is_truncated = top < TOP_MARGIN_PIXELS and bottom < (primary_top + primary_bottom) / 2
    return is_small or is_truncated


def _compute_vertical_extent(track: Track) -> tuple[float, float]:
    """Return the top and bottom of the person when upright, as percentiles that ignore outlying frames."""
    _, tops, _, bottoms = track.boxes[track.present].T
    return float(np.percentile(tops, 20)), float(np.percentile(bottoms, 80))


def _merge_disjoint_tracks(tracks: list[Track]) -> list[Track]:
    """Merge tracks that have no frame in common, assuming that one person left the frame and returned."""
    merged: list[Track] = []
    for track in tracks:
        for index, other in enumerate(merged):
            if not (track.present & other.present).any():
                merged[index] = Track(other.masks | track.masks, other.object_masks | track.object_masks)
                break
        else:
            merged.append(track)
    return merged
