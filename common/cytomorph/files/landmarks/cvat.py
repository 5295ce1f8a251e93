"""CVAT's XML for images: skeletons or points with a label each, and polylines and polygons."""

from xml.etree.ElementTree import Element

from cytomorph.dataset import Origin
from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import Entry, Parsed, numbered, ungrouped
from cytomorph.files.landmarks.marks import Point
from cytomorph.files.landmarks.numbers import NumberReader

_CURVES = ("polyline", "polygon")
_ORIGINS = {"auto": Origin.PREDICTED, "semi-auto": Origin.CORRECTED}


def parse_cvat(root: Element, source: str) -> Parsed:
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
        for entry, owners in zip(numbered([Entry(where, name, **size) for _ in specimens]), specimens, strict=True):
            for owner in owners:
                for shape in owner.iterfind("points") if owner.tag == "skeleton" else [owner]:
                    origin, label = _ORIGINS.get(shape.get("source") or owner.get("source", "")), shape.get("label", "")
                    _add(entry, shape.tag, label, _points(shape, origin, numbers, where), named=named)
            entries.append(entry)
    return Parsed(entries, "down", named)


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


def _add(entry: Entry, kind: str, label: str, points: list[Point], *, named: bool) -> None:
    if kind in _CURVES:
        entry.add_curve(label, points, closed=kind == "polygon")
        return
    for point in points:
        entry.add(label.strip() if named else None, point)


def _points(shape: Element, origin: Origin | None, numbers: NumberReader, where: str) -> list[Point]:
    """A point that is "outside" is absent, while an "occluded" one was marked all the same."""
    points = []
    for pair in shape.get("points", "").split(";"):
        x, _, y = pair.partition(",")
        point = Point(numbers.read(x.strip(), where), numbers.read(y.strip(), where), origin)
        points.append(Point() if shape.get("outside") == "1" else point)
    return points
