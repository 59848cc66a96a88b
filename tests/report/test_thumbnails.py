import base64

import cv2
import numpy as np
import pytest

from qhar.data import Clip, Skeleton
from qhar.data.video.io import read_frames, write_video
from qhar.report.thumbnails import BOX_COLORS, build_thumbnail_uri, draw_thumbnail
from qhar.vision.pipeline import MAX_FRAME_SIDE


def test_thumbnail_samples_three_frames_within_the_clip_range(tmp_path):
    write_video(tmp_path / "fade.mp4", [np.full((32, 32, 3), 5 * i, np.uint8) for i in range(40)], 10)
    jpeg = base64.b64decode(
        build_thumbnail_uri(Clip(tmp_path / "fade.mp4", start=2, end=4), None, 10).split(",")[1]
    )
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert image[100, 100::200].tolist() == pytest.approx([115, 150, 185], abs=12)


def test_thumbnail_box_matches_the_track(trained_recognizer, videos):
    _, [features] = trained_recognizer.describe(videos[:1])
    image = draw_thumbnail(videos[0], features.tracks, 12.5)
    first_tile = image[:, : image.shape[1] // 3]
    rows, columns = np.nonzero((first_tile == BOX_COLORS[0]).all(axis=2))
    height = next(read_frames(videos[0], rate=12.5, max_side=MAX_FRAME_SIDE)).image.shape[0]
    box = features.tracks.boxes[int(0.15 * features.n_frames), 0] * len(first_tile) / height
    assert [columns.min(), rows.min(), columns.max(), rows.max()] == pytest.approx(box, abs=2)


def test_thumbnail_draws_two_skeletons_in_different_colors():
    person = np.array([[[1.0, 1], [1, 2], [1, 3]]] * 4)
    pair = Skeleton(np.stack([person * 1.1, person + np.array([2, 0])], axis=1))
    jpeg = base64.b64decode(build_thumbnail_uri(Clip(skeleton=pair), None, 10).split(",")[1])
    blue, _, red = cv2.split(
        cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)[:, :200].astype("i4")
    )
    assert np.nonzero(blue - red > 50)[1].max() < 100 < np.nonzero(red - blue > 50)[1].min()


def test_thumbnail_is_none_for_a_missing_file(tmp_path):
    assert build_thumbnail_uri(Clip(tmp_path / "missing.mp4"), None, 10) is None
