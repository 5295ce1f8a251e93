"""StereoMorph's shape files. They look like XML but are not, as their attributes have no quotes."""

import re

from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import Entry, Parsed, named_twice, three_dimensional
from cytomorph.files.landmarks.marks import Point
from cytomorph.files.landmarks.numbers import NumberReader
from cytomorph.files.landmarks.text import numbered_lines


def parse_stereomorph(text: str, source: str, image: str) -> Parsed:
    """Read the pixel block. The scaled block has the same points in other units, with y negated."""
    block = _element(text, "landmarks.pixel", source)
    if block is None and _element(text, "landmarks", source):
        raise three_dimensional(source)
    if block is None and "<landmarks.scaled" in text:
        raise LandmarkFileError(f"{source}: has scaled landmarks only, and no <landmarks.pixel> block.")
    numbers = NumberReader()
    entry = Entry(source, image, scale=numbers.read_size(_value(text, "scaling", source), f"{source}, <scaling>"))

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
    return named_twice(Parsed([entry], "down"), _value(text, "image.name", source))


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
