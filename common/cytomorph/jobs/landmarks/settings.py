"""The parameters of the landmark jobs. This module stays light, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from cytomorph.files.choices import SEMILANDMARKS_HELP, check_semilandmarks
from cytomorph.jobs.settings import Scheduler, Seed, Settings, Workers
from cytomorph.landmarks.parameters import Method, Preset, PublishedMethod, parse_choice, parse_grid

MethodField = Annotated[Method, Field(title="Method", description="The kind of detector to train.")]
PresetField = Annotated[Preset, Field(title="Preset", description="How much time to spend for accuracy.")]
# People type a text. Programs may give the values by name.
ParametersField = Annotated[
    str | dict[str, Any] | None,
    Field(
        title="Parameters",
        description="For a published method, values by name or by the paper's symbol, as in: R=15 Rmax=600 F=raw",
    ),
]
PairsField = Annotated[
    str | None,
    Field(
        title="Left-right pairs",
        description="For a symmetric structure such as a skull, each left landmark and its right twin, as in 1:2,3:4. "
        "Every image then teaches both sides. For the cascade only.",
    ),
    AfterValidator(lambda text: text if split_pairs(text) else None),
]
GroupsField = Annotated[
    Path | None,
    Field(
        title="Groups",
        description="A table of image names and their individuals, where several images show the same one. "
        "These are then held out together, so that errors are those of a new individual. "
        "With a column headed species or population, evaluate compares those.",
    ),
]
ReportField = Annotated[
    str | None, Field(title="Report", description="An HTML page to write, with tables and figures.", min_length=1)
]
CurveField = Annotated[
    bool,
    Field(
        title="Learning curve", description="Also train on fewer images, and show in the report what more would gain."
    ),
]
TrustField = Annotated[
    bool,
    Field(title="Trust labels", description="Skip the checks for swapped, outlying and upside-down points."),
]


SemilandmarksField = Annotated[
    int | None, Field(title="Semilandmarks", description=SEMILANDMARKS_HELP), AfterValidator(check_semilandmarks)
]


def check_report_name(report: str | None, model: str | None) -> None:
    """Refuse a report that would replace the model."""
    if report and model and Path(report).resolve() == Path(model).resolve():
        raise ValueError("The report would replace the model. Give it another name.")


def _check_curve(learning_curve: bool, report: str | None) -> None:
    if learning_curve and not report:
        raise ValueError("The learning curve is drawn in the report, so give a report to write.")


def split_pairs(text: str | None) -> list[tuple[str, str]]:
    """Read left-right pairs such as "1:2,3:4", or raise a ValueError."""
    pairs = [[name.strip() for name in pair.split(":")] for pair in (text or "").split(",") if pair.strip()]
    if any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise ValueError("Write two landmark names with a colon between them, and commas between pairs: 1:2,3:4")
    return [(left, right) for left, right in pairs]


class TrainSettings(Settings):
    """The parameters of training."""

    model: str = Field(title="Model", description="The model file to write.", min_length=1)
    method: MethodField = "cascade"
    preset: PresetField = "balanced"
    parameters: ParametersField = None
    pairs: PairsField = None
    semilandmarks: SemilandmarksField = None
    groups: GroupsField = None
    trust_labels: TrustField = False
    report: ReportField = None
    learning_curve: CurveField = False
    seed: Seed = 0
    jobs: Workers = None

    @model_validator(mode="after")
    def _choices_fit_together(self) -> Self:
        parse_choice(self.method, self.parameters)
        _check_curve(self.learning_curve, self.report)
        check_report_name(self.report, self.model)
        return self


class PredictSettings(Settings):
    """The parameters of predicting."""

    model: str = Field(title="Model", description="The trained model to predict with.", min_length=1)
    several: bool = Field(
        default=False, title="Several specimens", description="Find every specimen in each image, in any pose."
    )
    keep_flagged: bool = Field(
        default=False,
        title="Keep flagged points",
        description="Give points even where no specimen was found, or a landmark seems not to be there.",
    )
    report: ReportField = None
    jobs: Workers = None
    scheduler: Scheduler = None

    @model_validator(mode="after")
    def _report_spares_the_model(self) -> Self:
        check_report_name(self.report, self.model)
        return self


class EvaluateSettings(Settings):
    """The parameters of testing a model, or of cross-validating a method."""

    model: str | None = Field(
        default=None, title="Model", description="A trained model to test on the annotated images.", min_length=1
    )
    folds: int | None = Field(
        default=None,
        title="Folds",
        description="Cross-validate instead: train this many models, each tested on the images left out of it.",
        ge=2,
    )
    pixel_size: float | None = Field(
        default=None,
        title="Pixel size",
        description="Millimetres per pixel in all images. By default, each specimen's own scale or calibration.",
        gt=0,
    )
    method: MethodField = "cascade"
    preset: PresetField = "balanced"
    parameters: ParametersField = None
    pairs: PairsField = None
    semilandmarks: SemilandmarksField = None
    groups: GroupsField = None
    compare: str | None = Field(
        default=None,
        title="Compare with",
        description="Other methods to cross-validate on the same folds, at their defaults, as in lc,dmbl.",
    )
    trust_labels: TrustField = False
    report: ReportField = None
    learning_curve: CurveField = False
    seed: Seed = 0
    jobs: Workers = None
    scheduler: Scheduler = None

    @property
    def compared_methods(self) -> list[str]:
        """The methods that `compare` names."""
        return (self.compare or "").replace(",", " ").split()

    @model_validator(mode="after")
    def _methods_can_be_compared(self) -> Self:
        parse_choice(self.method, self.parameters)
        if unknown := [method for method in self.compared_methods if method not in get_args(Method)]:
            raise ValueError(
                f"There is no method {unknown[0]!r} to compare. Choose from {', '.join(get_args(Method))}."
            )
        if self.compared_methods and self.folds is None:
            raise ValueError("Methods are compared by cross-validation, so give a number of folds.")
        if self.learning_curve and (self.compared_methods or self.folds is None):
            raise ValueError("A learning curve needs training, so give a number of folds, and no methods to compare.")
        _check_curve(self.learning_curve, self.report)
        check_report_name(self.report, self.model)
        return self

    @model_validator(mode="after")
    def _one_thing_to_evaluate(self) -> Self:
        if (self.model is None) == (self.folds is None):
            raise ValueError("Give either a model to test or a number of folds to cross-validate, but not both.")
        is_default = (self.method, self.preset) == ("cascade", "balanced")
        if self.model and (self.parameters or self.pairs or self.semilandmarks or not is_default):
            raise ValueError(
                "A model is tested as it was trained. Method, preset, parameters, pairs and semilandmarks need folds."
            )
        return self


class TuneSettings(Settings):
    """The parameters of tuning."""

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
        """The model's name, or else the report's."""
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
