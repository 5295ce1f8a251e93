"""Whether people marked images with a rotation tag as they are stored, or as viewers display them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cytomorph.dataset import Dataset, ImageRef
from cytomorph.files.errors import FileError, LandmarkFileError
from cytomorph.files.images.header import apply_orientation
from cytomorph.files.landmarks import LandmarkTable
from cytomorph.files.names import counted, some_of
from cytomorph.workspace.folder.images import FolderImages
from cytomorph.workspace.pairing import lies_outside, paired

if TYPE_CHECKING:
    from cytomorph.landmarks.coordinate_checks import Sample

# The likeness that the right reading must have, and how many times that of the wrong one.
_LEAST_LIKENESS, _LEAD = 0.15, 1.5
_FAIR_LIKENESS = 0.3
_MOST_COMPARED = 60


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
    from cytomorph.landmarks.coordinate_checks import likeness

    samples, is_tagged = _samples(stored, displayed, images, tagged)
    for reading in (False, True) if len(is_tagged) > 1 and any(is_tagged) else ():
        right, wrong = samples[reading], samples[not reading]
        fit, other_fit = likeness(right, right)[is_tagged], likeness(wrong, wrong)[is_tagged]
        if np.median(fit) > max(_LEAD * float(np.median(other_fit)), _LEAST_LIKENESS):
            # An image that clearly takes the other side was marked in another program.
            dissent = likeness(wrong, right)[is_tagged] > np.maximum(
                2 * fit, max(0.75 * float(np.median(fit)), _FAIR_LIKENESS)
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
