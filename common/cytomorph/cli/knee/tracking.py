"""cytomorph knee track"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cytomorph.cli.knee.segmenting import ProjectId, on_project, refuse_with_project
from cytomorph.cli.knee.tools import Echo, Series
from cytomorph.cli.options import Flat, Quiet
from cytomorph.cli.running import FAILED, UsageError, finish
from cytomorph.jobs.knee.settings import TrackSettings
from cytomorph.workspace.terminal import TerminalProgress

_DEFAULTS = TrackSettings()
_TABLES = (".csv", ".tsv", ".txt", ".xlsx")


def track(
    *scans: Annotated[
        Path,
        Parameter(help="One knee's scans or label maps in time order, or a cohort's table of subject, visit and scan."),
    ],
    out: Annotated[Path | None, Parameter(help="The folder for each visit's result, and for change.csv.")] = None,
    project: ProjectId = None,
    settings: Flat[TrackSettings] = _DEFAULTS,
    series: Series = None,
    echo: Echo = None,
    overwrite: Annotated[bool, Parameter(help="Track again what has results. Corrections still hold.")] = False,
    quiet: Quiet = False,
) -> int:
    """Measure how cartilage changes, by segmenting a knee's visits together. Run it again to resume."""
    if project is not None:
        from cytomorph.launch.knee import SegmentForm, track_knees

        refuse_with_project(scans, out, series is not None, echo, settings.label_values)
        form = SegmentForm(**settings.model_dump(exclude={"label_values"}), again=overwrite)
        return on_project(project, "track", lambda launch, local: track_knees(launch, form, local), quiet=quiet)
    is_cohort = len(scans) == 1 and scans[0].suffix.lower() in _TABLES
    if out is None or not (is_cohort or len(scans) > 1):
        raise UsageError("Give two or more scans of one knee in time order, or a table of a cohort; and --out.")
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.files.knee_visits import read_cohort
        from cytomorph.files.volumes import Choice
        from cytomorph.jobs.knee.overview import COHORT_FILE
        from cytomorph.jobs.knee.track import cohort, one_knee, track
        from cytomorph.workspace.knees import CHANGE_FILE, CHANGE_REPORT_FILE

        choice = Choice(series, echo)
        knees = cohort(read_cohort(scans[0]), out) if is_cohort else one_knee(scans, out, choice)
        result = track(knees, out, settings, progress, choice=choice, overwrite=overwrite)
    if not result.knees:
        return FAILED
    others = [out / COHORT_FILE] if is_cohort else [one.folder / CHANGE_REPORT_FILE for one in knees[""].values()][1:]
    written = ", ".join(str(path) for path in (out / CHANGE_FILE, *others) if path.exists())
    return finish(f"{result.headline} See {written}.", result.failures, quiet=quiet)
