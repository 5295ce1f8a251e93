"""What the rules need from the annotations of one image."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from cytomorph.workspace.proofreading.ledger import Author, Entry, Fact, Stamp
from cytomorph.workspace.proofreading.marks import Annotation, Mark


class Activity(NamedTuple):
    """The annotations that an account created and deleted, each as it was at that moment."""

    created: list[Annotation]
    deleted: list[Annotation]


class ImageStore(Protocol):
    @property
    def author(self) -> Author: ...

    @property
    def validation_time(self) -> int | None:
        """When a reviewer validated the image, by the ledger's clock, as known when the job began."""

    def is_validated(self) -> bool:
        """Ask afresh whether a reviewer has validated the image."""

    def annotations(self) -> list[Annotation]:
        """List every annotation, reviewed copies included."""

    def annotation(self, id: int) -> Annotation | None: ...

    def entries(self) -> list[Entry]:
        """Read the ledger, oldest first."""

    def activity(self, stamp: Stamp) -> Activity | None:
        """Look up what an entry's author did just after writing it. None if the store keeps no history."""

    def job_counts(self, job: int) -> bool:
        """Tell whether a legacy job's predictions stand: it is this job, or it succeeded and was not wiped."""

    def may_delete(self, annotation: Annotation) -> bool: ...

    def record(self, facts: Sequence[Fact]) -> None:
        """Add to the ledger, or raise."""

    def create(self, marks: Sequence[Mark]) -> bool:
        """Upload, once. False means that any part may or may not have been saved."""

    def delete(self, annotation: Annotation) -> Annotation | None:
        """Delete, once, and give the annotation as it was at that moment. None means that the outcome is unknown."""
