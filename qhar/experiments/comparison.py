"""`compare`: QI-CNN and the baselines, on the same folds and seeds.

QI-CNN is this package's classifier: a quantum circuit followed by a dense head. A method is a classifier
type, and its `options` are its own hyperparameters; `parse_method` converts a name, class or estimator to
that pair. The runner cross-validates each `ExperimentConfig` (an untrained model and its test conditions)
into an `Evaluation`. A `RunPlan` estimates the circuits and shots (repetitions of a circuit) that a quantum
device would run.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from qhar.core.methods import METHODS, get_method_class, get_method_name, parse_method
from qhar.data import DatasetLike
from qhar.errors import QharError
from qhar.experiments.budget import DryRunResult
from qhar.experiments.config import ExperimentConfig
from qhar.experiments.paired_result import PairedResult
from qhar.experiments.setup import DEFAULT_FOLD_COUNT, set_up_experiment
from qhar.recognizer import Recognizer
from qhar.report.comparison import ComparisonReport
from qhar.results.paired_comparison import PairedComparisonRow

REFERENCE_METHOD = "qi-cnn"

type NamedMethods = dict[str, tuple[str | type, dict[str, Any]]]  # a result's row name: method and options


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(PairedResult):
    """The result of `qhar.compare`. `result[name]` is a method's `Evaluation`.

    Attributes:
        evaluations: The `Evaluation` of each method that ran, with QI-CNN first.
        left_out: The reason why each other method did not run.
    """

    @cached_property
    def rows(self) -> list[PairedComparisonRow]:
        """QI-CNN's accuracy, then each other method's with its paired difference from QI-CNN."""
        return self._compute_paired_rows()

    def build_report(self) -> ComparisonReport:
        return ComparisonReport(self.metadata, self.rows, self._build_model_reports(), self.left_out)


def compare(
    data: DatasetLike,
    model: Recognizer | None = None,
    *,
    methods: Any = None,
    protocol: str | None = None,
    n_folds: int = DEFAULT_FOLD_COUNT,
    seeds: int | Sequence[int] = 1,
    test_backend: Any = None,
    cluster: str | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> Comparison | DryRunResult:
    """Compare baselines with QI-CNN, with the same settings, features, folds and seeds.

    Args:
        data: A `Dataset`, its path, or a tuple (features, labels, subjects).
        model: The recogniser whose settings to use. Its `options` apply only to its own method.
        methods: A list of names, scikit-learn classifiers and `Method` classes; a dict that names each; or
            "all". None is the built-in methods that download nothing. One that cannot run is listed in the
            result's `left_out`, with the reason.
        protocol: One of `qhar.splits.PROTOCOLS`; None is the data's default.
        n_folds: The number of folds of a k-fold protocol.
        seeds: The number of repetitions, or the seeds themselves.
        test_backend: Test QI-CNN's trained weights on this backend. `shots` then applies to testing.
        cluster: The address of a Dask scheduler to run on.
        dry_run: Only estimate the cost on the quantum device.
        **settings: Overrides of the model's settings.

    Returns:
        A `Comparison`; or with `dry_run`, a `RunPlan`.

    Raises:
        InputError: If an argument or the data is invalid.
        QharError: If QI-CNN fails, or the experiment would exceed the budget of a paid backend.
    """
    selected: dict[str, Any] = {
        name: settings.pop(name) for name in ("method", "options") if name in settings
    }
    if isinstance(model, Recognizer) and "method" not in selected:
        selected = {"method": model.settings.method, "options": model.settings.options} | selected
    method, options = parse_method(selected.get("method", REFERENCE_METHOD))
    options |= selected.get("options", {})
    baselines = _parse_methods(methods)
    selected_name = _add_method(baselines, method, options)
    baselines.pop(REFERENCE_METHOD, None)
    settings |= {"method": REFERENCE_METHOD, "options": options if method == REFERENCE_METHOD else {}}
    runner, reference = set_up_experiment(
        "compare",
        data,
        model,
        settings,
        {"methods": methods} | (selected if method != REFERENCE_METHOD else {}),
        protocol=protocol,
        n_folds=n_folds,
        seeds=seeds,
        test_backend=test_backend,
        cluster=cluster,
    )

    configs, left_out = {REFERENCE_METHOD: reference}, {}
    for name, (baseline, baseline_options) in baselines.items():
        try:
            configs[name] = ExperimentConfig(reference.model.clone(method=baseline, options=baseline_options))
        except QharError as error:
            if name == selected_name:
                raise
            left_out[name] = str(error)
    if dry_run:
        return runner.dry_run(configs)
    evaluations, failures = runner.run(configs, optional=configs.keys() - {REFERENCE_METHOD})
    return Comparison(evaluations, left_out | failures)


def _parse_methods(methods: Any) -> NamedMethods:
    if isinstance(methods, Mapping):
        return {str(name): parse_method(method) for name, method in methods.items()}
    if methods is None:
        methods = [name for name in METHODS.built_in if not get_method_class(name).requires_download]
    named: NamedMethods = {}
    for item in methods if isinstance(methods, list | tuple | set) else [methods]:
        for method in METHODS if item == "all" else [item]:
            _add_method(named, *parse_method(method))
    return named


def _add_method(named: NamedMethods, method: str | type, options: dict[str, Any]) -> str:
    """Add a method and return its name, numbered if a user's class is already there with other options."""
    name = base_name = get_method_name(method)
    count, entry = 1, (method, options)
    while not isinstance(method, str) and repr(named.get(name, entry)) != repr(entry):
        name = f"{base_name} ({(count := count + 1)})"
    named[name] = entry
    return name
