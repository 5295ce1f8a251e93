"""What the layouts of a table share: its rows of data, and the specimen that each names."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.grid import Row
from cytomorph.files.landmarks.numbers import NumberReader
from cytomorph.files.landmarks.records import Record
from cytomorph.files.landmarks.tables.headings import (
    find_roles,
    plain,
)
from cytomorph.files.names import counted

_SUMMARIES = frozenset({"total", "totals", "sum", "mean", "average", "sd", "min", "max"})
_REPEATED_AXIS = (
    " Number them, as in X1, Y1, X2, Y2, or, for DeepLabCut's layout, keep bodyparts and coords in the first column."
)

Pairs = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Context:
    """`image` names the specimen of a table that names none."""

    source: str
    image: str
    numbers: NumberReader
    notes: list[str] = field(default_factory=list)

    def at(self, row: Row) -> str:
        return f"{self.source}, line {row.line}"

    def number(self, row: Row, column: int | None) -> float:
        return math.nan if column is None else self.numbers.read(row.cells[column], self.at(row))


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
        if _is_aside(row, header, last_needed) or (index == 0 and _gives_units(row)):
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


def _gives_units(row: Row) -> bool:
    return all(plain(cell) in ("", "px", "pixel", "pixels") for cell in row.cells)


def image_name(row: Row, column: int, context: Context) -> str:
    if not row.cells[column]:
        raise LandmarkFileError(f"{context.at(row)}: the row names no image.")
    return row.cells[column]


def labelled_record(row: Row, image: str, columns: dict[str, int], context: Context) -> Record:
    identifier = row.cells[columns["id"]] if "id" in columns and "image" in columns else ""
    scale = context.number(row, columns.get("scale"))
    return Record(context.at(row), image, identifier or None, scale if scale > 0 else None)


def with_points(record: Record, row: Row, pairs: Pairs, context: Context) -> Record:
    read, where = context.numbers.read, record.where
    for name, (x, y) in pairs.items():
        record.add(name, read(row.cells[x], where), read(row.cells[y], where), where)
    return record
