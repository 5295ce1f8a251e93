"""ImageJ's labels, which join an image's title, a selection's name and a stack's slice with colons."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

# The ROI Manager names a selection by its slice and position.
_AUTOMATIC_NAME = re.compile(r"[0-9]{4,}(?:-[0-9]{4,}){1,2}(?:-[0-9]+)?|0[0-9]{3,}")
_SINGLE_PICTURE = re.compile(r".*\.(?:jpe?g|png|bmp)", re.IGNORECASE | re.DOTALL)
_COLON = re.compile(r":(?![\\/])")


class Label(NamedTuple):
    image: str
    landmark: str


def split_labels(labels: Sequence[str], slices: Sequence[str]) -> list[Label]:
    """Give each row's image, and its landmark or "". `slices` holds the rows' positions in their stacks, or ""."""
    titles = [_COLON.split(label)[0] for label in labels]
    parts = [[part for part in _COLON.split(label)[1:] if not _AUTOMATIC_NAME.fullmatch(part)] for label in labels]
    rows_of = defaultdict(list)
    for row, title in enumerate(titles):
        rows_of[title].append(row)
    stacks = {
        title
        for title, rows in rows_of.items()
        if _is_stack(title, [parts[row] for row in rows], {slices[row] for row in rows}, len(rows_of))
    }
    split = []
    for title, own, position in zip(titles, parts, slices, strict=True):
        if title not in stacks:
            split.append(Label(title, ":".join(own)))
            continue
        *selection, name = own or [position]
        # A slice without a label is only a number, which must not be taken for an image's name.
        image = f"{title}:{name}" if name in ("", position) else f"{title}/{name}" if len(stacks) > 1 else name
        split.append(Label(image, ":".join(selection)))
    return _with_points_numbered(split)


def _is_stack(title: str, parts: list[list[str]], slices: set[str], n_titles: int) -> bool:
    if len(slices) > 1 or any(len(own) > 1 for own in parts):
        return True
    counts = Counter(own[0] for own in parts if own)
    # A landmark is on an image once, so a name that comes again is a slice's, or that of a selection of several points.
    is_repeated = bool(counts) and min(counts.values()) > 1
    return is_repeated and not _SINGLE_PICTURE.fullmatch(title) and (len(counts) > 1 or n_titles == 1)


def _with_points_numbered(labels: list[Label]) -> list[Label]:
    """Number the points of a selection that has several on every image. One that holds them all is no landmark."""
    sizes, seen = Counter(labels), Counter[Label]()
    if max(Counter(label.image for label in sizes).values()) == 1 < max(sizes.values()):
        return [Label(label.image, "") for label in labels]
    single = {label.landmark for label, size in sizes.items() if size == 1}
    numbered = []
    for label in labels:
        seen[label] += 1
        is_whole = not label.landmark or label.landmark in single
        numbered.append(label if is_whole else Label(label.image, f"{label.landmark} {seen[label]}"))
    return numbered
