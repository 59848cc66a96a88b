"""`ClipFeatures`, the output of feature extraction and the input of every `Method`.

It holds one clip's per-frame descriptors and tracks. It depends on no other clip, so it can be cached.

A `Method` is a classifier of clips. A descriptor is a feature extractor, such as HoG, that gives one row per
frame: of a square crop around one person (its crop window), or of the whole scene. A video is processed in
chunks of a few seconds. A `Skeleton` holds `joints` of shape (frames, people, joints, 2 or 3).
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from qhar.data import Skeleton

ABSENT, WHOLE_FRAME, DETECTED = 0, 1, 2  # the values of `Tracks.visibility`


@dataclass(frozen=True, eq=False)
class LazyArrays(Mapping[str, np.ndarray]):
    """A mapping that calls `load_array(name)` on every access, so that its arrays occupy no memory."""

    names: tuple[str, ...]
    load_array: Callable[[str], np.ndarray]

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise KeyError(name)
        return self.load_array(name)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def derive_arrays(
    source: Mapping[str, np.ndarray], names: Iterable[str], compute_array: Callable[[str], np.ndarray]
) -> Mapping[str, np.ndarray]:
    """Map each of `names` to `compute_array(name)`: lazily if `source` is lazy, and otherwise eagerly."""
    arrays = LazyArrays(tuple(names), compute_array)
    return arrays if isinstance(source, LazyArrays) else dict(arrays)


@dataclass(frozen=True, eq=False, repr=False)
class Tracks:
    """The per-frame positions of a clip's one or two most prominent people.

    Attributes:
        visibility: Shape (frames, people), uint8. `DETECTED` where the person is in view, `ABSENT` where they
            are not, and `WHOLE_FRAME` where nobody was detected and the whole frame is used instead.
        scene_windows: Shape (frames, people, 3), float32. The centre x, centre y and side of each crop
            window, in pixels, with camera motion removed.
        boxes: Shape (frames, people, 4), float32. The left, top, right and bottom of each bounding box, in
            pixels of the decoded frame.
        mask_motion: Shape (frames, people, 2), float32. The change in the person's mask to the next frame:
            its total, and its sum weighted from -1 at the crop's left edge to 1 at the right.

    Raises:
        ValueError: If the shapes are inconsistent.
    """

    visibility: np.ndarray
    scene_windows: np.ndarray
    boxes: np.ndarray
    mask_motion: np.ndarray

    def __post_init__(self) -> None:
        for name, width in (("scene_windows", 3), ("boxes", 4), ("mask_motion", 2)):
            shape = getattr(self, name).shape
            if self.visibility.ndim != 2 or shape != (*self.visibility.shape, width):
                raise ValueError(
                    f"{name} must have shape (frames, people, {width}) and visibility (frames, people);"
                    f" got {shape} and {self.visibility.shape}."
                )


@dataclass(frozen=True, eq=False, repr=False)
class ClipFeatures:
    """The extracted features of one clip, before pooling and scaling.

    `Recognizer.describe` returns one for each clip, and a `Method` receives them in `fit` and
    `predict_proba`. The first five fields come from the video, sampled at the `rate` setting. The arrays
    may be views of another clip's, so do not modify them in place.

    Attributes:
        tracks: The positions of the tracked people, or None if no video was read.
        people: The output of each person descriptor by name, of shape (frames, people, width), float16 or
            float32. For large data sets, each access reads the array from the feature cache.
        scene: The output of each scene descriptor by name, of shape (frames, width), likewise.
        poses: Estimated joints of shape (frames, people, 23, 5), float32: x and y in pixels, then x, y and z
            in metres from the hips. NaN in frames with no pose; None without the `pose` setting.
        thumbnails: RGB uint8 crops of shape (frames, people, 64, 64, 3); None without the `thumbnails`
            setting.
        skeleton: The skeleton supplied with the clip, if there is one and a descriptor uses it.
        row: The feature vector (n_features,) of a clip that is one row of a precomputed matrix.
        warnings: The warning messages from extraction.

    Raises:
        ValueError: If an array's leading dimensions do not match those of `tracks`.
    """

    tracks: Tracks | None = None
    people: Mapping[str, np.ndarray] = field(default_factory=dict)
    scene: Mapping[str, np.ndarray] = field(default_factory=dict)
    poses: np.ndarray | None = None
    thumbnails: np.ndarray | None = None
    skeleton: Skeleton | None = None
    row: np.ndarray | None = None
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        shape = self.tracks.visibility.shape if self.tracks else (0, 0)
        # Validating lazy arrays would load them.
        people, scene = ({} if isinstance(each, LazyArrays) else each for each in (self.people, self.scene))
        for name, array, leading_shape, ndim in (
            *((name, array, shape, 3) for name, array in people.items()),
            *((name, array, shape[:1], 2) for name, array in scene.items()),
            ("poses", self.poses, shape, 4),
            ("thumbnails", self.thumbnails, shape, 5),
        ):
            if array is not None and (array.ndim, array.shape[: len(leading_shape)]) != (ndim, leading_shape):
                raise ValueError(
                    f"{name} has the shape {array.shape}; expected {ndim} dimensions that start with"
                    f" {leading_shape}, to match tracks."
                )

    def __repr__(self) -> str:
        return f"ClipFeatures({', '.join(f'{name}={array.shape}' for name, array in self.iter_arrays())})"

    @property
    def n_frames(self) -> int:
        """The number of sampled video frames; 0 if no video was read."""
        return len(self.tracks.visibility) if self.tracks else 0

    @property
    def has_people(self) -> bool:
        """False only for a video without a skeleton in which nobody was detected."""
        return self.tracks is None or self.n_people > 0

    @property
    def n_people(self) -> int:
        """The number of people in `skeleton`, or else the number detected in the video."""
        if self.skeleton:
            return self.skeleton.joints.shape[1]
        return int((self.tracks.visibility == DETECTED).any(axis=0).sum()) if self.tracks else 0

    def iter_arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield `(name, array)` for each field of `tracks`, each descriptor and each other array present."""
        yield from vars(self.tracks).items() if self.tracks else ()
        yield from (*self.people.items(), *self.scene.items())
        joints = self.skeleton.joints if self.skeleton else None
        optional = {"poses": self.poses, "thumbnails": self.thumbnails, "skeleton": joints, "row": self.row}
        yield from ((name, array) for name, array in optional.items() if array is not None)

    def crop_time(self, start: float, end: float) -> Self:
        """Return a temporal crop of the clip.

        Args:
            start: The start of the crop, as a fraction of the clip's duration in [0, 1].
            end: The end of the crop, likewise.

        Returns:
            Features with at least one frame, whose arrays are views of this clip's.
        """

        def get_frame_slice(frame_count: int) -> slice:
            first = min(round(start * frame_count), frame_count - 1)
            return slice(first, max(round(end * frame_count), first + 1))

        frames = get_frame_slice(self.n_frames)
        skeleton = self.skeleton and self.skeleton.slice_frames(get_frame_slice(len(self.skeleton.joints)))
        cropped = self._map_arrays(lambda array: array[frames], lambda array: array[frames])
        return replace(cropped, skeleton=skeleton)

    @staticmethod
    def concatenate(parts: Sequence[ClipFeatures]) -> ClipFeatures:
        """Concatenate the video features of consecutive chunks along the frame axis.

        Args:
            parts: The chunks' features in temporal order, each with `tracks` and the same descriptors.

        Returns:
            The joined features. The person axis is zero-padded to the largest number of people, and is
            reordered so that each person keeps their index. `skeleton`, `row` and `warnings` are the first
            part's.
        """
        person_count = max(part.tracks.visibility.shape[1] for part in parts if part.tracks)

        def pad_people(array: np.ndarray) -> np.ndarray:
            return np.pad(array, [(0, 0), (0, person_count - array.shape[1]), *[(0, 0)] * (array.ndim - 2)])

        def concatenate_frames(*arrays: np.ndarray) -> np.ndarray:
            return np.concatenate(arrays)

        aligned: list[ClipFeatures] = []
        for part in parts:
            part = part._map_arrays(pad_people)
            if aligned and _are_people_swapped(aligned[-1].tracks, part.tracks):
                part = part._map_arrays(lambda array: array[:, ::-1])
            aligned.append(part)
        return aligned[0]._map_arrays(concatenate_frames, concatenate_frames, aligned[1:])

    def _map_arrays(
        self,
        map_person: Callable[..., np.ndarray],
        map_scene: Callable[..., np.ndarray] = np.asarray,
        others: Sequence[ClipFeatures] = (),
    ) -> Self:
        """Apply `map_person` to each (frames, people, ...) array and `map_scene` to each scene array.

        As with `map`, the corresponding arrays of `others` are passed as further arguments.
        """
        if self.tracks is None:
            return self
        clips: list[ClipFeatures] = [self, *others]
        return replace(
            self,
            tracks=Tracks(*map(map_person, *(vars(clip.tracks).values() for clip in clips), strict=True)),
            people=derive_arrays(
                self.people, self.people, lambda name: map_person(*(clip.people[name] for clip in clips))
            ),
            scene=derive_arrays(
                self.scene, self.scene, lambda name: map_scene(*(clip.scene[name] for clip in clips))
            ),
            poses=None if self.poses is None else map_person(*(clip.poses for clip in clips)),
            thumbnails=None if self.thumbnails is None else map_person(*(clip.thumbnails for clip in clips)),
        )


def _are_people_swapped(before: Tracks | None, after: Tracks | None) -> bool:
    """Return whether the nearest pair of people across a chunk boundary have different person indices."""
    if before is None or after is None:
        return False
    distances = np.abs(before.scene_windows[-1, :, None] - after.scene_windows[0]).sum(axis=2)
    both_visible = np.outer(before.visibility[-1], after.visibility[0]) > 0
    nearest_pair = np.unravel_index(np.where(both_visible, distances, np.inf).argmin(), distances.shape)
    return bool(nearest_pair[0] != nearest_pair[1])
