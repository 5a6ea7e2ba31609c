"""`paceline export`."""

from pathlib import Path
from typing import Annotated

import typer

from core.errors import InputError
from dashboard.site.folder import write_site
from dashboard.site.pages import INDEX, site_files
from paceline.configuration import DEFAULT, ConfigOption, load_config
from paceline.home import home
from reports.wording import count
from tracker.views.reading import has_results, stored_tracker


def command(
    site: Annotated[Path, typer.Option(metavar="DIR", help="Write static pages into this folder.")],
    config: ConfigOption = DEFAULT,
) -> None:
    """Write the overview and charts as static pages for public hosting. The tracker may be running."""
    with stored_tracker(load_config(config, secrets=False), home()) as tracker:
        if not has_results(tracker):
            raise InputError(
                f"Nothing has been measured in {tracker.home}. "
                "Give PACELINE_HOME and PACELINE_DATABASE_URL the values that `paceline serve` has."
            )
        names = write_site(site.expanduser(), site_files(tracker))
    pages = sum(name.endswith(".html") for name in names)
    print(f"Wrote {count(pages, 'page')}. Open {site / INDEX}")
