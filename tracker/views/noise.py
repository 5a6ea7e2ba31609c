"""How much a testbed's results scatter, and so how small a change it can see."""

from dataclasses import dataclass
from math import sqrt
from statistics import median

from sqlalchemy.orm import Session

from core.alerts.line import WINDOW
from core.statistics.comparison import MAX_ROUNDS
from core.statistics.noise import relative_noise
from tracker.views.outline import recent_outline
from tracker.views.projects import LineKey
from tracker.views.values import Listed, headline_series, series_of, values_of

SIGMAS = 3


@dataclass(frozen=True)
class Noise:
    typical: float
    """The median, over the headline series, of the standard deviation between commits as a share."""
    worst: float
    noisiest: Listed
    commits: int

    @property
    def seen_at_once(self) -> float:
        return SIGMAS * self.typical

    @property
    def seen_interleaved(self) -> float:
        return SIGMAS * self.typical * sqrt(2 / MAX_ROUNDS)


def noise_on(session: Session, line: LineKey) -> Noise | None:
    """None with too little history."""
    outline = recent_outline(session, line, WINDOW)
    listed = [each for each in headline_series(series_of(session, line)) if each.metric.gating]
    listed = [each for each in listed if each.metric.unit != "ratio"]
    noises = {
        each: noise
        for each, values in zip(listed, values_of(session, listed, outline.commit_ids), strict=True)
        if (noise := relative_noise(values.median)) is not None
    }
    if not noises:
        return None
    noisiest = max(noises, key=noises.__getitem__)
    return Noise(median(noises.values()), noises[noisiest], noisiest, len(outline.in_state("measured")))
