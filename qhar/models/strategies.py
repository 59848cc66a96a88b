"""Training strategies: each chooses the network's training inputs and targets, and calibrates the result.

`resolve_strategy` selects one from the settings. A strategy is given a `train` function, which builds a new
network, runs the training loop on (inputs, targets), and returns it uncalibrated.

The network is a variational quantum circuit with a dense head. The setting `trained_map` puts a dense input
projection before the circuit, `class_scores` selects stacking on a ridge classifier, and `teacher` is the
distillation temperature, or 0 for none. A preset is a named set of default settings.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from qhar.errors import InputError
from qhar.models.calibration import fit_temperature
from qhar.models.class_scores import RidgeClassScores
from qhar.models.distillation import RidgeTeacher, cross_validate_ridge
from qhar.models.trained_network import TrainedNetwork
from qhar.preprocessing.training_set import TrainingSet
from qhar.settings import Settings, resolve_preset

MAX_UNSTACKED_FEATURES = 256  # above this, class_scores="auto" stacks a trained map on a ridge classifier
MAX_SYNTHETIC_SAMPLES = 32768
MAX_CALIBRATION_SAMPLES = 256
MIN_LOGIT_SHRINKAGE = 0.1

type TrainFunction = Callable[[np.ndarray, np.ndarray], TrainedNetwork]
type TrainingStrategy = HardLabels | Distillation | RidgeStacking


@dataclass(frozen=True)
class HardLabels:
    """Train on the true labels, with rare classes oversampled. No held-out scores exist to calibrate on."""

    def fit_network(
        self, data: TrainingSet, train: TrainFunction, rng: np.random.Generator
    ) -> TrainedNetwork:
        index = _oversample_classes(data.labels)
        return train(data.inputs[index], data.labels[index])


@dataclass(frozen=True)
class Distillation:
    """Train on mixup samples with a ridge teacher's soft targets, then match the teacher's confidence.

    Attributes:
        temperature: Divides the teacher's logits to soften the training targets.
        sample_count: How many samples the training loop will draw in total.
        seed: Seeds the cross-validation that corrects the teacher's confidence.
    """

    temperature: float
    sample_count: int
    seed: int

    @property
    def calibration_sample_count(self) -> int:
        return min(self.sample_count, MAX_CALIBRATION_SAMPLES)

    def fit_network(
        self, data: TrainingSet, train: TrainFunction, rng: np.random.Generator
    ) -> TrainedNetwork:
        teacher = RidgeTeacher.fit(data, rng)
        batch = teacher.sample_mixup_batch(data, min(self.sample_count, MAX_SYNTHETIC_SAMPLES), rng)
        soft_targets = scipy.special.softmax(batch.logits / self.temperature, axis=1)
        network = train(batch.inputs, soft_targets.astype(np.float32))

        batch = teacher.sample_mixup_batch(data, self.calibration_sample_count, rng)
        # An extra temperature: the teacher's own calibration is optimistic, since PCA was fitted on its
        # held-out samples too.
        overconfidence = teacher.estimate_overconfidence(cross_validate_ridge(data, self.seed))
        targets = scipy.special.softmax(batch.logits / overconfidence, axis=1)
        return replace(network, temperature=fit_temperature(network.compute_logits(batch.inputs), targets))


@dataclass(frozen=True)
class RidgeStacking:
    """Train on a ridge classifier's class probabilities, which leaves the circuit a nearly solved problem.

    Ridge regression solves in closed form what gradient descent on thousands of features needs thousands of
    steps to find.
    """

    def fit_network(
        self, data: TrainingSet, train: TrainFunction, rng: np.random.Generator
    ) -> TrainedNetwork:
        ridge = RidgeClassScores(random_state=rng)
        ridge.fit(data.inputs, data.labels, data.subject_groups, data.sample_weight)
        source_index = np.tile(np.arange(len(data)), MAX_SYNTHETIC_SAMPLES // len(data) + 1)
        inputs = ridge.apply_softmax(_sample_noisy_logits(ridge, data, source_index, rng))
        index = _oversample_classes(labels := data.labels[source_index])
        network = train(inputs[index], labels[index])

        logits = network.compute_logits(ridge.apply_softmax(ridge.out_of_fold_logits_))
        temperature = fit_temperature(logits, data.labels, data.sample_weight)
        return replace(network, temperature=temperature, class_scores=ridge)


def resolve_strategy(settings: Settings, feature_count: int = 0) -> TrainingStrategy:
    """Select the training strategy from the settings `class_scores`, `trained_map` and `teacher`.

    Args:
        settings: The model's settings.
        feature_count: The width of the inputs, on which `class_scores="auto"` depends; 0 if not yet known.

    Raises:
        InputError: If stacking would ignore a `teacher` that is neither 0 nor inherited from the preset.
    """
    network, training = settings.network, settings.training
    is_wide = network.trained_map and feature_count > MAX_UNSTACKED_FEATURES
    if is_wide if network.class_scores == "auto" else network.class_scores:
        inherited = resolve_preset(settings.preset).training.teacher if settings.preset else 0
        if training.teacher not in (0, inherited):
            cause = f" on {feature_count:,} features" if network.class_scores == "auto" else ""
            raise InputError(
                f"teacher={training.teacher:g} has no effect with class_scores={network.class_scores!r}"
                f"{cause}, which trains on hard labels. Remove teacher, or set class_scores=False."
            )
        return RidgeStacking()
    if training.teacher:
        return Distillation(training.teacher, training.steps * training.batch_size, settings.seed)
    return HardLabels()


def _oversample_classes(labels: np.ndarray) -> np.ndarray:
    """Return sample indices in which each class is repeated to the size of the largest."""
    counts = np.bincount(labels)
    return np.concatenate([np.resize(np.flatnonzero(labels == c), counts.max()) for c in range(len(counts))])


def _sample_noisy_logits(
    ridge: RidgeClassScores, data: TrainingSet, index: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Simulate the logits that `ridge` would give the samples at `index` if they were new.

    In-sample logits are too large and too clean, and out-of-fold logits carry each subject's bias. This
    averages the two, with the former shrunk by regression, and adds Gaussian noise as large as their RMS
    difference.
    """

    def compute_mean(values: np.ndarray) -> float:
        return float(np.average(values.mean(axis=1), weights=data.sample_weight))

    in_sample, out_of_fold = ridge.compute_logits(data.inputs), ridge.out_of_fold_logits_
    slope = compute_mean(in_sample * out_of_fold) / (compute_mean(in_sample**2) + 1e-12)
    expected = (max(slope, MIN_LOGIT_SHRINKAGE) * in_sample + out_of_fold) / 2
    return rng.normal(expected[index], compute_mean((in_sample - out_of_fold) ** 2) ** 0.5)
