"""The edits that the page sends, and what each makes of the work."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat

from cytomorph.arrays import FloatArray
from cytomorph.dataset import ImageRef, Origin, Specimen
from cytomorph.errors import CytomorphError
from cytomorph.files.disk import MAX_LANDMARKS
from cytomorph.files.landmarks.tables.rows import whole_number
from cytomorph.files.names import numbered_names
from cytomorph.pages.landmarks import curves, rules
from cytomorph.shapes.curves import find_curves, on_curves, semilandmark_names
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.semilandmarks import USUAL_COUNT
from cytomorph.workspace.folder.images import FolderImages

Position = tuple[float, float]
Stroke = Annotated[list[Position], Field(min_length=2, max_length=20_000)]


def specimen_key(key: str, number: int | None) -> str:
    """Give the key of an image's specimen. That of the first is the image's own, and no path has two slashes."""
    return key if number in (None, 1) else f"{key}//{number}"


@dataclass(frozen=True, eq=False)
class Labelling:
    """All that the landmark file holds. It never changes, so an edit that cannot be saved leaves no trace.

    The first `n_fixed` landmarks also lie on images that are not at hand, and cannot be removed.
    """

    images: FolderImages
    names: tuple[str, ...]
    specimens: Mapping[str, Specimen]
    n_fixed: int = 0

    @cached_property
    def by_image(self) -> dict[str, dict[int, Specimen]]:
        """The specimens by their image's key, and then by their number."""
        specimens: dict[str, dict[int, Specimen]] = {}
        for one in sorted(self.specimens.values(), key=lambda one: one.number or 1):
            specimens.setdefault(one.ref.key, {})[one.number or 1] = one
        return specimens

    def on(self, image: ImageRef, number: int = 1) -> Specimen:
        """Give an image's saved specimen, or else one without points."""
        if saved := self.specimens.get(specimen_key(image.key, number)):
            return saved
        scale = next((one.scale for one in self.by_image.get(image.key, {}).values()), None)
        points = np.full((len(self.names), 2), np.nan)
        return Specimen(image.name, points, scale=scale, key=image.key, number=number if number > 1 else None)

    def with_specimens(self, *specimens: Specimen) -> Self:
        """Raise a FileError if an image cannot be read."""
        sized = {}
        for one in specimens:
            width, height = self.images.size(one.ref)
            sized[specimen_key(one.ref.key, one.number)] = replace(
                one, width=width, height=height, as_displayed=self.images.frame_of(one.ref)
            )
        return replace(self, specimens={**self.specimens, **sized})

    def with_names(self, names: Sequence[str]) -> Self:
        """Rename the landmarks, and add any further ones."""
        names = tuple(whole_number(" ".join(unicodedata.normalize("NFC", name).split())) for name in names)
        if not all(name and name.isprintable() for name in names) or len({*map(str.casefold, names)}) < len(names):
            raise CytomorphError("Each landmark needs a name of its own.")
        if len(names) > MAX_LANDMARKS:
            raise CytomorphError(f"There can be at most {MAX_LANDMARKS:,} landmarks.")
        if len(names) == len(self.names):
            return replace(self, names=names)
        specimens = {}
        for key, one in self.specimens.items():
            longer, added = one.reordered(names[: len(self.names)], names), range(len(self.names), len(names))
            specimens[key] = rules.absent(longer, *added) if rules.status_of(one) == "unusable" else longer
        return replace(self, names=names, specimens=specimens)

    def check_landmark(self, landmark: int) -> int:
        """Give a landmark's number back, or raise if there is no such landmark."""
        if landmark >= len(self.names):
            raise CytomorphError("That landmark no longer exists.")
        return landmark


class _Edit(BaseModel, allow_inf_nan=False):
    """One action on an image's specimen, with what was on the screen, since a model or a tab may have changed that.

    `seen` holds the x, y, confidence and radius of its predictions, and `seen_names` its landmarks.
    """

    image: NonNegativeInt
    number: int = Field(default=1, ge=1, le=9999)
    seen_names: list[str] = []
    seen: dict[int, tuple[float, float, float | None, float | None]] = {}

    def check_names(self, work: Labelling) -> None:
        """Landmarks are sent by number, which a new or a changed name leaves valid."""
        numbers = {name: number for number, name in enumerate(work.names)}
        has_moved = any(numbers.get(name, number) != number for number, name in enumerate(self.seen_names))
        if has_moved or len(self.seen_names) > len(work.names):
            raise CytomorphError("The list of landmarks has changed meanwhile. Please make that edit again.")

    def ref(self, work: Labelling) -> ImageRef:
        if self.image >= len(work.images.images):
            raise CytomorphError("There is no such image.")
        return work.images.images[self.image]

    def key(self, work: Labelling) -> str:
        return specimen_key(self.ref(work).key, self.number)

    def specimen(self, work: Labelling) -> Specimen:
        values = np.full((len(work.names), 4), np.nan)
        for landmark, point in self.seen.items():
            values[work.check_landmark(landmark)] = np.array(point, float)
        origin = (Origin.PREDICTED,) * len(values)
        seen = Specimen("", values[:, :2], origin=origin, confidence=values[:, 2], radius=values[:, 3])
        image = self.ref(work)
        return work.with_specimens(rules.with_prediction(work.on(image, self.number), seen)).on(image, self.number)


class Place(_Edit):
    """A click or a drag that puts a landmark somewhere."""

    kind: Literal["place"]
    landmark: NonNegativeInt
    at: Position

    def apply(self, work: Labelling) -> Labelling:
        """Move the point, and any curve's end that lies on it."""
        places = {work.check_landmark(self.landmark): self.at}
        return work.with_specimens(curves.moved(self.specimen(work), work.names, places))


class Drag(_Edit):
    """New places for the points of a stretch of curve."""

    kind: Literal["drag"]
    places: dict[NonNegativeInt, Position] = Field(min_length=1)

    def apply(self, work: Labelling) -> Labelling:
        """Move the points."""
        places = {work.check_landmark(landmark): at for landmark, at in self.places.items()}
        return work.with_specimens(curves.moved(self.specimen(work), work.names, places))


class Trace(_Edit):
    """A stroke that gives the chosen landmark's curve its points, if it lacks any, or else retraces the nearest."""

    kind: Literal["trace"]
    stroke: Stroke
    landmark: NonNegativeInt | None = None

    def apply(self, work: Labelling) -> Labelling:
        """Lay a curve on the stroke."""
        specimen, stroke = self.specimen(work), _checked(self.stroke)
        chosen = None if self.landmark is None else curves.curve_of(work.names, work.check_landmark(self.landmark))
        if chosen is None or specimen.present[chosen.indices].all():
            nearest = curves.nearest_curve(specimen, work.names, stroke)
            return work.with_specimens(curves.retraced(specimen, work.names, nearest, stroke))
        others = (one for one in work.specimens.values() if one.present[chosen.indices].all())
        usual = next((as_complex(one.points) for one in others), None)
        return work.with_specimens(curves.traced(specimen, work.names, chosen, stroke, usual))


class AddCurve(_Edit):
    """A new curve along a stroke, which is an outline if the stroke comes back to its start."""

    kind: Literal["add curve"]
    name: str
    stroke: Stroke

    def apply(self, work: Labelling) -> Labelling:
        """Add the curve's points to the landmarks, and lay them on the stroke."""
        stroke, taken = _checked(self.stroke), [curve.name for curve in find_curves(work.names)]
        name = self.name.strip() or str(min({*range(1, len(taken) + 2)}, key=lambda n: (str(n) in taken, n)))
        if name in taken:
            raise CytomorphError("Each curve needs a name of its own.")
        work = work.with_names([*work.names, *semilandmark_names(name, USUAL_COUNT, closed=curves.is_ring(stroke))])
        curve = find_curves(work.names)[-1]
        return work.with_specimens(curves.traced(self.specimen(work), work.names, curve, stroke, None))


class Add(_Edit):
    """New landmarks, of which the first may be placed at once. One without a name is numbered."""

    kind: Literal["add"]
    names: list[str] = Field(min_length=1)
    at: Position | None = None

    def apply(self, work: Labelling) -> Labelling:
        """Add the landmarks."""
        first = len(work.names)
        numbered = enumerate(self.names, first + 1 - int(on_curves(work.names).sum()))
        names = [name.strip() or str(number) for number, name in numbered]
        work = work.with_names([*work.names, *names])
        return work if self.at is None else work.with_specimens(rules.placed(self.specimen(work), first, *self.at))


class Rename(_Edit):
    """A new name for a landmark or a curve."""

    kind: Literal["rename"]
    landmark: NonNegativeInt
    name: str

    def apply(self, work: Labelling) -> Labelling:
        """Rename it on all images."""
        names = list(work.names)
        names[work.check_landmark(self.landmark)] = self.name
        if curve := curves.curve_of(work.names, self.landmark):
            name = self.name.strip()
            if not name or any(other.name == name != curve.name for other in find_curves(work.names)):
                raise CytomorphError("Each curve needs a name of its own.")
            for index, new in zip(
                curve.indices, semilandmark_names(name, len(curve.indices), closed=curve.closed), strict=True
            ):
                names[index] = new
        return work.with_names(names)


class Remove(_Edit):
    """Take a landmark or a curve that was added by mistake off the list."""

    kind: Literal["remove"]
    landmark: NonNegativeInt

    def apply(self, work: Labelling) -> Labelling:
        """Remove it, unless other images have it too."""
        curve, key = curves.curve_of(work.names, work.check_landmark(self.landmark)), self.key(work)
        name, whole = curve.label if curve else work.names[self.landmark], curves.whole_of(work.names, self.landmark)
        marked = [other for other, one in work.specimens.items() if (one.present & ~one.predicted)[whole].any()]
        if self.landmark < work.n_fixed or set(marked) - {key}:
            raise CytomorphError(f"“{name}” is marked on other images too, so it stays. You can mark it as absent.")
        kept = tuple(other for index, other in enumerate(work.names) if index not in whole)
        specimens = {key: one.reordered(work.names, kept) for key, one in work.specimens.items()}
        is_numbered = work.names == numbered_names(len(work.names))
        return replace(work, names=numbered_names(len(kept)) if is_numbered else kept, specimens=specimens)


class Absent(_Edit):
    """The verdict that a landmark or a curve is not on this specimen."""

    kind: Literal["absent"]
    landmark: NonNegativeInt

    def apply(self, work: Labelling) -> Labelling:
        """Reject its points."""
        whole = curves.whole_of(work.names, work.check_landmark(self.landmark))
        return work.with_specimens(rules.absent(self.specimen(work), *whole))


class Approve(_Edit):
    """The verdict that a specimen's predictions are right."""

    kind: Literal["approve"]
    gaps_are_absent: bool = False

    def apply(self, work: Labelling) -> Labelling:
        """Accept them."""
        return work.with_specimens(rules.approved(self.specimen(work), gaps_are_absent=self.gaps_are_absent))


class Unusable(_Edit):
    """The verdict that a specimen cannot be used, or its withdrawal."""

    kind: Literal["unusable"]
    unusable: bool

    def apply(self, work: Labelling) -> Labelling:
        """Reject all its points, or open it again."""
        specimen = work.on(self.ref(work), self.number)
        if not work.names:
            raise CytomorphError("First place the landmarks on a good image.")
        every = range(len(work.names))
        return work.with_specimens(rules.absent(specimen, *every) if self.unusable else rules.reopened(specimen))


class Scale(_Edit):
    """Two points of a known distance.

    The scale may also hold for the images that follow in the folder, up to one with another scale, or for all
    of the folder's that have none. An image of another size is from another camera, and is left out.
    """

    kind: Literal["scale"]
    ends: tuple[Position, Position]
    length: PositiveFloat
    scope: Literal["image", "following", "folder"] = "image"

    def apply(self, work: Labelling) -> Labelling:
        """Give the scale to the specimens that it holds for."""
        if (pixels := float(np.linalg.norm(np.subtract(*self.ends)))) < 1:
            raise CytomorphError("The two ends of the scale must lie apart.")
        if not work.names:
            raise CytomorphError("Place the landmarks before setting the scale.")
        image, scale = self.ref(work), float(f"{self.length / pixels:.6g}")
        others = [one for one in self._series(work, image) if _size(work, one) == work.images.size(image)]
        specimens = [work.on(one, number) for one in (image, *others) for number in work.by_image.get(one.key, [1])]
        return work.with_specimens(*(replace(specimen, scale=scale) for specimen in specimens))

    def _series(self, work: Labelling, image: ImageRef) -> list[ImageRef]:
        folder = PurePosixPath(image.key).parent
        images = [one for one in work.images.images if PurePosixPath(one.key).parent == folder]
        scales = {specimen.ref.key: specimen.scale for specimen in work.specimens.values()}
        if self.scope != "following":
            return [one for one in images if self.scope == "folder" and scales.get(one.key) is None]
        following = images[images.index(image) + 1 :]
        is_other = [scales.get(one.key) not in (None, scales.get(image.key)) for one in following]
        return following[: [*is_other, True].index(True)]


class UndoRedo(BaseModel):
    """A step back or forth in a tab's history."""

    kind: Literal["undo", "redo"]


Edit = Annotated[
    Place | Drag | Trace | AddCurve | Add | Rename | Remove | Absent | Approve | Unusable | Scale | UndoRedo,
    Field(discriminator="kind"),
]


@dataclass(frozen=True)
class Change:
    """The difference that one edit made: names and specimens, as they were before and after it."""

    image: int
    names: tuple[tuple[str, ...], tuple[str, ...]]
    specimens: Mapping[str, tuple[Specimen | None, Specimen | None]]

    @classmethod
    def between(cls, before: Labelling, after: Labelling, image: int) -> Self:
        """Find what an edit on this image changed."""
        pairs = ((key, before.specimens.get(key), new) for key, new in after.specimens.items())
        return cls(image, (before.names, after.names), {key: (old, new) for key, old, new in pairs if old is not new})

    def inverse(self) -> Self:
        """Give the change that undoes it."""
        return replace(
            self, names=self.names[::-1], specimens={key: pair[::-1] for key, pair in self.specimens.items()}
        )

    def apply(self, work: Labelling) -> Labelling:
        """Refuse if that would take away what another tab has done since."""
        resizes = len(self.names[0]) != len(self.names[1])
        is_outdated = any(work.specimens.get(key) is not old for key, (old, _) in self.specimens.items())
        if is_outdated or work.names != self.names[0] or (resizes and work.specimens.keys() - self.specimens.keys()):
            raise CytomorphError("That step cannot be retraced, because its points have since been edited elsewhere.")
        specimens = {**work.specimens, **{key: new for key, (_, new) in self.specimens.items()}}
        return replace(work, names=self.names[1], specimens={key: one for key, one in specimens.items() if one})


def _checked(stroke: Sequence[Position]) -> FloatArray:
    if not 3 <= np.ptp(stroke, axis=0).max() <= 1e6:
        raise CytomorphError("Draw along the curve, with the button held down.")
    return np.array(stroke)


def _size(work: Labelling, image: ImageRef) -> tuple[int, int] | None:
    try:
        return work.images.size(image)
    except CytomorphError:
        return None
