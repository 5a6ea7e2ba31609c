"""One commit's value against the history before it, for a CI job that cannot measure again."""

from math import log1p, sqrt

import numpy as np
from scipy.special import stdtrit

from core.alerts.hindsight import NEARBY, SMALL_SHARE, History
from core.statistics.comparison import Difference, Verdict
from core.statistics.detection import MIN_HISTORY
from core.statistics.long_series import step_indexes
from core.statistics.noise import median, sigma_of, spread
from core.statistics.scale import scale_for

ERROR_RATE = 0.01
"""Of a wrong `slower` or `faster`, over all the series of one commit, if the noise were normal."""
TAIL_POWER = 0.125
"""Among more series, some outlier is larger."""
MOST_CAUTION = 1.5


def against_history(history: History, value: float, tolerance: float, series: int) -> Difference | None:
    """None with too little history. `series` says how many are judged together."""
    if len(history.values) < MIN_HISTORY:
        return None
    scale, matters = scale_for([history.metric], tolerance), log1p(tolerance)
    levels = scale.levels(history.values[:, None])[:, 0]
    steps = step_indexes(history.values, levels, SMALL_SHARE * matters)
    stretches = np.split(levels, steps)
    latest = stretches[-1][-NEARBY:]
    strays = np.concatenate([each - median(each) for each in stretches])
    error = max(sigma_of(levels), spread(strays)) * sqrt(1 + 1.5 / len(latest))
    # Jumps between neighbours tell about two thirds as much as independent points would.
    margin = error * float(stdtrit(2 * (len(levels) - 1) / 3, 1 - ERROR_RATE / 2 / series))
    # Real noise has outliers. What the history has done twice by chance proves nothing.
    margin = max(margin, float(np.sort(np.abs(strays))[-2]) * min(series**TAIL_POWER, MOST_CAUTION))
    new = float(scale.levels(np.array([[value]]))[0, 0])
    change = new - median(latest)
    verdict = Verdict.SAME if abs(change) + margin < matters else Verdict.INCONCLUSIVE
    # A step that only one point shows may be an outlier, so the level before it counts too.
    bases = [latest, *(each[-NEARBY:] for each in stretches[-2:-1] if len(latest) == 1)]
    if min((new - median(base)) * np.sign(change) for base in bases) > max(margin, matters):
        verdict = Verdict.SLOWER if change > 0 else Verdict.FASTER
    before = median(history.values[-len(latest) :])
    ratio = scale.ratio(0, change, margin)
    return Difference(history.key, before, value, ratio, 0, True, verdict, history.metric.unit)
