"""A chart as CSV, with every point. `paceline detect` reads it."""

import csv
from datetime import UTC, datetime
from io import StringIO

from dashboard.charts.stack import Stack
from tracker.views.values import Listed

COLUMNS = ("series", "commit", "value", "unit", "low", "high", "launches", "date", "subject")


def chart_csv(stack: Stack, series: Listed) -> str:
    file = StringIO()
    writer = csv.writer(file)
    writer.writerow(COLUMNS)
    for track in stack.tracks:
        if values := track.values.get(series.key):
            name = inert("/".join(filter(None, (track.label, *series.key))))
            for index in (index for index in track.window if values.launches[index]):
                entry = track.outline.entries[index]
                date = datetime.fromtimestamp(entry.time_s, UTC).isoformat() if entry.time_s else ""
                spread = values.low[index], values.high[index], values.launches[index]
                value = values.median[index], inert(series.metric.unit)
                writer.writerow((name, inert(entry.sha), *value, *spread, date, inert(entry.subject)))
    return file.getvalue()


def inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
