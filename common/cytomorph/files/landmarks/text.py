"""Bytes to lines of text."""

from collections.abc import Iterator
from io import StringIO


def decode_text(content: bytes) -> str:
    """Obey a byte-order mark, or else try UTF-8 and then Windows' Western encoding. Line ends become \\n."""
    from bs4.dammit import UnicodeDammit  # Slow to import, and predicting reads no text.

    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup
    return StringIO(text, newline=None).read().rstrip("\x1a")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Give the lines that are not blank, stripped."""
    return ((number, line.strip()) for number, line in enumerate(StringIO(text), start=1) if not line.isspace())
