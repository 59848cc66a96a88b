"""The quantum execution budget of a whole experiment, and its dry run.

An execution is one shot (repetition) of one circuit on a quantum device, and a paid backend is a real device.
A `FoldRun` trains and tests one model on one fold with one seed; its `test_overrides` are the backend options
that differ in testing. `build_method` returns the untrained classifier, whose `circuit` is None if it has no
quantum layer. A `RunPlan` totals the circuits, shots and jobs of a dry run.
"""

import logging
from collections.abc import Sequence
from typing import Any

from qhar.circuits import BackendSpec, RunPlan, build_run_plans, combine_plans, executions
from qhar.core.methods import build_method
from qhar.errors import QharError
from qhar.experiments.fold_runs import FoldRun

logger = logging.getLogger("qhar")

# A `RunPlan`. With that type in a return annotation, every ordinary caller would have to rule it out.
type DryRunResult = Any


def is_paid(backend: Any) -> bool:
    """Return whether `backend`, which may be None, can cost money."""
    return backend is not None and BackendSpec.parse(backend).paid


def check_budget(runs: Sequence[FoldRun]) -> None:
    """Raise `QharError`, before any job is sent, if `runs` together could exceed `max_executions`."""
    training_runs = [run for run in runs if run.training_backend.paid]
    test_runs = [run for run in runs if is_paid(run.test_overrides.get("backend"))]
    if training_runs and (len(training_runs) > 1 or test_runs or training_runs[0].test_overrides):
        raise QharError(
            f"Nothing was sent. This experiment would train {len(training_runs)} model(s) on a real device."
            " Train on a simulator and test on the device with --test-backend; or run one model on the device"
            " alone, with one seed and --protocol hold-out."
        )
    if not test_runs:
        return
    total = sum(map(_count_test_executions, test_runs))
    limit = min(run.runtime.max_executions for run in test_runs)
    summary = f"Testing {len(test_runs)} model(s) on a real device takes {total:,} executions in all"
    if total > limit:
        raise QharError(
            f"Nothing was sent. {summary}, and the budget is {limit:,}. Use fewer seeds, variants or shots,"
            " or --protocol hold-out, or raise --max-executions (max_executions= in Python)."
        )
    logger.info("%s, of a budget of %s.", summary, f"{limit:,}")


def plan_device_usage(runs: Sequence[FoldRun]) -> RunPlan:
    """Estimate what `runs` would send to quantum devices. Each distinct circuit is routed only once."""
    runs_by_model: dict[str, list[FoldRun]] = {}
    for run in runs:
        runs_by_model.setdefault(repr((run.settings.replace(seed=0), run.test_overrides)), []).append(run)
    plans = []
    for group in runs_by_model.values():
        plans += build_method(group[0].settings, group[0].runtime).plan_training_runs() * len(group)
        if circuit := build_method(*group[0].test_configuration).circuit:
            plans += build_run_plans(circuit, [len(run.fold.test) for run in group])
    return combine_plans(plans, min(run.runtime.max_executions for run in runs))


def _count_test_executions(run: FoldRun) -> int:
    circuit = build_method(*run.test_configuration).circuit
    return executions(circuit, len(run.fold.test)) if circuit else 0
