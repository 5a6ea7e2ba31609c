"""Every adapter, by its engine's name. Each module of this package that has an `ADAPTER` gives one."""

from importlib import import_module
from pkgutil import iter_modules

import engine_under_test
from engine_under_test import command
from engine_under_test.adapter import Adapter


def _found() -> list[Adapter]:
    names = [found.name for found in iter_modules(engine_under_test.__path__) if not found.ispkg]
    modules = [import_module(f"engine_under_test.{name}") for name in names]
    engines = [module.ADAPTER for module in modules if hasattr(module, "ADAPTER")]
    return [*engines, command.adapter(engines)]


ADAPTERS = {adapter.name: adapter for adapter in _found()}
