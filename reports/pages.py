"""One-file HTML reports. Each template extends `frame.html`, and needs nothing from another host."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from reports import wording


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["quantity"] = wording.quantity
    return environment


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context)
