"""A project's z-stacks as scans, and those with proofread outlines as examples to train on.

Cytomine itself knows a stack's voxel size, but not how it lies in the patient.
"""

import builtins
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.dataset import ImageRef
from cytomorph.errors import CytomineError, ImageError, RefusedError, UnavailableError, VolumeError
from cytomorph.files.names import some_of
from cytomorph.files.volumes import Scan, placed_scan, read_volume, scan_from_bytes, stack_volume, write_volume
from cytomorph.files.volumes.scan import check_shape
from cytomorph.knee.labels import NAMES, PATELLA
from cytomorph.parallel import map_in_threads
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.cytomine.annotations import ImageAnnotations
from cytomorph.workspace.cytomine.connection import CONCURRENCY, Json
from cytomorph.workspace.cytomine.images import CytomineImages, choose_images, is_stack, knows_slices, working_on
from cytomorph.workspace.cytomine.knee_results import knee_terms, lay_outlines
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.knees import LabelledScans
from cytomorph.workspace.proofreading.publishing import read_slots

_MICROMETRES_PER_MILLIMETRE = 1000


def choose_stacks(project: Project, chosen: Sequence[int | str]) -> list[ImageRef]:
    """Find images by id or name, or else take every stack."""
    images = choose_images(project, chosen)
    if not any(map(knows_slices, project.images.values())):
        raise CytomineError("This server knows no stacks, as it is Cytomine 3.0 or 3.1. Knees take 3.2 or later.")
    if chosen:
        return images
    if not (stacks := [image for image in images if is_stack(project.images[int(image.key)])]):
        raise CytomineError(f"There is no z-stack in {project}. Upload what `cytomorph knee convert` makes of a scan.")
    return stacks


class CytomineStacks:
    """Some of a project's stacks, as scans."""

    def __init__(self, project: Project, images: Sequence[ImageRef]) -> None:
        self.project = project
        self._images = CytomineImages(project, images, cache_bytes=0)
        self._slice_ids: dict[ImageRef, list[int]] = {}

    def list(self) -> Sequence[ImageRef]:
        """List the stacks."""
        return self._images.list()

    def read_scan(self, image: ImageRef) -> Scan:
        """Download a stack: its original file if the server gives that out, and otherwise its planes."""
        slices = self.slice_ids(image)
        with working_on(self.project, image) as record:
            shape = (len(slices), record.get("height") or 0, record.get("width") or 0)
            check_shape(shape)
            original = self._original(image)
            if original and original.is_oriented and original.volume.values.shape == shape:
                return original
            spacing, description = _spacing(record), self._description(image)
        planes = np.stack([*map_in_threads(lambda id: self._images.read_slice(image, id), slices, CONCURRENCY)])
        if planes.ndim != 3:
            raise ImageError(f"{image.name}: is in colour, so it is not an MR scan.")
        return placed_scan(stack_volume(planes, spacing), description)

    def slice_ids(self, image: ImageRef) -> builtins.list[int]:
        """List the slices in the order of the scan's planes."""
        if image not in self._slice_ids:
            if not is_stack(self.project.images[int(image.key)]):
                raise ImageError(f"{image.name}: is one plane, not a scan. Upload what `cytomorph knee convert` makes.")
            slices = self._images.slices(image)
            if len({(row["time"], row["channel"]) for row in slices}) > 1:
                raise ImageError(f"{image.name}: has several channels or time points. Upload the one to use by itself.")
            self._slice_ids[image] = [row["id"] for row in slices]
        return self._slice_ids[image]

    def _original(self, image: ImageRef) -> Scan | None:
        """Older servers may hand out the uploaded file, in which `knee convert` recorded the scan's place."""
        connection = self.project.connection
        if not connection.traits.gives_originals:
            return None
        try:
            return scan_from_bytes(connection.download(f"imageinstance/{image.key}/download"), "stack.ome.tif")
        except (RefusedError, UnavailableError, VolumeError):
            return None

    def _description(self, image: ImageRef) -> str:
        """Newer servers show that record among the file's metadata, except to contributors of a blind project."""
        try:
            rows = self.project.connection.collection(f"imageinstance/{image.key}/metadata.json")
        except RefusedError:
            return ""
        return next((str(row["value"]) for row in rows if row["key"] == "Image[0].Description"), "")


def _spacing(record: Json) -> FloatArray:
    sizes = np.array([record.get(f"physicalSize{axis}") or 0 for axis in "ZYX"], float)
    if not (sizes > 0).all():
        raise CytomineError(
            "Cytomine does not know its voxel size along all three axes. Set its resolution in the image's details, "
            "or upload what `cytomorph knee convert` makes of the original scan."
        )
    return sizes / _MICROMETRES_PER_MILLIMETRE


class ProofreadKnees(LabelledScans):
    """The chosen stacks, or else the validated ones: nothing else says that somebody has looked at every slice.

    Training reads each knee several times, so what is fetched is kept in `folder`.
    """

    def __init__(self, project: Project, chosen: Sequence[int | str], folder: Path) -> None:
        images = choose_stacks(project, chosen)
        images = [image for image in images if chosen or project.images[int(image.key)].get("reviewed")]
        if not images:
            raise CytomineError(
                f"No stack of {project} has been validated. Validate those that you have proofread, or choose them."
            )
        self._terms = knee_terms(project, NAMES)
        if missing := [name for label, name in NAMES.items() if label < PATELLA and label not in self._terms]:
            raise CytomineError(f"The ontology of {project} has no term {some_of(missing)}. Segment the knees first.")
        self._project, self._folder = project, folder
        self._stacks = CytomineStacks(project, images)

    def list(self) -> Sequence[ImageRef]:
        """List the stacks."""
        return self._stacks.list()

    def read_scan(self, image: ImageRef) -> Scan:
        """Download a stack, or read it from the folder."""
        # Training checks for itself that each knee stands upright.
        return Scan(self._kept(f"{image.key}.nii", lambda: self._stacks.read_scan(image).volume), is_oriented=True)

    def read_labels(self, image: ImageRef) -> Volume:
        """Fill a stack's outlines into a label map."""
        return self._kept(f"{image.key}-labels.nii.gz", lambda: self._outlines(image))

    def _outlines(self, image: ImageRef) -> Volume:
        scan, slices = self.read_scan(image).volume, self._stacks.slice_ids(image)
        with working_on(self._project, image) as row:
            slot_states = read_slots(ImageAnnotations(self._project, row, per_slice=True))
        return Volume(
            lay_outlines(np.zeros(scan.values.shape, np.uint8), slot_states, slices, self._terms), scan.affine
        )

    def _kept(self, name: str, fetch: Callable[[], Volume]) -> Volume:
        path = self._folder / name
        if not path.exists():
            write_volume(fetch(), path)
        return read_volume(path)
