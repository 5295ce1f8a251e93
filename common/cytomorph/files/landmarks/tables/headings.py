"""What the column headings of a table mean."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

# Best first. A column that only identifies the specimen stands for its image when there is no other.
_SYNONYMS = {
    "image": "image imagename imagefile imagefilename imagepath filename file filepath path img photo picture",
    "id": "id idwithpredictions specimenid specimenname specimen imageid sampleid sample individual ind",
    "landmark": "landmark landmarkname landmarkid landmarknumber landmarkno lm coordid point pointid keypoint bodypart",
    "label": "label name",
    "x": "x xcoord xcoordinate coordx xpos posx",
    "y": "y ycoord ycoordinate coordy ypos posy",
    "z": "z zcoord zcoordinate coordz zpos posz",
    "scale": "scale",
    "confidence": "confidence likelihood",
    "radius": "radius",
    "origin": "origin",
    "predicted_at": "predictedat",
    "mirrored": "mirrored",
    "reflected": "reflected",
    "as_displayed": "asdisplayed",
    "group": "group",
    "unit": "unit units",
    "width": "imagewidth imgwidth",
    "height": "imageheight imgheight",
}
_IMAGEJ_MEASUREMENTS = (
    "area mean stddev mode min max xm ym perim bx by width height major minor angle circ feret feretx ferety "
    "feretangle minferet intden rawintden median skew kurt ar round solidity length ch frame counter count index"
)
POINT_ROLES = ("confidence", "radius", "origin", "predicted_at")
_UNITS = {
    **dict.fromkeys(("px", "pixel", "pixels"), "px"),
    **dict.fromkeys(("um", "µm", "μm", "micron", "microns"), "um"),
    **dict.fromkeys(("inch", "inches"), "inch"),
    "mm": "mm",
    "cm": "cm",
}
_UNIT = re.compile(rf"(?:[ _.]|[ _]?[(\[])({'|'.join(_UNITS)})[)\].]?$", re.IGNORECASE)
_AXIS_LAST = re.compile(r"(?P<name>.+?)(?P<gap>[ _.-]?)(?P<axis>[xyz])", re.IGNORECASE | re.DOTALL)
_AXIS_FIRST = re.compile(r"(?P<axis>[xyz])(?P<gap>[ _.-]?)(?P<name>.+)", re.IGNORECASE | re.DOTALL)

Axes = dict[str, list[int]]


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", _UNIT.sub("", heading).casefold())


def is_imagej_measurement(heading: str) -> bool:
    return plain(heading) in _IMAGEJ_MEASUREMENTS.split()


def find_roles(headings: Sequence[str]) -> dict[str, list[int]]:
    """Give the columns that bear each role's best heading. More than one is an ambiguity."""
    columns = defaultdict(list)
    for index, heading in enumerate(headings):
        columns[plain(heading)].append(index)
    roles = {}
    for role, synonyms in _SYNONYMS.items():
        if best := next((synonym for synonym in synonyms.split() if synonym in columns), None):
            roles[role] = columns[best]
    return roles


def find_coordinate_columns(headings: Sequence[str]) -> dict[str, Axes]:
    """Group headings such as X1, Y1 or nose_x, nose_y by landmark. Empty unless some x has its y."""
    details = [re.fullmatch(rf"(.+)_(?:{'|'.join(POINT_ROLES)})", heading) for heading in headings]
    named = set(headings)
    headings = ["" if match and f"{match[1]}_x" in named else one for one, match in zip(headings, details, strict=True)]
    candidates = [_group(headings, pattern) for pattern in (_AXIS_LAST, _AXIS_FIRST)]
    best = max(candidates, key=_count_pairs)
    return best if _count_pairs(best) else {}


def find_details(headings: Sequence[str], names: Iterable[str]) -> dict[str, dict[str, int]]:
    """Find what else a wide table says of each landmark, under headings such as nose_origin or confidence1."""
    columns = {heading.casefold(): index for index, heading in enumerate(headings)}
    roles = {role: role for role in POINT_ROLES} | {"score": "confidence", "likelihood": "confidence"}
    return {
        name: {
            role: columns[heading]
            for word, role in roles.items()
            for heading in map(str.casefold, (f"{name}_{word}", f"{name}.{word}", f"{word}{name}"))
            if heading in columns
        }
        for name in names
    }


def unit_named(word: str) -> str | None:
    return _UNITS.get(word.strip("()[]").lower())


def unit_in(heading: str) -> str | None:
    """Give the unit of a heading such as "X1 (mm)"."""
    return unit_named(match[1]) if (match := _UNIT.search(heading)) else None


def _count_pairs(landmarks: dict[str, Axes]) -> int:
    return sum("x" in axes and "y" in axes for axes in landmarks.values())


def _group(headings: Sequence[str], pattern: re.Pattern[str]) -> dict[str, Axes]:
    landmarks: dict[str, Axes] = {}
    evident = set()
    for index, heading in enumerate(headings):
        if match := pattern.fullmatch(_UNIT.sub("", heading)):
            name = match["name"].strip()
            landmarks.setdefault(name, {}).setdefault(match["axis"].lower(), []).append(index)
            if match["gap"] or name[-1:].isdigit():
                evident.add(name)
    # Alone, "sex" and "year" are not coordinates, but "X7" is one that has lost its partner.
    return {name: axes for name, axes in landmarks.items() if name in evident or {"x", "y"} <= axes.keys()}
