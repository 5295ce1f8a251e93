"""Which layout a table has and where it starts, and how to read one that has no headings."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from cytomorph.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import ParsedFile, ParsedSpecimen, three_dimensional
from cytomorph.files.landmarks.tables.long import read_long, read_napari
from cytomorph.files.landmarks.tables.rows import (
    TableContext,
    find_coordinate_columns,
    find_roles,
    image_name,
    plain,
    without_padding,
)
from cytomorph.files.landmarks.tables.wide import read_deeplabcut, read_wide
from cytomorph.files.landmarks.text import (
    DELIMITERS,
    NumberReader,
    Row,
    is_number,
    is_number_or_gap,
    text_rows,
    workbook_sheets,
)
from cytomorph.files.names import counted, some_of

# How far down the headings may be, below titles and remarks.
SEARCHED_ROWS = 50
SEARCHED_CHARACTERS = 2_000_000

Layout = Callable[[Iterator[Row], TableContext], ParsedFile]

BARE_NOTE = "Plain lists of x and y are read as ImageJ, ISBI and StereoMorph write them: y counts from the top."


class _Start(NamedTuple):
    layout: Layout
    skipped: int


def parse_delimited(text: str, source: str, image: str) -> ParsedFile:
    """Read text with the delimiter under which it is a table of landmarks. `image` names a lone specimen."""
    tops = {delimiter: _top_rows(text, delimiter) for delimiter in DELIMITERS}
    trials = [(_find_headings, DELIMITERS), (_find_numbers, "\t;| ,")]
    for find, delimiters in trials:
        for delimiter in delimiters:
            if start := find(tops[delimiter]):
                # Where semicolons are the delimiter, a full stop often separates thousands.
                numbers = NumberReader(usual_mark="" if delimiter == ";" else ".")
                return _parse(start, text_rows(text, delimiter, source), TableContext(source, image, numbers))
    raise _unrecognised(source, tops[","])


def parse_workbook(content: bytes, source: str, image: str) -> ParsedFile:
    """Read the one sheet of a workbook that is a table of landmarks."""
    sheets = workbook_sheets(content, source)
    for find in (_find_headings, _find_numbers):
        starts = {title: start for title, rows in sheets.items() if (start := find(rows[:SEARCHED_ROWS]))}
        if len(starts) > 1:
            raise LandmarkFileError(
                f"{source}: several sheets hold landmarks ({some_of(list(starts))}). Save the one to use on its own."
            )
        for title, start in starts.items():
            return _parse(start, sheets[title], TableContext(source, image, NumberReader()))
    raise _unrecognised(source, next(iter(sheets.values()), []))


def _top_rows(text: str, delimiter: str) -> list[Row]:
    rows = []
    with suppress(LandmarkFileError):  # Under the wrong delimiter, a long row is one overlong cell.
        for row in islice(text_rows(text[:SEARCHED_CHARACTERS], delimiter, ""), SEARCHED_ROWS):
            rows.append(row)
    return rows


def _parse(start: _Start, rows: Iterable[Row], context: TableContext) -> ParsedFile:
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


def read_bare(rows: Iterator[Row], context: TableContext) -> ParsedFile:
    """Read a table without headings: x and y, perhaps after a name or a running number, or else a specimen a row."""
    body = [Row(row.line, without_padding(row.cells)) for row in rows]
    notes = [BARE_NOTE]
    while len(body[-1].cells) == 1 and re.fullmatch("[0-9]", body[-1].cells[0]):
        body.pop()
        notes[1:] = ["Set aside the single digits below the points, which are classes in ISBI's files."]
    width = len(body[0].cells)
    if odd := next((row for row in body if len(row.cells) != width), None):
        raise LandmarkFileError(
            f"{context.at(odd)}: has {counted(len(odd.cells), 'value')}, but the first row has {width}."
        )

    first = [row.cells[0] for row in body]
    labelled = not all(map(is_number_or_gap, first))
    if width % 2 and width > 3:
        specimens = [ParsedSpecimen(context.at(row), image_name(row, 0, context)) for row in body]
        for specimen, row in zip(specimens, body, strict=True):
            for x in range(1, width, 2):
                specimen.add(None, context.point(row, {"x": x, "y": x + 1}))
        return ParsedFile(specimens, None, named=False)
    if width > 3:
        raise LandmarkFileError(
            f"{context.at(body[0])}: {width} columns without headings could be 3D points or a table of images. "
            "Add the headings image, landmark, x, y, or else image, X1, Y1, X2, Y2 and so on."
        )
    if width == 3 and not labelled and first not in ([str(i + start) for i in range(len(body))] for start in (0, 1)):
        raise three_dimensional(context.at(body[0]))
    entry = ParsedSpecimen(context.source, context.image)
    for row in body:
        entry.add(
            row.cells[0] if labelled else None, context.point(row, {"x": width - 2, "y": width - 1}), context.at(row)
        )
    return ParsedFile([entry], "down", labelled, notes, unit="imagej")
