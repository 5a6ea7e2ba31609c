"""`paceline check`."""

import json
from dataclasses import asdict
from itertools import chain

import typer
from rich.console import Console
from rich.text import Text

from paceline.checkup import Checked, Checkup
from paceline.configuration import DEFAULT, ConfigOption, load_tracker_config
from paceline.flags import JsonOption
from paceline.home import home
from paceline.terminal import start_logging


def command(
    config: ConfigOption = DEFAULT,
    as_json: JsonOption = False,
) -> None:
    """Check the configuration, repositories, database, mail and GPU, and estimate a commit's time."""
    settings = load_tracker_config(config)
    start_logging()
    results = []
    for result in chain([Checked("configuration", True, str(config))], Checkup(settings, home()).run()):
        results.append(result)
        if not as_json:
            mark = Text("ok    ", "green") if result.ok else Text("FAILED", "bold red")
            Console(soft_wrap=True).print(mark, Text(f"{result.name}:", "bold"), Text(result.detail))
    passed = all(result.ok for result in results)
    if as_json:
        print(json.dumps({"ok": passed, "checks": [asdict(result) for result in results]}, indent=2))
    raise typer.Exit(0 if passed else 1)
