import av
import cv2
import numpy as np
import pytest

from qhar.data import Clip, Frame
from qhar.data.synthetic import render_scene
from qhar.data.video.io import read_frames
from qhar.vision.chunks import split_into_chunks


def split_images(images, chunk_length=1000):
    """Split `images` into chunks, using each frame's index as its timestamp."""
    frames = (Frame(index, image) for index, image in enumerate(images))
    return list(split_into_chunks(frames, chunk_length=chunk_length))


def get_chunk_starts(images):
    return [(chunk.times[0], chunk.after_cut) for chunk in split_images(images)]


def render_frames(activity, person=0):
    return render_scene(activity, person, seconds=1, size=(120, 90)).frames


def make_texture(width):
    noise = np.random.default_rng(0).integers(40, 255, (12, width // 8, 3), np.uint8)
    return cv2.resize(noise, (width, 96), interpolation=cv2.INTER_CUBIC)


def test_cuts_are_detected_at_exact_frame():
    images = [*render_frames("wave"), *render_frames("carry", 1), *render_frames("lift")]
    assert get_chunk_starts(images) == [(0, False), (20, True), (40, True)]


def test_last_chunk_of_long_shot_absorbs_remainder():
    chunks = split_images([make_texture(128)] * 52, chunk_length=10)
    assert [len(chunk.times) for chunk in chunks] == [10, 10, 10, 10, 12]
    assert not any(chunk.after_cut for chunk in chunks)


@pytest.mark.parametrize("speed", [1, 5, 20])
@pytest.mark.parametrize(("static_count", "repeat_count"), [(10, 1), (0, 3)])
def test_pan_from_rest_or_with_duplicate_frames_is_not_a_cut(speed, static_count, repeat_count):
    panorama = make_texture(800)
    offsets = np.r_[np.zeros(static_count, int), np.arange(30).repeat(repeat_count) * speed]
    assert get_chunk_starts([panorama[:, left : left + 128] for left in offsets]) == [(0, False)]


def test_cuts_are_detected_at_both_ends_of_black_segment():
    images = render_frames("wave")
    assert [start for start, _ in get_chunk_starts([*images, *[0 * images[0]] * 25, *images])] == [0, 20, 45]


def test_single_frame_flash_is_not_a_cut():
    images = render_frames("wave")
    images[10] = 255
    assert get_chunk_starts(images) == [(0, False)]


def test_black_bars_are_cropped_but_dark_scene_is_not():
    images = render_frames("wave")
    [chunk] = split_images(np.pad(images, [(0, 0), (7, 9), (30, 20), (0, 0)], constant_values=5))
    assert chunk.origin == (30, 7)
    np.testing.assert_array_equal(chunk.images, images)
    bright_disc = cv2.circle(np.zeros((90, 120, 3), np.uint8), (60, 45), 40, (200, 200, 200), -1)
    for dark_image in (bright_disc, 0 * bright_disc):
        assert split_images([dark_image] * 8)[0].images.shape == (8, 90, 120, 3)


@pytest.mark.parametrize("dataset_name", ["weizmann", "ut_interaction", "kth"])
def test_concatenated_real_clips_have_cuts_only_at_clip_boundaries(data_directory, dataset_name):
    paths = sorted((data_directory / dataset_name).glob("*/*.avi"))
    videos = [
        [
            cv2.resize(frame.image, (96, 72), interpolation=cv2.INTER_AREA)
            for frame in read_frames(Clip(path, end=8), rate=12.5)
        ]
        for path in paths[:: len(paths) // 7]
    ]
    boundaries = np.cumsum([0, *map(len, videos[:-1])]).tolist()
    starts = {start for start, _ in get_chunk_starts(np.concatenate(videos))}
    assert starts <= set(boundaries)
    assert len(starts) >= 0.75 * len(boundaries)  # some consecutive clips have the same background


def test_i_frames_of_strongly_compressed_video_are_not_cuts(data_directory, tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "33", "g": "25"}, width=180, height=144)
        for frame in read_frames(Clip(data_directory / "weizmann/wave1/daria_wave1.avi")):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.image, format="rgb24")))
        container.mux(stream.encode())
    assert len(split_images(frame.image for frame in read_frames(Clip(tmp_path / "a.mp4"), rate=12.5))) == 1
