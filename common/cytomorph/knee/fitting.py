"""Fit a bone's mean shape to a scan: by an affine map, and then by the ways in which bones differ."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.knee.atlas.outlines import SHAFT_DIRECTION
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.preparing import PreparedScan
from cytomorph.knee.profiles import Profiles
from cytomorph.parallel import map_in_threads
from cytomorph.surfaces.mesh import Mesh

BoneCosts = Callable[[Profiles], FloatArray]
Fit = TypeVar("Fit", bound="BoneFit")

_PROBES, _PATELLAR_PROBES = 700, 260
_STEP = 0.6
_TEMPERATURE = 0.15
# Neighbouring probes err together, so all of them count as only this many independent ones.
_INDEPENDENT_PROBES = 120
_STRAIN = 0.03
# New knees vary more than the few that the modes come from.
_FREEDOM = 1.5
SHAFT_START, _SHAFT_SPAN = 25.0, 60.0
# The standard deviation, in millimetres, of the distance within which each round looks for the surface.
_FIRST_ROUNDS = (5.0, 5.0, 4.0, 4.0, 3.0, 3.0)
# In millimetres: the mean distance of the probes at which two fits count as one.
_MET = 2.5
_LAST_ROUNDS = (3.0, 2.5, 2.5, 2.0, 2.0, 1.5, 1.5, 1.2, 1.2)


class BonePose(NamedTuple):
    """A model point x lies at matrix @ (x + weights . modes) + centre."""

    matrix: FloatArray
    centre: FloatArray
    weights: FloatArray


@dataclass(frozen=True)
class BoneFit:
    """A bone's shape model, placed on a scan.

    Attributes
    ----------
    support
        How much lower the costs are on the fitted surface than around it. Near 0 if there is no such bone.
    """

    shape: BoneShape
    modes: FloatArray
    probes: IntArray
    pose: BonePose
    support: float = 0.0

    @classmethod
    def of(
        cls,
        scan: PreparedScan,
        shape: BoneShape,
        costs: BoneCosts,
        starts: Iterable[tuple[FloatArray, FloatArray]],
        *,
        size_known: bool = False,
        n_jobs: int | None = 1,
    ) -> Self:
        """Fit roughly from several pairs of axes and centre, and finish the best."""
        modes, probes = _modes(shape), _probes(shape)
        fits = [cls(shape, modes, probes[::3], BonePose(*start, np.zeros(len(modes)))) for start in starts]
        for spread in _FIRST_ROUNDS:
            improved = partial(cls._improved, scan=scan, costs=costs, rounds=[spread], size_known=size_known)
            fits = _distinct(map_in_threads(improved, fits, n_jobs))
        best = fits[0]
        return replace(best, probes=probes)._improved(scan, costs, _LAST_ROUNDS, size_known)

    @classmethod
    def near(cls, scan: PreparedScan, shape: BoneShape, costs: BoneCosts, axes: FloatArray, centre: FloatArray) -> Self:
        """Fit from a pose that is known to be close."""
        modes = _modes(shape)
        fit = cls(shape, modes, _probes(shape), BonePose(axes, centre, np.zeros(len(modes))))
        return fit._improved(scan, costs, _LAST_ROUNDS, size_known=False)

    @property
    def mesh(self) -> Mesh:
        """The fitted surface, in the scan's millimetres."""
        matrix, centre, weights = self.pose
        vertices = self.shape.mean.vertices + np.tensordot(weights, self.modes, 1)
        return self.shape.mean.moved(vertices).transformed(np.column_stack([matrix, centre]))

    @property
    def size(self) -> float:
        """As a multiple of the mean shape's."""
        return float(np.abs(np.linalg.det(self.pose.matrix)) ** (1 / 3))

    def _improved(self, scan: PreparedScan, costs: BoneCosts, rounds: Sequence[float], size_known: bool) -> Self:
        pose, modes = self.pose, self.modes[:, self.probes]
        mean, mean_normals = self.shape.mean.vertices[self.probes], self.shape.mean.normals[self.probes]
        for spread in rounds:
            arms = (mean + np.tensordot(pose.weights, modes, 1)) @ pose.matrix.T
            normals = mean_normals @ pose.matrix.T
            normals /= np.linalg.norm(normals, axis=1, keepdims=True)
            profiles = Profiles.straight(scan, arms + pose.centre, normals, self.probes, 1.6 * spread + 2, _STEP)
            shifts, precisions, support = _soft_minima(profiles, costs(profiles), spread)
            growth = np.sum(arms * normals, axis=1) * (not size_known)
            bending = np.sum(modes * (normals @ pose.matrix), axis=2).T
            effects = np.column_stack([normals, np.cross(arms, normals), growth, bending])
            pose = _stepped(pose, effects, shifts, precisions * _INDEPENDENT_PROBES / len(shifts))
        return replace(self, pose=pose, support=support)


def _distinct(fits: Iterable[Fit]) -> list[Fit]:
    """Rank fits by their support, and leave out those that have met a better one, as they would end alike."""
    kept: list[tuple[Fit, FloatArray]] = []
    for fit in sorted(fits, key=lambda fit: -fit.support):
        matrix, centre, weights = fit.pose
        points = (fit.shape.mean.vertices[fit.probes] + np.tensordot(weights, fit.modes[:, fit.probes], 1)) @ matrix.T
        if all(np.linalg.norm(points + centre - other, axis=1).mean() > _MET for _, other in kept):
            kept.append((fit, points + centre))
    return [fit for fit, _ in kept]


def _soft_minima(profiles: Profiles, costs: FloatArray, spread: float) -> tuple[FloatArray, FloatArray, float]:
    """Give the expected place of the surface on each column, its precision, and the support for the base nodes."""
    offsets, is_seen = profiles.offsets, profiles.is_seen[:, profiles.columns.base]
    costs = profiles.where_seen(costs)
    chances = np.exp(-(costs - costs.min(axis=1, keepdims=True)) / _TEMPERATURE - (offsets / spread) ** 2 / 2)
    chances /= chances.sum(axis=1, keepdims=True)
    shifts = chances @ offsets
    variances = chances @ offsets**2 - shifts**2
    precisions = is_seen / (variances + shifts**2 / 2 + spread**2 / 4)
    gains = costs.mean(axis=1) - costs[:, np.abs(offsets) < 1.5 * _STEP].mean(axis=1)
    return shifts, precisions, float(np.sum(gains * is_seen)) / max(int(is_seen.sum()), len(gains) / 2)


def _stepped(pose: BonePose, effects: FloatArray, shifts: FloatArray, precisions: FloatArray) -> BonePose:
    """Take one Gauss-Newton step. The prior damps shift, turn and scale, and draws the weights to zero."""
    prior = np.concatenate([np.full(3, 5.0**-2), np.full(3, 0.15**-2), [0.03**-2], np.ones(len(pose.weights))])
    pulls = effects.T @ (precisions * shifts) - np.concatenate([np.zeros(7), pose.weights])
    step = np.linalg.solve((effects.T * precisions) @ effects + np.diag(prior), pulls)
    change = Rotation.from_rotvec(step[3:6]).as_matrix() * np.exp(step[6])
    return BonePose(change @ pose.matrix, pose.centre + step[:3], pose.weights + step[7:])


def _probes(shape: BoneShape) -> IntArray:
    """Choose the vertices whose columns a fit reads. The end of the shaft is seldom in view."""
    chances = np.sqrt(shape.mean.areas) * (np.abs(shape.mean.vertices[:, 2]) < SHAFT_START + _SHAFT_SPAN - 10)
    count = _PROBES if SHAFT_DIRECTION[shape.bone] else _PATELLAR_PROBES
    return np.searchsorted(chances.cumsum(), (np.arange(count) + 0.5) / count * chances.sum())


def _modes(shape: BoneShape) -> FloatArray:
    """Add to a shape's modes the strains that make a similarity affine, and a bend and a taper of the shaft."""
    vertices = shape.mean.vertices
    units = np.eye(3)
    strains = [np.outer(units[i], units[j]) + np.outer(units[j], units[i]) for i in range(3) for j in range(i + 1)]
    along = ((SHAFT_DIRECTION[shape.bone] * vertices[:, 2:] - SHAFT_START) / _SHAFT_SPAN).clip(0)
    shaft = []
    if SHAFT_DIRECTION[shape.bone]:
        from_axis = vertices - vertices[along[:, 0] > 0.5].mean(axis=0)
        shaft = [along * move * units[axis] for axis in range(2) for move in (3.0, 0.15 * from_axis)]
    return np.array([_STRAIN / 2 * vertices @ strain for strain in strains] + shaft + list(_FREEDOM * shape.modes))
