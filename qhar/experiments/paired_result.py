"""The base class of the results of `ablate` and `compare`: several models, each paired with a reference."""

from dataclasses import dataclass

from qhar.evaluation.base import Result
from qhar.evaluation.results import Evaluation
from qhar.report.evaluation import EvaluationReport
from qhar.results.paired_comparison import PairedComparisonRow, compute_paired_rows
from qhar.results.run_metadata import RunMetadata


@dataclass(frozen=True, repr=False, eq=False)
class PairedResult(Result):
    """Evaluations on the same folds and seeds. `result[name]` is one of them.

    Attributes:
        evaluations: The `Evaluation` of each model that ran, with the reference first.
        left_out: The reason why each other model did not run.
    """

    evaluations: dict[str, Evaluation]
    left_out: dict[str, str]

    def __getitem__(self, name: str) -> Evaluation:
        return self.evaluations[name]

    @property
    def metadata(self) -> RunMetadata:
        """The settings, protocol, data and versions of the reference's run."""
        return next(iter(self.evaluations.values())).metadata

    def _compute_paired_rows(self) -> list[PairedComparisonRow]:
        return compute_paired_rows({name: each.outcome for name, each in self.evaluations.items()})

    def _build_model_reports(self) -> dict[str, EvaluationReport]:
        return {name: evaluation.build_report() for name, evaluation in self.evaluations.items()}
