"""A project as the store of the knee jobs. Outlines and nudges are annotations; files are attached to the image."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomineError
from cytomorph.files.knee_tables import (
    cohort_summary,
    gathered_row,
    joined_table,
    table_rows,
    table_to_bytes,
    time_order,
)
from cytomorph.files.names import counted
from cytomorph.files.volumes import Scan, scan_from_bytes
from cytomorph.knee.labels import NAMES
from cytomorph.knee.nudges import Nudge
from cytomorph.parallel import map_in_threads
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.cytomine.annotations import ImageAnnotations, Publisher
from cytomorph.workspace.cytomine.artefacts import AttachedFiles
from cytomorph.workspace.cytomine.connection import CONCURRENCY, Json
from cytomorph.workspace.cytomine.images import working_on
from cytomorph.workspace.cytomine.knee_results import (
    CHANGES_FILE,
    COHORT_FILE,
    FLAGGED,
    NUDGE_NAMES,
    TABLE_FILE,
    UNFOLLOWED_NUDGES,
    KneeFiles,
    ResultRecord,
    StackCorrections,
    lay_outlines,
    outline_marks,
)
from cytomorph.workspace.cytomine.metadata import Metadata
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.cytomine.stacks import CytomineStacks, choose_stacks
from cytomorph.workspace.cytomine.status import plain
from cytomorph.workspace.knees import (
    CHANGE_FILE,
    LABELS_FILE,
    MEASUREMENTS_FILE,
    KneeStore,
    KneeSummary,
    Visit,
    VisitSource,
)
from cytomorph.workspace.proofreading.publishing import read_slots

# The viewer covers half of what lies under an outline with its colour. Dark colours keep the scan's contrast.
COLOURS = dict(zip(NAMES.values(), ("#301800", "#004C00", "#001838", "#4C004C", "#201038", "#4C1000"), strict=True))


class Subjects:
    """The stacks that have the properties `subject` and `visit`.

    Attributes
    ----------
    visits
        Each subject's stacks by visit, in time order.
    problems
        For each stack that has a subject and cannot be tracked, the reason.
    """

    def __init__(self, project: Project) -> None:
        def labels(image: ImageRef) -> tuple[str, str]:
            rows = Metadata(project.connection, project.images[int(image.key)]).properties()
            values = {plain(row["key"]): plain(row["value"]) for row in rows}
            return values.get("subject", ""), values.get("visit", "")

        stacks, found = choose_stacks(project, ()), defaultdict(list)
        for image, (subject, visit) in zip(stacks, map_in_threads(labels, stacks, CONCURRENCY), strict=True):
            if subject:
                found[subject].append((visit, image))
        self.visits: dict[str, dict[str, ImageRef]] = {}
        self.problems: dict[ImageRef, str] = {}
        for subject, pairs in found.items():
            images = dict(pairs)
            if len(images) == len(pairs) and "" not in images and (order := time_order(list(images))):
                self.visits[subject] = {visit: images[visit] for visit in order}
            else:
                advice = f"the order of the visits of {subject} is not clear. Give each its own number as `visit`."
                self.problems |= {image: f"{image.name}: {advice}" for _, image in pairs}

    def visits_with(self, image: ImageRef) -> dict[str, ImageRef]:
        """Give all visits of the subject that a stack belongs to."""
        return next((visits for visits in self.visits.values() if image in visits.values()), {})


class CytomineKnees(KneeStore):
    """A project's stacks as a `KneeStore`. A validated image's outlines are never changed."""

    def __init__(self, project: Project, chosen: Sequence[int | str]) -> None:
        project.require_writable()
        self._project = project
        self._images = choose_stacks(project, chosen)
        self._stacks = CytomineStacks(project, self._images)
        self._terms = dict(zip(NAMES, project.ensure_terms([*NAMES.values()], COLOURS), strict=True))
        self._nudge_terms = dict(zip(NUDGE_NAMES, project.ensure_terms([*NUDGE_NAMES.values()]), strict=True))
        self._followed: dict[ImageRef, StackCorrections] = {}
        # For the stacks whose new outlines are up but not yet their files: the legacy job that has them.
        self._shown: dict[ImageRef, int | None] = {}
        self.n_validated = 0
        project.show_our_layer()

    def list(self) -> Sequence[ImageRef]:
        """List the stacks to work on."""
        return self._images

    def is_done(self, image: ImageRef) -> bool:
        """Tell whether a stack has a whole result."""
        return bool((record := self._record(image)) and record.is_whole(self._project))

    def read_file(self, image: ImageRef, name: str) -> bytes:
        """Download one of a result's files."""
        with working_on(self._project, image) as row:
            if (content := KneeFiles(self._project, row).read(name)) is None:
                raise CytomineError(f"has no attached {name}. Segment it first.")
        return content

    def read_nudges(self, image: ImageRef) -> Sequence[Nudge]:
        """Read the annotations with a nudge term, and remember the corrections that were seen."""
        self._followed[image] = self._corrections(image)
        if not (strokes := self._followed[image].strokes):
            return []
        slices, grid = self._stacks.slice_ids(image), self._grid(image)
        with working_on(self._project, image):
            return [nudge for stroke in strokes for nudge in stroke.nudges(slices, grid)]

    def with_edits(self, image: ImageRef, labels: Volume) -> Volume:
        """Lay the outlines that people have decided on over a solved label map."""
        decided, is_validated = self._followed[image].decided, self._is_validated(image)
        if not decided and not is_validated:
            return labels
        beneath = np.zeros_like(labels.values) if is_validated else labels.values
        return replace(labels, values=lay_outlines(beneath, decided, self._stacks.slice_ids(image), self._terms))

    def show_outlines(self, image: ImageRef, labels: Volume) -> None:
        """Publish the outlines, unless the stack is validated. The result is unfinished until `save`."""
        if not self._is_validated(image):
            self._shown[image] = self._replace_outlines(image, labels)

    def save(self, image: ImageRef, labels: Volume, files: Mapping[str, bytes], summary: KneeSummary) -> None:
        """Publish the outlines, unless the stack is validated, and attach the files."""
        followed, earlier = self._followed.pop(image), self._record(image)
        if earlier and self._is_validated(image):
            record = earlier.model_copy(update={"edits": followed.edit_digest})
        else:
            job = self._shown.pop(image) if image in self._shown else self._replace_outlines(image, labels)
            record = ResultRecord(job=job, nudges=followed.nudge_digest, edits=followed.edit_digest)
        verdict = _verdict(summary, len(followed.edits), follows_nudges=record.nudges == followed.nudge_digest)
        with working_on(self._project, image) as row:
            KneeFiles(self._project, row).finish(files, verdict, record)

    def attach_measurements(self, files: AttachedFiles) -> None:
        """Store the tables of all the project's knees, if we may: their measurements, and any change."""

        def read(name: str, image: ImageRef) -> list[dict[str, str]]:
            with working_on(self._project, image) as row:
                return table_rows(KneeFiles(self._project, row).read(name) or b"")

        if not files.is_writable:
            return
        tables = map_in_threads(partial(read, MEASUREMENTS_FILE), choose_stacks(self._project, ()), CONCURRENCY)
        files.write(TABLE_FILE, joined_table(chain(*tables)))
        changes = [
            gathered_row(change, subject)
            for subject, visits in Subjects(self._project).visits.items()
            for image in visits.values()
            for change in read(CHANGE_FILE, image)
        ]
        if changes or files.find(CHANGES_FILE):
            files.write(CHANGES_FILE, joined_table(changes))
            files.write(COHORT_FILE, table_to_bytes(cohort_summary(changes)))

    def _replace_outlines(self, image: ImageRef, labels: Volume) -> int | None:
        """Give the legacy job in whose layer they now lie."""
        marks = outline_marks(labels.values, self._stacks.slice_ids(image), self._terms)
        with working_on(self._project, image) as row:
            if (annotations := self._annotations(row)).is_validated():
                raise CytomineError("was validated while the job ran, so it is left as it is.")
            KneeFiles(self._project, row).begin()
        with Publisher(self._project, self._terms.values(), per_slice=True) as publisher:
            publisher.publish(image, marks)
        return annotations.author.job

    def _annotations(self, row: Json) -> ImageAnnotations:
        return ImageAnnotations(self._project, row, per_slice=True)

    def _is_validated(self, image: ImageRef) -> bool:
        return bool(self._project.images[int(image.key)].get("reviewed"))

    def _record(self, image: ImageRef) -> ResultRecord | None:
        with working_on(self._project, image) as row:
            return KneeFiles(self._project, row).record()

    def _corrections(self, image: ImageRef) -> StackCorrections:
        with working_on(self._project, image) as row:
            return StackCorrections(read_slots(self._annotations(row)), self._terms, self._nudge_terms)

    @abstractmethod
    def _grid(self, image: ImageRef) -> Volume:
        """Give a volume whose voxels lie where the result's do."""


class KneesToSegment(CytomineKnees):
    """The chosen stacks, or else those without a result, or with `again` all. Validated ones are only counted."""

    def __init__(self, project: Project, chosen: Sequence[int | str] = (), *, again: bool = False) -> None:
        super().__init__(project, chosen)
        self.n_validated = sum(map(self._is_validated, self._images))
        self._images = [image for image in self._images if not self._is_validated(image)]
        self._again = again or bool(chosen)
        self._grids: dict[ImageRef, Volume] = {}

    def is_done(self, image: ImageRef) -> bool:
        """Tell whether a stack has a result that is to stay."""
        return not self._again and super().is_done(image)

    def read_scan(self, image: ImageRef) -> Scan:
        """Download a stack, and remember its grid."""
        scan = self._stacks.read_scan(image)
        self._grids[image] = replace(scan.volume, values=np.broadcast_to(False, scan.volume.values.shape))
        return scan

    def _grid(self, image: ImageRef) -> Volume:
        return self._grids[image]


class KneesToTrack(VisitSource):
    """The chosen stacks' subjects, or else all, each known by its first visit. A validated visit keeps its outlines.

    Attributes
    ----------
    store
        Where the visits' results go.
    problems
        For each stack that cannot be tracked, the reason.
    """

    def __init__(self, project: Project, chosen: Sequence[int | str] = (), *, again: bool = False) -> None:
        self.store = KneesToSegment(project, again=again or bool(chosen))
        self.store.n_validated = 0
        subjects, wanted = Subjects(project), set(choose_stacks(project, chosen))
        self.problems = {image: problem for image, problem in subjects.problems.items() if image in wanted}
        self._visits = {
            next(iter(visits.values())): [Visit(self.store, image, visit) for visit, image in visits.items()]
            for visits in subjects.visits.values()
            if len(visits) > 1 and wanted.intersection(visits.values())
        }

    @property
    def most_visits(self) -> int:
        """The number of visits of the knee that has most."""
        return max(map(len, self._visits.values()), default=1)

    def list(self) -> Sequence[ImageRef]:
        """List the first visit of each subject that has several."""
        return list(self._visits)

    def visits(self, knee: ImageRef, n_jobs: int) -> Sequence[Visit]:
        """Give a knee's visits in time order."""
        return self._visits[knee]


class KneesToRefine(CytomineKnees):
    """The chosen stacks, or else those whose nudges or edits have changed since their result was made.

    They keep the grid that they were segmented on, even if somebody has edited their resolution since.
    """

    def __init__(self, project: Project, chosen: Sequence[int | str] = ()) -> None:
        super().__init__(project, chosen)
        if not chosen:
            is_due = map_in_threads(self._is_outdated, self._images, CONCURRENCY)
            self._images = [image for image, due in zip(self._images, is_due, strict=True) if due]

    def read_scan(self, image: ImageRef) -> Scan:
        """Download a stack, and put it on its result's grid."""
        scan = self._stacks.read_scan(image)
        return replace(scan, volume=replace(scan.volume, affine=self._grid(image).affine))

    def visits_of(self, image: ImageRef) -> Sequence[Visit]:
        """Find the visits of a stack's subject."""
        visits = Subjects(self._project).visits_with(image)
        others = KneesToRefine(self._project, [int(other.key) for other in (image, *visits.values())])
        return [Visit(self if other == image else others, other, name) for name, other in visits.items()]

    def _grid(self, image: ImageRef) -> Volume:
        return scan_from_bytes(self.read_file(image, LABELS_FILE), f"{image.name}/{LABELS_FILE}").volume

    def _is_outdated(self, image: ImageRef) -> bool:
        if (record := self._record(image)) is None:
            return False
        return record.is_outdated(self._project, self._corrections(image), is_validated=self._is_validated(image))


def _verdict(summary: KneeSummary, n_edits: int, *, follows_nudges: bool) -> str:
    followed = [counted(summary.n_nudges, "nudge")] if follows_nudges else []
    followed += [counted(n_edits, "edited outline")] if n_edits else []
    warnings = summary.warnings if follows_nudges else (UNFOLLOWED_NUDGES, *summary.warnings)
    sentences = [f"Side: {summary.side}.", *([f"Follows {' and '.join(followed)}."] if followed else [])]
    return " ".join([f"{FLAGGED}.", *sentences, *warnings] if warnings else sentences)
