"""What a person's action, or a new prediction, does to the points of one specimen."""

from dataclasses import replace
from typing import Literal

import numpy as np

from cytomorph.arrays import BoolArray, FloatArray
from cytomorph.dataset import Origin, Specimen
from cytomorph.errors import CytomorphError
from cytomorph.files.landmarks.table import LEAST_CONFIDENCE, LandmarkTable

Status = Literal["empty", "predicted", "started", "done", "unusable"]

_DECIMALS = 2


def undecided(specimen: Specimen) -> BoolArray:
    """Mark the landmarks on which no person has ruled."""
    return np.array([origin in (None, Origin.PREDICTED) for origin in specimen.origin], bool)


def status_of(specimen: Specimen) -> Status:
    """Tell how far a specimen has come."""
    origins = set(specimen.origin)
    if origins == {Origin.REJECTED}:
        return "unusable"
    if origins <= {None, Origin.PREDICTED}:
        return "predicted" if Origin.PREDICTED in origins else "empty"
    return "started" if origins & {None, Origin.PREDICTED} else "done"


def guesses(specimen: Specimen) -> BoolArray:
    """Mark the predictions on an image where no specimen was found."""
    return specimen.predicted & (specimen.confidence < LEAST_CONFIDENCE)


def without_guesses(specimen: Specimen) -> Specimen:
    """Drop the guesses, so that approving cannot accept them."""
    return specimen.without(dropped) if (dropped := guesses(specimen)).any() else specimen


def with_prediction(specimen: Specimen, prediction: Specimen) -> Specimen:
    """Put a prediction wherever no person has placed, accepted or deleted a point."""
    taken = undecided(specimen)
    origins = zip(specimen.origin, prediction.origin, taken, strict=True)
    return replace(
        specimen,
        points=np.where(taken[:, None], prediction.points, specimen.points),
        origin=tuple(new if is_taken else old for old, new, is_taken in origins),
        confidence=np.where(taken, prediction.confidence, specimen.confidence),
        radius=np.where(taken, prediction.radius, specimen.radius),
    )


def is_surer(prediction: Specimen, earlier: Specimen) -> bool:
    """Tell whether a new prediction should take an earlier one's place.

    A model of a few images must not displace the predictions that a better one left in the file.

    Guesses, which were stored because the user had them on the screen, always give way.
    """
    standing = earlier.predicted & ~(earlier.confidence <= LEAST_CONFIDENCE)
    both = standing & prediction.present & (earlier.radius > 0)
    if not both.any():
        return not standing.any()
    return bool(np.median(prediction.radius[both] / earlier.radius[both]) < 1)


def placed(specimen: Specimen, landmark: int, x: float, y: float) -> Specimen:
    """Put a landmark where a person did, within the image."""
    assert specimen.width
    assert specimen.height
    position = np.clip([x, y], 0, [specimen.width - 1, specimen.height - 1]).round(_DECIMALS)
    was_predicted = specimen.origin[landmark] in (Origin.PREDICTED, Origin.ACCEPTED, Origin.CORRECTED)
    return _with_point(specimen, landmark, position, Origin.CORRECTED if was_predicted else Origin.PLACED)


def absent(specimen: Specimen, *landmarks: int) -> Specimen:
    """Reject these landmarks."""
    for landmark in landmarks:
        specimen = _with_point(specimen, landmark, np.nan, Origin.REJECTED)
    return specimen


def reopened(specimen: Specimen) -> Specimen:
    """Take back the verdict that an image is unusable."""
    return replace(specimen, origin=()) if status_of(specimen) == "unusable" else specimen


def approved(specimen: Specimen, *, gaps_are_absent: bool) -> Specimen:
    """Accept the predictions that stand."""
    gaps = [landmark for landmark, origin in enumerate(specimen.origin) if origin is None]
    if not specimen.is_digitised or (gaps and not gaps_are_absent):
        raise CytomorphError(f"{specimen.image} still has landmarks to place, or to mark as absent.")
    return absent(LandmarkTable("", (), [specimen]).with_predictions_accepted().specimens[0], *gaps)


def _with_point(specimen: Specimen, landmark: int, position: FloatArray | float, origin: Origin) -> Specimen:
    points, confidence, radius = specimen.points.copy(), specimen.confidence.copy(), specimen.radius.copy()
    points[landmark], confidence[landmark], radius[landmark] = position, np.nan, np.nan
    origins = (*specimen.origin[:landmark], origin, *specimen.origin[landmark + 1 :])
    return replace(specimen, points=points, origin=origins, confidence=confidence, radius=radius)
