"""Search an image for the specimen's centre, over position, scale, angle and side.

The channels of a scale are made once, upright. It is the trees that turn: their features, their votes, and the
directions of the channels that they read. The search is successive halving: many poses get a few votes, and a few
poses many.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from cytomorph.arrays import Array, BoolArray, ByteArray, FloatArray, IntArray
from cytomorph.forest.features import Features, pixel_differences
from cytomorph.forest.walking import find_leaves
from cytomorph.landmarks.cascade import patch
from cytomorph.landmarks.cascade.channels import UNSIGNED_CHANNELS, make_channels
from cytomorph.landmarks.cascade.stage import Stage
from cytomorph.landmarks.cascade.voting import tally_votes, vote_on_patches
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import Pose, as_pairs

# Each angle is a multiple of half the step between two channels' directions.
_ANGLES = 16
_TURNS = [Pose(1j ** (4 * angle / _ANGLES), 0j, mirrored) for mirrored in (False, True) for angle in range(_ANGLES)]
# Where the channels' four directions stand among the eight that a canvas has.
_DIRECTIONS = np.array([0, 4, 2, 6])
_PLANES = 1 + 2 * 8
# An image is searched only at scales at which it is between this few and this many specimen radii across.
_MIN_RADII, _MAX_RADII = 1.2, 60
# A cell holds one voter and one bin of the tally, and is this many of the finder's pixels wide.
_CELL = 3
# In cells.
_TILE, _MARGIN, _VOTER_REACH = 90, 5, 4
_ROW = _CELL * (_TILE + 2 * _MARGIN)
_SCREENING_TREES, _RANKING_TREES = 1, 4
_PEAKS = 2
# The byte of a gradient energy at which there is nothing to see.
_FLAT = 136


class Hypothesis(NamedTuple):
    """A pose in which a specimen may lie, and the height of the votes for it."""

    strength: float
    pose: Pose


class _Tile(NamedTuple):
    """A part of the image at one scale.

    Attributes
    ----------
    cells
        Maps the (x, y) of a cell to the image.
    channels : (height, _PLANES, _ROW) array
        Its rows are equally long in all tiles, so that the features' offsets are the same.
    is_voter : (rows, columns) array
    """

    cells: Pose
    channels: ByteArray
    is_voter: BoolArray


class Peaks(NamedTuple):
    """The poses in which a specimen may lie, and the height of the votes for each. The strongest comes first."""

    strengths: FloatArray
    factors: Array
    centres: Array
    mirrored: BoolArray

    def hypotheses(self, chosen: BoolArray | slice = slice(None)) -> list[Hypothesis]:
        """Turn the chosen peaks into pose hypotheses."""
        rows = zip(*(field[chosen].tolist() for field in self), strict=True)
        return [Hypothesis(strength, Pose(*pose)) for strength, *pose in rows]


@dataclass(frozen=True)
class Finder:
    """Proposes poses, with a stage that votes for the specimen's centre."""

    stage: Stage

    def screen(self, pyramid: Pyramid, radii: Iterable[float], sides: Sequence[bool]) -> Peaks:
        """Find the best few places at each radius and angle, on each of the sides that is mirrored or not."""
        diagonal, turns, found = np.hypot(pyramid.width, pyramid.height), _turns_on(sides), []
        for tile in self._tiles(pyramid, (one for one in radii if _MIN_RADII <= diagonal / one <= _MAX_RADII)):
            _, is_near = _highest_peaks(self._tallies(tile, turns, tile.is_voter, _SCREENING_TREES))
            tallies = self._tallies(tile, turns, is_near & tile.is_voter, _RANKING_TREES)
            found.append(self._peaks(tile, turns, tallies, _highest_peaks(tallies)[0]))
        return _merged(found)

    def scan(self, pyramid: Pyramid, radii: Iterable[float], sides: Sequence[bool]) -> Peaks:
        """Find every place at which votes peak. That takes several times as long as `screen`."""
        turns, found = _turns_on(sides), []
        for tile in self._tiles(pyramid, radii):
            tallies = self._tallies(tile, turns, tile.is_voter, _RANKING_TREES)
            is_top = tallies >= cv2.dilate(_stacked(tallies), np.ones((3, 3))).reshape(tallies.shape)
            found.append(self._peaks(tile, turns, tallies, np.argwhere(is_top & (tallies > tallies.max() / 4))))
        return _merged(found)

    def verify(self, pyramid: Pyramid, poses: Sequence[Pose]) -> list[Hypothesis]:
        """Let all trees vote on a patch in each pose, and move it to their peak. The strongest comes first."""
        if not poses:
            return []
        stage, centres = self.stage, np.array([pose.centre for pose in poses])
        x_steps, y_steps = np.array([pose.axes() for pose in poses]).T / stage.settings.resolution
        channels = make_channels(pyramid.cut(centres, x_steps, y_steps, patch.SHAPE), unsigned=True)
        forest, roots, grid = (
            stage.forest,
            stage.roots.repeat(len(poses), axis=0),
            patch.voter_grid(stage.voter_spacing),
        )
        moves, strengths, _ = vote_on_patches(channels, forest.splits, roots, forest.leaves, stage.features, grid)
        centres = centres + moves.real * x_steps + moves.imag * y_steps
        return [
            Hypothesis(math.exp(strengths[index]), poses[index]._replace(centre=complex(centres[index])))
            for index in np.argsort(-strengths, kind="stable")
        ]

    @cached_property
    def _features(self) -> list[Features]:
        return [_turned_features(self.stage.comparisons, turn) for turn in _TURNS]

    def _tiles(self, pyramid: Pyramid, radii: Iterable[float]) -> Iterator[_Tile]:
        """Cover the image with overlapping tiles, which bounds the memory."""
        for radius in radii:
            pixel, size = radius / self.stage.settings.resolution, np.array([pyramid.width, pyramid.height])
            n_cells = np.ceil(size / pixel / _CELL).astype(int)
            counts = np.ceil((n_cells - 2 * _VOTER_REACH).clip(1) / (_TILE - 2 * _VOTER_REACH)).astype(int)
            steps = -(-(n_cells - 2 * _VOTER_REACH) // counts)
            columns, rows = (steps + 2 * _VOTER_REACH + 2 * _MARGIN).tolist()
            for place in np.ndindex(*counts):
                cells = Pose(_CELL * pixel, complex(*(place * steps - _MARGIN + 0.45)) * _CELL * pixel)
                yield _cut_tile(pyramid, cells, rows, columns)

    def _tallies(self, tile: _Tile, turns: IntArray, is_voter: BoolArray, n_trees: int) -> FloatArray:
        """Let cells vote in each turn: the same ones in all, or its own. The result is (n_turns, rows, columns)."""
        forest, roots, buffer = self.stage.forest, self.stage.roots[0, :n_trees], tile.channels.reshape(-1)
        tallies = np.zeros((len(turns), *tile.is_voter.shape), np.float32)
        *owners, rows, columns = np.unravel_index(np.flatnonzero(is_voter), is_voter.shape)
        cells, samples = np.column_stack([columns, rows]), _CELL * (rows * _PLANES * _ROW + columns)
        bounds = np.searchsorted(owners[0], np.arange(len(turns) + 1)).tolist() if owners else None
        for index, turn in enumerate(turns.tolist()):
            own, (x_step, y_step) = slice(*bounds[index : index + 2]) if bounds else slice(None), _TURNS[turn].axes()
            reached = find_leaves(forest.splits, roots, buffer, samples[own], self._features[turn])
            tally_votes(forest.leaves, reached, cells[own], x_step / _CELL, y_step / _CELL, tallies[index])
        return np.asarray(cv2.GaussianBlur(_stacked(tallies), (3, 3), 0), np.float32).reshape(tallies.shape)

    def _peaks(self, tile: _Tile, turns: IntArray, tallies: FloatArray, places: IntArray) -> Peaks:
        indices, rows, columns = places[tallies[*places.T] > 0].T
        radius = abs(tile.cells.factor) / _CELL * self.stage.settings.resolution
        mirrored, angles = np.divmod(turns[indices], _ANGLES)
        factors = radius * np.exp(2j * np.pi * angles / _ANGLES)
        return Peaks(tallies[indices, rows, columns], factors, tile.cells.apply(columns + 1j * rows), mirrored > 0)


def _turns_on(sides: Sequence[bool]) -> IntArray:
    return np.flatnonzero([turn.mirrored in sides for turn in _TURNS])


def _merged(parts: Sequence[Peaks]) -> Peaks:
    if not parts:
        return Peaks(np.empty(0), np.empty(0, complex), np.empty(0, complex), np.empty(0, bool))
    fields = [np.concatenate(field) for field in zip(*parts, strict=True)]
    order = np.argsort(-fields[0], kind="stable")
    return Peaks(*(field[order] for field in fields))


def distinct(poses: Iterable[Pose], count: int) -> list[Pose]:
    """Give the first poses from which the cascade would probably not end in the same place."""
    kept: list[Pose] = []
    for pose in poses:
        if len(kept) < count and not any(_are_alike(pose, other) for other in kept):
            kept.append(pose)
    return kept


def _are_alike(pose: Pose, other: Pose) -> bool:
    near = abs(pose.centre - other.centre) < 0.25 * abs(pose.factor)
    return pose.mirrored == other.mirrored and near and abs(np.log(pose.factor / other.factor)) < 0.25


def _cut_tile(pyramid: Pyramid, cells: Pose, rows: int, columns: int) -> _Tile:
    pixels, height, width = cells._replace(factor=cells.factor / _CELL), _CELL * rows, _CELL * columns
    canvas = pyramid.cut(pixels.apply(np.array([complex(width // 2, height // 2)])), *pixels.axes(), (height, width))
    energy, *directed = make_channels(canvas, unsigned=True)[0, UNSIGNED_CHANNELS.start :]
    channels = np.empty((height, _PLANES, _ROW), np.uint8)
    channels[:, 0, :width] = energy
    for first, group in ((1, directed[:4]), (9, directed[4:8])):
        in_turn = [group[index] for index in np.argsort(_DIRECTIONS)]
        for step, (plane, following) in enumerate(zip(in_turn, [*in_turn[1:], in_turn[0]], strict=True)):
            channels[:, first + 2 * step, :width] = plane
            channels[:, first + 2 * step + 1, :width] = cv2.addWeighted(plane, 0.5, following, 0.5, 0)
    inner = (slice(_MARGIN, -_MARGIN),) * 2
    is_voter = np.zeros((rows, columns), bool)
    is_voter[inner] = cv2.dilate(energy[::_CELL, ::_CELL], np.ones((5, 5)))[inner] > _FLAT
    return _Tile(cells, channels, is_voter)


def _turned_features(comparisons: IntArray, turn: Pose) -> Features:
    """Give the features that read on an upright tile what the trees would read on one in this pose."""
    directions = (round(np.angle(turn.factor) / (2 * np.pi) * _ANGLES) + (-1) ** turn.mirrored * _DIRECTIONS) % 8
    planes = np.concatenate([[0], 1 + directions, 9 + directions])[comparisons[..., 0] - UNSIGNED_CHANNELS.start]
    x, y = (
        np.rint(as_pairs(turn.turn(comparisons[..., 2] + 1j * comparisons[..., 1])))
        .clip(-patch.FEATURE_REACH, patch.FEATURE_REACH)
        .T
    )
    return pixel_differences(np.dstack([y.T, planes, x.T]), (1, _PLANES, _ROW))


def _highest_peaks(tallies: FloatArray) -> tuple[IntArray, BoolArray]:
    """Give the (turn, row, column) of each tally's highest peaks, and mark the cells that can vote for them."""
    n_turns, rows, columns = tallies.shape
    left, is_near, peaks = tallies.copy(), np.zeros(tallies.shape, bool), []
    turns, reach = np.arange(n_turns), patch.voter_grid(_CELL) // _CELL
    for _ in range(_PEAKS):
        row, column = np.divmod(left.reshape(n_turns, -1).argmax(axis=1), columns)
        peaks.append(np.column_stack([turns, row, column]))
        around = (
            turns[:, None],
            (row[:, None] + reach[:, 1]).clip(0, rows - 1),
            (column[:, None] + reach[:, 0]).clip(0, columns - 1),
        )
        left[around], is_near[around] = 0, True
    return np.concatenate(peaks), is_near


def _stacked(tallies: FloatArray) -> Array:
    """View the tallies as one image. Their margins keep them apart."""
    return tallies.reshape(-1, tallies.shape[-1])
