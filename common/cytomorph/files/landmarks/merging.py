"""Several landmark files as one, in which a person's point beats a prediction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cytomorph.dataset import Origin, Specimen
from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.table import LandmarkTable
from cytomorph.files.names import some_of

_RANKS = {None: 0, Origin.PREDICTED: 1, Origin.ACCEPTED: 2, Origin.REJECTED: 3, Origin.CORRECTED: 4, Origin.PLACED: 4}
# Formats round differently.
_SAME_PLACE = 1.0
_LABELS = ("id", "scale", "width", "height", "mirrored", "reflected", "group", "as_displayed")


def one_for_each_image(table: LandmarkTable) -> dict[str, Specimen]:
    """Give the specimens by their image's key, or by its name where it has not been found."""
    specimens: dict[str, Specimen] = {}
    for specimen in table.specimens:
        first = specimens.setdefault(specimen.ref.key, specimen)
        if first is not specimen and specimen.is_digitised:
            if first.is_digitised:
                raise LandmarkFileError(
                    f"{table.source}: two specimens, {first.image} and {specimen.image}, both belong to one image. "
                    "Keep one set of landmarks for each image."
                )
            specimens[specimen.ref.key] = specimen
    return specimens


def merged(tables: Sequence[LandmarkTable]) -> LandmarkTable:
    """Join tables that are in pixels, point by point. Of two predictions, the later file's wins."""
    if len(tables) == 1:
        return tables[0]
    names, source = _shared_names(tables), " and ".join(table.source for table in tables)
    y_axis = tables[0].y_axis if all(table.y_axis == tables[0].y_axis for table in tables) else None
    specimens: dict[str, Specimen] = {}
    for table in tables:
        for image, given in one_for_each_image(table.with_y_axis(y_axis or "down")).items():
            specimen = given.reordered(table.names, names)
            specimens[image] = _joined(specimens[image], specimen, names, source) if image in specimens else specimen
    notes = [f"{table.source}: {note}" for table in tables for note in table.notes]
    states_origins = any(table.states_origins for table in tables)
    return LandmarkTable(source, names, [*specimens.values()], y_axis or "down", notes, "px", True, states_origins)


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


def _joined(earlier: Specimen, later: Specimen, names: Sequence[str], source: str) -> Specimen:
    before, after = (np.array([_RANKS[origin] for origin in one.origin]) for one in (earlier, later))
    distances = np.linalg.norm(earlier.points - later.points, axis=1)
    are_peoples = np.minimum(before, after) == _RANKS[Origin.PLACED]
    if (disputed := are_peoples & (distances > _SAME_PLACE)).any():
        raise LandmarkFileError(
            f"{source}: people put landmark {names[disputed.argmax()]} of {earlier.image} in two places, "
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
        curves=earlier.curves or later.curves,
        extras={**later.extras, **earlier.extras},
        **{label: getattr(later, label) for label in _LABELS if getattr(earlier, label) is None},
    )
