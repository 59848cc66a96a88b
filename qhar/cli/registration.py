"""Register subcommands whose parameters include option groups.

An option group is a dataclass whose fields are annotated as Typer options, so that several subcommands can
share them. Typer does not support dataclass parameters, so each subcommand is wrapped in a function whose
signature lists the fields instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Option, Typer

from qhar.cli.output import emit_warning, format_flag


def register_command(
    app: Typer, command_name: str, function: Callable[..., None], ignored_options: Sequence[str]
) -> None:
    """Add `function` to `app`, with each field of its dataclass parameters as a separate option.

    Args:
        app: The Typer application.
        command_name: The name of the subcommand.
        function: Its implementation, whose docstring is the help text. If a parameter has the same name as
            a field, the parameter receives the option and the field keeps its default.
        ignored_options: The names of fields that have no effect on this subcommand. They are hidden from its
            help. If one is given, it is reset to None with a warning.
    """
    parameters = signature(function).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if is_dataclass(parameter.annotation)
    }
    group_fields = {
        name: [field for field in signature(group).parameters.values() if field.name not in parameters]
        for name, group in groups.items()
    }

    def run_command(**arguments: Any) -> None:
        for name in ignored_options:
            if arguments[name] is not None:
                emit_warning(f"{format_flag(name)} has no effect on `qhar {command_name}`.")
                arguments[name] = None
        for name, group in groups.items():
            arguments[name] = group(**{field.name: arguments.pop(field.name) for field in group_fields[name]})
        function(**arguments)

    options = [parameter for name, parameter in parameters.items() if name not in groups]
    options += [
        field.replace(annotation=Annotated[field.annotation.__origin__, Option(hidden=True)])
        if field.name in ignored_options
        else field
        for fields in group_fields.values()
        for field in fields
    ]
    # Keyword-only parameters may have defaults in any order.
    vars(run_command)["__signature__"] = Signature(
        [option.replace(kind=Parameter.KEYWORD_ONLY) for option in options]
    )
    app.command(command_name, help=function.__doc__)(run_command)
