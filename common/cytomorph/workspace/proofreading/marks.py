"""Annotations as they stand in a store, and those that we want to put there. Coordinates are the store's own."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import shapely

# Uploads are rounded to this many decimals of a pixel, so that they read back equal from any database.
DECIMALS = 3
# The score that holds the number of a prediction's specimen, on an image that may hold several.
SPECIMEN_KEY = "specimen"


class Slot(NamedTuple):
    """A place in an image that holds one annotation: a term, in a stack a slice, and one of its specimens."""

    term: int
    slice: int | None = None
    specimen: int = 1


@dataclass(frozen=True)
class Mark:
    """A prediction to upload. Its `scores` enter the ledger.

    Its `labels` become its properties, and so do the scores whose keys do not start with @.
    """

    slot: Slot
    geometry: shapely.Geometry
    scores: Mapping[str, float] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Annotation:
    """An annotation in the store.

    Attributes
    ----------
    user
        The owner of its layer, who need not be the one who last moved it.
    copy_of
        For a reviewed copy, the id of its original.
    by_job
        It lies in the layer of a legacy job, ours or not.
    discussed
        Somebody has commented on it or reviewed it.
    """

    id: int
    user: int
    terms: frozenset[int]
    slice: int | None
    geometry: shapely.Geometry
    copy_of: int | None = None
    by_job: bool = False
    discussed: bool = False

    @property
    def slots(self) -> list[Slot]:
        """A slot for each of its terms."""
        return [Slot(term, self.slice) for term in sorted(self.terms)]

    def is_still(self, now: "Annotation | None") -> bool:
        """Tell whether a fresh reading shows that nobody has touched it since."""
        if now is None or now.discussed:
            return False
        return (now.terms, fingerprint(now.geometry)) == (self.terms, fingerprint(self.geometry))


def as_text(geometry: shapely.Geometry) -> str:
    """Write a shape as WKT, rounded as uploads are."""
    return shapely.to_wkt(geometry, rounding_precision=DECIMALS)


def digest(described: object) -> str:
    """Give a short text that changes when these numbers and texts do."""
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


def fingerprint(geometry: shapely.Geometry) -> str:
    """Give a short text that changes when the geometry does: a point's position, or a digest of an outline."""
    if isinstance(geometry, shapely.Point):
        return as_text(geometry).removeprefix("POINT (").removesuffix(")")
    outline = shapely.from_wkt(as_text(geometry))
    parts = sorted(as_text(part) for part in shapely.get_parts(outline.normalize()))
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]
