"""The requests of the knee page."""

from contextlib import AbstractContextManager
from typing import Annotated, Any, Literal

import numpy as np
from flask import Blueprint, Response, abort, request
from pydantic import BaseModel, Field, FiniteFloat

from cytomorph.pages.knee.session import KneeSession, ResultFolder

_MOST_POINTS = 5000


class _Draw(BaseModel):
    kind: Literal["draw"]
    scan: int
    surface: int
    voxels: list[tuple[FiniteFloat, FiniteFloat, FiniteFloat]] = Field(min_length=1, max_length=_MOST_POINTS)


class _ByName(BaseModel):
    kind: Literal["withdraw", "restore"]
    name: str


class _Mark(BaseModel):
    kind: Literal["mark"]
    checked: bool
    revision: str


class _Update(BaseModel):
    kind: Literal["update"]
    follows_edits: bool


class _Request(BaseModel):
    """An edit, and the voxel in which the planes on the screen meet. Their new outlines come with the answer."""

    edit: Annotated[_Draw | _ByName | _Mark | _Update, Field(discriminator="kind")]
    cursor: tuple[int, int, int] | None = None


def knee_page(session: KneeSession) -> Blueprint:
    """Make the page. It names a knee by its place in the list, so no request can lead to another file."""
    page = Blueprint("knee", __name__)

    def opened(number: int) -> AbstractContextManager[ResultFolder]:
        return session.opened(session.results[number]) if number < len(session.results) else abort(404)

    @page.get("/knees")
    def knees() -> list[dict[str, Any]]:
        return [result.summary() for result in session.results]

    @page.get("/knees/<int:number>")
    def layout(number: int) -> dict[str, Any]:
        with opened(number) as result:
            return result.layout()

    @page.get("/knees/<int:number>/status")
    def status(number: int) -> dict[str, Any]:
        with opened(number) as result:
            return result.status()

    @page.get("/knees/<int:number>/pixels/<int(max=2):axis>/<int:index>")
    def pixels(number: int, axis: int, index: int) -> Response:
        with opened(number) as result:
            planes, index = result.knee.planes, _within(result, axis, index)
        return Response(planes.pixels(axis, index), mimetype="application/octet-stream")

    @page.get("/knees/<int:number>/overlay/<int(max=2):axis>/<int:index>")
    def overlay(number: int, axis: int, index: int) -> dict[str, Any]:
        with opened(number) as result:
            return result.knee.overlay(axis, _within(result, axis, index))

    @page.get("/knees/<int:number>/measurements")
    def measurements(number: int) -> dict[str, Any]:
        with opened(number) as result:
            preview, grid = result.preview or abort(404), result.knee.planes.scan
        return preview.measurements.describe(grid)

    @page.get("/knees/<int:number>/maps/<int:index>")
    def thickness_map(number: int, index: int) -> Response:
        with opened(number) as result:
            maps = result.preview.measurements.maps if result.preview else []
        return Response(maps[index].png, mimetype="image/png") if index < len(maps) else abort(404)

    @page.post("/knees/<int:number>/edits")
    def edit(number: int) -> dict[str, Any]:
        asked = _Request.model_validate(request.get_json())
        with opened(number) as result:
            cursor = [_within(result, axis, index) for axis, index in enumerate(asked.cursor or ())]
            name = _apply(result, asked.edit)
            overlays = [result.knee.overlay(axis, index) for axis, index in enumerate(cursor)]
            return {"name": name, "status": result.status(), "overlays": overlays}

    return page


def _within(result: ResultFolder, axis: int, index: int) -> int:
    return min(max(index, 0), result.knee.planes.scan.values.shape[axis] - 1)


def _apply(result: ResultFolder, edit: _Draw | _ByName | _Mark | _Update) -> str | None:
    """Give the name of a new stroke."""
    match edit:
        case _Draw():
            return result.draw(edit.scan, edit.surface, np.array(edit.voxels))
        case _ByName(kind="withdraw"):
            result.withdraw(edit.name)
        case _ByName():
            result.restore(edit.name)
        case _Mark():
            result.mark(edit.revision, checked=edit.checked)
        case _Update():
            result.update(follows_edits=edit.follows_edits)
    return None
