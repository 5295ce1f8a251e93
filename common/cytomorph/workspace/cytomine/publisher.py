"""Predictions of any shape, published to the images of a project under the proofreading rules."""

from collections.abc import Collection, Sequence
from typing import Self

from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.annotations import ImageAnnotations
from cytomorph.workspace.cytomine.connection import CONCURRENCY
from cytomorph.workspace.cytomine.images import working_on
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.proofreading.marks import Mark, Slot
from cytomorph.workspace.proofreading.publishing import Publication
from cytomorph.workspace.proofreading.rules import Standing
from cytomorph.workspace.protocols import ImageRef

# A write that got no answer is given as long to arrive as the pause after this many failures.
GRACE = 5


class Publisher:
    """Use it in a `with` block, from any threads. Afterwards, `standings` holds what each image has for `terms`."""

    def __init__(self, project: Project, terms: Collection[int], *, per_slice: bool = False) -> None:
        self.standings: dict[ImageRef, dict[Slot, Standing]] = {}
        self._project = project
        self._terms = terms
        self._per_slice = per_slice
        self._unsettled: list[tuple[ImageRef, ImageAnnotations, Publication]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        # The server may save a request after we gave up on it and sent it again.
        while kind is None and self._unsettled:
            waiting, self._unsettled = self._unsettled, []
            self._project.connection.patience.pause(GRACE)
            list(map_in_threads(lambda work: self._carry_out(*work), waiting, CONCURRENCY))

    def publish(self, image: ImageRef, marks: Sequence[Mark], *, several: bool = False) -> None:
        store = ImageAnnotations(self._project, self._project.images[int(image.key)], per_slice=self._per_slice)
        self._carry_out(image, store, Publication(store, marks, self._terms, several=several))

    def _carry_out(self, image: ImageRef, store: ImageAnnotations, publication: Publication) -> None:
        store.has_unanswered_writes = False
        with working_on(self._project, image):
            if (standings := publication.carry_out()) is not None:
                predictions = {slot: standing.prediction for slot, standing in standings.items()}
                uploads = [(predictions[slot], mark) for slot, mark in publication.wanted.items()]
                store.complete([(prediction.annotation, mark) for prediction, mark in uploads if prediction])
                self.standings[image] = standings
        if store.has_unanswered_writes:
            self._unsettled.append((image, store, publication))
