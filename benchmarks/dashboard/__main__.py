"""The time from entering an address until Chromium has painted every chart of the page.

Two trackers hold a long history and a tenth of it, and their pages are loaded by turns.
"""

import argparse
import sys
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from playwright.sync_api import Page

from benchmarks.dashboard.history import CASES, METRIC_NAMES, PROJECT, stored_history
from dashboard.app import mount
from tests.support.browser import chromium, served
from tracker.api.app import create_app

PAGES = {
    "overview": ("/", "figure[data-svg] svg", 24),
    "20 charts": (f"/projects/{PROJECT}", "figure[data-chart] .values", 20),
}
VISITS = ("first visit", "cached scripts")
PAINTED = """selector => new Promise((resolve) => {
  new PerformanceObserver(() => requestAnimationFrame(() => setTimeout(() => {
    resolve([performance.now() / 1000, document.querySelectorAll(selector).length]);
  }))).observe({ type: "mark", buffered: true });
})"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="A folder for the databases, which are then used again.")
    arguments = parser.parse_args()
    sizes = arguments.commits // 10, arguments.commits
    times: dict[tuple[str, str, int], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        folder = arguments.keep or Path(stack.enter_context(TemporaryDirectory()))
        urls = {}
        for size in sizes:
            tracker = stack.enter_context(stored_history(folder.resolve() / str(size), size))
            app = create_app(tracker, partial(mount, tracker=tracker), loopback=True)
            urls[size] = stack.enter_context(served(app))
        browser = stack.enter_context(chromium())
        for _ in range(1 + arguments.repeats):
            for name in PAGES:
                for size, url in urls.items():
                    with browser.new_context(base_url=url) as context:
                        tab = context.new_page()
                        for visit in VISITS:
                            seconds = load(tab, *PAGES[name])
                            times[name, visit, size].append(seconds)
                            print(f"{name}, {visit}, {size:,} commits: {seconds:.2f} s", file=sys.stderr)
    print(f"{len(CASES) * len(METRIC_NAMES):,} series. Median (slowest) of {arguments.repeats} loads.")
    for name in PAGES:
        for visit in VISITS:
            small, large = (times[name, visit, size][1:] for size in sizes)
            print(
                f"{name}, {visit}: {sizes[1]:,} commits {median(large):.2f} s ({max(large):.2f}), "
                f"{sizes[0]:,} commits {median(small):.2f} s ({max(small):.2f}), "
                f"ratio {median(large) / median(small):.2f}"
            )


def load(tab: Page, path: str, selector: str, expected: int) -> float:
    tab.goto("about:blank")
    tab.goto(path, wait_until="commit")
    seconds, drawn = tab.evaluate(PAINTED, selector)
    if drawn != expected:
        raise SystemExit(f"{path} drew {drawn} charts, and not {expected}.")
    return float(seconds)


if __name__ == "__main__":
    main()
