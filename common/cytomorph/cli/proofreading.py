"""cytomorph landmarks proofread, and cytomorph knee proofread"""

import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from cytomorph.cli.options import NO_INPUT, ROTATION_HELP, Flat, SemilandmarksOption, require
from cytomorph.cli.running import finish
from cytomorph.files.choices import LandmarkInput, RotationTags
from cytomorph.workspace.terminal import TerminalProgress

if TYPE_CHECKING:
    from flask import Blueprint

Port = Annotated[
    int, Parameter(help="The port to listen on. With 0, a free one.", validator=validators.Number(gte=0, lte=65535))
]
NoBrowser = Annotated[bool, Parameter(help="Only print the page's address.")]


def proofread_landmarks(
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
    from cytomorph.pages.landmarks.opening import landmark_page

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


def serve(page: "Blueprint", port: int, *, no_browser: bool) -> int:
    """Print a page's address, open it, and answer its requests until Ctrl-C."""
    import webbrowser

    from cytomorph.pages.server import listening

    with listening(page, port) as server:
        finish(f"Proofread at {server.address}\nEvery edit is saved at once. Press Ctrl-C to stop.")
        sys.stdout.flush()
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=(server.invitation,), daemon=True).start()
        server.run()
    return 0
