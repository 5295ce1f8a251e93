"""The `cytomorph knee` commands."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter, validators

from cytomorph.cli.options import Flat, NoBrowser, Overwrite, Port, Quiet, require, run_on_project
from cytomorph.cli.running import FAILED, UsageError, complain, finish, serve
from cytomorph.files.names import counted, some_of
from cytomorph.jobs.knee.settings import (
    KneeEvaluateSettings,
    KneeTrainSettings,
    LabelValues,
    MeasureSettings,
    RefineSettings,
    SegmentSettings,
    SimulateSettings,
    TrackSettings,
)
from cytomorph.workspace.progress import TerminalProgress

app = App(name="knee", help="Segment, correct and measure bone and cartilage in knee MRI.")

LabelMaps = Annotated[Path, Parameter(help="Label maps, folders of them, or folders of results.")]
Series = Annotated[int | None, Parameter(help="The number of the DICOM series to take. By default the obvious one.")]
Echo = Annotated[
    int | None,
    Parameter(help="The number of the echo to take. By default the first.", validator=validators.Number(gte=1)),
]

_SEGMENT_DEFAULTS = SegmentSettings()
ProjectId = Annotated[
    int | None, Parameter(help="A Cytomine project's id, in place of files and folders. See `cytomorph cytomine`.")
]

_TRACK_DEFAULTS = TrackSettings()
_TABLES = (".csv", ".tsv", ".txt", ".xlsx")


@app.command(sort_key=1)
def segment(
    *scans: Annotated[
        Path, Parameter(help="DICOM series or exams, NIfTI, MetaImage, NRRD or OME-TIFF files, or folders of them.")
    ],
    out: Annotated[
        Path | None, Parameter(help="The folder for the result. Several scans get a folder each inside it.")
    ] = None,
    project: ProjectId = None,
    settings: Flat[SegmentSettings] = _SEGMENT_DEFAULTS,
    series: Series = None,
    echo: Echo = None,
    overwrite: Annotated[bool, Parameter(help="Segment again what has a result. Corrections still hold.")] = False,
    quiet: Quiet = False,
) -> int:
    """Find femur, tibia, patella and their cartilage. Run it again to resume after an interruption."""
    if project is not None:
        from cytomorph.launch.knee import SEGMENT

        _refuse_with_project(scans, out, series is not None, echo)
        outcome = run_on_project(project, SEGMENT, settings, quiet=quiet, again=overwrite)
        return finish(outcome.summary, outcome.failures, quiet=quiet)
    if not scans or out is None:
        raise UsageError("Give at least one scan, and --out.")
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.files.volumes import SeriesChoice
        from cytomorph.jobs.knee.segment import segment
        from cytomorph.workspace.folder.artefacts import FolderArtefacts
        from cytomorph.workspace.folder.knee_overview import refresh_overview, write_overview
        from cytomorph.workspace.folder.knee_results import NewResults
        from cytomorph.workspace.folder.knee_scans import is_one_scan, name_scans
        from cytomorph.workspace.knees import REPORT_FILE, KneeWorkspace

        choice = SeriesChoice(series, echo)
        found = name_scans(scans, out, choice)
        is_single = is_one_scan(scans, found)
        results = NewResults(found, out, is_single=is_single, overwrite=overwrite, choice=choice)
        result = segment(KneeWorkspace(results, FolderArtefacts(), progress), settings)
        if is_single:
            refresh_overview(Path(results.list()[0].key))
        else:
            overview = write_overview(out, {failure.image.name: failure.message for failure in result.failures})
    lines = [
        f"{image.name}: {knee.side} side. See {Path(image.key, REPORT_FILE)}." for image, knee in result.knees.items()
    ]
    advice = " Pass --overwrite to segment again." if result.n_kept else ""
    advice += "" if is_single else f" {overview} lists them, worst first."
    return finish("\n".join([*lines, result.headline + advice]), result.failures, quiet=quiet)


@app.command(sort_key=3)
def refine(
    result: Annotated[Path | None, Parameter(help="The folder with one knee's result.")] = None,
    /,
    *,
    project: ProjectId = None,
    nudges: Annotated[
        tuple[Path, ...],
        Parameter(help="Strokes to add: a CSV file of stroke,surface,x,y,z, or Slicer's markups. May be repeated."),
    ] = (),
    surface: Annotated[
        Literal["femur", "femoral-cartilage", "tibia", "tibial-cartilage", "patella", "patellar-cartilage"] | None,
        Parameter(help="The surface that Slicer's markups are for, if their names do not say."),
    ] = None,
    withdraw: Annotated[tuple[str, ...], Parameter(help="An earlier stroke to take back. May be repeated.")] = (),
    scan: Annotated[Path | None, Parameter(help="Where the scan is now, if it has been moved.")] = None,
    keep_doubtful: Annotated[bool, Parameter(help=RefineSettings.model_fields["keep_doubtful"].description)] = False,
    overwrite: Annotated[bool, Parameter(help="Set the edits by hand aside, instead of following them.")] = False,
    quiet: Quiet = False,
) -> int:
    """Correct a result by points or lines that its surfaces should pass through, or by edits to its labels."""
    settings = RefineSettings(keep_doubtful=keep_doubtful)
    if project is not None:
        from cytomorph.launch.knee import REFINE

        _refuse_with_project(result, nudges, surface, withdraw, scan)
        outcome = run_on_project(project, REFINE, settings, quiet=quiet)
        return finish(outcome.summary, outcome.failures, quiet=quiet)
    if result is None:
        raise UsageError("Give the folder with the result to correct.")
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.files.nudges import read_nudges
        from cytomorph.jobs.knee.refine import refine
        from cytomorph.knee.labels import structure_named
        from cytomorph.workspace.folder.artefacts import FolderArtefacts
        from cytomorph.workspace.folder.knee_overview import refresh_overview
        from cytomorph.workspace.folder.knee_results import EarlierResult
        from cytomorph.workspace.knees import NUDGES_FILE, KneeWorkspace

        added = [nudge for path in nudges for nudge in read_nudges(path, structure_named(surface or ""))]
        earlier = EarlierResult(result, added, withdraw, scan=scan, overwrite=overwrite)
        refined = refine(KneeWorkspace(earlier, FolderArtefacts(), progress), settings, strict=True)
        refresh_overview(result)
    strokes = f"It has {counted(len(earlier.nudges), 'stroke')} now"
    strokes += f", listed in {result / NUDGES_FILE}." if earlier.nudges else "."
    return finish(f"{refined.headline} {strokes}", refined.failures, quiet=quiet or bool(refined.failures))


@app.command(sort_key=5)
def train(
    *,
    scans: Annotated[Path | None, Parameter(help="The folder of scans, such as nnU-Net's imagesTr.")] = None,
    labels: Annotated[Path | None, Parameter(help="The folder of label maps, named as their scans are.")] = None,
    results: Annotated[
        tuple[Path, ...], Parameter(help="A folder of results, of which the checked ones are taken. May be repeated.")
    ] = (),
    include_unchecked: Annotated[bool, Parameter(help="Take the results that are not marked as checked too.")] = False,
    simulate: Annotated[
        bool,
        Parameter(help="Learn from --labels alone, on scans simulated in all contrasts, as the default model did."),
    ] = False,
    project: ProjectId = None,
    settings: Flat[KneeTrainSettings],
    label_values: Annotated[
        LabelValues, Parameter(help=MeasureSettings.model_fields["label_values"].description)
    ] = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> int:
    """Learn from labelled scans or corrected results, and write a model."""
    if project is not None:
        from cytomorph.launch.knee import TRAIN

        _refuse_with_project(scans, labels, results, include_unchecked, simulate, label_values)
        outcome = run_on_project(project, TRAIN, settings, quiet=quiet, overwrite=overwrite)
        return finish(outcome.summary, outcome.failures, quiet=quiet)
    if simulate:
        if scans or results or labels is None:
            raise UsageError("--simulate takes --labels, and neither --scans nor --results.")
        with TerminalProgress(quiet=quiet) as progress:
            from cytomorph.jobs.knee.train import train_from_maps
            from cytomorph.workspace.folder.knee_maps import label_map_workspace

            workspace = label_map_workspace([labels], progress, label_values, overwrite=overwrite)
            result = train_from_maps(workspace, settings)
        return finish(result.headline, quiet=quiet)
    if scans or labels or not results:
        require(scans=scans, labels=labels)
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.jobs.knee.train import train
        from cytomorph.workspace.folder.artefacts import FolderArtefacts
        from cytomorph.workspace.folder.knee_scans import LabelledFolders
        from cytomorph.workspace.knees import KneeWorkspace

        examples = LabelledFolders(scans, labels, results, label_values, include_unchecked=include_unchecked)
        if left_out := [str(folder) for folder in examples.unchecked]:
            progress.note(f"Left out {counted(len(left_out), 'result')} not marked as checked: {some_of(left_out)}.")
        result = train(KneeWorkspace(examples, FolderArtefacts(overwrite=overwrite), progress), settings)
    return finish(result.headline, quiet=quiet)


def _refuse_with_project(*local_inputs: object) -> None:
    if any(local_inputs):
        raise UsageError("--project takes the place of all files and folders but --model, and of their options.")


@app.command(sort_key=4)
def track(
    *scans: Annotated[
        Path,
        Parameter(help="One knee's scans or label maps in time order, or a cohort's table of subject, visit and scan."),
    ],
    out: Annotated[Path | None, Parameter(help="The folder for each visit's result, and for change.csv.")] = None,
    project: ProjectId = None,
    settings: Flat[TrackSettings] = _TRACK_DEFAULTS,
    series: Series = None,
    echo: Echo = None,
    overwrite: Annotated[bool, Parameter(help="Track again what has results. Corrections still hold.")] = False,
    quiet: Quiet = False,
) -> int:
    """Measure how cartilage changes, by segmenting a knee's visits together. Run it again to resume."""
    if project is not None:
        from cytomorph.launch.knee import TRACK

        _refuse_with_project(scans, out, series is not None, echo, settings.label_values)
        outcome = run_on_project(project, TRACK, settings, quiet=quiet, again=overwrite)
        return finish(outcome.summary, outcome.failures, quiet=quiet)
    is_cohort = len(scans) == 1 and scans[0].suffix.lower() in _TABLES
    if out is None or not (is_cohort or len(scans) > 1):
        raise UsageError("Give two or more scans of one knee in time order, or a table of a cohort; and --out.")
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.files.volumes import SeriesChoice
        from cytomorph.jobs.knee.track import track
        from cytomorph.workspace.folder.artefacts import FolderArtefacts
        from cytomorph.workspace.folder.knee_visits import FolderVisits, cohort, one_knee
        from cytomorph.workspace.knees import KneeWorkspace

        choice = SeriesChoice(series, echo)
        subjects = cohort(scans[0], out) if is_cohort else one_knee(scans, out, choice)
        knees = FolderVisits(subjects, out, choice, settings.label_values, overwrite)
        for subject, problem in knees.problems.items():
            progress.note(f"{subject}: {problem}")
        result = track(KneeWorkspace(knees, FolderArtefacts(), progress), settings)
        written = knees.write_tables({failure.image.key: failure.message for failure in result.failures})
    if not (result.knees or result.n_kept):
        return FAILED
    return finish(f"{result.headline} See {', '.join(map(str, written))}.", result.failures, quiet=quiet)


@app.command(sort_key=2)
def proofread(
    *results: Annotated[Path, Parameter(help="Results of `knee segment`, or folders of them.")],
    port: Port = 0,
    no_browser: NoBrowser = False,
) -> int:
    """Check results in your browser, and correct their surfaces by drawing strokes."""
    if not results:
        raise UsageError("Give at least one result, or a folder of them.")
    from cytomorph.pages.knee.routes import knee_page
    from cytomorph.pages.knee.session import KneeSession
    from cytomorph.workspace.folder.knee_records import PENDING

    session = KneeSession(results)
    try:
        serve(knee_page(session), port, no_browser=no_browser)
        if session.pending():
            finish("Writing the latest strokes into the labels and measurements.")
    finally:
        session.close()
    for folder in (pending := session.pending()):
        complain(f"{folder}: {PENDING}")
    return FAILED if pending else 0


@app.command(sort_key=6)
def evaluate(
    *,
    settings: Flat[KneeEvaluateSettings],
    overwrite: Overwrite = False,
    quiet: Annotated[bool, Parameter(help="Show no progress bar.")] = False,
) -> int:
    """Compare results with true label maps: surface error, Dice and thickness error."""
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.jobs.knee.evaluate import evaluate
        from cytomorph.workspace.folder.knee_maps import label_map_workspace

        workspace = label_map_workspace([settings.labels], progress, settings.label_values, overwrite=overwrite)
        methods = {str(folder): workspace.knees.predictions_in(folder, progress) for folder in settings.predicted}
        result = evaluate(workspace, methods, settings)
    return finish(result.summary, result.failures)


@app.command(sort_key=7)
def measure(
    *labels: LabelMaps, settings: Flat[MeasureSettings], overwrite: Overwrite = False, quiet: Quiet = False
) -> int:
    """Measure cartilage volume, thickness and denuded area in eight plates and 16 sub-regions."""
    _require_some(labels)
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.jobs.knee.measure import measure
        from cytomorph.workspace.folder.knee_maps import label_map_workspace

        workspace = label_map_workspace(labels, progress, settings.label_values, overwrite=overwrite)
        rows, failures = measure(workspace, settings)
    return finish(f"Measured {counted(len(rows), 'knee')} into {settings.out}.", failures, quiet=quiet or not rows)


@app.command(sort_key=8)
def simulate(
    *labels: LabelMaps, settings: Flat[SimulateSettings], overwrite: Overwrite = False, quiet: Quiet = False
) -> int:
    """Paint an MR-like scan from each label map, with matching labels."""
    _require_some(labels)
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.jobs.knee.simulate import simulate
        from cytomorph.workspace.folder.knee_maps import label_map_workspace

        workspace = label_map_workspace(labels, progress, settings.label_values, overwrite=overwrite)
        rows, failures = simulate(workspace, settings)
    return finish(f"Simulated {counted(len(rows), 'scan')} in {settings.out}.", failures, quiet=quiet or not rows)


@app.command(sort_key=9)
def convert(
    scan: Annotated[Path, Parameter(help="A DICOM folder, or a NIfTI, MetaImage, NRRD or OME-TIFF file.")],
    /,
    *,
    out: Annotated[Path, Parameter(help="The file to write: NAME.ome.tif for Cytomine, or .nii.gz, .mha or .nrrd.")],
    series: Series = None,
    echo: Echo = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> int:
    """Save a scan as a 16-bit OME-TIFF stack of sagittal planes, ready to upload to Cytomine."""
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.files.volumes import SeriesChoice
        from cytomorph.jobs.knee.convert import convert
        from cytomorph.workspace.folder.knee_maps import KneeArtefacts
        from cytomorph.workspace.folder.knee_scans import ScanFile
        from cytomorph.workspace.knees import KneeWorkspace

        convert(KneeWorkspace(ScanFile(scan, SeriesChoice(series, echo)), KneeArtefacts(overwrite), progress), str(out))
    return finish(f"Wrote {out}.", quiet=quiet)


def _require_some(labels: tuple[Path, ...]) -> None:
    if not labels:
        raise UsageError("Give at least one label map, or a folder of them.")
