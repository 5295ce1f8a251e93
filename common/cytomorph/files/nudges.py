"""Nudge files: CSV, or 3D Slicer's markups.

The CSV has the columns stroke, surface, x, y and z, in millimetres in LPS. In markups, `.mrk.json` or `.fcsv`, a curve
is one stroke, and so is each point of a list.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from io import StringIO
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from cytomorph.errors import FileError
from cytomorph.files.disk import MEGABYTE, read_file
from cytomorph.files.landmarks.slicer import PositionStatus
from cytomorph.files.landmarks.text import as_text, decode_text, headed_rows
from cytomorph.files.volumes.scan import millimetres
from cytomorph.knee.labels import NAMES, structure_named
from cytomorph.knee.nudges import Nudge, NudgeError

COLUMNS = ("stroke", "surface", "x", "y", "z")
_MAX_BYTES = 10 * MEGABYTE
_SURFACES = {spelling: value for value, name in NAMES.items() for spelling in (str(value), name)}

_SUFFIX = re.compile(r"(\.mrk)?\.json$|\.fcsv$", re.IGNORECASE)
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_FCSV_FLAGS = ("vis", "sel", "lock")
_FCSV_SYSTEMS = {"0": "RAS", "1": "LPS"}
# Since version 5, a point's status follows the named columns.
_FCSV_STATUS_COLUMN, _FCSV_DEFINED = 14, "2"


def read_nudges(path: Path, surface: int | None = None) -> list[Nudge]:
    """Read strokes in the order in which they start. `surface` is for Slicer's markups that name none."""
    text = decode_text(read_file(path, _MAX_BYTES))
    try:
        return _parse_markups(text, path, surface) if _is_markups(text, path) else _parse_table(path)
    except NudgeError as error:
        raise FileError(f"{path}: {error}") from error


def _parse_table(path: Path) -> list[Nudge]:
    """Parse a table. The rows of one stroke are its points, in order."""
    names, rows = headed_rows(path, COLUMNS)
    if any(names.count(column) != 1 for column in COLUMNS):
        raise FileError(f"{path}: a line of headings must name each of the columns {', '.join(COLUMNS)} once.")
    strokes: dict[str, tuple[int, list[list[float]]]] = {}
    for line, cells in rows:
        try:
            stroke, surface, point = _parsed(names, cells)
            if strokes.setdefault(stroke, (surface, []))[0] != surface:
                raise ValueError(f"stroke {stroke!r} is for two surfaces. Give each its own stroke")
        except ValueError as error:
            raise FileError(f"{path}, line {line}: {error}.") from error
        strokes[stroke][1].append(point)
    return [Nudge(stroke, surface, np.array(points)) for stroke, (surface, points) in strokes.items()]


def _parsed(names: list[str], cells: list[str]) -> tuple[str, int, list[float]]:
    if len(cells) != len(names):
        raise ValueError(f"has {len(cells)} cells, but the line of headings has {len(names)}")
    stroke, surface, *numbers = (cells[names.index(column)] for column in COLUMNS)
    value = _SURFACES.get(surface.casefold().replace("-", " ").replace("_", " "))
    if not stroke:
        raise ValueError("the stroke has no name")
    if value is None:
        raise ValueError(f"the surface {surface!r} is not one of {', '.join(NAMES.values())}, or 1 to 6")
    try:
        return stroke, value, [float(number.replace(",", ".").replace("\u2212", "-")) for number in numbers]
    except ValueError:
        raise ValueError(f"x, y and z must be numbers, not {', '.join(map(repr, numbers))}") from None


def nudges_to_bytes(nudges: Sequence[Nudge]) -> bytes:
    """Write strokes as CSV."""
    text = StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    for nudge in nudges:
        writer.writerows([as_text(nudge.stroke), NAMES[nudge.surface], *point] for point in nudge.points.tolist())
    return text.getvalue().encode()


class _SlicerRecord(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class _MarkupPoint(_SlicerRecord):
    label: str = ""
    description: str = ""
    position: tuple[float, float, float] | Literal[""] = ""
    position_status: PositionStatus = "defined"


class _Markup(_SlicerRecord):
    type: Literal["Fiducial", "Line", "Curve", "ClosedCurve"]
    name: str = ""
    coordinate_system: Literal["LPS", "RAS"] = "LPS"
    # A unit's name, or its code, scheme and name.
    coordinate_units: str | tuple[str, str, str] = "mm"
    control_points: list[_MarkupPoint] = []


class _MarkupsFile(_SlicerRecord):
    markups: list[_Markup]


def _is_markups(text: str, path: Path) -> bool:
    return bool(_SUFFIX.search(path.name)) or text.lstrip().startswith(("{", "# Markups fiducial"))


def _parse_markups(text: str, path: Path, surface: int | None) -> list[Nudge]:
    try:
        found = _MarkupsFile.model_validate_json(text).markups if text.lstrip().startswith("{") else [_point_list(text)]
    except ValidationError as error:
        problem = error.errors()[0]
        where = " ".join(str(part) for part in problem["loc"][:5])
        raise NudgeError(f"is not a file of Slicer's points, lines or curves ({where}: {problem['msg']}).") from error
    nudges, uses = [], Counter[str]()
    for markup in found:
        for name, value, points in _strokes(markup, _SUFFIX.sub("", path.name), surface):
            uses[name] += 1
            nudges.append(Nudge(name if uses[name] == 1 else f"{name} ({uses[name]})", value, np.array(points)))
    if not nudges:
        raise NudgeError("holds no points that have been placed.")
    return nudges


def _point_list(text: str) -> _Markup:
    stated = {key.casefold(): value.strip() for key, value in re.findall(r"(?m)^#\s*(\w+)\s*=(.*)$", text)}
    columns = [name.strip() for name in stated.get("columns", _FCSV_COLUMNS).casefold().split(",")]
    # Files from before the coordinate system was stated are in RAS.
    system = stated.get("coordinatesystem", "RAS").upper()
    try:
        rows = list(csv.reader(line for line in text.splitlines() if line.strip(", ") and not line.startswith("#")))
    except csv.Error as error:
        raise NudgeError(f"cannot be read as a table: {error}.") from error
    if len(rows) == 0 or not {"x", "y", "z"} <= set(columns) or min(map(len, rows)) < min(len(columns), 13):
        raise NudgeError("does not have the comma-separated columns of a .fcsv file. Save it from Slicer again.")
    points = []
    for row in rows:
        cells = dict(zip(columns, row, strict=False))
        status = "".join(row[_FCSV_STATUS_COLUMN : _FCSV_STATUS_COLUMN + 1]).strip() or _FCSV_DEFINED
        if status not in ("0", "1", "2", "3") or any(
            cells.get(key, "0").strip() not in ("0", "1") for key in _FCSV_FLAGS
        ):
            raise NudgeError(f"the cells of point {row[0]!r} do not fit the columns. Save it from Slicer again.")
        if status == _FCSV_DEFINED:
            position = [cells.get(axis) for axis in "xyz"]
            points.append({"label": cells.get("label", ""), "description": cells.get("desc", ""), "position": position})
    return _Markup.model_validate(
        {"type": "Fiducial", "coordinate_system": _FCSV_SYSTEMS.get(system, system), "control_points": points}
    )


def _strokes(markup: _Markup, file_name: str, surface: int | None) -> Iterator[tuple[str, int, list[list[float]]]]:
    unit = markup.coordinate_units if isinstance(markup.coordinate_units, str) else markup.coordinate_units[0]
    if not millimetres(unit):
        raise NudgeError(f"its points are in {unit!r}. Save them in millimetres.")
    to_lps = millimetres(unit) * np.array([-1, -1, 1] if markup.coordinate_system == "RAS" else [1, 1, 1])
    placed = [point for point in markup.control_points if point.position and point.position_status == "defined"]
    name = markup.name or file_name
    if markup.type == "Fiducial":
        strokes = [(point.label.strip() or name, [point]) for point in placed]
    else:
        strokes = [(name, placed + placed[:1] * (markup.type == "ClosedCurve"))] if placed else []
    for stroke, points in strokes:
        own = [text for point in points for text in (point.description, point.label)]
        value = _surface_in(own, stroke) or _surface_in([markup.name], stroke) or surface
        if not (value := value or _surface_in([file_name], stroke)):
            raise NudgeError(
                f"nothing says which surface {stroke!r} is for. Name the markup after one of "
                f"{', '.join(NAMES.values())}, or give --surface."
            )
        yield stroke, value, [(to_lps * point.position).tolist() for point in points]


def _surface_in(texts: Sequence[str], stroke: str) -> int | None:
    found = {value for text in texts if (value := structure_named(text)) in NAMES}
    if len(found) > 1:
        raise NudgeError(f"stroke {stroke!r} is for two surfaces. Give each its own stroke.")
    return found.pop() if found else None
