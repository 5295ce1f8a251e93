"""What a model remembers of its training images: their sizes, and how those with a rotation tag were marked."""

from collections.abc import Iterable

from pydantic import BaseModel, PositiveInt, ValidationError

from cytomorph.dataset import Dataset, ImageRef
from cytomorph.files.names import counted, some_of
from cytomorph.landmarks.detectors import Detector
from cytomorph.workspace.protocols import ImageSource, Workspace

SIZES_KEY = "image_sizes"
_LEEWAY = 1.1

_ROTATION_KEY = "exif_orientation"


class SizeRange(BaseModel):
    """The least and the greatest width and height of the training images."""

    widths: tuple[PositiveInt, PositiveInt]
    heights: tuple[PositiveInt, PositiveInt]

    @classmethod
    def of(cls, source: ImageSource, images: Iterable[ImageRef]) -> "SizeRange":
        """Measure these images."""
        widths, heights = zip(*map(source.size, images), strict=True)
        return cls(widths=(min(widths), max(widths)), heights=(min(heights), max(heights)))

    def covers(self, size: tuple[int, int]) -> bool:
        """Tell whether a width and a height lie about within it."""
        bounds = zip(size, (self.widths, self.heights), strict=True)
        return all(least <= _LEEWAY * length and length / _LEEWAY <= most for length, (least, most) in bounds)

    def __str__(self) -> str:
        return " x ".join(" to ".join(map(str, dict.fromkeys(bounds))) for bounds in (self.widths, self.heights))


def size_notes(model: Detector, source: ImageSource, images: Iterable[ImageRef]) -> list[str]:
    """Warn of images of a size that the model has not seen, which may come from another camera."""
    try:
        trained = SizeRange.model_validate(model.summary_.get(SIZES_KEY))
    except ValidationError:  # A model that was fitted from arrays has no summary.
        return []
    unfamiliar = [image.name for image in images if not trained.covers(source.size(image))]
    note = (
        f"The model learned from images of {trained} pixels. It has not seen the size of "
        f"{counted(len(unfamiliar), 'image')}, so check these first: {some_of(unfamiliar)}."
    )
    return [note] if unfamiliar else []


def rotation_summary(dataset: Dataset) -> dict[str, str]:
    """Give the entry of a model's summary that says how images with a rotation tag were marked."""
    return {_ROTATION_KEY: "applied" if any(specimen.as_displayed for specimen in dataset.specimens) else "ignored"}


def follow_rotation_tags(model: Detector, workspace: Workspace) -> None:
    """Have a workspace turn its images as the model's training images were turned."""
    if model.summary_.get(_ROTATION_KEY) == "applied":
        workspace.prefer_displayed(True)
