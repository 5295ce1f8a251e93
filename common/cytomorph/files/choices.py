"""The choices that users make about landmark files. This module stays light, for the command line."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, field_validator

YAxis = Literal["up", "down"]
Unit = Literal["px", "mm", "cm", "um", "inch"]
RotationTags = Literal["apply", "ignore"]
OutputFormat = Literal["long", "wide", "tps", "morphoj"]

SEMILANDMARKS_HELP = (
    "Resample each curve to this many equally spaced points, or leave curves out with 0. "
    "By default, a curve keeps its points if most specimens have the same few."
)


def check_semilandmarks(count: int | None) -> int | None:
    """Refuse a number of points that makes no curve."""
    if count and not 3 <= count <= 1000:
        raise ValueError("A curve takes from 3 to 1,000 semilandmarks. With 0, curves are left out.")
    return count


class LandmarkInput(BaseModel, frozen=True, extra="forbid"):
    """The landmark files to read, and how to understand them."""

    landmarks: tuple[Path, ...] | None = Field(
        default=None,
        title="Landmarks",
        description="A landmark file, or a folder with one coordinate file per image. May be given several times.",
    )
    y_axis: YAxis | None = Field(
        default=None,
        title="Y axis",
        description="Which way y points in the landmark file: up from the bottom of the image, or down from the top. "
        "Required where the format does not say.",
    )
    names: str | None = Field(
        default=None,
        title="Names",
        description="New names for the landmarks, in order: separated by commas, or a text file with one on each line.",
    )
    unit: Unit | None = Field(
        default=None,
        title="Unit",
        description="The unit of the coordinates, where the file does not say or is wrong. "
        "A length is converted with the specimen's scale or the image's calibration.",
    )
    accept_predictions: bool = Field(
        default=False,
        title="Accept predictions",
        description="You have checked the predictions in the file, so those that you left unchanged count as yours.",
    )

    @field_validator("landmarks", mode="before")
    @classmethod
    def _one_or_several(cls, given: object) -> object:
        return (given,) if isinstance(given, str | Path) else given


class LandmarkOutput(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The landmark file to write, and what goes into it."""

    out: Path | None = Field(default=None, title="Output", description="The landmark file to write.")
    format: OutputFormat | None = Field(
        default=None,
        title="Format",
        description="The format to write. By default, .csv and .tsv are long, .tps is TPS and .txt is MorphoJ's.",
    )
    out_y_axis: YAxis | None = Field(
        default=None,
        title="Output y axis",
        description="Which way y should point in a wide or MorphoJ file. By default it is not turned.",
    )
    min_confidence: float | None = Field(
        default=None,
        title="Least confidence",
        description="Write predictions of a lower confidence as missing.",
        ge=0,
        le=1,
    )
    reflect_mirrored: bool = Field(
        default=False,
        title="Reflect mirrored specimens",
        description="Write mirror images, such as left wings among right ones, reflected to the usual side.",
    )
    specimens: Path | None = Field(
        default=None,
        title="Specimens",
        description="A TPS file that gives the images their ID and SCALE. Its points are not used.",
    )
    scale: float | None = Field(
        default=None, title="Scale", description="The length of one pixel, for specimens that have no SCALE.", gt=0
    )
