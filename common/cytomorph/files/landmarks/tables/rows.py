"""What the layouts of a table share: its rows of data, and the specimen that each names."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from cytomorph.dataset import Origin
from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import Entry
from cytomorph.files.landmarks.grid import Row
from cytomorph.files.landmarks.marks import Point, read_position
from cytomorph.files.landmarks.numbers import GAPS, NumberReader
from cytomorph.files.landmarks.tables.headings import find_roles, plain, unit_in, unit_named
from cytomorph.files.names import counted

_FLAG_ROLES = ("mirrored", "reflected", "as_displayed")
SPECIMEN_ROLES = ("id", "group", "scale", "width", "height", *_FLAG_ROLES, "unit")
_TRUTHS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
_ORIGINS = {origin.value: origin for origin in Origin}
_SUMMARIES = frozenset({"total", "totals", "sum", "mean", "average", "sd", "min", "max"})
_REPEATED_AXIS = (
    " Number them, as in X1, Y1, X2, Y2, or, for DeepLabCut's layout, keep bodyparts and coords in the first column."
)

# The column of each role.
Columns = Mapping[str, int]


@dataclass(frozen=True)
class Context:
    """`image` names the specimen of a table that names none."""

    source: str
    image: str
    numbers: NumberReader
    notes: list[str] = field(default_factory=list)
    units: set[str | None] = field(default_factory=set)

    def at(self, row: Row) -> str:
        return f"{self.source}, line {row.line}"

    def point(self, row: Row, columns: Columns) -> Point:
        where, cells, read = self.at(row), row.cells, self.numbers.read
        x, y = read(cells[columns["x"]], where), read(cells[columns["y"]], where)
        if len(columns) == 2:
            return Point(x, y)
        confidence, radius = (
            read(cells[columns[role]], where) if role in columns else math.nan for role in ("confidence", "radius")
        )
        origin, position = (cells[columns[role]] if role in columns else "" for role in ("origin", "predicted_at"))
        if origin.casefold() not in _ORIGINS and origin.casefold() not in GAPS:
            raise LandmarkFileError(f"{where}: the origin {origin[:40]!r} is none of {', '.join(_ORIGINS)}.")
        return Point(x, y, _ORIGINS.get(origin.casefold()), confidence, radius, read_position(position))

    def note_units(self, header: Row, coordinates: Iterable[int]) -> None:
        self.units.update(unit_in(header.cells[column]) for column in coordinates)

    @property
    def unit(self) -> str | None:
        """The length that the headings or the rows give the coordinates in."""
        if len(units := self.units - {None}) > 1:
            raise LandmarkFileError(f"{self.source}: mixes the units {' and '.join(sorted(map(str, units)))}.")
        return next(iter(units - {"px"}), None)


def without_padding(cells: list[str]) -> list[str]:
    return cells[: max(index for index, cell in enumerate(cells) if cell) + 1]


def named_columns(header: Row, context: Context) -> dict[str, int]:
    roles = find_roles(header.cells)
    for role, (first, *others) in roles.items():
        if others:
            advice = _REPEATED_AXIS if role == "x" else ""
            raise LandmarkFileError(
                f"{context.at(header)}: two columns have the heading {header.cells[first]}.{advice}"
            )
    return {role: indices[0] for role, indices in roles.items()}


def data_rows(rows: Iterator[Row], header: Row, last_needed: int, context: Context) -> Iterator[Row]:
    """Give the rows of data, as wide as the header."""
    width = len(header.cells)
    for index, row in enumerate(rows):
        if _is_aside(row, header, last_needed):
            continue
        if index == 0 and all(unit_named(cell) or not plain(cell) for cell in row.cells):
            context.units.update(map(unit_named, row.cells))
            continue
        if row.cells[0].casefold() in _SUMMARIES and plain(header.cells[0]) not in ("landmark", "name", "label"):
            context.notes.append(f"Set aside line {row.line}: {row.cells[0]} is a summary, not a specimen.")
            continue
        if len(row.cells) <= last_needed or any(row.cells[width:]):
            advice = " Is a comma both the decimal mark and the delimiter?" if len(row.cells) > width else ""
            raise LandmarkFileError(
                f"{context.at(row)}: has {counted(len(row.cells), 'cell')} under {width} headings.{advice}"
            )
        yield row if len(row.cells) >= width else Row(row.line, row.cells + [""] * (width - len(row.cells)))


def _is_aside(row: Row, header: Row, last_needed: int) -> bool:
    """Recognise a remark, and the repeated header of files that were joined."""
    if row.cells[0].startswith("#") and not any(row.cells[1:]) and len(row.cells) <= last_needed:
        return True
    return row.cells[0].casefold() == header.cells[0].casefold() and all(
        cell.casefold() == heading.casefold() for cell, heading in zip_longest(row.cells, header.cells, fillvalue="")
    )


def image_name(row: Row, column: int, context: Context) -> str:
    if not row.cells[column]:
        raise LandmarkFileError(f"{context.at(row)}: the row names no image.")
    return row.cells[column]


def number_column(header: Row, columns: dict[str, int], images: Sequence[str], body: list[Row]) -> int | None:
    """Take from `columns` one called specimen that counts the specimens of each image, instead of naming them."""
    column = next((index for index, heading in enumerate(header.cells) if plain(heading) == "specimen"), None)
    if column is None or column == columns.get("image", column):
        return None
    pairs = {(image, whole_number(row.cells[column])) for image, row in zip(images, body, strict=True)}
    numbers = [number for _, number in pairs]
    if not all(re.fullmatch(r"[1-9][0-9]{0,3}|", number) for number in numbers):
        return None
    # Labels differ from image to image, whereas a count starts again.
    if len(set(images)) == len(pairs) and 2 * numbers.count("1") <= len(numbers):
        return None
    if columns.get("id") == column:
        del columns["id"]
    return column


def specimen_number(row: Row, column: int | None) -> int | None:
    return None if column is None or not row.cells[column] else int(whole_number(row.cells[column]))


def whole_number(name: str) -> str:
    """Undo a spreadsheet's turning 7 into 7.0."""
    return match[1] if name.endswith("0") and (match := re.fullmatch(r"([0-9]+)[.,]0+", name)) else name


def without_namesakes(columns: dict[str, int], body: list[Row]) -> dict[str, int]:
    """A column called origin may say where specimens were caught, and one called unit where they are kept."""

    def is_ours(role: str, column: int) -> bool:
        cells = {row.cells[column].casefold() for row in body} - GAPS
        if role in _FLAG_ROLES:
            return cells <= _TRUTHS.keys()
        return not cells or any(cell in _ORIGINS if role == "origin" else unit_named(cell) for cell in cells)

    doubtful = ("origin", "unit", *_FLAG_ROLES)
    return {role: column for role, column in columns.items() if role not in doubtful or is_ours(role, column)}


def describe(entry: Entry, row: Row, columns: Columns, context: Context) -> None:
    """Take what a row says of its specimen."""
    for role, column in columns.items():
        if not (cell := row.cells[column]):
            continue
        if role == "unit":
            context.units.add(unit_named(cell) or cell)
            continue
        value: object = cell
        if role in ("scale", "width", "height"):
            value = context.numbers.read_size(cell, context.at(row))
        elif role in _FLAG_ROLES:
            value = _TRUTHS.get(cell.casefold())
        if value is not None and entry.fields.setdefault(role, value) != value:
            raise LandmarkFileError(f"{context.at(row)}: {entry.image} has another {role} than in the rows above.")


def other_columns(header: Row, used: Iterable[int]) -> dict[str, int]:
    taken = set(used)
    return {heading: column for column, heading in enumerate(header.cells) if heading and column not in taken}
