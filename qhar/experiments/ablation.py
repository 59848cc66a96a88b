"""`ablate`: measure what each part of a model contributes, by paired comparison with variants of it.

A `Variant` is a set of changes to the full (unchanged) model. Applying it gives an `ExperimentConfig`: an
untrained model with its training subset and test backend. The runner cross-validates each config into an
`Evaluation`. A factor is something that is varied, and a level is one of its values. A `RunPlan` estimates
the circuits and shots (repetitions of a circuit) that a quantum device would run.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from qhar.data import DatasetLike
from qhar.errors import InputError
from qhar.experiments.budget import DryRunResult
from qhar.experiments.config import ExperimentConfig
from qhar.experiments.controls import build_variant, is_informative, list_built_in_variants, list_caveats
from qhar.experiments.factors import (
    Levels,
    build_grid_variants,
    build_named_variants,
    build_sweep_variants,
    get_factor_level,
)
from qhar.experiments.paired_result import PairedResult
from qhar.experiments.runner import ExperimentRunner
from qhar.experiments.setup import DEFAULT_FOLD_COUNT, set_up_experiment
from qhar.experiments.variants import FULL_MODEL, Variant
from qhar.files import PathLike
from qhar.recognizer import Recognizer
from qhar.report.ablation import AblationReport
from qhar.report.factorial_grid import GridReport
from qhar.results.paired_comparison import VariantRow
from qhar.settings import Settings, read_config


@dataclass(frozen=True, repr=False, eq=False)
class Ablation(PairedResult):
    """The result of `qhar.ablate`. `result[name]` is a variant's `Evaluation`.

    Attributes:
        evaluations: The `Evaluation` of each variant that ran, with the reference first.
        left_out: The reason why each other variant did not run.
        variants: The changes of each variant.
        reference_settings: The settings of the first model, with which the others are compared.
        base_levels: The full model's value of each swept factor; None for a grid, which has no full model.
    """

    variants: dict[str, Variant]
    reference_settings: Settings
    base_levels: dict[str, Any] | None

    @cached_property
    def rows(self) -> list[VariantRow]:
        """The reference's accuracy, then each variant's with its paired difference from the reference."""
        return [
            VariantRow(
                **vars(row),
                description=self.variants[row.name].description,
                informative=is_informative(row.name, self.reference_settings),
                changes=self[row.name].metadata.diff_settings(self.metadata),
                settings=dict(self.variants[row.name].factor_levels),
                clips_per_class=self[row.name].outcome.clips_per_class,
            )
            for row in self._compute_paired_rows()
        ]

    def build_report(self) -> AblationReport:
        report_class = GridReport if self.base_levels is None else AblationReport
        reports, caveats = self._build_model_reports(), list_caveats(self.reference_settings)
        return report_class(self.metadata, self.rows, reports, self.left_out, caveats, self.base_levels or {})


class _Design(NamedTuple):
    """By name: the variants, the config of each that can run, and the reason for each that cannot."""

    variants: dict[str, Variant]
    configs: dict[str, ExperimentConfig]
    left_out: dict[str, str]


def ablate(
    data: DatasetLike,
    model: Recognizer | None = None,
    *,
    variants: Sequence[str] | None = None,
    add: Mapping[str, Mapping[str, Any]] | PathLike | None = None,
    sweep: Mapping[str, Levels] | None = None,
    grid: Mapping[str, Levels] | None = None,
    protocol: str | None = None,
    n_folds: int = DEFAULT_FOLD_COUNT,
    seeds: int | Sequence[int] = 3,
    test_backend: Any = None,
    cluster: str | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> Ablation | DryRunResult:
    """Train variants of a model on the same folds and seeds, and compare each with the full model.

    Args:
        data: A `Dataset`, its path, or a tuple (features, labels, subjects).
        model: The full model; by default, the `default` preset.
        variants: Names of built-in variants, such as "no-quantum", or `no-NAME` for one of your descriptors.
            None is all of them, or none if there is a `sweep`.
        add: Your own variants, as `{name: {setting: value}}` or a TOML file with a table for each.
        sweep: `{factor: values}`, in which each value is a variant. A factor is a setting, `clips_per_class`,
            `train_share`, `test_backend`, `test_shots` or `depolarizing`. A dict of values names them.
        grid: As `sweep`, but each combination is a variant, and the first is the reference. It excludes
            `variants`, `add` and `sweep`.
        protocol: One of `qhar.splits.PROTOCOLS`; None is the data's default.
        n_folds: The number of folds of a k-fold protocol.
        seeds: The number of repetitions, or the seeds themselves.
        test_backend: Test the trained weights on this backend. `shots` then applies to testing.
        cluster: The address of a Dask scheduler to run on.
        dry_run: Only estimate the cost on the quantum device.
        **settings: Overrides of the full model's settings.

    Returns:
        An `Ablation`; or with `dry_run`, a `RunPlan`.

    Raises:
        InputError: If an argument, a variant or the data is invalid.
        QharError: If the full model fails, or the experiment would exceed the budget of a paid backend.
    """
    if grid and (variants or add or sweep):
        raise InputError(
            "A grid stands alone, without variants or sweeps. Make a control one of its factors, such as"
            " layer=quantum,classical or train_circuit=true,false."
        )
    tables = add if isinstance(add, Mapping) else read_config(add) if add else {}
    if add and not tables:
        raise InputError(f"{add} has no variants. Give each a table, such as [deep] and then n_layers = 6.")
    custom = (
        build_grid_variants(grid)
        if grid
        else build_named_variants(tables) | build_sweep_variants(sweep or {})
    )
    runner, full = set_up_experiment(
        "ablate",
        data,
        model,
        settings,
        {"variants": variants, "add": add, "sweep": sweep, "grid": grid},
        protocol=protocol,
        n_folds=n_folds,
        seeds=seeds,
        test_backend=test_backend,
        cluster=cluster,
    )
    names = [variants] if isinstance(variants, str) else [] if sweep and variants is None else variants
    design = _build_grid_design(custom, full) if grid else _build_ablation_design(names, custom, full, runner)
    mitigated = [
        config for name, config in design.configs.items() if "mitigation" in design.variants[name].changes
    ]
    if mitigated and not any(config.test_backend.is_qpu for config in mitigated):
        raise InputError(
            "Mitigation changes nothing without noise. Add a test_backend, or vary depolarizing."
        )
    if dry_run:
        return runner.dry_run(design.configs)
    evaluations, failures = runner.run(design.configs, optional=design.configs.keys() - {FULL_MODEL})
    if not evaluations:
        raise InputError(f"No combination could run. {next(iter(failures.values()))}")
    factors = {factor for variant in design.variants.values() for factor in variant.factor_levels}
    base_levels = None if grid else {factor: get_factor_level(full, factor) for factor in factors}
    reference_settings = design.configs[next(iter(evaluations))].model.settings
    return Ablation(evaluations, design.left_out | failures, design.variants, reference_settings, base_levels)


def _build_ablation_design(
    names: Sequence[str] | None, custom: dict[str, Variant], full: ExperimentConfig, runner: ExperimentRunner
) -> _Design:
    """Combine the full model, the built-in variants `names` (None for all), and the `custom` variants."""
    available = list_built_in_variants(full.model)
    names = [
        name for name in (available if names is None else names) if name != FULL_MODEL and name not in custom
    ]
    if unknown := [name for name in names if name not in available]:
        raise InputError(
            f"There is no variant {unknown[0]!r}; add it, or choose from {', '.join(available)}."
        )
    custom_configs = {}
    for name, variant in custom.items():  # validated before the slow feature extraction
        try:
            custom_configs[name] = variant.apply_to(full)
        except InputError as error:
            raise InputError(f"In the variant {name!r}: {error}") from None
    clips = runner.get_features(full.model.extraction_spec) if names else []
    built_in = {name: build_variant(name, full.model, clips, len(runner.data.classes)) for name in names}
    variants = {FULL_MODEL: Variant({}, "The whole model.")}
    variants |= {name: variant for name, variant in built_in.items() if isinstance(variant, Variant)}
    configs = {name: variant.apply_to(full) for name, variant in variants.items()}
    left_out = {name: reason for name, reason in built_in.items() if isinstance(reason, str)}
    return _Design(variants | custom, configs | custom_configs, left_out)


def _build_grid_design(variants: dict[str, Variant], full: ExperimentConfig) -> _Design:
    """Leave out invalid combinations, but raise for a level that is invalid in every combination."""
    configs, left_out = {}, {}
    for name, variant in variants.items():
        try:
            configs[name] = variant.apply_to(full)
        except InputError as error:
            left_out[name] = str(error)
    valid_levels = {level for name in configs for level in variants[name].factor_levels.items()}
    for name, reason in left_out.items():
        if not valid_levels >= variants[name].factor_levels.items():
            raise InputError(f"In the variant {name!r}: {reason}")
    return _Design(variants, configs, left_out)
