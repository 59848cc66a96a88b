"""The base class of detectors and descriptors, and the hashes that key their cached outputs.

A detector finds people in video frames, and a descriptor computes features of a clip. A `Registry` maps names
to such classes. `hash_code` hashes an object together with the user-defined code that it references.
"""

import hashlib
import inspect
import json
from annotationlib import Format
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

from qhar import __version__
from qhar.code_hash import hash_code
from qhar.errors import InputError
from qhar.registry import Registry


class Stage:
    """An unfitted processing step, whose output for a clip can be cached.

    Its parameters are its constructor's arguments, which it must keep in attributes of the same names, as a
    dataclass does.

    Attributes:
        name: The name in settings and model files; by default the class name.
        version: Increase it to invalidate cached outputs and make saved models refuse the stage.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)  # a subclass must not inherit its parent's name

    @property
    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        names = inspect.signature(type(self), annotation_format=Format.FORWARDREF).parameters
        if missing := [name for name in names if name not in vars(self)]:
            raise InputError(
                f"{type(self).__name__} must keep its argument {missing[0]} as self.{missing[0]}."
            )
        return {name: vars(self)[name] for name in names}

    @property
    def key(self) -> str:
        """The cache key: a hash of the stage's name, version, code and parameters."""
        return hash_value([self.name, self.version, _hash_class(type(self)), self.parameters])

    def pin_weights(self) -> Self:
        """Download any pretrained weights, and verify them against an already pinned revision and hash.

        Returns:
            The stage, with the revision and SHA-256 of its weights among its parameters.
        """
        return self

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.parameters.items())})"


def build_stage[S: Stage](registry: Registry[type[S]], base_class: type[S], spec: Any) -> S:
    """Instantiate a stage, and add a user's class to `registry`.

    Args:
        registry: The registry in which names are looked up.
        base_class: The class that the stage must derive from.
        spec: A name, a mapping of "name" and constructor arguments, a class or an instance.

    Raises:
        InputError: If `spec` is none of those, or the constructor rejects the arguments.
    """
    if isinstance(spec, str | Mapping):
        parameters = {"name": spec} if isinstance(spec, str) else dict(spec)
        stage_class = registry[parameters.pop("name", "")]
    else:
        stage_class, parameters = spec if isinstance(spec, type) else type(spec), {}
    if not (isinstance(stage_class, type) and issubclass(stage_class, base_class)):
        raise InputError(
            f"A {registry.kind} must be a name or a subclass of qhar.{base_class.__name__}; got {spec!r}."
        )
    if not is_builtin(stage_class):
        registry.register_stage(stage_class.name, stage_class)
    if isinstance(spec, base_class):
        return spec
    try:
        return stage_class(**parameters)
    except TypeError as error:
        raise InputError(f"Cannot construct the {registry.kind} {stage_class.name}: {error}.") from error


def is_builtin(cls: type) -> bool:
    """Return whether `cls` is defined in qhar."""
    return cls.__module__.startswith("qhar.")


@cache
def hash_package_files(*patterns: str) -> str:
    """Hash qhar's version and the source files that match glob `patterns`, relative to the package.

    Raises:
        FileNotFoundError: If a pattern matches no file, which would leave stale cache entries valid.
    """
    sources = [__version__]
    for pattern in patterns:
        if not (files := sorted(Path(__file__).parent.glob(pattern))):
            raise FileNotFoundError(f"The cache key pattern {pattern!r} matches no source file of qhar.")
        sources += [file.read_text("utf-8") for file in files]
    return hash_value(sources)


def hash_value(value: Any) -> str:
    """Hash JSON-like data. A `Stage` in it is represented by its key, and other objects by `hash_code`."""
    text = json.dumps(
        value, sort_keys=True, default=lambda item: item.key if isinstance(item, Stage) else hash_code(item)
    )
    return hashlib.sha256(text.encode()).hexdigest()


def _hash_class(cls: type) -> str:
    """Hash a built-in class by its file, which is much faster than following its references."""
    module_path = cls.__module__.removeprefix("qhar.").replace(".", "/")
    return hash_package_files(f"{module_path}.py") if is_builtin(cls) else hash_code(cls)
