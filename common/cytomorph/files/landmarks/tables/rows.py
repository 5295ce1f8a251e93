"""What the layouts of a table share: the meaning of its headings, its rows of data, and the specimen of each."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from cytomorph.dataset import Origin
from cytomorph.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import ParsedSpecimen
from cytomorph.files.landmarks.marks import Point, read_position
from cytomorph.files.landmarks.text import GAPS, NumberReader, Row
from cytomorph.files.names import counted

# Best first. A column that only identifies the specimen stands for its image when there is no other.
_SYNONYMS = {
    "image": "image imagename imagefile imagefilename imagepath filename file filepath path img photo picture",
    "id": "id idwithpredictions specimenid specimenname specimen imageid sampleid sample individual ind",
    "landmark": "landmark landmarkname landmarkid landmarknumber landmarkno lm coordid point pointid keypoint bodypart",
    "label": "label name",
    "x": "x xcoord xcoordinate coordx xpos posx",
    "y": "y ycoord ycoordinate coordy ypos posy",
    "z": "z zcoord zcoordinate coordz zpos posz",
    "scale": "scale",
    "confidence": "confidence likelihood",
    "radius": "radius",
    "origin": "origin",
    "predicted_at": "predictedat",
    "mirrored": "mirrored",
    "reflected": "reflected",
    "as_displayed": "asdisplayed",
    "group": "group",
    "unit": "unit units",
    "width": "imagewidth imgwidth",
    "height": "imageheight imgheight",
}
_IMAGEJ_MEASUREMENTS = (
    "area mean stddev mode min max xm ym perim bx by width height major minor angle circ feret feretx ferety "
    "feretangle minferet intden rawintden median skew kurt ar round solidity length ch frame counter count index"
)
POINT_ROLES = ("confidence", "radius", "origin", "predicted_at")
_UNITS = {
    **dict.fromkeys(("px", "pixel", "pixels"), "px"),
    **dict.fromkeys(("um", "µm", "μm", "micron", "microns"), "um"),
    **dict.fromkeys(("inch", "inches"), "inch"),
    "mm": "mm",
    "cm": "cm",
}
_UNIT = re.compile(rf"(?:[ _.]|[ _]?[(\[])({'|'.join(_UNITS)})[)\].]?$", re.IGNORECASE)
_AXIS_LAST = re.compile(r"(?P<name>.+?)(?P<gap>[ _.-]?)(?P<axis>[xyz])", re.IGNORECASE | re.DOTALL)
_AXIS_FIRST = re.compile(r"(?P<axis>[xyz])(?P<gap>[ _.-]?)(?P<name>.+)", re.IGNORECASE | re.DOTALL)

Axes = dict[str, list[int]]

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


def plain(heading: str) -> str:
    """Reduce a heading to its letters and digits, without any unit."""
    return re.sub(r"[\W_]", "", _UNIT.sub("", heading).casefold())


def is_imagej_measurement(heading: str) -> bool:
    """Tell whether ImageJ writes a column of this heading."""
    return plain(heading) in _IMAGEJ_MEASUREMENTS.split()


def find_roles(headings: Sequence[str]) -> dict[str, list[int]]:
    """Give the columns that bear each role's best heading. More than one is an ambiguity."""
    columns = defaultdict(list)
    for index, heading in enumerate(headings):
        columns[plain(heading)].append(index)
    roles = {}
    for role, synonyms in _SYNONYMS.items():
        if best := next((synonym for synonym in synonyms.split() if synonym in columns), None):
            roles[role] = columns[best]
    return roles


def find_coordinate_columns(headings: Sequence[str]) -> dict[str, Axes]:
    """Group headings such as X1, Y1 or nose_x, nose_y by landmark. Empty unless some x has its y."""
    details = [re.fullmatch(rf"(.+)_(?:{'|'.join(POINT_ROLES)})", heading) for heading in headings]
    named = set(headings)
    headings = ["" if match and f"{match[1]}_x" in named else one for one, match in zip(headings, details, strict=True)]
    candidates = [_group(headings, pattern) for pattern in (_AXIS_LAST, _AXIS_FIRST)]
    best = max(candidates, key=_count_pairs)
    return best if _count_pairs(best) else {}


def find_details(headings: Sequence[str], names: Iterable[str]) -> dict[str, dict[str, int]]:
    """Find what else a wide table says of each landmark, under headings such as nose_origin or confidence1."""
    columns = {heading.casefold(): index for index, heading in enumerate(headings)}
    roles = {role: role for role in POINT_ROLES} | {"score": "confidence", "likelihood": "confidence"}
    return {
        name: {
            role: columns[heading]
            for word, role in roles.items()
            for heading in map(str.casefold, (f"{name}_{word}", f"{name}.{word}", f"{word}{name}"))
            if heading in columns
        }
        for name in names
    }


def unit_named(word: str) -> str | None:
    """Give the unit that a word spells, if any."""
    return _UNITS.get(word.strip("()[]").lower())


def unit_in(heading: str) -> str | None:
    """Give the unit of a heading such as "X1 (mm)"."""
    return unit_named(match[1]) if (match := _UNIT.search(heading)) else None


def _count_pairs(landmarks: dict[str, Axes]) -> int:
    return sum("x" in axes and "y" in axes for axes in landmarks.values())


def _group(headings: Sequence[str], pattern: re.Pattern[str]) -> dict[str, Axes]:
    landmarks: dict[str, Axes] = {}
    evident = set()
    for index, heading in enumerate(headings):
        if match := pattern.fullmatch(_UNIT.sub("", heading)):
            name = match["name"].strip()
            landmarks.setdefault(name, {}).setdefault(match["axis"].lower(), []).append(index)
            if match["gap"] or name[-1:].isdigit():
                evident.add(name)
    # Alone, "sex" and "year" are not coordinates, but "X7" is one that has lost its partner.
    return {name: axes for name, axes in landmarks.items() if name in evident or {"x", "y"} <= axes.keys()}


@dataclass(frozen=True)
class TableContext:
    """What is known while a table is read. `image` names the specimen of a table that names none."""

    source: str
    image: str
    numbers: NumberReader
    notes: list[str] = field(default_factory=list)
    units: set[str | None] = field(default_factory=set)

    def at(self, row: Row) -> str:
        """Say where a row is, for a message."""
        return f"{self.source}, line {row.line}"

    def point(self, row: Row, columns: Columns) -> Point:
        """Read a point from these columns of a row."""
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
        """Remember the units in the headings of these columns."""
        self.units.update(unit_in(header.cells[column]) for column in coordinates)

    @property
    def unit(self) -> str | None:
        """The length that the headings or the rows give the coordinates in."""
        if len(units := self.units - {None}) > 1:
            raise LandmarkFileError(f"{self.source}: mixes the units {' and '.join(sorted(map(str, units)))}.")
        return next(iter(units - {"px"}), None)


def without_padding(cells: list[str]) -> list[str]:
    """Drop the empty cells at the end of a row."""
    return cells[: max(index for index, cell in enumerate(cells) if cell) + 1]


def named_columns(header: Row, context: TableContext) -> dict[str, int]:
    """Give the column of each role, and refuse a heading that is there twice."""
    roles = find_roles(header.cells)
    for role, (first, *others) in roles.items():
        if others:
            advice = _REPEATED_AXIS if role == "x" else ""
            raise LandmarkFileError(
                f"{context.at(header)}: two columns have the heading {header.cells[first]}.{advice}"
            )
    return {role: indices[0] for role, indices in roles.items()}


def data_rows(rows: Iterator[Row], header: Row, last_needed: int, context: TableContext) -> Iterator[Row]:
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


def image_name(row: Row, column: int, context: TableContext) -> str:
    """Give the image that a row names, or raise."""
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
    """Give the number of a row's specimen, if it has one."""
    return None if column is None or not row.cells[column] else int(whole_number(row.cells[column]))


def whole_number(name: str) -> str:
    """Undo a spreadsheet's turning 7 into 7.0."""
    return match[1] if name.endswith("0") and (match := re.fullmatch(r"([0-9]+)[.,]0+", name)) else name


def without_namesakes(columns: dict[str, int], body: list[Row]) -> dict[str, int]:
    """Drop the columns that only share a heading with ours.

    A column called origin may say where specimens were caught, and one called unit where they are kept.
    """

    def is_ours(role: str, column: int) -> bool:
        cells = {row.cells[column].casefold() for row in body} - GAPS
        if role in _FLAG_ROLES:
            return cells <= _TRUTHS.keys()
        return not cells or any(cell in _ORIGINS if role == "origin" else unit_named(cell) for cell in cells)

    doubtful = ("origin", "unit", *_FLAG_ROLES)
    return {role: column for role, column in columns.items() if role not in doubtful or is_ours(role, column)}


def describe(entry: ParsedSpecimen, row: Row, columns: Columns, context: TableContext) -> None:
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
    """Give the columns that have no role, by heading."""
    taken = set(used)
    return {heading: column for column, heading in enumerate(header.cells) if heading and column not in taken}
