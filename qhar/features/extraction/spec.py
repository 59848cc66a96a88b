"""`ExtractionSpec`: the stages that extract a clip's features, with their parameters and cache keys.

A stage is an unfitted step whose output is cached: the person detector, pose estimation, thumbnails, or a
descriptor. A descriptor is a feature extractor, whose `needs` names its input: a tracked "person", a "scene"
(a chunk of a few seconds of whole frames), or a "skeleton" (joint positions over time). A `ClipFeatures` is
one clip's result: `tracks` are its people's positions, `people` and `scene` map descriptor names to arrays,
`poses` are estimated joints, `skeleton` is supplied joints, and `row` is a precomputed feature vector.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from qhar.errors import InputError
from qhar.features.clip_features import ClipFeatures, derive_arrays
from qhar.features.descriptors.auxiliary import PoseStage, ThumbnailStage
from qhar.features.descriptors.base import DESCRIPTORS, INPUT_KINDS, Descriptor
from qhar.features.pooling import Pooling
from qhar.settings import Settings, VisionSettings
from qhar.stage import build_stage, hash_package_files, hash_value
from qhar.vision.detection.base import Detector, resolve_detector

# These name other feature blocks, other arrays in the file that `qhar.extract` saves, or other stages.
RESERVED_NAMES = ("heading", "matrix", "paths", "labels", "subjects", PoseStage.name, ThumbnailStage.name)


@dataclass(frozen=True)
class ExtractionSpec:
    """The resolved configuration of feature extraction, which a model file records.

    `Settings` holds what the user requested. Here every name is resolved to a stage with all its parameters.

    Attributes:
        vision: The vision settings, whose `detector` is a `Detector` instance.
        descriptors: The descriptors, with unique names.
        pooling: The parameters of pooling over time and people.
        pose: The pose estimation stage, or None.
        thumbnails: The stage that stores each person's crops, or None.
        video: Whether to read a clip's video.
        skeletons: Whether to read a skeleton that is supplied with a clip.

    Raises:
        InputError: If a descriptor's `name` is reserved or repeated, or its `needs` is invalid.
    """

    vision: VisionSettings
    descriptors: tuple[Descriptor, ...]
    pooling: Pooling = field(default_factory=Pooling)
    pose: PoseStage | None = None
    thumbnails: ThumbnailStage | None = None
    video: bool = True
    skeletons: bool = True

    def __post_init__(self) -> None:
        for descriptor in self.descriptors:
            if descriptor.name in RESERVED_NAMES or self.descriptor_names.count(descriptor.name) > 1:
                raise InputError(
                    f"The descriptor name {descriptor.name!r} is taken; names must be unique, and none of"
                    f" {', '.join(RESERVED_NAMES)}."
                )
            if descriptor.needs not in INPUT_KINDS:
                raise InputError(
                    f"needs of the descriptor {descriptor.name} must be one of {', '.join(INPUT_KINDS)};"
                    f" got {descriptor.needs!r}."
                )

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Resolve the detector and the descriptors in `settings`, dropping duplicate and disabled ones."""
        requested = settings.features.descriptors
        unique = [entry for index, entry in enumerate(requested) if entry not in requested[:index]]
        descriptors = tuple(filter(None, (_build_descriptor(entry, settings) for entry in unique)))
        needs_skeletons = any(descriptor.needs == "skeleton" for descriptor in descriptors)
        return cls(
            settings.vision.model_copy(update={"detector": resolve_detector(settings.vision.detector)}),
            descriptors,
            pose=PoseStage() if settings.vision.pose and needs_skeletons else None,
            thumbnails=ThumbnailStage() if settings.features.thumbnails else None,
            skeletons=needs_skeletons,
        )

    @cached_property
    def descriptor_names(self) -> list[str]:
        return [descriptor.name for descriptor in self.descriptors]

    @property
    def detector(self) -> Detector:
        return self.vision.detector

    @property
    def video_stages(self) -> tuple[Descriptor, ...]:
        """The stages that run on video: person and scene descriptors, then `pose` and `thumbnails`."""
        descriptors = (descriptor for descriptor in self.descriptors if descriptor.needs != "skeleton")
        return (*descriptors, *filter(None, (self.pose, self.thumbnails)))

    @cached_property
    def decoding_key(self) -> str:
        """A hash of the code and settings that determine the decoded video chunks."""
        code_hash = hash_package_files(
            "data/video/*.py", "vision/chunks.py", "vision/exposure.py", "vision/scene_motion.py"
        )
        return hash_value([code_hash, self.vision.rate, self.vision.brighten])

    @cached_property
    def tracking_key(self) -> str:
        """The cache key of the tracks: `decoding_key`, the vision code and the detector."""
        code_hash = hash_package_files("vision/**/*.py", "features/extraction/video.py")
        return hash_value([self.decoding_key, code_hash, self.detector])

    @cached_property
    def segmentation_key(self) -> str:
        """The cache key of the segmentation labels: `tracking_key` and every vision setting but `pose`."""
        return hash_value([self.tracking_key, dict(self.vision) | {"pose": None}])

    @cached_property
    def stage_keys(self) -> dict[str, str]:
        """The cache key of the output of each of `video_stages`, by name."""
        input_keys = {"scene": self.decoding_key, "person": self.segmentation_key}
        # A stage's own key covers only the file that defines it, and these are what those files share.
        code_hash = hash_package_files(
            "features/descriptors/cells.py",
            "features/descriptors/hog.py",
            "features/backbones.py",
            "features/transformers_models.py",
            "features/pooling.py",
        )
        return {
            stage.name: hash_value([input_keys[stage.needs], code_hash, stage]) for stage in self.video_stages
        }

    def __getstate__(self) -> dict[str, Any]:
        """Include the cache keys. A worker lacks the source of a user's stage, so it could compute others."""
        return {"stage_keys": self.stage_keys} | vars(self)

    def to_device(self, device: str) -> Self:
        """Return a spec whose descriptors run on the torch `device`. The cache keys do not change."""
        if all(stage.device == device for stage in self.descriptors):
            return self
        return replace(self, descriptors=tuple(stage.to_device(device) for stage in self.descriptors))

    def is_superset_of(self, other: ExtractionSpec) -> bool:
        """Return whether features extracted with this spec contain all that `other` would extract."""
        covers_tracks = self.tracking_key == other.tracking_key or not other.video_stages
        covers_skeletons = not other.skeletons or (self.skeletons and bool(self.pose) == bool(other.pose))
        return covers_tracks and covers_skeletons and other.stage_keys.items() <= self.stage_keys.items()

    def select_features(self, clip: ClipFeatures) -> ClipFeatures:
        """Return the part of `clip` that this spec would extract. `clip` must come from a superset of it."""
        skeleton = clip.skeleton if self.skeletons else None
        if not self.video_stages:
            return ClipFeatures(skeleton=skeleton, row=clip.row)
        return replace(
            clip,
            people=self._select_descriptors(clip.people),
            scene=self._select_descriptors(clip.scene),
            poses=clip.poses if self.pose else None,
            thumbnails=clip.thumbnails if self.thumbnails else None,
            skeleton=skeleton,
        )

    def _select_descriptors(self, arrays: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        return derive_arrays(
            arrays, (name for name in arrays if name in self.descriptor_names), arrays.__getitem__
        )

    def pin_weights(self) -> Self:
        """Return a spec that records the revision and hash of all its pretrained weights.

        Missing weights are downloaded, and hashes that are already recorded are verified.
        """
        if not self.video:
            return self
        return replace(
            self,
            vision=self.vision.model_copy(update={"detector": self.detector.pin_weights()}),
            descriptors=tuple(map(_pin_descriptor, self.descriptors)),
            pose=self.pose and self.pose.pin_weights(),
        )

    def restrict_inputs(self, *, video: bool, skeletons: bool, poses: bool) -> Self:
        """Return a spec that ignores each input whose flag is False: video, supplied skeletons or poses."""
        return replace(
            self,
            video=video and bool(self.video and self.video_stages),
            skeletons=skeletons and self.skeletons,
            pose=self.pose if poses else None,
        )

    def restrict_to_clips(self, clips: Sequence[ClipFeatures]) -> Self:
        """Return a spec without the inputs that all `clips` lack; a model fitted on them ignores those."""
        return self.restrict_inputs(
            video=any(clip.tracks for clip in clips),
            skeletons=any(clip.skeleton for clip in clips),
            poses=any(clip.poses is not None for clip in clips),
        )


def _build_descriptor(entry: Any, settings: Settings) -> Descriptor | None:
    """Build one `entry` of the `descriptors` setting: a name, a mapping, a class or an instance."""
    if isinstance(entry, str) and entry in DESCRIPTORS.built_in:
        return DESCRIPTORS[entry].from_settings(settings)
    return build_stage(DESCRIPTORS, Descriptor, entry)


def _pin_descriptor(descriptor: Descriptor) -> Descriptor:
    """Pin the weights of `descriptor` and keep its device, which is not a constructor parameter."""
    pinned = descriptor.pin_weights()
    return pinned if pinned.device == descriptor.device else pinned.to_device(descriptor.device)
