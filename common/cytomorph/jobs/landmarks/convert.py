"""Rewrite landmark files in another format."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cytomorph.errors import CytomorphError
from cytomorph.files.choices import LandmarkInput, LandmarkOutput, RotationTags
from cytomorph.files.landmarks import LandmarkTable, output_format
from cytomorph.files.landmarks.pixels import check_inside, in_pixels
from cytomorph.files.landmarks.reading import read_chosen
from cytomorph.files.landmarks.table import merged
from cytomorph.files.landmarks.writing import output_y_axis, write_chosen
from cytomorph.files.names import some_of
from cytomorph.jobs.landmarks.label_findings import check_frame_on
from cytomorph.workspace.folder.images import FolderImages, settle_rotation
from cytomorph.workspace.folder.output import SpecimenLabels, check_output
from cytomorph.workspace.pairing import located, on_images
from cytomorph.workspace.progress import Progress


def convert(
    source: LandmarkInput,
    target: LandmarkOutput,
    images: Path | None,
    progress: Progress,
    *,
    overwrite: bool = False,
    rotation_tags: RotationTags | None = None,
    trust_labels: bool = False,
    semilandmarks: int | None = None,
) -> LandmarkTable:
    """Convert every specimen, or none. Images give the heights that turn the y axis, and their names and units."""
    out = check_output(target, *source.landmarks or (), overwrite=overwrite)
    tables = read_chosen(source, semilandmarks)
    if images is not None:
        y_axis = output_y_axis(output_format(out, target.format), target.out_y_axis, tables[0].y_axis)
        folder = FolderImages(images, progress, rotation_tags, own=[*(source.landmarks or ()), out])
        table = _matched(tables, folder, target)
        if any(one.y_axis != y_axis for one in tables):
            _check_places(table.with_y_axis("down"), folder, trust_labels=trust_labels)
    elif target.specimens is not None:
        raise CytomorphError("--specimens needs --images, through which the two files are matched.")
    else:
        table = merged([in_pixels(table, [None] * len(table.specimens)) for table in tables])
        table = replace(table, specimens=[replace(one, scale=one.scale or target.scale) for one in table.specimens])
    for note in (*table.notes, *write_chosen(table, target, overwrite=overwrite)):
        progress.note(note)
    return table


def _matched(tables: Sequence[LandmarkTable], folder: FolderImages, target: LandmarkOutput) -> LandmarkTable:
    labels, refs = SpecimenLabels(target, folder), {image.key: image for image in folder.images}
    tables = [located(table, folder) for table in tables]
    found = [refs[one.key] for table in tables for one in table.specimens if one.key]
    # An image that is only mirrored or upside down has the same size either way, so its points stay as they are.
    if any(folder.is_tagged(image, sideways=True) for image in found):
        settle_rotation(tables, folder)
    table = merged([on_images(table, folder) for table in tables])
    specimens = []
    for specimen in labels.apply(table.specimens):
        if specimen.key is not None:
            image = refs[specimen.key]
            as_displayed = specimen.as_displayed if folder.as_displayed is None else folder.frame_of(image)
            specimen = replace(specimen, image=image.name, as_displayed=as_displayed)
        specimens.append(specimen)
    notes = [*labels.notes, *(() if folder.as_displayed is None else folder.rotation_notes(found))]
    if absent := [specimen.image for specimen in specimens if specimen.key is None]:
        notes.append(f"Listed in the landmark file, but not among the images ({len(absent)}): {some_of(absent)}.")
    return replace(table, specimens=specimens).with_notes(*notes)


def _check_places(table: LandmarkTable, folder: FolderImages, *, trust_labels: bool) -> None:
    """Refuse points that are not in their image's pixels, which turning y would spoil."""
    for specimen in table.specimens:
        check_inside(specimen, table.names, table.source)
    is_settled = folder.as_displayed is not None
    shown = [one for one in table.specimens if one.key and one.is_digitised]
    if not trust_labels:
        check_frame_on(folder, [one for one in shown if is_settled or not folder.is_tagged(one.ref)], table.source)
