"""labelme's JSON, one file for each image."""

import math

from pydantic import Field

from cytomorph.files.landmarks.entries import Entry, Parsed, named_twice, several_animals
from cytomorph.files.landmarks.json_files import Coordinate, Schema, Size, validated
from cytomorph.files.landmarks.marks import Point


class _Shape(Schema):
    label: str
    points: list[tuple[Coordinate, Coordinate]]
    group_id: str | None = None
    score: Coordinate = math.nan


class _File(Schema):
    shapes: list[_Shape]
    image: str = Field(default="", alias="imagePath")
    width: Size = Field(default=None, alias="imageWidth")
    height: Size = Field(default=None, alias="imageHeight")


def parse_labelme(content: object, source: str, image: str) -> Parsed:
    file = validated(_File, content, source, "labelme's JSON")
    entry = Entry(source, image, width=file.width, height=file.height)
    points = [shape for shape in file.shapes if len(shape.points) == 1]
    groups = {shape.group_id for shape in points} - {None}
    # Some people give each landmark a group of its own.
    if 1 < len(groups) < len(points):
        raise several_animals(source, f"{len(groups)} groups")
    for shape in points:
        entry.add(shape.label.strip(), Point(*shape.points[0], confidence=shape.score))
    notes = ["Set aside the shapes that are not points."] if len(points) < len(file.shapes) else []
    return named_twice(Parsed([entry], "down", notes=notes), file.image)
