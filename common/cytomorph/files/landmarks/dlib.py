"""dlib's XML, as imglab and ml-morph write it."""

from xml.etree.ElementTree import Element

from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import Entry, Parsed, numbered
from cytomorph.files.landmarks.marks import Point
from cytomorph.files.landmarks.numbers import NumberReader


def parse_dlib(root: Element, source: str) -> Parsed:
    entries, numbers = [], NumberReader()
    for number, image in enumerate(root.iterfind("images/image"), start=1):
        where, name = f"{source}, image {number}", image.get("file", "").strip()
        size = {side: numbers.read_size(image.get(side, ""), where) for side in ("width", "height")}
        if not name:
            raise LandmarkFileError(f"{where}: has no file attribute.")
        boxes = [box for box in image.iterfind("box") if box.get("ignore") != "1" and box.find("part") is not None]
        specimens = numbered([Entry(where, name, **size) for _ in range(len(boxes) or 1)])
        for entry, box in zip(specimens, boxes, strict=False):
            for part in box.iterfind("part"):
                x, y = (numbers.read(part.get(axis, "").strip(), where) for axis in "xy")
                entry.add(part.get("name", "").strip(), Point(x, y))
        entries += specimens
    return Parsed(entries, "down")
