"""Keeps a configuration file, and the secrets that it names, from the code that is measured."""

import os.path
from pathlib import Path

from core.config import Config
from core.secrecy import Hidden


def hiding(config: Config, path: Path, named: Hidden) -> Config:
    """`named` is what `named_secrets` found in the file. A `~` is left for each runner to expand."""
    folder = path.absolute().parent
    paths = [name if name.startswith("~") else os.path.normpath(folder / name) for name in named.paths]
    hidden = config.runner.hidden | Hidden(variables=named.variables, paths=[str(path.absolute()), *paths])
    return config.model_copy(update={"runner": config.runner.model_copy(update={"hidden": hidden})})
