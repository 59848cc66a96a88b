"""Experiments, which train and test many models on the same folds and seeds."""

from qhar.experiments.ablation import Ablation, ablate
from qhar.experiments.comparison import Comparison, compare
from qhar.experiments.cross_validation import evaluate, evaluate_targets
from qhar.experiments.diagnosis import diagnose
from qhar.experiments.tuning import Tuning, tune

__all__ = [
    "Ablation",
    "Comparison",
    "Tuning",
    "ablate",
    "compare",
    "diagnose",
    "evaluate",
    "evaluate_targets",
    "tune",
]
