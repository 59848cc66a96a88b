"""Parsing of the `backend` argument into a `BackendSpec`, and the registry of backend classes.

Parsing opens no connection and imports no quantum library, so settings and cost guards can use it cheaply.
"""

import copy
import inspect
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qhar.circuits.backends.base import Backend, CircuitSetup
from qhar.circuits.hardware import noise
from qhar.circuits.validation import is_instance
from qhar.code_hash import hash_code
from qhar.errors import InputError
from qhar.registry import Registry
from qhar.stage import hash_value

# Kinds that run on a real or simulated quantum processor: a uniform gate-noise model, a local simulation of
# an IBM device, a real IBM device, and a Qiskit backend or noise model that was passed as an object.
QPU_KINDS = ("depolarizing", "fake", "ibm", "qiskit")
BACKENDS: Registry[type[Backend]] = Registry(
    "backend",
    {
        "torch": "qhar.circuits.backends.torch.backend:TorchBackend",
        "aer": "qhar.circuits.backends.aer:AerBackend",
        "pennylane": "qhar.circuits.backends.pennylane:PennyLaneBackend",
        **dict.fromkeys(QPU_KINDS, "qhar.circuits.backends.qpu:QPUBackend"),
    },
)
_ALLOWED_VALUES = (
    "torch, aer, pennylane, pennylane:<device>, depolarizing:<strength>, fake:<name>, ibm:<name>, a Qiskit "
    "BackendV2, an Aer NoiseModel, or a subclass of qhar.circuits.Backend or its name"
)
# Allowlists of free simulators. Any other PennyLane device or `BackendV2` is treated as paid.
PENNYLANE_SIMULATORS = ("default.", "lightning.", "reference.")
QISKIT_SIMULATORS = (
    ("qiskit.providers.basic_provider", "BasicSimulator"),
    ("qiskit.providers.fake_provider", "GenericBackendV2"),
    ("qiskit_aer.backends.aerbackend", "AerBackend"),
    ("qiskit_ibm_runtime.fake_provider.fake_backend", "FakeBackendV2"),
)


@dataclass(frozen=True)
class BackendSpec:
    """A parsed `backend` argument. Create one with `BackendSpec.parse`.

    Attributes:
        kind: The backend's name in `BACKENDS`.
        argument: The text after the colon in `"<kind>:<argument>"`, or "".
        paid: Whether running on it may cost money.
        custom_class: The `Backend` subclass, if it comes from a user or a plugin.
        qiskit_backend: The `BackendV2` or `NoiseModel`, if one was passed as an object.
    """

    kind: str
    argument: str
    paid: bool
    custom_class: type[Backend] | None = field(default=None, repr=False)
    qiskit_backend: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def parse(cls, backend: Any) -> BackendSpec:
        """Parse a `backend` argument.

        Args:
            backend: A name, a Qiskit `BackendV2`, an Aer `NoiseModel`, a `BackendSpec`, or a subclass of
                `Backend`, which this call also registers.

        Returns:
            Its description; `backend` itself if that is a `BackendSpec`.

        Raises:
            InputError: If `backend` is malformed or is not registered.
        """
        if isinstance(backend, BackendSpec):
            return backend
        if isinstance(backend, str):
            return cls._parse_name(backend)
        if is_instance(backend, "qiskit.providers", "BackendV2"):
            is_free = any(is_instance(backend, *simulator) for simulator in QISKIT_SIMULATORS)
            model = noise.get_noise_model(backend)
            name = f"{backend.name}-{_get_noise_model_name(model)}" if model else str(backend.name)
            return cls("qiskit", name, paid=not is_free, qiskit_backend=backend)
        if is_instance(backend, "qiskit_aer.noise", "NoiseModel"):
            return cls(
                "qiskit", _get_noise_model_name(backend), paid=False, qiskit_backend=copy.deepcopy(backend)
            )
        if isinstance(backend, type) and issubclass(backend, Backend):
            BACKENDS.register_stage(backend.name, backend)
            return cls._parse_name(backend.name)
        raise InputError(f"backend must be {_ALLOWED_VALUES}; got {backend!r}.")

    @classmethod
    def _parse_name(cls, name: str) -> BackendSpec:
        kind, _, argument = name.partition(":")
        if kind not in BACKENDS.built_in:
            custom_class = BACKENDS[kind]
            is_backend = isinstance(custom_class, type) and issubclass(custom_class, Backend)
            if not is_backend or inspect.isabstract(custom_class):
                raise InputError(f"The backend {kind!r} must subclass qhar.circuits.Backend and define run.")
            return cls(kind, argument, paid=bool(custom_class.paid), custom_class=custom_class)
        if name in ("torch", "aer", "pennylane") or (kind == "fake" and argument):
            return cls(kind, argument, paid=False)
        if kind == "depolarizing":
            return cls(kind, _normalize_strength(argument), paid=False)
        if kind == "pennylane" and argument:
            return cls(kind, argument, paid=not argument.startswith(PENNYLANE_SIMULATORS))
        if kind in ("ibm", "qiskit") and argument:
            return cls(kind, argument, paid=True)
        raise InputError(f"backend must be {_ALLOWED_VALUES}; got {name!r}.")

    @property
    def name(self) -> str:
        """The string that settings and model files record."""
        return f"{self.kind}:{self.argument}" if self.argument else self.kind

    @property
    def is_portable(self) -> bool:
        """Whether it is free and `name` determines its behaviour, so that any worker process may run it."""
        return not self.paid and (self.kind != "qiskit" or self.is_noise_model)

    @property
    def is_noise_model(self) -> bool:
        """Whether it is only a noise model, without a device's coupling map or limits."""
        return self.kind == "depolarizing" or is_instance(
            self.qiskit_backend, "qiskit_aer.noise", "NoiseModel"
        )

    @property
    def noise_model(self) -> Any:
        """The Aer `NoiseModel`, or None. It is None for a fake device too, whose `name` identifies it."""
        if self.kind == "depolarizing":
            return noise.build_depolarizing_model(float(self.argument))
        return (
            self.qiskit_backend
            if self.is_noise_model or self.qiskit_backend is None
            else noise.get_noise_model(self.qiskit_backend)
        )

    @property
    def is_qpu(self) -> bool:
        """Whether circuits are transpiled for a real or simulated quantum processor."""
        return self.kind in QPU_KINDS

    @property
    def noise_source(self) -> str:
        """One name for every spelling of a device, such as "ibm_fez"; "" for a noiseless simulator."""
        if self.kind in ("torch", "aer", "pennylane") and not self.paid:
            return ""
        if self.kind in ("fake", "ibm"):
            return f"{self.kind}_{self.argument.lower().removeprefix(f'{self.kind}_')}"
        return self.name.removeprefix("qiskit:")

    @property
    def cache_key(self) -> str:
        """The cache key of its results: `name`, and for a custom class also its version and code hash."""
        if self.custom_class is None:
            return self.name
        return f"{self.name} {self.custom_class.version} {hash_code(self.custom_class)}"

    def build_backend(self, setup: CircuitSetup, rng: np.random.Generator) -> Backend:
        """Instantiate the backend, importing its module if necessary.

        Args:
            setup: The layer's circuit and options.
            rng: The generator for shots and SPSA directions.

        Returns:
            A backend with an unspent budget.
        """
        return (self.custom_class or BACKENDS[self.kind])(setup, rng, self)


def _get_noise_model_name(model: Any) -> str:
    return f"noise-{hash_value(noise.serialize_noise_model(model))[:8]}"


def _normalize_strength(text: str) -> str:
    """Validate a depolarising strength, and format it so that equal values give equal backend names."""
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return f"{float(text):.12g}"
    raise InputError(
        f"The strength in depolarizing:<strength> must be from 0 to 1, such as 0.01; got {text!r}."
    )


def get_backend_for_loading(name: str) -> str:
    """Choose the backend on which a saved model opens, so that loading a file never incurs a charge.

    Args:
        name: The backend name in the model file.

    Returns:
        `name` if that backend is portable, else "torch".

    Raises:
        InputError: If `name` is malformed or is not registered.
    """
    return name if BackendSpec.parse(name).is_portable else "torch"
