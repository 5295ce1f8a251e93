"""Pair the specimens of landmark files with the images of any workspace, in whose pixels they then are."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

import numpy as np

from cytomorph.dataset import Dataset, ImageRef, Specimen
from cytomorph.errors import FileError, LandmarkFileError
from cytomorph.files.images import ImageHeader
from cytomorph.files.landmarks import LandmarkTable
from cytomorph.files.landmarks.pixels import check_inside, in_pixels, lie_outside
from cytomorph.files.landmarks.table import by_image, merged
from cytomorph.files.names import counted, some_of


class NamedImages(Protocol):
    """Images by the names that landmark files know. As text, it says where they are."""

    @property
    def images(self) -> Sequence[ImageRef]:
        """All the images."""

    def name(self, image: ImageRef) -> str:
        """Give the name that a landmark file knows an image by."""

    def match(self, table: LandmarkTable) -> Sequence[ImageRef | None]:
        """Find the image of each specimen."""

    def header(self, image: ImageRef) -> ImageHeader:
        """Give an image's size and calibration."""

    def slicer_spacing(self, image: ImageRef) -> float | None:
        """Give the millimetres that 3D Slicer takes a pixel for, if that can be known."""


def located(table: LandmarkTable, images: NamedImages) -> LandmarkTable:
    """Give each specimen the key of its image, where it has one."""
    pairs = zip(table.specimens, images.match(table), strict=True)
    return replace(table, specimens=[replace(one, key=image.key if image else None) for one, image in pairs])


def on_images(table: LandmarkTable, images: NamedImages) -> LandmarkTable:
    """Put a located table into its images' pixels."""
    refs = {image.key: image for image in images.images}

    def header(specimen: Specimen) -> ImageHeader | None:
        if specimen.key is None or not specimen.is_digitised:
            return None
        found = images.header(refs[specimen.key])
        return replace(found, pixel_size=images.slicer_spacing(refs[specimen.key])) if table.unit == "slicer" else found

    return in_pixels(table, [header(specimen) for specimen in table.specimens])


def paired(tables: Sequence[LandmarkTable], images: NamedImages) -> Dataset:
    """Make one dataset, in pixels with y down, of tables that `located` has matched with their images.

    A specimen whose image cannot be read stays, without its points, so that the job reports that image.
    """
    refs = {image.key: image for image in images.images}
    absent = [one.image for table in tables for one in table.specimens if one.key is None and one.is_digitised]
    found = []
    for table in tables:
        listed = [one.image for one in table.specimens if one.is_digitised]
        if listed and not any(one.key for one in table.specimens if one.is_digitised):
            raise LandmarkFileError(
                f"{table.source}: none of its images ({some_of(listed, 3)}) is in {images}, "
                f"which holds {some_of([images.name(image) for image in images.images], 3)}."
            )
        own = by_image(replace(table, specimens=[one for one in table.specimens if one.key]))
        specimens = [
            one
            for key, several in own.items()
            for one in (several if _is_readable(refs[key], images) else [_unread(several[0])])
        ]
        found.append(on_images(replace(table, specimens=specimens), images).with_y_axis("down"))
    table = merged(found)
    specimens = [replace(one, image=refs[one.ref.key].name) for one in table.specimens]
    dataset = Dataset(table.source, table.names, specimens, table.notes)
    _check_most_are_inside(dataset)
    listing = f"Listed in the landmark file, but not among the images ({len(absent)}): {some_of(absent, len(absent))}."
    return dataset.with_notes(listing) if absent else dataset


def peoples_points(dataset: Dataset, images: NamedImages) -> Dataset:
    """Leave out unchecked predictions, and refuse a dataset that has nothing else."""
    n_predicted = sum(int(specimen.predicted.sum()) for specimen in dataset.specimens)
    checked = dataset.by_people()
    unread = [one for one in dataset.specimens if not one.is_digitised and not _is_readable(one.ref, images)]
    if n_predicted and not checked.specimens:
        raise LandmarkFileError(
            f"{dataset.source}: holds a model's predictions, and no point that a person has placed or corrected. "
            "Correct those that are wrong. If you have checked the rest, pass --accept-predictions."
        )
    if not checked.specimens and not unread:
        raise LandmarkFileError(f"{dataset.source}: none of its specimens has been digitised.")
    note = (
        f"Left out {counted(n_predicted, 'predicted point')} that nobody has changed. "
        "If you have checked them, pass --accept-predictions."
    )
    checked = replace(checked, specimens=[*checked.specimens, *unread])
    return checked.with_notes(note) if n_predicted else checked


def lies_outside(specimen: Specimen) -> bool:
    """Tell whether any of a specimen's points is not on its image."""
    return bool(lie_outside(specimen.points, specimen.width or np.inf, specimen.height or np.inf).any())


def _is_readable(image: ImageRef, images: NamedImages) -> bool:
    with suppress(FileError):
        return bool(images.header(image))
    return False


def _unread(specimen: Specimen) -> Specimen:
    return replace(specimen.without(specimen.present), number=None)


def _check_most_are_inside(dataset: Dataset) -> None:
    """Refuse a file whose points mostly miss their images.

    A stray point costs only its image. Where most images have one, those that happen to fit are no better.
    """
    outside = [specimen for specimen in dataset.specimens if lies_outside(specimen)]
    if len(outside) >= 3 and 2 * len(outside) > sum(specimen.is_digitised for specimen in dataset.specimens):
        try:
            check_inside(outside[0], dataset.names, dataset.source)
        except LandmarkFileError as error:
            raise LandmarkFileError(f"{error} {len(outside):,} images have such points, so none is used.") from None
