"""A landmark file as it is stored, which every reader returns and every writer takes, and several of them as one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from cytomorph.dataset import Dataset, Origin, Specimen
from cytomorph.errors import LandmarkFileError
from cytomorph.files.choices import Unit, YAxis
from cytomorph.files.disk import MAX_LANDMARKS
from cytomorph.files.names import counted, some_of
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.procrustes import mirror_images
from cytomorph.shapes.semilandmarks import Semilandmarks, with_semilandmarks
from cytomorph.shapes.several import lie_apart, match_specimens, number_specimens

COUNTED_FROM = {"up": "bottom", "down": "top"}
# A confidence of 0 is kept for the guesses on images where no specimen was found.
LEAST_CONFIDENCE = 0.001

_RANKS = {None: 0, Origin.PREDICTED: 1, Origin.ACCEPTED: 2, Origin.REJECTED: 3, Origin.CORRECTED: 4, Origin.PLACED: 4}
# Formats round differently.
_SAME_PLACE = 1.0
_LABELS = ("id", "scale", "width", "height", "mirrored", "reflected", "group", "as_displayed")


@dataclass(frozen=True, eq=False)
class LandmarkTable:
    """Specimens in a file's own coordinates, with what the file says about those.

    Attributes
    ----------
    source, names, specimens, notes
        As in a dataset.
    y_axis
        "down" if y counts from the top of the image, "up" if from the bottom, None if the format does not say.
    unit
        Of the coordinates, where the file or the user says. ImageJ's and 3D Slicer's depend on each image.
    named
        If not, only their position identifies the landmarks.
    states_origins
        Whether origins are worth writing even if all points are placed.
    aliases
        A second name that the file has for an image. These are tried only if none of the first names finds one.
    """

    source: str
    names: tuple[str, ...]
    specimens: Sequence[Specimen]
    y_axis: YAxis | None = "down"
    notes: Sequence[str] = ()
    unit: Unit | str | None = None
    named: bool = True
    states_origins: bool = False
    aliases: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, dataset: Dataset, *, states_origins: bool = False) -> Self:
        """Make a table of a dataset, in pixels with y down."""
        return cls(dataset.source, dataset.names, dataset.specimens, unit="px", states_origins=states_origins)

    @property
    def dataset(self) -> Dataset:
        """Its specimens, still in the file's own coordinates."""
        return Dataset(self.source, self.names, self.specimens, self.notes)

    def with_numbers(self) -> Self:
        """Give numbers to the specimens of each image that has several, in reading order. Repeats of one get none."""
        by_image: dict[str, list[Specimen]] = {}
        for one in self.specimens:
            if one.is_digitised:
                by_image.setdefault(one.ref.key, []).append(one)
        numbers: dict[Specimen, int] = {}
        for several in (several for several in by_image.values() if len(several) > 1):
            stated = [one.number for one in several]
            if len({number or 1 for number in stated}) == len(stated):
                numbers |= {one: 1 for one in several if one.number is None}
                continue
            shapes = [as_complex(one.points * [1, -1 if self.y_axis == "up" else 1]) for one in several]
            if lie_apart(shapes):
                numbers |= zip(several, number_specimens(shapes, {}), strict=True)
        return replace(
            self, specimens=[replace(one, number=numbers[one]) if one in numbers else one for one in self.specimens]
        )

    def with_notes(self, *notes: str) -> Self:
        """Add notes for the user."""
        return replace(self, notes=[*self.notes, *notes])

    def with_y_axis(self, y_axis: YAxis) -> Self:
        """Turn the y axis if it points the other way, using each specimen's own height."""
        if y_axis == self.y_axis:
            return self
        if unknown := [one.image for one in self.specimens if one.height is None and one.is_digitised]:
            raise LandmarkFileError(
                f"{self.source}: counting y from the {COUNTED_FROM[y_axis]} needs the height of each image, and "
                f"there is no image for {some_of(unknown)}. Give --images a folder that holds them all."
            )
        return replace(self, specimens=[specimen.flipped() for specimen in self.specimens], y_axis=y_axis)

    def with_mirrored_reflected(self) -> Self:
        """Reflect the mirror images to the usual side. Where a specimen does not state its side, its shape tells."""
        shapes = as_complex(np.array([one.points for one in self.specimens]).reshape(len(self.specimens), -1, 2))
        told = mirror_images(shapes).tolist()
        stated = [(one.mirrored and not one.reflected, side) for one, side in zip(self.specimens, told, strict=True)]
        is_inverse = sum(1 if own != side else -1 for own, side in stated if own is not None) > 0
        specimens = [
            replace(one, mirrored=side != is_inverse) if one.mirrored is None and one.is_digitised else one
            for one, side in zip(self.specimens, told, strict=True)
        ]
        if unknown := [one.image for one in specimens if one.mirrored and not one.reflected and one.width is None]:
            raise LandmarkFileError(
                f"{self.source}: reflecting a specimen needs the width of its image, and there is no image for "
                f"{some_of(unknown)}. Give --images a folder that holds them all."
            )
        reflected = [one.reflected_in_image() if one.mirrored and not one.reflected else one for one in specimens]
        return replace(self, specimens=reflected)

    def without_doubtful(self, least_confidence: float) -> Self:
        """Make predictions of a lower confidence missing. Points that a person has checked stay."""
        doubtful = [one.predicted & (one.confidence < least_confidence) for one in self.specimens]
        if not (count := sum(int(dropped.sum()) for dropped in doubtful)):
            return self
        specimens = [one.without(dropped) for one, dropped in zip(self.specimens, doubtful, strict=True)]
        note = f"Left out {counted(count, 'predicted point')} of a confidence below {least_confidence:g}."
        return replace(self, specimens=specimens).with_notes(note)

    def with_predictions_accepted(self) -> Self:
        """Take predictions for right, apart from the guesses on images where no specimen was found."""

        def accepted(one: Specimen) -> Specimen:
            taken = one.predicted & ~(one.confidence < LEAST_CONFIDENCE)
            origins = zip(one.origin, taken, strict=True)
            return replace(one, origin=tuple(Origin.ACCEPTED if is_taken else origin for origin, is_taken in origins))

        return replace(self, specimens=[accepted(one) for one in self.specimens])


def with_curves_as_points(tables: Sequence[LandmarkTable], semilandmarks: Semilandmarks) -> list[LandmarkTable]:
    """Turn the curves of tables into semilandmarks that are alike in all of them."""
    is_mixed = len({table.y_axis for table in tables}) > 1

    def upright(dataset: Dataset, table: LandmarkTable) -> Dataset:
        if not is_mixed or table.y_axis != "up":
            return dataset
        return replace(dataset, specimens=[one.mapped(lambda points: points * [1, -1]) for one in dataset.specimens])

    datasets = with_semilandmarks([upright(table.dataset, table) for table in tables], semilandmarks)
    if (count := max(len(dataset.names) for dataset in datasets)) > MAX_LANDMARKS:
        raise LandmarkFileError(
            f"{tables[0].source}: {count:,} points a specimen is over the limit of {MAX_LANDMARKS:,}."
        )
    return [
        replace(table, names=dataset.names, specimens=upright(dataset, table).specimens, notes=dataset.notes)
        for table, dataset in zip(tables, datasets, strict=True)
    ]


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
