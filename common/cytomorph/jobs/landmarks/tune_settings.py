"""The parameters of tuning. This module stays light, so that `--help` answers at once."""

from typing import Self

from pydantic import Field, model_validator

from cytomorph.jobs.landmarks.settings import GroupsField, ParametersField, PresetField, TrustField
from cytomorph.jobs.settings import Scheduler, Seed, Settings, Workers
from cytomorph.landmarks.parameters import PublishedMethod, parse_choice, parse_grid


class TuneSettings(Settings):
    model: str | None = Field(
        default=None, title="Model", description="The model file to write, with the best parameters.", min_length=1
    )
    method: PublishedMethod = Field(
        default="pixel-classifier", title="Method", description="The kind of detector to tune."
    )
    grid: str | None = Field(
        default=None,
        title="Grid",
        description='The values to search, as in "radius=9,15,20 descriptor=raw,sub". By default R, Rmax and F, '
        "as the paper advises, or the frame radius and largest offset of lc and dmbl.",
    )
    sweep: str | None = Field(
        default=None,
        title="Sweep",
        description="Instead of searching, cross-validate every value of one parameter in full, as in trees=5,20,50.",
    )
    report: str | None = Field(
        default=None,
        title="Report",
        description="An HTML page to write, with the best values, and a plot of any sweep.",
        min_length=1,
    )
    folds: int = Field(default=3, title="Folds", description="Sets of images to cross-validate on.", ge=2)
    preset: PresetField = "balanced"
    parameters: ParametersField = None
    groups: GroupsField = None
    trust_labels: TrustField = False
    seed: Seed = 0
    jobs: Workers = None
    scheduler: Scheduler = None

    @property
    def first_output(self) -> str:
        return self.model or self.report or ""

    @model_validator(mode="after")
    def _one_search(self) -> Self:
        if self.model is None and (self.sweep is None or self.report is None):
            raise ValueError("Give a model to write, or else a sweep and a report to plot it in.")
        if self.grid is not None and self.sweep is not None:
            raise ValueError("Give a grid or a sweep, but not both.")
        searched = parse_grid(self.method, self.grid or self.sweep)
        if self.sweep is not None and len(searched) != 1:
            raise ValueError("A sweep varies one parameter, as in trees=5,20,50. Use a grid for several.")
        if both := searched.keys() & parse_choice(self.method, self.parameters).keys():
            raise ValueError(f"{min(both)} is both fixed and searched. Give it once.")
        return self
