"""The parameters of the knee jobs. This module stays light, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from cytomorph.jobs.settings import Scheduler, Seed, Settings, Workers
from cytomorph.knee.choices import Contrast, Costs, GivenSide, TrainingSizes

KeepDoubtful = Annotated[
    bool,
    Field(
        title="Keep doubtful numbers",
        description="Give the numbers that the scan does not support too, instead of leaving their cells empty.",
    ),
]
LabelValues = Annotated[
    str | None,
    Field(
        title="Label values",
        description="What a map's values mean, where neither its header nor their place tells: pairs of theirs=ours, "
        "such as 5=4,6=0. Ours are 1 femur, 2 femoral cartilage, 3 tibia, 4 tibial cartilage, 5 patella, "
        "6 patellar cartilage and 0 for none of these.",
        pattern=r"^\s*\d{1,3}\s*=\s*[0-6]\s*(,\s*\d{1,3}\s*=\s*[0-6]\s*)*$",
    ),
]


class SegmentSettings(Settings):
    """The parameters of segmenting."""

    model: str | None = Field(
        default=None,
        title="Model",
        description="A model trained on your own knees. By default, the one that comes with Cytomorph.",
        min_length=1,
    )
    costs: Costs | None = Field(
        default=None,
        title="Costs",
        description="How cartilage is told from its surroundings. By default the best that the model has: "
        "hierarchical, or else network, or else gradient.",
    )
    side: GivenSide = Field(
        default="auto",
        title="Side",
        description="By default it is found from the anatomy and the header. It decides which plates are medial.",
    )
    max_thickness: float | None = Field(
        default=None,
        title="Thickest cartilage",
        description="In millimetres. By default 4 with gradient costs, and 6 with learned ones.",
        ge=1,
        le=10,
    )
    keep_doubtful: KeepDoubtful = False
    jobs: Workers = None
    scheduler: Scheduler = None


class TrackSettings(SegmentSettings):
    """The parameters of tracking: those of segmenting, and how to read label maps."""

    label_values: LabelValues = None


class RefineSettings(Settings):
    """The parameters of refining."""

    keep_doubtful: KeepDoubtful = False
    jobs: Workers = None


class KneeTrainSettings(Settings):
    """The parameters of training a knee model."""

    model: str = Field(title="Model", description="The model file to write.", min_length=1)
    costs: Literal["gradient", "network", "hierarchical"] = Field(
        default="hierarchical",
        title="Costs",
        description="A hierarchical model can segment with all kinds of costs. A network model only tunes the "
        "default one's network to your scans, which is quicker and small. A gradient model learns the bones only.",
    )
    naf_trees: int = Field(
        default=TrainingSizes.naf_trees,
        title="Neighbourhood trees",
        description="Trees in the first stage. The paper has 200.",
        ge=2,
        le=1000,
    )
    naf_patches: int = Field(
        default=TrainingSizes.naf_patches,
        title="Patches",
        description="Patches for each of those trees. The paper has 40,000.",
        ge=100,
        le=1_000_000,
    )
    forest_trees: int = Field(
        default=TrainingSizes.forest_trees,
        title="Regional trees",
        description="Trees in each region's forest; half as many for hierarchical costs. The paper has 800.",
        ge=1,
        le=1000,
    )
    credit: str = Field(default="", title="Credit", description="Whose data these are. It is kept in the model.")
    seed: Seed = 0
    jobs: Workers = None

    @property
    def sizes(self) -> TrainingSizes:
        """How much of everything to train with."""
        return TrainingSizes(naf_trees=self.naf_trees, naf_patches=self.naf_patches, forest_trees=self.forest_trees)


class MeasureSettings(Settings):
    """The parameters of measuring label maps."""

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


class KneeEvaluateSettings(Settings):
    """The parameters of comparing results with true label maps."""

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
    """The parameters of simulating scans."""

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
