"""Stacks with proofread outlines, as examples to train on."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from cytomorph.files.names import some_of
from cytomorph.files.volumes import Scan, read_volume, write_volume
from cytomorph.knee.labels import NAMES, PATELLA
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.cytomine.annotations import ImageAnnotations
from cytomorph.workspace.cytomine.errors import CytomineError
from cytomorph.workspace.cytomine.images import working_on
from cytomorph.workspace.cytomine.knee_shapes import knee_terms, lay_outlines
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.cytomine.stacks import CytomineStacks, choose_stacks
from cytomorph.workspace.proofreading.publishing import read_standings
from cytomorph.workspace.protocols import ImageRef


class ProofreadKnees:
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
        return self._stacks.list()

    def read_scan(self, image: ImageRef) -> Scan:
        # Training checks for itself that each knee stands upright.
        return Scan(self._kept(f"{image.key}.nii", lambda: self._stacks.read_scan(image).volume), is_oriented=True)

    def read_labels(self, image: ImageRef) -> Volume:
        return self._kept(f"{image.key}-labels.nii.gz", lambda: self._outlines(image))

    def _outlines(self, image: ImageRef) -> Volume:
        scan, slices = self.read_scan(image).volume, self._stacks.slice_ids(image)
        with working_on(self._project, image) as row:
            standings = read_standings(ImageAnnotations(self._project, row, per_slice=True))
        return Volume(lay_outlines(np.zeros(scan.values.shape, np.uint8), standings, slices, self._terms), scan.affine)

    def _kept(self, name: str, fetch: Callable[[], Volume]) -> Volume:
        path = self._folder / name
        if not path.exists():
            write_volume(fetch(), path)
        return read_volume(path)
