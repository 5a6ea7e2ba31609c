"""A Matplotlib figure as the bytes of a file."""

import warnings
from io import BytesIO
from typing import Any

from matplotlib.figure import Figure


def saved(figure: Figure, file_format: str, **options: Any) -> bytes:
    """A user's name for a case may hold letters that the font lacks, which is no cause for a warning."""
    buffer = BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format=file_format, **options)
    return buffer.getvalue()
