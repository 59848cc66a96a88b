"""FHODL-AR and iSSO: two published systems that classify a frozen backbone's features, pooled over a clip.

The backbone is a pretrained image network, run on crops of each tracked person. A `Learner` holds a
classifier's hyperparameters, and the inherited `fit` calls `_build_training_samples`, `_build_learner` and
`_search_hyperparameters`, then stores the fitted values in `learner_state`. The setting `parts` is the number
of random temporal crops of each clip.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from qhar.baselines.learners.base import Learner, Options
from qhar.baselines.learners.dense import LdaLearner
from qhar.baselines.learners.forest import ForestLearner
from qhar.baselines.learners.kernels import KnnLearner, ParzenLearner, SubspaceKnnLearner, SvmLearner
from qhar.baselines.model_selection import InnerCrossValidation
from qhar.baselines.pixels import PixelBaseline
from qhar.errors import InputError
from qhar.features import ClipFeatures
from qhar.features.backbones import SQUEEZENET
from qhar.preprocessing.augmentation import add_temporal_crops
from qhar.search import Choice, Range, SearchSpace
from qhar.search.selector import SharkSelector

# The eight classifiers of the iSSO paper. Inner cross-validation selects the options that are not set here.
ISSO_CLASSIFIERS: dict[str, Learner] = {
    "linear-svm": SvmLearner.parse({"kernel": "linear", "gamma": 1}),
    "quadratic-svm": SvmLearner.parse({"kernel": "quadratic", "gamma": 1}),
    "cubic-svm": SvmLearner.parse({"kernel": "cubic", "gamma": 1}),
    "fine-knn": KnnLearner.parse({"k": 1}),
    "weighted-knn": KnnLearner.parse({"k": 10}),
    "subspace-knn": SubspaceKnnLearner.parse({"k": 1}),
    "lda": LdaLearner.parse({}),
    "bagged-trees": ForestLearner.parse({"trees": 30, "max_features": 1.0}),
}


class PooledBaseline(PixelBaseline):
    """Pools each backbone feature to its temporal mean and standard deviation, averaged over people."""

    def _build_training_samples(
        self, clips: Sequence[ClipFeatures], labels: np.ndarray, groups: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        samples, clip_index, sample_weight = add_temporal_crops(
            clips, self.settings.features.parts, np.random.default_rng(self.context.seed)
        )
        return self._pool_features(samples), clip_index, sample_weight

    def _pool_features(self, clips: Sequence[ClipFeatures]) -> np.ndarray:
        vectors = []
        for clip in clips:
            sequences = [sequence.astype(np.float32) for sequence in self._get_person_sequences(clip)]
            vectors.append(np.mean([np.r_[s.mean(axis=0), s.std(axis=0)] for s in sequences], axis=0))
        return np.stack(vectors)


class FhodlArBaseline(PooledBaseline):
    """A probabilistic neural network on SqueezeNet features, tuned by the Fire Hawk Optimizer (FHO).

    The paper does not say what FHO tunes; here it is the Parzen bandwidth and the feature scaling. The
    bypasses around Fire 3, 5, 7 and 9 are added to SqueezeNet 1.0, whose weights were trained without them.
    """

    learner_class = ParzenLearner
    default_backbone = SQUEEZENET
    learner: ParzenLearner

    def _search_hyperparameters(self, learner: Learner, validation: InnerCrossValidation) -> Learner:
        return validation.search_with_optimizer(learner, "fho", self.learner.trials)

    def _compute_scores(self, clips: Sequence[ClipFeatures], /) -> np.ndarray:
        return self.learner.compute_scores(self.learner_state, self._pool_features(clips), self.context)


class IssoOptions(Options):
    """A key of ISSO_CLASSIFIERS, and the parameters of `SharkSelector`.

    `keep` is the fraction of features to select, `n_parts` the number of feature partitions that are searched
    separately, and `budget` the number of subsets evaluated in each partition and in the final search.
    """

    classifier: str = "linear-svm"
    keep: float = Field(0.65, gt=0, le=1)
    n_parts: int = Field(14, ge=1, le=1000)
    budget: int = Field(100, ge=1, le=100_000)


class IssoBaseline(PooledBaseline):
    """Feature selection by improved Shark Smell Optimization (iSSO), followed by a classifier.

    MobileNetV2 with a linear SVM is one of the paper's 72 pairs; we read its "multi-class SVM" as the linear
    one. Its text has no fitness function, so ours is the error of a soft nearest-neighbour vote among other
    subjects.
    """

    option_names = tuple(IssoOptions.model_fields)
    default_backbone = "timm/mobilenetv2_100.ra_in1k"

    @property
    def search_space(self) -> SearchSpace:
        return {
            "classifier": Choice(tuple(ISSO_CLASSIFIERS)),
            "keep": Range(0.2, 1.0),
            "n_parts": Range(4, 20),
        }

    def _build_learner(self) -> Learner:
        if (name := IssoOptions.parse(self.settings.options).classifier) not in ISSO_CLASSIFIERS:
            raise InputError(
                f"The option classifier cannot be {name!r}; choose from {', '.join(ISSO_CLASSIFIERS)}."
            )
        return ISSO_CLASSIFIERS[name]

    def _build_training_samples(
        self, clips: Sequence[ClipFeatures], labels: np.ndarray, groups: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        features, clip_index, sample_weight = super()._build_training_samples(clips, labels, groups)
        parameters = IssoOptions.parse(self.settings.options).model_dump(exclude={"classifier"})
        selector = SharkSelector(**parameters, random_state=self.context.seed)
        indices = selector.fit(features[: len(clips)], labels, groups).get_support(indices=True)
        std = features[:, indices].std(axis=0)
        self.preprocessing_state = {
            "selected_indices": indices,
            "mean": features[:, indices].mean(axis=0),
            "scale": std + 0.1 * std.mean() + 1e-12,
        }
        return self._select_features(features), clip_index, sample_weight

    def _compute_scores(self, clips: Sequence[ClipFeatures], /) -> np.ndarray:
        inputs = self._select_features(self._pool_features(clips))
        return self.learner.compute_scores(self.learner_state, inputs, self.context)

    def _select_features(self, features: np.ndarray) -> np.ndarray:
        state = self.preprocessing_state
        return (features[:, state["selected_indices"]] - state["mean"]) / state["scale"]
