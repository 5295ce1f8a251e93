"""Nudge files: CSV with the columns stroke, surface, x, y and z, in millimetres in LPS, or Slicer's markups."""

import csv
from collections.abc import Sequence
from io import StringIO
from pathlib import Path

import numpy as np

from cytomorph.files import markups
from cytomorph.files.disk import read_file
from cytomorph.files.errors import FileError
from cytomorph.files.landmarks.grid import Row, as_text, text_rows
from cytomorph.files.landmarks.text import decode_text
from cytomorph.files.limits import MEGABYTE
from cytomorph.knee.labels import NAMES
from cytomorph.knee.nudges import Nudge, NudgeError

COLUMNS = ("stroke", "surface", "x", "y", "z")
_MAX_BYTES = 10 * MEGABYTE
_SURFACES = {spelling: value for value, name in NAMES.items() for spelling in (str(value), name)}


def read_nudges(path: Path, surface: int | None = None) -> list[Nudge]:
    """Read strokes in the order in which they start. `surface` is for Slicer's markups that name none."""
    text = decode_text(read_file(path, _MAX_BYTES))
    try:
        return markups.parse(text, path, surface) if markups.is_markups(text, path) else _parse_table(text, path)
    except NudgeError as error:
        raise FileError(f"{path}: {error}") from error


def _parse_table(text: str, path: Path) -> list[Nudge]:
    """The rows of one stroke are its points, in order."""
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    heading, *rows = list(text_rows(text, delimiter, str(path))) or [Row(1, [])]
    names = [cell.casefold() for cell in heading.cells]
    if any(names.count(column) != 1 for column in COLUMNS):
        raise FileError(f"{path}: its first line must name each of the columns {', '.join(COLUMNS)} once.")
    strokes: dict[str, tuple[int, list[list[float]]]] = {}
    for line, cells in rows:
        try:
            stroke, surface, point = _parsed(names, cells, delimiter)
            if strokes.setdefault(stroke, (surface, []))[0] != surface:
                raise ValueError(f"stroke {stroke!r} is for two surfaces. Give each its own stroke")
        except ValueError as error:
            raise FileError(f"{path}, line {line}: {error}.") from error
        strokes[stroke][1].append(point)
    return [Nudge(stroke, surface, np.array(points)) for stroke, (surface, points) in strokes.items()]


def _parsed(names: list[str], cells: list[str], delimiter: str) -> tuple[str, int, list[float]]:
    if len(cells) != len(names):
        raise ValueError(f"has {len(cells)} cells, but the first line has {len(names)}")
    stroke, surface, *numbers = (cells[names.index(column)] for column in COLUMNS)
    value = _SURFACES.get(surface.casefold().replace("-", " ").replace("_", " "))
    if not stroke:
        raise ValueError("the stroke has no name")
    if value is None:
        raise ValueError(f"the surface {surface!r} is not one of {', '.join(NAMES.values())}, or 1 to 6")
    try:
        return stroke, value, [float(number.replace(",", ".").replace("\u2212", "-")) for number in numbers]
    except ValueError:
        raise ValueError(f"x, y and z must be numbers, not {delimiter.join(numbers)!r}") from None


def nudges_to_bytes(nudges: Sequence[Nudge]) -> bytes:
    text = StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    for nudge in nudges:
        writer.writerows([as_text(nudge.stroke), NAMES[nudge.surface], *point] for point in nudge.points.tolist())
    return text.getvalue().encode()
