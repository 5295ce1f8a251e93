"""The `cytomorph cytomine` commands."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter, validators

from cytomorph.cli.options import (
    NO_INPUT,
    NO_OUTPUT,
    Flat,
    Overwrite,
    Quiet,
    SemilandmarksOption,
    open_project,
    require,
)
from cytomorph.cli.running import FAILED, finish
from cytomorph.files.choices import LandmarkInput, LandmarkOutput
from cytomorph.files.names import counted
from cytomorph.launch.bundle_settings import BundleSettings
from cytomorph.workspace.progress import TerminalProgress

if TYPE_CHECKING:
    from cytomorph.workspace.cytomine.connection import Connection

app = App(
    name="cytomine",
    help="Work with a Cytomine server, named by CYTOMINE_HOST, CYTOMINE_PUBLIC_KEY and CYTOMINE_PRIVATE_KEY.",
)

ProjectId = Annotated[int, Parameter(help="The project's id, as in the browser's address bar.")]
DEFAULT_BUNDLE = BundleSettings()


def connect() -> "Connection":
    """Sign in to the server that the environment names."""
    from cytomorph.workspace.cytomine.connection import Connection

    return Connection.from_environment()


@app.command(sort_key=1)
def check(*, project: Annotated[int | None, Parameter(help="By default, all of the account's.")] = None) -> int:
    """Test the host, the keys and a project's settings, and say what to fix."""
    from cytomorph.jobs.cytomine.check import check

    diagnoses = list(check(connect(), project))
    finish("\n".join(map(str, diagnoses)))
    return FAILED if any(diagnosis.level == "fix" for diagnosis in diagnoses) else 0


@app.command(name="import", sort_key=2)
def import_(
    *,
    project: ProjectId,
    source: Flat[LandmarkInput] = NO_INPUT,
    semilandmarks: SemilandmarksOption = None,
    quiet: Quiet = False,
) -> int:
    """Make terms and points from a landmark file, matching images by name. Safe to repeat."""
    require(landmarks=source.landmarks)
    from cytomorph.files.landmarks.reading import read_chosen
    from cytomorph.jobs.cytomine.transfer import import_landmarks

    table = read_chosen(source, semilandmarks)
    with TerminalProgress(quiet=quiet) as progress:
        result = import_landmarks(open_project(project), table, progress)
    return finish(result.headline, result.failures, quiet=quiet)


@app.command(sort_key=3)
def export(
    *,
    project: ProjectId,
    target: Flat[LandmarkOutput] = NO_OUTPUT,
    semilandmarks: SemilandmarksOption = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> int:
    """Write the project's current points. A CSV file says whether each was placed, corrected, accepted or predicted."""
    require(out=target.out)
    from cytomorph.jobs.cytomine.transfer import export_landmarks

    with TerminalProgress(quiet=quiet) as progress:
        table, left_out = export_landmarks(
            open_project(project), target, progress, overwrite=overwrite, semilandmarks=semilandmarks
        )
    finish(f"Wrote {counted(len(table.specimens), 'specimen')} to {target.out}.", quiet=quiet)
    return FAILED if left_out else 0


@app.command(sort_key=4)
def download(
    *,
    project: ProjectId,
    out: Annotated[Path, Parameter(help="The folder to write to.")],
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> int:
    """Copy the project's newest models, reports and knee results to a folder."""
    from cytomorph.jobs.cytomine.transfer import download_files

    with TerminalProgress(quiet=quiet) as progress:
        paths = download_files(open_project(project), out, progress, overwrite=overwrite)
    return finish(f"Wrote {counted(len(paths), 'file')} to {out}.", quiet=quiet)


@app.command(sort_key=5)
def watch(
    *,
    project: Annotated[Sequence[int], Parameter(help="May be repeated. By default, all of the account's.")] = (),
    interval: Annotated[float, Parameter(help="Seconds between looks.", validator=validators.Number(gt=0))] = 10,
    once: Annotated[bool, Parameter(help="Answer what is waiting, and stop.")] = False,
) -> int:
    """Run the jobs that users ask for by setting the property `cytomorph` on a project or an image."""
    from cytomorph.launch.kernels import prepare_kernel_cache
    from cytomorph.launch.watch import serve, watch

    def log(message: str) -> None:
        terminal.note(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {message}")

    terminal = TerminalProgress()
    prepare_kernel_cache()
    if once:
        problems = serve(connect(), project, log)
        for problem in problems:
            log(problem)
        return FAILED if problems else 0
    log("Watching for requests.")
    with suppress(KeyboardInterrupt):
        watch(connect, project, log, interval=interval)
    log("Stopped. Any unfinished request waits for the next worker.")
    return 0


@app.command(sort_key=6)
def bundle(*, settings: Flat[BundleSettings] = DEFAULT_BUNDLE, overwrite: Overwrite = False) -> int:
    """Write what a server wants uploaded: a zip for each legacy app or, with --model, an App Engine task."""
    from cytomorph.launch.bundle import bundle

    return finish("\n".join(bundle(settings, overwrite=overwrite)))
