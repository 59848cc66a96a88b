"""Paired comparison of models that were evaluated on the same folds, each against the first model.

An `Outcome` holds one model's held-out predictions, and its `compute_difference` is a paired t test of
accuracy. A variant is a change to the full model of an ablation. A factor is a setting that is varied, alone
in a sweep or jointly in a grid, and a level is one of its values.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from qhar.results.metric_scores import Costs
from qhar.results.outcome import Outcome
from qhar.results.statistics import SIGNIFICANCE_LEVEL, PairedDifference, adjust_holm

ZERO_DIFFERENCE = PairedDifference(mean=0.0, low=0.0, high=0.0, p_value=1.0)


@dataclass(frozen=True)
class PairedComparisonRow:
    """One model's row in the result of `compare` or `ablate`.

    Attributes:
        name: The name of the method or variant.
        accuracy: Top-1 accuracy, in [0, 1].
        accuracy_interval: The 95% confidence interval of `accuracy`.
        withheld: The rejection rate: the fraction of predictions with no label.
        difference: `accuracy` minus the reference model's, paired by clip and seed.
        p_holm: The p-value of `difference`, Holm-adjusted over all the comparisons in the table.
        costs: The model's size and run times.
    """

    name: str
    accuracy: float
    accuracy_interval: tuple[float, float]
    withheld: float
    difference: PairedDifference
    p_holm: float
    costs: Costs

    @property
    def supported(self) -> bool:
        """Whether `difference` is statistically significant at the 5% level after Holm's correction."""
        return self.p_holm < SIGNIFICANCE_LEVEL


@dataclass(frozen=True)
class VariantRow(PairedComparisonRow):
    """One variant's row in the result of `ablate`.

    Attributes:
        description: What the variant changes, as a sentence.
        informative: False for a control whose effect the rest of the model can compensate for.
        changes: The settings and the training or test conditions that differ from the full model's.
        settings: The level of each factor, in a sweep or a grid.
        clips_per_class: The mean number of training clips per class.
    """

    description: str
    informative: bool
    changes: dict[str, Any]
    settings: dict[str, Any]
    clips_per_class: float


class SweepPoint(NamedTuple):
    """One model's result in a sweep or grid.

    Attributes:
        levels: The level of each factor.
        accuracy: Top-1 accuracy, in [0, 1].
        interval: Its 95% confidence interval.
    """

    levels: Mapping[str, Any]
    accuracy: float
    interval: tuple[float, float]


def get_factor_title(factor: str) -> str:
    """Return the name that results show for `factor`. A bare "noise" would be mistaken for device noise."""
    return "training_noise" if factor == "noise" else factor


def compute_paired_rows(outcomes: Mapping[str, Outcome]) -> list[PairedComparisonRow]:
    """Return a row for each model in `outcomes`, whose first entry is the reference."""
    reference, *others = outcomes.values()
    differences = [other.compute_difference(reference) for other in others]
    adjusted_p_values = adjust_holm([difference.p_value for difference in differences])
    return [
        PairedComparisonRow(
            name=name,
            accuracy=outcome.accuracy,
            accuracy_interval=outcome.accuracy_interval,
            withheld=outcome.withheld,
            difference=difference,
            p_holm=p_holm,
            costs=outcome.costs,
        )
        for (name, outcome), difference, p_holm in zip(
            outcomes.items(), [ZERO_DIFFERENCE, *differences], [1.0, *adjusted_p_values], strict=True
        )
    ]
