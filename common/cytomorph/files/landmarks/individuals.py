"""The table that says which images show the same individual, and which group each belongs to."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cytomorph.dataset import Specimen
from cytomorph.errors import LandmarkFileError
from cytomorph.files.landmarks.matching import match_images
from cytomorph.files.landmarks.table import LandmarkTable
from cytomorph.files.landmarks.tables.rows import plain, whole_number
from cytomorph.files.landmarks.text import GAPS, Row, read_rows
from cytomorph.files.names import some_of

# By priority, for a table with more than two columns.
_HEADINGS = ("individual", "group", "id")
# These name groups, which are compared, but not held out together.
_GROUP_HEADINGS = ("species", "population", "taxon")


def read_individuals(path: Path, images: Sequence[str]) -> dict[int, str]:
    """Give the individual of each image that the table lists, by its index in `images`.

    The first column names the images, as a landmark file would. Rows that name none of them are passed over.
    """
    rows, known = _listed(path, images)
    if _headed(rows, known, _GROUP_HEADINGS) is not None:
        column = _headed(rows, known, ("individual", "id"))
    else:
        column = _individual_column(rows, known, str(path))
    return {index: name.casefold() for index, name in _values(known, column, str(path), "individual").items()}


def read_groups(path: Path, images: Sequence[str]) -> dict[int, str]:
    """Give each listed image's group from the same table: its species or population, or else its individual."""
    rows, known = _listed(path, images)
    column = _headed(rows, known, (*_GROUP_HEADINGS, "group")) or _individual_column(rows, known, str(path))
    return _values(known, column, str(path), "group")


def _listed(path: Path, images: Sequence[str]) -> tuple[list[Row], list[tuple[int, Row]]]:
    """Give all rows, and those that name an image with its index."""
    source, rows = str(path), _rows(path)
    listed = [Specimen(whole_number(row.cells[0]), np.empty((0, 2))) for row in rows]
    matches = match_images(LandmarkTable(source, (), listed), images, "")
    known = [(index, row) for index, row in zip(matches, rows, strict=True) if index is not None]
    if not known:
        raise LandmarkFileError(
            f"{source}: names none of the images ({some_of(images, 3)}). "
            "It needs two columns: an image's name, and then its individual."
        )
    return rows, known


def _values(known: Sequence[tuple[int, Row]], column: int | None, source: str, what: str) -> dict[int, str]:
    """Values that differ only in letter case take the first spelling."""
    values, spellings = dict[int, str](), dict[str, str]()
    for index, row in known if column else ():
        name = whole_number("".join(row.cells[column:][:1]))
        name = spellings.setdefault(name.casefold(), name)
        if name.casefold() not in GAPS and values.setdefault(index, name) != name:
            raise LandmarkFileError(f"{source}, line {row.line}: gives {row.cells[0]} a second {what}.")
    return values


def _rows(path: Path) -> list[Row]:
    rows = read_rows(path)
    margin = min((next(index for index, cell in enumerate(row.cells) if cell) for row in rows), default=0)
    return [Row(row.line, row.cells[margin:]) for row in rows if any(row.cells[margin + 1 :])]


def _individual_column(rows: Sequence[Row], known: Sequence[tuple[int, Row]], source: str) -> int:
    filled = {column for _, row in known for column, cell in enumerate(row.cells) if cell and column}
    if (column := filled.pop() if len(filled) == 1 else _headed(rows, known, _HEADINGS)) is None:
        raise LandmarkFileError(f"{source}: has more than two columns. Give one of them the heading individual.")
    return column


def _headed(rows: Sequence[Row], known: Sequence[tuple[int, Row]], headings: Sequence[str]) -> int | None:
    """Find the column with the first of these headings."""
    for wanted in headings:
        for row in (row for row in rows if row.line < known[0][1].line):
            if wanted in (cells := [plain(cell) for cell in row.cells[1:]]):
                return 1 + cells.index(wanted)
    return None
