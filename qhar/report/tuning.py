"""The report of `tune`: the trials of a hyperparameter search, and the best settings as a TOML config.

A trial's `objective` is its cross-validated balanced error plus 0.05 × log loss. Its `loss` is the same, or
infinity if it failed. A preset is a named set of default settings.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from qhar.files import PathLike
from qhar.report.base import CsvRows, Report, write_files
from qhar.report.page import Page, Section
from qhar.report.run_metadata import build_provenance_sections
from qhar.report.tables import Estimate, Table, format_number, format_percent
from qhar.results.tuning import TuningTrial

MAX_TABLE_TRIALS = 10


@dataclass(frozen=True)
class TuningReport(Report):
    """A table of the best trials. Tables and files call a trial's `objective` its "misfit".

    Attributes:
        metadata: The protocol and data of the search, with the best model's settings.
        optimizer_name: The search algorithm.
        trials: Every trial, in order. The first is the initial model.
        best_settings: The settings that the best trial changed.
        overrides: All the settings of the best model that override its preset.
    """

    optimizer_name: str
    trials: Sequence[TuningTrial]
    best_settings: Mapping[str, Any]
    overrides: Mapping[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return {
            "best": dict(self.best_settings),
            "trials": [
                {
                    "trial": trial.number,
                    "settings": trial.settings,
                    "accuracy": trial.accuracy,
                    "misfit": trial.objective,
                    **({} if trial.error is None else {"error": trial.error}),
                }
                for trial in self.trials
            ],
            **asdict(self.metadata),
            "optimiser": self.optimizer_name,
        }

    def build_table(self) -> Table:
        rows: list[list[str | Estimate]] = [
            [
                str(trial.number),
                _format_settings(trial.settings),
                format_percent(trial.accuracy),
                format_number(trial.objective, format_spec=".4f"),
            ]
            for trial in sorted(self.trials, key=lambda trial: trial.loss)[:MAX_TABLE_TRIALS]
            if trial.error is None
        ]
        return Table("trials", ["Trial", "Settings", "Top-1, %", "Misfit"], rows, n_text_columns=2)

    def build_notes(self) -> list[str]:
        return [
            *(
                f"Trial {trial.number} failed: {trial.error}"
                for trial in self.trials
                if trial.error is not None
            ),
            f"Best of {len(self.trials)} trials by {self.optimizer_name}:"
            f" {_format_settings(self.best_settings)}.",
            f"The initial model scored {format_percent(self.trials[0].accuracy)}%.",
            "The best trial's score is optimistic, as it was selected on these clips. Test it on others.",
        ]

    def build_csv_tables(self) -> dict[str, CsvRows]:
        empty_settings = dict.fromkeys(name for trial in self.trials for name in trial.settings)
        rows = [
            {
                "trial": trial.number,
                "accuracy": trial.accuracy,
                "misfit": trial.objective,
                "error": trial.error,
            }
            | empty_settings
            | trial.settings
            for trial in self.trials
        ]
        return {"trials": rows}

    def build_page(self) -> Page:
        trials = Section("Trials", self.build_notes(), tables=[self.build_table()])
        return Page("Tuning", self.subtitle, {}, [trials, *build_provenance_sections(self.metadata)])

    def to_toml(self) -> str:
        """Return the best model's preset and overrides as a config file for `--config`."""
        import tomlkit

        settings = {"preset": self.metadata.preset, **self.overrides}
        if "shots" in settings:
            settings["shots"] = settings["shots"] or 0  # TOML has no null, so 0 means exact simulation
        return tomlkit.dumps(_drop_none_values(settings))

    def save(self, path: PathLike, *, notice: str | None = None) -> Path:
        """Write `to_toml()` if `path` ends in .toml; otherwise save as `Report.save` does."""
        path = Path(path).expanduser()
        if path.suffix.lower() != ".toml":
            return super().save(path, notice=notice)
        write_files({path: self.to_toml().encode()})
        return path


def _format_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items()) or "no change"


def _drop_none_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _drop_none_values(item) for key, item in value.items() if item is not None}
    return [_drop_none_values(item) for item in value] if isinstance(value, list) else value
