"""Word what the label checks find, by image."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.dataset import Dataset, Specimen
from cytomorph.errors import FileError, TrainingDataError
from cytomorph.files.names import some_of
from cytomorph.landmarks.coordinate_checks import UPSIDE_DOWN, Sample, better_frame, find_upside_down, spread_over
from cytomorph.landmarks.label_checks import find_slips
from cytomorph.shapes.curves import on_curves
from cytomorph.workspace.protocols import ImageSource


def _check_frame(source: str, images: Sequence[str], samples: Sequence[Sample]) -> None:
    """Refuse points that fit their images far better turned, mirrored or scaled."""
    if (frame := better_frame(samples)) is None:
        return
    if frame == UPSIDE_DOWN:
        raise _upside_down(source, some_of(images))
    if frame.scale != 1:
        how = f"multiplied by about {frame.scale:.2g}"
        remedy = "Were they scaled to another unit, or the images resized? Use the file and the images as digitised"
    else:
        how = "mirrored" if frame.mirrored else "turned by a quarter" if frame.turn.imag else "turned by half"
        remedy = (
            "Were the images turned after they were digitised, or is --rotation-tags or --y-axis wrong? "
            "Use the images as they were shown then"
        )
    raise TrainingDataError(
        f"{source}: its points do not seem to be in the images' pixels, as they fit much better when {how}. "
        f"{remedy}, or pass --trust-labels if the points are right."
    )


def check_frame_on(images: ImageSource, specimens: Sequence[Specimen], source: str) -> None:
    """Do the same for a job that does not otherwise look at every image."""
    samples = []
    for specimen in (specimens[index] for index in spread_over(len(specimens))):
        with suppress(FileError):
            samples.append(Sample.of(images.read(specimen.ref, colour=False), specimen.points))
    _check_frame(source, [specimen.image for specimen in specimens], samples)


def _upside_down(source: str, images: str) -> TrainingDataError:
    return TrainingDataError(
        f"{source}: its y axis seems to be upside down. The points fit {images} much better with y "
        "counted from the other edge. Give the other --y-axis, or --trust-labels if the points are right."
    )


def label_findings(dataset: Dataset, descriptors: Sequence[FloatArray], samples: Sequence[Sample]) -> list[str]:
    """List likely slips. A file that is out of place as a whole is refused, as it could only teach a wrong model."""
    names, images = dataset.names, [specimen.label for specimen in dataset.specimens]
    _check_frame(dataset.source, images, samples)
    upside_down = find_upside_down(descriptors)
    turned = [images[index] for index in upside_down.images]
    if upside_down.most:
        raise _upside_down(dataset.source, some_of(turned))
    findings = [f"Check {image}: its points seem to be upside down." for image in turned]
    # A curve's points may lie anywhere along it.
    fixed = np.flatnonzero(~on_curves(names))
    for image, landmarks in find_slips(dataset.points[:, fixed]):
        listed = " and ".join(names[fixed[landmark]] for landmark in landmarks)
        finding = f"landmarks {listed} seem to be swapped"
        if len(landmarks) == 1:
            finding = f"landmark {listed} lies far from where the others put it"
        findings.append(f"Check {images[image]}: {finding}.")
    return findings
