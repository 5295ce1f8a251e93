"""One volume from DICOM files: the knee scan among an exam's series and echoes, with its slices ordered by position."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydicom.misc import is_dicom

from cytomorph.arrays import Array, FloatArray
from cytomorph.errors import VolumeError
from cytomorph.files.names import counted, some_of
from cytomorph.files.volumes import itk
from cytomorph.files.volumes.dicom_slices import DicomSlice, slices_in, undecodable
from cytomorph.files.volumes.scan import Scan, SeriesChoice, check_shape
from cytomorph.knee.choices import THICKEST_SLICE_MM
from cytomorph.surfaces.volume import Volume

_SAME_PLACE_MM = 0.01
# As a share of the distance between slices. Headers round positions to a few digits.
_POSITION_TOLERANCE = 0.1

Item = TypeVar("Item")

# Localisers and screen captures often lie beside the series that was meant.
_FEWEST_SLICES = 10
_PLANES = ("sagittal", "coronal", "axial")


def read(paths: list[Path], choice: SeriesChoice) -> Scan:
    """Read the chosen scan among these files."""
    stack, notes = choose_stack([piece for path in paths if is_dicom(path) for piece in slices_in(path)], choice)
    first = stack.slices[0]
    check_shape((len(stack.slices), *first.shape))
    slices = sorted(stack.slices, key=lambda piece: float(piece.position @ first.normal))
    distance = _even_distance(slices, first.normal, stack.unplaced)
    affine = np.eye(4)
    affine[:3] = np.column_stack([first.normal * distance, *first.steps, slices[0].position])
    return Scan(Volume(_pixels(slices), affine), is_oriented=True, notes=tuple(notes), stated_side=first.side)


def _even_distance(slices: list[DicomSlice], normal: FloatArray, unplaced: list[str]) -> float:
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


def _pixels(slices: list[DicomSlice]) -> Array:
    frames: dict[Path, Array] = {}
    for path in {piece.path for piece in slices}:
        try:
            frames[path] = itk.dicom_frames(path)
        except (RuntimeError, ValueError) as error:
            raise undecodable(path) from error
    return np.stack([frames[piece.path][piece.frame] for piece in slices])


@dataclass(frozen=True)
class Stack:
    """The slices of one echo of a series that lie alike, and the names of its other files."""

    slices: list[DicomSlice]
    strays: list[str]
    unplaced: list[str]

    @property
    def first(self) -> DicomSlice:
        """A slice that stands for all."""
        return self.slices[0]

    @property
    def distance(self) -> float:
        """The usual millimetres between slices."""
        depths = np.unique(np.round([piece.position @ self.first.normal for piece in self.slices], 2))
        return float(np.median(np.diff(depths))) if len(depths) > 1 else np.inf

    @property
    def plane(self) -> str:
        """Sagittal, coronal or axial."""
        return _PLANES[int(np.abs(self.first.normal).argmax())]

    def __str__(self) -> str:
        series, slices = self.first.series, counted(len(self.slices), f"{self.plane} slice")
        apart = f" of {self.distance:.2g} mm" if np.isfinite(self.distance) else ""
        return f'series {series.number} "{series.description}" ({slices}{apart})'


def choose_stack(slices: Sequence[DicomSlice], choice: SeriesChoice) -> tuple[Stack, list[str]]:
    """Give the chosen or else the obvious stack, and notes on what was passed over."""
    # A copy of a file counts once.
    distinct = {(piece.instance, piece.frame, piece.series, piece.position.tobytes()): piece for piece in slices}
    exam = [echoes for group in _series_in(distinct.values()) if (echoes := _echoes_in(group))]
    if not exam:
        lacking = f" ({_listed(_names(slices), 3)} do not)" if slices else ""
        raise VolumeError(f"holds no DICOM slices that state their position, direction and pixel size{lacking}.")
    exam.sort(key=lambda echoes: _first(echoes).first.series.number or 0)
    echoes = _chosen_series(exam, choice.series)
    times = _listed(f"{n} ({s.first.echo.time:g} ms)" if s.first.echo.time else str(n) for n, s in echoes.items())
    echo = min(echoes) if choice.echo is None else choice.echo
    if echo not in echoes:
        raise VolumeError(f"has no echo {echo}, only {times}. Choose one with --echo.")
    stack = echoes[echo]
    if len(stack.slices) == 1:
        raise VolumeError("holds a single slice. Give the folder with the whole series.")
    others = _listed(str(_first(other)) for other in exam if other is not echoes)
    notes = {
        f"Took {stack}, and not {others}. --series chooses another.": others,
        f"Took echo {echo} of the echoes {times}. --echo chooses another.": len(echoes) > 1,
        f"Passed over {_listed(stack.strays)}: not of the kind, size and direction of the other slices.": stack.strays,
        f"Passed over {_listed(stack.unplaced)}: no position, direction or pixel size is stated.": stack.unplaced,
    }
    return stack, [note for note, applies in notes.items() if applies]


def _listed(names: Iterable[str], limit: int = 20) -> str:
    return some_of(list(names), limit)


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _names(slices: Iterable[DicomSlice]) -> list[str]:
    return list(dict.fromkeys(piece.path.name for piece in slices))


def _first(echoes: Mapping[int, Stack]) -> Stack:
    return echoes[min(echoes)]


def _series_in(slices: Iterable[DicomSlice]) -> list[list[DicomSlice]]:
    """Group slices by series. Some scanners export each echo as a series of its own, under the same number and name."""
    found = []
    for namesakes in _grouped(slices, lambda piece: piece.series._replace(uid="")):
        parts = _grouped(namesakes, lambda piece: piece.series.uid)
        echoes = [echo for part in parts for echo in {piece.echo for piece in part}]
        found += [namesakes] if len(set(echoes)) == len(echoes) else parts
    return found


def _echoes_in(series: list[DicomSlice]) -> dict[int, Stack]:
    """Give a series' stacks by their echo's number or, where the files give none that differ, by its rank."""
    placed, unplaced = [piece for piece in series if piece.is_placed], [p for p in series if not p.is_placed]
    if not placed:
        return {}
    slices = _most_alike(placed)
    kept = set(slices)
    strays = _names(piece for piece in placed if piece not in kept)
    is_repeated = len({tuple(piece.position.round(2)) for piece in slices}) < len(slices)
    groups = sorted(_grouped(slices, lambda piece: piece.echo if is_repeated else None), key=lambda g: g[0].echo)
    numbers = [group[0].echo.number for group in groups]
    if not all(numbers) or len(set(numbers)) < len(numbers):
        numbers = list(range(1, len(groups) + 1))
    return {number: Stack(group, strays, _names(unplaced)) for number, group in zip(numbers, groups, strict=True)}


def _most_alike(slices: list[DicomSlice]) -> list[DicomSlice]:
    slices = [piece for piece in slices if piece.is_magnitude] or slices
    slices = [piece for piece in slices if not piece.is_localiser] or slices
    groups: list[list[DicomSlice]] = []
    for piece in slices:
        alike = (g for g in groups if g[0].shape == piece.shape and np.abs(g[0].steps - piece.steps).max() < 1e-3)
        if group := next(alike, None):
            group.append(piece)
        else:
            groups.append([piece])
    return max(groups, key=len)


def _chosen_series(exam: list[dict[int, Stack]], number: int | None) -> dict[int, Stack]:
    listed = _listed(str(_first(echoes)) for echoes in exam)
    found = [echoes for echoes in exam if number in (None, _first(echoes).first.series.number)]
    if not found:
        raise VolumeError(f"has no series {number}, only {listed}. Choose one with --series.")

    def prefer(*tests: Callable[[Stack], bool]) -> None:
        for test in tests:
            found[:] = [echoes for echoes in found if test(_first(echoes))] or found

    prefer(lambda stack: len(stack.slices) >= _FEWEST_SLICES, lambda stack: not stack.first.is_localiser)
    if len({_first(echoes).first.series.study for echoes in found}) > 1:
        raise VolumeError(f"holds several scans of different people or visits: {listed}. Give each its own folder.")
    prefer(lambda stack: stack.first.is_magnitude, lambda stack: stack.distance <= THICKEST_SLICE_MM)
    prefer(lambda stack: not stack.first.is_derived, lambda stack: stack.plane == "sagittal")
    if len(found) > 1:
        is_numbered = len({_first(echoes).first.series.number for echoes in found}) == len(found)
        advice = (
            "Choose one with --series" if is_numbered else "Put the files of the one to use in a folder of their own"
        )
        raise VolumeError(f"holds several scans: {listed}. {advice}.")
    return found[0]


def scans_among(folders: Mapping[Path, Sequence[Path]], choice: SeriesChoice) -> list[Path]:
    """Tell from one file of each which of these folders of DICOM files are scans, and which together form an exam.

    An exam counts as one scan, unless several of its folders suit equally, as those of a left and a right knee do.
    """
    samples = {folder: _sample(files) for folder, files in folders.items()}
    known = {folder: pieces for folder, pieces in samples.items() if pieces and pieces[0].series.study[1]}
    scans = [folder for folder in folders if folder not in known]
    for study in _grouped(known, lambda folder: known[folder][0].series.study):
        exam = Path(os.path.commonpath(study))
        if any(folder.is_relative_to(exam) for folder in folders if folder not in study):
            exam = study[0]
        suited = [
            folder
            for folder in study
            if len(folders[folder]) * len(known[folder]) >= _FEWEST_SLICES and _suits(known[folder][0], choice)
        ]
        numbers, echoes = {known[one][0].series.number for one in suited}, {known[one][0].echo for one in suited}
        is_one_series = len(numbers) <= 1 and len(echoes) == len(suited)
        is_whole = all(folder.is_relative_to(exam) for folder in study)
        scans += [exam] if is_whole and is_one_series else suited or study
    return sorted(scans, key=lambda scan: next(at for at, one in enumerate(folders) if one.is_relative_to(scan)))


def _suits(piece: DicomSlice, choice: SeriesChoice) -> bool:
    if choice.series is not None:
        return piece.series.number == choice.series
    return not (piece.is_localiser or piece.is_derived) and piece.thickness <= THICKEST_SLICE_MM


def _sample(files: Sequence[Path]) -> list[DicomSlice]:
    try:
        return list(slices_in(files[len(files) // 2]))
    except Exception:  # Reading the folder will name the damage, without ending the batch.
        return []
