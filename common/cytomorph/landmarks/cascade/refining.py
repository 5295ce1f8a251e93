"""Run the fine stages on a placed specimen."""

from typing import NamedTuple

import numpy as np

from cytomorph.arrays import Array, FloatArray
from cytomorph.landmarks.cascade.placing import Estimate, Placer
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import Pose


class Evidence(NamedTuple):
    """All stages' votes on one image. The corrected peaks follow, as if they were further stages.

    Attributes
    ----------
    points : (n_stages, n_landmarks) complex array
        In the mean shape's frame.
    strengths : (n_stages, n_landmarks) array
    spreads : (n_stages, n_landmarks, 2, 2) array
    """

    pose: Pose
    match: float
    likeness: float
    points: Array
    strengths: FloatArray
    spreads: FloatArray


def gather_evidence(placer: Placer, pyramid: Pyramid, placed: Estimate) -> Evidence:
    votes, start = list(placed.votes), placed.points
    for stage in placer.stages[len(votes) :]:
        votes.append(stage.vote(pyramid, placed.pose, start))
        start = (start + votes[-1].points) / 2
    votes += [one._replace(points=one.corrected) for one in votes if one.corrected is not None]
    points, strengths, spreads = (np.array([one[field] for one in votes]) for field in range(3))
    likeness = placer.template.likeness(pyramid, placed.pose)
    return Evidence(placed.pose, placer.match(placed), likeness, placed.pose.undo(points), strengths, spreads)
