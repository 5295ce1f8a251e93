"""cytomorph landmarks ..."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from cytomorph.cli.methods import MethodOptions, tune, with_options
from cytomorph.cli.options import (
    NO_INPUT,
    NO_OUTPUT,
    NOWHERE,
    ROTATION_HELP,
    Flat,
    Overwrite,
    Place,
    Quiet,
    SemilandmarksOption,
    open_workspace,
    require,
)
from cytomorph.cli.proofreading import proofread_landmarks
from cytomorph.cli.running import finish
from cytomorph.files.choices import LandmarkInput, LandmarkOutput, RotationTags
from cytomorph.files.names import OVERLAY_SUFFIX, counted
from cytomorph.jobs.landmarks.settings import EvaluateSettings, PredictSettings, TrainSettings
from cytomorph.workspace.terminal import TerminalProgress

app = App(name="landmarks", help="Proofread, train, predict, evaluate, tune and convert anatomical landmarks.")


@app.command(sort_key=1)
def train(
    *,
    place: Flat[Place] = NOWHERE,
    source: Flat[LandmarkInput] = NO_INPUT,
    settings: Flat[TrainSettings],
    options: MethodOptions = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> int:
    """Learn landmarks from annotated images, and write a model."""
    settings = with_options(settings, options)
    with open_workspace(place, source=source, overwrite=overwrite, quiet=quiet) as workspace:
        from cytomorph.jobs.landmarks.train import train

        result = train(workspace, settings)
    check = f"Look at {settings.model}{OVERLAY_SUFFIX} to check that your points were read as you meant."
    return finish(f"{result.summary}\nWrote {settings.model}. {check}", result.failures, quiet=quiet)


@app.command(sort_key=2)
def predict(
    *,
    place: Flat[Place] = NOWHERE,
    settings: Flat[PredictSettings],
    target: Flat[LandmarkOutput] = NO_OUTPUT,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> int:
    """Place a model's landmarks on images. Run it again to resume after an interruption."""
    with open_workspace(place, target=target, model=settings.model, overwrite=overwrite, quiet=quiet) as workspace:
        from cytomorph.jobs.landmarks.predict import predict

        result = predict(workspace, settings)
    # A project has said what became of the points: where people have marked a landmark, none is placed.
    summary = result.summary if place.project is None else f"Searched {counted(len(result.specimens), 'image')}."
    return finish(summary, result.failures, quiet=quiet)


@app.command(sort_key=3)
def evaluate(
    *,
    place: Flat[Place] = NOWHERE,
    source: Flat[LandmarkInput] = NO_INPUT,
    settings: Flat[EvaluateSettings | None] = None,
    options: MethodOptions = None,
    overwrite: Overwrite = False,
    quiet: Annotated[bool, Parameter(help="Show no progress bar.")] = False,
) -> int:
    """Measure the error of a model, or of cross-validation, against annotated images."""
    require(**{"model or --folds": settings})
    assert settings is not None
    settings = with_options(settings, options)
    with open_workspace(place, source=source, overwrite=overwrite, quiet=quiet) as workspace:
        from cytomorph.jobs.landmarks.compare import compare
        from cytomorph.jobs.landmarks.evaluate import evaluate

        result = compare(workspace, settings) if settings.compared_methods else evaluate(workspace, settings)
    return finish(result.summary, result.failures)


app.command(tune, sort_key=4)
app.command(proofread_landmarks, name="proofread", sort_key=0)


@app.command(sort_key=5)
def convert(
    *,
    source: Flat[LandmarkInput] = NO_INPUT,
    target: Flat[LandmarkOutput] = NO_OUTPUT,
    images: Annotated[
        Path | None, Parameter(help="The folder of images. Needed to turn the y axis, or for other units than pixels.")
    ] = None,
    rotation_tags: Annotated[RotationTags | None, Parameter(help=ROTATION_HELP)] = None,
    semilandmarks: SemilandmarksOption = None,
    trust_labels: Annotated[bool, Parameter(help="Skip the check that the points fit their images.")] = False,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> int:
    """Rewrite a landmark file as TPS, long or wide CSV, or MorphoJ text."""
    require(landmarks=source.landmarks, out=target.out)
    from cytomorph.jobs.landmarks.convert import convert
    from cytomorph.jobs.landmarks.reporting import counted_landmarks

    table = convert(
        source,
        target,
        images,
        TerminalProgress(),
        overwrite=overwrite,
        rotation_tags=rotation_tags,
        trust_labels=trust_labels,
        semilandmarks=semilandmarks,
    )
    contents = f"{counted(len(table.specimens), 'specimen')} with {counted_landmarks(table.names)}"
    return finish(f"Wrote {contents} to {target.out}.", quiet=quiet)
