"""Notice images from another camera than the one that a model was trained on."""

from collections.abc import Iterable

from pydantic import BaseModel, PositiveInt, ValidationError

from cytomorph.files.names import counted, some_of
from cytomorph.landmarks.detectors import Detector
from cytomorph.workspace.protocols import ImageRef, ImageSource

SUMMARY_KEY = "image_sizes"
_LEEWAY = 1.1


class SizeRange(BaseModel):
    """The least and the greatest width and height of the training images."""

    widths: tuple[PositiveInt, PositiveInt]
    heights: tuple[PositiveInt, PositiveInt]

    @classmethod
    def of(cls, source: ImageSource, images: Iterable[ImageRef]) -> "SizeRange":
        widths, heights = zip(*map(source.size, images), strict=True)
        return cls(widths=(min(widths), max(widths)), heights=(min(heights), max(heights)))

    def covers(self, size: tuple[int, int]) -> bool:
        bounds = zip(size, (self.widths, self.heights), strict=True)
        return all(least <= _LEEWAY * length and length / _LEEWAY <= most for length, (least, most) in bounds)

    def __str__(self) -> str:
        return " x ".join(" to ".join(map(str, dict.fromkeys(bounds))) for bounds in (self.widths, self.heights))


def size_notes(model: Detector, source: ImageSource, images: Iterable[ImageRef]) -> list[str]:
    try:
        trained = SizeRange.model_validate(model.summary_.get(SUMMARY_KEY))
    except ValidationError:  # A model that was fitted from arrays has no summary.
        return []
    unfamiliar = [image.name for image in images if not trained.covers(source.size(image))]
    note = (
        f"The model learned from images of {trained} pixels. It has not seen the size of "
        f"{counted(len(unfamiliar), 'image')}, so check these first: {some_of(unfamiliar)}."
    )
    return [note] if unfamiliar else []
