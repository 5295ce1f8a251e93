"""A web server that answers one person on this computer."""

import logging
import mimetypes
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from flask import Blueprint, Flask, Response, abort, redirect, render_template, request
from pydantic import ValidationError
from waitress import create_server

from cytomorph.errors import CytomorphError

LOOPBACK = "127.0.0.1"
_THREADS = 8
_LARGEST_REQUEST = 4 * 2**20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class NotSavedError(CytomorphError):
    """An edit is sound, but could not be stored. The page keeps it, and can send it again."""


class ChangedElsewhereError(NotSavedError):
    """Another program has changed the file, which therefore stays as it is."""


def create_app(page: Blueprint, token: str, port: int, ticket: str | None = None) -> Flask:
    """Serve a page below /TOKEN/. A cookie would not do, as browsers send it to every port of this computer.

    /TICKET leads there, once.
    """
    # Windows takes this from its registry, where it is often wrong, and browsers then refuse a module.
    mimetypes.add_type("text/javascript", ".js")
    app = Flask(__package__, static_url_path=f"/{token}/static")
    app.config["MAX_CONTENT_LENGTH"] = _LARGEST_REQUEST
    hosts = {f"{name}:{port}".removesuffix(":80") for name in (LOOPBACK, "localhost")}
    unused = threading.Lock()

    @app.before_request
    def refuse_strangers() -> None:
        host, given = request.headers.get("Host"), request.path.split("/")[1].encode(errors="replace")
        is_local = host in hosts and request.headers.get("Origin") in (None, f"http://{host}")
        if is_local and ticket and secrets.compare_digest(given, ticket.encode()) and unused.acquire(blocking=False):
            abort(redirect(f"/{token}/"))
        if not is_local or not secrets.compare_digest(given, token.encode()):
            abort(Response("Open the address that the command printed.", 403, mimetype="text/plain"))

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(CytomorphError)
    def explain(error: CytomorphError) -> tuple[dict[str, Any], int]:
        status = 409 if isinstance(error, ChangedElsewhereError) else 503 if isinstance(error, NotSavedError) else 422
        return {"error": str(error)}, status

    @app.errorhandler(ValidationError)
    def explain_request(error: ValidationError) -> tuple[dict[str, Any], int]:
        problem = error.errors()[0]
        return {"error": f"{problem['loc'][-1] if problem['loc'] else 'The request'}: {problem['msg']}."}, 400

    @app.errorhandler(Exception)
    def hide_the_address(error: Exception) -> Any:
        """Flask's own entry in the log would hold the token."""
        if hasattr(error, "get_response"):
            return error
        logging.getLogger("cytomorph").error("A request failed: %s: %s", type(error).__name__, error)
        return {"error": f"Cytomorph has met a fault of its own: {type(error).__name__}: {error}"}, 500

    app.add_url_rule(f"/{token}/", "page", lambda: render_template(f"{page.name}.html"))
    app.register_blueprint(page, url_prefix=f"/{token}/api")
    return app


@dataclass(frozen=True)
class Server:
    """A listening page. Its `invitation` works once, for a browser's command line, which other users can read."""

    address: str
    invitation: str
    _waitress: Any

    def run(self) -> None:
        """Answer requests until Ctrl-C."""
        self._waitress.run()


@contextmanager
def listening(page: Blueprint, port: int = 0) -> Iterator[Server]:
    """Open a port on the loopback interface, by default a free one."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise CytomorphError(f"Port {port} cannot be used: {error.strerror}. Leave out --port.") from error
    token, ticket, port = secrets.token_hex(16), secrets.token_hex(16), listener.getsockname()[1]
    # Its warnings are about queues and closed tabs, and may quote the address.
    logging.getLogger("waitress").setLevel(logging.CRITICAL)
    with listener:
        waitress = create_server(create_app(page, token, port, ticket), sockets=[listener], threads=_THREADS)
        yield Server(f"http://{LOOPBACK}:{port}/{token}/", f"http://{LOOPBACK}:{port}/{ticket}", waitress)
