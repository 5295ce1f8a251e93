"""Several landmark files as one, in which a person's point beats a prediction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cytomorph.dataset import Origin, Specimen
from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.table import LandmarkTable
from cytomorph.files.names import some_of
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.several import match_specimens

_RANKS = {None: 0, Origin.PREDICTED: 1, Origin.ACCEPTED: 2, Origin.REJECTED: 3, Origin.CORRECTED: 4, Origin.PLACED: 4}
# Formats round differently.
_SAME_PLACE = 1.0
_LABELS = ("id", "scale", "width", "height", "mirrored", "reflected", "group", "as_displayed")


def by_image(table: LandmarkTable) -> dict[str, list[Specimen]]:
    """Give the specimens by their image's key, or by its name where it has not been found. Several are numbered."""
    specimens: dict[str, list[Specimen]] = {}
    for specimen in table.with_numbers().specimens:
        specimens.setdefault(specimen.ref.key, []).append(specimen)
    for key, listed in specimens.items():
        # A numbered specimen without points may be a prediction that a person rejected.
        numbers = {one.number for one in listed if one.is_digitised}
        bare = {one.number: one for one in listed if one.number and one.number not in numbers and any(one.origin)}
        several = specimens[key] = [*(one for one in listed if one.is_digitised), *bare.values()] or listed[:1]
        if len(several) > 1 and len({one.number for one in several} - {None}) < len(several):
            raise LandmarkFileError(
                f"{table.source}: two specimens, {several[0].image} and {several[1].image}, both belong to one image, "
                "and lie on top of each other. Keep one set of landmarks for each specimen."
            )
        several.sort(key=lambda one: one.number or 0)
    return specimens


def merged(tables: Sequence[LandmarkTable]) -> LandmarkTable:
    """Join tables that are in pixels, point by point. Of two predictions, the later file's wins."""
    if len(tables) == 1:
        return tables[0]
    names, source = _shared_names(tables), " and ".join(table.source for table in tables)
    y_axis = tables[0].y_axis if all(table.y_axis == tables[0].y_axis for table in tables) else None
    specimens: dict[str, list[Specimen]] = {}
    for table in tables:
        for image, given in by_image(table.with_y_axis(y_axis or "down")).items():
            later = [specimen.reordered(table.names, names) for specimen in given]
            specimens[image] = _all_joined(specimens[image], later, names, source) if image in specimens else later
    every = [specimen for several in specimens.values() for specimen in several]
    notes = [f"{table.source}: {note}" for table in tables for note in table.notes]
    states_origins = any(table.states_origins for table in tables)
    return LandmarkTable(source, names, every, y_axis or "down", notes, "px", True, states_origins)


def _shared_names(tables: Sequence[LandmarkTable]) -> tuple[str, ...]:
    fullest = max(tables, key=lambda table: len(table.names))
    for table in tables:
        is_whole = len(table.names) in (0, len(fullest.names))
        if not {*table.names} <= {*fullest.names} or not (is_whole or table.named):
            raise LandmarkFileError(
                f"{table.source}: its landmarks ({some_of(table.names)}) are not those of {fullest.source} "
                f"({some_of(fullest.names)}). --names names those of a file that only numbers them."
            )
    return fullest.names


def _all_joined(earlier: list[Specimen], later: list[Specimen], names: Sequence[str], source: str) -> list[Specimen]:
    """Join an image's specimens by where they lie, since two files may number them differently."""
    if all(one.number is None for one in (*earlier, *later)):
        return [_joined(earlier[0], later[0], names, source)]
    joined = {
        one.number or 1: replace(one, number=one.number or 1) for one in earlier if one.is_digitised or one.number
    }
    known = list(joined)
    matches = match_specimens(*([as_complex(one.points) for one in several] for several in (later, joined.values())))
    for index, specimen in enumerate(later):
        if index in matches:
            joined[known[matches[index]]] = _joined(joined[known[matches[index]]], specimen, names, source)
        elif specimen.is_digitised:
            number = (
                specimen.number if specimen.number and specimen.number not in joined else max(joined, default=0) + 1
            )
            joined[number] = replace(specimen, number=number)
    return [joined[number] for number in sorted(joined)] or earlier


def _joined(earlier: Specimen, later: Specimen, names: Sequence[str], source: str) -> Specimen:
    before, after = (np.array([_RANKS[origin] for origin in one.origin]) for one in (earlier, later))
    distances = np.linalg.norm(earlier.points - later.points, axis=1)
    are_peoples = np.minimum(before, after) == _RANKS[Origin.PLACED]
    if (disputed := are_peoples & (distances > _SAME_PLACE)).any():
        raise LandmarkFileError(
            f"{source}: people put landmark {names[disputed.argmax()]} of {earlier.label} in two places, "
            f"{distances[disputed.argmax()]:.1f} pixels apart. Remove the wrong one from its file."
        )
    if earlier.scale and later.scale and not np.isclose(earlier.scale, later.scale, rtol=1e-3, atol=0):
        raise LandmarkFileError(f"{source}: give {earlier.image} two different scales.")
    wins = (after >= before) & ~are_peoples
    return replace(
        earlier,
        points=np.where(wins[:, None], later.points, earlier.points),
        origin=tuple(
            new if is_won else old for old, new, is_won in zip(earlier.origin, later.origin, wins, strict=True)
        ),
        confidence=np.where(wins, later.confidence, earlier.confidence),
        radius=np.where(wins, later.radius, earlier.radius),
        extras={**later.extras, **earlier.extras},
        **{label: getattr(later, label) for label in _LABELS if getattr(earlier, label) is None},
    )
