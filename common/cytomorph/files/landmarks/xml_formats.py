"""The XML of dlib, imglab and ml-morph, CVAT's XML for images, and StereoMorph's shape files.

StereoMorph's only look like XML: their attributes have no quotes.
"""

import re
from xml.etree.ElementTree import Element

from cytomorph.dataset import Origin
from cytomorph.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import (
    ParsedFile,
    ParsedSpecimen,
    named_twice,
    numbered,
    three_dimensional,
    ungrouped,
)
from cytomorph.files.landmarks.marks import Point
from cytomorph.files.landmarks.text import NumberReader, numbered_lines

_CURVES = ("polyline", "polygon")
_ORIGINS = {"auto": Origin.PREDICTED, "semi-auto": Origin.CORRECTED}


def parse_dlib(root: Element, source: str) -> ParsedFile:
    """Parse dlib's XML, in which each box with parts is a specimen."""
    entries, numbers = [], NumberReader()
    for number, image in enumerate(root.iterfind("images/image"), start=1):
        where, name = f"{source}, image {number}", image.get("file", "").strip()
        size = {side: numbers.read_size(image.get(side, ""), where) for side in ("width", "height")}
        if not name:
            raise LandmarkFileError(f"{where}: has no file attribute.")
        boxes = [box for box in image.iterfind("box") if box.get("ignore") != "1" and box.find("part") is not None]
        specimens = numbered([ParsedSpecimen(where, name, **size) for _ in range(len(boxes) or 1)])
        for entry, box in zip(specimens, boxes, strict=False):
            for part in box.iterfind("part"):
                x, y = (numbers.read(part.get(axis, "").strip(), where) for axis in "xy")
                entry.add(part.get("name", "").strip(), Point(x, y))
        entries += specimens
    return ParsedFile(entries, "down")


def parse_cvat(root: Element, source: str) -> ParsedFile:
    """Parse CVAT's XML for images: skeletons or points with a label each, and polylines and polygons."""
    if root.find("track") is not None:
        raise LandmarkFileError(f'{source}: holds CVAT\'s tracks, which name no images. Export "CVAT for images".')
    images, numbers = root.findall("image"), NumberReader()
    # One shape may hold all of a specimen's points, in the order in which they were clicked.
    named = not any(";" in shape.get("points", "") for image in images for shape in image.iterfind("points"))
    entries = []
    for number, image in enumerate(images, start=1):
        where, name = f"{source}, image {number}", image.get("name", "").strip()
        if not name:
            raise LandmarkFileError(f"{where}: has no name attribute.")
        size = {side: numbers.read_size(image.get(side, ""), where) for side in ("width", "height")}
        specimens = _by_specimen(image, where, named=named)
        for entry, owners in zip(
            numbered([ParsedSpecimen(where, name, **size) for _ in specimens]), specimens, strict=True
        ):
            for owner in owners:
                for shape in owner.iterfind("points") if owner.tag == "skeleton" else [owner]:
                    origin, label = _ORIGINS.get(shape.get("source") or owner.get("source", "")), shape.get("label", "")
                    _add(entry, shape.tag, label, _points(shape, origin, numbers, where), named=named)
            entries.append(entry)
    return ParsedFile(entries, "down", named)


def _by_specimen(image: Element, where: str, *, named: bool) -> list[list[Element]]:
    """Each skeleton or unnamed set of points is a specimen. Other shapes belong to one by their group."""
    shapes = [shape for shape in image if shape.tag in ("skeleton", "points", *_CURVES)]
    whole = [shape for shape in shapes if shape.tag == "skeleton" or (shape.tag == "points" and not named)]
    groups: dict[object, list[Element]] = {}
    for shape in shapes:
        group = shape.get("group_id", "0")
        groups.setdefault(shape if group == "0" and shape in whole else group, []).append(shape)
    if len(groups.keys() - {"0"}) <= 1:
        return [shapes]
    if "0" in groups:
        raise ungrouped(where, groups["0"][0].get("label", ""))
    return list(groups.values())


def _add(entry: ParsedSpecimen, kind: str, label: str, points: list[Point], *, named: bool) -> None:
    if kind in _CURVES:
        entry.add_curve(label, points, closed=kind == "polygon")
        return
    for point in points:
        entry.add(label.strip() if named else None, point)


def _points(shape: Element, origin: Origin | None, numbers: NumberReader, where: str) -> list[Point]:
    """Read a shape. A point that is "outside" is absent, while an "occluded" one was marked all the same."""
    points = []
    for pair in shape.get("points", "").split(";"):
        x, _, y = pair.partition(",")
        point = Point(numbers.read(x.strip(), where), numbers.read(y.strip(), where), origin)
        points.append(Point() if shape.get("outside") == "1" else point)
    return points


def parse_stereomorph(text: str, source: str, image: str) -> ParsedFile:
    """Read the pixel block. The scaled block has the same points in other units, with y negated."""
    block = _element(text, "landmarks.pixel", source)
    if block is None and _element(text, "landmarks", source):
        raise three_dimensional(source)
    if block is None and "<landmarks.scaled" in text:
        raise LandmarkFileError(f"{source}: has scaled landmarks only, and no <landmarks.pixel> block.")
    numbers = NumberReader()
    entry = ParsedSpecimen(
        source, image, scale=numbers.read_size(_value(text, "scaling", source), f"{source}, <scaling>")
    )

    first_line, content = block or (1, "")
    for number, row in numbered_lines(content):
        where = f"{source}, line {first_line + number - 1}"
        cells = [cell.strip() for cell in row.split("\t" if "\t" in row else None)]
        if len(cells) == 4:
            raise three_dimensional(where)
        if len(cells) != 3:
            raise LandmarkFileError(f"{where}: expected a name, x and y, but found {row[:40]!r}.")
        entry.add(cells[0], Point(numbers.read(cells[1], where), numbers.read(cells[2], where)), where)
    for name, rows in re.findall(r"<([^<>/]+?) type=[^<>]*>([^<>]*)", _value(text, "curves.pixel", source)):
        where = f"{source}, curve {name}"
        pairs = [row.split() for _, row in numbered_lines(rows)]
        if any(len(pair) != 2 for pair in pairs):
            raise LandmarkFileError(f"{where}: each row must hold an x and a y.")
        if pairs:
            entry.add_curve(name, [Point(numbers.read(x, where), numbers.read(y, where)) for x, y in pairs])
    # StereoMorph pairs a file with the image of its own name, and does not update the tag when both are renamed.
    return named_twice(ParsedFile([entry], "down"), _value(text, "image.name", source))


def _element(text: str, tag: str, source: str) -> tuple[int, str] | None:
    """Give the line on which an element's content starts, and that content."""
    opening = re.search(rf"<{re.escape(tag)}(?:\s[^<>]*)?>", text)
    if opening is None:
        return None
    line = text.count("\n", 0, opening.end()) + 1
    content, closing, rest = text[opening.end() :].partition(f"</{tag}>")
    if not closing:
        raise LandmarkFileError(f"{source}, line {line}: <{tag}> is never closed. Is the file cut short?")
    if f"</{tag}>" in rest:
        raise LandmarkFileError(f"{source}: has more than one <{tag}>. Keep one file for each image.")
    return line, content


def _value(text: str, tag: str, source: str) -> str:
    return (_element(text, tag, source) or (0, ""))[1].strip()
