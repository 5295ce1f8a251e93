"""Which image each specimen of a landmark file belongs to."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from urllib.parse import unquote

from cytomorph.errors import LandmarkFileError
from cytomorph.files.landmarks.table import LandmarkTable
from cytomorph.files.names import FRAME, some_of, without_image_suffix

# Coordinate files are often called "wing1_landmarks.txt" or "Results of wing1.csv".
_WORDS = "landmarks?|(?:key)?points|coord(?:inate)?s|results|lm|xy|shapes|markups|labels|annotations?"
_DECORATION = re.compile(rf"^(?:{_WORDS})[ _-](?:of[ _-])?|[ _.-](?:{_WORDS})(?:[ _.-].*)?$")
# Label Studio puts a random prefix on uploads (but eight digits may be a date), Roboflow
# appends a hash, and ImageJ describes a converted copy.
_ADDITION = re.compile(
    r"^(?![0-9]{8})[0-9a-f]{8}-(?=.)|[_.](?:jpe?g|png|bmp|tiff?)\.rf\.[0-9a-z]+$| \((?:rgb|red|green|blue)\)$"
)
_NUMBERED = re.compile(r"(?:.*(?:frame|img|image)[ _-]?)?0*([0-9]{1,9})")

Parts = tuple[str, ...]


def match_images(table: LandmarkTable, images: Sequence[str], root: str) -> list[int | None]:
    """Give the index in `images` for each specimen, or None. Raise if a specimen could belong to several.

    `images` are paths below a folder whose name is `root`. The file name decides, in any letter case; folders decide
    between files of one name; and the suffix is disregarded only when nothing matches with it.
    """
    names = [specimen.image for specimen in table.specimens]
    matches = _match(names, images, root, table.source)
    if table.aliases and all(match is None for match in matches):
        return _match([table.aliases.get(name, name) for name in names], images, root, table.source)
    counts_from_0 = all(name.removeprefix(FRAME).isdecimal() for name in names) and {"0", f"{FRAME}0"} & {*names}
    if counts_from_0 and matches[names.index(min(counts_from_0))] is None and any(m is not None for m in matches):
        raise LandmarkFileError(
            f"{table.source}: numbers its specimens from 0, but no image has that number, so each could be paired "
            "with its neighbour's image. Name the images in the file, or number them from 0."
        )
    return matches


class _Index:
    """Finds images by their file name, by ever looser spellings."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact, self._stems, self._loose, self._bare, self._frames = (
            defaultdict[str, list[int]](list) for _ in range(5)
        )
        for index, name in enumerate(names):
            stem = without_image_suffix(name)
            self._exact[name].append(index)
            self._stems[stem].append(index)
            self._loose[_loose(stem)].append(index)
            self._bare[_loose(_undecorated(stem))].append(index)
            if number := _NUMBERED.fullmatch(stem):
                self._frames[FRAME + number[1]].append(index)

    def find(self, name: str) -> list[int]:
        stem = without_image_suffix(name)
        # Either name may have additions, but two with different additions are two images.
        return (
            self._exact.get(name)
            or self._stems.get(stem)
            or self._stems.get(without_image_suffix(_DECORATION.sub("", stem)))
            or self._loose.get(_loose(_undecorated(unquote(stem).casefold())))
            or self._bare.get(_loose(stem))
            or self._frames.get(stem, [])
        )


def _undecorated(stem: str) -> str:
    return without_image_suffix(_ADDITION.sub("", stem))


def _loose(stem: str) -> str:
    """Programs turn spaces and delimiters into underscores, and drop brackets."""
    return re.sub(r"[ ,;\t]", "_", re.sub(r"[()\[\]'\"]", "", stem))


def _match(names: Sequence[str], images: Sequence[str], root: str, source: str) -> list[int | None]:
    paths, wanted = [_parts(f"{root}/{image}") for image in images], [_parts(name) for name in names]
    by_name = _Index([path[-1] for path in paths])
    shared_folders = {path[-2] for path in paths if len(path) > 1} & {path[-2] for path in wanted if len(path) > 1}

    matches: list[int | None] = []
    for name, path in zip(names, wanted, strict=True):
        named = by_name.find(path[-1])
        depths = {i: _common_folders(path, paths[i]) for i in named if not _elsewhere(path, paths[i], shared_folders)}
        deepest = max(depths.values(), default=0)
        best = [index for index, depth in depths.items() if depth == deepest]
        # Our own files name an image by its exact path.
        best = [index for index in named if images[index] == name] or best
        if len(best) > 1:
            raise LandmarkFileError(
                f"{source}: {name} could be any of {some_of([images[index] for index in best])}. "
                "Give its folder and suffix in the landmark file, or move the others away."
            )
        matches.append(best[0] if best else None)
    return matches


def _parts(path: str) -> Parts:
    # macOS stores accents apart from their letters, and other systems do not.
    parts = re.split(r"[\\/]+", unicodedata.normalize("NFKC", path).casefold().strip('"'))
    return tuple(part for part in parts if part not in ("", ".", "..")) or ("",)


def _common_folders(first: Parts, second: Parts) -> int:
    pairs = zip(reversed(first[:-1]), reversed(second[:-1]), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _elsewhere(wanted: Parts, found: Parts, shared_folders: set[str]) -> bool:
    """Tell site1/001.jpg from site2/001.jpg, when the file and the images evidently use the same folders."""
    if len(wanted) < 2 or len(found) < 2 or wanted[-2] == found[-2]:
        return False
    return wanted[-2] in shared_folders or found[-2] in shared_folders
