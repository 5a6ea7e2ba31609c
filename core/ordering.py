"""The order of commits that git cannot place: by their dates, else by rows, else by their numbers."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from heapq import heapify, heappop, heappush
from itertools import accumulate, pairwise

from core.labels import is_version
from core.versions import version_key

Pair = tuple[str, str]
"""The first comes before the second."""
Dated = Mapping[str, float | None]
"""Commits in order, each with its time if that is known."""


def slot_in(stored: Dated, new: Dated, rows: Iterable[Pair]) -> list[str]:
    """The stored commits keep their order. A new one that nothing places goes last."""
    times = {**stored, **new}
    told = [
        (earlier, later)
        for earlier, later in rows
        if earlier in times and later in times and (earlier in new or later in new)
        if times[earlier] is None or times[later] is None
    ]
    names = sorted(times, key=version_key) if all(map(is_version, times)) else list(times)
    return list(_in_order(names, {*pairwise(stored), *told, *pairwise(_by_date(stored, new))}, list(stored)))


def all_follow(last: tuple[str, float | None], new: Dated, rows: Collection[Pair]) -> bool:
    """Whether `slot_in` would put all of `new` after the last stored commit, whatever comes before that."""
    name, time_s = last
    if any(earlier in new and later not in new for earlier, later in rows):
        return False
    if any(each is not None and (time_s is None or each < time_s) for each in new.values()):
        return False
    numbered = [label for label, each in new.items() if each is None and is_version(label)]
    return not is_version(name) or all(version_key(label) > version_key(name) for label in numbered)


def _by_date(stored: Dated, new: Dated) -> list[str]:
    """A stored date that runs backwards is held, so that it contradicts no stored place."""
    known = {name: time_s for name, time_s in stored.items() if time_s is not None}
    times = dict(zip(known, accumulate(known.values(), max), strict=True))
    times |= {name: time_s for name, time_s in new.items() if time_s is not None}
    return sorted(times, key=times.__getitem__)


def _in_order(names: Sequence[str], pairs: Iterable[Pair], fixed: Sequence[str]) -> Iterator[str]:
    """A topological sort that prefers the order of `names`. A contradiction goes the way of `fixed`."""
    rank = {name: place for place, name in enumerate(names)}
    later_ones: dict[str, list[str]] = defaultdict(list)
    waits: Counter[str] = Counter()
    for earlier, later in pairs:
        later_ones[earlier].append(later)
        waits[later] += 1
    ready = [rank[name] for name in names if not waits[name]]
    heapify(ready)
    left = set(names)
    forced = (name for name in (*fixed, *names) if name in left)
    while left:
        name = names[heappop(ready)] if ready else next(forced)
        left.remove(name)
        yield name
        for later in later_ones.pop(name, ()):
            waits[later] -= 1
            if not waits[later] and later in left:
                heappush(ready, rank[later])
