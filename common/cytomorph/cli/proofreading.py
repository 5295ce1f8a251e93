"""Commands that open a page in the browser."""

import sys
import threading
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from cytomorph.cli.running import finish

if TYPE_CHECKING:
    from flask import Blueprint

Port = Annotated[
    int, Parameter(help="The port to listen on. With 0, a free one.", validator=validators.Number(gte=0, lte=65535))
]
NoBrowser = Annotated[bool, Parameter(help="Only print the page's address.")]


def serve(page: "Blueprint", port: int, *, no_browser: bool) -> int:
    """Print a page's address, open it, and answer its requests until Ctrl-C."""
    import webbrowser

    from cytomorph.pages.server import listening

    with listening(page, port) as server:
        finish(f"Proofread at {server.address}\nEvery edit is saved at once. Press Ctrl-C to stop.")
        sys.stdout.flush()
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=(server.address,), daemon=True).start()
        server.run()
    return 0
