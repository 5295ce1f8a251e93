"""The images in a folder and its subfolders."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from cytomorph.arrays import Image
from cytomorph.files.disk import files_below
from cytomorph.files.errors import FileError
from cytomorph.files.images import ImageHeader, is_dicom, read_header, read_image
from cytomorph.files.landmarks import LandmarkTable
from cytomorph.files.landmarks.matching import match_images
from cytomorph.files.names import IMAGE_SUFFIXES, OVERLAY_SUFFIX, counted, some_of
from cytomorph.workspace.protocols import ImageRef, Progress

UNSUPPORTED_SUFFIXES = frozenset(
    ".arw .avif .cr2 .cr3 .czi .dng .gif .heic .heif .lif .nd2 .nef .orf .pgm .ppm .psd .raw".split()  # noqa: SIM905
)


class FolderImages:
    """An image's key and name are its path below the folder. `list` leaves out the keys in `finished`."""

    concurrency = 0

    def __init__(self, folder: Path, progress: Progress) -> None:
        self.folder = folder
        self.finished: set[str] = set()
        self._progress = progress
        self._headers: dict[ImageRef, ImageHeader] = {}

    @cached_property
    def all(self) -> Sequence[ImageRef]:
        files = files_below(self.folder)
        keys = [path.relative_to(self.folder).as_posix() for path in files if _is_image(path)]
        if others := [path.name for path in files if path.suffix.lower() in UNSUPPORTED_SUFFIXES]:
            self._progress.note(
                f"Passed over {counted(len(others), 'file')} of a kind that is not read: {some_of(others)}. "
                "Save such images as TIFF, PNG or JPEG."
            )
        if not keys:
            raise FileError(f"{self.folder}: holds no JPEG, PNG, BMP, TIFF or DICOM images.")
        return [ImageRef(key, os.fsencode(key).decode(errors="replace")) for key in keys]

    def list(self) -> Sequence[ImageRef]:
        return [image for image in self.all if image.key not in self.finished]

    def path(self, image: ImageRef) -> Path:
        return self.folder / image.key

    def read(self, image: ImageRef, *, colour: bool = True) -> Image:
        return read_image(self.path(image), colour=colour)

    def header(self, image: ImageRef) -> ImageHeader:
        if image not in self._headers:
            self._headers[image] = read_header(self.path(image))
        return self._headers[image]

    def size(self, image: ImageRef) -> tuple[int, int]:
        header = self.header(image)
        return header.width, header.height

    def match(self, table: LandmarkTable) -> Sequence[ImageRef | None]:
        """Find the image of each specimen."""
        indices = match_images(table, [image.name for image in self.all], self.folder.resolve().name)
        return [None if index is None else self.all[index] for index in indices]

    def orientation_notes(self, images: Iterable[ImageRef]) -> Sequence[str]:
        tagged = []
        for image in images:
            with suppress(FileError):  # Reading its pixels will report it.
                tagged += [image.name] if self.header(image).is_tagged_as_turned else []
        note = (
            f"A tag asks viewers to turn {counted(len(tagged), 'image')}: {some_of(tagged)}. As on Cytomine, it is "
            "ignored, and points refer to the pixels as stored. Points from a program that obeys it will not fit."
        )
        return [note] if tagged else []


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return not path.name.endswith(OVERLAY_SUFFIX)
    # Scanners write files without a suffix, or named by a dotted number.
    could_be_dicom = (not path.suffix or path.suffix[1:].isdecimal()) and path.name != "DICOMDIR"
    return could_be_dicom and path.is_file() and is_dicom(path)
