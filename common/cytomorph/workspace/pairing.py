"""Pair the specimens of a landmark file with the images of any workspace."""

from collections.abc import Sequence

from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks import LandmarkTable, Specimen
from cytomorph.workspace.protocols import ImageRef


def one_for_each_image(table: LandmarkTable, matches: Sequence[ImageRef | None]) -> dict[ImageRef, Specimen]:
    specimens: dict[ImageRef, Specimen] = {}
    for specimen, image in zip(table.specimens, matches, strict=True):
        if image is not None and (first := specimens.setdefault(image, specimen)) is not specimen:
            raise LandmarkFileError(
                f"{table.source}: two specimens, {first.image} and {specimen.image}, both belong to the image "
                f"{image.name}. Keep one set of landmarks for each image."
            )
    return specimens
