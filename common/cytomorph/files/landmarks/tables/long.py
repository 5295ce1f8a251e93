"""Tables with a row for each point, ImageJ's results and napari's points among them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from cytomorph.files.choices import YAxis
from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import Entry, Parsed, numbered_by_image, three_dimensional
from cytomorph.files.landmarks.grid import Row
from cytomorph.files.landmarks.tables.headings import POINT_ROLES, is_imagej_measurement, plain
from cytomorph.files.landmarks.tables.imagej import split_labels
from cytomorph.files.landmarks.tables.rows import (
    SPECIMEN_ROLES,
    Context,
    data_rows,
    describe,
    image_name,
    named_columns,
    number_column,
    other_columns,
    specimen_number,
    whole_number,
    without_namesakes,
)
from cytomorph.files.names import without_image_suffix

_IMAGEJ_SUMMARY = ["Mean", "SD", "Min", "Max"]
_STACK_POSITIONS = ("slice", "frame")


def read_long(rows: Iterator[Row], context: Context) -> Parsed:
    """Read a row per point. ImageJ's results are such a table, without landmark names and often without images."""
    header = next(rows)
    columns = named_columns(header, context)
    context.note_units(header, (columns["x"], columns["y"]))
    body = list(data_rows(rows, header, max(columns["x"], columns["y"]), context))
    columns, y_axis = without_namesakes(columns, body), _long_y_axis(header, columns)
    is_imagej = not {"image", "id", "landmark"} & columns.keys()
    spent = _settle_label(header, columns, body)
    if "image" not in columns and "id" in columns:
        columns["image"] = columns.pop("id")
    images = [row.cells[columns["image"]] if "image" in columns else "" for row in body]
    if (column := number_column(header, columns, images, body)) is not None:
        columns["number"] = column
    spent += _settle_id(columns, body)
    others = other_columns(header, [*columns.values(), *spent])
    if "landmark" not in columns:
        _settle_order(header, columns, others, body, context)
    if not {"image", "landmark"} <= set(map(plain, header.cells)):
        others = {heading: column for heading, column in others.items() if not _is_imagej_column(heading)}
    entries = _entries(body, columns, others, context)
    return Parsed(entries, y_axis, named="landmark" in columns, unit="imagej" if is_imagej else None)


def read_napari(rows: Iterator[Row], context: Context) -> Parsed:
    """napari counts axes as arrays do: the last is x, and the one before it y."""
    header = next(rows)
    axes = sorted((heading for heading in header.cells if re.fullmatch("axis[0-9]", plain(heading))), key=plain)
    if len(axes) > 3 or "shapetype" in map(plain, header.cells):
        raise LandmarkFileError(f"{context.at(header)}: is not one of napari's layers of points on a 2D image.")
    renamed = dict(zip(reversed(axes), "xyz", strict=False))
    header = Row(header.line, [renamed.get(cell, cell) for cell in header.cells])
    return replace(read_long(chain([header], rows), context), unit=None)


def _entries(body: list[Row], columns: dict[str, int], others: dict[str, int], context: Context) -> list[Entry]:
    of_point = {role: columns[role] for role in ("x", "y", *POINT_ROLES) if role in columns}
    of_specimen = {role: columns[role] for role in SPECIMEN_ROLES if role in columns}
    _check_flat(body, columns, context)
    entries: dict[tuple[str, int | None, str], Entry] = {}
    for row in body:
        where, image = (
            context.at(row),
            image_name(row, columns["image"], context) if "image" in columns else context.image,
        )
        number = specimen_number(row, columns.get("number"))
        key = image, number, row.cells[columns["id"]] if "several" in columns else ""
        if (entry := entries.get(key)) is None:
            entry = entries[key] = Entry(where, image, number=number)
        name = whole_number(row.cells[columns["landmark"]]) if "landmark" in columns else None
        name = entry.add(name, context.point(row, of_point), where)
        describe(entry, row, of_specimen, context)
        for heading, column in others.items():
            entry.cells.setdefault(heading, {})[name] = row.cells[column]
    return numbered_by_image(list(entries.values())) if "several" in columns else list(entries.values())


def _check_flat(body: list[Row], columns: dict[str, int], context: Context) -> None:
    """Some programs number a lone plane."""
    planes: set[float] = set()
    for row in body if "z" in columns else ():
        planes.add(context.numbers.read(row.cells[columns["z"]] or "0", context.at(row)))
        if not planes <= {0, 1} or ("landmark" not in columns and len(planes) > 1):
            raise three_dimensional(context.at(row))


def _settle_label(header: Row, columns: dict[str, int], body: list[Row]) -> list[int]:
    """A column called Label or Name holds images in ImageJ's tables, and landmarks in others.

    Give the columns that this has used up.
    """
    if (column := columns.pop("label", None)) is None:
        return []
    if [row.cells[column] for row in body[-4:]] == _IMAGEJ_SUMMARY:
        del body[-4:]
    if not any(labels := [row.cells[column] for row in body]):
        return [column]
    titles = [label.partition(":")[0] for label in labels]
    are_files = any(without_image_suffix(name) != name for name in {*labels, *titles})
    are_repeated = min(Counter(titles if plain(header.cells[column]) == "label" else labels).values()) > 1
    if "image" in columns or not (are_files or (are_repeated and "id" not in columns)):
        columns.setdefault("id" if "landmark" in columns else "landmark", column)
        return []
    positions = [index for index, heading in enumerate(header.cells) if plain(heading) in _STACK_POSITIONS]
    slices = ["-".join(row.cells[index] for index in positions) for row in body]
    images, landmarks = zip(*split_labels(labels, slices), strict=True)
    columns["image"] = _append_column(body, images)
    if any(landmarks):
        columns.setdefault("landmark", _append_column(body, landmarks))
    return [column, *positions]


def _append_column(body: list[Row], cells: Sequence[str]) -> int:
    width = max(len(row.cells) for row in body)
    for row, cell in zip(body, cells, strict=True):
        row.cells.extend([*[""] * (width - len(row.cells)), cell])
    return width


def _settle_id(columns: dict[str, int], body: list[Row]) -> list[int]:
    """An id that changes within an image numbers the rows, or the landmarks, or else several specimens."""
    if "id" not in columns or "number" in columns:
        return []
    pairs = [(row.cells[columns["image"]], row.cells[columns["id"]]) for row in body if row.cells[columns["id"]]]
    counts = Counter(image for image, _ in set(pairs))
    if max(counts.values(), default=1) == 1:
        return []
    if len(set(pairs)) < len(pairs):
        columns["several"] = columns["id"]
        return []
    column = columns.pop("id")
    if len({label for _, label in pairs}) < len(pairs):
        columns.setdefault("landmark", column)
    return [column]


def _settle_order(
    header: Row, columns: dict[str, int], others: dict[str, int], body: list[Row], context: Context
) -> None:
    """Before numbering points by their rows, make sure that no other column tells landmarks or images apart."""
    images = [row.cells[columns["image"]] if "image" in columns else "" for row in body]
    for heading, column in others.items():
        cells = [row.cells[column] for row in body]
        per_image = len(set(zip(images, cells, strict=True)))
        if plain(heading) == "counter" and per_image == len(body) > len(set(images)):
            columns["landmark"] = column
        elif plain(heading) in _STACK_POSITIONS and "image" in columns and per_image == len(set(images)):
            continue
        elif len(set(cells)) > 1 and (plain(heading) in _STACK_POSITIONS or not is_imagej_measurement(heading)):
            raise LandmarkFileError(
                f"{context.at(header)}: no column is called landmark, and it is unclear what {heading!r} holds. "
                "Give the columns that name the images and the landmarks the headings image and landmark."
            )


def _is_imagej_column(heading: str) -> bool:
    return is_imagej_measurement(heading) or plain(heading) in _STACK_POSITIONS


def _long_y_axis(header: Row, columns: dict[str, int]) -> YAxis | None:
    """Only our own headings and ImageJ's settle it. Another long table may well have been made from a TPS file."""
    is_ours = {"image", "landmark", "x", "y"} <= {plain(heading) for heading in header.cells}
    return "down" if is_ours or not {"image", "id"} & columns.keys() else None
