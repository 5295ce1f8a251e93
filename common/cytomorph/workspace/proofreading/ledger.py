"""What was uploaded to one image and removed from it. Facts are only ever added, and repeating one changes nothing."""

import json
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cytomorph.errors import CytomorphError
from cytomorph.workspace.proofreading.marks import SPECIMEN_KEY, Mark, Slot, fingerprint

FORMAT_VERSION = 1


class Planned(NamedTuple):
    """Written before an upload. `restores` is the id of a person's correction that this upload puts back."""

    ref: str
    term: int
    slice: int | None
    fingerprint: str
    scores: Mapping[str, float]
    restores: int | None

    @classmethod
    def of(cls, mark: Mark, restores: int | None = None) -> "Planned":
        """Plan the upload of a mark, under a new ref."""
        term, slice, specimen = mark.slot
        scores = mark.scores if specimen == 1 else {**mark.scores, SPECIMEN_KEY: specimen}
        return cls(new_ref(), term, slice, fingerprint(mark.geometry), scores, restores)

    @property
    def slot(self) -> Slot:
        """The slot that the upload is for."""
        return Slot(self.term, self.slice, int(self.scores.get(SPECIMEN_KEY, 1)))


class Made(NamedTuple):
    """The plan `ref` became this annotation."""

    ref: str
    annotation: int


class Retiring(NamedTuple):
    """Written before we delete an annotation."""

    ref: str
    annotation: int


class Removed(NamedTuple):
    """We deleted this annotation, so its absence is no rejection."""

    annotation: int


class Spared(NamedTuple):
    """The deletion announced as `ref` never took place."""

    ref: str


Fact = Planned | Made | Retiring | Removed | Spared
KINDS: dict[str, type[Fact]] = {
    "planned": Planned,
    "made": Made,
    "retiring": Retiring,
    "removed": Removed,
    "spared": Spared,
}


class Author(NamedTuple):
    """The account that writes, and the legacy job that it belongs to."""

    user: int
    job: int | None = None


class Stamp(NamedTuple):
    """Who wrote an entry, and when by the store's clock, in milliseconds."""

    author: Author
    time: int


class LedgerEntry(NamedTuple):
    """The facts that were written together, and by whom and when."""

    stamp: Stamp
    facts: Sequence[Fact]


def new_ref() -> str:
    """Make a random name for a plan or a retirement."""
    return secrets.token_urlsafe(6)


def encode(author: Author, facts: Sequence[Fact], max_length: int) -> Iterator[str]:
    """Pack facts, in order, into as few texts as the store's limit allows."""

    def text(rows: list[Any]) -> str:
        return json.dumps({"format": FORMAT_VERSION, "by": author, "facts": rows}, separators=(",", ":"))

    rows: list[Any] = []
    for fact in facts:
        row = [type(fact).__name__.lower(), *fact]
        if rows and len(text([*rows, row])) > max_length:
            yield text(rows)
            rows = []
        rows.append(row)
    if rows:
        yield text(rows)


def decode(text: str, time: int) -> LedgerEntry:
    """Undo `encode` for one text, or raise a CytomorphError."""
    try:
        content = json.loads(text)
        if content["format"] > FORMAT_VERSION:
            raise CytomorphError("its predictions were recorded by a newer Cytomorph. Upgrade to work on it.")
        facts = [KINDS[kind](*values) for kind, *values in content["facts"]]
        return LedgerEntry(Stamp(Author(*content["by"]), time), facts)
    except (ValueError, KeyError, TypeError) as error:
        raise CytomorphError(
            f"its record of predictions is damaged, so they cannot be told from people's work: {text[:60]!r}"
        ) from error


@dataclass
class Ledger:
    """The sum of an image's entries, read oldest first."""

    plans: dict[str, Planned] = field(default_factory=dict)
    uploads: dict[int, Planned] = field(default_factory=dict)
    removed: set[int] = field(default_factory=set)
    # By the ref of each plan and each retirement.
    stamps: dict[str, Stamp] = field(default_factory=dict)
    _unconfirmed: dict[Slot, list[Planned]] = field(default_factory=dict)
    _retiring: dict[str, Retiring] = field(default_factory=dict)

    @classmethod
    def of(cls, entries: Iterable[LedgerEntry]) -> "Ledger":
        """Sum entries up, oldest first."""
        ledger = cls()
        for entry in entries:
            for fact in entry.facts:
                if isinstance(fact, Planned | Retiring):
                    if fact.ref in ledger.stamps:
                        continue
                    ledger.stamps[fact.ref] = entry.stamp
                ledger.add(fact)
        return ledger

    def add(self, fact: Fact) -> None:
        """Take one more fact into account."""
        match fact:
            case Planned():
                self.plans[fact.ref] = fact
                self._unconfirmed.setdefault(fact.slot, []).append(fact)
            case Made() if fact.ref in self.plans and fact.annotation not in self.uploads:
                plan = self.uploads[fact.annotation] = self.plans[fact.ref]
                self._unconfirmed.pop(plan.slot, None)
                if plan.restores is not None:
                    self.removed.add(plan.restores)
            case Retiring():
                self._retiring[fact.ref] = fact
            case Removed():
                self.removed.add(fact.annotation)
            case Spared():
                self._retiring.pop(fact.ref, None)

    def author(self, fact: Planned | Retiring) -> Author:
        """Give who wrote a plan or a retirement."""
        return self.stamps[fact.ref].author

    def open_plans(self) -> list[Planned]:
        """List the plans for slots in which no upload has been confirmed since."""
        return [plan for plans in self._unconfirmed.values() for plan in plans]

    def open_retirements(self) -> list[Retiring]:
        """List the announced deletions whose outcome is not known."""
        return [retiring for retiring in self._retiring.values() if retiring.annotation not in self.removed]
