"""Find the clips that share footage: exact duplicates, near duplicates and overlapping time ranges.

A clip is a video or a skeleton (joint coordinates), or a time range of one. Its signature is an array (time
steps, width) of coarse brightness values or centred joints. The mismatch of two signatures is the fraction of
one's motion that the other does not explain, in [0, 1]. Content keys are equal for byte-identical data.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from qhar.data.clip import Clip
from qhar.data.duplicates.fingerprint import compute_content_keys, get_time_range
from qhar.data.duplicates.matching import find_matching_pairs
from qhar.data.duplicates.signatures import (
    compute_skeleton_signature,
    compute_video_signature,
    load_cached_signature,
)
from qhar.errors import InputError, collect_warnings
from qhar.splits import label_connected_components
from qhar.workers import Workers

# Thresholds on `compute_mismatch`. Separate recordings from a fixed camera can score as little as 0.1.
# Skeletons have no compression noise.
MAX_VIDEO_MISMATCH, MAX_SKELETON_MISMATCH = 0.075, 0.001
OVERLAP_TOLERANCE_SECONDS = 0.25  # adjacent ranges that were annotated by hand overlap by up to this much

type Pair = tuple[int, int]


class Duplicates(NamedTuple):
    """Relations between clips, by index. In a pair, a group of identical clips appears as its first member.

    Attributes:
        file_groups: Group IDs of shape (n_clips,), equal for clips from one file or from exact copies of it.
        identical_groups: Group IDs of shape (n_clips,), equal for clips with the same content and time range.
        near_pairs: Pairs from different files, of which one is a re-encoded, resized or trimmed copy.
        overlapping_pairs: Pairs of ranges of one file that overlap by more than `OVERLAP_TOLERANCE_SECONDS`,
            or by more than half of the shorter range.
    """

    file_groups: np.ndarray
    identical_groups: np.ndarray
    near_pairs: list[Pair]
    overlapping_pairs: list[Pair]


def find_duplicates(clips: Sequence[Clip], jobs: int | None = 1) -> Duplicates:
    """Compare `clips`, decoding uncached videos in `jobs` processes. An unreadable clip matches nothing."""
    file_keys, clip_keys = compute_content_keys(clips)
    identical = label_connected_components([key] for key in clip_keys)
    distinct = {index: clips[index] for index in np.unique(identical, return_index=True)[1].tolist()}
    source_keys = [keys[0] for keys in file_keys]
    near = [(a, b) for a, b in _find_near_duplicates(distinct, jobs) if source_keys[a] != source_keys[b]]
    overlapping = _find_overlapping_ranges(distinct, source_keys)
    return Duplicates(label_connected_components(file_keys), identical, sorted(near), sorted(overlapping))


def _find_near_duplicates(clips: dict[int, Clip], jobs: int | None) -> Iterator[Pair]:
    """Yield the index pairs whose signatures match, among clips of the same modality and signature width."""
    signatures = {index: load_cached_signature(clip) for index, clip in clips.items() if clip.video}
    uncached = [index for index, signature in signatures.items() if signature is None]
    decoded = Workers(jobs).map(
        _try_compute_signature, [clips[index] for index in uncached], "Finding duplicates"
    )
    signatures.update(zip(uncached, decoded, strict=True))
    signatures |= {
        index: _try_compute_signature(clip)
        for index, clip in clips.items()
        if clip.skeleton and not clip.video
    }

    buckets: dict[tuple[float, int], dict[int, np.ndarray]] = defaultdict(dict)
    for index, signature in signatures.items():
        if signature is not None:
            max_mismatch = MAX_VIDEO_MISMATCH if clips[index].video else MAX_SKELETON_MISMATCH
            buckets[max_mismatch, signature.shape[1]][index] = signature
    for (max_mismatch, _), bucket in buckets.items():
        indices = list(bucket)
        yield from (
            (indices[a], indices[b]) for a, b in find_matching_pairs(list(bucket.values()), max_mismatch)
        )


def _try_compute_signature(clip: Clip) -> np.ndarray | None:
    with collect_warnings(), suppress(InputError):  # feature extraction reports these later
        return compute_video_signature(clip) if clip.video else compute_skeleton_signature(clip)
    return None


def _find_overlapping_ranges(clips: dict[int, Clip], source_keys: Sequence[Hashable]) -> Iterator[Pair]:
    """Yield the index pairs of overlapping ranges with equal `source_keys`, by a sweep over start times."""
    ranges: dict[Hashable, list[tuple[float, float, int]]] = defaultdict(list)
    for index, clip in clips.items():
        start, end = get_time_range(clip)
        ranges[source_keys[index]].append((start, end or math.inf, index))
    for file_ranges in ranges.values():
        active: list[tuple[float, float, int]] = []
        for start, end, index in sorted(file_ranges):
            active = [earlier for earlier in active if earlier[1] > start]
            for other_start, other_end, other_index in active:
                min_duration = min(end - start, other_end - other_start)
                if min(end, other_end) - start > min(OVERLAP_TOLERANCE_SECONDS, min_duration / 2):
                    yield min(index, other_index), max(index, other_index)
            active.append((start, end, index))
