"""How a flag is declared, and how it looks in `--help`."""

from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperGroup, TyperOption

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def flag(value: str, summary: str, panel: str | None = None, *, envvar: str | None = None) -> Any:
    return typer.Option(metavar=value, help=summary, rich_help_panel=panel, envvar=envvar, show_default=False)


class PlainHelp(TyperGroup):
    """Typer would print a Python type, like `<bool>` or `<list[Path]>`, beside each switch and argument."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        commands: list[Any] = [self]
        for command in commands:
            commands += command.commands.values() if isinstance(command, TyperGroup) else []
            for parameter in command.get_params(ctx):
                if isinstance(parameter, TyperOption) and parameter.is_flag:
                    parameter.metavar = ""
                elif isinstance(parameter, TyperArgument):
                    vars(parameter)["display_type_rich"] = lambda ctx: None
        return super().parse_args(ctx, args)
