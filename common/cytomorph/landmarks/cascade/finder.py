"""Search an image for the specimen's centre, over position, scale, rotation and side."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.forest.walking import find_leaves
from cytomorph.landmarks.cascade import patch
from cytomorph.landmarks.cascade.channels import make_channels
from cytomorph.landmarks.cascade.stage import Stage
from cytomorph.landmarks.cascade.voting import find_peak, smooth_tally, tally_votes
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import Pose, as_pairs

_MARGIN = 16
# A few trees pick the bearings on which all trees then vote.
_GLANCING_TREES, _CLOSE_LOOKS = 4, 30
# An image is searched only at scales at which it is between this few and this many specimen radii across.
_MIN_RADII, _MAX_RADII = 1.2, 60
# In the finder's pixels.
_TILE, _OVERLAP, _PEAK_WIDTH = 256, 12, 9


class Sighting(NamedTuple):
    strength: float
    pose: Pose


def best_sightings(finder: Stage, pyramid: Pyramid, bearings: Iterable[Pose], count: int) -> list[Pose]:
    """Look for a specimen with the scale, angle and side of each bearing, and give the likeliest distinct poses."""
    diagonal = np.hypot(pyramid.width, pyramid.height)
    possible = [bearing for bearing in bearings if _MIN_RADII <= diagonal / abs(bearing.factor) <= _MAX_RADII]
    if len(possible) > _CLOSE_LOOKS:
        glances = _ranked(_look(finder, finder.roots[0, :_GLANCING_TREES], pyramid, bearing) for bearing in possible)
        possible = [pose for _, pose in glances[:_CLOSE_LOOKS]]
    sightings = _ranked(_look(finder, finder.roots[0], pyramid, bearing) for bearing in possible)
    poses: list[Pose] = []
    for _, pose in sightings:
        if len(poses) < count and not any(_are_alike(pose, other) for other in poses):
            poses.append(pose)
    return poses


def _ranked(sightings: Iterable[Sighting]) -> list[Sighting]:
    return sorted(sightings, key=lambda seen: -seen.strength)


def _are_alike(pose: Pose, other: Pose) -> bool:
    """Tell whether the cascade would probably end in the same place from both poses."""
    near = abs(pose.centre - other.centre) < 0.25 * abs(pose.factor)
    return pose.mirrored == other.mirrored and near and abs(np.log(pose.factor / other.factor)) < 0.25


def all_sightings(finder: Stage, pyramid: Pyramid, bearing: Pose) -> Iterator[Sighting]:
    """Give every peak of a few trees' votes at this bearing. The image is taken in tiles, which bounds the memory."""
    canvas, reach = _canvas(finder, pyramid, bearing)
    counts = 2 * reach // _TILE + 1
    half = reach // counts + 1
    for x, y in np.ndindex(*counts):
        offset = complex(*((2 * np.array([x, y]) + 1 - counts) * half))
        tile = canvas._replace(centre=complex(canvas.apply(np.array(offset))))
        rim = np.where(counts > 1, _OVERLAP, 0)
        tally = _tally(finder, finder.roots[0, :_GLANCING_TREES], pyramid, tile, half + rim)
        is_peak = (tally >= cv2.dilate(tally, np.ones((_PEAK_WIDTH, _PEAK_WIDTH)))) & (tally > tally.max() / 4)
        rows, columns = np.nonzero(is_peak)
        places = columns - tally.shape[1] // 2 + 1j * (rows - tally.shape[0] // 2)
        own = (np.abs(as_pairs(places)) <= half).all(axis=1)
        for height, centre in zip(tally[is_peak][own].tolist(), tile.apply(places[own]).tolist(), strict=True):
            yield Sighting(height, bearing._replace(centre=centre))


def _look(finder: Stage, roots: IntArray, pyramid: Pyramid, bearing: Pose) -> Sighting:
    """Turn and scale the whole image to the bearing, and let all of it vote."""
    canvas, reach = _canvas(finder, pyramid, bearing)
    place, height = find_peak(_tally(finder, roots, pyramid, canvas, reach))
    centre = canvas.apply(np.array(place - complex(*(reach + _MARGIN))))
    return Sighting(height, bearing._replace(centre=complex(centre)))


def _canvas(finder: Stage, pyramid: Pyramid, bearing: Pose) -> tuple[Pose, IntArray]:
    """Give the finder's pixels around the image's centre, and how many of them the image reaches along x and y."""
    far_corner = complex(pyramid.width - 1, pyramid.height - 1)
    canvas = Pose(bearing.factor / finder.settings.resolution, far_corner / 2, bearing.mirrored)
    return canvas, np.abs(as_pairs(canvas.inverse(np.array([0, far_corner.real])))).max(axis=0).astype(int)


def _tally(finder: Stage, roots: IntArray, pyramid: Pyramid, canvas: Pose, reach: IntArray) -> FloatArray:
    (reach_x, reach_y), spacing = reach.tolist(), finder.settings.voter_spacing
    shape = (2 * (reach_y + _MARGIN), 2 * (reach_x + _MARGIN))
    grid = (np.arange(-reach_x, reach_x + 1, spacing) + 1j * np.arange(-reach_y, reach_y + 1, spacing)[:, None]).ravel()
    voters = _pixels(grid[pyramid.contains(canvas.apply(grid))] + complex(reach_x + _MARGIN, reach_y + _MARGIN))
    tally = np.zeros(shape, np.float32)
    if not len(voters):
        return tally
    channels = make_channels(
        pyramid.cut(np.array([canvas.centre]), *canvas.axes(), shape), unsigned=finder.settings.unsigned
    )
    samples, features = voters[:, 1] * shape[1] + voters[:, 0], patch.features_for(finder.comparisons, shape)
    reached = find_leaves(finder.forest.splits, roots, channels.reshape(-1), samples, features)
    tally_votes(finder.forest.leaves, reached, voters, tally)
    return smooth_tally(tally)


def _pixels(places: Array) -> IntArray:
    return as_pairs(places).astype(np.int64)
