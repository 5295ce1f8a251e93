"""Tables with a row for each specimen, DeepLabCut's and SLEAP's among them."""

import math
import re
from collections.abc import Iterator
from itertools import zip_longest

from cytomorph.dataset import Origin
from cytomorph.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import ParsedFile, ParsedSpecimen, numbered, numbered_by_image, three_dimensional
from cytomorph.files.landmarks.marks import MORPHOJ_HEADING, has_check_digits
from cytomorph.files.landmarks.tables.rows import (
    SPECIMEN_ROLES,
    Axes,
    TableContext,
    data_rows,
    describe,
    find_coordinate_columns,
    find_details,
    image_name,
    named_columns,
    number_column,
    other_columns,
    plain,
    specimen_number,
    whole_number,
    without_namesakes,
)
from cytomorph.files.landmarks.text import Row
from cytomorph.files.names import FRAME, some_of, without_image_suffix

# For each landmark, the column of each role.
Landmarks = dict[str, dict[str, int]]


def read_wide(rows: Iterator[Row], context: TableContext) -> ParsedFile:
    """Read a row per specimen. Real files of this layout count y from either end."""
    header = next(rows)
    landmarks = _pairs(find_coordinate_columns(header.cells), context.at(header))
    coordinates = [column for pair in landmarks.values() for column in pair.values()]
    context.note_units(header, coordinates)
    body = list(data_rows(rows, header, max(coordinates), context))
    columns = without_namesakes(named_columns(header, context), body)
    if "landmark" in columns:
        raise LandmarkFileError(f"{context.at(header)}: a table with a landmark column needs the headings x and y.")
    shared = {role: columns[role] for role in ("origin", "confidence") if role in columns}
    for name, details in find_details(header.cells, landmarks).items():
        landmarks[name] |= shared | details

    is_sleap = "frameidx" in map(plain, header.cells)
    images, naming = (_frames if is_sleap else _images)(header, body, columns, context)
    if {*naming} & {*coordinates}:
        raise LandmarkFileError(f"{context.at(header)}: no column names the images. Add one with the heading image.")
    counting = number_column(header, columns, images, body)
    naming += [] if counting is None else [counting]
    described = {role: columns[role] for role in SPECIMEN_ROLES if role in columns and columns[role] not in naming}
    used = [*naming, *described.values(), *(column for roles in landmarks.values() for column in roles.values())]
    others = other_columns(header, used)
    entries = [_entry(row, image, landmarks, context) for row, image in zip(body, images, strict=True)]
    for entry, row in zip(entries, body, strict=True):
        describe(entry, row, described, context)
        # MorphoJ's text has only the label to hold a specimen's number.
        if labelled := re.fullmatch(r"(.+) #([1-9][0-9]{0,3})", entry.image):
            is_file = without_image_suffix(labelled[1]) != labelled[1]
            entry.image, entry.fields["number"] = (labelled[1], int(labelled[2])) if is_file else (entry.image, None)
        else:
            entry.fields["number"] = specimen_number(row, counting)
        entry.fields["extras"] = {heading: row.cells[column] for heading, column in others.items()}
    if plain(MORPHOJ_HEADING) in map(plain, header.cells):
        _mark_if_rounded(entries)
    return ParsedFile(numbered_by_image(entries), "down") if is_sleap else ParsedFile(entries, None)


def _images(
    header: Row, body: list[Row], columns: dict[str, int], context: TableContext
) -> tuple[list[str], list[int]]:
    """Give each row's image, and the columns that name it."""
    column = next((columns[role] for role in ("image", "id", "label") if role in columns), None)
    images = [image_name(row, column or 0, context) for row in body]
    if column is None and len(set(images)) < len(images) and all(without_image_suffix(one) == one for one in images):
        raise LandmarkFileError(
            f"{context.at(header)}: no column is called image, and the first does not tell the rows apart. "
            "Give the column that names the images the heading image."
        )
    return images, [column or 0]


def _frames(
    header: Row, body: list[Row], columns: dict[str, int], context: TableContext
) -> tuple[list[str], list[int]]:
    """SLEAP names a row by its frame, and in some exports by its video, which may be a single image."""
    headings = [plain(heading) for heading in header.cells]
    frame = headings.index("frameidx")
    video = next((headings.index(word) for word in ("videopath", "video") if word in headings), columns.get("image"))
    videos = ["" if video is None else row.cells[video] for row in body]
    several = len(set(videos)) > 1
    images = [
        path
        if without_image_suffix(path) != path
        else f"{path.rpartition('.')[0] or path}/" * several + FRAME + whole_number(image_name(row, frame, context))
        for row, path in zip(body, videos, strict=True)
    ]
    return images, [frame] if video is None else [frame, video]


def _mark_if_rounded(entries: list[ParsedSpecimen]) -> None:
    """Our heading promises predictions. If none has its check digits left, no point is known to be a person's."""
    if not any(has_check_digits(point) for entry in entries for point in entry.points.values()):
        for entry in entries:
            entry.points = {name: point._replace(origin=Origin.PREDICTED) for name, point in entry.points.items()}


def _entry(row: Row, image: str, landmarks: Landmarks, context: TableContext) -> ParsedSpecimen:
    entry = ParsedSpecimen(context.at(row), image)
    for name, columns in landmarks.items():
        entry.add(name, context.point(row, columns))
    return entry


def read_deeplabcut(rows: Iterator[Row], context: TableContext) -> ParsedFile:
    """Read DeepLabCut's table, with its rows of headings for animals, body parts and axes."""
    parts, individuals = next(rows), list[str]()
    if plain(parts.cells[0]) == "individuals":
        individuals, parts = parts.cells, next(rows, parts)
    header = next(rows, parts)
    # Parts that belong to no animal, such as an arena's corners, are those of "single".
    has_several = len({*individuals[1:]} - {"", "single"}) > 1
    animals: dict[str, dict[str, Axes]] = {}
    cells = zip_longest(individuals if has_several else [], parts.cells, map(plain, header.cells), fillvalue="")
    for column, (animal, part, axis) in enumerate(cells):
        if axis in ("x", "y", "z", "likelihood"):
            animals.setdefault(animal, {}).setdefault(part, {}).setdefault(axis, []).append(column)
    if not animals or any("" in landmarks for landmarks in animals.values()):
        raise LandmarkFileError(f"{context.at(header)}: each body part needs its name above an x and a y column.")
    pairs = {animal: _pairs(landmarks, context.at(header)) for animal, landmarks in animals.items()}
    coordinates = [column for own in pairs.values() for pair in own.values() for column in pair.values()]
    for animal, landmarks in animals.items():
        for name in (name for name, axes in landmarks.items() if "likelihood" in axes):
            pairs[animal][name]["confidence"] = landmarks[name]["likelihood"][0]
    # The image's path may be split over the leading columns, among which a likelihood may stand.
    names = {name for landmarks in animals.values() for name in landmarks}
    path_columns = [column for column in range(min(coordinates)) if parts.cells[column] not in names]
    if shared := pairs.pop("single", None):
        context.notes.append(f"Set aside the parts that belong to no animal: {some_of(list(shared))}.")

    entries = []
    for row in data_rows(rows, header, max(coordinates), context):
        path = "/".join(filter(None, (row.cells[column] for column in path_columns))) or image_name(row, 0, context)
        every = numbered([_entry(row, path, own, context) for own in pairs.values()])
        entries += [one for one in every if any(not math.isnan(point.x) for point in one.points.values())] or every[:1]
    return ParsedFile(entries, "down")


def _pairs(landmarks: dict[str, Axes], where: str) -> Landmarks:
    for name, axes in landmarks.items():
        if "z" in axes:
            raise three_dimensional(where)
        if [len(axes.get(axis, ())) for axis in "xy"] != [1, 1]:
            raise LandmarkFileError(f"{where}: landmark {name} needs one x column and one y column.")
    return {name: {"x": axes["x"][0], "y": axes["y"][0]} for name, axes in landmarks.items()}
