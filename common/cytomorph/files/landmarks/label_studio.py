"""Label Studio's JSON and JSON-MIN exports, whose coordinates are percentages of the image's size."""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs, unquote

from pydantic import AliasChoices, Field

from cytomorph.dataset import Origin
from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import Entry, Parsed, numbered, ungrouped
from cytomorph.files.landmarks.json_files import Coordinate, Schema, Size, validated
from cytomorph.files.landmarks.marks import Point
from cytomorph.files.names import without_image_suffix

_KIND = "a Label Studio export"
# A person who submits an annotation has seen the predictions in it.
_ORIGINS = {"prediction": Origin.ACCEPTED, "prediction-changed": Origin.CORRECTED}


class _Region(Schema):
    id: str | None = None
    original_width: Size = None
    original_height: Size = None
    image_rotation: float | None = None
    origin: str | None = None
    parent: str | None = Field(default=None, alias="parentID")


class _Keypoint(_Region):
    x: Coordinate
    y: Coordinate
    labels: list[str] = Field(min_length=1, max_length=1, alias="keypointlabels")


class _Polygon(_Region):
    points: list[tuple[Coordinate, Coordinate]]
    labels: list[str] = Field(min_length=1, max_length=1, alias="polygonlabels")


class _Annotation(Schema):
    result: list[dict[str, Any]] = Field(default=[])
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(Schema):
    data: dict[str, Any]
    annotations: list[_Annotation] = Field(default=[], validation_alias=AliasChoices("annotations", "completions"))
    # An export may give only their ids.
    predictions: list[_Annotation | int] = Field(default=[])


def parse_label_studio(content: object, source: str) -> Parsed:
    tasks = validated(list[dict[str, Any]], content if isinstance(content, list) else [content], source, _KIND)
    entries = [one for number, task in enumerate(tasks, start=1) for one in _entries(task, f"{source}, task {number}")]
    marked = [entry for entry in entries if entry.points or entry.curves]
    if not marked:
        raise LandmarkFileError(
            f"{source}: is a list in JSON, but has none of Label Studio's labelled keypoints or polygons."
        )
    if not all(entry.fields["width"] and entry.fields["height"] for entry in marked):
        return Parsed(entries, "down", unit="percent")
    for entry in marked:
        width, height = entry.fields["width"], entry.fields["height"]
        for name, point in entry.points.items():
            entry.points[name] = point._replace(x=round(point.x * width / 100, 9), y=round(point.y * height / 100, 9))
        for name, curve in entry.curves.items():
            entry.curves[name] = replace(curve, points=(curve.points * [width, height] / 100).round(9))
    return Parsed(entries, "down")


def _entries(content: dict[str, Any], where: str) -> list[Entry]:
    task = validated(_Task, content if "data" in content else _in_full(content), where, _KIND)
    image = _image_name(task.data, where)
    submitted = [one for one in task.annotations if not one.was_cancelled]
    opinions = [one for one in submitted if one.ground_truth] or submitted
    if len(opinions) > 1:
        raise LandmarkFileError(f"{where}: {image} has {len(opinions)} annotations. Keep one for each image.")
    predictions = [one for one in task.predictions if isinstance(one, _Annotation) and not task.annotations]
    results = [result for one in opinions or predictions[-1:] for result in one.result]
    regions = [
        validated(kind, result | value, where, _KIND)
        for result in results
        for key, kind in (("keypointlabels", _Keypoint), ("polygonlabels", _Polygon))
        if isinstance(value := result.get("value"), dict) and key in value
    ]
    # A specimen is a region, such as a box or its outline, with the keypoints below it.
    parents = list(dict.fromkeys(region.parent for region in regions if region.parent))
    entries = numbered([Entry(where, image) for _ in range(len(parents) or 1)])
    for region in regions:
        assert isinstance(region, _Keypoint | _Polygon)
        if (region.image_rotation or 0) % 360:
            raise LandmarkFileError(
                f"{where}: {image} was turned in Label Studio, and the export does not say whether its points "
                "were. Turn it back there, and export again."
            )
        if len(parents) > 1 and (region.parent or region.id) not in parents:
            raise ungrouped(where, region.labels[0])
        entry = entries[parents.index(region.parent or region.id or "") if len(parents) > 1 else 0]
        entry.fields |= {"width": region.original_width, "height": region.original_height}
        origin = _ORIGINS.get(region.origin or "") if opinions else Origin.PREDICTED
        if isinstance(region, _Keypoint):
            entry.add(region.labels[0].strip(), Point(region.x, region.y, origin))
        else:
            entry.add_curve(region.labels[0], [Point(x, y, origin) for x, y in region.points], closed=True)
    return entries


def _in_full(task: dict[str, Any]) -> dict[str, Any]:
    """JSON-MIN has the image's address and the lists of regions side by side."""
    regions = [region for value in task.values() if isinstance(value, list) for region in value]
    return {"data": task, "annotations": [{"result": [{"value": region} for region in regions]}]}


def _image_name(data: dict[str, Any], where: str) -> str:
    names = {key: _path_of(value) for key, value in data.items() if isinstance(value, str)}
    images = {name for name in names.values() if without_image_suffix(name) != name}
    name = names.get("image") or (images.pop() if len(images) == 1 else "")
    if not name:
        raise LandmarkFileError(f"{where}: its data do not name one image.")
    return name


def _path_of(address: str) -> str:
    """Uploads get a random prefix, and local files are named by a query."""
    if not re.match(r"/data/|[a-z0-9]+://", address):
        return address
    path, _, query = address.partition("?")
    path = parse_qs(query).get("d", [unquote(path)])[0]
    return re.sub(r"^.*/upload/(?:[0-9]+/)?(?:[0-9a-f]{8}-)?", "", path)
