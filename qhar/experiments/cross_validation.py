"""`evaluate`: train and test one model under a cross-validation protocol.

`set_up_experiment` returns a runner, which holds the data and folds, and the config (model and test backend)
for it to run. A backend is a quantum simulator or device. A `RunPlan` estimates the circuits and shots
(repetitions of a circuit) that a quantum device would run. A target is one class of a multi-label set, and
gets its own one-vs-rest model.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from qhar.data import Dataset, DatasetLike, Label, is_multi_label, list_targets, load_dataset
from qhar.errors import QharError
from qhar.evaluation.results import Evaluation, TargetEvaluation
from qhar.experiments.budget import DryRunResult, is_paid
from qhar.experiments.setup import DEFAULT_FOLD_COUNT, set_up_experiment
from qhar.recognizer import Recognizer


def evaluate(
    data: DatasetLike,
    model: Recognizer | None = None,
    *,
    protocol: str | None = None,
    n_folds: int = DEFAULT_FOLD_COUNT,
    seeds: int | Sequence[int] = 1,
    test_backend: Any = None,
    cluster: str | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> Evaluation | TargetEvaluation | DryRunResult:
    """Cross-validate a model: train a new copy in each fold, and score it on the held-out clips.

    Args:
        data: A `Dataset`, its path, or a tuple (features, labels, subjects).
        model: The recogniser whose settings to use; by default, the `default` preset. It is not modified.
        protocol: One of `qhar.splits.PROTOCOLS`; None is the data's own, or else one grouped by subject.
        n_folds: The number of folds of a k-fold protocol.
        seeds: The number of repetitions, counting up from the model's seed; or the seeds themselves.
        test_backend: Test the trained weights on this backend. `shots` then applies to testing.
        cluster: The address of a Dask scheduler to run on.
        dry_run: Only estimate the cost on the quantum device; nothing is trained or sent.
        **settings: Overrides of the model's settings.

    Returns:
        An `Evaluation`; a `TargetEvaluation` for the path of a multi-label set; or with `dry_run`, a
        `RunPlan`.

    Raises:
        InputError: If an argument or the data is invalid.
        QharError: If training fails, or the experiment would exceed the budget of a paid backend.
    """
    arguments: dict[str, Any] = {"protocol": protocol, "n_folds": n_folds, "seeds": seeds}
    arguments |= {"test_backend": test_backend, "cluster": cluster}
    if isinstance(data, str | os.PathLike) and is_multi_label(data):
        datasets = {target: load_dataset(data, target=target) for target in list_targets(data)}
        return evaluate_targets(datasets, model, **arguments, dry_run=dry_run, **settings)
    runner, config = set_up_experiment("evaluate", data, model, settings, {}, **arguments)
    return (
        runner.dry_run({"model": config}) if dry_run else runner.run({"model": config}).evaluations["model"]
    )


def evaluate_targets(
    datasets: Mapping[Label, Dataset], model: Recognizer | None = None, **arguments: Any
) -> TargetEvaluation:
    """Run `evaluate` with `arguments` for each target, on the data set that was loaded with that `target`."""
    backends = arguments.get("test_backend"), arguments.get("backend"), model and model.backend
    if arguments.get("dry_run") or any(map(is_paid, backends)):
        raise QharError("Nothing was sent. A real device would be paid for each target; choose one --target.")
    results = {str(target): evaluate(data, model, **arguments) for target, data in datasets.items()}
    return TargetEvaluation(
        {name: result for name, result in results.items() if isinstance(result, Evaluation)}
    )
