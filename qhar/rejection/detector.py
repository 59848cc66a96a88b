"""Open-set detection: reject a prediction whose clip fails an input check or is unlike the training data.

The detector is classical and independent of the classifier. It decides whether there is a label, never which.

The input checks, one for each of `CHECK_REASONS`, fail a clip with no person, no motion, or a skeleton whose
joint convention differs from the training data's. Familiarity is an in-distribution score from kernel ridge
regression on embeddings (unit-norm projections of the pooled features): about 0 for a typical clip, and lower
for an outlier. An `Answer` is one clip's prediction, whose `label` is None if rejected.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from qhar.features import ClipFeatures
from qhar.features.skeleton.body import ReferenceSkeleton
from qhar.models.answer import Answer
from qhar.preprocessing.training_set import TrainingSet
from qhar.rejection.input_checks import CHECK_REASONS, SkeletonValidator, run_input_checks
from qhar.rejection.scorer import KernelRidgeScorer
from qhar.state import State, add_prefix, select_prefix

UNKNOWN_ACTIVITY_REASON = "unknown activity"


@dataclass(frozen=True, eq=False)
class OpenSetDetector:
    """Combines the input checks and the familiarity threshold under one false rejection rate.

    That rate is the fraction of clips of known classes that may be rejected. A check is disabled for a class
    whose training clips fail it at more than half that rate, so that a class such as "empty room" can be
    learned.

    Attributes:
        scorer: Computes the familiarity.
        skeleton_validator: None unless the training clips have skeletons.
        failure_rates: (classes, checks), the fraction of each class's training clips that fail each check.
    """

    scorer: KernelRidgeScorer
    skeleton_validator: SkeletonValidator | None
    failure_rates: np.ndarray

    @classmethod
    def fit(
        cls, data: TrainingSet, clips: Sequence[ClipFeatures], clip_names: Sequence[str], seed: int = 0
    ) -> Self:
        """Fit on the feature pipeline's output `data`, and the training `clips` that it was computed from."""
        assert data.embeddings
        # The samples that have embeddings, without the temporal crops that augmentation added.
        index = data.embeddings.sample_index[data.embeddings.is_whole_clip]
        labels, clips = data.labels[index], [clips[clip] for clip in data.clip_index[index]]
        validator = SkeletonValidator.fit(clips, np.random.default_rng(seed))
        failures = run_input_checks(clips, validator)
        failure_rates = np.stack(
            [failures[labels == label].mean(axis=0) for label in range(data.class_count)]
        )
        return cls(KernelRidgeScorer.fit(data, clip_names), validator, failure_rates)

    def apply_rejection(
        self,
        answers: Sequence[Answer],
        clips: Sequence[ClipFeatures],
        embeddings: np.ndarray,
        false_rejection_rate: float,
        is_comparable: Sequence[bool],
        *,
        rejects_unknown: bool = True,
    ) -> list[Answer]:
        """Return `answers` with their familiarity, their nearest clips and any reason for rejection.

        Args:
            answers: The classifier's predictions. A reason of this detector replaces any that they have.
            clips: The clip of each answer.
            embeddings: Shape (clips, dimensions), from the feature pipeline.
            false_rejection_rate: In [0, 0.5].
            is_comparable: Where False, the clip gets no familiarity, and only the input checks apply.
            rejects_unknown: If False, the caller applies the familiarity threshold itself.
        """
        predicted = [np.argmax([*answer.probabilities.values()]) for answer in answers]
        failures = run_input_checks(clips, self.skeleton_validator)
        failures &= self._get_enabled_checks(false_rejection_rate)[predicted]
        threshold, results = self.get_threshold(false_rejection_rate), []
        scores = self.scorer.score_embeddings(embeddings)
        for answer, failed, score, comparable in zip(answers, failures, scores, is_comparable, strict=True):
            is_unknown = rejects_unknown and comparable and score.familiarity < threshold
            reason = UNKNOWN_ACTIVITY_REASON if is_unknown else answer.reason
            reason = CHECK_REASONS[failed.argmax()] if failed.any() else reason
            results.append(
                replace(
                    answer,
                    label=None if reason else answer.label,
                    reason=reason,
                    familiarity=score.familiarity if comparable else None,
                    nearest=score.nearest,
                )
            )
        return results

    def get_threshold(self, false_rejection_rate: float) -> float:
        """Return the lowest accepted familiarity, after deducting the input checks' rejection rate."""
        check_rate = (self.failure_rates * self._get_enabled_checks(false_rejection_rate)).sum(axis=1).mean()
        return self.scorer.get_threshold(max(false_rejection_rate - check_rate, false_rejection_rate / 2))

    def get_state(self) -> State:
        """Return everything that was fitted."""
        state = {"failure_rates": self.failure_rates} | add_prefix("scorer", vars(self.scorer))
        if validator := self.skeleton_validator:
            state["skeleton_thresholds"] = validator.thresholds
            state |= add_prefix("reference_skeleton", vars(validator.reference))
        return state

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild a detector from the result of `get_state`."""
        validator = None
        if reference := select_prefix("reference_skeleton", state):
            validator = SkeletonValidator(ReferenceSkeleton(**reference), state["skeleton_thresholds"])
        return cls(KernelRidgeScorer(**select_prefix("scorer", state)), validator, state["failure_rates"])

    def _get_enabled_checks(self, false_rejection_rate: float) -> np.ndarray:
        return self.failure_rates <= false_rejection_rate / 2
