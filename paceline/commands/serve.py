"""`paceline serve`."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from core.errors import PacelineError
from dashboard.app import mount
from paceline.configuration import DEFAULT, ConfigOption, load_tracker_config
from paceline.home import home
from paceline.local_runner import local_runner
from paceline.terminal import interrupt_on_signals, start_logging
from tracker.service import DEFAULT_PORT, address, listen, serving


def command(
    config: ConfigOption = DEFAULT,
    host: Annotated[str, typer.Option(help="Beyond loopback, reading takes a token too.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = DEFAULT_PORT,
    runner: Annotated[bool, typer.Option("--runner", help="Also run a runner on this machine.")] = False,
) -> None:
    """Run the tracker and its dashboard."""
    settings = load_tracker_config(config)
    listener = listen(host, port)
    url = address(listener)
    start_logging()
    interrupt_on_signals()
    with suppress(KeyboardInterrupt), serving(settings, home(), listener, mount) as tracker:
        print(f"Dashboard: {url}", flush=True)
        for name, project in settings.projects.items():
            if project.webhook_secret:
                print(f"Webhook of {name}: {tracker.url}/webhooks/{name}", flush=True)
        if not runner:
            while True:
                signal.pause()
        testbed = next(iter(settings.projects.values())).testbeds[0]
        with local_runner(url, tracker.home, testbed, settings.runner) as process:
            process.wait()
        raise PacelineError("The local runner stopped. The lines above say why.")
