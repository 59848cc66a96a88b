"""`Descriptor`, the base class of feature extractors, and the registry of the built-in ones.

`Stage`, the base class, supplies the cache key. A `State` maps names to fitted values. `pool_over_time`
reduces per-frame rows to their means in `phase_count` overlapping temporal windows, plus a row each for their
spread and their peak. A feature block is a named group of columns that is scaled as a unit.
"""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np

from qhar.data import Skeleton
from qhar.errors import QharError
from qhar.features.pooling import pool_over_time
from qhar.registry import Registry
from qhar.settings import Settings
from qhar.stage import Stage
from qhar.state import State

INPUT_KINDS = ("person", "scene", "skeleton")  # the valid values of `Descriptor.needs`


class Descriptor(Stage):
    """Base class of feature extractors.

    A subclass implements `describe`, and `mirror` if its features distinguish left from right. qhar caches
    the output for a video, pools it over time and people, and scales it. The constructor's arguments are the
    descriptor's parameters: keep them in attributes of the same names, as a dataclass does.

    Attributes:
        name: The name in settings, model files and `ClipFeatures`. It defaults to the class name.
        version: Part of the cache key. A model that was saved with another version refuses to load.
        needs: The input kind of `describe`: "person", "scene" or "skeleton".
        block_variance: The total variance to which the pooled features are scaled, which is their weight
            relative to other descriptors.
        device: The torch device, for a descriptor that runs a network.
    """

    needs: ClassVar[Literal["person", "scene", "skeleton"]] = "person"
    block_variance: ClassVar[float] = 1.0
    device = "cpu"

    @classmethod
    def from_settings(cls, settings: Settings) -> Self | None:
        """Build a built-in descriptor that was selected by its name alone.

        Args:
            settings: The model's settings, from which parameters may be taken.

        Returns:
            The descriptor, or None if `settings` disables it.
        """
        return cls()

    def to_device(self, device: str) -> Self:
        """Return a shallow copy that runs on another device, with the same cache key.

        Args:
            device: A torch device, such as "cuda".
        """
        moved = copy.copy(self)
        vars(moved)["device"] = device  # a subclass may be a frozen dataclass
        return moved

    def describe(self, seen: Any) -> Any:
        """Extract features from one person, video chunk or skeleton.

        Args:
            seen: The input that `needs` selects. A "person" is a `Person`, tracked through a video chunk of
                about six seconds, with `images`, `masks`, `boxes`, `present`, `poses`, `crops(size)` and
                `frames`. A "scene" is a `VideoChunk`, with `images` and `times`. A "skeleton" is a
                `Skeleton`, with `joints`, `layout` and `rate`.

        Returns:
            A finite numeric array of shape (frames, width), or (width,) for all frames together. `width`
            must be the same for every clip. float16 is kept, and other dtypes are converted to float32.

        Raises:
            QharError: If the subclass does not implement it.
        """
        raise QharError(f"The descriptor {self.name} must implement describe({self.needs}).")

    def mirror(self, values: np.ndarray) -> np.ndarray:
        """Return the features that a horizontally flipped person would have. The default is the identity.

        Args:
            values: The output of `describe` for a person, of shape (frames, width).

        Returns:
            An array of the same shape.
        """
        return values

    def fit_skeletons(self, skeletons: Sequence[Skeleton], seed: int) -> State:
        """Fit a skeleton descriptor, without labels. The default fits nothing.

        Args:
            skeletons: The training skeletons.
            seed: The random seed.

        Returns:
            The fitted state, which is saved in the model and passed to `transform_skeletons`.
        """
        return {}

    def transform_skeletons(
        self, skeletons: Sequence[Skeleton], state: State, phase_count: int
    ) -> dict[str, np.ndarray]:
        """Compute fixed-width features of skeletons. The default pools `describe` over time.

        Args:
            skeletons: The skeletons to transform.
            state: The result of `fit_skeletons`.
            phase_count: The number of temporal windows in pooling.

        Returns:
            float32 feature blocks of shape (len(skeletons), width), keyed by the suffix that follows `name`
            in the block's name. The default has one block, with the key "".

        Raises:
            QharError: If the output of `describe` is invalid, or its width varies.
        """
        outputs = [self.validate_output(self.describe(skeleton)) for skeleton in skeletons]
        rows = [each if each.ndim == 1 else pool_over_time(each, phase_count).ravel() for each in outputs]
        if len(widths := sorted({len(row) for row in rows})) > 1:
            raise QharError(f"The width of {self.name} must be the same for every clip; got {widths}.")
        return {"": np.stack(rows, dtype=np.float32)}

    def describe_frames(self, seen: Any, n_frames: int) -> np.ndarray:
        """Call `describe`, validate its output and broadcast it to one row per frame.

        Args:
            seen: The input of `describe`.
            n_frames: The number of frames in `seen`.

        Returns:
            A read-only array of shape (n_frames, width).

        Raises:
            QharError: If the output is invalid, or has another number of rows.
        """
        values = self.validate_output(self.describe(seen))
        if values.ndim == 2 and len(values) != n_frames:
            raise QharError(f"The descriptor {self.name} gave {len(values)} rows for {n_frames} frames.")
        return np.broadcast_to(values, (n_frames, values.shape[-1]))

    def validate_output(self, values: Any) -> np.ndarray:
        """Validate the output of `describe`.

        Args:
            values: An array-like of shape (frames, width) or (width,).

        Returns:
            `values` as a float16 array if it is one, and otherwise as float32.

        Raises:
            QharError: If `values` is empty, not numeric, not finite or of another shape.
        """
        values = np.asarray(values)
        if values.dtype.kind not in "fiub" or values.ndim not in (1, 2) or not values.size:
            raise QharError(
                f"The descriptor {self.name} must give numbers of shape (frames, width) or (width,);"
                f" got dtype {values.dtype} and shape {values.shape}."
            )
        values = values if values.dtype == np.float16 else values.astype(np.float32)
        if not np.isfinite(values).all():
            raise QharError(
                f"The descriptor {self.name} gave NaN or infinity; check that describe handles an empty mask."
            )
        return values


DESCRIPTORS: Registry[type[Descriptor]] = Registry(
    "descriptor",
    {
        "hog": "qhar.features.descriptors.hog:HogDescriptor",
        "gist": "qhar.features.descriptors.gist:GistDescriptor",
        "flow": "qhar.features.descriptors.flow:FlowDescriptor",
        "path": "qhar.features.descriptors.relations:PathDescriptor",
        "object": "qhar.features.descriptors.relations:ObjectDescriptor",
        "scene-flow": "qhar.features.descriptors.scene:SceneFlowDescriptor",
        "scenery": "qhar.features.descriptors.scene:SceneryDescriptor",
        "encoder": "qhar.features.descriptors.encoder:EncoderDescriptor",
        "skeleton": "qhar.features.descriptors.skeleton:SkeletonDescriptor",
        "deep": "qhar.features.descriptors.deep:DeepDescriptor",
    },
)
