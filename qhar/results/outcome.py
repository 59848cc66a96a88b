"""One model's held-out predictions over all folds and seeds, and the metrics derived from them.

A prediction is rejected if the model withholds its label, as for an unknown activity; it still has
probabilities. Clips of one subject are correlated, so the intervals come from a jackknife that leaves out
whole `SamplingUnits`. Its margin of error sets the effective sample size of a Wilson interval.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from statistics import median_low
from typing import Any, NamedTuple, Self

import numpy as np

from qhar import metrics
from qhar.data import Dataset, Label
from qhar.features.clip_features import Tracks
from qhar.results.metric_scores import ClassMetrics, Costs, Score
from qhar.results.statistics import (
    PairedDifference,
    compute_jackknife_margin,
    compute_paired_difference,
    compute_wilson_interval,
)


class SamplingUnits(NamedTuple):
    """The groups of predictions that confidence intervals treat as independent samples.

    Attributes:
        kind: "subjects", "recordings" or "clips".
        ids: (predictions,) int, the unit of each prediction.
    """

    kind: str
    ids: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """The held-out predictions of one model: one for each test clip and seed.

    Attributes:
        data: The data set that the test clips belong to.
        classes: The class labels, sorted.
        clip_indices: (predictions,) int, the index in `data` of each prediction's clip.
        seeds: (predictions,) int, the seed of each prediction.
        probabilities: (predictions, classes) float, with columns in the order of `classes`.
        reasons: The rejection reason of each prediction, or None where it has a label.
        records: The other measurements of each fold and seed, such as costs. Only the first has the
            training history and the fuzzy clusters.
        tracks: The person tracks of each clip of `data`; None for a clip with no video.
    """

    data: Dataset
    classes: tuple[Label, ...]
    clip_indices: np.ndarray
    seeds: np.ndarray
    probabilities: np.ndarray
    reasons: list[str | None]
    records: Sequence[Mapping[str, Any]]
    tracks: Sequence[Tracks | None]

    @classmethod
    def from_records(
        cls,
        data: Dataset,
        classes: tuple[Label, ...],
        test_indices: Mapping[int, Iterable[int]],
        records: Sequence[Mapping[str, Any]],
        tracks: Sequence[Tracks | None],
    ) -> Self:
        """Concatenate the predictions of all folds and seeds.

        Args:
            data: The data set that the test clips belong to.
            classes: The class labels, sorted.
            test_indices: The indices in `data` of each seed's test clips, in the order of `records`.
            records: One for each fold and seed, with its "probabilities", "reasons" and other measurements.
            tracks: The person tracks of each clip of `data`.

        Returns:
            The outcome. Its `records` omit "probabilities".
        """
        return cls(
            data=data,
            classes=classes,
            clip_indices=np.array([index for indices in test_indices.values() for index in indices]),
            seeds=np.array([seed for seed, indices in test_indices.items() for _ in indices]),
            probabilities=np.vstack([record["probabilities"] for record in records]),
            reasons=[reason for record in records for reason in record["reasons"]],
            records=[
                {key: value for key, value in record.items() if key != "probabilities"} for record in records
            ],
            tracks=tracks,
        )

    @cached_property
    def n_clips(self) -> int:
        """The number of distinct test clips."""
        return len(set(self.clip_indices))

    @cached_property
    def y_true(self) -> np.ndarray:
        """(predictions,) int, the index in `classes` of each true label."""
        return np.searchsorted(self.classes, self.data.labels)[self.clip_indices]

    @cached_property
    def y_pred(self) -> np.ndarray:
        """(predictions,) int, the index in `classes` of each top-1 label, even if it was rejected."""
        return self.probabilities.argmax(axis=1)

    @cached_property
    def is_correct(self) -> np.ndarray:
        """(predictions,) bool, whether the top-1 label is the true label."""
        return self.y_pred == self.y_true

    @property
    def accuracy(self) -> float:
        """Top-1 accuracy, pooled over all test clips and seeds."""
        return float(self.is_correct.mean())

    @cached_property
    def is_accepted(self) -> np.ndarray:
        """(predictions,) bool, whether the prediction has a label, that is, was not rejected."""
        return np.array([reason is None for reason in self.reasons])

    @property
    def withheld(self) -> float:
        """The rejection rate: the fraction of predictions with no label."""
        return float(1 - self.is_accepted.mean())

    @property
    def withheld_by_reason(self) -> dict[str, float]:
        """The fraction of all predictions rejected for each reason, in descending order."""
        counts = Counter(filter(None, self.reasons)).most_common()
        return {reason: count / len(self.reasons) for reason, count in counts}

    @property
    def accuracy_when_answered(self) -> float | None:
        """The selective accuracy: top-1 accuracy of the accepted predictions, or None if there are none."""
        return float(self.is_correct[self.is_accepted].mean()) if self.is_accepted.any() else None

    @property
    def clips_per_class(self) -> float:
        """The number of training clips per class, averaged over folds and seeds."""
        return float(np.mean([record["clips_per_class"] for record in self.records]))

    @cached_property
    def calibration(self) -> metrics.Calibration:
        """The reliability diagram of the top-1 probabilities, in ten bins."""
        return metrics.compute_calibration(self.probabilities.max(axis=1), self.is_correct)

    @property
    def chance_accuracy(self) -> float:
        """The expected accuracy of predicting each class at random, with its frequency in the test clips."""
        return float(np.square(np.bincount(self.y_true) / len(self.y_true)).sum())

    @property
    def confusion_matrix(self) -> np.ndarray:
        """(classes, classes) int, summed over seeds, with true classes in rows."""
        return metrics.compute_confusion_matrix(self.y_true, self.y_pred, len(self.classes))

    @cached_property
    def sampling_units(self) -> SamplingUnits:
        """Subjects if at least two are known; else recordings if some hold several clips; else clips."""
        subjects = [self.data[index].subject for index in self.clip_indices]
        paths = [self.data[index].path for index in self.clip_indices]
        keys: Sequence[Hashable]
        if len(set(subjects) - {None}) > 1:
            kind, keys = "subjects", [subject or path for subject, path in zip(subjects, paths, strict=True)]
        elif 1 < len(set(paths)) < self.n_clips:
            kind, keys = "recordings", paths
        else:
            kind, keys = "clips", self.clip_indices.tolist()
        id_by_key = {key: index for index, key in enumerate(dict.fromkeys(keys))}
        return SamplingUnits(kind, np.array([id_by_key[key] for key in keys]))

    @cached_property
    def accuracy_interval(self) -> tuple[float, float]:
        """The 95% Wilson interval of `accuracy`, with an effective size from the jackknife."""
        margin = compute_jackknife_margin(
            lambda mask: self.is_correct[mask].mean(keepdims=True), self.sampling_units.ids
        )
        bounds = compute_wilson_interval(np.array([self.accuracy]), margin, np.array([self.n_clips]))
        return bounds[0].item(), bounds[1].item()

    def get_scores(self, label: Label | None = None) -> dict[str, Score]:
        """Return the value and 95% confidence interval of every metric.

        Args:
            label: The class to score against the rest, or None for the average.

        Returns:
            A `Score` for each metric name.

        Raises:
            ValueError: If `label` is not in `classes`.
        """
        column = -1 if label is None else self.classes.index(label)
        return {name: _to_score(values[:, column]) for name, values in self._estimates.items()}

    def get_class_metrics(self) -> list[ClassMetrics]:
        """Return the support and the one-vs-rest metrics of each class, in the order of `classes`."""
        first_indices = np.unique(self.clip_indices, return_index=True)[1]
        supports = np.bincount(self.y_true[first_indices], minlength=len(self.classes)).tolist()
        return [
            ClassMetrics(label, support, self.get_scores(label))
            for label, support in zip(self.classes, supports, strict=True)
        ]

    @property
    def costs(self) -> Costs:
        """The model's size and run times, as medians over folds and seeds."""
        columns = ([record[field.name] for record in self.records] for field in fields(Costs))
        # The low median keeps the counts integers.
        medians: list[Any] = [None if None in values else median_low(values) for values in columns]
        return Costs(*medians)

    def compute_difference(self, reference: Outcome) -> PairedDifference:
        """Run a paired t test of this model's accuracy against another's.

        Args:
            reference: The predictions of a model that was evaluated on the same folds and seeds.

        Returns:
            This model's accuracy minus that of `reference`, with its interval and p-value.
        """
        differences = np.subtract(self.is_correct, reference.is_correct, dtype=float)
        return compute_paired_difference(
            differences, self.sampling_units.ids, len(self.clip_indices) / self.n_clips
        )

    @cached_property
    def _estimates(self) -> dict[str, np.ndarray]:
        """A (3, classes + 1) array for each metric: value, lower and upper bound, with the average last."""
        names = list(metrics.compute_metrics(self.y_true[:1], self.probabilities[:1]))

        def average_over_seeds(mask: np.ndarray) -> np.ndarray:
            """Return (metrics, classes + 1) values for the predictions in `mask`."""
            seed_masks = [mask & (self.seeds == seed) for seed in np.unique(self.seeds[mask])]
            per_seed = [
                list(metrics.compute_metrics(self.y_true[seed_mask], self.probabilities[seed_mask]).values())
                for seed_mask in seed_masks
            ]
            values = metrics.compute_nanmean(np.array(per_seed))
            values[names.index("accuracy"), -1] = self.is_correct[mask].mean()  # pooled, like `accuracy`
            return values

        values = average_over_seeds(np.ones(len(self.clip_indices), bool))
        margins = compute_jackknife_margin(average_over_seeds, self.sampling_units.ids)
        estimates = {}
        for name, value, margin in zip(names, values, np.broadcast_to(margins, values.shape), strict=True):
            if name == "log_loss":  # not a proportion, so it has a t interval
                bounds = np.array([value - margin, value + margin]).clip(0)
            else:
                bounds = compute_wilson_interval(value, margin, self._get_sample_sizes(name))
            estimates[name] = np.vstack([value, bounds])
        return estimates

    def _get_sample_sizes(self, metric: str) -> np.ndarray:
        """Return the number of distinct clips in the denominator of `metric`, (classes + 1,), total last."""
        confusion = self.confusion_matrix * self.n_clips / len(self.clip_indices)
        sizes = {
            "precision": confusion.sum(axis=0),
            "specificity": self.n_clips - confusion.sum(axis=1),
            "false_positive_rate": self.n_clips - confusion.sum(axis=1),
            "one_vs_rest_accuracy": np.full(len(confusion), self.n_clips),
        }.get(metric, confusion.sum(axis=1))
        return np.r_[sizes, sizes.sum()]


def _to_score(estimate: np.ndarray) -> Score:
    value, low, high = (number if math.isfinite(number) else None for number in estimate.tolist())
    return Score(value, (low, high))
