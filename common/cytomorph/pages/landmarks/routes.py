"""Opening the landmark page, and its requests. Images are known by their number in the folder, and never by a path."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flask import Blueprint, Response, abort, request
from pydantic import BaseModel, Field

from cytomorph.dataset import ImageRef, Specimen
from cytomorph.errors import CytomorphError
from cytomorph.files.choices import LandmarkInput, OutputFormat, RotationTags
from cytomorph.files.disk import check_writable
from cytomorph.files.landmarks import write_landmarks
from cytomorph.files.models import load_model
from cytomorph.files.names import SLIDERS_SUFFIX, counted, some_of
from cytomorph.jobs.landmarks.provenance import follow_rotation_tags
from cytomorph.pages.landmarks import rules
from cytomorph.pages.landmarks.edits import Edit
from cytomorph.pages.landmarks.learning import Learner, is_own_copy, stored_model
from cytomorph.pages.landmarks.pictures import TILE, Pictures, level_sizes, sheet_cells
from cytomorph.pages.landmarks.session import LandmarkSession
from cytomorph.pages.landmarks.store import LandmarkStore
from cytomorph.pages.landmarks.workers import ModelInfo
from cytomorph.shapes.curves import find_curves
from cytomorph.shapes.pose import Pose
from cytomorph.shapes.semilandmarks import Semilandmarks, counts_in
from cytomorph.workspace.folder import FolderImages, FolderWorkspace, folder_workspace
from cytomorph.workspace.progress import Progress

Json = dict[str, Any]

_EXPORT_NAMES: dict[OutputFormat, str] = {
    "long": "long.csv",
    "wide": "wide.csv",
    "tps": "export.tps",
    "morphoj": "morphoj.txt",
}


def open_session(
    images: FolderImages, source: LandmarkInput, semilandmarks: Semilandmarks = None, *, several: bool = False
) -> LandmarkSession:
    """Open a folder's landmark file for proofreading."""
    return LandmarkSession(images, LandmarkStore(source, images, semilandmarks), several=several)


@contextmanager
def landmark_page(
    images: Path,
    source: LandmarkInput,
    progress: Progress,
    *,
    model: Path | None = None,
    rotation_tags: RotationTags | None = None,
    semilandmarks: int | None = None,
    several: bool = False,
) -> Iterator[Blueprint]:
    """Open a folder, and learn in the background for as long as the page is served.

    `model` predicts from the start if it exists, and is otherwise where the trained model goes.
    """
    workspace = folder_workspace(images, source, resume_with=model, rotation_tags=rotation_tags, progress=progress)
    assert isinstance(workspace, FolderWorkspace)
    detector = load_model(model) if model and model.exists() else None
    counts = counts_in(detector.names_) or None if detector and semilandmarks is None else semilandmarks
    session = open_session(workspace.images, source, counts, several=several)
    for note in session.notes:
        progress.note(note)
    given = None
    if model and detector and not is_own_copy(model, session):
        follow_rotation_tags(detector, workspace)
        given = ModelInfo.of(detector, model)
        _take_names(session, given)
    elif model:
        check_writable(model, overwrite=True)
    with Learner(session, given, stored_model(session), model) as learner:
        yield LandmarkPage(learner).blueprint()


def _take_names(session: LandmarkSession, model: ModelInfo) -> None:
    """Let a model name the landmarks of a new file, or of one that only numbers them."""
    names = session.work.names
    if not names or (not session.store.named and len(names) == len(model.names)):
        session.work = session.work.with_names(model.names)
    elif not set(names) >= set(model.names):
        raise CytomorphError(
            f"{model.path}: its landmarks ({some_of(model.names)}) are not those of the file ({some_of(names)})."
        )


class _EditRequest(BaseModel):
    tab: str = Field(max_length=64)
    edits: list[Edit]


class _CropRequest(BaseModel, allow_inf_nan=False):
    x: float = Field(ge=-1e6, le=1e6)
    y: float = Field(ge=-1e6, le=1e6)
    reach: float = Field(gt=0, le=1e5)
    angle: float
    mirrored: bool


class _ExportRequest(BaseModel):
    format: OutputFormat
    with_predictions: bool = False


class LandmarkPage:
    """The answers to the page's requests."""

    def __init__(self, learner: Learner) -> None:
        self._learner, self._session = learner, learner.session
        self._images = self._session.images.images
        self._numbers = {image.key: number for number, image in enumerate(self._images)}
        self._pictures = Pictures(self._session.images)

    def blueprint(self) -> Blueprint:
        """Route each request to its method."""
        page = Blueprint("landmarks", __name__)
        page.get("/folder")(self.folder)
        page.get("/state")(self.state)
        page.post("/edits")(self.edit)
        page.post("/reload")(self.reload)
        page.get("/images/<int:number>")(self.specimen)
        page.get("/images/<int:number>/overview")(self.overview)
        page.get("/images/<int:number>/tiles/<int:level>/<int:column>/<int:row>")(self.tile)
        page.get("/images/<int:number>/crop")(self.crop)
        page.get("/sheet/<int:landmark>")(self.sheet)
        page.get("/export")(self.export)
        return page

    def folder(self) -> Json:
        """List the images."""
        return {"images": [image.name for image in self._images], "tile": TILE}

    def state(self) -> Json:
        """Describe the session. The list of images comes only if it has changed since the page's revision."""
        session, learner = self._session, self._learner
        revision, model, history = (
            session.revision,
            learner.predicting_model,
            session.histories.get(request.args.get("tab", "")),
        )
        state = {
            "revision": revision,
            "file": session.store.path.name,
            "isCompiling": learner.is_compiling,
            "changedElsewhere": session.is_changed_elsewhere(),
            "canUndo": bool(history and history.undo),
            "canRedo": bool(history and history.redo),
            "training": learner.training and {"images": learner.training, "fraction": learner.fraction},
            "model": model and {"images": model.n_images, "waiting": learner.n_waiting},
            "problem": learner.problem,
            "notes": [*session.notes, *(model.notes if model else ())],
        }
        if request.args.get("known", type=int) == revision:
            return state
        statuses = [session.status(image) for image in self._images]
        return state | {
            "names": session.work.names,
            "order": session.order(),
            "statuses": [
                "unreadable" if image.key in session.failures else one.status
                for image, one in zip(self._images, statuses, strict=True)
            ],
            "scores": [
                None if score is None or session.is_draft(image) else round(score, 2)
                for image, (_, score) in zip(self._images, statuses, strict=True)
            ],
            "labelNext": session.label_next,
            "rate": session.correction_rate()._asdict(),
        }

    def edit(self) -> Json:
        """Apply and save a tab's edits."""
        sent = _EditRequest.model_validate_json(request.get_data())
        refusals, retraced = self._session.edit(sent.tab, sent.edits)
        return {"refusals": refusals, "retraced": retraced}

    def reload(self) -> Json:
        """Take the landmark file as another program has left it."""
        self._session.reload()
        return {"notes": self._session.notes}

    def specimen(self, number: int) -> Json:
        """Describe an image's specimen, with its saved and its predicted points."""
        session, image = self._session, self._image(number)
        revision, work = session.revision, session.work
        shown = {own: session.shown(image, work, own) for own in session.numbers(image)}
        first_open = min(shown, key=lambda own: rules.status_of(shown[own]) in ("done", "unusable"))
        chosen = max(request.args.get("specimen", first_open, type=int), 1)
        specimen, (width, height) = shown.setdefault(chosen, session.shown(image, work, chosen)), self._size(image)
        if not session.has_prediction(image) and rules.undecided(specimen).any():
            self._learner.wanted.append(image)
        guess = session.guess(image, chosen)
        return {
            "revision": revision,
            "names": work.names,
            "levels": level_sizes(width, height),
            "status": rules.status_of(specimen),
            "searched": session.has_prediction(image),
            "isDraft": session.is_draft(image),
            "scale": specimen.scale,
            "points": _points(specimen),
            "curves": [
                {"name": curve.name, "label": curve.label, "indices": curve.indices.tolist(), "closed": curve.closed}
                for curve in find_curves(work.names)
            ],
            "specimen": chosen,
            "specimens": [
                {"specimen": own, "status": rules.status_of(one), "places": one.points[one.present].tolist()}
                for own, one in sorted(shown.items())
            ],
            "guess": guess and _points(guess),
        }

    def overview(self, number: int) -> Response:
        """Send an image, reduced."""
        return Response(self._pictures.overview(self._image(number)), mimetype="image/jpeg")

    def tile(self, number: int, level: int, column: int, row: int) -> Response:
        """Send one tile of an image."""
        return Response(self._pictures.tile(self._image(number), level, column, row), mimetype="image/jpeg")

    def crop(self, number: int) -> Response:
        """Send a close-up."""
        crop = _CropRequest.model_validate(request.args.to_dict())
        factor = crop.reach * complex(math.cos(crop.angle), math.sin(crop.angle))
        pose = Pose(factor, complex(crop.x, crop.y), crop.mirrored)
        return Response(self._pictures.crop(self._image(number), pose), mimetype="image/jpeg")

    def sheet(self, landmark: int) -> Json:
        """List the close-ups of one landmark on every image."""
        self._session.work.check_landmark(landmark)
        return {
            "cells": [
                {
                    "image": self._numbers[specimen.ref.key],
                    "specimen": specimen.number,
                    "origin": specimen.origin[landmark],
                    "isStray": is_stray,
                    "crop": {
                        "x": pose.centre.real,
                        "y": pose.centre.imag,
                        "reach": abs(pose.factor),
                        "angle": math.atan2(pose.factor.imag, pose.factor.real),
                        "mirrored": pose.mirrored,
                    },
                }
                for specimen, pose, _, is_stray in sheet_cells(self._session.dataset(with_predictions=True), landmark)
            ]
        }

    def export(self) -> Json:
        """Give the text of a landmark file to download."""
        choice = _ExportRequest.model_validate(request.args.to_dict())
        dataset = self._session.dataset(with_predictions=choice.with_predictions)
        if choice.with_predictions and (n_waiting := self._learner.count_unpredicted()):
            raise CytomorphError(f"{counted(n_waiting, 'image')} still to predict. Try again in a moment.")
        if not dataset.specimens:
            raise CytomorphError("There is nothing to export yet. Approve an image, or include the predictions.")
        name = f"{self._session.store.path.stem}-{_EXPORT_NAMES[choice.format]}"
        with tempfile.TemporaryDirectory() as folder:
            notes = write_landmarks(dataset, Path(folder, name), choice.format)
            text = Path(folder, name).read_text(encoding="utf-8")
            sliders = {path.name: path.read_text(encoding="utf-8") for path in Path(folder).glob(f"*{SLIDERS_SUFFIX}")}
        return {
            "name": name,
            "text": text,
            "beside": sliders,
            "specimens": len(dataset),
            "notes": [*dataset.notes, *notes],
        }

    def _image(self, number: int) -> ImageRef:
        return self._images[number] if number < len(self._images) else abort(404)

    def _size(self, image: ImageRef) -> tuple[int, int]:
        try:
            return self._session.images.size(image)
        except CytomorphError as error:
            self._session.note_failures({image.key: str(error)})
            raise


def _points(specimen: Specimen) -> list[Json]:
    rows = zip(specimen.points.tolist(), specimen.origin, specimen.confidence, specimen.radius, strict=True)
    return [
        {"at": None if math.isnan(at[0]) else at, "origin": origin, "confidence": _known(sure), "radius": _known(r)}
        for at, origin, sure, r in rows
    ]


def _known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
