"""cytomorph knee proofread"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cytomorph.cli.proofreading import NoBrowser, Port, serve
from cytomorph.cli.running import FAILED, UsageError, complain, finish


def proofread(
    *results: Annotated[Path, Parameter(help="Results of `knee segment`, or folders of them.")],
    port: Port = 0,
    no_browser: NoBrowser = False,
) -> int:
    """Check results in your browser, and correct their surfaces by drawing strokes."""
    if not results:
        raise UsageError("Give at least one result, or a folder of them.")
    from cytomorph.pages.knee.routes import knee_page
    from cytomorph.pages.knee.session import Session
    from cytomorph.workspace.folder.knee_checks import PENDING

    session = Session(results)
    try:
        serve(knee_page(session), port, no_browser=no_browser)
        if session.pending():
            finish("Writing the latest strokes into the labels and measurements.")
    finally:
        session.close()
    for folder in (pending := session.pending()):
        complain(f"{folder}: {PENDING}")
    return FAILED if pending else 0
