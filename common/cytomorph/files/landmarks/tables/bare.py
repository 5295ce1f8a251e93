"""Tables without headings."""

import re
from collections.abc import Iterator

from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import Entry, Parsed, three_dimensional
from cytomorph.files.landmarks.grid import Row
from cytomorph.files.landmarks.numbers import is_number_or_gap
from cytomorph.files.landmarks.tables.rows import Context, image_name, without_padding
from cytomorph.files.names import counted

BARE_NOTE = "Plain lists of x and y are read as ImageJ, ISBI and StereoMorph write them: y counts from the top."


def read_bare(rows: Iterator[Row], context: Context) -> Parsed:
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
        specimens = [Entry(context.at(row), image_name(row, 0, context)) for row in body]
        for specimen, row in zip(specimens, body, strict=True):
            for x in range(1, width, 2):
                specimen.add(None, context.point(row, {"x": x, "y": x + 1}))
        return Parsed(specimens, None, named=False)
    if width > 3:
        raise LandmarkFileError(
            f"{context.at(body[0])}: {width} columns without headings could be 3D points or a table of images. "
            "Add the headings image, landmark, x, y, or else image, X1, Y1, X2, Y2 and so on."
        )
    if width == 3 and not labelled and first not in ([str(i + start) for i in range(len(body))] for start in (0, 1)):
        raise three_dimensional(context.at(body[0]))
    entry = Entry(context.source, context.image)
    for row in body:
        entry.add(
            row.cells[0] if labelled else None, context.point(row, {"x": width - 2, "y": width - 1}), context.at(row)
        )
    return Parsed([entry], "down", labelled, notes, unit="imagej")
