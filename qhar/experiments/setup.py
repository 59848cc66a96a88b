"""Validate the arguments that all experiments share, and build the runner and the reference config.

A `Recognizer` is the estimator that holds a model's settings: a named `preset` and the `overrides` of it. The
config pairs it with `test_overrides`: the backend (quantum simulator or device) and shots (measurement
repetitions) for testing only. The runner holds the data and folds, and cross-validates configs on them.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from qhar.data import DatasetLike, as_dataset
from qhar.errors import InputError, QharWarning
from qhar.experiments.config import ExperimentConfig
from qhar.experiments.runner import ExperimentRunner
from qhar.invocation import format_invocation
from qhar.recognizer import Recognizer
from qhar.workers import Workers

MAX_SEED_COUNT = 1_000
DEFAULT_FOLD_COUNT = 10


def set_up_experiment(
    function_name: str,
    data: DatasetLike,
    model: Recognizer | None,
    settings: dict[str, Any],
    extra_arguments: dict[str, Any],
    *,
    protocol: str | None,
    n_folds: int,
    seeds: int | Sequence[int] = 1,
    test_backend: Any = None,
    cluster: str | None,
) -> tuple[ExperimentRunner, ExperimentConfig]:
    """Take the arguments of `evaluate`. `function_name` and `extra_arguments` complete the recorded call."""
    settings, test_overrides = dict(settings), {}
    if test_backend is not None:
        test_overrides = {"backend": test_backend} | (
            {"shots": settings.pop("shots")} if "shots" in settings else {}
        )
    if model is not None and not isinstance(model, Recognizer):
        raise InputError(f"model must be a qhar.Recognizer; got {type(model).__name__}.")
    model = model.clone(**settings) if model else Recognizer(**settings)
    if test_overrides and model.circuit is None:
        raise InputError("test_backend applies to QI-CNN's circuit, and this model has none.")
    config = ExperimentConfig(model, test_overrides)

    arguments = {
        "preset": model.preset,
        **model.overrides,
        "protocol": protocol,
        "n_folds": None if n_folds == DEFAULT_FOLD_COUNT else n_folds,
        "seeds": seeds,
        "test_backend": test_backend,
        **extra_arguments,
        **({"shots": test_overrides["shots"]} if "shots" in test_overrides else {}),
    }
    seeds, workers = _resolve_seeds(seeds, model.settings.seed), Workers(model.runtime.jobs, cluster)
    command = format_invocation(function_name, data, arguments)
    runner = ExperimentRunner(
        as_dataset(data), protocol=protocol, n_folds=n_folds, seeds=seeds, workers=workers, command=command
    )
    if n_folds != DEFAULT_FOLD_COUNT and "k-fold" not in (resolved_protocol := runner.folds[seeds[0]].name):
        message = (
            f"The number of folds has no effect under {resolved_protocol}; name a k-fold protocol to use it."
        )
        warnings.warn(message, QharWarning, stacklevel=3)
    return runner, config


def _resolve_seeds(seeds: int | Sequence[int], first_seed: int) -> tuple[int, ...]:
    """Return distinct seeds. A count stands for that many consecutive seeds from `first_seed`."""
    values = range(first_seed, first_seed + seeds) if isinstance(seeds, int | np.integer) else seeds
    if not 1 <= len(values[: MAX_SEED_COUNT + 1]) <= MAX_SEED_COUNT or not all(
        isinstance(seed, int | np.integer) and 0 <= seed < 2**32 for seed in values
    ):
        raise InputError(
            f"seeds must be a count from 1 to {MAX_SEED_COUNT:,}, or a list of seeds; got {seeds!r}."
        )
    return tuple(dict.fromkeys(map(int, values)))
