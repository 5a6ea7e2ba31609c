"""A series as a small SVG picture with no axes. Its colours are the page's."""

from collections.abc import Collection

import numpy as np
from markupsafe import Markup

from core.statistics.scale import Floats

WIDTH, HEIGHT, MARGIN = 200, 44, 4
NARROWEST = 0.2
"""The picture spans at least this share of the value, so that noise does not look like news."""


def sparkline_svg(values: Floats, gaps: Collection[int] = ()) -> Markup:
    """NaN is stepped over, and the line is broken at `gaps`."""
    known = np.flatnonzero(np.isfinite(values))
    if not len(known):
        return Markup()
    low, high = float(values[known].min()), float(values[known].max())
    middle = (low + high) / 2
    span = max(high - low, abs(middle) * NARROWEST) or 1
    xs = MARGIN + (known + 1 - min(1, len(values) - 1)) / max(1, len(values) - 1) * (WIDTH - 2 * MARGIN)
    ys = HEIGHT / 2 - (values[known] - middle) / span * (HEIGHT - 2 * MARGIN)
    stretches = np.searchsorted(sorted(gaps), known)
    joined = [False, *(np.diff(stretches) == 0)]
    path = "".join(f"{'L' if on else 'M'}{x:.1f} {y:.1f}h0" for on, x, y in zip(joined, xs, ys, strict=True))
    stroke = 'fill="none" stroke="currentColor" stroke-linecap="round" vector-effect="non-scaling-stroke"'
    return Markup(
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" preserveAspectRatio="none" aria-hidden="true">'
        f'<path d="{path}" {stroke} stroke-width="1.5" stroke-linejoin="round"/>'
        f'<path d="M{xs[-1]:.1f} {ys[-1]:.1f}h0" {stroke} stroke-width="6"/></svg>'
    )
