from xml.etree import ElementTree

import numpy as np

from qhar.data import Frame
from qhar.report.timeline import annotate_frames, save_timeline_figure

GRAY_IMAGE = np.full((200, 400, 3), 128, np.uint8)


def make_segment(start, end, label, **fields):
    reason = "nobody in view" if label is None else None
    return {
        "start": start,
        "end": end,
        "label": label,
        "probabilities": {label: 1.0},
        "reason": reason,
        **fields,
    }


def draw_at_times(segments, *times):
    return list(annotate_frames([Frame(time, GRAY_IMAGE) for time in times], segments))


def test_timeline_figure_renders_labels_literally(tmp_path):
    labels = ["Übung", "$x$", "<b>x</b>", "_a_b%", r"$\oops{$", 0]
    segments = [make_segment(600 * i, 600 * i + 600, label) for i, label in enumerate([*labels, None])]
    save_timeline_figure(tmp_path / "a.svg", segments, "$title$")
    texts = {*ElementTree.parse(tmp_path / "a.svg").getroot().itertext()}
    assert texts >= {*map(str, labels), "(nobody in view)", "$title$", "1:00:00"}


def test_annotate_frames_draws_only_the_active_segment():
    first_start, first_end, second_start, after = draw_at_times(
        [make_segment(0, 1, "Übung"), make_segment(1, 2, "Öbung")], 0, 0.9, 1, 2
    )
    assert (first_start == first_end).all()
    assert (
        first_start != second_start
    ).any()  # a font without these letters would draw the same box for both
    assert (after == GRAY_IMAGE).all()


def test_annotate_frames_interpolates_person_boxes():
    boxes = [(0, 0.1, 0.5, 0.2, 0.9), (2, 0.5, 0.5, 0.6, 0.9)]
    [image] = draw_at_times([make_segment(0, 2, "walk", person=1, boxes=boxes)], 1)
    assert np.flatnonzero((image != GRAY_IMAGE)[140].any(axis=1)).tolist() == [120, 160]
