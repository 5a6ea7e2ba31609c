"""A stack of charts over one x axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np

from core.statistics.scale import Floats
from dashboard.charts.selection import Selection, index_of, window_of
from dashboard.charts.tracks import Track, places
from dashboard.visit import Visit
from tracker.views.annotations.gather import annotations_on
from tracker.views.annotations.model import Annotation
from tracker.views.outline import outline_of
from tracker.views.values import Listed, series_of, values_of


@dataclass(frozen=True)
class Stack:
    axis: str
    tracks: list[Track]
    annotations: list[Annotation]
    """Also those out of view, so that levels and letters stay as they are in a zoom or under a filter."""
    letters: list[str]
    visible: list[int]
    """Which of the annotations lie in the window, and concern a case that is shown."""
    baseline: int | None
    """The index of the commit of which values are shown as a percentage."""

    @property
    def main(self) -> Track:
        return self.tracks[0]


def stack_of(visit: Visit, selection: Selection, series: Sequence[Listed]) -> Stack:
    outlines = [outline_of(visit.session, line) for line in selection.lines]
    outlines = [outline for outline in outlines if outline.entries or outline is outlines[0]]
    undated = any(entry.time_s is None for outline in outlines for entry in outline.entries[:1])
    axis = "release" if undated else selection.axis
    window = window_of(visit, outlines[0])
    keys = {each.key for each in series}
    tracks: list[Track] = []
    for outline in outlines:
        own = (
            [each for each in series_of(visit.session, outline.line) if each.key in keys]
            if tracks
            else series
        )
        values = dict(
            zip((each.key for each in own), values_of(visit.session, own, outline.commit_ids), strict=True)
        )
        xs = places(outline, axis)
        span = beside(tracks[0], xs) if tracks else window
        tracks.append(Track(selection.label(outline.line), outline, xs, span, values))
    cases = {each.case for each in series}
    found = annotations_on(visit.session, outlines[0], cases)
    visible = [
        number
        for number, each in enumerate(found)
        if any(map(each.concerns, cases)) and any(index in window for index in (each.index, *each.repeats))
    ]
    asked = visit.address.get("baseline")
    baseline = window.start if asked == "first" else index_of(visit, outlines[0], asked)
    return Stack(axis, tracks, found, [letter(n) for n in range(len(found))], visible, baseline)


def beside(main: Track, xs: Floats) -> range:
    """The same stretch of the axis. Where the main line is not cut, neither is this one."""
    start, stop = main.window.start, main.window.stop
    first = np.searchsorted(xs, main.xs[start]) if start else 0
    last = np.searchsorted(xs, main.xs[stop - 1], side="right") if stop < len(main.xs) else len(xs)
    return range(int(first), int(last))


def letter(number: int) -> str:
    """A to Z, then AA, AB and so on."""
    rest, last = divmod(number, len(ascii_uppercase))
    return (letter(rest - 1) if rest else "") + ascii_uppercase[last]
