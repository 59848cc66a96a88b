"""Extract one video's features through the cache, running only the stages whose output is missing.

A video has four kinds of cache entry:

- `tracking_key`: its `Tracks`, and its warning messages as "notes". This is written last.
- `people_key`: the tracker's output for each chunk and person, so that a new descriptor skips detection.
- `segmentation_key`: the segmentation labels, so that a new descriptor skips segmentation.
- `stage_keys[name]`: the output of each stage.

A stage is a feature extractor (descriptor), or the step that yields poses or thumbnails. Each key is a hash
of the code and settings that determine the entry. A chunk is a few seconds of video with no cuts, and a
`Person` is one person's boxes, crop positions and masks in a chunk; their `keyframes` are one of every few
frames. `Tracks` are the people's positions over the whole video. A segmentation label marks a crop's pixel as
background (0), `PERSON` or held `OBJECT`. `add_prefix` and `select_prefix` add and strip a dotted key prefix,
so that one flat entry holds keys such as "0.1.boxes" (chunk 0, person 1).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qhar.data import Clip, compute_fingerprint
from qhar.data.video.io import read_clip_frames
from qhar.errors import InputError, collect_warnings
from qhar.features.clip_features import ClipFeatures, LazyArrays, Tracks
from qhar.features.descriptors.base import Descriptor
from qhar.features.extraction.cache import Arrays, FeatureCache
from qhar.features.extraction.spec import ExtractionSpec
from qhar.features.extraction.video import (
    assemble_features,
    extract_chunk_features,
    get_stage_outputs,
    iter_video_chunks,
)
from qhar.files import get_cache_directory
from qhar.stage import hash_value
from qhar.state import add_prefix, select_prefix
from qhar.vision.chunks import VideoChunk
from qhar.vision.person import Person
from qhar.vision.pipeline import MAX_FRAME_SIDE, track_people
from qhar.vision.segmentation import OBJECT, PERSON

NOT_CACHED_PREFIX = "not cached"  # starts the warning for a failed cache write


class CachedVideo:
    """The cached feature extraction of one clip's video.

    Args:
        clip: A clip with a video. In-memory frames are never written to disk.
        spec: The vision settings and cache keys.
        stages: The subset of `spec.video_stages` to run.
    """

    def __init__(self, clip: Clip, spec: ExtractionSpec, stages: Sequence[Descriptor]) -> None:
        self.clip, self.spec, self.stages = replace(clip, skeleton=None), spec, stages
        self.cache = FeatureCache(compute_fingerprint(self.clip)) if self.clip.files else None
        self.people_key = hash_value([spec.tracking_key, "people"])

    def load_cached(self) -> ClipFeatures | None:
        """Return the features without decoding the video, or None if any cache entry is missing."""
        entry = self._read_entry(self.spec.tracking_key)
        if not entry or len(outputs := self._read_stage_outputs()) < len(self.stages):
            return None
        messages = entry.pop("notes").tobytes().decode().splitlines()
        return replace(assemble_features(Tracks(**entry), self.stages, outputs), warnings=tuple(messages))

    def extract_features(self) -> ClipFeatures:
        """Decode the video, run the stages that are not cached, and cache their output.

        Raises:
            InputError: If the video is unreadable or changes meanwhile. The message omits the clip's name.
        """
        cached_outputs = self._read_stage_outputs()
        missing_stages = [stage for stage in self.stages if stage.name not in cached_outputs]
        with collect_warnings() as messages:
            computed, mask_entries = self._run_stages(missing_stages)
        if self.cache and compute_fingerprint(self.clip) != self.cache.fingerprint:
            raise InputError("the file changed while it was being read")
        # An entry is shared by every path with the same content, so its warnings must not contain one.
        messages = [message.replace(str(self.clip.video), "it") for message in messages]
        assert computed.tracks
        try:
            self._write_entries(computed, mask_entries, messages)
        except InputError, OSError:
            messages.append(
                f"{NOT_CACHED_PREFIX}, because {get_cache_directory()} is full or read-only;"
                " set QHAR_CACHE_DIR to another directory"
            )
        outputs = cached_outputs | get_stage_outputs(computed)
        return replace(assemble_features(computed.tracks, self.stages, outputs), warnings=tuple(messages))

    def make_lazy(self, features: ClipFeatures) -> ClipFeatures:
        """Return a copy of `features` whose descriptor arrays are read from the cache on each access."""
        return replace(
            features,
            people=LazyArrays(tuple(features.people), self._load_stage_output),
            scene=LazyArrays(tuple(features.scene), self._load_stage_output),
        )

    def _load_stage_output(self, name: str) -> np.ndarray:
        """Read the output of the stage `name`, or recompute it if the cache has since been cleared."""
        entry = self._read_entry(self.spec.stage_keys[name])
        return entry["output"] if entry else get_stage_outputs(self.extract_features())[name]

    def _run_stages(self, stages: Sequence[Descriptor]) -> tuple[ClipFeatures, dict[str, Arrays]]:
        """Return the features from `stages`, and the people and segmentation entries that gained arrays."""
        cached = {key: self._read_entry(key) for key in (self.people_key, self.spec.segmentation_key)}
        people_entry, labels_entry = (dict(entry) for entry in cached.values())
        frames = read_clip_frames(self.clip, rate=self.spec.vision.rate, max_side=MAX_FRAME_SIDE)
        chunk_features = []
        for chunk_index, chunk in enumerate(iter_video_chunks(frames, self.spec.vision)):
            people = self._load_or_track_people(chunk, select_prefix(f"{chunk_index}", people_entry))
            people_by_name = {f"{chunk_index}.{index}": person for index, person in enumerate(people)}
            # A person's keyframes are a separate `Person`, which is segmented separately.
            views = people_by_name | {
                f"{name}.keyframes": person.keyframes
                for name, person in people_by_name.items()
                if person.keyframes is not person
            }
            for name in views.keys() & labels_entry.keys():
                views[name].cached_labels = _unpack_labels(labels_entry[name])
            chunk_features.append(extract_chunk_features(chunk, people, stages))
            for name, person in people_by_name.items():
                people_entry |= add_prefix(name, _pack_person(person))
            labels_entry |= {
                name: _pack_labels(view.cached_labels)
                for name, view in views.items()
                if view.cached_labels is not None
            }
        entries = {self.people_key: people_entry, self.spec.segmentation_key: labels_entry}
        changed_entries = {key: entry for key, entry in entries.items() if len(entry) > len(cached[key])}
        return ClipFeatures.concatenate(chunk_features), changed_entries

    def _load_or_track_people(self, chunk: VideoChunk, packed_people: Arrays) -> list[Person]:
        if not packed_people:
            return track_people(chunk.images, self.spec.vision)
        entries = (select_prefix(person_index, packed_people) for person_index in ("0", "1"))
        return [Person(chunk.images, self.spec.vision, **_unpack_person(entry)) for entry in entries if entry]

    def _read_stage_outputs(self) -> Arrays:
        return {
            stage.name: entry["output"]
            for stage in self.stages
            if (entry := self._read_entry(self.spec.stage_keys[stage.name]))
        }

    def _read_entry(self, key: str) -> Arrays:
        return self.cache.read_entry(key) if self.cache else {}

    def _write_entries(
        self, features: ClipFeatures, mask_entries: dict[str, Arrays], messages: list[str]
    ) -> None:
        if not self.cache:
            return
        for key, arrays in mask_entries.items():
            self.cache.write_entry(key, arrays, compress=True)
        for name, output in get_stage_outputs(features).items():
            self.cache.write_entry(self.spec.stage_keys[name], {"output": output})
        encoded_messages = np.frombuffer("\n".join(messages).encode(), np.uint8)
        self.cache.write_entry(self.spec.tracking_key, vars(features.tracks) | {"notes": encoded_messages})


def _pack_person(person: Person) -> Arrays:
    """Return the tracker's arrays for `person`, with the boolean masks packed into bits."""
    return {
        "present": person.present,
        "boxes": person.boxes,
        "windows": person.windows,
        "scene_windows": person.scene_windows,
        "body_masks": np.packbits(person.body_masks, axis=-1),
        "object_masks": np.packbits(person.object_masks, axis=-1),
        "is_detected": np.array([person.is_detected]),
    }


def _unpack_person(entry: Arrays) -> dict[str, Any]:
    """Invert `_pack_person`, giving keyword arguments of `Person`."""
    masks = {name: np.unpackbits(entry[name], axis=-1).view(bool) for name in ("body_masks", "object_masks")}
    return entry | masks | {"is_detected": entry["is_detected"].item()}


def _pack_labels(labels: np.ndarray) -> np.ndarray:
    """Pack segmentation `labels` into two bit planes: person and object."""
    return np.packbits([labels == PERSON, labels == OBJECT], axis=-1)


def _unpack_labels(bit_planes: np.ndarray) -> np.ndarray:
    is_person, is_object = np.unpackbits(bit_planes, axis=-1)
    return PERSON * is_person + OBJECT * is_object
