"""The metadata of an experiment run: its protocol, data, settings and software versions."""

from dataclasses import dataclass
from typing import Any

from qhar.data import Label


@dataclass(frozen=True)
class RunMetadata:
    """Everything needed to reproduce one model's run. The field names are keys of result.json.

    Attributes:
        protocol: The name of the evaluation protocol.
        protocol_description: The protocol as a phrase, for reports.
        folds: The number of folds for each seed.
        seeds: The random seed of each repetition.
        format: The data set format that the data was read as.
        clips: The number of usable clips.
        subjects: The number of distinct subjects.
        classes: The class labels, in the order of the probability columns.
        skipped: The reason for skipping each unusable clip, by clip name.
        preset: The name of the preset that the settings start from.
        settings: The value of every setting.
        testing: The `backend`, `shots` and `mitigation` used in testing, where they differ from training.
        noise_model: Every error of the Aer noise model used in testing, or None.
        train_share: The fraction of each training fold that was trained on.
        clips_per_class: The limit on training clips per class, or None.
        shuffle_labels: Whether the training labels were permuted.
        command: The shell command or Python call that repeats the run.
        data_fingerprint: A hash of the data set.
        source_hash: A hash of the qhar source files that can change a result.
        versions: The version of each library, by name.
    """

    protocol: str
    protocol_description: str
    folds: int
    seeds: list[int]
    format: str
    clips: int
    subjects: int
    classes: list[Label]
    skipped: dict[str, str]
    preset: str
    settings: dict[str, Any]
    testing: dict[str, Any]
    noise_model: dict[str, Any] | None
    train_share: float
    clips_per_class: int | None
    shuffle_labels: bool
    command: str
    data_fingerprint: str
    source_hash: str
    versions: dict[str, str]

    def diff_settings(self, reference: RunMetadata) -> dict[str, Any]:
        """Return the settings and the training or test conditions that differ from another run's.

        Args:
            reference: The run to compare with.

        Returns:
            This run's value for each name that differs.
        """
        expected = reference._get_conditions()
        return {name: value for name, value in self._get_conditions().items() if value != expected.get(name)}

    def _get_conditions(self) -> dict[str, Any]:
        field_names = ("testing", "noise_model", "train_share", "clips_per_class", "shuffle_labels")
        return self.settings | {name: getattr(self, name) for name in field_names}
