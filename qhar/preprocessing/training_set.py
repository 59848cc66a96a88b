"""The training data that the feature pipeline passes to the classifier and to the open-set detector.

A clip is one labelled video or skeleton sequence, and a temporal crop is a random time range of one, added as
augmentation. The feature pipeline pools each to a vector, weights its features and may reduce them by PCA.
The default, fuzzy weighting, is supervised: it scales each feature by how well it separates the classes. The
open-set detector rejects clips whose embeddings are far from those of the training clips.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Unit-norm CountSketch projections of the samples that the pipeline was fitted on, before PCA.

    CountSketch is a fixed random projection, here to at most 2,048 dimensions, that approximately preserves
    cosine similarity. Whole clips come first, followed by temporal crops.

    Attributes:
        weighted: (embedded samples, dimensions), after fuzzy weighting.
        unweighted: (whole clips, dimensions), before fuzzy weighting, so that they depend on no label.
        sample_index: (embedded samples,), the index of each in its `TrainingSet`.
        scene_groups: (embedded samples,), cross-validation groups. They equal `subject_groups`, unless every
            clip is its own group; then clips of one class with similar backgrounds share a group.
        feature_count: The number of features before the projection.
    """

    weighted: np.ndarray
    unweighted: np.ndarray
    sample_index: np.ndarray
    scene_groups: np.ndarray
    feature_count: int

    @property
    def is_whole_clip(self) -> np.ndarray:
        """A mask over the embedded samples that is False for temporal crops."""
        return np.arange(len(self.weighted)) < len(self.unweighted)


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Labelled samples, of which several may come from one clip: temporal crops, or single frames.

    Attributes:
        inputs: (samples, ...), the classifier's inputs.
        labels: (samples,), class indices in which every value from 0 to the maximum occurs.
        sample_weight: (samples,), positive.
        clip_index: (samples,), the training clip that each sample comes from.
        subject_groups: (samples,), the groups that cross-validation must keep in one fold: an index for each
            subject (the recorded person), or for each clip if subjects are unknown or fewer than three.
        embeddings: Present if the inputs come from a `FeaturePipeline`.
    """

    inputs: np.ndarray
    labels: np.ndarray
    sample_weight: np.ndarray
    clip_index: np.ndarray
    subject_groups: np.ndarray
    embeddings: Embeddings | None = None

    def __post_init__(self) -> None:
        for name in ("labels", "sample_weight", "clip_index", "subject_groups"):
            if (shape := getattr(self, name).shape) != (len(self),):
                raise ValueError(f"{name} must have shape ({len(self)},), like the inputs; got {shape}.")

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def class_count(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def balanced_weights(self) -> np.ndarray:
        """Class-balanced sample weights, with the same sum as `sample_weight`."""
        return balance_class_weights(self.labels, self.sample_weight) * self.sample_weight.mean()

    def compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted mean and standard deviation of `inputs`, in their dtype."""
        mean = np.average(self.inputs, axis=0, weights=self.sample_weight).astype(self.inputs.dtype)
        variance = np.average((self.inputs - mean) ** 2, axis=0, weights=self.sample_weight)
        return mean, np.sqrt(variance).astype(mean.dtype)

    def select_samples(self, index: np.ndarray | slice) -> Self:
        """Return the samples at `index` (indices, a mask or a slice), without embeddings."""
        columns = {name: value[index] for name, value in vars(self).items() if name != "embeddings"}
        return replace(self, **columns, embeddings=None)


def balance_class_weights(labels: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
    """Rescale `sample_weight` so that every class has the same total and the mean weight is 1."""
    weights = sample_weight / np.bincount(labels, sample_weight)[labels]
    return weights / weights.mean()
