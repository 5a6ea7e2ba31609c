"""How a flag is declared, and how it looks in `--help`."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup, TyperOption

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def flag(value: str, summary: str, panel: str | None = None, *, envvar: str | None = None) -> Any:
    return typer.Option(metavar=value, help=summary, rich_help_panel=panel, envvar=envvar, show_default=False)


class PlainSwitches(TyperGroup):
    """Typer prints its type beside a flag with no metavar, though a switch takes no `<bool>` or any value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        commands: list[Any] = [self]
        for command in commands:
            commands += command.commands.values() if isinstance(command, TyperGroup) else []
            for parameter in command.get_params(ctx):
                if isinstance(parameter, TyperOption) and parameter.is_flag:
                    parameter.metavar = ""
        return super().parse_args(ctx, args)
