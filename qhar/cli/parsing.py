"""Parse the `NAME=VALUE` arguments of `--set`, `--sweep`, `--grid` and `--vary`.

Values have TOML syntax, except that strings need no quotes, because a shell removes them. Hyphens in a name
become underscores. A malformed argument raises `InputError`.
"""

import json
import re
import tomllib
from contextlib import suppress
from typing import Any

from qhar.errors import InputError


def parse_setting(argument: str) -> tuple[str, Any]:
    """Parse `NAME=VALUE`. The list of `descriptors` may omit its brackets."""
    name, separator, text = map(str.strip, argument.partition("="))
    if not separator:
        raise InputError(f"--set takes NAME=VALUE; got {argument!r}.")
    if name == "descriptors" and not text.startswith("["):
        text = f"[{text}]"
    return name.replace("-", "_"), _parse_value(text)


def parse_value_list(argument: str, usage: str) -> tuple[str, list[Any]]:
    """Parse `NAME=A,B,C`, where a value may itself be a list or a table. `usage` starts the error message."""
    name, _, text = map(str.strip, argument.partition("="))
    values = _parse_value(f"[{text}]")
    if not (name and values and isinstance(values, list)):
        raise InputError(f"{usage}; got {argument!r}.")
    return name.replace("-", "_"), values


def parse_factors(arguments: list[str] | None, flag: str) -> dict[str, list[Any]]:
    """Parse each `NAME=A,B,C` of the repeatable option `flag`, concatenating the values of equal names."""
    factors: dict[str, list[Any]] = {}
    for argument in arguments or []:
        name, values = parse_value_list(argument, f"{flag} takes NAME=A,B,C")
        factors.setdefault(name, []).extend(values)
    return factors


def parse_search_dimension(argument: str) -> tuple[str, Any]:
    """Parse `NAME=LOW..HIGH` into a tuple of bounds, or `NAME=A,B,C` into a list of choices."""
    usage = "--vary takes NAME=LOW..HIGH or NAME=A,B,C"
    if "," in argument or argument.count("..") != 1:
        return parse_value_list(argument, usage)
    name, bounds = parse_value_list(argument.replace("..", ","), usage)
    if len(bounds) != 2:
        raise InputError(f"{usage}; got {argument!r}.")
    return name, tuple(bounds)


def parse_names(arguments: list[str] | None) -> list[str] | None:
    """Flatten a repeatable option of comma-separated names. Return None if it was not given."""
    return [*filter(None, map(str.strip, ",".join(arguments).split(",")))] if arguments else None


def _parse_value(text: str) -> Any:
    """Parse a TOML value with optional quotes, such as `[hog, flow]`; return any other `text` unchanged."""

    def quote_token(token: re.Match[str]) -> str:
        return json.dumps(_parse_value(token[0].strip()), default=str, ensure_ascii=False)

    if text.startswith(("[", "{")):
        # The pattern matches an unquoted list item or table value.
        normalized = re.sub(r"""[^][{},="'\s][^][{},="']*(?=[]},])""", quote_token, text)
    else:
        normalized = re.sub(r"^\.", "0.", text)  # .5 is not valid TOML
    for candidate in (text, normalized):
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(f"value = {candidate}")["value"]
    return text
