"""labelme's JSON, one file for each image."""

import math

from pydantic import Field

from cytomorph.files.landmarks.entries import Entry, Parsed, named_twice, numbered, ungrouped
from cytomorph.files.landmarks.json_files import Coordinate, Schema, Size, validated
from cytomorph.files.landmarks.marks import Point


class _Shape(Schema):
    label: str
    points: list[tuple[Coordinate, Coordinate]]
    shape_type: str | None = None
    group_id: str | None = None
    score: Coordinate = math.nan


class _File(Schema):
    shapes: list[_Shape]
    image: str = Field(default="", alias="imagePath")
    width: Size = Field(default=None, alias="imageWidth")
    height: Size = Field(default=None, alias="imageHeight")


def parse_labelme(content: object, source: str, image: str) -> Parsed:
    file = validated(_File, content, source, "labelme's JSON")
    shapes = [shape for shape in file.shapes if len(shape.points) == 1 or shape.shape_type in ("linestrip", "polygon")]
    groups = list(dict.fromkeys(shape.group_id for shape in shapes))
    # Some people give each landmark a group of its own.
    has_several = len({*groups} - {None}) > 1 and len({shape.label for shape in shapes}) < len(shapes)
    if has_several and None in groups:
        raise ungrouped(source, next(shape.label for shape in shapes if shape.group_id is None))
    entries = [Entry(source, image, width=file.width, height=file.height) for _ in (groups if has_several else [None])]
    for shape in shapes:
        entry = entries[groups.index(shape.group_id) if has_several else 0]
        points = [Point(x, y, confidence=shape.score) for x, y in shape.points]
        if len(points) == 1:
            entry.add(shape.label.strip(), points[0])
        else:
            entry.add_curve(shape.label, points, closed=shape.shape_type == "polygon")
    notes = ["Set aside the shapes that are not points, line strips or polygons."] * (len(shapes) < len(file.shapes))
    return named_twice(Parsed(numbered(entries), "down", notes=notes), file.image)
