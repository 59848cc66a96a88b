import cv2
import numpy as np
import pytest
from scipy.io import loadmat

from qhar.data import Clip
from qhar.data.synthetic import OBJECT_CLASSES, render_scene
from qhar.data.video.io import read_frames
from qhar.errors import QharError
from qhar.settings import VisionSettings
from qhar.vision.detection.stationary import MIN_SWAY_RATIO, _find_swaying_edges
from qhar.vision.pipeline import MAX_FRAME_SIDE, track_people
from qhar.vision.segmentation import OBJECT
from qhar.vision.tracking.crops import paste_mask


def compute_iou(person, crop_masks, expected_masks):
    """Return the intersection over union of `crop_masks` with whole-frame `expected_masks`."""
    pairs = zip(crop_masks, person.windows, strict=True)
    masks = np.stack([paste_mask(mask, window, expected_masks[0].shape) for mask, window in pairs])
    return (masks & expected_masks).sum() / (masks | expected_masks).sum()


def read_video(path):
    return np.stack(
        [frame.image for frame in read_frames(Clip(video=path), rate=12.5, max_side=MAX_FRAME_SIDE)]
    )


@pytest.mark.parametrize("activity", ["carry", "wave", "lift"])
@pytest.mark.parametrize("library", ["opencv", "scikit-image"])
def test_track_people_segments_walking_and_stationary_people(activity, library):
    scene = render_scene(activity, 1, rate=12.5)
    (person,) = track_people(scene.frames, VisionSettings(library=library))
    assert compute_iou(person, person.masks, scene.person_mask | scene.object_mask) > 0.75


def test_track_people_segments_whole_body_when_only_arm_moves():
    frames = np.full((20, 120, 160, 3), 190, np.uint8)
    frames[:, 25:105, 70:88] = (40, 60, 110)
    for index, frame in enumerate(frames):
        top = 20 + 4 * abs(index % 10 - 5)
        frame[top : top + 6, 88:112] = (40, 60, 110)
    (person,) = track_people(frames, VisionSettings())
    assert compute_iou(person, person.masks, frames[..., 0] == 40) > 0.8


def test_track_people_tolerates_camera_shake():
    scene = render_scene("carry", 0, rate=12.5)
    steps = np.random.default_rng(0).integers(-2, 3, (len(scene.frames), 2))
    offsets = np.cumsum(steps, axis=0).clip(-8, 8) + 8
    frames, expected_masks = (
        np.stack([image[y : y + 164, x : x + 224] for image, (x, y) in zip(images, offsets, strict=True)])
        for images in (scene.frames, scene.person_mask | scene.object_mask)
    )
    person = track_people(frames, VisionSettings())[0]
    assert compute_iou(person, person.masks, expected_masks) > 0.65


@pytest.mark.parametrize("activity", OBJECT_CLASSES)
def test_track_people_segments_held_object_without_object_detector(activity):
    scene = render_scene(activity, 2, rate=12.5, seed=3)
    person = track_people(scene.frames, VisionSettings())[0]
    assert compute_iou(person, person.labels == OBJECT, scene.object_mask) > 0.6


def test_track_people_falls_back_to_whole_frame_for_empty_scene():
    frames = np.random.default_rng(0).normal(120, 2, (10, 60, 80, 3)).astype(np.uint8)
    (person,) = track_people(frames, VisionSettings())
    assert not person.is_detected
    assert person.boxes[0].tolist() == [0, 0, 80, 60]


@pytest.mark.parametrize("detector", ["motion", "detr"])
def test_track_people_segments_stationary_person_in_real_video(data_directory, detector):
    frames = read_video(data_directory / "weizmann/wave1/eli_wave1.avi")[:16]
    masks = loadmat(data_directory / "weizmann_masks.mat", simplify_cells=True)["original_masks"]["eli_wave1"]
    person = track_people(frames, VisionSettings(detector=detector))[0]
    assert compute_iou(person, person.masks, np.moveaxis(masks, -1, 0)[:32:2] > 0) > 0.7


def test_track_people_keeps_identities_through_hug_in_real_video(data_directory):
    first, second = track_people(
        read_video(data_directory / "ut_interaction/segmented_set1/19_4_1.avi"), VisionSettings()
    )
    assert first.present.all()
    assert second.present.all()
    assert len(set(np.sign(first.windows[:, 0] - second.windows[:, 0]))) == 1


def test_track_people_rejects_detector_directory_without_model(tmp_path):
    with pytest.raises(QharError, match="cannot be loaded"):
        track_people(np.zeros((2, 40, 40, 3), np.uint8), VisionSettings(detector=str(tmp_path)))


def test_track_people_detects_distant_stationary_person_in_second_pass(data_directory):
    near = read_video(data_directory / "weizmann/wave1/shahar_wave1.avi")[:24]
    padded = np.pad(near[:1], [(0, 0), (144, 144), (180, 180), (0, 0)], "edge").repeat(len(near), axis=0)
    padded[:, 144:288, 180:360] = near
    distant = np.stack([cv2.resize(frame, (384, 307), interpolation=cv2.INTER_AREA) for frame in padded])
    (reference,), (person,) = track_people(near, VisionSettings()), track_people(distant, VisionSettings())
    assert person.is_detected
    expected_x = (reference.windows[:, 0].mean() + 180) * 384 / 540
    assert person.windows[:, 0].mean() == pytest.approx(expected_x, abs=5)


def test_find_swaying_edges_ignores_camera_shake():
    rng = np.random.default_rng(0)
    background = np.uint8(128 + 100 * np.sin(np.arange(200) / 2))[None, :, None].repeat(130, 0).repeat(3, 2)

    def shift_background(shift_x):
        return cv2.warpAffine(
            background, np.array([[1, 0, shift_x], [0, 1, 0]]), (200, 130), borderMode=cv2.BORDER_REPLICATE
        )

    samples = np.stack([shift_background(0.15 * (-1) ** index) for index in range(20)])
    for sample in samples:
        sample[:, 90:114] = shift_background(rng.choice([-0.6, 0.6]))[:, 90:114]
    swaying, edges = _find_swaying_edges(background, samples, 20, MIN_SWAY_RATIO)
    assert swaying[30:100, 94:110].sum() > 0.8 * edges[30:100, 94:110].sum()
    assert swaying[:, :85].sum() < 0.05 * edges[:, :85].sum()
    assert _find_swaying_edges(background, samples, 20, 0)[0][:, :85].sum() > 0.5 * edges[:, :85].sum()
