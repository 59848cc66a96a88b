"""Every setting with its default, and the presets.

Users give settings by flat name, such as `n_layers`; the code reads them by section, as
`settings.circuit.n_layers`. The field defaults are the `default` preset. docs/python.md explains each one.

The default model, QI-CNN, finds people in a video clip, computes descriptors (named blocks of features),
weights and reduces them, and classifies them with a quantum circuit followed by a dense head.
"""

import tomllib
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from qhar.errors import InputError
from qhar.files import PathLike

# These need no download: `deep` is computed only if a `backbone` is set.
# `path` is a person's trajectory, `object` a held object, `scenery` the scene's texture and colour, and
# `deep` the backbone's embedding. The omitted descriptor, `encoder`, is a pretrained video network.
LIGHT_DESCRIPTORS = ("hog", "gist", "flow", "path", "object", "scene-flow", "scenery", "skeleton", "deep")


class SettingsSection(BaseModel):
    """An immutable, validated group of settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class VisionSettings(SettingsSection):
    """Person detection, tracking and segmentation."""

    rate: float = Field(default=12.5, ge=1, le=60)  # frames sampled per second
    detector: Any = "motion"  # a name, a hub id, a directory or a `Detector`
    brighten: bool = True
    stride: int = Field(default=4, ge=1, le=60)  # frames between segmented keyframes
    denoise: bool = True
    # The spatial and intensity scales of the bilateral filter (`denoise`) and of superpixel merging.
    sigma_space: float = Field(default=5.0, gt=0, le=20)  # σd, in pixels of a person's crop
    sigma_range: float = Field(default=30.0, gt=0)  # σr, in grey levels
    segment: bool = True
    library: Literal["opencv", "scikit-image"] = "opencv"  # for superpixels, the watershed and HoG
    pose: bool = False  # estimate skeletons from the video


class FeatureSettings(SettingsSection):
    """Descriptors, augmentation, feature weighting and dimensionality reduction."""

    descriptors: tuple[Any, ...] = Field(default=(*LIGHT_DESCRIPTORS, "encoder"), min_length=1)
    backbone: str | None = None  # a pretrained network that embeds each person's crops
    thumbnails: bool = False  # also cache each person's RGB crops
    parts: int = Field(default=5, ge=0, le=50)  # random temporal crops of each training clip
    # "fuzzy" scales each feature by its class separability; "clusters" pools them into one value per class.
    weighting: Literal["fuzzy", "clusters", "pca", "lda", "none"] = "fuzzy"
    components: int = Field(default=150, ge=1)  # the maximum number of principal components
    spread: float = Field(default=0.62, gt=0)  # the RMS norm of each encoded block of the components


class CircuitSettings(SettingsSection):
    """The arguments of `QuantumLayer`, the torch module that runs the parameterised circuit."""

    n_qubits: int = Field(default=8, ge=2)
    n_layers: int = Field(default=3, ge=0)
    ansatz: str | dict[str, Any] = "ry"  # the trainable gates of a layer; a dict is a serialised circuit
    entanglement: str = "line"  # the topology of the two-qubit gates
    encoding: str | dict[str, Any] = "block-amplitude"  # how inputs become a state
    block_qubits: int = Field(default=4, ge=1)  # the size of each block of "block-amplitude"
    # The circuit runs on each patch of the inputs. None is 5 for "block-amplitude", and otherwise 1.
    n_patches: int | None = Field(default=None, ge=1)
    reupload: bool = False  # repeat the encoding before each layer
    # The outputs: "singles" is ⟨X⟩, ⟨Y⟩ and ⟨Z⟩ of each qubit, and "pairs" adds two-qubit correlations.
    observables: str | list[str | dict[str, float]] = "pairs"
    backend: str = "torch"
    shots: int | None = Field(default=None, ge=1)  # measurements per circuit; None is exact on a simulator
    gradient: str = "auto"
    mitigation: str = "readout"


class NetworkSettings(SettingsSection):
    """The classical layers before and after the circuit."""

    class_scores: bool | Literal["auto"] = "auto"  # stack the network on a ridge classifier
    trained_map: bool = False  # a learned input projection in place of PCA
    layer: Literal["quantum", "classical", "none"] = "quantum"  # the other two are ablation controls
    hidden: int = Field(default=128, ge=1, le=65536)
    noise: float = Field(default=0.15, ge=0, lt=1)  # the strength of simulated device noise in training

    @property
    def has_input_projection(self) -> bool:
        """Whether a dense layer precedes the circuit, which `class_scores=True` implies."""
        return self.trained_map or self.class_scores is True


class TrainingSettings(SettingsSection):
    """The optimiser and the training targets."""

    steps: int = Field(default=500, ge=1)
    batch_size: int = Field(default=64, ge=2)
    learning_rate: float = Field(default=0.01, gt=0)
    circuit_rate_factor: float = Field(default=10.0, gt=0)  # on the learning rate of the circuit's weights
    anneal: bool = True
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    train_circuit: bool = True
    teacher: float = Field(default=4.0, ge=0)  # the distillation temperature; 0 trains on hard labels


class Settings(SettingsSection):
    """Everything that determines what a model learns.

    Attributes:
        preset: The preset that these settings were derived from, or "". It is not itself a setting.
    """

    preset: str = "default"
    vision: VisionSettings = VisionSettings()
    features: FeatureSettings = FeatureSettings()
    circuit: CircuitSettings = CircuitSettings()
    network: NetworkSettings = NetworkSettings()
    training: TrainingSettings = TrainingSettings()
    method: Any = "qi-cnn"  # the name of a built-in method, or a class
    options: dict[str, Any] = {}  # the hyperparameters of `method`
    # The target false rejection rate: the fraction of in-distribution clips that get no prediction.
    withhold: float = Field(default=0.05, ge=0, le=0.5)
    seed: int = Field(default=0, ge=0, lt=2**32)

    def to_flat_dict(self) -> dict[str, Any]:
        """Return every setting under its flat name."""
        values: dict[str, Any] = {}
        for name, value in self:
            values |= dict(value) if isinstance(value, SettingsSection) else {name: value}
        del values["preset"]
        return values

    def replace(self, /, **changes: Any) -> Self:
        """Return a copy with `changes`, given by flat name.

        Raises:
            InputError: If a name is not a setting, or a value is invalid.
        """
        values = self.to_flat_dict()
        if unknown := [name for name in changes if name not in values]:
            matches = get_close_matches(unknown[0].lower(), values, n=1)
            suggestion = f"; did you mean {matches[0]}?" if matches else "."
            raise InputError(f"There is no setting {unknown[0]!r}{suggestion}")
        values |= changes
        sections = {
            name: {key: values[key] for key, _ in value}
            if isinstance(value, SettingsSection)
            else values.get(name, value)
            for name, value in self
        }
        try:
            return self.model_validate(sections)
        except ValidationError as error:
            errors = {next(key for key in each["loc"] if key in values): each for each in error.errors()}
            messages = (f"The setting {n} cannot be {e['input']!r}. {e['msg']}." for n, e in errors.items())
            raise InputError(" ".join(messages)) from None


@dataclass(frozen=True)
class Runtime:
    """Where a model runs and what it may spend. It is never saved, so a model file cannot grant a budget.

    Attributes:
        jobs: The number of worker processes; None is one for each core.
        device: The torch device.
        backend: The object or class behind the setting `backend`, if its name does not identify it.
        max_executions: The limit on circuits × shots for a paid backend.
        allow_noisy: Run on a real QPU even if its expected fidelity is too low to return a signal.
    """

    jobs: int | None = None
    device: str = "cpu"
    backend: Any = None
    max_executions: int = 500_000
    allow_noisy: bool = False


DEFAULT = Settings()
SETTING_NAMES = tuple(DEFAULT.to_flat_dict())
RUNTIME_NAMES = frozenset(vars(Runtime())) - {"backend"}
QI_CNN_NAMES = frozenset(dict(DEFAULT.circuit) | dict(DEFAULT.network) | dict(DEFAULT.training))

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "light": {"descriptors": LIGHT_DESCRIPTORS},
    "paper": {
        "descriptors": ("hog", "gist", "skeleton"),
        "library": "scikit-image",
        "stride": 1,
        "pose": True,
        "components": 63,
        "spread": 1.0,
        "encoding": "amplitude",
        "entanglement": "ring",
        "backend": "aer",
        "shots": 1024,
        "noise": 0.0,
        "circuit_rate_factor": 1.0,
        "teacher": 2.0,
    },
    "hardware": {"descriptors": LIGHT_DESCRIPTORS, "components": 60, "n_patches": 2, "n_layers": 1},
}

# The defaults of `QuantumLayer`, `QICNN` and `QICNNClassifier`, which have no feature pipeline before them.
STANDALONE = Settings(
    preset="",
    circuit=CircuitSettings(entanglement="ring", encoding="amplitude", observables="singles"),
    network=NetworkSettings(trained_map=True, hidden=64, noise=0),
    training=TrainingSettings(
        steps=300, batch_size=128, circuit_rate_factor=1, label_smoothing=0.1, teacher=0
    ),
)


def resolve_preset(preset: str = "default", **overrides: Any) -> Settings:
    """Return the settings of `preset`, with `overrides` applied by flat name.

    Raises:
        InputError: If the preset or a setting is unknown, or a value is invalid.
    """
    if not isinstance(preset, str) or preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}; choose from {', '.join(PRESETS)}.")
    return Settings(preset=preset).replace(**PRESETS[preset] | overrides)


def read_config(path: PathLike) -> dict[str, Any]:
    """Parse the UTF-8 TOML file at `path`, or raise `InputError`."""
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from error
