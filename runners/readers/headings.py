"""A metric's name and unit from the way that a heading or a key spells them: `Median TTFT (ms)`."""

import re
import unicodedata
from functools import lru_cache

from core.metrics import LATENCIES, METRICS
from core.text import tidy
from runners.readers.units import is_unit

LATENCY_NAMES = {
    **{name: name for name in LATENCIES},
    **{f"{name}_latency": name for name in LATENCIES},
    "time_to_first_token": "ttft",
    "time_per_output_token": "tpot",
    "inter_token_latency": "itl",
    **dict.fromkeys(["e2el", "end_to_end_latency", "request_latency"], "e2e"),
}
NAMES = {
    **{
        f"{kind}{word}_throughput": f"{kind}_tokens_per_s"
        for kind in ("input", "output", "total")
        for word in ("", "_token")
    },
    **dict.fromkeys(["request_throughput", "rps"], "requests_per_s"),
    **dict.fromkeys(["request_goodput", "goodput"], "goodput_per_s"),
    "prompt_tokens_per_s": "input_tokens_per_s",
}
STATISTICS = {"avg": "mean", "average": "mean", "median": "p50", "med": "p50", "stddev": "std"}

_BRACKETED = re.compile(r"(.+?)\s*[(\[]([^()\[\]]+)[)\]]")
_STATISTIC = re.compile(rf"(?:^|_)({'|'.join(STATISTICS)}|mean|std|min|max|p\d+(?:\.\d+)?)(?=_|$)")
_RATES = [
    (re.compile(r"(^|_)(t(?=_per)|toks?|tokens?)_(per_)?(s|sec|second)$"), r"\1tokens_per_s"),
    (re.compile(r"(^|_)(reqs?|requests?)_(per_)?(s|sec|second)$"), r"\1requests_per_s"),
    (re.compile(r"_per_(sec|second)$"), "_per_s"),
]
# As the end of a name, these are likelier a word than a unit.
_NO_SUFFIX = {"min", "h", "b", "j", "count", "tokens", "requests", "users", "cores", "ratio", "second"}


@lru_cache(maxsize=10_000)
def read_heading(heading: str) -> tuple[str, str]:
    """The name, which is Paceline's own where it has one, and the unit, if the heading gives any."""
    key, unit = split_heading(heading)
    statistic = _STATISTIC.search(key)
    stem, inner_unit = _split_suffix(_STATISTIC.sub("", key, count=1).strip("_"))
    if stem in LATENCY_NAMES and statistic:
        return f"{LATENCY_NAMES[stem]}_{STATISTICS.get(statistic[1], statistic[1])}", unit or inner_unit
    name = LATENCY_NAMES.get(key) or NAMES.get(key) or NAMES.get(re.sub("_[a-z]+_per_s$", "", key), key)
    return name, unit or inner_unit


def split_heading(heading: str) -> tuple[str, str]:
    """The heading's own words as a key, and its unit."""
    text, unit = tidy(unicodedata.normalize("NFKC", heading)), ""
    if (bracketed := _BRACKETED.fullmatch(text)) and is_unit(bracketed[2]):
        text, unit = bracketed[1], bracketed[2]
    spelt = text.casefold().replace("/", " per ").replace("%", " pct")
    key = tidy("_".join(re.findall(r"[\w.+]+", spelt)).strip("_") or text)
    for pattern, spelling in _RATES:
        key = pattern.sub(spelling, key)
    if key.endswith("_per_s"):
        return key, unit or (METRICS[key].unit if key in METRICS else f"{key.split('_')[-3]}/s")
    return (key, unit) if unit or key in METRICS else _split_suffix(key)


def _split_suffix(key: str) -> tuple[str, str]:
    stem, _, suffix = key.rpartition("_")
    if stem and suffix not in _NO_SUFFIX and is_unit(suffix) and not stem.endswith("_per"):
        return stem.removesuffix("_in"), suffix
    return key, ""
