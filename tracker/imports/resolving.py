"""Asks a mirror what imported files mean by their commits."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from core.labels import possible_sha
from tracker.history.git import SHA, git
from tracker.history.mirror import Mirror


@dataclass(frozen=True, slots=True)
class Resolved:
    sha: str
    tag: str | None = None


def resolve(mirror: Mirror, labels: Iterable[str]) -> dict[str, Resolved]:
    """Those that are a tag, with or without its "v", or that start exactly one commit's sha."""
    tags, found, asked = mirror.refs("tags"), {}, {}
    for label in labels:
        if tag := next((name for name in (label, f"v{label}") if name in tags), None):
            found[label] = Resolved(tags[tag], tag)
        elif start := possible_sha(label):
            asked[label] = start
    if asked:
        questions = "".join(f"{start}^{{commit}}\n" for start in asked.values())
        answers = git(mirror.path, "cat-file", "--batch-check=%(objectname)", "--buffer", stdin=questions)
        pairs = zip(asked, answers.splitlines(), strict=True)
        found |= {label: Resolved(answer) for label, answer in pairs if re.fullmatch(SHA, answer)}
    return found
