"""Which specimen each annotation belongs to, on an image that holds several.

A prediction's plan holds its specimen's number and place. People's own annotations say nothing of that, and are
grouped by their shape. On an image that shows no sign of several, everything belongs to specimen 1.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import shapely

from cytomorph.arrays import Array
from cytomorph.shapes.several import SAME_SPECIMEN, group_by_shape, match_specimens, number_specimens, radius_of
from cytomorph.workspace.proofreading.ledger import Ledger, Planned
from cytomorph.workspace.proofreading.marks import SPECIMEN_KEY, Mark, Slot

# Scores that stay in the ledger: the centre and the radius of a prediction's specimen.
_X, _Y, _RADIUS = "@x", "@y", "@radius"
# In radii: how far a loose point may lie from its landmark's place, or else from the specimen's centre.
_FROM_PLACE, _FROM_CENTRE = 1.0, 2.0


class Claim(NamedTuple):
    """An annotation of a person's, or one that began as the prediction `plan`."""

    slot: Slot
    geometry: shapely.Geometry
    plan: Planned | None
    is_peoples: bool


@dataclass
class _Place:
    """Where a specimen lies. `marked` are the terms that people have given a position."""

    positions: dict[int, complex] = field(default_factory=dict)
    marked: set[int] = field(default_factory=set)
    extent: tuple[complex, float] | None = None

    def shape(self, terms: Sequence[int]) -> Array:
        return np.array([self.positions.get(term, np.nan) for term in terms], complex)

    def surrounds(self, other: "_Place") -> bool:
        """Tell whether another's points could be the ones that it lacks."""
        centre, radius = self.extent or (0j, 0.0)
        is_inside = abs(np.mean(list(other.positions.values())) - centre) < radius
        return bool(is_inside) and other.marked.isdisjoint(self.positions) and bool(other.marked)

    def misfit(self, term: int, position: complex) -> float:
        """Tell how badly a point would suit it. Above 1, it does not."""
        shape = np.array(list(self.positions.values()))
        centre, radius = self.extent or (complex(shape.mean()), radius_of(shape))
        if term not in self.positions:
            return abs(position - centre) / radius / _FROM_CENTRE
        return abs(position - self.positions[term]) / radius / (SAME_SPECIMEN if term in self.marked else _FROM_PLACE)


@dataclass
class Layout:
    """An image's specimens by their numbers, and the number of each claim's."""

    places: dict[int, _Place]
    numbers: list[int]
    has_several: bool

    def numbered(self, marks: Sequence[Mark]) -> list[Mark]:
        """Give the marks of each specimen the number that its place already has, or else a free one."""
        new: dict[int, _Place] = {}
        for mark in marks:
            new.setdefault(mark.slot.specimen, _Place()).positions[mark.slot.term] = _position(mark.geometry)
        numbers = dict(zip(new, _numbers(list(new.values()), self.places), strict=True))

        def renumbered(mark: Mark) -> Mark:
            shape = np.array(list(new[mark.slot.specimen].positions.values()))
            number, centre = numbers[mark.slot.specimen], shape.mean()
            extent = {_X: round(centre.real), _Y: round(centre.imag), _RADIUS: round(radius_of(shape)) or 1}
            scores = {**mark.scores, SPECIMEN_KEY: number, **extent} if mark.scores else {}
            return replace(mark, slot=mark.slot._replace(specimen=number), scores=scores)

        return [*map(renumbered, marks)]


def lay_out(claims: Sequence[Claim], ledger: Ledger) -> Layout:
    """Work out an image's specimens. A number that a prediction once had stays with its place."""
    places = _planned_places(ledger)
    numbers = [claim.plan.slot.specimen if claim.plan else 1 for claim in claims]
    flat = [index for index, claim in enumerate(claims) if claim.slot.slice is None and not claim.geometry.is_empty]
    marked = [claims[index] for index in flat if claims[index].is_peoples]
    counts = Counter(one.slot.term for one in marked if isinstance(one.geometry, shapely.Point | shapely.LineString))
    is_repeated = sum(count > 1 for count in counts.values()) > max(len(counts) / 2, 1)
    is_predicted = any(SPECIMEN_KEY in plan.scores for plan in ledger.plans.values())
    loose = [index for index in flat if claims[index].plan is None] if is_repeated or is_predicted else []
    for index in sorted(set(flat).difference(loose), key=lambda index: claims[index].is_peoples):
        _add(places.setdefault(numbers[index], _Place()), claims[index])
    for index, number in zip(loose, _sorted_into([claims[index] for index in loose], places), strict=True):
        numbers[index] = number
    if is_predicted or sum(2 * len(place.marked) >= len(counts) for place in places.values()) > 1:
        return Layout(places, numbers, has_several=True)
    # Points that fit no second specimen are other opinions on the only one, however far off.
    only = max(places.values(), key=lambda place: len(place.positions), default=None)
    return Layout({1: only} if only else {}, [1] * len(claims), has_several=False)


def _position(geometry: shapely.Geometry) -> complex:
    """With y down, so that reading order runs from the top."""
    centre = geometry.centroid
    return complex(centre.x, -centre.y)


def _add(place: _Place, claim: Claim) -> None:
    place.positions[claim.slot.term] = _position(claim.geometry)
    if claim.is_peoples:
        place.marked.add(claim.slot.term)


def _planned_places(ledger: Ledger) -> dict[int, _Place]:
    places: dict[int, _Place] = {}
    for plan in ledger.plans.values():
        # A point's fingerprint is its position.
        x, is_point, y = plan.fingerprint.partition(" ")
        if plan.slice is None and (is_point or _X in plan.scores):
            place = places.setdefault(plan.slot.specimen, _Place())
            if _X in plan.scores:
                place.extent = complex(plan.scores[_X], plan.scores[_Y]), plan.scores[_RADIUS]
            if is_point:
                place.positions[plan.term] = complex(float(x), -float(y))
            elif place.extent:
                place.positions.setdefault(plan.term, place.extent[0])
    return places


def _numbers(new: Sequence[_Place], known: Mapping[int, _Place]) -> list[int]:
    """Give places the numbers of the known ones that they coincide with, and the others new ones in reading order."""
    terms = sorted({term for place in (*new, *known.values()) for term in place.positions})
    shapes, earlier = [place.shape(terms) for place in new], {number: known[number].shape(terms) for number in known}
    matched = match_specimens(shapes, list(earlier.values()))
    # People may have marked just those landmarks of a specimen that were therefore never predicted.
    for other, (number, place) in enumerate(known.items()):
        for index in range(len(new)) if place.extent and other not in matched.values() else ():
            if index not in matched and place.surrounds(new[index]):
                earlier[number], matched[index] = shapes[index], other
                break
    return number_specimens(shapes, earlier)


def _sorted_into(claims: Sequence[Claim], places: dict[int, _Place]) -> list[int]:
    """Give people's own annotations their specimens' numbers, and add those specimens to the places."""
    if not claims:
        return []
    terms = sorted({claim.slot.term for claim in claims}.union(*(place.positions for place in places.values())))
    fullest = max(places.values(), key=lambda place: len(place.positions), default=_Place())
    points = np.array([_position(claim.geometry) for claim in claims])
    template = fullest.shape(terms) if 2 * len(fullest.positions) > len(terms) else None
    landmarks = np.array([terms.index(claim.slot.term) for claim in claims])
    found, owners = list[_Place](), dict[int, int]()
    for members, expected, _ in group_by_shape(points, landmarks, len(terms), template):
        # Two people may have marked the same specimen.
        owner = match_specimens([expected], [place.shape(terms) for place in found]).get(0, len(found))
        if owner == len(found):
            found.append(_Place(dict(compress(zip(terms, expected.tolist(), strict=True), np.isfinite(expected)))))
        for index in members.tolist():
            owners[index] = owner
            _add(found[owner], claims[index])
    found_numbers = _numbers(found, places)
    for place, number in zip(found, found_numbers, strict=True):
        known = places.setdefault(number, _Place())
        known.positions = place.positions | known.positions | {term: place.positions[term] for term in place.marked}
        known.marked |= place.marked
    return [
        found_numbers[owners[index]] if index in owners else _joined(claim, places)
        for index, claim in enumerate(claims)
    ]


def _joined(claim: Claim, places: dict[int, _Place]) -> int:
    """Add a loose annotation to the specimen that it suits best, or else begin another with it. Give that number."""
    misfits = {number: place.misfit(claim.slot.term, _position(claim.geometry)) for number, place in places.items()}
    misfits[min(set(range(1, len(places) + 2)).difference(places))] = 1
    number = min(misfits, key=misfits.__getitem__)
    _add(places.setdefault(number, _Place()), claim)
    return number
