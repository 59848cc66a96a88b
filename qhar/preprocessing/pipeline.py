"""The fitted transforms from clip features to a classifier's inputs, shared by QI-CNN and the baselines.

ClipFeatures → Vectorizer → FuzzyWeights → Projection → inputs
                                         ↘ CountSketch → embeddings, for open-set detection

`ClipFeatures` holds one clip's per-frame descriptors (feature extractor outputs). `FuzzyWeights` scales each
feature by how well it separates the classes; with `weighting="clusters"` it instead outputs a unit vector
with one value for each class. `Projection` is PCA, here to the input width of the quantum circuit of QI-CNN,
the default classifier. CountSketch is a fixed random projection. Temporal crops are random time ranges of a
clip, added as augmentation.
"""

from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any, NamedTuple, Self

import numpy as np

from qhar.errors import InputError
from qhar.features import ClipFeatures, ExtractionSpec
from qhar.preprocessing.augmentation import add_temporal_crops
from qhar.preprocessing.fuzzy import FuzzyWeights
from qhar.preprocessing.projection import CircuitInputSpec, Projection
from qhar.preprocessing.scene_groups import group_by_scene
from qhar.preprocessing.sketch import compute_count_sketch
from qhar.preprocessing.training_set import Embeddings, TrainingSet
from qhar.preprocessing.vectorizer import Vectorizer
from qhar.settings import FeatureSettings
from qhar.state import State, add_prefix, select_prefix

MAX_PROJECTION_WIDTH = 256  # for the weightings "pca" and "lda", when no circuit sets the width
MAX_FIT_SAMPLES = 4096  # more would barely change the scales, weights and components, and take gigabytes
BATCH_SIZE = 256  # clips transformed at a time

type PooledFeatures = tuple[Vectorizer, np.ndarray]
type Memoizer = Callable[[Any, Callable[[], PooledFeatures]], PooledFeatures]  # (key, compute) → result


class TransformedClips(NamedTuple):
    """The classifier's inputs (clips, width), and unit-norm embeddings (clips, dimensions) before PCA."""

    inputs: np.ndarray
    embeddings: np.ndarray


class FeaturePipeline:
    """Pools, scales, weights and projects the features of clips.

    Args:
        settings: Its `parts` (temporal crops for each clip), `weighting`, `components` (the maximum PCA
            component count) and `spread` (the RMS norm of the samples after PCA) apply.
        extraction_spec: The descriptors that the clips hold.
        input_spec: If given, the inputs are reduced by PCA to what that circuit takes.
        seed: Seeds the augmentation, the skeleton descriptor and the SVD.

    Attributes:
        vectorizer: Pools each clip to one vector.
        fuzzy_weights: None unless `weighting` is "fuzzy" or "clusters".
        projection: None if the weighted features are the inputs.
    """

    def __init__(
        self,
        settings: FeatureSettings,
        extraction_spec: ExtractionSpec,
        input_spec: CircuitInputSpec | None = None,
        seed: int = 0,
    ) -> None:
        self.settings, self.extraction_spec = settings, extraction_spec
        self.input_spec, self.seed = input_spec, seed

    def fit_transform(
        self,
        clips: Sequence[ClipFeatures],
        labels: np.ndarray,
        groups: np.ndarray,
        memoize: Memoizer | None = None,
    ) -> TrainingSet:
        """Fit each step on at most MAX_FIT_SAMPLES samples, and transform every clip and temporal crop.

        Args:
            clips: The training clips.
            labels: The class index of each clip.
            groups: The subject group of each clip.
            memoize: A cache for pooling, the slowest step. It must be specific to `clips`.

        Raises:
            InputError: If the circuit has fewer inputs than there are fuzzy clusters.
        """
        if (
            self.settings.weighting == "clusters"
            and self.input_spec
            and labels.max() >= self.input_spec.width
        ):
            raise InputError(
                f'weighting="clusters" needs an input for each of the {labels.max() + 1} classes, but the'
                f" circuit takes {self.input_spec.width}; raise n_qubits."
            )
        rng = np.random.default_rng(self.seed)
        samples, clip_index, sample_weight = add_temporal_crops(clips, self.settings.parts, rng)
        sample_labels, fit_clip_index = labels[clip_index], _subsample_balanced(labels, rng)
        fit_index = np.r_[fit_clip_index, len(clips) : len(samples)][:MAX_FIT_SAMPLES]

        def fit_vectorizer() -> PooledFeatures:
            vectorizer = Vectorizer(self.extraction_spec, seed=self.seed)
            return vectorizer, vectorizer.fit_transform([samples[index] for index in fit_index])

        key = self.extraction_spec, self.settings.parts, self.seed, fit_index.tolist()
        self.vectorizer, features = memoize(key, fit_vectorizer) if memoize else fit_vectorizer()
        # If every clip is its own group, merge the clips of one class that have similar backgrounds.
        scene_groups = group_by_scene(
            [clips[index] for index in fit_clip_index], labels[fit_clip_index], groups[fit_clip_index]
        )
        self.fuzzy_weights = self._build_fuzzy_weights()
        if self.fuzzy_weights:
            self.fuzzy_weights.fit(features, sample_labels[fit_index], scene_groups)
        inputs, weighted_embeddings = self._apply_weighting(features)
        embeddings = Embeddings(
            weighted=weighted_embeddings,
            unweighted=compute_count_sketch(features[: len(fit_clip_index)]),
            sample_index=fit_index,
            scene_groups=scene_groups[np.searchsorted(fit_clip_index, clip_index[fit_index])],
            feature_count=features.shape[1],
        )
        del features  # it can take a gigabyte, and PCA makes another copy
        self.projection = self._fit_projection(inputs, sample_labels[fit_index], sample_weight[fit_index])
        if self.projection:
            inputs = self.projection.transform(inputs)
        if len(remaining := np.setdiff1d(np.arange(len(samples)), fit_index)):
            remaining_inputs = self.transform([samples[index] for index in remaining]).inputs
            inputs = np.vstack([inputs, remaining_inputs])[np.argsort(np.r_[fit_index, remaining])]
        return TrainingSet(inputs, sample_labels, sample_weight, clip_index, groups[clip_index], embeddings)

    def transform(self, clips: Sequence[ClipFeatures]) -> TransformedClips:
        """Return one input vector and one embedding for each clip."""
        batches = []
        for batch in batched(clips, BATCH_SIZE, strict=False):
            inputs, embeddings = self._apply_weighting(self.vectorizer.transform(batch))
            batches.append((self.projection.transform(inputs) if self.projection else inputs, embeddings))
        return TransformedClips(*map(np.vstack, zip(*batches, strict=True)))

    def transform_training_clips(
        self, clips: Sequence[ClipFeatures], labels: np.ndarray, groups: np.ndarray
    ) -> TrainingSet:
        """Transform the clips and their temporal crops as `fit_transform` does, without fitting any step."""
        rng = np.random.default_rng(self.seed)
        samples, clip_index, sample_weight = add_temporal_crops(clips, self.settings.parts, rng)
        inputs = self.transform(samples).inputs
        return TrainingSet(inputs, labels[clip_index], sample_weight, clip_index, groups[clip_index])

    def get_state(self) -> State:
        """Return everything that was fitted."""
        return (
            add_prefix("vectorizer", self.vectorizer.get_state())
            | add_prefix("fuzzy_weights", self.fuzzy_weights.get_state() if self.fuzzy_weights else {})
            | add_prefix("projection", vars(self.projection) if self.projection else {})
        )

    def load_state(self, state: State) -> Self:
        """Restore the result of `get_state`."""
        self.vectorizer = Vectorizer(self.extraction_spec).load_state(select_prefix("vectorizer", state))
        fuzzy_weights = self._build_fuzzy_weights()
        self.fuzzy_weights = fuzzy_weights and fuzzy_weights.load_state(select_prefix("fuzzy_weights", state))
        self.projection = Projection(**select_prefix("projection", state)) if self._needs_projection else None
        return self

    @property
    def _needs_projection(self) -> bool:
        weighting = self.settings.weighting
        return weighting in ("pca", "lda") or (self.input_spec is not None and weighting != "clusters")

    def _build_fuzzy_weights(self) -> FuzzyWeights | None:
        output = {"fuzzy": "features", "clusters": "amplitudes"}.get(self.settings.weighting)
        return FuzzyWeights(output=output, blocks=self.vectorizer.block_widths) if output else None

    def _apply_weighting(self, features: np.ndarray) -> TransformedClips:
        """The embeddings are of the scaled features, even if the inputs are cluster amplitudes."""
        scaled = self.fuzzy_weights.scale_features(features) if self.fuzzy_weights else features
        if self.fuzzy_weights and self.fuzzy_weights.output == "amplitudes":
            return TransformedClips(self.fuzzy_weights.transform(features), compute_count_sketch(scaled))
        return TransformedClips(scaled, compute_count_sketch(scaled))

    def _fit_projection(
        self, features: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray
    ) -> Projection | None:
        if not self._needs_projection:
            return None
        return Projection.fit(
            features,
            sample_weight,
            self.input_spec or CircuitInputSpec(MAX_PROJECTION_WIDTH),
            max_components=self.settings.components if self.input_spec else MAX_PROJECTION_WIDTH,
            rms_norm=self.settings.spread,
            lda_labels=labels if self.settings.weighting == "lda" else None,
            seed=self.seed,
        )


def _subsample_balanced(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return up to MAX_FIT_SAMPLES sorted indices, drawn round-robin by class to keep rare ones whole."""
    rank_in_class = np.empty(len(labels), int)
    for members in (np.flatnonzero(labels == label) for label in np.unique(labels)):
        rank_in_class[members] = rng.permutation(len(members))
    return np.sort(np.argsort(rank_in_class, kind="stable")[:MAX_FIT_SAMPLES])
