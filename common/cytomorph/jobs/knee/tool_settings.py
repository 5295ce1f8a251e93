"""The parameters of the knee jobs that work on files alone: measure, evaluate, simulate and convert."""

from pathlib import Path

from pydantic import Field

from cytomorph.jobs.knee.settings import KeepDoubtful, LabelValues
from cytomorph.jobs.settings import Seed, Settings, Workers
from cytomorph.knee.choices import Contrast


class MeasureSettings(Settings):
    out: Path = Field(title="Output", description="The CSV file to write, with one row per knee.")
    details: Path | None = Field(
        default=None,
        title="Details",
        description="A folder for each knee's thickness volume, meshes and thickness maps.",
    )
    central_femur: int = Field(
        default=60,
        title="Central femur",
        description="How far the central femoral plates reach from the notch to the back of the condyles, in percent. "
        "Studies use 60 or 75.",
        ge=30,
        le=90,
    )
    label_values: LabelValues = None
    keep_doubtful: KeepDoubtful = False
    jobs: Workers = None


class EvaluateSettings(Settings):
    predicted: list[Path] = Field(
        title="Predicted",
        description="A folder of results or of label maps. Repeat it to compare methods with the first.",
        min_length=1,
    )
    labels: Path = Field(title="Labels", description="The folder of true label maps, paired with results by name.")
    out: Path | None = Field(default=None, title="Output", description="A CSV file for each knee's figures.")
    label_values: LabelValues = None
    jobs: Workers = None


class SimulateSettings(Settings):
    out: Path = Field(title="Output", description="The folder that receives scans/, labels/ and simulated.csv.")
    contrast: Contrast | None = Field(
        default=None,
        title="Contrast",
        description="By default half are dess, and a quarter each pd-fat-suppressed and bright-marrow.",
    )
    worn: bool = Field(
        default=False, title="Worn", description="Thin or thicken the cartilage at random, and cut defects into it."
    )
    slice_thickness: float | None = Field(
        default=None,
        title="Slice thickness",
        description="In millimetres. By default three in five are 0.7, and the others 1.0 and 1.5.",
        ge=0.3,
        le=6,
    )
    pixel_size: float | None = Field(
        default=None, title="Pixel size", description="In millimetres, within a slice. By default 0.365.", ge=0.25, le=2
    )
    label_values: LabelValues = None
    seed: Seed = 0
    jobs: Workers = None
