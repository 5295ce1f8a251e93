"""How well one label map of a knee matches another on the same grid."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import Array, BoolArray, FloatArray, IntArray
from cytomorph.knee.labels import CARTILAGE_OF, FEMUR, PATELLA, TIBIA, bones_in, bounding_box
from cytomorph.surfaces.volume import Volume

# Traced shafts end raggedly within this distance of where they are cut off.
_CUT_MARGIN_MM = 3.0
_MOST_MEASURED_FACES = 30_000


@dataclass(frozen=True)
class SurfaceScore:
    """How well one structure matches the truth.

    Attributes
    ----------
    signed, unsigned
        Mean distance in millimetres between the two surfaces, taken both ways. Positive means that the prediction is
        too large. For cartilage it is the joint's surface that counts, wherever either map has cartilage. NaN if
        there is nothing to measure.
    """

    dice: float
    signed: float
    unsigned: float


_NO_SCORE = SurfaceScore(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class _Faces:
    """The voxel faces that bound a mask, as the (n, 3) indices of the voxels on either side."""

    inner: IntArray
    outer: IntArray

    @property
    def centres(self) -> FloatArray:
        return (self.inner + self.outer) / 2


def dice(first: BoolArray, second: BoolArray) -> float:
    """Give the overlap of two masks, or NaN if both are empty."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else np.nan


def score_labels(predicted: Volume, truth: Volume) -> dict[int, SurfaceScore]:
    """Score the structures, by label value; the patella and its cartilage only if the truth has a patella.

    Pass maps from elsewhere through `labels.clean` first.

    A structure that the truth lacks is not scored, nor is the surface of a cartilage whose bone it lacks.
    """
    if predicted.values.shape != truth.values.shape:
        raise ValueError(f"predicted has shape {predicted.values.shape}, but truth has {truth.values.shape}")
    maps = (predicted.values, truth.values)
    axis, femur_is_first = _leg_axis(truth)
    scores = {}
    for bone in bones_in(truth.values):
        cartilage = CARTILAGE_OF[bone]
        box = bounding_box((maps[0] == bone) | (maps[1] == bone), 1)
        bones = [values[box] == bone for values in maps]
        uncut = _away_from_cut(bones, axis, femur_is_first == (bone == FEMUR), truth.spacing[axis]) | (bone == PATELLA)
        scores[bone] = SurfaceScore(dice(*bones), *_surface_errors(bones, [uncut, uncut], truth.spacing))

        box = bounding_box((maps[0] == cartilage) | (maps[1] == cartilage), np.ceil(5 / truth.spacing).astype(int))
        cartilages = [values[box] == cartilage for values in maps]
        solids = [mask | (values[box] == bone) for mask, values in zip(cartilages, maps, strict=True)]
        scores[cartilage] = SurfaceScore(dice(*cartilages), *_surface_errors(solids, cartilages, truth.spacing))
        if not bones[1].any():
            scores[bone], scores[cartilage] = _NO_SCORE, replace(_NO_SCORE, dice=scores[cartilage].dice)
        if not cartilages[1].any():
            scores[cartilage] = _NO_SCORE
    return scores


def _leg_axis(labels: Volume) -> tuple[int, bool]:
    """Find the grid axis that the shafts leave along, and whether the femur comes first on it."""
    femur, tibia = (np.argwhere(labels.values[::3, ::3, ::3] == bone) for bone in (FEMUR, TIBIA))
    if not len(femur) or not len(tibia):
        return 0, True
    run = (tibia.mean(axis=0) - femur.mean(axis=0)) * labels.spacing
    axis = int(np.abs(run).argmax())
    return axis, bool(run[axis] > 0)


def _away_from_cut(bones: list[BoolArray], axis: int, is_cut_at_start: bool, spacing: float) -> BoolArray:
    """Mark the layers that lie well short of the end of the shorter of two shafts."""
    others = tuple(other for other in range(3) if other != axis)
    direction = 1 if is_cut_at_start else -1
    reached = [np.cumsum(np.asarray(bone.any(axis=others))[::direction])[::direction] for bone in bones]
    is_kept = np.minimum(*reached) > np.ceil(_CUT_MARGIN_MM / spacing)
    return np.broadcast_to(np.expand_dims(is_kept, others), bones[0].shape)


def _surface_errors(solids: list[BoolArray], counted: list[BoolArray], spacing: FloatArray) -> tuple[float, float]:
    """Compare the surfaces of (predicted, true) solids, from the faces of each one's `counted` voxels."""
    faces = [_faces(solid) for solid in solids]
    if not all(len(surface.inner) for surface in faces):
        return np.nan, np.nan
    errors, areas = [], []
    for own, other, sign in ((0, 1, 1), (1, 0, -1)):
        chosen = np.flatnonzero(_at(counted[own], faces[own].inner))
        step = len(chosen) // _MOST_MEASURED_FACES + 1
        source = _Faces(faces[own].inner[chosen[::step]], faces[own].outer[chosen[::step]])
        tree = KDTree(faces[other].centres * spacing, balanced_tree=False, compact_nodes=False)
        distances = tree.query(source.centres * spacing)[0]
        errors.append(sign * np.where(_at(solids[other], source.inner), -distances, distances))
        areas.append(step / (np.abs(source.outer - source.inner) @ spacing))
    error, area = np.concatenate(errors), np.concatenate(areas)
    if not len(error):
        return np.nan, np.nan
    return float(np.average(error, weights=area)), float(np.average(np.abs(error), weights=area))


def _faces(mask: BoolArray) -> _Faces:
    inner, outer = [], []
    for axis, step in enumerate(np.eye(3, dtype=int)):
        changes = np.diff(mask, axis=axis)
        before = np.column_stack(np.unravel_index(np.flatnonzero(changes), changes.shape))
        is_entering = ~_at(mask, before)[:, None]
        inner.append(before + step * is_entering)
        outer.append(before + step * ~is_entering)
    return _Faces(np.concatenate(inner), np.concatenate(outer))


def _at(values: Array, indices: IntArray) -> Array:
    return values[tuple(indices.T)]
