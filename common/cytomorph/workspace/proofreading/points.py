"""The one position that a landmark has, however many people marked it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import shapely

from cytomorph.arrays import FloatArray
from cytomorph.dataset import Origin
from cytomorph.workspace.proofreading.rules import Finding, Standing


@dataclass(frozen=True)
class CurrentPoint:
    """
    Attributes
    ----------
    findings
        The annotations that it is the mean of.
    disagreement
        The largest distance between people's points, overruled ones included. None if there is only one.
    """

    position: shapely.Point
    findings: list[Finding]
    disagreement: float | None = None

    @property
    def origin(self) -> Origin:
        origins = {finding.origin for finding in self.findings}
        return next(origin for origin in Origin if origin in origins)


def is_ambiguous(standing: Standing) -> bool:
    """Tell whether one person placed the landmark in two places, which is a slip and no second opinion."""
    placed = {(f.annotation.user, f.annotation.geometry) for f in standing.verdicts if f.origin is Origin.PLACED}
    return any(count > 1 for count in Counter(user for user, _ in placed).values())


def current_point(standing: Standing) -> CurrentPoint | None:
    """Take the reviewed point, or else the mean of people's points, or else the prediction."""
    if standing.people:
        everyone = _positions(standing.people)
        spread = float(np.linalg.norm(everyone[:, None] - everyone, axis=-1).max()) if len(everyone) > 1 else None
        # Accepting whole layers also accepts a prediction that a person has replaced.
        counted = [one for one in standing.verdicts if one.origin is not Origin.ACCEPTED] or standing.verdicts
        return CurrentPoint(shapely.Point(_positions(counted).mean(axis=0)), counted, spread)
    if standing.prediction:
        return CurrentPoint(standing.prediction.annotation.geometry.centroid, [standing.prediction])
    return None


def _positions(findings: list[Finding]) -> FloatArray:
    return shapely.get_coordinates([finding.annotation.geometry.centroid for finding in findings])
