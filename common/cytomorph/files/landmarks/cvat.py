"""CVAT's XML for images: skeletons, or points with a label each."""

from xml.etree.ElementTree import Element

from cytomorph.dataset import Origin
from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import Entry, Parsed, several_animals
from cytomorph.files.landmarks.marks import Point
from cytomorph.files.landmarks.numbers import NumberReader

_ORIGINS = {"auto": Origin.PREDICTED, "semi-auto": Origin.CORRECTED}


def parse_cvat(root: Element, source: str) -> Parsed:
    if root.find("track") is not None:
        raise LandmarkFileError(f'{source}: holds CVAT\'s tracks, which name no images. Export "CVAT for images".')
    images, numbers = root.findall("image"), NumberReader()
    # One shape may hold all of a specimen's points, in the order in which they were clicked.
    named = not any(";" in shape.get("points", "") for image in images for shape in image.iterfind("points"))
    entries = []
    for number, image in enumerate(images, start=1):
        entry = Entry(f"{source}, image {number}", image.get("name", "").strip())
        if not entry.image:
            raise LandmarkFileError(f"{entry.where}: has no name attribute.")
        entry.fields |= {side: numbers.read_size(image.get(side, ""), entry.where) for side in ("width", "height")}
        skeletons, loose = image.findall("skeleton"), image.findall("points")
        groups = {shape.get("group_id", "0") for shape in loose} - {"0"}
        if (count := max(len(skeletons), len(groups), 0 if named else len(loose))) > 1:
            raise several_animals(entry.where, f"{count} on {entry.image}")
        shapes = [(shape, skeleton) for skeleton in skeletons for shape in skeleton.iterfind("points")]
        for shape, owner in (*shapes, *zip(loose, loose, strict=True)):
            origin = _ORIGINS.get(shape.get("source") or owner.get("source", ""))
            for point in _points(shape, origin, numbers, entry.where):
                entry.add(shape.get("label", "").strip() if named else None, point)
        entries.append(entry)
    return Parsed(entries, "down", named)


def _points(shape: Element, origin: Origin | None, numbers: NumberReader, where: str) -> list[Point]:
    """A point that is "outside" is absent, while an "occluded" one was marked all the same."""
    points = []
    for pair in shape.get("points", "").split(";"):
        x, _, y = pair.partition(",")
        point = Point(numbers.read(x.strip(), where), numbers.read(y.strip(), where), origin)
        points.append(Point() if shape.get("outside") == "1" else point)
    return points
