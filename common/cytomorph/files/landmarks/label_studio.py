"""Label Studio's JSON and JSON-MIN exports, whose coordinates are percentages of the image's size."""

import re
from typing import Any
from urllib.parse import parse_qs, unquote

from pydantic import AliasChoices, Field

from cytomorph.dataset import Origin
from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import Entry, Parsed, several_animals
from cytomorph.files.landmarks.json_files import Coordinate, Schema, Size, validated
from cytomorph.files.landmarks.marks import Point
from cytomorph.files.names import without_image_suffix

_KIND = "a Label Studio export"
# A person who submits an annotation has seen the predictions in it.
_ORIGINS = {"prediction": Origin.ACCEPTED, "prediction-changed": Origin.CORRECTED}


class _Keypoint(Schema):
    x: Coordinate
    y: Coordinate
    keypointlabels: list[str] = Field(min_length=1, max_length=1)
    original_width: Size = None
    original_height: Size = None
    image_rotation: float | None = None
    origin: str | None = None
    parent: str | None = Field(default=None, alias="parentID")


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
    entries = [_entry(task, f"{source}, task {number}") for number, task in enumerate(tasks, start=1)]
    if not any(entry.points for entry in entries):
        raise LandmarkFileError(f"{source}: is a list in JSON, but has none of Label Studio's labelled keypoints.")
    if any(entry.points and not (entry.fields["width"] and entry.fields["height"]) for entry in entries):
        return Parsed(entries, "down", unit="percent")
    for entry in entries:
        for name, point in entry.points.items():
            x, y = point.x * entry.fields["width"] / 100, point.y * entry.fields["height"] / 100
            entry.points[name] = point._replace(x=round(x, 9), y=round(y, 9))
    return Parsed(entries, "down")


def _entry(content: dict[str, Any], where: str) -> Entry:
    task = validated(_Task, content if "data" in content else _in_full(content), where, _KIND)
    entry = Entry(where, _image_name(task.data, where))
    submitted = [one for one in task.annotations if not one.was_cancelled]
    opinions = [one for one in submitted if one.ground_truth] or submitted
    if len(opinions) > 1:
        raise LandmarkFileError(f"{where}: {entry.image} has {len(opinions)} annotations. Keep one for each image.")
    predictions = [one for one in task.predictions if isinstance(one, _Annotation) and not task.annotations]
    results = [result for one in opinions or predictions[-1:] for result in one.result]
    keypoints = [
        validated(_Keypoint, result | value, where, _KIND)
        for result in results
        if isinstance(value := result.get("value"), dict) and "keypointlabels" in value
    ]
    if len(parents := {keypoint.parent for keypoint in keypoints} - {None}) > 1:
        raise several_animals(where, f"{len(parents)} regions on {entry.image}")
    for keypoint in keypoints:
        if (keypoint.image_rotation or 0) % 360:
            raise LandmarkFileError(
                f"{where}: {entry.image} was turned in Label Studio, and the export does not say whether its points "
                "were. Turn it back there, and export again."
            )
        entry.fields |= {"width": keypoint.original_width, "height": keypoint.original_height}
        origin = _ORIGINS.get(keypoint.origin or "") if opinions else Origin.PREDICTED
        entry.add(keypoint.keypointlabels[0].strip(), Point(keypoint.x, keypoint.y, origin))
    return entry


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
