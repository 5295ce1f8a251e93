"""A project as the annotation store of the landmark jobs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

import shapely

from cytomorph.arrays import FloatArray
from cytomorph.files.names import counted, some_of
from cytomorph.landmarks.prediction import Prediction
from cytomorph.report.queue import Doubt, queue_page
from cytomorph.workspace.cytomine.artefacts import AttachedFiles
from cytomorph.workspace.cytomine.coordinates import to_cytomine
from cytomorph.workspace.cytomine.errors import CytomineError
from cytomorph.workspace.cytomine.points import PointReader
from cytomorph.workspace.cytomine.publisher import Publisher
from cytomorph.workspace.proofreading.marks import Mark, Slot
from cytomorph.workspace.proofreading.rules import Standing
from cytomorph.workspace.protocols import ImageRef, SavePrediction

# The property that the viewer draws beside each point.
LABEL_KEY = "landmark"


def landmark_mark(term: int, name: str, position: FloatArray, height: int, **scores: float) -> Mark:
    point = to_cytomine(shapely.Point(position), height)
    return Mark(Slot(term), point, {key: round(float(score), 4) for key, score in scores.items()}, {LABEL_KEY: name})


@dataclass(kw_only=True)
class CytomineLandmarks(PointReader):
    """After `writing`, `standings` holds what each predicted image now has."""

    files: AttachedFiles
    n_validated: int = 0
    flagged: set[ImageRef] = field(default_factory=set)
    standings: dict[ImageRef, dict[str, Standing]] = field(default_factory=dict)

    @contextmanager
    def writing(self, names: Sequence[str], *, keep_flagged: bool = False) -> Iterator[SavePrediction]:
        project = self.project
        terms = self._terms_named(names)
        project.show_our_layer(LABEL_KEY)

        def save(image: ImageRef, prediction: Prediction) -> None:
            is_kept, height = prediction.found or keep_flagged, project.images[int(image.key)]["height"]
            publisher.publish(image, _marks(prediction, terms, height) if is_kept else [])
            if not is_kept:
                self.flagged.add(image)

        with Publisher(project, terms) as publisher:
            yield save
        for image, standings in publisher.standings.items():
            self.standings[image] = {terms[slot.term]: standing for slot, standing in standings.items()}
        self._attach_queue([doubt for image in self.standings if (doubt := self._doubt(image))])

    @property
    def headline(self) -> str:
        every = [standing for standings in self.standings.values() for standing in standings.values()]
        waiting = sum(standing.prediction is not None for standing in every)
        kept = sum(bool(standing.people) for standing in every)
        rejected = sum(standing.rejected and not standing.people for standing in every)
        sentences = [f"{counted(waiting, 'predicted point')} to proofread on {counted(len(self.standings), 'image')}."]
        if kept or rejected:
            sentences.append(f"Left as they were: {kept:,} by people, {rejected:,} rejected.")
        if self.flagged:
            sentences.append(f"No specimen was found in {counted(len(self.flagged), 'image')}.")
        if self.n_validated:
            sentences.append(f"Skipped {counted(self.n_validated, 'validated image')}.")
        return " ".join(sentences)

    def _terms_named(self, names: Sequence[str]) -> dict[int, str]:
        ids = {name: self.project.term_named(name) for name in names}
        if missing := [name for name, id in ids.items() if id is None]:
            raise CytomineError(
                f"The model's landmark {some_of(missing)} has no term of that name in the ontology of {self.project}. "
                "Add the term, or train again if it was renamed."
            )
        return {id: name for name, id in ids.items() if id is not None}

    def _doubt(self, image: ImageRef) -> Doubt | None:
        standings, found = self.standings[image], image not in self.flagged
        waiting = [
            (prediction.plan.scores.get("confidence", 0.0), name, prediction.annotation.id)
            for name, standing in standings.items()
            if (prediction := standing.prediction) and prediction.plan
        ]
        if found and waiting:
            confidence, name, id = min(waiting)
            return Doubt(image.name, self.project.viewer_link(int(image.key), id), name, confidence, len(waiting))
        is_marked = any(standing.people for standing in standings.values())
        return None if found or is_marked else Doubt(image.name, self.project.viewer_link(int(image.key)))

    def _attach_queue(self, doubts: list[Doubt]) -> None:
        name = f"proofreading-{datetime.now(UTC):%Y-%m-%d-%H%M%S}.html"
        if not self.files.is_writable:
            self.progress.note("No proofreading list was attached: that takes a project manager.")
        elif self.standings:
            self.files.write(name, queue_page(self.project.record["name"], doubts))
            self.progress.note(f"The attached file {name} lists the least confident images first.")


def _marks(prediction: Prediction, terms: dict[int, str], height: int) -> list[Mark]:
    rows = zip(terms.items(), prediction.points, prediction.confidence, prediction.radius, strict=True)
    return [
        landmark_mark(term, name, position, height, confidence=confidence, radius=radius)
        for (term, name), position, confidence, radius in rows
    ]
