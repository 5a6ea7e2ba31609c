"""Bytes to text, however the file was saved: UTF-8, UTF-16 or Windows-1252, with any line ending."""

import codecs
import hashlib
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain

SAMPLE_BYTES = 4096
LONGEST_NAME = 300
COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def decode(data: bytes) -> str:
    """The text of a whole file, with no byte-order mark and `\\n` for every line ending."""
    return "".join(pieces([data]))


def split_lines(texts: Iterable[str]) -> Iterator[str]:
    """Lines with their endings, from text that may be split anywhere."""
    unfinished = ""
    for text in texts:
        finished, newline, unfinished = (unfinished + text).rpartition("\n")
        yield from io.StringIO(finished + newline)
    if unfinished:
        yield unfinished


def storable(text: str) -> str:
    """Without the control characters and half surrogates that a database or a terminal chokes on."""
    return _UNSAFE.sub(" ", COLOUR.sub("", text))


def tidy(name: str) -> str:
    """One spelling for a name however it was typed, short enough for a database's index."""
    name = " ".join(unicodedata.normalize("NFC", storable(name)).split())
    if len(name) <= LONGEST_NAME:
        return name
    return f"{name[: LONGEST_NAME - 9]}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def pieces(chunks: Iterable[bytes]) -> Iterator[str]:
    """The text of `decode` a chunk at a time, for a file whose lines are too long to hold."""
    rest = iter(chunks)
    head = b""
    while len(head) < SAMPLE_BYTES and (chunk := next(rest, None)) is not None:
        head += chunk
    encoding = _encoding(head[:SAMPLE_BYTES])
    errors = "windows-1252-fallback" if encoding == "utf-8" else "replace"
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=True)
    for chunk in chain([head], rest):
        # Files joined with `cat` carry marks in the middle too.
        yield decoder.decode(chunk).replace("\ufeff", "")
    yield decoder.decode(b"", final=True)


def _encoding(sample: bytes) -> str:
    for mark, encoding in MARKS:
        if sample.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of each ASCII character.
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 8:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("windows-1252-fallback", _as_windows_1252)
