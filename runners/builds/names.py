"""The values of `{sha}`, `{short_sha}` and `{version}`, which whoever can push a tag chooses."""

from collections.abc import Iterable

from core.cases import Case
from core.engines import fill, placeholders_in
from core.errors import InputError
from core.jobs import Arm
from runners.builds.errors import BuildError


def names_of(arm: Arm) -> dict[str, str]:
    names = {"sha": arm.commit, "short_sha": arm.commit[:7]} if arm.commit else {}
    names |= {"version": arm.version} if arm.version else {}
    if missing := placeholders_in(arm.engine.ready_made_names()) - set(names):
        has = "a release tag or an entry of versions" if "version" in missing else "a commit"
        raise InputError(f"The engine's name holds {{{min(missing)}}}, which needs {has} to fill it.")
    return names


def require_no_option(arm: Arm, cases: Iterable[Case]) -> None:
    """Paceline's own commands put `--` before a name, which cannot be done for a user's."""
    engine, names = arm.engine, names_of(arm)
    commands = [*engine.build, engine.serve, engine.flags, *(c for e in cases for c in (e.command, e.flags))]
    for command in commands:
        for word in command[: command.index("--") if "--" in command else None]:
            if not word.startswith("-") and (filled := fill(word, names)).startswith("-"):
                raise BuildError(
                    f'"{filled}" would pass for an option in place of {word}. Rename it, or put "--" first.'
                )
