"""A run's distribution as an SVG picture, which needs no script and follows the page's text colour."""

import itertools
from math import ceil, floor, log10
from statistics import median

from markupsafe import Markup

from core.metrics import LATENCIES
from core.results import Histogram
from reports.wording import quantity, scale

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 480, 200, 48, 28, 12, 44
BAR, TAIL = "#4c7be0", "#e8923a"
LENGTHS = {"input_tokens": "prompt length", "output_tokens": "completion length"}


def histogram_label(name: str) -> str:
    return {**LATENCIES, **LENGTHS}.get(name, name)


def histogram_svg(histogram: Histogram, name: str) -> Markup:
    """A far tail is drawn one bin wide, in another colour, so that it does not squeeze the rest."""
    unit = "s" if name in LATENCIES else "tokens"
    edges, counts = histogram.edges, histogram.counts
    drawn = _drawn_edges(edges)
    tallest = max(*counts, 1)

    def x(value: float) -> float:
        return LEFT + (value - drawn[0]) / (drawn[-1] - drawn[0]) * (WIDTH - LEFT - RIGHT)

    def y(amount: float) -> float:
        return HEIGHT - BOTTOM - amount / tallest * (HEIGHT - TOP - BOTTOM)

    parts = []
    for tick in _ticks(0, tallest, 4):
        if tick == int(tick):
            rule = f"M{LEFT} {y(tick):.1f}H{WIDTH - RIGHT}"
            parts.append(f'<path d="{rule}" stroke="currentColor" opacity=".15"/>')
            parts.append(_text(LEFT - 6, y(tick) + 4, "end", _short(tick)))
    tails = []
    for index, amount in enumerate(counts):
        span = f"{quantity(edges[index], unit)} to {quantity(edges[index + 1], unit)}"
        squeezed = drawn[index : index + 2] != edges[index : index + 2] and len(counts) > 1
        tails += [f"{amount:,} from {span}"] if squeezed else []
        height = max(y(0) - y(amount), 1.5 if amount else 0)
        width = max(0.5, x(drawn[index + 1]) - x(drawn[index]) - 1)
        parts.append(
            f'<rect x="{x(drawn[index]):.1f}" y="{y(0) - height:.1f}" width="{width:.1f}" '
            f'height="{height:.1f}" fill="{TAIL if squeezed else BAR}">'
            f"<title>{span}: {amount:,}</title></rect>"
        )
    size, unit_name = scale(median(edges), unit)
    for tick in _ticks(drawn[0] / size, drawn[-1] / size, 5):
        parts.append(_text(x(tick * size), y(0) + 16, "middle", f"{tick:,.10g}"))
    parts.append(_text(WIDTH - RIGHT, HEIGHT - 8, "end", unit_name))
    if tails:
        parts.append(_text(LEFT, HEIGHT - 8, "start", f'<tspan fill="{TAIL}">■</tspan> {"; ".join(tails)}'))
    return Markup(
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {}" role="img" aria-label="Histogram of {}" '
        'font-family="system-ui, sans-serif" font-size="11">{}</svg>'
    ).format(WIDTH, HEIGHT, histogram_label(name), Markup("".join(parts)))


def _drawn_edges(edges: list[float]) -> list[float]:
    if edges[0] == edges[-1]:
        return [edges[0] - (edges[0] or 1) / 20, edges[0] + (edges[0] or 1) / 20]
    usual = median(high - low for low, high in itertools.pairwise(edges))
    first = edges[1] - usual if edges[1] - edges[0] > 1.5 * usual else edges[0]
    last = edges[-2] + usual if edges[-1] - edges[-2] > 1.5 * usual else edges[-1]
    return [first, *edges[1:-1], last]


def _ticks(low: float, high: float, about: int) -> list[float]:
    rough = (high - low) / about
    power = 10.0 ** floor(log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.8)
    return [number * step for number in range(ceil(low / step), floor(high / step) + 1)]


def _short(amount: float) -> str:
    size, suffix = next(((s, name) for s, name in ((1e6, "M"), (1e3, "k")) if amount >= s), (1, ""))
    return f"{amount / size:g}{suffix}"


def _text(x: float, y: float, anchor: str, words: str) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="currentColor" opacity=".75">{words}</text>'
