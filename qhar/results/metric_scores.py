"""Value types for a model's metrics, with confidence intervals, and for its computational costs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qhar.data import Label


@dataclass(frozen=True)
class Score:
    """An estimate of one metric.

    Attributes:
        value: The point estimate, or None if it is undefined.
        interval: The lower and upper bound of the 95% confidence interval; None for an undefined bound.
    """

    value: float | None
    interval: tuple[float | None, float | None]


@dataclass(frozen=True)
class ClassMetrics:
    """The one-vs-rest metrics of one class.

    Attributes:
        label: The class label.
        clips: The support: the number of distinct test clips of this class.
        scores: The estimate of each metric, by name.
    """

    label: Label
    clips: int
    scores: dict[str, Score]


@dataclass(frozen=True)
class Costs:
    """A model's size and run times, as medians over folds and seeds. Feature extraction is excluded.

    Attributes:
        parameters: The number of fitted parameters.
        flops: Floating-point operations to predict one clip; None if the method does not count them.
        bytes: The size of all fitted state.
        train_seconds: The duration of one fit; None for a saved model.
        inference_seconds: The prediction time per clip.
    """

    parameters: int
    flops: int | None
    bytes: int
    train_seconds: float | None
    inference_seconds: float


def compute_mean_average_precision(classes: Sequence[ClassMetrics]) -> float | None:
    """Return the mean average precision (mAP) over the `classes` that have a test clip, or None."""
    values = [
        value for metrics in classes if (value := metrics.scores["average_precision"].value) is not None
    ]
    return float(np.mean(values)) if values else None
