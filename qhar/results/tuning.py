"""The record of one trial of a hyperparameter search."""

import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TuningTrial:
    """One trial of `tune`.

    Attributes:
        number: The 1-based trial number. Trial 1 is the initial model, with no change.
        settings: The settings that the trial changed.
        accuracy: Cross-validated top-1 accuracy, in [0, 1]; None if the trial failed.
        objective: The search objective, which reports call "misfit"; None if the trial failed.
        error: The error message of a failed trial.
    """

    number: int
    settings: dict[str, Any]
    accuracy: float | None = None
    objective: float | None = None
    error: str | None = None

    @property
    def loss(self) -> float:
        """The value that the search minimises: `objective`, or infinity for a failed trial."""
        return math.inf if self.objective is None else self.objective
