"""User-defined variants: named tables of changes, one-factor-at-a-time sweeps, and full factorial grids.

A `Variant` is a set of changes to the full model of an ablation. A factor is a setting that is varied, and a
level is one of its values. `shots=None` is exact simulation of the quantum circuit, and is displayed as 0. A
mapping with "gates" is a user's serialised circuit, and a `Stage` is a person detector or a descriptor.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from qhar.circuits import BackendSpec
from qhar.core.configuration import serialize_settings
from qhar.errors import InputError
from qhar.experiments.config import ExperimentConfig
from qhar.experiments.controls import BUILT_IN_VARIANTS
from qhar.experiments.variants import FULL_MODEL, Variant, normalize_factor_name
from qhar.results.paired_comparison import get_factor_title
from qhar.stage import Stage

MAX_COMBINATIONS = 10_000
MAPPING_SETTINGS = ("ansatz", "encoding", "options", "detector")  # those whose value may be a mapping

type Levels = Sequence[Any] | Mapping[str, Any]  # a factor's values, optionally each under a display name


def build_named_variants(tables: Mapping[str, Any]) -> dict[str, Variant]:
    """Return a variant for each entry of `{name: {setting: value}}`."""
    variants = {}
    for name, changes in tables.items():
        if not isinstance(changes, Mapping):
            raise InputError(
                f"The variant {name!r} must be a table of settings, such as [{name}] n_layers = 6."
            )
        for key, value in changes.items():
            if isinstance(value, Mapping) and key not in MAPPING_SETTINGS:
                raise InputError(f'A variant whose name has a dot needs quotes: write ["{name}.{key}"].')
        if name == FULL_MODEL or name in BUILT_IN_VARIANTS:
            raise InputError(f"The variant {name!r} is built in; give yours another name.")
        summary = ", ".join(f"{get_factor_title(k)} = {_format_level(k, v)}" for k, v in changes.items())
        variants[str(name)] = Variant(changes, f"Changes {summary or 'nothing'}.")
    return variants


def build_sweep_variants(factors: Mapping[str, Levels]) -> dict[str, Variant]:
    """Return a variant for each level of each factor."""
    grids = (build_grid_variants({factor: levels}) for factor, levels in factors.items())
    return {name: variant for grid in grids for name, variant in grid.items()}


def build_grid_variants(factors: Mapping[str, Levels]) -> dict[str, Variant]:
    """Return a variant for each combination of levels, with the last factor varying fastest."""
    names = [*map(normalize_factor_name, factors)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The factor {repeated[0]} is given twice, under two names.")
    levels = [_label_levels(factor, values) for factor, values in factors.items()]
    if (count := math.prod(map(len, levels))) > MAX_COMBINATIONS:
        raise InputError(f"This grid has {count:,} combinations; the limit is {MAX_COMBINATIONS:,}.")
    variants = {}
    for combination in product(*levels):
        labels, values = zip(*combination, strict=True)
        name = ", ".join(f"{get_factor_title(f)}={label}" for f, label in zip(factors, labels, strict=True))
        changes, factor_levels = (dict(zip(names, column, strict=True)) for column in (values, labels))
        variants[name] = Variant(changes, factor_levels=factor_levels)
    return variants


def get_factor_level(config: ExperimentConfig, factor: str) -> Any:
    """Return the display value of `factor` in `config`, or None if it is not a setting."""
    levels = serialize_settings(config.model.settings)
    levels |= {f"test_{name}": config.test_overrides.get(name, levels[name]) for name in ("backend", "shots")}
    levels["mitigation"] = config.test_overrides.get("mitigation", levels["mitigation"])
    return _format_level(factor, levels[factor]) if factor in levels else None


def _label_levels(factor: str, values: Levels) -> list[tuple[Any, Any]]:
    """Return (label, value) pairs. Repeated scalars are dropped, and objects of one name are numbered."""
    if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
        raise InputError(f"To vary {factor}, give a list of values; got {values!r}.")
    if isinstance(values, Mapping):
        return [(str(label), value) for label, value in values.items()]
    levels: list[tuple[Any, Any]] = []
    for position, item in enumerate(values, start=1):
        value = item.item() if isinstance(item, np.generic) else item
        label = _format_level(factor, value)
        if label not in (existing for existing, _ in levels):
            levels.append((label, value))
        elif not isinstance(value, str | int | float | None):
            levels.append((f"{label} ({position})", value))
    return levels


def _format_level(factor: str, value: Any) -> Any:
    """Return `value` as a result shows it: a number or a short string."""
    if factor.endswith("shots") and value is None:
        return 0
    if factor.endswith("backend"):
        return BackendSpec.parse(value).name
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping) and "gates" in value:
        return "own circuit"
    if isinstance(value, list | tuple):
        return str([_format_level("", item) for item in value])
    if isinstance(value, Stage):
        return repr(value) if value.parameters else value.name
    if isinstance(getattr(value, "name", None), str):  # a Qiskit circuit, or a stage's class
        return value.name
    return value.__name__ if isinstance(value, type) else str(value)
