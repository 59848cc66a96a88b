import numpy as np
import pytest

from qhar.vision.boxes import Detection, compute_bounding_box
from qhar.vision.tracking.tracker import build_tracks


def render_bars(positions):
    """Return the frames, detections and ID maps of a red bar (ID 1) and a blue bar (ID 2).

    `positions` has each frame's two x coordinates, with None for an absent bar. Touching bars are one
    detection.
    """
    id_maps = np.zeros((len(positions), 60, 120), int)
    detections = []
    for id_map, pair in zip(id_maps, positions, strict=True):
        for person_id, x in enumerate(pair, 1):
            if x is not None:
                id_map[10:50, x : x + 12] = person_id
        is_touching = None not in pair and abs(pair[0] - pair[1]) <= 12
        masks = [id_map > 0] if is_touching else [mask for mask in (id_map == 2, id_map == 1) if mask.any()]
        detections.append([Detection(compute_bounding_box(mask), mask) for mask in masks])
    return np.uint8([(128, 128, 128), (200, 30, 30), (30, 30, 200)])[id_maps], detections, id_maps


@pytest.mark.parametrize(
    "positions",
    [
        [(10 + 4 * index, 98 - 4 * index) for index in range(22)],
        [(54 - gap, 54 + gap) for gap in [30, 24, 18, 12, 6, 5, 5, 5, 5, 6, 12, 18, 24, 30]],
    ],
    ids=["crossing", "meeting-and-separating"],
)
def test_build_tracks_keeps_identities_through_shared_detections(positions):
    frames, detections, id_maps = render_bars(positions)
    both_visible = np.flatnonzero(np.minimum(*((id_maps == i).sum(axis=(1, 2)) for i in (1, 2))) > 200)
    majority_ids = [
        sorted({np.bincount(id_maps[index][track.masks[index]]).argmax() for index in both_visible})
        for track in build_tracks(frames, detections)
    ]
    assert sorted(majority_ids) == [[1], [2]]


def test_build_tracks_continues_track_across_missed_detections():
    frames, detections, _ = render_bars([(None if i in (5, 6) else 10 + 2 * i, None) for i in range(12)])
    (track,) = build_tracks(frames, detections)
    assert np.flatnonzero(~track.present).tolist() == [5, 6]
