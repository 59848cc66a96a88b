"""Measure the segmentation IoU of people and objects, and how often tracking keeps two people's identities.

Usage: perception.py [DETECTOR ...]

QHAR_DATA must contain weizmann/, weizmann_masks.mat and ut_interaction/.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import loadmat

import qhar
from qhar.data import synthetic
from qhar.data.video.io import read_frames
from qhar.settings import VisionSettings
from qhar.vision.pipeline import MAX_FRAME_SIDE, track_people
from qhar.vision.segmentation import OBJECT
from qhar.vision.tracking.crops import paste_mask
from qhar.workers import Workers

DATA_DIRECTORY = Path(os.environ["QHAR_DATA"])


def track_clip(clip, settings):
    frames = read_frames(clip, rate=settings.rate, max_side=MAX_FRAME_SIDE)
    return track_people(np.stack([frame.image for frame in frames]), settings)


def compute_mean_iou(person, crop_masks, expected_masks):
    """Return the intersection over union in frame pixels, averaged over the frames with a non-empty union."""
    pairs = zip(crop_masks, person.windows, strict=True)
    masks = np.stack([paste_mask(mask, window, expected_masks[0].shape) for mask, window in pairs])
    intersections, unions = (
        (masks & expected_masks).sum(axis=(1, 2)),
        (masks | expected_masks).sum(axis=(1, 2)),
    )
    return np.mean(intersections[unions > 0] / unions[unions > 0])


def compute_person_iou(settings, example):
    clip, silhouettes = example
    person = track_clip(clip, settings)[0]
    # Weizmann has 25 frames per second.
    indices = np.round(np.arange(len(person.frames)) * 25 / settings.rate).astype(int)
    return compute_mean_iou(person, person.masks, silhouettes[indices.clip(max=len(silhouettes) - 1)])


def compute_object_iou(settings, example):
    scene = synthetic.render_scene(*example, seed=1, rate=settings.rate)
    person = track_people(scene.frames, settings)[0]
    return compute_mean_iou(person, person.labels == OBJECT, scene.object_mask)


def keeps_identities(settings, clip):
    """Return whether two tracks span `clip` without an identity switch.

    The two people never change sides in UT-Interaction, so a change of sides indicates an identity switch.
    """
    people = track_clip(clip, settings)
    if len(people) != 2:
        return False
    both_present = people[0].present & people[1].present
    order = np.sign(people[0].windows[both_present, 0] - people[1].windows[both_present, 0])
    return all(map(spans_clip, people)) and order[0] == order[-1] and np.mean(order == order[0]) >= 0.9


def spans_clip(person):
    """Return whether a track covers the clip. It may end early at a side, where a person is pushed out."""
    left, _, right, _ = person.boxes[person.present][-1] / person.frames.shape[2]
    return person.present[:3].any() and (person.present[-3:].any() or left < 0.03 or right > 0.97)


def main():
    masks = loadmat(DATA_DIRECTORY / "weizmann_masks.mat", simplify_cells=True)["original_masks"]
    person_examples = [
        (clip, np.moveaxis(masks[clip.path.stem], -1, 0) > 0)
        for clip in qhar.load_dataset(DATA_DIRECTORY / "weizmann")
        if clip.path.stem in masks and masks[clip.path.stem].shape[-1] == sum(1 for _ in read_frames(clip))
    ]
    pair_clips = [
        clip for clip in qhar.load_dataset(DATA_DIRECTORY / "ut_interaction") if clip.label != "point"
    ]
    print(
        f"| Detector | Person IoU, {len(person_examples)} clips | Identities, {len(pair_clips)} clips |\n"
        "|---|---|---|"
    )
    for detector in sys.argv[1:] or ["motion", "detr"]:
        settings = VisionSettings(detector=detector)
        person_ious = [*Workers().map(partial(compute_person_iou, settings), person_examples, "Weizmann")]
        identities_kept = [*Workers().map(partial(keeps_identities, settings), pair_clips, "UT-Interaction")]
        print(f"| `{detector}` | {np.mean(person_ious):.2f} | {np.mean(identities_kept):.0%} |", flush=True)

    object_examples = [(activity, person) for activity in synthetic.OBJECT_CLASSES for person in range(8)]
    object_ious = [*Workers().map(partial(compute_object_iou, VisionSettings()), object_examples, "Objects")]
    with tempfile.TemporaryDirectory() as directory:
        dataset = synthetic.make_dataset(
            directory, classes=synthetic.OBJECT_CLASSES, people=8, seed=1, skeletons=False
        )
        accuracy = qhar.evaluate(dataset).accuracy
    print(
        f"\nSynthetic objects, {len(object_examples)} clips: IoU {np.mean(object_ious):.2f},"
        f" accuracy {accuracy:.0%}"
    )


if __name__ == "__main__":
    main()
