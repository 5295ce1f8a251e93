"""How a file marks a prediction, so that it never passes for a person's point, and a change to it shows.

Tables and TPS comments repeat the predicted position. MorphoJ's text has room for nothing but coordinates, so there a
prediction carries check digits after its third decimal.
"""

import math
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cytomorph.dataset import Origin, Specimen
from cytomorph.files.landmarks.text import spell

DECIMALS = 3
MORPHOJ_HEADING = "ID (with predictions)"

_COMMENT_START = "cytomorph:"
_FLAGS = {
    ("mirrored", True): "mirrored",
    ("reflected", True): "reflected",
    ("as_displayed", True): "as displayed",
    ("as_displayed", False): "as stored",
}
_COUNT = re.compile(r"(closed|number) ([1-9][0-9]{0,5})")
_CHECKS = 1000

Position = tuple[float, float]


class Point(NamedTuple):
    """A point as a file gives it. `predicted_at` is where a model had put it."""

    x: float = math.nan
    y: float = math.nan
    origin: Origin | None = None
    confidence: float = math.nan
    radius: float = math.nan
    predicted_at: Position | None = None


def settled(points: Sequence[Point]) -> list[Point]:
    """Give a specimen's points the origins that their marks and positions show."""
    marked = [point for point in points if point.predicted_at and not math.isnan(point.x)]
    is_converted = len(marked) >= 3 and _is_converted(marked)
    return [_settled(point, is_converted) for point in points]


def _settled(point: Point, is_converted: bool) -> Point:
    if point.origin is Origin.REJECTED:
        return Point(origin=Origin.REJECTED)
    if point.origin not in (None, Origin.PREDICTED):
        return point
    if point.predicted_at is None:
        return point if math.isnan(point.confidence) else point._replace(origin=Origin.PREDICTED)
    if math.isnan(point.x):
        return Point(origin=Origin.REJECTED)
    if is_converted or _lies_at(point, point.predicted_at):
        return point._replace(origin=Origin.PREDICTED)
    return Point(point.x, point.y, Origin.CORRECTED)


def _lies_at(point: Point, predicted: Position) -> bool:
    """Tell whether a point is unmoved.

    A program that rounds coordinates, or cuts them to whole pixels, has not corrected anything.
    """
    pairs = list(zip(point[:2], predicted, strict=True))
    return all(now % 1 == 0 and abs(now - then) < 1 for now, then in pairs) or all(
        abs(now - then) < 0.6 / 10**DECIMALS
        or any(now == round(now, decimals) and abs(now - then) < 0.501 / 10**decimals for decimals in range(DECIMALS))
        for now, then in pairs
    )


def _is_converted(points: Sequence[Point]) -> bool:
    """Nor has a formula that turns the y axis, or scales every point."""
    now, then = np.array([point[:2] for point in points]), np.array([point.predicted_at for point in points])
    factor = np.abs(now[:, 0]).sum() / max(np.abs(then[:, 0]).sum(), 1e-9)
    tolerance = 0.02 * factor + 10.0**-DECIMALS
    is_flipped = np.ptp(then[:, 1]) > 1 and np.ptp(now[:, 1] + factor * then[:, 1]) < 2 * tolerance
    errors = np.abs(now - factor * then).max(axis=0)
    return bool(errors[0] < tolerance and (is_flipped or (errors[1] < tolerance and abs(factor - 1) > 0.01)))


def position_cells(specimen: Specimen) -> list[str]:
    """Give positions as text in thousandths of a pixel, which neither rounding nor "find and replace" will touch."""
    pairs = zip((specimen.points * 10**DECIMALS).tolist(), specimen.predicted, strict=True)
    return [f"({x:z.0f} {y:z.0f})" if is_predicted else "" for (x, y), is_predicted in pairs]


def read_position(cell: str) -> Position | None:
    """Undo `position_cells` for one cell, or give None."""
    match = re.fullmatch(r"\((-?[0-9]{1,13})\s+(-?[0-9]{1,13})\)", cell)
    return None if match is None else (int(match[1]) / 10**DECIMALS, int(match[2]) / 10**DECIMALS)


def comment_of(specimen: Specimen, closed: Sequence[int] = ()) -> str:
    """Mark a TPS record, and number its `closed` curves.

    It is in lower case, since some readers look for ID or SCALE anywhere in a line.
    """
    flags = [word for (name, value), word in _FLAGS.items() if getattr(specimen, name) is value]
    flags += [f"closed {number}" for number in closed] + [f"number {specimen.number}"] * (specimen.number is not None)
    if not flags and set(specimen.origin) <= {None, Origin.PLACED}:
        return ""
    rows = zip(specimen.origin, position_cells(specimen), specimen.confidence, specimen.radius, strict=True)
    marks = [
        " ".join(
            filter(None, (origin or "missing", position, spell(confidence), spell(radius) if confidence >= 0 else ""))
        )
        for origin, position, confidence, radius in rows
    ]
    return f"{_COMMENT_START} {'; '.join([*flags, *marks, 'end'])}"


class Comment(NamedTuple):
    """A TPS comment, split into the user's own text, the specimen's flags, its marked points and its closed curves."""

    text: str
    flags: dict[str, int]
    points: list[Point]
    closed: Sequence[int] = ()


def read_comment(comment: str, points: Sequence[Point]) -> Comment:
    """Undo `comment_of`, and mark the record's points by it."""
    text, start, rest = comment.partition(_COMMENT_START)
    if not start:
        return Comment(comment, {}, list(points))
    *parts, last = (part.strip() for part in rest.split(";"))
    flags: dict[str, int] = {name: value for (name, value), word in _FLAGS.items() if word in parts}
    counts = [match for part in parts if (match := _COUNT.fullmatch(part))]
    flags |= {match[1]: int(match[2]) for match in counts if match[1] == "number"}
    marks = [_read_mark(part) for part in parts if part not in _FLAGS.values() and not _COUNT.fullmatch(part)]
    if not last.startswith("end"):  # It was cut short, so nothing speaks for the later points.
        marks = [*marks, *[Point(origin=Origin.PREDICTED)] * len(points)][: len(points)]
    elif len(marks) != len(points):  # Landmarks were added or removed, so predictions are known by position.
        marks = [
            next((mark for mark in marks if mark.predicted_at and _lies_at(point, mark.predicted_at)), Point())
            for point in points
        ]
    marked = [
        point if mark.origin is Origin.REJECTED and not math.isnan(point.x) else mark._replace(x=point.x, y=point.y)
        for point, mark in zip(points, marks, strict=True)
    ]
    return Comment(text.strip(), flags, marked, [int(match[2]) for match in counts if match[1] == "closed"])


def _read_mark(text: str) -> Point:
    if text.startswith("missing"):
        return Point()
    match = re.fullmatch(rf"({'|'.join(Origin)})(?: (\(.*\)))?((?: [0-9]{{1,9}}\.?[0-9]*){{0,2}})", text)
    if match is None:
        return Point(origin=Origin.PREDICTED)
    confidence, radius, *_ = *map(float, match[3].split()), math.nan, math.nan
    return Point(math.nan, math.nan, Origin(match[1]), confidence, radius, read_position(match[2] or ""))


def with_check_digits(x: float, y: float) -> Position:
    """Move a position by less than half of its third decimal, in a way that depends on where it is."""
    x, y = round(x, DECIMALS), round(y, DECIMALS)
    checksum = zlib.crc32(f"{spell(x)} {spell(y)}".encode())
    dx, dy = ((digits % (_CHECKS - 1) - (_CHECKS // 2 - 1)) or 1 for digits in divmod(checksum, _CHECKS))
    return round(x + dx / _CHECKS / 10**DECIMALS, 2 * DECIMALS), round(y + dy / _CHECKS / 10**DECIMALS, 2 * DECIMALS)


def has_check_digits(point: Point) -> bool:
    """Tell whether `with_check_digits` made this position."""
    return point.x != round(point.x, DECIMALS) and point[:2] == with_check_digits(point.x, point.y)
