"""The JSON of annotation tools: COCO keypoints, labelme and Label Studio.

labelme writes one file for each image. Label Studio's JSON and JSON-MIN hold percentages of the image's size.
"""

import math
import re
from dataclasses import replace
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qs, unquote

from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from cytomorph.dataset import Origin
from cytomorph.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import ParsedFile, ParsedSpecimen, named_twice, numbered, ungrouped
from cytomorph.files.landmarks.marks import Point
from cytomorph.files.landmarks.text import LARGEST
from cytomorph.files.names import numbered_names, some_of, without_image_suffix

Content = TypeVar("Content")

_LABEL_STUDIO = "a Label Studio export"
# A person who submits an annotation has seen the predictions in it.
_STUDIO_ORIGINS = {"prediction": Origin.ACCEPTED, "prediction-changed": Origin.CORRECTED}


class Schema(BaseModel, coerce_numbers_to_str=True, defer_build=True):
    """A part of a file. It is built on first use, as most commands read none of these formats."""


def _bounded(value: float) -> float:
    if abs(value) > LARGEST:
        raise ValueError("too large for a pixel position")
    return value


Coordinate = Annotated[
    float, BeforeValidator(lambda value: math.nan if value is None else value), AfterValidator(_bounded)
]
# Some programs write 0 for a size that they do not know.
Size = Annotated[Annotated[float, Field(ge=0, le=LARGEST)] | None, AfterValidator(lambda size: size or None)]


def validated(schema: type[Content], content: object, source: str, kind: str) -> Content:
    """Parse JSON by a schema, or raise a LandmarkFileError that says it is not of this `kind`."""
    try:
        return TypeAdapter(schema).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        raise LandmarkFileError(f"{source}: is not {kind} ({place}: {first['msg']}).") from error


class _CocoCategory(Schema):
    id: str
    name: str | None = None
    keypoints: list[str] = Field(default=[])


class _CocoImage(Schema):
    id: str
    file_name: str = Field(min_length=1)
    width: Size = None
    height: Size = None


class _CocoAnnotation(Schema):
    image_id: str
    category_id: str = ""
    keypoints: list[Coordinate] = Field(default=[])
    score: Coordinate = math.nan


class _CocoFile(Schema):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory] = Field(default=[])


def parse_coco(content: object, source: str) -> ParsedFile:
    """Parse COCO keypoints."""
    dataset = validated(_CocoFile, content, source, "COCO keypoint JSON")
    images = {image.id: image for image in dataset.images}
    entries: dict[str, list[ParsedSpecimen]] = {id: [] for id in images}
    if len(entries) < len(dataset.images):
        raise LandmarkFileError(f"{source}: two images have the same id.")
    annotations = [annotation for annotation in dataset.annotations if any(annotation.keypoints)]
    names = _landmark_names(dataset, annotations, source)
    for annotation in annotations:
        if annotation.image_id not in images:
            raise LandmarkFileError(
                f"{source}: an annotation refers to image {annotation.image_id}, which is not listed."
            )
        entry, values = _coco_specimen(images[annotation.image_id], source), annotation.keypoints
        entries[annotation.image_id].append(entry)
        if len(values) != 3 * len(names):
            raise LandmarkFileError(
                f"{entry.where}: has {len(values)} keypoint values, but {len(names)} keypoints need {3 * len(names)}."
            )
        for name, x, y, visibility in zip(names, values[::3], values[1::3], values[2::3], strict=True):
            # Visibility 1 is a hidden point whose position was marked all the same.
            entry.add(name, Point(x, y, confidence=annotation.score) if visibility else Point())
    return ParsedFile(
        [one for id in images for one in numbered(entries[id] or [_coco_specimen(images[id], source)])], "down"
    )


def _coco_specimen(image: _CocoImage, source: str) -> ParsedSpecimen:
    return ParsedSpecimen(f"{source}, image {image.id}", image.file_name, width=image.width, height=image.height)


def _landmark_names(dataset: _CocoFile, annotations: list[_CocoAnnotation], source: str) -> tuple[str, ...]:
    if not annotations:
        raise LandmarkFileError(f"{source}: no annotation has keypoints.")
    used = {annotation.category_id for annotation in annotations}
    categories = [category for category in dataset.categories if category.id in used]
    if len({tuple(category.keypoints) for category in categories}) > 1:
        listed = some_of([category.name or category.id for category in categories])
        raise LandmarkFileError(f"{source}: its categories ({listed}) have different keypoints. Export one at a time.")
    if categories and categories[0].keypoints:
        return tuple(categories[0].keypoints)
    return numbered_names(len(annotations[0].keypoints) // 3)


class _LabelmeShape(Schema):
    label: str
    points: list[tuple[Coordinate, Coordinate]]
    shape_type: str | None = None
    group_id: str | None = None
    score: Coordinate = math.nan


class _LabelmeFile(Schema):
    shapes: list[_LabelmeShape]
    image: str = Field(default="", alias="imagePath")
    width: Size = Field(default=None, alias="imageWidth")
    height: Size = Field(default=None, alias="imageHeight")


def parse_labelme(content: object, source: str, image: str) -> ParsedFile:
    """Parse one image's labelme file."""
    file = validated(_LabelmeFile, content, source, "labelme's JSON")
    shapes = [shape for shape in file.shapes if len(shape.points) == 1 or shape.shape_type in ("linestrip", "polygon")]
    groups = list(dict.fromkeys(shape.group_id for shape in shapes))
    # Some people give each landmark a group of its own.
    has_several = len({*groups} - {None}) > 1 and len({shape.label for shape in shapes}) < len(shapes)
    if has_several and None in groups:
        raise ungrouped(source, next(shape.label for shape in shapes if shape.group_id is None))
    entries = [
        ParsedSpecimen(source, image, width=file.width, height=file.height) for _ in (groups if has_several else [None])
    ]
    for shape in shapes:
        entry = entries[groups.index(shape.group_id) if has_several else 0]
        points = [Point(x, y, confidence=shape.score) for x, y in shape.points]
        if len(points) == 1:
            entry.add(shape.label.strip(), points[0])
        else:
            entry.add_curve(shape.label, points, closed=shape.shape_type == "polygon")
    notes = ["Set aside the shapes that are not points, line strips or polygons."] * (len(shapes) < len(file.shapes))
    return named_twice(ParsedFile(numbered(entries), "down", notes=notes), file.image)


class _StudioRegion(Schema):
    id: str | None = None
    original_width: Size = None
    original_height: Size = None
    image_rotation: float | None = None
    origin: str | None = None
    parent: str | None = Field(default=None, alias="parentID")


class _StudioKeypoint(_StudioRegion):
    x: Coordinate
    y: Coordinate
    labels: list[str] = Field(min_length=1, max_length=1, alias="keypointlabels")


class _StudioPolygon(_StudioRegion):
    points: list[tuple[Coordinate, Coordinate]]
    labels: list[str] = Field(min_length=1, max_length=1, alias="polygonlabels")


class _StudioAnnotation(Schema):
    result: list[dict[str, Any]] = Field(default=[])
    was_cancelled: bool = False
    ground_truth: bool = False


class _StudioTask(Schema):
    data: dict[str, Any]
    annotations: list[_StudioAnnotation] = Field(
        default=[], validation_alias=AliasChoices("annotations", "completions")
    )
    # An export may give only their ids.
    predictions: list[_StudioAnnotation | int] = Field(default=[])


def parse_label_studio(content: object, source: str) -> ParsedFile:
    """Parse a Label Studio export, in full or as JSON-MIN."""
    tasks = validated(list[dict[str, Any]], content if isinstance(content, list) else [content], source, _LABEL_STUDIO)
    entries = [
        one for number, task in enumerate(tasks, start=1) for one in _task_specimens(task, f"{source}, task {number}")
    ]
    marked = [entry for entry in entries if entry.points or entry.curves]
    if not marked:
        raise LandmarkFileError(
            f"{source}: is a list in JSON, but has none of Label Studio's labelled keypoints or polygons."
        )
    if not all(entry.fields["width"] and entry.fields["height"] for entry in marked):
        return ParsedFile(entries, "down", unit="percent")
    for entry in marked:
        width, height = entry.fields["width"], entry.fields["height"]
        for name, point in entry.points.items():
            entry.points[name] = point._replace(x=round(point.x * width / 100, 9), y=round(point.y * height / 100, 9))
        for name, curve in entry.curves.items():
            entry.curves[name] = replace(curve, points=(curve.points * [width, height] / 100).round(9))
    return ParsedFile(entries, "down")


def _task_specimens(content: dict[str, Any], where: str) -> list[ParsedSpecimen]:
    task = validated(_StudioTask, content if "data" in content else _in_full(content), where, _LABEL_STUDIO)
    image = _image_name(task.data, where)
    submitted = [one for one in task.annotations if not one.was_cancelled]
    opinions = [one for one in submitted if one.ground_truth] or submitted
    if len(opinions) > 1:
        raise LandmarkFileError(f"{where}: {image} has {len(opinions)} annotations. Keep one for each image.")
    predictions = [one for one in task.predictions if isinstance(one, _StudioAnnotation) and not task.annotations]
    results = [result for one in opinions or predictions[-1:] for result in one.result]
    regions = [
        validated(kind, result | value, where, _LABEL_STUDIO)
        for result in results
        for key, kind in (("keypointlabels", _StudioKeypoint), ("polygonlabels", _StudioPolygon))
        if isinstance(value := result.get("value"), dict) and key in value
    ]
    # A specimen is a region, such as a box or its outline, with the keypoints below it.
    parents = list(dict.fromkeys(region.parent for region in regions if region.parent))
    entries = numbered([ParsedSpecimen(where, image) for _ in range(len(parents) or 1)])
    for region in regions:
        assert isinstance(region, _StudioKeypoint | _StudioPolygon)
        if (region.image_rotation or 0) % 360:
            raise LandmarkFileError(
                f"{where}: {image} was turned in Label Studio, and the export does not say whether its points "
                "were. Turn it back there, and export again."
            )
        if len(parents) > 1 and (region.parent or region.id) not in parents:
            raise ungrouped(where, region.labels[0])
        entry = entries[parents.index(region.parent or region.id or "") if len(parents) > 1 else 0]
        entry.fields |= {"width": region.original_width, "height": region.original_height}
        origin = _STUDIO_ORIGINS.get(region.origin or "") if opinions else Origin.PREDICTED
        if isinstance(region, _StudioKeypoint):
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
    """Give an image's path. Uploads get a random prefix, and local files are named by a query."""
    if not re.match(r"/data/|[a-z0-9]+://", address):
        return address
    path, _, query = address.partition("?")
    path = parse_qs(query).get("d", [unquote(path)])[0]
    return re.sub(r"^.*/upload/(?:[0-9]+/)?(?:[0-9a-f]{8}-)?", "", path)
