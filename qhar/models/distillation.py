"""The teacher of knowledge distillation: a ridge classifier that labels mixup samples for the network.

A few hundred clips are too few to train the circuit and the head on. The teacher gives soft targets for any
number of synthetic samples. It is discarded after training, and takes no part in prediction.

The network (the student) is a variational quantum circuit followed by a dense head. In a `TrainingSet`,
`inputs` are the network's features, normally after PCA, and `subject_groups` identify the recorded person.
`embeddings.weighted` holds a random projection of the features before PCA, for the samples at
`embeddings.sample_index`. `embeddings.scene_groups` also groups clips of one class by background, if subjects
are unknown.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qhar.models.calibration import fit_temperature
from qhar.models.class_scores import MAX_SHARD_SAMPLES, RidgeClassScores, fit_linear_ridge
from qhar.models.mixup import sample_mixup
from qhar.preprocessing.training_set import TrainingSet

PENALTY_PER_SAMPLE = 0.0007  # the teacher discounts a direction with less than this fraction of the variance
MAX_LINEAR_ERROR = 0.02  # with a lower out-of-fold error, no nonlinear teacher is tried
FOURIER_FEATURE_COUNT = 256
INVERSE_BANDWIDTHS = (1.0, 2.5)  # of the RBF kernels that are tried, over the RMS norm of the inputs
MAX_ERROR_RATIO = 0.75  # a nonlinear teacher must have less than this fraction of a linear one's error


class DistillationBatch(NamedTuple):
    """Synthetic inputs (samples, features), and the teacher's calibrated logits (samples, classes)."""

    inputs: np.ndarray
    logits: np.ndarray


class CrossValidationResult(NamedTuple):
    """The balanced out-of-fold error of a linear ridge classifier, and its calibration temperature."""

    error: float
    temperature: float


@dataclass(frozen=True, eq=False)
class RidgeTeacher:
    """A ridge classifier on the inputs, and on their random Fourier features if those lower its error.

    Attributes:
        mean: The weighted mean of the inputs, of shape (features,).
        std: Their weighted standard deviation.
        frequencies: (features, FOURIER_FEATURE_COUNT); or (features, 0) for a linear teacher.
        classifier: Fitted on the centred inputs and their Fourier features.
        prior_correction: (classes,), added to its logits so that they assume equal class priors.
        temperature: Divides the corrected logits.
        error: The balanced out-of-fold error.
    """

    mean: np.ndarray
    std: np.ndarray
    frequencies: np.ndarray
    classifier: RidgeClassScores
    prior_correction: np.ndarray
    temperature: float
    error: float

    @classmethod
    def fit(cls, data: TrainingSet, rng: np.random.Generator) -> RidgeTeacher:
        """Fit the candidate teachers, and select one by leave-one-subject-out error."""
        mean, std = data.compute_moments()
        centered = data.inputs - mean

        def fit_candidate(frequencies: np.ndarray) -> RidgeTeacher:
            classifier = RidgeClassScores(penalty=_get_penalty(data), random_state=rng).fit(
                _append_fourier_features(centered, frequencies, std),
                data.labels,
                data.subject_groups,
                data.sample_weight,
            )
            correction = _compute_prior_correction(classifier.out_of_fold_logits_, data.labels)
            error = _compute_balanced_error(classifier.out_of_fold_logits_ + correction, data)
            return cls(mean, std, frequencies, classifier, correction, 1.0, error)

        teacher = fit_candidate(np.empty((len(mean), 0), mean.dtype))
        if teacher.error > MAX_LINEAR_ERROR:
            frequencies = rng.standard_normal((len(mean), FOURIER_FEATURE_COUNT), np.float32)
            frequencies = frequencies / _compute_rms_norm(std)
            candidates = (fit_candidate(scale * frequencies) for scale in INVERSE_BANDWIDTHS)
            nonlinear = min(candidates, key=lambda candidate: candidate.error)
            teacher = nonlinear if nonlinear.error < MAX_ERROR_RATIO * teacher.error else teacher
        logits = teacher.classifier.out_of_fold_logits_ + teacher.prior_correction
        temperature = fit_temperature(logits, data.labels, data.balanced_weights, criterion="accuracy")
        return replace(teacher, temperature=temperature)

    def sample_mixup_batch(self, data: TrainingSet, size: int, rng: np.random.Generator) -> DistillationBatch:
        """Draw `size` mixup samples from `data`, and label them."""
        inputs = sample_mixup(data, size, rng).inputs
        features = _append_fourier_features(inputs - self.mean, self.frequencies, self.std)
        logits = self.classifier.compute_logits(features) + self.prior_correction
        return DistillationBatch(inputs, logits / self.temperature)

    def estimate_overconfidence(self, cv_results: list[CrossValidationResult]) -> float:
        """Return the extra temperature that calibrates the teacher's logits on new clips.

        Its own out-of-fold scores are optimistic, because PCA was fitted on the held-out samples too.
        `cv_results`, from `cross_validate_ridge`, do not have that bias, but apply only to a linear teacher.
        """
        if not cv_results or (self.frequencies.size and self.error < MAX_ERROR_RATIO * cv_results[0].error):
            return 1.0
        geometric_mean = np.exp(np.mean([np.log(result.temperature) for result in cv_results]))
        return float(geometric_mean / (self.classifier.temperature_ * self.temperature))


def cross_validate_ridge(data: TrainingSet, seed: int) -> list[CrossValidationResult]:
    """Cross-validate a ridge classifier on the embeddings of `data`, which have not been through PCA.

    Returns:
        A result by subject, and another by scene if those groups differ, since a new clip may or may not come
        from a known location. It is empty unless features far outnumber samples, for only then does PCA
        overfit.
    """
    embeddings = data.embeddings
    if not embeddings or embeddings.feature_count <= max(2 * len(embeddings.weighted), data.inputs.shape[1]):
        return []
    subset = data.select_samples(embeddings.sample_index)
    groupings = [subset.subject_groups]
    if not np.array_equal(subset.subject_groups, embeddings.scene_groups):
        groupings.append(embeddings.scene_groups)
    weights, results = subset.balanced_weights, []
    for groups in groupings:
        scores = fit_linear_ridge(
            embeddings.weighted,
            subset.labels,
            groups,
            subset.sample_weight,
            np.random.default_rng(seed),
            _get_penalty(subset),
        ).out_of_fold_scores
        logits = scores + _compute_prior_correction(scores, subset.labels)
        temperature = fit_temperature(logits, subset.labels, weights)
        temperature *= fit_temperature(logits / temperature, subset.labels, weights, criterion="accuracy")
        results.append(CrossValidationResult(_compute_balanced_error(logits, subset), temperature))
    return results


def _append_fourier_features(centered: np.ndarray, frequencies: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Append random Fourier features, scaled to twice the RMS norm of the inputs."""
    phases, amplitude = centered @ frequencies, 2 * _compute_rms_norm(std) / FOURIER_FEATURE_COUNT**0.5
    return np.hstack([centered, amplitude * np.cos(phases), amplitude * np.sin(phases)])


def _get_penalty(data: TrainingSet) -> float:
    """Return a ridge penalty in proportion to the total weight of the samples that are solved together."""
    return PENALTY_PER_SAMPLE * float(data.sample_weight.mean()) * min(len(data), MAX_SHARD_SAMPLES)


def _compute_rms_norm(std: np.ndarray) -> float:
    return float(np.linalg.norm(std)) + 1e-12


def _compute_balanced_error(logits: np.ndarray, data: TrainingSet) -> float:
    return float(np.average(logits.argmax(axis=1) != data.labels, weights=data.balanced_weights))


def _compute_prior_correction(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the offsets that move the decision boundaries of centred `scores` midway between the classes."""
    # Centring subtracts the class priors from the one-hot targets. Add them back, times the least-squares
    # slope of `scores` on those targets.
    priors = np.bincount(labels) / len(labels)
    targets = np.eye(len(priors))[labels] - priors
    return priors * max((scores * targets).sum() / (targets**2).sum(), 0)
