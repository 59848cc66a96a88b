"""Extract the features of a whole data set.

Cache hits are loaded in this process, and the remaining videos go to the workers. Every unreadable file is
reported in one error, and repeated warnings are grouped.

A `Clip` refers to a `video`, a `skeleton` (joint positions over time) or both, or else holds a `row` of
precomputed features. A stage is a feature extractor or another cached step, such as pose estimation
(`spec.pose`); `spec.video` and `spec.skeletons` say which inputs to read. `CachedVideo` runs the stages on
one video through a disk cache. In the resulting `ClipFeatures`, `people` and `scene` map descriptor (feature
extractor) names to per-frame arrays, and `poses` holds the estimated joints, NaN where there are none.
"""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from qhar.data import Clip, Dataset
from qhar.data.skeleton.reading import read_skeleton
from qhar.errors import BadFilesError, InputError, QharWarning
from qhar.features.clip_features import ClipFeatures
from qhar.features.extraction.cached_video import NOT_CACHED_PREFIX, CachedVideo
from qhar.features.extraction.spec import ExtractionSpec
from qhar.workers import Workers

NO_PERSON_WARNING = "nobody was found, so the whole frame was described"
NO_POSE_WARNING = "no pose was found, so the clip has no estimated skeleton"
MAX_IN_MEMORY_BYTES = 2**29  # of descriptor arrays; those of later clips are loaded lazily from the cache

type ExtractionResult = ClipFeatures | str | None  # the features, an error message, or None for a cache miss


def extract_dataset_features(
    data: Dataset, spec: ExtractionSpec, workers: Workers
) -> tuple[Dataset, list[ClipFeatures]]:
    """Extract the features of every clip in `data`.

    Args:
        data: The clips. If `data.skip_bad`, unreadable ones are dropped with a warning.
        spec: The stages to run. Their pretrained weights are downloaded before any clip is read.
        workers: The pool that processes the cache misses.

    Returns:
        The usable clips, and the features of each in the same order.

    Raises:
        BadFilesError: If any clip is unreadable and `data.skip_bad` is False.
        InputError: If no clip is usable.
    """
    videos = [clip for clip in data if clip.video is not None]
    needs_poses = any(not _uses_own_skeleton(spec, clip) for clip in videos)
    spec = spec.restrict_inputs(video=bool(videos), skeletons=True, poses=needs_poses).pin_weights()
    total_bytes = 0

    def limit_memory(clip: Clip, result: ExtractionResult) -> ExtractionResult:
        nonlocal total_bytes
        if not isinstance(result, ClipFeatures) or not isinstance(clip.video, Path):
            return result
        total_bytes += sum(array.nbytes for array in (*result.people.values(), *result.scene.values()))
        if total_bytes <= MAX_IN_MEMORY_BYTES or any(
            text.startswith(NOT_CACHED_PREFIX) for text in result.warnings
        ):
            return result
        return _open_cached_video(spec, clip).make_lazy(result)

    results = {clip: limit_memory(clip, _extract_clip_features(spec, clip, cache_only=True)) for clip in data}
    if misses := [clip for clip, result in results.items() if result is None]:
        computed = workers.map(partial(_extract_clip_features, spec), misses, "Extracting features")
        results |= {clip: limit_memory(clip, result) for clip, result in zip(misses, computed, strict=True)}

    errors = {clip.name: result for clip, result in results.items() if isinstance(result, str)}
    if errors and not data.skip_bad:
        raise BadFilesError(errors)
    data = data.skip_clips(errors)
    if not len(data):
        lines = ["No clip can be used.", *(f"{name}: {reason}" for name, reason in errors.items())]
        raise InputError("\n  ".join(lines))
    clip_features = [result for clip in data if isinstance(result := results[clip], ClipFeatures)]
    _emit_warnings(data.clips, clip_features, errors)
    return data, clip_features


def _uses_own_skeleton(spec: ExtractionSpec, clip: Clip) -> bool:
    """Return whether a skeleton supplied with `clip` is read, which makes pose estimation unnecessary."""
    return clip.skeleton is not None and spec.skeletons


def _open_cached_video(spec: ExtractionSpec, clip: Clip) -> CachedVideo:
    skipped_stage = spec.pose if _uses_own_skeleton(spec, clip) else None
    return CachedVideo(clip, spec, [stage for stage in spec.video_stages if stage is not skipped_stage])


def _extract_clip_features(spec: ExtractionSpec, clip: Clip, *, cache_only: bool = False) -> ExtractionResult:
    """Return the features of `clip` or an error message; with `cache_only`, None instead of decoding."""
    if clip.row:
        return ClipFeatures(row=clip.row.values)
    try:
        features: ClipFeatures | None = ClipFeatures()
        if clip.video is not None and spec.video:
            video = _open_cached_video(spec, clip)
            features = video.load_cached() if cache_only else video.extract_features()
        return features and replace(
            features,
            skeleton=read_skeleton(clip) if _uses_own_skeleton(spec, clip) else None,
            warnings=features.warnings + _get_detection_warnings(features),
        )
    except InputError as error:
        return str(error)


def _get_detection_warnings(features: ClipFeatures) -> tuple[str, ...]:
    if not features.has_people:
        return (NO_PERSON_WARNING,)
    poses = features.poses
    return (NO_POSE_WARNING,) if poses is not None and not np.nan_to_num(poses).any() else ()


def _emit_warnings(
    clips: Sequence[Clip], clip_features: Sequence[ClipFeatures], errors: dict[str, str]
) -> None:
    """Warn once for each distinct message, naming up to three clips, and once for each skipped clip."""
    names_by_message = defaultdict(list)
    for clip, features in zip(clips, clip_features, strict=True):
        for message in features.warnings:
            names_by_message[message].append(clip.name)
    for message, names in names_by_message.items():
        remainder = f" and {len(names) - 3} more" if len(names) > 3 else ""
        warnings.warn(f"{', '.join(names[:3])}{remainder}: {message}", QharWarning, stacklevel=4)
    for name, reason in errors.items():
        warnings.warn(f"Skipped {name}: {reason}", QharWarning, stacklevel=4)
