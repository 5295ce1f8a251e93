"""dlib's XML, as imglab and ml-morph write it."""

from xml.etree.ElementTree import Element

from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import Entry, Parsed, several_animals
from cytomorph.files.landmarks.marks import Point
from cytomorph.files.landmarks.numbers import NumberReader


def parse_dlib(root: Element, source: str) -> Parsed:
    entries, numbers = [], NumberReader()
    for number, image in enumerate(root.iterfind("images/image"), start=1):
        entry = Entry(f"{source}, image {number}", image.get("file", "").strip())
        entry.fields |= {side: numbers.read_size(image.get(side, ""), entry.where) for side in ("width", "height")}
        if not entry.image:
            raise LandmarkFileError(f"{entry.where}: has no file attribute.")
        boxes = [box for box in image.iterfind("box") if box.get("ignore") != "1" and box.find("part") is not None]
        if len(boxes) > 1:
            raise several_animals(entry.where, f"{len(boxes)} boxes on {entry.image}")
        for part in boxes[0].iterfind("part") if boxes else ():
            x, y = (numbers.read(part.get(axis, "").strip(), entry.where) for axis in "xy")
            entry.add(part.get("name", "").strip(), Point(x, y))
        entries.append(entry)
    return Parsed(entries, "down")
