"""Plugin registries, which map names to stages: descriptors, detectors, methods and backends.

Settings and model files refer to a stage by name. A name is only a lookup key and never an import path, so
opening a file cannot import code that the file names.

A descriptor computes features of a clip, a detector finds people in frames, a method is a classifier, and a
backend runs quantum circuits. A registry stores their classes, not instances.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from qhar.errors import InputError, QharError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

STAGE_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")

# The stages that this process has registered, by kind and then by name.
_REGISTERED_STAGES: defaultdict[str, dict[str, Any]] = defaultdict(dict)


class Registry[StageT]:
    """The stages of one kind, by name. It supports `registry[name]`, `in` and iteration over the names.

    Built-in stages take precedence, then those registered in this process, then the entry points of
    installed packages. Entry points are scanned only for iteration or for a name that is otherwise unknown.

    Args:
        kind: The kind of stage, such as "backend". Its entry-point group is `qhar.<kind>s`.
        built_in: The import path, "module:attribute", of each built-in stage by name. A stage is imported on
            its first lookup.
    """

    def __init__(self, kind: str, built_in: Mapping[str, str]) -> None:
        self.kind, self.built_in = kind, dict(built_in)
        self._entry_points: dict[str, EntryPoint] = {}

    def __getitem__(self, name: str) -> StageT:
        """Return the stage called `name`, importing it if necessary.

        Raises:
            InputError: If no stage has that name.
            QharError: If the stage's entry point cannot be loaded.
        """
        if name not in self:
            raise InputError(
                f"There is no {self.kind} named {name!r}; the choices are {', '.join(self)}. If it is your "
                "own, register it in this program (qhar.register), or install the package that provides it."
            )
        if name in self.built_in:
            return resolve_name(self.built_in[name])
        if name in _REGISTERED_STAGES[self.kind]:
            return _REGISTERED_STAGES[self.kind][name]
        try:
            return self._entry_points[name].load()
        except (ImportError, AttributeError) as error:
            raise QharError(
                f"The entry point of the {self.kind} {name!r} ({self._entry_points[name].value}) cannot be "
                f"loaded: {error}"
            ) from error

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (
            name in self.built_in
            or name in _REGISTERED_STAGES[self.kind]
            or name in self._entry_points
            or name in self._scan_entry_points()
        )

    def __iter__(self) -> Iterator[str]:
        return iter({**self.built_in, **_REGISTERED_STAGES[self.kind], **self._scan_entry_points()})

    def register_stage(self, name: str, stage: StageT) -> None:
        """Register a user's `stage` under `name`.

        It replaces any stage registered under that name before, so that a notebook cell can be run again.

        Raises:
            InputError: If `name` does not match `STAGE_NAME_PATTERN`, or is the name of a built-in stage.
        """
        if not isinstance(name, str) or not STAGE_NAME_PATTERN.fullmatch(name):
            raise InputError(
                f"A {self.kind}'s name must be 1 to 64 letters, digits, '-' and '_', and start with a letter "
                f"or a digit; got {name!r}."
            )
        if name in self.built_in:
            raise InputError(f"name={name!r} is reserved for one of qhar's own {self.kind}s; choose another.")
        _REGISTERED_STAGES[self.kind][name] = stage

    def _scan_entry_points(self) -> dict[str, EntryPoint]:
        """Cache and return the installed entry points of this kind that have valid names, sorted by name."""
        from importlib.metadata import entry_points

        entries = sorted(entry_points(group=f"qhar.{self.kind}s"), key=lambda entry: entry.name)
        self._entry_points = {
            entry.name: entry for entry in entries if STAGE_NAME_PATTERN.fullmatch(entry.name)
        }
        return self._entry_points


def list_registered_stages() -> list[Any]:
    """Return the stages of every kind that this process has registered."""
    return [stage for stages in _REGISTERED_STAGES.values() for stage in stages.values()]
