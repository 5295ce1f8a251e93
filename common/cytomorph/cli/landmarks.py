"""The `cytomorph landmarks` commands."""

from pathlib import Path
from typing import Annotated, TypeVar

from cyclopts import App, Group, Parameter
from pydantic import ValidationError

from cytomorph.cli.options import (
    NO_IMAGES,
    NO_INPUT,
    NO_OUTPUT,
    ROTATION_HELP,
    Flat,
    ImageOptions,
    NoBrowser,
    Overwrite,
    Port,
    Quiet,
    SemilandmarksOption,
    open_folder,
    require,
    run_on_project,
)
from cytomorph.cli.running import Reported, UsageError, finish, serve
from cytomorph.files.choices import LandmarkInput, LandmarkOutput, RotationTags
from cytomorph.files.names import OVERLAY_SUFFIX, counted
from cytomorph.jobs.landmarks.settings import EvaluateSettings, PredictSettings, TrainSettings, TuneSettings
from cytomorph.landmarks.parameters import Parameters, parse_choice
from cytomorph.workspace.progress import TerminalProgress

app = App(name="landmarks", help="Proofread, train, predict, evaluate, tune and convert anatomical landmarks.")

Learning = TypeVar("Learning", TrainSettings, EvaluateSettings, TuneSettings)

_GROUP = Group("Published methods", help="Defaults depend on the method and preset; see docs/methods.md.", sort_key=9)
MethodOptions = Annotated[Parameters | None, Parameter(name="*", group=_GROUP, show_default=False)]
# The default method takes none of them, so only `tune` lists them.
UnlistedMethodOptions = Annotated[Parameters | None, Parameter(name="*", show=False)]


@app.command(sort_key=1)
def train(
    *,
    place: Flat[ImageOptions] = NO_IMAGES,
    source: Flat[LandmarkInput] = NO_INPUT,
    settings: Flat[TrainSettings],
    options: UnlistedMethodOptions = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> int:
    """Learn landmarks from annotated images, and write a model.

    The published methods also take their parameters as options, which `landmarks tune --help` lists.
    """
    settings = _with_options(settings, options)
    result: Reported
    if (project := place.checked_project(source)) is not None:
        from cytomorph.launch.landmarks import TRAIN

        result = run_on_project(project, TRAIN, settings, overwrite=overwrite, quiet=quiet)
    else:
        with open_folder(place, source=source, overwrite=overwrite, quiet=quiet) as workspace:
            from cytomorph.jobs.landmarks.train import train

            result = train(workspace, settings)
    check = f"Look at {settings.model}{OVERLAY_SUFFIX} to check that your points were read as you meant."
    return finish(f"{result.summary}\nWrote {settings.model}. {check}", result.failures, quiet=quiet)


@app.command(sort_key=2)
def predict(
    *,
    place: Flat[ImageOptions] = NO_IMAGES,
    settings: Flat[PredictSettings],
    target: Flat[LandmarkOutput] = NO_OUTPUT,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> int:
    """Place a model's landmarks on images. Run it again to resume after an interruption."""
    result: Reported
    if (project := place.checked_project(target)) is not None:
        from cytomorph.launch.landmarks import PREDICT

        result = run_on_project(project, PREDICT, settings, overwrite=overwrite, quiet=quiet)
    else:
        with open_folder(place, target=target, model=settings.model, overwrite=overwrite, quiet=quiet) as workspace:
            from cytomorph.jobs.landmarks.predict import predict

            result = predict(workspace, settings)
    return finish(result.summary, result.failures, quiet=quiet)


@app.command(sort_key=3)
def evaluate(
    *,
    place: Flat[ImageOptions] = NO_IMAGES,
    source: Flat[LandmarkInput] = NO_INPUT,
    settings: Flat[EvaluateSettings | None] = None,
    options: UnlistedMethodOptions = None,
    overwrite: Overwrite = False,
    quiet: Annotated[bool, Parameter(help="Show no progress bar.")] = False,
) -> int:
    """Measure the error of a model, or of cross-validation, against annotated images.

    The published methods also take their parameters as options, which `landmarks tune --help` lists.
    """
    require(**{"model or --folds": settings})
    assert settings is not None
    settings = _with_options(settings, options)
    result: Reported
    if (project := place.checked_project(source)) is not None:
        from cytomorph.launch.landmarks import EVALUATE

        result = run_on_project(project, EVALUATE, settings, overwrite=overwrite, quiet=quiet)
    else:
        with open_folder(place, source=source, overwrite=overwrite, quiet=quiet) as workspace:
            from cytomorph.jobs.landmarks.evaluate import compare, evaluate

            result = compare(workspace, settings) if settings.compared_methods else evaluate(workspace, settings)
    return finish(result.summary, result.failures)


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


def _with_options(settings: Learning, options: Parameters | None) -> Learning:
    """Add the options that were given to the settings' parameters, which are checked against the method."""
    if options is None:
        return settings
    stated, given = parse_choice(settings.method, settings.parameters), options.model_dump(exclude_unset=True)
    if twice := stated.keys() & given.keys():
        raise UsageError(f"{min(twice)} is given twice.")
    try:
        return settings.model_validate(settings.model_dump(exclude_unset=True) | {"parameters": stated | given})
    except ValidationError as error:
        raise UsageError(str(error)) from error


@app.command(sort_key=4)
def tune(
    *,
    place: Flat[ImageOptions] = NO_IMAGES,
    source: Flat[LandmarkInput] = NO_INPUT,
    settings: Flat[TuneSettings | None] = None,
    options: MethodOptions = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> int:
    """Search a published method's parameters, and write the best model. Run it again to resume."""
    require(model=settings)
    assert settings is not None
    settings = _with_options(settings, options)
    result: Reported
    if (project := place.checked_project(source)) is not None:
        from cytomorph.launch.landmarks import TUNE

        result = run_on_project(project, TUNE, settings, overwrite=overwrite, quiet=quiet)
    else:
        with open_folder(place, source=source, overwrite=overwrite, quiet=quiet) as workspace:
            from cytomorph.jobs.landmarks.tune import tune

            result = tune(workspace, settings)
    written = " and ".join(filter(None, (settings.model, settings.report)))
    return finish(f"{result.summary}\nWrote {written}.", result.failures, quiet=quiet)


@app.command(sort_key=0)
def proofread(
    *,
    images: Annotated[Path, Parameter(help="The folder of images. Subfolders are included.")],
    source: Flat[LandmarkInput] = NO_INPUT,
    model: Annotated[
        Path | None,
        Parameter(help="A model to start from or, if there is no such file, where to keep the trained one."),
    ] = None,
    rotation_tags: Annotated[RotationTags | None, Parameter(help=ROTATION_HELP)] = None,
    semilandmarks: SemilandmarksOption = None,
    several: Annotated[bool, Parameter(help="Find every specimen in each image.")] = False,
    port: Port = 0,
    no_browser: NoBrowser = False,
) -> int:
    """Place and correct landmarks in your browser, while a model learns from you. The landmark file may be new."""
    require(landmarks=source.landmarks)
    from cytomorph.pages.landmarks.routes import landmark_page

    with landmark_page(
        images,
        source,
        TerminalProgress(),
        model=model,
        rotation_tags=rotation_tags,
        semilandmarks=semilandmarks,
        several=several,
    ) as page:
        return serve(page, port, no_browser=no_browser)
