"""Write a landmark job's HTML report."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from cytomorph.dataset import ImageRef
from cytomorph.files.names import counted, some_of
from cytomorph.jobs.batch import Failure
from cytomorph.jobs.landmarks.overviews import read_for_picture
from cytomorph.landmarks.prediction import Prediction
from cytomorph.shapes.curves import find_curves, on_curves
from cytomorph.workspace.protocols import Workspace


def counted_specimens(refs: Collection[ImageRef]) -> str:
    """Count the images, and their specimens if there are more of those."""
    images = counted(n_images := len({ref.key for ref in refs}), "image")
    return images if n_images == len(refs) else f"{counted(len(refs), 'specimen')} in {images}"


def counted_landmarks(names: Sequence[str]) -> str:
    """Count the landmarks and the curves."""
    counts = {"landmark": int((~on_curves(names)).sum()), "curve": len(find_curves(names))}
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)


def absences(predictions: Mapping[ImageRef, Prediction], names: Sequence[str]) -> str:
    """Count and name the landmarks that seem not to be there, in a sentence that is empty if there are none."""
    absent = {image.name: listed for image, one in predictions.items() if (listed := one.absent_among(names))}
    if not absent:
        return ""
    where = some_of([f"{image} ({some_of(listed)})" for image, listed in absent.items()])
    count = counted(sum(map(len, absent.values())), "landmark")
    return f"Flagged {count} as outside the frame, broken off or covered: {where}."


def write_report(
    workspace: Workspace,
    name: str,
    images: Sequence[ImageRef],
    warnings: Sequence[str],
    failures: Sequence[Failure],
    **contents: Any,
) -> None:
    """Store a job's HTML report. `contents` are the other fields of a LandmarkReport."""
    # Matplotlib takes longer to import than a small job takes to run.
    from cytomorph.report.landmarks import LandmarkReport

    read = workspace.images.read if contents.get("close_ups") else partial(read_for_picture, workspace.images)
    report = LandmarkReport(
        images=[image.name for image in images],
        read=lambda index: read(images[index]),
        warnings=[*warnings, *(f"Left out: {failure.message}" for failure in failures)],
        **contents,
    )
    workspace.artefacts.write(name, report.page())
