"""`tune`: hyperparameter search by cross-validation on the training clips.

A `Recognizer` is the estimator that holds a model's settings. Its `method` is its classifier, whose own
hyperparameters are called options. An `Outcome` holds a trial's held-out predictions. The optimisers "qwsa",
"fho" and "isso" are swarm algorithms, and "tpe" is the tree-structured Parzen estimator. A paid backend is a
real quantum device.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qhar.data import DatasetLike, as_dataset
from qhar.errors import InputError, QharError
from qhar.evaluation.base import Result
from qhar.evaluation.provenance import to_json_value
from qhar.experiments.config import ExperimentConfig
from qhar.experiments.setup import set_up_experiment
from qhar.recognizer import Recognizer
from qhar.report.tuning import TuningReport
from qhar.results.outcome import Outcome
from qhar.results.run_metadata import RunMetadata
from qhar.results.tuning import TuningTrial
from qhar.search import (
    Choice,
    Range,
    SearchSpace,
    compute_search_objective,
    search_hyperparameters,
    validate_search_arguments,
)
from qhar.settings import SETTING_NAMES

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False, eq=False)
class Tuning(Result):
    """The result of `qhar.tune`. `save` also takes a path that ends in .toml, for a config file.

    Attributes:
        metadata: The settings, protocol, data and versions of the best trial.
        optimiser: The name of the search algorithm.
        model: An untrained recogniser with the best settings.
        best: The values that the best trial changed; empty if the initial model was best.
        trials: Every trial, in the order in which they ran.
    """

    metadata: RunMetadata
    optimiser: str
    model: Recognizer
    best: dict[str, Any]
    trials: list[TuningTrial]

    def to_toml(self) -> str:
        """Return the best settings as a config file, for `--config`."""
        return self.build_report().to_toml()

    def build_report(self) -> TuningReport:
        return TuningReport(
            self.metadata, self.optimiser, self.trials, self.best, to_json_value(self.model.overrides)
        )


def tune(
    data: DatasetLike,
    model: Recognizer | None = None,
    *,
    optimiser: str = "qwsa",
    trials: int = 20,
    space: Mapping[str, Any] | None = None,
    n_folds: int = 3,
    cluster: str | None = None,
    **settings: Any,
) -> Tuning:
    """Search for the settings with the lowest cross-validated balanced error plus 0.05 × log loss.

    Args:
        data: A `Dataset`, its path, or a tuple (features, labels, subjects). "test" clips are never read.
        model: The initial model; by default, the `default` preset. It is the first trial, and wins any tie.
        optimiser: "qwsa", "fho", "isso", "random" or "tpe".
        trials: The maximum number of models to evaluate.
        space: For each setting or option to vary, a tuple (low, high) or a list of values. None is the
            method's main hyperparameters, except those that you have set.
        n_folds: The number of folds, which are grouped by subject if there are subjects.
        cluster: The address of a Dask scheduler to run on.
        **settings: Overrides of the initial model's settings.

    Returns:
        The best settings, and every trial.

    Raises:
        InputError: If an argument, the search space or the data is invalid.
        QharError: If the initial model fails, or a trial would use a paid backend.
    """
    validate_search_arguments(optimiser, trials)
    data = as_dataset(data)
    data = data[[clip.split != "test" for clip in data]]
    protocol = "grouped-k-fold" if len(data.select_split("train").subjects) > 1 else "stratified-k-fold"
    arguments = {
        "optimiser": optimiser,
        "trials": trials,
        "space": space,
        "n_folds": n_folds,
        "protocol": None,
        "seeds": None,
    }
    runner, config = set_up_experiment(
        "tune", data, model, settings, arguments, protocol=protocol, n_folds=n_folds, cluster=cluster
    )
    initial = config.model
    axes = (
        _get_default_space(initial, settings)
        if space is None
        else {n: _parse_axis(n, v) for n, v in space.items()}
    )
    _validate_space(initial, axes)
    completed: list[TuningTrial] = []

    def run_trial(values: dict[str, Any]) -> float:
        trial_number = len(completed) + 1
        try:
            results = runner.run({"model": ExperimentConfig(_apply_values(initial, values))})
            outcome = results.evaluations["model"].outcome
            trial = TuningTrial(trial_number, values, outcome.accuracy, _compute_objective(outcome))
        except QharError as error:
            if not completed:
                raise
            trial = TuningTrial(trial_number, values, error=str(error))
        completed.append(trial)
        logger.info("Trial %d: %s", trial_number, trial.error or f"{trial.accuracy:.1%} accuracy")
        return trial.loss

    run_trial({})
    if trials > 1:
        search_hyperparameters(
            run_trial, axes, optimiser=optimiser, budget=trials - 1, seed=initial.settings.seed
        )
    best = min(completed, key=lambda trial: trial.loss).settings
    best_model = _apply_values(initial, best)
    return Tuning(runner.build_metadata(ExperimentConfig(best_model)), optimiser, best_model, best, completed)


def _get_default_space(model: Recognizer, overrides: Mapping[str, Any]) -> SearchSpace:
    fixed = model.settings.options if model.method.option_names else model.overrides | dict(overrides)
    return {name: axis for name, axis in model.method.search_space.items() if name not in fixed}


def _parse_axis(name: str, values: Any) -> Range | Choice:
    if isinstance(values, tuple) and len(values) == 2:
        return Range(*values)
    if isinstance(values, list):
        return Choice(tuple(values))
    raise InputError(f"To vary {name}, give a tuple (low, high) or a list of values; got {values!r}.")


def _validate_space(model: Recognizer, space: SearchSpace) -> None:
    """Raise for an invalid name, bound or choice, or a paid backend, before any training."""
    if not space:
        raise InputError(
            "Every setting that would be searched is already set, or the method lists none. Name some with"
            " --vary (space= in Python)."
        )
    if fixed := sorted(space.keys() & {"preset", "method", "seed"}):
        raise InputError(f"{fixed[0]} cannot be searched; run one search for each value instead.")
    models = [model]
    for name, axis in space.items():
        if name not in model.method.option_names and name not in SETTING_NAMES:
            model.settings.replace(**{name: None})  # raises, with the closest setting name
        values = axis.values if isinstance(axis, Choice) else (axis.low, axis.high)
        models += [_apply_values(model, {name: value}) for value in values]
    if any(candidate.backend.paid for candidate in models):
        raise QharError("Nothing was sent. A real device would be paid for every trial; tune on a simulator.")


def _apply_values(model: Recognizer, values: Mapping[str, Any]) -> Recognizer:
    """Return a clone with `values`. A name that is both an option and a setting means the option."""
    options = {name: value for name, value in values.items() if name in model.method.option_names}
    settings = {name: value for name, value in values.items() if name not in options}
    if settings.get("shots") == 0:
        settings["shots"] = None
    return model.clone(**{"options": model.settings.options | options} | settings)


def _compute_objective(outcome: Outcome) -> float:
    balanced_weights = 1 / np.bincount(outcome.y_true)[outcome.y_true]
    log_probabilities = np.log(outcome.probabilities.clip(min=1e-6))
    return compute_search_objective(log_probabilities, outcome.y_true, balanced_weights)
