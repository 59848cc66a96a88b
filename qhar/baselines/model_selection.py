"""Inner grouped cross-validation, by which a baseline selects its hyperparameters and its temperature.

A `Learner` is an immutable set of hyperparameters, whose `fit` returns the fitted state. Its `with_defaults`
sets only the options that the user did not, and `for_cross_validation` returns a cheaper variant. In a
`TrainingSet`, `subject_groups` identifies each sample's recorded person, and `clip_index` its source clip.
The temperature divides logits to calibrate them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from qhar.baselines.learners.base import Learner, RunContext, compute_row_space_basis
from qhar.models.calibration import fit_temperature
from qhar.preprocessing.training_set import TrainingSet, balance_class_weights
from qhar.search import compute_search_objective, search_hyperparameters
from qhar.splits import assign_group_folds

FOLD_COUNT = 4
MAX_SAMPLES = 2048  # a larger training set is subsampled


class ValidationResult(NamedTuple):
    """A learner's out-of-fold loss (balanced error plus 0.05 × calibrated log loss), and its temperature."""

    loss: float
    temperature: float


class InnerCrossValidation:
    """Evaluates learners on fixed folds of the training set, each of which holds out whole subject groups.

    Args:
        data: The training set.
        context: Seeds the subsample, the folds and every fit.
        max_folds: How many of the FOLD_COUNT folds to evaluate.
        project_inputs: Project the inputs onto their row space once, which speeds up rotation-invariant
            learners.
        average_frames: The samples are frames, and each clip is scored by its frames' mean probabilities.
    """

    def __init__(
        self,
        data: TrainingSet,
        context: RunContext,
        *,
        max_folds: int = FOLD_COUNT,
        project_inputs: bool = False,
        average_frames: bool = False,
    ) -> None:
        self.context, self.average_frames = context, average_frames
        if len(data) > MAX_SAMPLES:
            index = np.random.default_rng(context.seed).permutation(len(data))[:MAX_SAMPLES]
            data = data.select_samples(np.sort(index))
        basis = compute_row_space_basis(data.inputs) if project_inputs else None
        self.data = data if basis is None else replace(data, inputs=data.inputs @ basis)
        groups = np.unique(data.subject_groups, return_inverse=True)[1]
        folds = assign_group_folds(data.labels, groups, FOLD_COUNT, context.seed)
        self.splits: list[tuple[np.ndarray, np.ndarray]] = []  # masks of the training and test samples
        for fold in range(FOLD_COUNT):
            train_classes = np.unique(data.labels[folds != fold])
            is_test = (folds == fold) & np.isin(data.labels, train_classes)
            if len(train_classes) > 1 and is_test.any() and len(self.splits) < max_folds:
                self.splits.append((folds != fold, is_test))
        self._results: dict[str, ValidationResult] = {}

    def search_grid(self, learner: Learner) -> Learner:
        """Return the best of the learner's `parameter_grid`. Explicitly set options stay fixed."""
        candidates = map(learner.with_defaults, learner.parameter_grid)
        return min(candidates, key=self.compute_loss) if self.splits and learner.parameter_grid else learner

    def search_with_optimizer(self, learner: Learner, optimizer: str, budget: int) -> Learner:
        """Return the best of `budget` trials in the learner's `search_space`; `learner` wins a tie."""
        space = {
            name: axis for name, axis in learner.search_space.items() if name not in learner.model_fields_set
        }
        if not (space and budget and self.splits):
            return learner
        best = search_hyperparameters(
            lambda values: self.compute_loss(learner.with_defaults(values)),
            space,
            optimiser=optimizer,
            budget=budget,
            seed=self.context.seed,
        )
        return min(learner, learner.with_defaults(best), key=self.compute_loss)

    def compute_loss(self, learner: Learner) -> float:
        """Return the learner's out-of-fold loss."""
        return self._cross_validate(learner).loss

    def fit_temperature(self, learner: Learner) -> float:
        """Return the temperature that calibrates the learner's out-of-fold scores; 1 without folds."""
        return self._cross_validate(learner).temperature if self.splits else 1.0

    def _cross_validate(self, learner: Learner) -> ValidationResult:
        if (key := repr(learner)) not in self._results:
            scores = np.vstack(
                [self._score_fold(learner.for_cross_validation(), *split) for split in self.splits]
            )
            index = np.concatenate([np.flatnonzero(is_test) for _, is_test in self.splits])
            labels, sample_weight = self.data.labels[index], self.data.sample_weight[index]
            if self.average_frames:
                clip_index = self.data.clip_index[index]
                scores, labels = (
                    average_frame_scores(scores, clip_index),
                    labels[np.unique(clip_index, return_index=True)[1]],
                )
                sample_weight = np.ones(len(labels))
            weights = balance_class_weights(labels, sample_weight) * sample_weight.mean()
            temperature = fit_temperature(scores, labels, weights)
            loss = compute_search_objective(log_softmax(scores / temperature, axis=1), labels, weights)
            self._results[key] = ValidationResult(loss, temperature)
        return self._results[key]

    def _score_fold(self, learner: Learner, is_train: np.ndarray, is_test: np.ndarray) -> np.ndarray:
        """A class that the fold does not train on gets each sample's lowest score."""
        train = self.data.select_samples(is_train)
        classes, labels = np.unique(train.labels, return_inverse=True)
        state = learner.fit(
            train.inputs, labels, balance_class_weights(labels, train.sample_weight), self.context
        )
        known_scores = learner.compute_scores(state, self.data.inputs[is_test], self.context).astype(float)
        scores = known_scores.min(axis=1, keepdims=True).repeat(self.data.class_count, axis=1)
        scores[:, classes] = known_scores
        return scores


def average_frame_scores(scores: np.ndarray, clip_index: np.ndarray) -> np.ndarray:
    """Map frame logits (frames, classes) to each clip's log mean probabilities, sorted by `clip_index`."""
    _, clips, frame_counts = np.unique(clip_index, return_inverse=True, return_counts=True)
    totals = np.zeros((len(frame_counts), scores.shape[1]))
    np.add.at(totals, clips, softmax(scores.astype(float), axis=1))
    return np.log((totals / frame_counts[:, None]).clip(min=1e-300))
