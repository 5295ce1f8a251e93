"""Which layout a table has, and where it starts."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import Parsed
from cytomorph.files.landmarks.grid import DELIMITERS, Row, text_rows, workbook_sheets
from cytomorph.files.landmarks.numbers import NumberReader, is_number, is_number_or_gap
from cytomorph.files.landmarks.tables.bare import read_bare
from cytomorph.files.landmarks.tables.headings import find_coordinate_columns, find_roles, plain
from cytomorph.files.landmarks.tables.long import read_long, read_napari
from cytomorph.files.landmarks.tables.rows import Context, without_padding
from cytomorph.files.landmarks.tables.wide import read_deeplabcut, read_wide
from cytomorph.files.names import some_of

# How far down the headings may be, below titles and remarks.
SEARCHED_ROWS = 50
SEARCHED_CHARACTERS = 2_000_000

Layout = Callable[[Iterator[Row], Context], Parsed]


class _Start(NamedTuple):
    layout: Layout
    skipped: int


def parse_delimited(text: str, source: str, image: str) -> Parsed:
    """Read text with the delimiter under which it is a table of landmarks. `image` names a lone specimen."""
    tops = {delimiter: _top_rows(text, delimiter) for delimiter in DELIMITERS}
    trials = [(_find_headings, DELIMITERS), (_find_numbers, "\t;| ,")]
    for find, delimiters in trials:
        for delimiter in delimiters:
            if start := find(tops[delimiter]):
                # Where semicolons are the delimiter, a full stop often separates thousands.
                numbers = NumberReader(usual_mark="" if delimiter == ";" else ".")
                return _parse(start, text_rows(text, delimiter, source), Context(source, image, numbers))
    raise _unrecognised(source, tops[","])


def parse_workbook(content: bytes, source: str, image: str) -> Parsed:
    sheets = workbook_sheets(content, source)
    for find in (_find_headings, _find_numbers):
        starts = {title: start for title, rows in sheets.items() if (start := find(rows[:SEARCHED_ROWS]))}
        if len(starts) > 1:
            raise LandmarkFileError(
                f"{source}: several sheets hold landmarks ({some_of(list(starts))}). Save the one to use on its own."
            )
        for title, start in starts.items():
            return _parse(start, sheets[title], Context(source, image, NumberReader()))
    raise _unrecognised(source, next(iter(sheets.values()), []))


def _top_rows(text: str, delimiter: str) -> list[Row]:
    rows = []
    with suppress(LandmarkFileError):  # Under the wrong delimiter, a long row is one overlong cell.
        for row in islice(text_rows(text[:SEARCHED_CHARACTERS], delimiter, ""), SEARCHED_ROWS):
            rows.append(row)
    return rows


def _parse(start: _Start, rows: Iterable[Row], context: Context) -> Parsed:
    parsed = start.layout(islice(rows, start.skipped, None), context)
    context.numbers.check_unambiguous()
    parsed.notes += context.notes[:10]
    parsed.unit = context.unit or parsed.unit
    return parsed


def _find_headings(rows: list[Row]) -> _Start | None:
    for index, row in enumerate(rows):
        layout = _layout_under(row)
        if layout is read_deeplabcut:
            return _Start(layout, index)
        # A title may mention x and y too, but then the real headings follow it.
        below = rows[index + 1 : index + 2]
        if layout and not any(_layout_under(other) and not any(map(is_number, other.cells)) for other in below):
            return _Start(layout, index)
    return None


def _layout_under(row: Row) -> Layout | None:
    if plain(row.cells[0]) in ("individuals", "bodyparts") and len(set(row.cells)) < len(row.cells):
        return read_deeplabcut
    if {"x", "y"} <= find_roles(row.cells).keys():
        return read_long
    if {"axis0", "axis1"} <= set(map(plain, row.cells)):
        return read_napari
    return read_wide if find_coordinate_columns(row.cells) else None


def _find_numbers(rows: list[Row]) -> _Start | None:
    """Find a table without headings. Only titles may be above it: a heading that we cannot read might say "y, x"."""
    for index, row in enumerate(rows):
        cells = without_padding(row.cells)
        values = cells if is_number_or_gap(cells[0]) and cells[0] else cells[1:]
        if len(values) >= 2 and all(map(is_number_or_gap, values)) and not any(cell.endswith(",") for cell in cells):
            if any(any(above.cells[1:]) or is_number(above.cells[0]) for above in rows[:index]):
                return None
            return _Start(read_bare, index)
    return None


def _unrecognised(source: str, rows: list[Row]) -> LandmarkFileError:
    if not rows:
        return LandmarkFileError(f"{source}: is empty, or holds no table.")
    return LandmarkFileError(
        f"{source}: is not a landmark file of a known kind; it starts with {','.join(rows[0].cells)[:60]!r}. "
        "A table needs the headings image, landmark, x, y, or else image, X1, Y1, X2, Y2 and so on."
    )
