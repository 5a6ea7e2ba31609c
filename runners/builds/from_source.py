"""Building a checkout, by the user's commands or by the adapter's recipes."""

import os
from collections.abc import Mapping

from core.engines import Engine, fill_all
from engine_under_test.adapter import Adapter, Recipe, Source
from runners.builds.errors import BuildError, RunnerUnfit
from runners.builds.sources import Commit
from runners.builds.workshop import NETWORK_DOWN, Workshop


def run_commands(shop: Workshop, engine: Engine, values: Mapping[str, str]) -> None:
    values = {**values, "jobs": str(shop.jobs)}
    steps = [fill_all(step, values, {"build_flags": engine.build_flags}) for step in engine.build]
    _follow(shop, Recipe([step for step in steps if step]))


def run_recipes(shop: Workshop, engine: Engine, adapter: Adapter, commit: Commit) -> None:
    assert adapter.recipes
    shop.need_tools(adapter.needs_tools)
    source = Source(shop.checkout, engine.build_flags, {**os.environ, **shop.env}, shop.jobs, commit.sharing)
    *shortcuts, last_resort = adapter.recipes(source)
    for recipe in shortcuts:
        if all(shop.attempt(step, recipe.env).ok for step in recipe.steps):
            shop.details |= recipe.details
            return
        shop.supervisor.log.write("That way of building failed, so the next one is tried.")
        # A failed attempt may have unpacked another commit's kernels into the checkout.
        shop.run(["git", "clean", "-qxdff"])
    _follow(shop, last_resort)


def _follow(shop: Workshop, recipe: Recipe) -> None:
    for step in recipe.steps:
        finished = shop.attempt(step, recipe.env)
        try:
            shop.require(step, finished)
        except BuildError as error:
            if NETWORK_DOWN.search(finished.output[-2000:]):
                raise RunnerUnfit(f"The build could not reach the network. {error}") from error
            raise
    shop.details |= recipe.details
