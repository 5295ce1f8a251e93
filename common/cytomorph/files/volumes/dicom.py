"""One volume from DICOM files. Slices are ordered by position, never by number."""

from pathlib import Path

import numpy as np
from pydicom.misc import is_dicom

from cytomorph.arrays import Array, FloatArray
from cytomorph.files.errors import VolumeError
from cytomorph.files.names import some_of
from cytomorph.files.volumes import itk
from cytomorph.files.volumes.dicom_slices import Slice, slices_in, undecodable
from cytomorph.files.volumes.exams import choose_stack
from cytomorph.files.volumes.scan import Choice, Scan, check_shape
from cytomorph.surfaces.volume import Volume

_SAME_PLACE_MM = 0.01
# As a share of the distance between slices. Headers round positions to a few digits.
_POSITION_TOLERANCE = 0.1


def read(paths: list[Path], choice: Choice) -> Scan:
    stack, notes = choose_stack([piece for path in paths if is_dicom(path) for piece in slices_in(path)], choice)
    first = stack.slices[0]
    check_shape((len(stack.slices), *first.shape))
    slices = sorted(stack.slices, key=lambda piece: float(piece.position @ first.normal))
    distance = _even_distance(slices, first.normal, stack.unplaced)
    affine = np.eye(4)
    affine[:3] = np.column_stack([first.normal * distance, *first.steps, slices[0].position])
    return Scan(Volume(_pixels(slices), affine), is_oriented=True, notes=tuple(notes), stated_side=first.side)


def _even_distance(slices: list[Slice], normal: FloatArray, unplaced: list[str]) -> float:
    positions = np.array([piece.position for piece in slices])
    gaps = np.diff(positions @ normal)
    worst = int(np.argmin(gaps) if gaps.min() < _SAME_PLACE_MM else np.argmax(np.abs(gaps - np.median(gaps))))
    pair = f"{slices[worst].path.name} and {slices[worst + 1].path.name}"
    if gaps[worst] < _SAME_PLACE_MM:
        raise VolumeError(f"{pair} lie at the same place. Put one repeat in a folder of its own.")
    tolerance = _POSITION_TOLERANCE * gaps.mean()
    if np.ptp(gaps) > 2 * tolerance:
        cause = f"No position is stated in {some_of(unplaced)}." if unplaced else "Are files missing?"
        raise VolumeError(f"{pair} lie {gaps[worst]:.3g} mm apart, and most slices {np.median(gaps):.3g} mm. {cause}")
    expected = positions[0] + np.outer(np.arange(len(slices)) * gaps.mean(), normal)
    if np.linalg.norm(positions - expected, axis=1).max() > tolerance:
        raise VolumeError("its slices are not stacked evenly and squarely. Resample it to NIfTI first.")
    return float(gaps.mean())


def _pixels(slices: list[Slice]) -> Array:
    frames: dict[Path, Array] = {}
    for path in {piece.path for piece in slices}:
        try:
            frames[path] = itk.dicom_frames(path)
        except (RuntimeError, ValueError) as error:
            raise undecodable(path) from error
    return np.stack([frames[piece.path][piece.frame] for piece in slices])
