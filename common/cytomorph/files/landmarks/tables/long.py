"""Tables with a row for each point, ImageJ's results and napari's points among them.

ImageJ's labels join an image's title, a selection's name and a stack's slice with colons.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from cytomorph.errors import LandmarkFileError
from cytomorph.files.choices import YAxis
from cytomorph.files.landmarks.entries import ParsedFile, ParsedSpecimen, numbered_by_image, three_dimensional
from cytomorph.files.landmarks.tables.rows import (
    POINT_ROLES,
    SPECIMEN_ROLES,
    TableContext,
    data_rows,
    describe,
    image_name,
    is_imagej_measurement,
    named_columns,
    number_column,
    other_columns,
    plain,
    specimen_number,
    whole_number,
    without_namesakes,
)
from cytomorph.files.landmarks.text import Row
from cytomorph.files.names import without_image_suffix

# The ROI Manager names a selection by its slice and position.
_AUTOMATIC_NAME = re.compile(r"[0-9]{4,}(?:-[0-9]{4,}){1,2}(?:-[0-9]+)?|0[0-9]{3,}")
_SINGLE_PICTURE = re.compile(r".*\.(?:jpe?g|png|bmp)", re.IGNORECASE | re.DOTALL)
_COLON = re.compile(r":(?![\\/])")

_IMAGEJ_SUMMARY = ["Mean", "SD", "Min", "Max"]
_STACK_POSITIONS = ("slice", "frame")


class Label(NamedTuple):
    """The image and the landmark that one of ImageJ's labels names."""

    image: str
    landmark: str


def split_labels(labels: Sequence[str], slices: Sequence[str]) -> list[Label]:
    """Give each row's image, and its landmark or "". `slices` holds the rows' positions in their stacks, or ""."""
    titles = [_COLON.split(label)[0] for label in labels]
    parts = [[part for part in _COLON.split(label)[1:] if not _AUTOMATIC_NAME.fullmatch(part)] for label in labels]
    rows_of = defaultdict(list)
    for row, title in enumerate(titles):
        rows_of[title].append(row)
    stacks = {
        title
        for title, rows in rows_of.items()
        if _is_stack(title, [parts[row] for row in rows], {slices[row] for row in rows}, len(rows_of))
    }
    split = []
    for title, own, position in zip(titles, parts, slices, strict=True):
        if title not in stacks:
            split.append(Label(title, ":".join(own)))
            continue
        *selection, name = own or [position]
        # A slice without a label is only a number, which must not be taken for an image's name.
        image = f"{title}:{name}" if name in ("", position) else f"{title}/{name}" if len(stacks) > 1 else name
        split.append(Label(image, ":".join(selection)))
    return _with_points_numbered(split)


def _is_stack(title: str, parts: list[list[str]], slices: set[str], n_titles: int) -> bool:
    if len(slices) > 1 or any(len(own) > 1 for own in parts):
        return True
    counts = Counter(own[0] for own in parts if own)
    # A landmark is on an image once, so a name that comes again is a slice's, or that of a selection of several points.
    is_repeated = bool(counts) and min(counts.values()) > 1
    return is_repeated and not _SINGLE_PICTURE.fullmatch(title) and (len(counts) > 1 or n_titles == 1)


def _with_points_numbered(labels: list[Label]) -> list[Label]:
    """Count off the points of a selection that has several on every image. One that holds them all is no landmark."""
    sizes, seen = Counter(labels), Counter[Label]()
    if max(Counter(label.image for label in sizes).values()) == 1 < max(sizes.values()):
        return [Label(label.image, "") for label in labels]
    single = {label.landmark for label, size in sizes.items() if size == 1}
    numbered = []
    for label in labels:
        seen[label] += 1
        is_whole = not label.landmark or label.landmark in single
        numbered.append(label if is_whole else Label(label.image, f"{label.landmark} {seen[label]}"))
    return numbered


def read_long(rows: Iterator[Row], context: TableContext) -> ParsedFile:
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
    return ParsedFile(entries, y_axis, named="landmark" in columns, unit="imagej" if is_imagej else None)


def read_napari(rows: Iterator[Row], context: TableContext) -> ParsedFile:
    """Read napari's points. It counts axes as arrays do: the last is x, and the one before it y."""
    header = next(rows)
    axes = sorted((heading for heading in header.cells if re.fullmatch("axis[0-9]", plain(heading))), key=plain)
    if len(axes) > 3 or "shapetype" in map(plain, header.cells):
        raise LandmarkFileError(f"{context.at(header)}: is not one of napari's layers of points on a 2D image.")
    renamed = dict(zip(reversed(axes), "xyz", strict=False))
    header = Row(header.line, [renamed.get(cell, cell) for cell in header.cells])
    return replace(read_long(chain([header], rows), context), unit=None)


def _entries(
    body: list[Row], columns: dict[str, int], others: dict[str, int], context: TableContext
) -> list[ParsedSpecimen]:
    of_point = {role: columns[role] for role in ("x", "y", *POINT_ROLES) if role in columns}
    of_specimen = {role: columns[role] for role in SPECIMEN_ROLES if role in columns}
    _check_flat(body, columns, context)
    entries: dict[tuple[str, int | None, str], ParsedSpecimen] = {}
    for row in body:
        where, image = (
            context.at(row),
            image_name(row, columns["image"], context) if "image" in columns else context.image,
        )
        number = specimen_number(row, columns.get("number"))
        key = image, number, row.cells[columns["id"]] if "several" in columns else ""
        if (entry := entries.get(key)) is None:
            entry = entries[key] = ParsedSpecimen(where, image, number=number)
        name = whole_number(row.cells[columns["landmark"]]) if "landmark" in columns else None
        name = entry.add(name, context.point(row, of_point), where)
        describe(entry, row, of_specimen, context)
        for heading, column in others.items():
            entry.cells.setdefault(heading, {})[name] = row.cells[column]
    return numbered_by_image(list(entries.values())) if "several" in columns else list(entries.values())


def _check_flat(body: list[Row], columns: dict[str, int], context: TableContext) -> None:
    """Refuse 3D points. Some programs number a lone plane."""
    planes: set[float] = set()
    for row in body if "z" in columns else ():
        planes.add(context.numbers.read(row.cells[columns["z"]] or "0", context.at(row)))
        if not planes <= {0, 1} or ("landmark" not in columns and len(planes) > 1):
            raise three_dimensional(context.at(row))


def _settle_label(header: Row, columns: dict[str, int], body: list[Row]) -> list[int]:
    """Decide whether a column called Label or Name holds images, as in ImageJ's tables, or landmarks.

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
    """Decide whether an id that changes within an image numbers the rows, the landmarks or several specimens."""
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
    header: Row, columns: dict[str, int], others: dict[str, int], body: list[Row], context: TableContext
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
