"""The inline chart: a PNG, drawn with no browser."""

from math import nan

from core.alerts.model import Shift
from reports.email.alert import Trace
from reports.wording import scale

LINE, WORSE, BETTER, GREY = "#0072B2", "#D55E00", "#009E73", "#555555"
MOST_TICKS = 12


def draw(trace: Trace, shift: Shift) -> bytes:
    # Matplotlib is slow to import, and most starts send no mail.
    from matplotlib.figure import Figure

    from reports.pictures import saved

    metric = shift.metric
    size, unit = scale(shift.before or shift.after, metric.unit)
    colour = WORSE if shift.worse else BETTER
    figure = Figure(figsize=(6.4, 2.6), dpi=150, layout="constrained")
    axes = figure.subplots()
    values = [nan if value is None else value / size for value in trace.values]
    measured = [index for index, value in enumerate(trace.values) if value is not None]
    axes.axvspan(trace.base, trace.head, color=colour, alpha=0.15, linewidth=0)
    axes.plot(
        measured,
        [values[i] for i in measured],
        "o-",
        color=LINE,
        markersize=3.5,
        linewidth=1,
        label="tracked",
    )
    again = [shift.before / size, shift.after / size]
    axes.plot([trace.base, trace.head], again, "D", color=colour, markersize=5, label="before and after")
    every = len(values) // MOST_TICKS + 1
    ticks = range(trace.head % every, len(values), every)
    axes.set_xticks(ticks, [trace.names[i] for i in ticks], rotation=40, ha="right", parse_math=False)
    axes.set_title(f"{shift.key[0]}: {metric.label}", loc="left", fontsize=9, parse_math=False)
    axes.set_ylabel(f"{unit}, {metric.better} is better", fontsize=8, color=GREY)
    axes.tick_params(labelsize=7, colors=GREY)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    figure.legend(fontsize=7, frameon=False, loc="upper right", ncols=2)
    return saved(figure, "png", metadata={"Software": None})
