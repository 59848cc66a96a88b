"""Perturbations of real videos that must not change their top-1 labels."""

from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
from scipy.io import loadmat

import qhar
from qhar.data.video.io import read_frames

TEST_SUBJECT = "shahar"


@pytest.fixture(scope="module")
def weizmann(data_directory):
    """The training clips, and those of the test subject."""
    data = qhar.load_dataset(data_directory / "weizmann")
    is_test = np.array([clip.subject == TEST_SUBJECT for clip in data])
    return data[~is_test], data[is_test]


@pytest.fixture(scope="module")
def model(weizmann):
    return qhar.Recognizer("light", jobs=1).fit(weizmann[0])


@pytest.fixture(scope="module")
def read_with_masks(data_directory):
    """A function from a clip to its frames and its published person masks."""
    published = loadmat(data_directory / "weizmann_masks.mat", simplify_cells=True)["original_masks"]

    def read_clip(clip):
        images, masks = (
            np.stack([frame.image for frame in read_frames(clip)]),
            np.moveaxis(published[clip.path.stem], 2, 0),
        )
        return images, masks[np.arange(len(images)).clip(max=len(masks) - 1)] > 0

    return read_clip


def test_background_walker_does_not_change_the_top_label(weizmann, model, read_with_masks):
    walker, masks = read_with_masks(next(clip for clip in weizmann[0] if clip.path.stem == "denis_walk"))
    downscale, clips = np.float32([[0.6, 0, 36], [0, 0.6, 12]]), []
    for images, actor_masks in map(read_with_masks, weizmann[1]):
        for index, image in enumerate(images):
            overlay, mask = (
                cv2.warpAffine(np.uint8(sequence[index % len(sequence)]), downscale, (180, 144))
                for sequence in (walker, masks)
            )
            np.copyto(image, overlay, where=((mask > 0) & ~actor_masks[index])[..., None])
        clips.append(qhar.Frames(images, 25))
    assert model.predict(clips, reject=False).tolist() == weizmann[1].labels


def test_person_at_one_third_scale_keeps_the_top_label(weizmann, model, read_with_masks):
    clips = []
    for images, actor_masks in map(read_with_masks, weizmann[1]):
        person_mask = cv2.dilate(np.uint8(actor_masks.mean(axis=0) > 0.3), np.ones((7, 7)))
        background = cv2.inpaint(np.uint8(np.median(images, axis=0)), person_mask, 5, cv2.INPAINT_TELEA)
        padded = np.pad(background, [(144, 144), (180, 180), (0, 0)], "symmetric")[None].repeat(
            len(images), axis=0
        )
        padded[:, 144:288, 180:360] = images
        clips.append(qhar.Frames(padded, 25))
    assert model.predict(clips, reject=False).tolist() == weizmann[1].labels


def test_one_versus_rest_label_is_unchanged_by_reencoding(weizmann, tmp_path):
    train = qhar.Dataset([replace(c, label="bend" if c.label == "bend" else "not bend") for c in weizmann[0]])
    original = next(clip for clip in weizmann[1] if clip.label == "pjump")
    with av.open(tmp_path / "reencoded.mp4", "w") as file:
        stream = file.add_stream("libx264", 25, {"crf": "23"}, width=180, height=144)
        for frame in read_frames(original):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame.image, format="rgb24")))
        file.mux(stream.encode())
    model = qhar.Recognizer("light", jobs=1).fit(train)
    assert model.predict([original, tmp_path / "reencoded.mp4"]).tolist() == ["not bend"] * 2
