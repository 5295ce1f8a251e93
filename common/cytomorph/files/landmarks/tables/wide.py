"""Tables with a row for each specimen, DeepLabCut's among them."""

from collections.abc import Iterator
from itertools import chain, zip_longest

from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.grid import Row
from cytomorph.files.landmarks.records import Parsed, Record, several_animals, three_dimensional
from cytomorph.files.landmarks.tables.headings import (
    Axes,
    find_coordinate_columns,
    find_length_unit,
    plain,
)
from cytomorph.files.landmarks.tables.rows import (
    Context,
    Pairs,
    data_rows,
    image_name,
    labelled_record,
    named_columns,
    with_points,
)
from cytomorph.files.names import some_of


def read_wide(rows: Iterator[Row], context: Context) -> Parsed:
    """Read a row per specimen. Real files of this layout count y from either end."""
    header = next(rows)
    if unit := find_length_unit(header.cells):
        raise LandmarkFileError(f"{context.at(header)}: holds lengths in {unit}, not pixel positions.")
    pairs = _pairs(find_coordinate_columns(header.cells), context.at(header))
    coordinates = set(chain.from_iterable(pairs.values()))
    columns = named_columns(header, context)
    if "landmark" in columns:
        raise LandmarkFileError(f"{context.at(header)}: a table with a landmark column needs the headings x and y.")
    image_column = next((columns[role] for role in ("image", "id", "label") if role in columns), 0)
    if image_column in coordinates:
        raise LandmarkFileError(f"{context.at(header)}: no column names the images. Add one with the heading image.")

    records = []
    for row in data_rows(rows, header, max(coordinates), context):
        record = labelled_record(row, image_name(row, image_column, context), columns, context)
        records.append(with_points(record, row, pairs, context))
    return Parsed(records, None)


def read_deeplabcut(rows: Iterator[Row], context: Context) -> Parsed:
    parts = next(rows)
    if plain(parts.cells[0]) == "individuals":
        animals = [name for name in dict.fromkeys(parts.cells[1:]) if name not in ("", "single")]
        if len(animals) > 1:
            raise several_animals(context.at(parts), some_of(animals, 4))
        parts = next(rows, parts)
    header = next(rows, parts)
    landmarks: dict[str, Axes] = {}
    for column, (part, axis) in enumerate(zip_longest(parts.cells, map(plain, header.cells), fillvalue="")):
        if axis in ("x", "y", "z"):
            landmarks.setdefault(part, {}).setdefault(axis, []).append(column)
    if not landmarks or "" in landmarks:
        raise LandmarkFileError(f"{context.at(header)}: each body part needs its name above an x and a y column.")
    pairs = _pairs(landmarks, context.at(header))
    coordinates = list(chain.from_iterable(pairs.values()))
    # The image's path may be split over the leading columns, among which a likelihood may stand.
    path_columns = [column for column in range(min(coordinates)) if parts.cells[column] not in landmarks]

    records = []
    for row in data_rows(rows, header, max(coordinates), context):
        path = "/".join(filter(None, (row.cells[column] for column in path_columns))) or image_name(row, 0, context)
        records.append(with_points(Record(context.at(row), path), row, pairs, context))
    return Parsed(records, "down")


def _pairs(landmarks: dict[str, Axes], where: str) -> Pairs:
    for name, axes in landmarks.items():
        if "z" in axes:
            raise three_dimensional(where)
        if [len(axes.get(axis, ())) for axis in "xy"] != [1, 1]:
            raise LandmarkFileError(f"{where}: landmark {name} needs one x column and one y column.")
    return {name: (axes["x"][0], axes["y"][0]) for name, axes in landmarks.items()}
