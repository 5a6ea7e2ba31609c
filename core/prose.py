"""Fitting text from elsewhere into our own sentences."""

import re


def sentence(text: str) -> str:
    return text if text.endswith((".", "…", "!", "?")) else f"{text}."


def capital(text: str) -> str:
    """A percentile, such as p99, stays as it is."""
    return text if re.match(r"p\d", text) else text[:1].upper() + text[1:]


def printable(text: str) -> str:
    """A name must not move the cursor or break a line."""
    return "".join(character if character.isprintable() else " " for character in text)
