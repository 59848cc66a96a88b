"""The `deep` descriptor: a pretrained image backbone's features of each person's crops.

A backbone is a frozen network that returns one feature row per image. `person.crops(size, step=step)` gives
square RGB images around one tracked person, in one of every `step` frames. `person.present` has one element
per frame, and `person.settings.rate` is the frame rate. `mirror`, which is inherited, would convert the rows
to those of the horizontally flipped video.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from qhar.features.backbones import Backbone, load_backbone, resolve_backbone_version
from qhar.features.descriptors.base import Descriptor
from qhar.settings import Settings
from qhar.vision.person import Person


@dataclass(frozen=True)
class DeepDescriptor(Descriptor):
    """Backbone embeddings of a person's crops. They cannot be mirrored, so `mirror` is the identity.

    Attributes:
        backbone: The hub id or directory of the network; see `load_backbone`.
        maps: Whether a timm network returns its last feature maps instead of pooled features.
        rate: The sampling rate, in frames per second. Each row is repeated until the next sample.
        side: The crop size in pixels, before resizing to the network's input size. With `native`, it is
            raised to at least that size.
        revision: The hub revision of the weights; set by `pin_weights`.
        sha256: The expected hash of the weights; set by `pin_weights`.
        native: Whether to use the network's own preprocessing; see `load_backbone`.
    """

    name = "deep"

    backbone: str
    maps: bool = False
    rate: float = 2.5
    side: int = 224
    revision: str | None = None
    sha256: str | None = None
    native: bool = True

    @classmethod
    def from_settings(cls, settings: Settings) -> Self | None:
        return cls(settings.features.backbone) if settings.features.backbone else None

    @property
    def network(self) -> Backbone:
        """The loaded backbone, which is cached per process."""
        return load_backbone(self.backbone, self.revision, self.sha256, maps=self.maps, native=self.native)

    def pin_weights(self) -> Self:
        revision, sha256 = resolve_backbone_version(self.backbone, self.revision, self.sha256)
        pinned = replace(self, revision=revision, sha256=sha256)
        _ = pinned.network  # an unusable backbone must fail before any clip is read
        return pinned

    def describe(self, person: Person) -> np.ndarray:
        frame_step = max(round(person.settings.rate / self.rate), 1)
        crop_size = max(self.side, self.network.input_size) if self.native else self.side
        features = self.network(person.crops(crop_size, step=frame_step), device=self.device)
        return features.repeat(frame_step, axis=0)[: len(person.present)].astype(np.float16)
