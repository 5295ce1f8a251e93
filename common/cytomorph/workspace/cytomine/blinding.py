"""Taking the file names out of what we stored before a project was made blind."""

from collections.abc import Mapping, Sequence

from cytomorph.errors import ModelError
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.artefacts import AttachedFiles, is_model
from cytomorph.workspace.cytomine.connection import CONCURRENCY, Json
from cytomorph.workspace.cytomine.images import BLIND, file_name, image_ref
from cytomorph.workspace.cytomine.job import JobFiles
from cytomorph.workspace.cytomine.metadata import Metadata
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.cytomine.status import LAST_JOB_KEY, STATUS_KEY

BLINDED_KEY = "@cytomorph.blinded"
NAMELESS_FILES = (".nii.gz", ".ply", ".vtk", ".cytomorph", "knee-cohort.csv")


def keep_blind(project: Project, properties: Sequence[Json]) -> bool:
    """Do it once, on first finding the project blind. Gives whether that was now."""
    marks = [row for row in properties if row["key"] == BLINDED_KEY]
    if not project.record.get("blindMode"):
        for row in marks:
            project.metadata.delete_property(row)
        return False
    if marks:
        return False
    names = {file_name(image): image_ref(image).name for image in project.listed_images}

    def blind(place: Metadata | JobFiles) -> None:
        _blind_files(place, names)
        if isinstance(place, Metadata):
            _blind_statuses(place, names)

    images = (Metadata(project.connection, image) for image in project.listed_images)
    list(map_in_threads(blind, [project.metadata, *images, *AttachedFiles(project).job_places()], CONCURRENCY))
    project.metadata.set_property(BLINDED_KEY, "yes")
    return True


def _blind_statuses(place: Metadata, names: Mapping[str, str]) -> None:
    for row in place.properties():
        if row["key"] in (STATUS_KEY, LAST_JOB_KEY) and any(name in row["value"] for name in names):
            place.set_property(row["key"], row["value"].partition(". ")[0] + ".")


def _blind_files(place: Metadata | JobFiles, names: Mapping[str, str]) -> None:
    """Models and tables are stored again, in their order. Reports go, as their pictures hold names too."""
    files = [file for file in place.our_files() if not file["filename"].endswith(NAMELESS_FILES)]
    changed: set[str] = set()
    for file in files:
        name, content = file["filename"], place.download(file)
        if name.endswith(".html") and BLIND.encode() not in content:
            place.delete_file(file)
        elif name.endswith(".csv") or is_model(content):
            blinded = _blinded_table(content, names) if name.endswith(".csv") else _blinded_model(content, names)
            if blinded != content or name in changed:
                changed.add(name)
                place.attach(name, blinded)
                if place.files(name)[-1]["id"] != file["id"]:
                    place.delete_file(file)
    # A model's summary and its picture are named after it.
    for file in files:
        if any(file["filename"].startswith(f"{name}.") for name in changed):
            place.delete_file(file)


def _blinded_name(name: str, names: Mapping[str, str]) -> str:
    return name if name.startswith(BLIND) else names.get(name, BLIND)


def _blinded_table(content: bytes, names: Mapping[str, str]) -> bytes:
    from cytomorph.files.knee_tables import joined_table, table_rows

    rows = table_rows(content)
    blinded = [row | {first: _blinded_name(row[first], names) for first in list(row)[:1]} for row in rows]
    return content if blinded == rows else joined_table(blinded)


def _blinded_model(content: bytes, names: Mapping[str, str]) -> bytes:
    from cytomorph.files.models import model_from_bytes, model_to_bytes

    try:
        model = model_from_bytes(content, "model")
    except ModelError:
        # A knee model names no image.
        return content
    named = {key: model.summary_.get(key, []) for key in ("training_images", "label_next")}
    blinded = {key: [_blinded_name(name, names) for name in listed] for key, listed in named.items()}
    if blinded == named:
        return content
    model.summary_.update(blinded, images_left_out=[], notes=[])
    return model_to_bytes(model)
