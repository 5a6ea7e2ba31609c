"""`paceline compare --server`: sends a branch or the working tree to a tracker, and follows its rounds."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any
from urllib.parse import quote

from core.errors import InputError, PacelineError
from core.protocol.branches import MOST_PATCH_BYTES, NewBranchComparison
from paceline.experiments import RemoteExperiment
from paceline.revisions import checkout_here, resolve_pair
from paceline.terminal import interrupt_on_signals
from system.git import git
from tracker.links import experiment_path


@dataclass(frozen=True)
class RemoteVerdict:
    document: dict[str, Any]
    """As `paceline compare --json` prints it."""
    text: str
    breaks_a_limit: bool
    interrupted: bool


def patch_between(checkout: Path, base: str, head: str) -> str:
    """Every file counts as binary, so that any encoding and line ending arrives as it is."""
    with NamedTemporaryFile("w") as attributes:
        print("* -diff", file=attributes, flush=True)
        options = "-c", f"core.attributesFile={attributes.name}"
        patch = git(checkout, *options, "diff-tree", "-p", "--binary", base, head)
    if "\ufffd" in patch:
        raise InputError(
            "A changed file is not UTF-8, and .gitattributes says that it is text. Mark it -diff there."
        )
    if len(patch.encode()) > MOST_PATCH_BYTES:
        raise InputError(
            f"The changes take {len(patch.encode()) / 1000:,.0f} kB, and the tracker takes "
            f"{MOST_PATCH_BYTES // 1000} kB. Put large files in .gitignore, or push the branch."
        )
    return patch


def compare_on_tracker(
    server: str,
    revisions: tuple[str, str],
    *,
    merge_base: bool,
    project: str | None,
    testbed: str | None,
    cases: list[str],
    budget_s: float | None,
) -> RemoteVerdict:
    """Ctrl-C or a spent budget cancels the rest, and gives the comparison so far."""
    remote, checkout = RemoteExperiment(server, "maintainer"), checkout_here()
    if checkout is None:
        raise InputError("--server sends the work in a git checkout, and this folder is in none.")
    base, head = resolve_pair(checkout, *revisions, merge_base=merge_base)
    asked = NewBranchComparison(
        base=base.sha,
        patch=patch_between(checkout, base.sha, head.sha),
        title=f"Head {head} against base {base}"[:300],
        cases=[name[:300] for name in cases],
    )
    path = f"/projects/{quote(project or remote.only_project(), safe='')}/branch-comparisons"
    query = {"testbed": testbed} if testbed else {}
    id = remote.tracker.call("POST", path, params=query, json=asked.model_dump()).json()["id"]
    page, view, interrupt = remote.tracker.url + experiment_path(id), None, None
    print(f"Experiment {id}: {page}", file=sys.stderr)
    interrupt_on_signals()
    try:
        view = remote.wait(id, time.monotonic() + (inf if budget_s is None else budget_s))
    except KeyboardInterrupt as raised:
        interrupt = raised
    if view is None:
        with suppress(InputError):  # It has just ended.
            remote.tracker.call("POST", f"/experiments/{id}/cancel")
    elif view["state"] != "finished":
        raise PacelineError(f"Experiment {id} was {view['state']}. {view['status']}".strip())
    report = remote.tracker.call("GET", f"/experiments/{id}/report.json").json()
    if view is None and not report["comparison"]["rounds"]:
        raise interrupt or InputError(
            f"The budget was spent before experiment {id} had one round. Raise --budget."
        )
    document = report["comparison"] | {"base": base.sha, "head": head.sha, "url": page}
    return RemoteVerdict(document, report["text"], report["breaks_a_limit"], interrupt is not None)
