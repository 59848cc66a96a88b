"""`Person`: one tracked person, whose crops, segmentation and pose are computed on first access.

A chunk is a few seconds of video with no cuts. A descriptor is a feature extractor; its `needs` attribute
says which input it takes. Segmentation takes the detector's coarse masks, looks for a held object by colour
if the detector reported too few (`find_held_object`), and moves the boundaries onto image edges
(`refine_labels`).
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from qhar.settings import VisionSettings
from qhar.vision.denoising import apply_bilateral_filter
from qhar.vision.objects import MIN_OBJECT_FRAME_FRACTION, find_held_object
from qhar.vision.pose import estimate_pose
from qhar.vision.segmentation import BACKGROUND, OBJECT, PERSON, refine_labels
from qhar.vision.tracking.crops import CROP_SIZE, crop_image


@dataclass(eq=False, repr=False)
class Person:
    """One person tracked through a video chunk: the input of a descriptor whose `needs` is `"person"`.

    The first axis of every array is the frame, including frames in which the person is not `present`.
    `images`, `labels`, `masks` and `poses` are computed only if a descriptor reads them.

    Attributes:
        frames: The chunk's whole frames, uint8 RGB of shape (n_frames, height, width, 3).
        settings: The frame rate, and the settings for denoising and segmentation.
        present: Whether the person is visible, bool of shape (n_frames,).
        boxes: Bounding boxes (left, top, right, bottom) in the pixels of `frames`, float of shape
            (n_frames, 4). They are zero where the person is not present.
        windows: The square (centre x, centre y, side) of each crop in the pixels of `frames`, float of shape
            (n_frames, 3). They are smoothed over time, and interpolated where the person is not present.
        scene_windows: `windows` with camera motion removed, in the pixels of the chunk's middle frame.
        body_masks: The detector's coarse masks of the person in the crops, bool of shape (n_frames, 96, 96).
        object_masks: The detector's coarse masks of objects within reach, of the same dtype and shape.
        is_detected: False if nobody was detected; the boxes and crops then cover the whole frame.
        partner: The other person of a pair, while their descriptors are computed. Otherwise None.
        cached_labels: The value of `labels` once it has been computed or read from the feature cache.
    """

    frames: np.ndarray
    settings: VisionSettings
    present: np.ndarray
    boxes: np.ndarray
    windows: np.ndarray
    scene_windows: np.ndarray
    body_masks: np.ndarray
    object_masks: np.ndarray
    is_detected: bool = True
    partner: Person | None = field(default=None, init=False)
    cached_labels: np.ndarray | None = None

    @property
    def keyframes(self) -> Person:
        """This person in one of every `settings.stride` frames, for costly features that change slowly."""
        return self if self.settings.stride == 1 else self._subsampled

    def upsample_keyframe_values(self, values: np.ndarray) -> np.ndarray:
        """Upsample per-keyframe values to every frame, by repetition.

        Args:
            values: One row for each frame of `keyframes`, of shape (n_keyframes, ...).

        Returns:
            An array of shape (n_frames, ...).
        """
        return values.repeat(self.settings.stride, axis=0)[: len(self.frames)]

    def crops(self, size: int = CROP_SIZE, *, step: int = 1) -> np.ndarray:
        """Return square crops around the person, without denoising.

        Args:
            size: The side of each crop, in pixels.
            step: The stride between the frames to crop, starting with the first.

        Returns:
            uint8 RGB of shape (ceil(n_frames / step), size, size, 3). Where a window extends beyond the
            frame, the frame's border pixels are replicated.
        """
        pairs = zip(self.frames[::step], self.windows[::step], strict=True)
        return np.stack([crop_image(frame, window, size=size) for frame, window in pairs])

    @cached_property
    def images(self) -> np.ndarray:
        """Crops, uint8 RGB of shape (n_frames, 96, 96, 3), bilateral-filtered if `settings.denoise` is on."""
        if not self.settings.denoise:
            return self.crops()
        return np.stack(
            [
                apply_bilateral_filter(
                    image, sigma_space=self.settings.sigma_space, sigma_range=self.settings.sigma_range
                )
                for image in self.crops()
            ]
        )

    @property
    def labels(self) -> np.ndarray:
        """The segmentation of `images`, uint8 of shape (n_frames, 96, 96).

        Pixels are 0 for the background, 1 for the person and 2 for a held object. All are 1 if
        `settings.segment` is off or nobody was detected.
        """
        if self.cached_labels is None:
            self.cached_labels = self._segment_crops()
        return self.cached_labels

    @property
    def masks(self) -> np.ndarray:
        """The pixels of the person and any held object in `images`, bool of shape (n_frames, 96, 96)."""
        return self.labels != BACKGROUND

    @cached_property
    def poses(self) -> np.ndarray:
        """BlazePose joints in the `qhar23` layout, float32 of shape (n_frames, 23, 5).

        The last axis is x and y in the pixels of `frames`, then x, y and z in metres from the hips. Frames
        without a pose are NaN. The model is downloaded on first use; `QharError` is raised if that fails.
        """
        return estimate_pose(self.frames, self.windows, self.present)

    @cached_property
    def _subsampled(self) -> Person:
        frame_count, stride = len(self.frames), self.settings.stride
        indices = np.minimum(np.arange(0, frame_count, stride) + stride // 2, frame_count - 1)
        return replace(
            self,
            frames=self.frames[indices],
            present=self.present[indices],
            boxes=self.boxes[indices],
            windows=self.windows[indices],
            scene_windows=self.scene_windows[indices],
            body_masks=self.body_masks[indices],
            object_masks=self.object_masks[indices],
            cached_labels=None,
        )

    def _segment_crops(self) -> np.ndarray:
        if not (self.is_detected and self.settings.segment):
            return np.full(self.body_masks.shape, PERSON, np.uint8)
        is_object_detected = (
            self.object_masks.any(axis=(1, 2)).sum() > MIN_OBJECT_FRAME_FRACTION * self.present.sum()
        )
        object_masks = (
            self.object_masks if is_object_detected else find_held_object(self.images, self.body_masks)
        )
        coarse_labels = np.where(object_masks, OBJECT, self.body_masks * PERSON).astype(np.uint8)
        refine = partial(
            refine_labels,
            library=self.settings.library,
            sigma_space=self.settings.sigma_space,
            sigma_range=self.settings.sigma_range,
        )
        return np.stack([*map(refine, self.images, coarse_labels, strict=True)])
