"""The knee commands that segment, correct and learn."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from cytomorph.cli.knee.tools import Echo, Series
from cytomorph.cli.options import Flat, Overwrite, Quiet, open_project, require
from cytomorph.cli.running import UsageError, finish
from cytomorph.files.names import counted, some_of
from cytomorph.jobs.knee.settings import KeepDoubtful, LabelValues, RefineSettings, SegmentSettings, TrainSettings
from cytomorph.workspace.terminal import TerminalProgress

if TYPE_CHECKING:
    from cytomorph.launch.commands import Launch, Outcome
    from cytomorph.workspace.protocols import ArtefactStore

_DEFAULTS = SegmentSettings()
ProjectId = Annotated[
    int | None, Parameter(help="A Cytomine project's id, in place of files and folders. See `cytomorph cytomine`.")
]


def segment(
    *scans: Annotated[
        Path, Parameter(help="DICOM series or exams, NIfTI, MetaImage, NRRD or OME-TIFF files, or folders of them.")
    ],
    out: Annotated[
        Path | None, Parameter(help="The folder for the result. Several scans get a folder each inside it.")
    ] = None,
    project: ProjectId = None,
    settings: Flat[SegmentSettings] = _DEFAULTS,
    series: Series = None,
    echo: Echo = None,
    overwrite: Annotated[bool, Parameter(help="Segment again what has a result. Corrections still hold.")] = False,
    quiet: Quiet = False,
) -> int:
    """Find femur, tibia, patella and their cartilage. Run it again to resume after an interruption."""
    if project is not None:
        from cytomorph.launch.knee import SegmentForm, segment_knees

        refuse_with_project(scans, out, series is not None, echo)
        form = SegmentForm(**settings.model_dump(), again=overwrite)
        return on_project(project, "segment", lambda launch, local: segment_knees(launch, form, local), quiet=quiet)
    if not scans or out is None:
        raise UsageError("Give at least one scan, and --out.")
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.files.volumes import Choice
        from cytomorph.jobs.knee.overview import refresh_overview, write_overview
        from cytomorph.jobs.knee.segment import segment
        from cytomorph.workspace.folder.artefacts import FolderArtefacts
        from cytomorph.workspace.folder.knee_results import NewResults
        from cytomorph.workspace.folder.knee_scans import is_one_scan, name_scans
        from cytomorph.workspace.knees import REPORT_FILE, KneeWorkspace

        choice = Choice(series, echo)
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
    keep_doubtful: KeepDoubtful = False,
    overwrite: Annotated[bool, Parameter(help="Set the edits by hand aside, instead of following them.")] = False,
    quiet: Quiet = False,
) -> int:
    """Correct a result by points or lines that its surfaces should pass through, or by edits to its labels."""
    if project is not None:
        from cytomorph.launch.knee import RefineForm, refine_knees

        refuse_with_project(result, nudges, surface, withdraw, scan)
        form = RefineForm(keep_doubtful=keep_doubtful)
        return on_project(project, "refine", lambda launch, _: refine_knees(launch, form), quiet=quiet)
    if result is None:
        raise UsageError("Give the folder with the result to correct.")
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.files.nudges import read_nudges
        from cytomorph.jobs.knee.overview import refresh_overview
        from cytomorph.jobs.knee.refine import refine
        from cytomorph.knee.labels import structure_named
        from cytomorph.workspace.folder.artefacts import FolderArtefacts
        from cytomorph.workspace.folder.knee_results import EarlierResult
        from cytomorph.workspace.knees import NUDGES_FILE, KneeWorkspace

        added = [nudge for path in nudges for nudge in read_nudges(path, structure_named(surface or ""))]
        earlier = EarlierResult(result, added, withdraw, scan=scan, overwrite=overwrite)
        settings = RefineSettings(keep_doubtful=keep_doubtful)
        refined = refine(KneeWorkspace(earlier, FolderArtefacts(), progress), settings, strict=True)
        refresh_overview(result)
    strokes = f"It has {counted(len(earlier.nudges), 'stroke')} now"
    strokes += f", listed in {result / NUDGES_FILE}." if earlier.nudges else "."
    return finish(f"{refined.headline} {strokes}", refined.failures, quiet=quiet or bool(refined.failures))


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
    settings: Flat[TrainSettings],
    label_values: LabelValues = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> int:
    """Learn from labelled scans or corrected results, and write a model."""
    if project is not None:
        from cytomorph.launch.knee import TrainForm, train_knees

        refuse_with_project(scans, labels, results, include_unchecked, simulate, label_values)
        form = TrainForm(**settings.model_dump())
        return on_project(
            project, "train", lambda launch, local: train_knees(launch, form, local), quiet=quiet, overwrite=overwrite
        )
    if simulate:
        if scans or results or labels is None:
            raise UsageError("--simulate takes --labels, and neither --scans nor --results.")
        with TerminalProgress(quiet=quiet) as progress:
            from cytomorph.jobs.knee.train import train_from_maps
            from cytomorph.workspace.folder.artefacts import FolderArtefacts

            result = train_from_maps(labels, label_values, FolderArtefacts(overwrite=overwrite), progress, settings)
        return finish(result.headline, quiet=quiet)
    if scans or labels or not results:
        require(scans=scans, labels=labels)
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.jobs.knee.train import train
        from cytomorph.workspace.folder.artefacts import FolderArtefacts
        from cytomorph.workspace.folder.knee_scans import LabelledFolders

        examples = LabelledFolders(scans, labels, results, label_values, include_unchecked=include_unchecked)
        if left_out := [str(folder) for folder in examples.unchecked]:
            progress.note(f"Left out {counted(len(left_out), 'result')} not marked as checked: {some_of(left_out)}.")
        result = train(examples, FolderArtefacts(overwrite=overwrite), progress, settings)
    return finish(result.headline, quiet=quiet)


def refuse_with_project(*local_inputs: object) -> None:
    if any(local_inputs):
        raise UsageError("--project takes the place of all files and folders but --model, and of their options.")


def on_project(
    id: int, verb: str, run: Callable[["Launch", "ArtefactStore"], "Outcome"], *, quiet: bool, overwrite: bool = False
) -> int:
    from cytomorph.launch.commands import Launch
    from cytomorph.workspace.cytomine.home import announce_done
    from cytomorph.workspace.folder.artefacts import FolderArtefacts

    project = open_project(id)
    with TerminalProgress(quiet=quiet) as progress:
        outcome = run(Launch(project, progress), FolderArtefacts(overwrite=overwrite))
    announce_done(project, f"{verb} knees", str(outcome))
    return finish(outcome.headline, outcome.failures, quiet=quiet)
