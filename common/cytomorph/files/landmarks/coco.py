"""COCO keypoints."""

import math

from pydantic import Field

from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.entries import Entry, Parsed, numbered
from cytomorph.files.landmarks.json_files import Coordinate, Schema, Size, validated
from cytomorph.files.landmarks.marks import Point
from cytomorph.files.names import numbered_names, some_of


class _Category(Schema):
    id: str
    name: str | None = None
    keypoints: list[str] = Field(default=[])


class _Image(Schema):
    id: str
    file_name: str = Field(min_length=1)
    width: Size = None
    height: Size = None


class _Annotation(Schema):
    image_id: str
    category_id: str = ""
    keypoints: list[Coordinate] = Field(default=[])
    score: Coordinate = math.nan


class _Dataset(Schema):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = Field(default=[])


def parse_coco(content: object, source: str) -> Parsed:
    dataset = validated(_Dataset, content, source, "COCO keypoint JSON")
    images = {image.id: image for image in dataset.images}
    entries: dict[str, list[Entry]] = {id: [] for id in images}
    if len(entries) < len(dataset.images):
        raise LandmarkFileError(f"{source}: two images have the same id.")
    annotations = [annotation for annotation in dataset.annotations if any(annotation.keypoints)]
    names = _landmark_names(dataset, annotations, source)
    for annotation in annotations:
        if annotation.image_id not in images:
            raise LandmarkFileError(
                f"{source}: an annotation refers to image {annotation.image_id}, which is not listed."
            )
        entry, values = _entry(images[annotation.image_id], source), annotation.keypoints
        entries[annotation.image_id].append(entry)
        if len(values) != 3 * len(names):
            raise LandmarkFileError(
                f"{entry.where}: has {len(values)} keypoint values, but {len(names)} keypoints need {3 * len(names)}."
            )
        for name, x, y, visibility in zip(names, values[::3], values[1::3], values[2::3], strict=True):
            # Visibility 1 is a hidden point whose position was marked all the same.
            entry.add(name, Point(x, y, confidence=annotation.score) if visibility else Point())
    return Parsed([one for id in images for one in numbered(entries[id] or [_entry(images[id], source)])], "down")


def _entry(image: _Image, source: str) -> Entry:
    return Entry(f"{source}, image {image.id}", image.file_name, width=image.width, height=image.height)


def _landmark_names(dataset: _Dataset, annotations: list[_Annotation], source: str) -> tuple[str, ...]:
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
