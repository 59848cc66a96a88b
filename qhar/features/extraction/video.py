"""Split a video into chunks, and run the stages on a chunk and its tracked people. Nothing here is cached.

A chunk is a few seconds of frames (`images`) with no cuts; `origin` is their offset after black borders are
cropped. A stage is a feature extractor, or the step that yields poses or thumbnails. It reads the chunk if
its `needs` is "scene", and otherwise each `Person`. For each frame, a `Person` has `present`, `boxes`,
`body_masks` (their pixels in a square crop) and `scene_windows` (that crop's centre x, centre y and side,
without camera motion). If `is_detected` is False, it is a placeholder for the whole frame. `ClipFeatures`
holds the stages' outputs and the `Tracks`, which are the people's positions.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from qhar.data import Frame
from qhar.features.clip_features import DETECTED, WHOLE_FRAME, ClipFeatures, Tracks
from qhar.features.descriptors.auxiliary import PoseStage, ThumbnailStage
from qhar.features.descriptors.base import Descriptor
from qhar.settings import VisionSettings
from qhar.vision.chunks import VideoChunk, split_into_chunks
from qhar.vision.exposure import brighten_frames
from qhar.vision.person import Person

CHUNK_SECONDS = 6.0


def iter_video_chunks(
    frames: Iterable[Frame], settings: VisionSettings, seconds: float = CHUNK_SECONDS
) -> Iterator[VideoChunk]:
    """Split `frames` at scene cuts and about every `seconds`; brighten dark chunks if `settings.brighten`."""
    for chunk in split_into_chunks(frames, chunk_length=max(round(seconds * settings.rate), 2)):
        yield replace(chunk, images=brighten_frames(chunk.images)) if settings.brighten else chunk


def extract_chunk_features(
    chunk: VideoChunk, people: Sequence[Person], stages: Sequence[Descriptor]
) -> ClipFeatures:
    """Run `stages` on `chunk` and its one or two `people`. The person axis is sorted from left to right."""
    people = sorted(people, key=lambda person: person.scene_windows[:, 0].mean())
    if len(people) == 2:
        people[0].partner, people[1].partner = people[1], people[0]
    outputs = {
        stage.name: stage.describe_frames(chunk, len(chunk.images))
        if stage.needs == "scene"
        else np.stack([stage.describe_frames(person, len(chunk.images)) for person in people], axis=1)
        for stage in stages
    }
    for person in people:
        person.partner = None  # the reference cycle would keep the frames in memory
    return assemble_features(_build_tracks(chunk, people), stages, outputs)


def assemble_features(
    tracks: Tracks, stages: Sequence[Descriptor], outputs: Mapping[str, np.ndarray]
) -> ClipFeatures:
    """Build a `ClipFeatures` from `tracks` and the `outputs` of `stages`, which are keyed by stage name."""
    scene_names = {stage.name for stage in stages if stage.needs == "scene"}
    non_person_names = scene_names | {PoseStage.name, ThumbnailStage.name}
    return ClipFeatures(
        tracks,
        people={name: array for name, array in outputs.items() if name not in non_person_names},
        scene={name: array for name, array in outputs.items() if name in scene_names},
        poses=outputs.get(PoseStage.name),
        thumbnails=outputs.get(ThumbnailStage.name),
    )


def get_stage_outputs(features: ClipFeatures) -> dict[str, np.ndarray]:
    """Return the stage outputs in `features` by stage name; the inverse of `assemble_features`."""
    auxiliary = {PoseStage.name: features.poses, ThumbnailStage.name: features.thumbnails}
    outputs = {**features.people, **features.scene, **auxiliary}
    return {name: array for name, array in outputs.items() if array is not None}


def _build_tracks(chunk: VideoChunk, people: Sequence[Person]) -> Tracks:
    visibility = [
        person.present * np.uint8(DETECTED if person.is_detected else WHOLE_FRAME) for person in people
    ]
    return Tracks(
        visibility=np.stack(visibility, axis=1),
        scene_windows=np.stack([person.scene_windows for person in people], axis=1, dtype=np.float32),
        # Adding the origin undoes the removal of black borders.
        boxes=np.stack(
            [person.boxes + np.tile(chunk.origin, 2) for person in people], axis=1, dtype=np.float32
        ),
        mask_motion=np.stack([_compute_mask_motion(person) for person in people], axis=1, dtype=np.float32),
    )


def _compute_mask_motion(person: Person) -> np.ndarray:
    """Return (frames, 2): the mask's change to the next frame, in total and weighted by x from -1 to 1."""
    column_changes = np.diff(person.body_masks, axis=0, append=person.body_masks[-1:]).mean(axis=1)
    return np.c_[column_changes.sum(axis=1), column_changes @ np.linspace(-1, 1, column_changes.shape[1])]
