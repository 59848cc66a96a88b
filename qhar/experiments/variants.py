"""A variant of an ablation: a set of changes to the full model's settings, training data or test backend.

The full model is the unchanged reference. QI-CNN is this package's classifier: a quantum circuit followed by
a dense head. A backend runs that circuit, and `is_qpu` if it is a real or simulated quantum processor.
`shots` counts measurement repetitions (0 or None is exact simulation), `depolarizing` is the strength of
simulated noise, and `mitigation` corrects for noise. The ansatz is the circuit's trainable part, and is a
dict if the user supplied it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from qhar.circuits import BackendSpec
from qhar.errors import InputError
from qhar.experiments.config import ExperimentConfig, TrainingSubset
from qhar.settings import RUNTIME_NAMES

FULL_MODEL = "full"
FACTOR_ALIASES = {
    "qubits": "n_qubits",
    "layers": "n_layers",
    "train_size": "train_share",
    "training_noise": "noise",
    "depolarising": "depolarizing",
}
FIXED_NAMES = {"preset", "seed", *RUNTIME_NAMES}


@dataclass(frozen=True)
class Variant:
    """Changes to the full model.

    Attributes:
        changes: Settings, the fields of `TrainingSubset`, `test_backend`, `test_shots` and `depolarizing`.
        description: A sentence for the report.
        factor_levels: In a sweep or a grid, each factor's value as a result shows it: a number or a name.
    """

    changes: Mapping[str, Any] = field(default_factory=dict)
    description: str = ""
    factor_levels: Mapping[str, Any] = field(default_factory=dict)

    def apply_to(self, full: ExperimentConfig) -> ExperimentConfig:
        """Return `full` with the changes, or raise `InputError` if one is invalid or would have no effect."""
        changes = {normalize_factor_name(name): value for name, value in self.changes.items()}
        if fixed := sorted(changes.keys() & FIXED_NAMES):
            raise InputError(f"{fixed[0]} is the same for every variant.")
        changes |= {name: None for name in ("shots", "test_shots") if changes.get(name) == 0}
        subset = {
            each.name: changes.pop(each.name) for each in fields(TrainingSubset) if each.name in changes
        }
        test_overrides = self._pop_test_overrides(changes, full)
        model = full.model.clone(**changes)
        if isinstance(model.settings.circuit.ansatz, dict) and (
            ignored := changes.keys() & {"n_layers", "entanglement"}
        ):
            raise InputError(f"{min(ignored)} has no effect on your own circuit; vary ansatz instead.")
        if test_overrides and model.circuit is None:
            raise InputError(
                f"Testing with another {min(test_overrides)} needs QI-CNN's circuit, and this model has none."
            )
        test_overrides = full.test_overrides | test_overrides if model.circuit else {}
        return ExperimentConfig(model, test_overrides, replace(full.subset, **subset))

    def _pop_test_overrides(self, changes: dict[str, Any], full: ExperimentConfig) -> dict[str, Any]:
        """Remove and return the changes that do not affect training, so that such variants can share one."""
        if "depolarizing" in changes:
            if "test_backend" in changes:
                raise InputError("depolarizing and test_backend both say where to test; give one of them.")
            changes["test_backend"] = f"depolarizing:{changes.pop('depolarizing')}"
        overrides = {n: changes.pop(f"test_{n}") for n in ("backend", "shots") if f"test_{n}" in changes}
        # With a test backend, the factor `shots` applies to testing, as the argument of `evaluate` does.
        if (
            "shots" in self.factor_levels
            and "shots" not in overrides
            and "backend" in full.test_overrides | overrides
        ):
            overrides["shots"] = changes.pop("shots")
        if (
            "mitigation" in changes
            and not BackendSpec.parse(changes.get("backend", full.model.backend)).is_qpu
        ):
            overrides["mitigation"] = changes.pop("mitigation")
        return overrides


def normalize_factor_name(name: str) -> str:
    """Return the setting's own name for an alias or a hyphenated name."""
    name = name.replace("-", "_")
    return FACTOR_ALIASES.get(name, name)
