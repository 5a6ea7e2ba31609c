"""What a file's path says of it: the commit, the time, and a title for a result that names no workload."""

import re
from dataclasses import dataclass
from datetime import datetime

from core.dates import read_time
from core.text import tidy

_WORD = r"(?<![^\W_]){}(?![^\W_])"
_SUFFIXES = re.compile(r"(\.(jsonl?|ndjson|js|csv|tsv|md|log|txt|out|gz|bz2|xz|tar|tgz|zip))+(?=/|$)", re.I)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_TIME = re.compile(
    _WORD.format(
        r"(20\d\d)[-_./]?(0\d|1[012])[-_./]?([0-2]\d|3[01])"
        r"(?:[T_ /-]?([01]\d|2[0-3])[-:_.]?([0-5]\d)(?:[-:_.]?([0-5]\d))?Z?)?"
    )
)
_UNIX_TIME = re.compile(_WORD.format(r"1\d{9}(?:\d{3})?"))
_COMMITS = [
    re.compile(_WORD.format(r"g?((?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{7,64})"), re.IGNORECASE),
    # One short sha in 27 has no letter.
    re.compile(_WORD.format(r"(\d{7,9}|\d{11,12}|\d{40})")),
    re.compile(r"(?<![^/])([a-f]{7,64}|b\d{4,5}|v\d+\.\d+)(?![^/])"),
    re.compile(_WORD.format(r"(?<!\d\.)(v?\d+\.\d+\.\d+(?:[-.]?(?:rc|a|b|dev|post)\d+)?)")),
]
"""The surest first."""
_EMPTY_WORDS = re.compile(
    r"(results?|runs?|builds?|jobs?|commit|sha|pr|nightly|out|output|summary|report|export|profile|data"
    r"|history|bench|benchmarks?|artifacts?|latest)\d*",
    re.IGNORECASE,
)
_GAP = "\0"


@dataclass(frozen=True)
class Origin:
    commit: str | None = None
    time: datetime | None = None
    title: str = ""
    """The words that stay the same from run to run: of the name, and of folders below the commit's own."""


def origin_of(path: str, commit_pattern: str | None = None) -> Origin:
    """Where several parts of the path could serve, the one nearest to the file does."""
    rest, commit, time = path.replace("\\", "/"), None, None
    if commit_pattern:
        commit, rest = _take(re.compile(commit_pattern), rest)
    rest = _UUID.sub("", _SUFFIXES.sub("", rest))
    if dated := list(_TIME.finditer(rest)):
        time = read_time("".join(dated[-1].groups("00")))
    rest = _TIME.sub(_GAP, rest)
    stamp, rest = _take(_UNIX_TIME, rest)
    for pattern in [] if commit_pattern else _COMMITS:
        commit, rest = _take(pattern, rest)
        if commit:
            break
    return Origin(tidy(commit) if commit else None, time or read_time(stamp), _title(rest))


def _take(pattern: re.Pattern[str], text: str) -> tuple[str | None, str]:
    """The last match, and the text with a gap wherever that stood."""
    matches = list(pattern.finditer(text))
    found = matches[-1][min(pattern.groups, 1)] if matches else None
    return found, pattern.sub(lambda m: m[0].replace(found, _GAP), text) if found else text


def _title(rest: str) -> str:
    parts = rest.split("/")
    below = max((number for number, part in enumerate(parts) if _GAP in part), default=len(parts))
    return tidy("/".join(filter(None, map(_lasting_words, parts[min(below + 1, len(parts) - 1) :]))))


def _lasting_words(part: str) -> str:
    """A number counts runs, unless it follows a word that it may be the value of: `qps_4`."""
    words: list[str] = []
    has_subject = False
    for word in re.findall(r"[^\s_\0-]+", part):
        word = word.strip(".")
        if word.isdigit():
            words += [word] * has_subject
        else:
            has_subject = bool(word) and not _EMPTY_WORDS.fullmatch(word)
            words += [word] * has_subject
    return "_".join(words)
