"""One arm of an experiment: a model, the training data that it gets, and the backend that it is tested on.

A `Recognizer` is the estimator that holds a model's settings; its `runtime` says where it runs. A backend
(`BackendSpec`) is the simulator or device that runs the quantum circuit, `shots` is the number of measurement
repetitions, and `mitigation` is the correction of device noise. A stage is a person detector or a feature
descriptor.
"""

from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any

from qhar.circuits import BackendSpec
from qhar.circuits.validation import validate_boolean, validate_integer
from qhar.errors import InputError
from qhar.recognizer import Recognizer
from qhar.serialization.records import identify_method
from qhar.stage import hash_value


@dataclass(frozen=True)
class TrainingSubset:
    """The part of each training fold that a model gets.

    Attributes:
        train_share: The fraction of each class's clips.
        clips_per_class: The maximum number of each class's clips.
        shuffle_labels: Permute the labels, as a control for leakage.
    """

    train_share: float = 1.0
    clips_per_class: int | None = None
    shuffle_labels: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.train_share, int | float) or not 0 < self.train_share <= 1:
            raise InputError(f"train_share must be in (0, 1]; got {self.train_share!r}.")
        validate_boolean("shuffle_labels", self.shuffle_labels)
        if self.clips_per_class is not None:
            validate_integer("clips_per_class", self.clips_per_class, 1, 10**9)


@dataclass(frozen=True)
class ExperimentConfig:
    """An untrained model, and how the experiment trains and tests it.

    Attributes:
        model: Supplies the settings and the runtime.
        test_overrides: The `backend`, `shots` and `mitigation` to test the trained circuit with.
        subset: The training data that it gets.
    """

    model: Recognizer
    test_overrides: dict[str, Any] = field(default_factory=dict)
    subset: TrainingSubset = TrainingSubset()

    def __post_init__(self) -> None:
        if self.test_overrides:
            self.model.clone(**self.test_overrides)  # raises for an invalid backend now, before training
        if "backend" in self.test_overrides:
            backend = BackendSpec.parse(self.test_overrides["backend"])
            object.__setattr__(self, "test_overrides", self.test_overrides | {"backend": backend})

    @property
    def test_backend(self) -> BackendSpec:
        return self.test_overrides.get("backend", self.model.backend)

    @cached_property
    def training_key(self) -> str:
        """A hash of everything that determines the trained model, including the code of a user's stages."""
        settings, backend = self.model.settings, self.model.backend
        values = settings.to_flat_dict() | {"method": identify_method(settings.method)}
        # A backend that is paid or is a Qiskit object is not portable, and is identified by its `id`.
        backend_key = backend.cache_key if backend.is_portable else id(backend.qiskit_backend or self)
        return hash_value([values, backend_key, astuple(self.subset), self.model.runtime.device])

    @property
    def result_key(self) -> str:
        """A hash of everything that determines the test results."""
        return hash_value([self.training_key, self.test_overrides | {"backend": self.test_backend.cache_key}])
