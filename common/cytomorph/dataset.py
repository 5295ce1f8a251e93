"""The one landmark dataset that passes between files, workspaces and jobs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import StrEnum
from functools import cached_property, partial
from typing import Self

import numpy as np

from cytomorph.arrays import BoolArray, FloatArray


class Origin(StrEnum):
    """How a point came to be. A rejected point is a prediction that a person removed, and has no position."""

    PLACED = "placed"
    CORRECTED = "corrected"
    ACCEPTED = "accepted"
    PREDICTED = "predicted"
    REJECTED = "rejected"


@dataclass(frozen=True)
class ImageRef:
    """One image: `key` is unique in its workspace, and `name` is what people call it."""

    key: str
    name: str


@dataclass(frozen=True, eq=False)
class Curve:
    """A traced line of (n, 2) points, in the same coordinates as its specimen's landmarks, and marked as they are."""

    name: str
    points: FloatArray
    closed: bool = False
    origin: tuple[Origin | None, ...] = ()
    confidence: FloatArray = field(default_factory=partial(np.empty, 0))
    radius: FloatArray = field(default_factory=partial(np.empty, 0))


@dataclass(frozen=True, eq=False)
class Specimen:
    """One set of landmarks on an image.

    Attributes
    ----------
    image
        The image's name. Until that image has been found, it is whatever a file calls the specimen.
    points : (n_landmarks, 2) array
        Positions as (x, y). NaN marks a missing point.
    id
        The specimen's own label, where it has one beside the image's name.
    scale
        The length of one pixel, in the user's unit.
    width, height
        The size of the image that the points refer to, where known.
    key
        The image's key in its workspace, once it has been found there.
    number
        Which of its image's specimens it is, from 1, where the image may hold several.
    origin
        Of each point; None for a gap that nobody has decided on. By default, points are placed.
    confidence, radius : (n_landmarks,) array
        As in a prediction; NaN for a point that has none.
    mirrored
        Its side: whether it is the mirror image of the usual specimen, as a left wing is among right ones.
    reflected
        Whether its points were reflected to the usual side for an analysis, and so do not lie on its image.
    group
        The species, population or individual that it belongs to.
    curves
        Lines as they were traced. Reading turns them into semilandmarks, which are among the points.
    as_displayed
        For an image with a rotation tag, whether the points refer to it as viewers display it, or as it is stored.
    extras
        A table's other columns by heading, each with one value, or one for each landmark.
    """

    image: str
    points: FloatArray
    id: str | None = None
    scale: float | None = None
    _: KW_ONLY
    width: float | None = None
    height: float | None = None
    key: str | None = None
    number: int | None = None
    origin: tuple[Origin | None, ...] = ()
    confidence: FloatArray = field(default_factory=partial(np.empty, 0))
    radius: FloatArray = field(default_factory=partial(np.empty, 0))
    mirrored: bool | None = None
    reflected: bool | None = None
    group: str | None = None
    curves: tuple[Curve, ...] = ()
    as_displayed: bool | None = None
    extras: Mapping[str, str | tuple[str, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        origins = zip(self.origin or [None] * len(self.points), self.present.tolist(), strict=True)
        settled = tuple(
            (origin or Origin.PLACED) if is_present else origin if origin is Origin.REJECTED else None
            for origin, is_present in origins
        )
        object.__setattr__(self, "origin", settled)
        for name in ("confidence", "radius"):
            if not len(getattr(self, name)):
                object.__setattr__(self, name, np.full(len(self.points), np.nan))

    @property
    def ref(self) -> ImageRef:
        """Its image."""
        return ImageRef(self.key or self.image, self.image)

    @property
    def label(self) -> str:
        """What to call it: its image's name, with its number if it has one."""
        return self.image if self.number is None else f"{self.image} #{self.number}"

    @property
    def own_ref(self) -> ImageRef:
        """Its image under its own label, which tells it from the other specimens there."""
        return ImageRef(self.key or self.image, self.label)

    @property
    def present(self) -> BoolArray:
        """Which landmarks have a point."""
        return np.isfinite(self.points[:, 0])

    @property
    def is_digitised(self) -> bool:
        """Whether it has any point."""
        return bool(self.present.any())

    @property
    def predicted(self) -> BoolArray:
        """Which points are a model's that nobody has checked."""
        return np.array([origin is Origin.PREDICTED for origin in self.origin], bool)

    def without(self, dropped: BoolArray) -> Self:
        """Make the chosen landmarks missing. A rating that stayed would mark a point put there later as predicted."""
        confidence, radius = (np.where(dropped, np.nan, rating) for rating in (self.confidence, self.radius))
        points = np.where(dropped[:, None], np.nan, self.points)
        return replace(self, points=points, confidence=confidence, radius=radius)

    def mapped(self, move: Callable[[FloatArray], FloatArray]) -> Self:
        """Take landmarks and curves to other coordinates."""
        curves = tuple(replace(curve, points=move(curve.points)) for curve in self.curves)
        return replace(self, points=move(self.points), curves=curves)

    def flipped(self) -> Self:
        """Count y from the other end of the image, as tpsDig does: y becomes height - y."""
        height = np.nan if self.height is None else self.height
        return self.mapped(lambda points: points * [1, -1] + [0, height])

    def reflected_in_image(self) -> Self:
        """Exchange the image's left and right, or undo that."""
        width = np.nan if self.width is None else self.width
        moved = self.mapped(lambda points: np.round(points * [-1, 1] + [width - 1, 0], 6))
        return replace(moved, reflected=None if self.reflected else True)

    def reordered(self, names: Sequence[str], wanted: Sequence[str]) -> Self:
        """Give the `wanted` landmarks of a specimen that has `names`, with gaps for those that it lacks."""
        index = {name: number for number, name in enumerate(names)}
        order = [index.get(name, len(names)) for name in wanted]
        origin = (*self.origin, None)
        per_point = {heading: (*cells, "") for heading, cells in self.extras.items() if isinstance(cells, tuple)}
        return replace(
            self,
            points=np.vstack([self.points, [np.nan, np.nan]])[order],
            origin=tuple(origin[i] for i in order),
            confidence=np.append(self.confidence, np.nan)[order],
            radius=np.append(self.radius, np.nan)[order],
            extras={**self.extras, **{key: tuple(cells[i] for i in order) for key, cells in per_point.items()}},
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    """Specimens that share their landmarks. Points are in their image's pixels, with y down.

    Attributes
    ----------
    source
        What to call the dataset in a message: a file or a project.
    names
        The landmarks, in order.
    specimens
        Several may lie on one image.
    notes
        What the user should know about how it was read.
    individuals
        For some images, with or without points, the individual that they show.
    """

    source: str
    names: tuple[str, ...]
    specimens: Sequence[Specimen]
    notes: Sequence[str] = ()
    individuals: Mapping[ImageRef, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.specimens)

    @cached_property
    def images(self) -> list[ImageRef]:
        """The image of each specimen."""
        return [specimen.ref for specimen in self.specimens]

    @property
    def distinct_images(self) -> list[ImageRef]:
        """The images, each once."""
        return list(self._by_image)

    @cached_property
    def points(self) -> FloatArray:
        """(n_specimens, n_landmarks, 2) positions."""
        return np.array([specimen.points for specimen in self.specimens]).reshape(len(self), len(self.names), 2)

    def on(self, image: ImageRef) -> list[Specimen]:
        """Give the specimens on an image."""
        return self._by_image.get(image, [])

    def individuals_of(self, others: Sequence[ImageRef] = ()) -> list[str | ImageRef]:
        """Give a value for each specimen, and then for each of some other images, that is equal for one individual."""
        own = [self.individuals.get(one.ref, one.own_ref) for one in self.specimens]
        return [*own, *(self.individuals.get(image, image) for image in others)]

    def select(self, chosen: BoolArray | Sequence[bool]) -> Self:
        """Keep the specimens that a mask chooses."""
        return replace(
            self, specimens=[one for one, is_chosen in zip(self.specimens, chosen, strict=True) if is_chosen]
        )

    def reordered(self, names: Sequence[str]) -> Self:
        """Give these landmarks, with gaps for any that the dataset lacks."""
        return replace(self, names=tuple(names), specimens=[one.reordered(self.names, names) for one in self.specimens])

    def by_people(self) -> Self:
        """Keep the points that people placed, corrected or accepted, and the specimens that have any."""
        checked = (specimen.without(specimen.predicted) for specimen in self.specimens)
        return replace(self, specimens=[specimen for specimen in checked if specimen.is_digitised])

    def with_notes(self, *notes: str) -> Self:
        """Add notes for the user."""
        return replace(self, notes=[*self.notes, *notes])

    @cached_property
    def _by_image(self) -> dict[ImageRef, list[Specimen]]:
        specimens: dict[ImageRef, list[Specimen]] = {}
        for specimen in self.specimens:
            specimens.setdefault(specimen.ref, []).append(specimen)
        return specimens
