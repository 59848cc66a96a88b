"""Data augmentation by random temporal crops, so that a model also recognises a short window of an action."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qhar.features import ClipFeatures

TARGET_SAMPLE_COUNT = 2048  # beyond this many samples, further crops add little accuracy
CROP_LENGTH_RANGE = (0.35, 0.95)  # as a fraction of the clip
WEIGHT_EXPONENT = 5  # a crop's weight is its length to this power, since a short one may miss the action


class AugmentedClips(NamedTuple):
    """The whole clips followed by their crops, with each one's source clip and its weight in (0, 1]."""

    clips: list[ClipFeatures]
    clip_index: np.ndarray
    sample_weight: np.ndarray


def add_temporal_crops(
    clips: Sequence[ClipFeatures], crops_per_clip: int, rng: np.random.Generator
) -> AugmentedClips:
    """Append about `crops_per_clip` crops of each clip; fewer for a large set, none for matrix rows."""
    clip_count = len(clips)
    # `row` is set only if the clip is one row of a precomputed feature matrix, which has no time axis.
    max_crop_count = max(TARGET_SAMPLE_COUNT - clip_count, clip_count // 2) if clips[0].row is None else 0
    samples, clip_index, lengths = list(clips), list(range(clip_count)), [1.0] * clip_count
    for index in np.resize(
        rng.permutation(clip_count), min(crops_per_clip * clip_count, max_crop_count)
    ).tolist():
        length = rng.uniform(*CROP_LENGTH_RANGE)
        start = rng.uniform(0, 1 - length)
        crop = clips[index].crop_time(start, start + length)
        if crop.has_people == clips[index].has_people:  # discard a crop in which the person never appears
            samples.append(crop)
            clip_index.append(index)
            lengths.append(length)
    return AugmentedClips(samples, np.array(clip_index), np.array(lengths) ** WEIGHT_EXPONENT)
