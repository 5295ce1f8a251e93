"""Copy a project's models, reports and knee results to a folder, as current web UIs cannot download them."""

import re
from pathlib import Path

from cytomorph.files.disk import check_writable, write_file
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.artefacts import AttachedFiles, StoredFile
from cytomorph.workspace.cytomine.connection import CONCURRENCY, Json
from cytomorph.workspace.cytomine.images import image_ref
from cytomorph.workspace.cytomine.metadata import Metadata
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.protocols import Progress


def download_files(project: Project, out: Path, progress: Progress, *, overwrite: bool = False) -> list[Path]:
    """Write the newest of our files of each name. Those of an image get a folder, named by its id and its name."""

    def of_image(image: Json) -> list[tuple[Path, StoredFile]]:
        place, folder = Metadata(project.connection, image), out / _safe(f"{image['id']}-{image_ref(image).name}")
        return [(folder / _safe(file["filename"]), StoredFile(place, file)) for file in place.our_files()]

    places = (project.metadata, *AttachedFiles(project).job_places())
    found = [(out / _safe(file["filename"]), StoredFile(place, file)) for place in places for file in place.our_files()]
    found += [pair for pairs in map_in_threads(of_image, project.listed_images, CONCURRENCY) for pair in pairs]
    newest = dict(sorted(found, key=lambda pair: pair[1].id))
    for path in newest:
        check_writable(path, overwrite=overwrite)
    for done, (path, file) in enumerate(newest.items()):
        progress.update("Downloading", done / len(newest))
        write_file(path, file.download(), overwrite=overwrite)
    return list(newest)


def _safe(name: str) -> str:
    """Any member can choose these names, and none may lead out of the folder."""
    return re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.+|[. ]+$', "_", name[:150])
