"""The parameters of segmenting, refining and training. This module stays light, so that `--help` answers at once."""

from typing import Annotated, Literal

from pydantic import Field

from cytomorph.jobs.settings import Scheduler, Seed, Settings, Workers
from cytomorph.knee.choices import Costs, GivenSide, TrainingSizes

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
    label_values: LabelValues = None


class RefineSettings(Settings):
    keep_doubtful: KeepDoubtful = False
    jobs: Workers = None


class TrainSettings(Settings):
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
        description="Trees in each region's forest. The paper has 800.",
        ge=1,
        le=1000,
    )
    credit: str = Field(default="", title="Credit", description="Whose data these are. It is kept in the model.")
    seed: Seed = 0
    jobs: Workers = None

    @property
    def sizes(self) -> TrainingSizes:
        return TrainingSizes(naf_trees=self.naf_trees, naf_patches=self.naf_patches, forest_trees=self.forest_trees)
