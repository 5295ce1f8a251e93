"""3D Slicer's markups, where they lie flat on a picture. They are in millimetres, with y down in LPS."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from cytomorph.errors import LandmarkFileError
from cytomorph.files.images.header import square_size
from cytomorph.files.landmarks.entries import ParsedFile, ParsedSpecimen, three_dimensional
from cytomorph.files.landmarks.json_formats import Coordinate, Schema, validated
from cytomorph.files.landmarks.marks import Point
from cytomorph.files.landmarks.text import NumberReader, numbered_lines

_SIGNS = {"LPS": 1, "1": 1, "RAS": -1, "0": -1}
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label"
_FLATNESS = 0.01
# Any other word is refused, since it would silently cost a point.
PositionStatus = Literal["defined", "undefined", "preview", "missing"]


class _ControlPoint(Schema):
    label: str = ""
    position: tuple[Coordinate, Coordinate, Coordinate] | str = ""
    status: PositionStatus = Field(default="defined", alias="positionStatus")


class _FlatMarkup(Schema):
    type: str = "Fiducial"
    name: str = ""
    system: str = Field(default="LPS", alias="coordinateSystem")
    unit: str | list[str] = Field(default="mm", alias="coordinateUnits")
    points: list[_ControlPoint] = Field(default=[], alias="controlPoints")


class _FlatMarkupsFile(Schema):
    markups: list[_FlatMarkup]


class _LabelledPoint(NamedTuple):
    label: str
    position: Sequence[float] | None


def parse_markups(content: object, source: str, image: str) -> ParsedFile:
    """Parse a `.mrk.json` file with one point list and any curves."""
    markups = validated(_FlatMarkupsFile, content, source, "3D Slicer's JSON").markups
    lists = [one for one in markups if one.type == "Fiducial"]
    curves = [one for one in markups if one.type in ("Curve", "ClosedCurve")]
    if len(lists) > 1 or not (lists or curves):
        raise LandmarkFileError(f"{source}: has {len(lists)} point lists, and must have one.")
    parsed = _flat_markup(lists[0] if lists else _FlatMarkup(), source, image)
    for curve in curves:
        unlabelled = curve.model_copy(update={"points": [one.model_copy(update={"label": ""}) for one in curve.points]})
        (traced,) = _flat_markup(unlabelled, source, image).entries
        parsed.entries[0].add_curve(curve.name, list(traced.points.values()), closed=curve.type == "ClosedCurve")
    return parsed


def _flat_markup(markup: _FlatMarkup, source: str, image: str) -> ParsedFile:
    if markup.unit[:1] != ["mm"] and markup.unit != "mm":
        raise LandmarkFileError(f"{source}: its unit is {markup.unit}, and only 3D Slicer's usual mm can be read.")
    marks = [
        _LabelledPoint(one.label, None if isinstance(one.position, str) or one.status != "defined" else one.position)
        for one in markup.points
    ]
    return _flat(marks, markup.system, source, image)


def parse_fcsv(text: str, source: str, image: str) -> ParsedFile:
    """Parse a `.fcsv` point list."""
    header = dict(re.findall(r"^# *(\w+) *= *(.*?) *$", text, re.MULTILINE))
    columns, numbers, marks = header.get("columns", _FCSV_COLUMNS).split(","), NumberReader(), []
    for line, content in numbered_lines(text):
        if not content.startswith("#"):
            cells = next(csv.reader([content[: csv.field_size_limit()]]))
            named = dict(zip(columns, cells, strict=False))
            position = [numbers.read(named.get(axis, "").strip(), f"{source}, line {line}") for axis in "xyz"]
            # Later versions append a status that has no heading, where 2 stands for a point that has been placed.
            is_placed = cells[14:15] in ([], [""], ["2"])
            marks.append(_LabelledPoint(named.get("label", ""), position if is_placed else None))
    return _flat(marks, header.get("CoordinateSystem", "RAS"), source, image)


def slicer_spacing(image: Path) -> float | None:
    """Slicer opens images with ITK, which believes any resolution, 72 dpi included, and otherwise takes 1 mm."""
    import SimpleITK as sitk  # noqa: N813

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(image))
    try:
        reader.ReadImageInformation()
    except RuntimeError:
        return None
    return None if any(reader.GetOrigin()) else square_size(*reader.GetSpacing()[:2])


def _flat(marks: list[_LabelledPoint], system: str, source: str, image: str) -> ParsedFile:
    if (sign := _SIGNS.get(system.upper())) is None:
        raise LandmarkFileError(f"{source}: its coordinate system is {system[:20]}, and must be LPS or RAS.")
    if any(abs(mark.position[2]) > _FLATNESS for mark in marks if mark.position):
        raise three_dimensional(source)
    # Slicer labels points after their list, which is often named after the specimen: fish1-1, fish1-2 and so on.
    counted = [re.fullmatch(r"(.+)-[0-9]+", mark.label) for mark in marks]
    prefixes = {match and match[1] for match in counted}
    named = any(mark.label for mark in marks) and (None in prefixes or len(prefixes) > 1)
    entry = ParsedSpecimen(source, image.removesuffix(".mrk"))
    for label, position in marks:
        entry.add(
            label.strip() if named else None, Point(sign * position[0], sign * position[1]) if position else Point()
        )
    return ParsedFile([entry], "down", named, unit="slicer")
