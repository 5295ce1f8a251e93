"""A project as the store of the knee jobs. Outlines and nudges are annotations; files are attached to the image."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cytomorph.files.names import counted
from cytomorph.files.volumes import Scan, scan_from_bytes
from cytomorph.knee.labels import NAMES
from cytomorph.knee.nudges import Nudge
from cytomorph.parallel import map_in_threads
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.cytomine.annotations import ImageAnnotations
from cytomorph.workspace.cytomine.connection import CONCURRENCY, Json
from cytomorph.workspace.cytomine.errors import CytomineError
from cytomorph.workspace.cytomine.images import working_on
from cytomorph.workspace.cytomine.knee_files import KneeFiles, Record, replace_files
from cytomorph.workspace.cytomine.knee_shapes import NUDGE_NAMES, Stroke, digest, find_strokes, outline_marks
from cytomorph.workspace.cytomine.metadata import Metadata
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.cytomine.publisher import Publisher
from cytomorph.workspace.cytomine.stacks import CytomineStacks, choose_stacks
from cytomorph.workspace.knees import LABELS_FILE, MEASUREMENTS_FILE, REPORT_FILE, KneeStore, KneeSummary
from cytomorph.workspace.protocols import ImageRef

TABLE_FILE = "knee-measurements.csv"


class CytomineKnees(KneeStore):
    """Validated images are left out, and counted in `n_validated`."""

    def __init__(self, project: Project, chosen: Sequence[int | str]) -> None:
        project.require_writable()
        images = choose_stacks(project, chosen)
        self._project = project
        self._images = [image for image in images if not project.images[int(image.key)].get("reviewed")]
        self._stacks = CytomineStacks(project, self._images)
        self._terms = dict(zip(NAMES, project.ensure_terms([*NAMES.values()]), strict=True))
        self._nudge_terms = dict(zip(NUDGE_NAMES, project.ensure_terms([*NUDGE_NAMES.values()]), strict=True))
        self._digests: dict[ImageRef, str] = {}
        self.n_validated = len(images) - len(self._images)
        project.show_our_layer()

    def list(self) -> Sequence[ImageRef]:
        return self._images

    def is_done(self, image: ImageRef) -> bool:
        """An interrupted replacement is not a result, nor are the outlines of a legacy job that failed or was wiped."""
        with working_on(self._project, image) as row:
            record = KneeFiles(self._project, row).record()
        return bool(record and record.nudges and (record.job is None or record.job in self._project.successful_jobs))

    def read_file(self, image: ImageRef, name: str) -> bytes:
        with working_on(self._project, image) as row:
            if (content := KneeFiles(self._project, row).read(name)) is None:
                raise CytomineError(f"has no attached {name}. Segment it first.")
        return content

    def read_nudges(self, image: ImageRef) -> Sequence[Nudge]:
        strokes = self._strokes(image)
        self._digests[image] = digest(strokes)
        if not strokes:
            return []
        slices, grid = self._stacks.slice_ids(image), self._grid(image)
        with working_on(self._project, image):
            return [nudge for stroke in strokes for nudge in stroke.nudges(slices, grid)]

    def save(self, image: ImageRef, labels: Volume, files: Mapping[str, bytes], summary: KneeSummary) -> None:
        marks = outline_marks(labels.values, self._stacks.slice_ids(image), self._terms)
        with working_on(self._project, image) as row:
            attached, annotations = KneeFiles(self._project, row), self._annotations(row)
            if annotations.is_validated():
                raise CytomineError("was validated while the job ran, so it is left as it is.")
            attached.begin()
        with Publisher(self._project, self._terms.values(), per_slice=True) as publisher:
            publisher.publish(image, marks)
        n_kept = sum(bool(slot.people or slot.rejected) for slot in publisher.standings.get(image, {}).values())
        with working_on(self._project, image):
            record = Record(job=annotations.author.job, nudges=self._digests[image])
            attached.finish(files, _verdict(summary, n_kept), record)

    def attach_measurements(self, job: Json | None) -> None:
        """Attach one table of all the project's knees to a legacy job, or else to the project if we may."""

        def read(image: ImageRef) -> bytes:
            with working_on(self._project, image) as row:
                return KneeFiles(self._project, row).read(MEASUREMENTS_FILE) or b""

        project = self._project
        if not (job or project.is_manager):
            return
        if tables := [*filter(None, map_in_threads(read, choose_stacks(project, ()), CONCURRENCY))]:
            heading = tables[0].partition(b"\n")[0] + b"\n"
            joined = heading + b"".join(table.removeprefix(heading) for table in tables)
            replace_files(Metadata(project.connection, job or project.record), {TABLE_FILE: joined})

    def _annotations(self, row: Json) -> ImageAnnotations:
        return ImageAnnotations(self._project, row, per_slice=True)

    def _strokes(self, image: ImageRef) -> Sequence[Stroke]:
        with working_on(self._project, image) as row:
            return find_strokes(self._annotations(row).annotations(), self._nudge_terms)

    @abstractmethod
    def _grid(self, image: ImageRef) -> Volume:
        """Give a volume whose voxels lie where the result's do."""


class KneesToSegment(CytomineKnees):
    """The chosen stacks, or else those without a result, or with `again` all."""

    def __init__(self, project: Project, chosen: Sequence[int | str] = (), *, again: bool = False) -> None:
        super().__init__(project, chosen)
        self._again = again or bool(chosen)
        self._grids: dict[ImageRef, Volume] = {}

    def is_done(self, image: ImageRef) -> bool:
        return not self._again and super().is_done(image)

    def read_scan(self, image: ImageRef) -> Scan:
        scan = self._stacks.read_scan(image)
        self._grids[image] = replace(scan.volume, values=np.broadcast_to(False, scan.volume.values.shape))
        return scan

    def _grid(self, image: ImageRef) -> Volume:
        return self._grids[image]


class KneesToRefine(CytomineKnees):
    """The chosen stacks, or else those whose nudges have changed since their result was made.

    They keep the grid that they were segmented on, even if somebody has edited their resolution since.
    """

    def __init__(self, project: Project, chosen: Sequence[int | str] = ()) -> None:
        super().__init__(project, chosen)
        if not chosen:
            is_due = map_in_threads(self._has_other_nudges, self._images, CONCURRENCY)
            self._images = [image for image, due in zip(self._images, is_due, strict=True) if due]

    def read_scan(self, image: ImageRef) -> Scan:
        scan = self._stacks.read_scan(image)
        return replace(scan, volume=replace(scan.volume, affine=self._grid(image).affine))

    def _grid(self, image: ImageRef) -> Volume:
        return scan_from_bytes(self.read_file(image, LABELS_FILE), f"{image.name}/{LABELS_FILE}").volume

    def _has_other_nudges(self, image: ImageRef) -> bool:
        with working_on(self._project, image) as row:
            record = KneeFiles(self._project, row).record()
        return record is not None and (record.nudges != digest(self._strokes(image)) or not self.is_done(image))


def _verdict(summary: KneeSummary, n_kept: int) -> str:
    sentences = [f"Side: {summary.side}.", f"Follows {counted(summary.n_nudges, 'nudge')}."]
    if n_kept:
        sentences.append(f"The attached files do not show what people did to {counted(n_kept, 'outline')}.")
    if summary.warnings:
        sentences = [f"FLAGGED, see {REPORT_FILE}.", *sentences, *summary.warnings]
    return " ".join(sentences)
