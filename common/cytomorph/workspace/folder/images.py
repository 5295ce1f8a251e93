"""The images in and below a folder, and whether people marked those with a rotation tag as stored or turned."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from cytomorph.arrays import Image
from cytomorph.dataset import Dataset, ImageRef
from cytomorph.errors import FileError, LandmarkFileError
from cytomorph.files.choices import RotationTags
from cytomorph.files.disk import files_below
from cytomorph.files.images import ImageHeader, is_dicom, read_header, read_image
from cytomorph.files.images.header import apply_orientation
from cytomorph.files.landmarks import LandmarkTable
from cytomorph.files.landmarks.matching import match_images
from cytomorph.files.landmarks.reading import COORDINATE_SUFFIXES
from cytomorph.files.landmarks.slicer import slicer_spacing
from cytomorph.files.names import IMAGE_SUFFIXES, OVERLAY_SUFFIX, SLIDERS_SUFFIX, by_suffix, counted, some_of
from cytomorph.workspace.pairing import lies_outside, paired
from cytomorph.workspace.progress import Progress

if TYPE_CHECKING:
    from cytomorph.landmarks.coordinate_checks import Sample

_SIDEWAYS = (5, 6, 7, 8)

# The similarity that the right reading must have, and how many times that of the wrong one.
_LEAST_SIMILARITY, _LEAD = 0.15, 1.5
_FAIR_SIMILARITY = 0.3
_MOST_COMPARED = 60


class FolderImages:
    """An `ImageSource` of the images in and below a folder.

    An image's key and name are its path below the folder. `list` leaves out the keys in `finished`.

    Images with a rotation tag come turned if `as_displayed`, which is None until something has settled it. The job's
    `own` files and folders are not reported as passed over.
    """

    concurrency = 0

    def __init__(
        self, folder: Path, progress: Progress, rotation_tags: RotationTags | None = None, own: Sequence[Path] = ()
    ) -> None:
        self.folder = folder
        self.finished: set[str] = set()
        self.as_displayed = None if rotation_tags is None else rotation_tags == "apply"
        self._progress = progress
        self._own = {path.absolute() for path in own}
        self._headers: dict[str, ImageHeader] = {}

    def __str__(self) -> str:
        return str(self.folder)

    @cached_property
    def images(self) -> Sequence[ImageRef]:
        """All the images, in natural order."""
        keys, others = [], []
        for path in files_below(self.folder):
            if _is_image(path):
                keys.append(path.relative_to(self.folder).as_posix())
            elif not self._is_own(path.absolute()):
                others.append(path.relative_to(self.folder).as_posix())
        if others:
            self._progress.note(
                f"Passed over {counted(len(others), 'file')} of a kind that is not read as an image: "
                f"{by_suffix(others)}. Save any images among them as TIFF, PNG or JPEG."
            )
        if not keys:
            raise FileError(f"{self.folder}: holds no JPEG, PNG, BMP, TIFF, WebP, JPEG 2000 or DICOM images.")
        return [ImageRef(key, os.fsencode(key).decode(errors="replace")) for key in keys]

    def list(self) -> Sequence[ImageRef]:
        """List the images that are still to be worked on."""
        return [image for image in self.images if image.key not in self.finished]

    def seen(self, *, as_displayed: bool) -> Self:
        """Give the same images, turned by their tags or not."""
        other = copy(self)
        other.as_displayed = as_displayed
        return other

    def path(self, image: ImageRef) -> Path:
        """Give an image's file."""
        return self.folder / image.key

    def name(self, image: ImageRef) -> str:
        """Give the name that a landmark file knows an image by."""
        return image.name

    def read(self, image: ImageRef, *, colour: bool = True) -> Image:
        """Read an image, turned if `as_displayed`."""
        pixels = read_image(self.path(image), colour=colour)
        return apply_orientation(pixels, self.header(image).orientation) if self.as_displayed else pixels

    def header(self, image: ImageRef) -> ImageHeader:
        """Read an image's header. Its size is that of the image as `read` gives it."""
        if image.key not in self._headers:
            self._headers[image.key] = read_header(self.path(image))
        header = self._headers[image.key]
        is_turned = self.as_displayed and header.orientation in _SIDEWAYS
        return replace(header, width=header.height, height=header.width) if is_turned else header

    def size(self, image: ImageRef) -> tuple[int, int]:
        """Give an image's width and height, as `read` gives it."""
        header = self.header(image)
        return header.width, header.height

    def pixel_size(self, image: ImageRef) -> float | None:
        """Give the millimetres in a pixel, if the image has a real calibration."""
        return self.header(image).pixel_size

    def slicer_spacing(self, image: ImageRef) -> float | None:
        """Give the millimetres that 3D Slicer takes a pixel for."""
        return slicer_spacing(self.path(image))

    def match(self, table: LandmarkTable) -> Sequence[ImageRef | None]:
        """Find the image of each specimen."""
        indices = match_images(table, [image.name for image in self.images], self.folder.resolve().name)
        return [None if index is None else self.images[index] for index in indices]

    def is_tagged(self, image: ImageRef, *, sideways: bool = False) -> bool:
        """Tell whether a tag asks viewers to turn an image or, with `sideways`, to turn it on its side."""
        with suppress(FileError):  # Reading its pixels will report it.
            header = self.header(image)
            return header.orientation in _SIDEWAYS if sideways else header.is_tagged_as_turned
        return False

    def frame_of(self, image: ImageRef) -> bool | None:
        """Give a specimen's `as_displayed`."""
        return bool(self.as_displayed) if self.is_tagged(image) else None

    def rotation_notes(self, images: Iterable[ImageRef]) -> Sequence[str]:
        """Say which of these images have a rotation tag, and what their points refer to."""
        if not (tagged := [image.name for image in images if self.is_tagged(image)]):
            return []
        outcome = {
            True: "Points refer to them as viewers display them.",
            False: "Points refer to their pixels as stored.",
            None: "Points refer to their pixels as stored, as on Cytomine. To view them in a program that obeys the "
            "tag, pass --rotation-tags apply.",
        }
        tags = f"A tag asks viewers to turn {counted(len(tagged), 'image')}: {some_of(tagged)}."
        return [f"{tags} {outcome[self.as_displayed]}"]

    def _is_own(self, path: Path) -> bool:
        is_landmark_file = path.suffix.lower() in COORDINATE_SUFFIXES and not self._own.isdisjoint(path.parents)
        return is_landmark_file or path in self._own or path.name.endswith((OVERLAY_SUFFIX, SLIDERS_SUFFIX))


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return not path.name.endswith(OVERLAY_SUFFIX)
    # Scanners write files without a suffix, or named by a dotted number.
    could_be_dicom = (not path.suffix or path.suffix[1:].isdecimal()) and path.name != "DICOMDIR"
    return could_be_dicom and path.is_file() and is_dicom(path)


def settle_rotation(tables: Sequence[LandmarkTable], images: FolderImages) -> None:
    """Make `images` come as the located tables' points need them, unless the user has said how."""
    refs = {image.key: image for image in images.images}
    marked = [(refs[one.key], one) for table in tables for one in table.specimens if one.key and one.is_digitised]
    tagged = [(image, specimen) for image, specimen in marked if images.is_tagged(image)]
    if images.as_displayed is not None or not tagged:
        return
    stated = {specimen.as_displayed for _, specimen in tagged}
    if None in stated:
        stated = stated - {None} | _evident(tables, images, {image for image, _ in tagged})
    if len(stated) != 1:
        raise LandmarkFileError(
            f"{' and '.join(table.source for table in tables)}: a tag asks viewers to turn "
            f"{counted(len(tagged), 'image')} ({some_of([image.name for image, _ in tagged], 3)}), and the points do "
            "not show whether they were all marked turned or all as stored. Pass --rotation-tags apply if your "
            "program showed them upright, as a photo viewer does, or else --rotation-tags ignore."
        )
    images.as_displayed = stated.pop()


def with_rotation_stated(dataset: Dataset, images: FolderImages) -> Dataset:
    """Note on each specimen whether its points refer to its image as turned or as stored."""
    specimens = [replace(one, as_displayed=images.frame_of(one.ref)) for one in dataset.specimens]
    return replace(dataset, specimens=specimens).with_notes(*images.rotation_notes(dataset.images))


def _evident(tables: Sequence[LandmarkTable], images: FolderImages, tagged: set[ImageRef]) -> set[bool | None]:
    """Give the readings that remain possible: by the sizes that files state, by the images' edges, then by looks."""
    datasets, errors = {}, []
    for as_displayed in (False, True):
        try:
            datasets[as_displayed] = paired(tables, images.seen(as_displayed=as_displayed))
        except LandmarkFileError as error:
            errors.append(error)
    if not datasets:
        raise errors[0]
    n_outside = {
        reading: sum(lies_outside(one) for one in dataset.specimens if one.ref in tagged)
        for reading, dataset in datasets.items()
    }
    if len(datasets) == 1 or (min(n_outside.values()) == 0 and 3 * max(n_outside.values()) >= len(tagged)):
        return {min(n_outside, key=n_outside.__getitem__)}
    return _by_looks(datasets[False], datasets[True], images, tagged)


def _by_looks(stored: Dataset, displayed: Dataset, images: FolderImages, tagged: set[ImageRef]) -> set[bool | None]:
    from cytomorph.landmarks.coordinate_checks import similarity

    samples, is_tagged = _samples(stored, displayed, images, tagged)
    for reading in (False, True) if len(is_tagged) > 1 and any(is_tagged) else ():
        right, wrong = samples[reading], samples[not reading]
        fit, other_fit = similarity(right, right)[is_tagged], similarity(wrong, wrong)[is_tagged]
        if np.median(fit) > max(_LEAD * float(np.median(other_fit)), _LEAST_SIMILARITY):
            # An image that clearly takes the other side was marked in another program.
            dissent = similarity(wrong, right)[is_tagged] > np.maximum(
                2 * fit, max(0.75 * float(np.median(fit)), _FAIR_SIMILARITY)
            )
            return {False, True} if dissent.any() else {reading}
    return {False, True}


def _samples(
    stored: Dataset, displayed: Dataset, images: FolderImages, tagged: set[ImageRef]
) -> tuple[dict[bool, list["Sample"]], list[bool]]:
    """Sample both readings. Images without a tag, which are right either way, serve as references."""
    from cytomorph.landmarks.coordinate_checks import MOST_IMAGES, Sample, spread_over

    samples: dict[bool, list[Sample]] = {False: [], True: []}
    is_tagged = []
    for has_tag, most in ((True, _MOST_COMPARED), (False, MOST_IMAGES)):
        marked = [one.ref for one in stored.specimens if one.is_digitised and (one.ref in tagged) == has_tag]
        for image in (marked[index] for index in spread_over(len(marked), most)):
            with suppress(FileError):  # The job will report it.
                pixels = images.read(image, colour=False)
                turned = apply_orientation(pixels, images.header(image).orientation)
                samples[False].append(Sample.of(pixels, stored.on(image)[0].points))
                samples[True].append(Sample.of(turned, displayed.on(image)[0].points))
                is_tagged.append(has_tag)
    return samples, is_tagged
