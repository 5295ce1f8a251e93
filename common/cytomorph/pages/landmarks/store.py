"""The landmark file that the page keeps up to date, and the hidden folder beside it."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from cytomorph.dataset import Dataset, Specimen
from cytomorph.errors import FileError, LandmarkFileError
from cytomorph.files.choices import LandmarkInput
from cytomorph.files.disk import MAX_LANDMARK_FILE_BYTES, check_writable, read_file, write_file
from cytomorph.files.landmarks import LandmarkTable, write_landmarks
from cytomorph.files.landmarks.reading import chosen_names, read_chosen
from cytomorph.files.landmarks.writing import curves_last
from cytomorph.files.names import without_image_suffix
from cytomorph.pages.server import ChangedElsewhereError, NotSavedError
from cytomorph.shapes.semilandmarks import Semilandmarks
from cytomorph.workspace.folder.annotations import dataset_of
from cytomorph.workspace.folder.images import FolderImages
from cytomorph.workspace.pairing import located

_KEPT_SUFFIXES = (".csv", ".tsv", ".tps")
_TPS_LINE_NOT_KEPT = re.compile(rb"(?im)^[ \t]*(#|(?!(lm|image|id|scale|comment)[ \t]*=)[a-z*]+[ \t]*=)")
_LONG_HEADINGS = {b"image", b"landmark", b"x", b"y"}


class PageState(BaseModel):
    """What a landmark file has no place for. Losing it costs no point.

    Attributes
    ----------
    digest
        Of the file as the page last wrote it.
    names
        Of the landmarks, which TPS does not hold.
    approved
        The images' keys, in the order in which they were finished.
    deleted
        The landmarks whose prediction was marked as absent, by their image's key.
    rejected
        Where the specimens lay that were marked as unusable.
    sources
        The digests of the files that the work was started from, by name.
    """

    digest: str = ""
    names: tuple[str, ...] = ()
    approved: list[str] = []
    deleted: dict[str, set[int]] = {}
    rejected: dict[str, list[tuple[float, float] | None]] = {}
    sources: dict[str, str] = {}


class LandmarkStore:
    """The file that takes the edits: the given one if rewriting it loses nothing, or else NAME.proofread.csv.

    `away` are its specimens whose image is missing or damaged, which stay in it as they are.
    """

    def __init__(self, source: LandmarkInput, images: FolderImages, semilandmarks: Semilandmarks = None) -> None:
        assert source.landmarks
        self._source, self._images, self._given = source, images, source.landmarks
        self._semilandmarks = semilandmarks
        self.away: list[Specimen] = []
        self._listed: dict[str, str] = {}
        self._stamp: tuple[int, int] | None = None
        self._digest = ""
        self._parsed: tuple[object, tuple[LandmarkTable, Dataset]] | None = None
        self.named = True
        given = self._given[0].absolute()
        if not given.exists() and given.suffix.lower() not in _KEPT_SUFFIXES:
            raise LandmarkFileError(f"{given}: does not exist. A new landmark file must end in .csv, .tsv or .tps.")
        self._choose_path()

    def _choose_path(self) -> None:
        given = self._given[0].absolute()
        beside = given.with_name(f"{given.name.removesuffix('.csv')}.proofread.csv")
        # A link stays a link.
        self.path = given.resolve() if not beside.exists() and self._can_rewrite(given) else beside
        self._is_beside = self.path == beside
        check_writable(self.path, overwrite=True)
        self.folder = _folder_of(self.path)
        self.memory = _recall(self.path)

    def read(self) -> Dataset:
        """Read the file as it is now, after which it may be written again."""
        notes = self._keep_overwritten()
        if self._stamp:  # Another program may have added what the page cannot keep.
            self._choose_path()
        stamp, digest = _stamp(self.path), _digest(self.path)
        self.away, self._listed = [], {}
        if self._is_beside and not _has_content(self.path):
            table, dataset = self._parse(self._source)
            self.named = table.named
            self.memory.sources = {path.name: _digest(path) for path in self._given}
        elif _has_content(self.path):
            dataset = self._read_own(is_as_written=digest == self.memory.digest)
        else:
            dataset = Dataset(str(self.path), chosen_names(self._source.names) or (), [])
        self._stamp, self._digest = stamp, digest
        return dataset.with_notes(*notes, *self._notes())

    def is_changed_elsewhere(self) -> bool:
        """Tell whether another program has changed the file, and not only touched it, as backups do."""
        if (stamp := _stamp(self.path)) != self._stamp and _digest(self.path) == self._digest:
            self._stamp = stamp
        return stamp != self._stamp

    def write(self, names: tuple[str, ...], specimens: Mapping[str, Specimen]) -> None:
        """Store the specimens, or raise a NotSavedError."""
        draft = self.folder / f"draft{self.path.suffix}"
        try:
            self._keep_original()
            self._draft(draft, names, list(specimens.values()))
            content = read_file(draft, MAX_LANDMARK_FILE_BYTES)
            digest = hashlib.sha256(content).hexdigest()
            # The test comes as late as it can, since writing a large file takes a moment.
            if self.is_changed_elsewhere():
                raise ChangedElsewhereError(f"Another program has changed {self.path.name}, so it was left as it is.")
            stamp = _stamp(draft)
            with suppress(FileNotFoundError):
                draft.chmod(self.path.stat().st_mode)
            draft.replace(self.path)
        except (FileError, OSError) as error:
            raise NotSavedError(f"{self.path.name} cannot be written. Is it open in a spreadsheet? {error}") from error
        self._stamp, self._digest = stamp, digest
        self.memory.digest, self.memory.names = digest, curves_last(names) if draft.suffix.lower() == ".tps" else names
        with suppress(FileError):
            write_file(self._last_saved, content)
            write_file(self.folder / "memory.json", self.memory.model_dump_json().encode())

    @property
    def _last_saved(self) -> Path:
        return self.folder / f"last-saved{self.path.suffix}"

    def _keep_overwritten(self) -> list[str]:
        """Keep the page's last version if the file has changed.

        A spreadsheet that had the file open all along saves its old content over the page's work.
        """
        if _digest(self._last_saved) in ("", _digest(self.path)):
            return []
        copy = self.folder / f"overwritten-{_digest(self._last_saved)[:8]}{self.path.suffix}"
        write_file(copy, read_file(self._last_saved, MAX_LANDMARK_FILE_BYTES))
        return [f"Another program has changed {self.path.name}. The page's last version is kept as {copy}."]

    def _draft(self, path: Path, names: tuple[str, ...], specimens: Sequence[Specimen]) -> None:
        is_tps = path.suffix.lower() == ".tps"
        if not names and not is_tps:
            write_file(path, b"")
            return
        # A file holds its landmarks' names only in the rows of a specimen.
        first = self._images.images[0]
        specimens = specimens or [Specimen(first.name, np.full((len(names), 2), np.nan), key=first.key)]
        table = LandmarkTable.of(Dataset(str(self.path), names, specimens), states_origins=True)
        table = table.with_y_axis("up" if is_tps else "down")
        # Another program may find the images by the paths that the file has for them.
        paths = {key: name for key, name in self._listed.items() if without_image_suffix(name) != name}
        own = [replace(one, image=paths.get(one.ref.key, one.image)) for one in table.specimens]
        every = [*own, *(_with_length(specimen, len(names)) for specimen in self.away)]
        # Analyses pair a file's specimens with other tables by their order. New ones follow in the folder's.
        keys = dict.fromkeys([*self._listed, *(image.key for image in self._images.images)])
        places = {key: place for place, key in enumerate(keys)}
        every.sort(key=lambda one: (places[one.ref.key], one.number or 1))
        write_landmarks(replace(table, specimens=every), path, min_confidence=0)

    def _keep_original(self) -> None:
        if self._digest not in ("", self.memory.digest) and not self.is_changed_elsewhere():
            copy = self.folder / f"original-{self._digest[:8]}{self.path.suffix}"
            write_file(copy, read_file(self.path, MAX_LANDMARK_FILE_BYTES))

    def _parse(self, source: LandmarkInput) -> tuple[LandmarkTable, Dataset]:
        """Give the first file as it is stored, and all as a dataset. A large file takes a second, so this is kept."""
        key = source, [_digest(path) for path in source.landmarks or ()]
        if self._parsed is None or self._parsed[0] != key:
            # What the page has written holds the curves as they are to stay.
            counts = self._semilandmarks if source is self._source else None
            tables = [located(table, self._images) for table in read_chosen(source, counts)]
            self._parsed = key, (tables[0], dataset_of(tables, self._images))
        return self._parsed[1]

    def _read_own(self, *, is_as_written: bool) -> Dataset:
        source = LandmarkInput(landmarks=(self.path,)) if self._is_beside or is_as_written else self._source
        source = source.model_copy(update={"unit": "px"}) if is_as_written else source
        table, dataset = self._parse(source)
        self.named = table.named
        if not table.named and len(self.memory.names) == len(table.names):
            dataset, self.named = replace(dataset, names=self.memory.names), True
        self._listed = {one.ref.key: one.image for one in table.specimens}
        read = {one.key for one in dataset.specimens if one.height is not None}
        self.away = [one for one in table.specimens if one.key is None or (one.is_digitised and one.key not in read)]
        lost = {one.key for one in self.away}
        return dataset.select([one.key not in lost for one in dataset.specimens])

    def _can_rewrite(self, path: Path) -> bool:
        if len(self._given) > 1 or path.suffix.lower() not in _KEPT_SUFFIXES or path.is_dir():
            return False
        if not _has_content(path) or _digest(path) == _recall(path.resolve()).digest:
            return True
        content, is_tps = read_file(path, MAX_LANDMARK_FILE_BYTES), path.suffix.lower() == ".tps"
        headings = re.split(rb"[,\t]", content.partition(b"\n")[0].lower())
        is_long = {heading.strip(b'\xef\xbb\xbf" \r') for heading in headings} >= _LONG_HEADINGS
        table, dataset = self._parse(self._source)
        if not (is_tps or is_long) or table.y_axis != ("up" if is_tps else "down"):
            return False
        is_resampled = self._semilandmarks is not None and read_chosen(self._source)[0].names != table.names
        if is_resampled or (is_tps and _TPS_LINE_NOT_KEPT.search(content)):
            return False
        stored = {(one.key, one.number): one for one in table.with_numbers().specimens if one.is_digitised}
        return all(
            np.allclose((one.flipped() if is_tps else one).points, stored[one.key, one.number].points, equal_nan=True)
            for one in dataset.specimens
            if one.is_digitised
        )

    def _notes(self) -> list[str]:
        if not self._is_beside:
            return []
        changed = [path.name for path in self._given if self.memory.sources.get(path.name, "") != _digest(path)]
        return [
            f"{self._given[0].name} stays as it is. Your work goes to {self.path.name}.",
            *(
                f"{name} has changed since {self.path.name} was made from it, and is no longer read."
                for name in changed
                if self.memory.sources
            ),
        ]


def _with_length(specimen: Specimen, n_landmarks: int) -> Specimen:
    """Landmarks are only ever added at the end."""
    return specimen.reordered([*map(str, range(len(specimen.points)))], [*map(str, range(n_landmarks))])


def _folder_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.proofreading")


def _recall(path: Path) -> PageState:
    with suppress(OSError, ValidationError):
        return PageState.model_validate_json((_folder_of(path) / "memory.json").read_bytes())
    return PageState()


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


def _digest(path: Path) -> str:
    return hashlib.sha256(read_file(path, MAX_LANDMARK_FILE_BYTES)).hexdigest() if path.is_file() else ""
