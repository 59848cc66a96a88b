"""The results of evaluating one model: on clips, on each target of a multi-label set, and over time.

An `Outcome` holds a model's held-out predictions and computes their metrics. A prediction is rejected, or
withheld, if the model gives no label, as for an unknown activity. `TemporalScores` compares predicted
segments with annotated events; its `time_right` is the fraction of the scored time that is correct.
"""

from dataclasses import dataclass, replace

import numpy as np

from qhar.circuits import QuantumLayer
from qhar.data import Label
from qhar.evaluation.base import Result
from qhar.report.evaluation import EvaluationReport, TargetReport
from qhar.report.temporal_evaluation import TemporalReport
from qhar.results.metric_scores import ClassMetrics, Score, compute_mean_average_precision
from qhar.results.outcome import Outcome
from qhar.results.run_metadata import RunMetadata
from qhar.results.temporal_scores import TemporalScores


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Result):
    """The result of `qhar.evaluate`, and of `Recognizer.score` on clips.

    Attributes:
        metadata: The settings, protocol, data and versions of the run.
        outcome: Every prediction.
        circuit: The circuit that the report draws; untrained, unless the result is of a trained model.
        untaught: The classes of the test clips that a saved model was not trained on.
    """

    metadata: RunMetadata
    outcome: Outcome
    circuit: QuantumLayer | None
    untaught: tuple[Label, ...] = ()

    @property
    def accuracy(self) -> float:
        """The accuracy of the most probable class before rejection, over all test clips and seeds."""
        return self.outcome.accuracy

    @property
    def withheld(self) -> float:
        """The rejection rate: the fraction of test clips that got no label."""
        return self.outcome.withheld

    def __float__(self) -> float:
        return self.accuracy

    def get_scores(self, label: Label | None = None) -> dict[str, Score]:
        """Return each metric's value and 95% interval, by name.

        Args:
            label: The class to score against the rest; None gives the averages.
        """
        return self.outcome.get_scores(label)

    def get_class_metrics(self) -> list[ClassMetrics]:
        """Return the one-versus-rest metrics of each class."""
        return self.outcome.get_class_metrics()

    def build_report(self) -> EvaluationReport:
        return EvaluationReport(self.metadata, self.outcome, self.circuit, self.untaught)


@dataclass(frozen=True, repr=False, eq=False)
class TargetEvaluation(Result):
    """The result of `qhar.evaluate` on a multi-label set.

    Attributes:
        targets: The one-versus-rest `Evaluation` of each target class.
    """

    targets: dict[str, Evaluation]

    @property
    def metadata(self) -> RunMetadata:
        """The settings, protocol, data and versions of the run."""
        return replace(next(iter(self.targets.values())).metadata, classes=list(self.targets))

    @property
    def accuracy(self) -> float:
        """The mean binary accuracy. Rare targets inflate it, so report `mean_average_precision`."""
        return float(np.mean([evaluation.accuracy for evaluation in self.targets.values()]))

    @property
    def mean_average_precision(self) -> float | None:
        """The mAP over the targets that have a test clip."""
        return compute_mean_average_precision(self.get_class_metrics())

    def get_class_metrics(self) -> list[ClassMetrics]:
        """Return each target's metrics, from its own model."""
        return [
            metrics
            for target, evaluation in self.targets.items()
            for metrics in evaluation.get_class_metrics()
            if metrics.label == target
        ]

    def build_report(self) -> TargetReport:
        return TargetReport(
            self.metadata, self.get_class_metrics(), self.accuracy, self.mean_average_precision
        )


@dataclass(frozen=True, repr=False, eq=False)
class TemporalEvaluation(Result, TemporalScores):
    """The result of `Recognizer.score` with a window: time and event metrics on whole recordings.

    Attributes:
        recordings: The events, segments and counts of each recording.
        clips: The result for the annotated time ranges, classified as clips.
    """

    clips: Evaluation

    @property
    def accuracy(self) -> float:
        """The top-1 accuracy of `clips`."""
        return self.clips.accuracy

    @property
    def withheld(self) -> float:
        """The rejection rate of `clips`."""
        return self.clips.withheld

    def __float__(self) -> float:
        return self.time_right

    def build_report(self) -> TemporalReport:
        return TemporalReport(self.clips.metadata, self, self.clips.build_report())
