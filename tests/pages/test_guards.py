"""Whom the server answers, and with what."""

import socket

import pytest
from flask import Blueprint

from cytomorph.errors import CytomorphError
from cytomorph.pages.server import LOOPBACK, ChangedElsewhereError, NotSavedError, create_app, listening

TOKEN, PORT = "a" * 32, 4321
HOME = f"http://{LOOPBACK}:{PORT}"
ERRORS = {"bad": CytomorphError, "full": NotSavedError, "changed": ChangedElsewhereError, "bug": KeyError}


@pytest.fixture
def ask():
    """Send a request to the application itself, through no socket."""
    page = Blueprint("landmarks", __name__)
    page.add_url_rule("/hello", "hello", lambda: {"hello": True}, methods=["GET", "POST"])

    @page.get("/fail/<kind>")
    def fail(kind):
        raise ERRORS[kind]("The cause.")

    client = create_app(page, TOKEN, PORT, "ticket").test_client()
    return lambda path, method="GET", **headers: client.open(path, base_url=HOME, method=method, headers=headers)


@pytest.mark.parametrize("headers", [{}, {"Origin": HOME}, {"Host": f"localhost:{PORT}"}])
def test_its_own_page_is_answered(ask, headers):
    assert ask(f"/{TOKEN}/api/hello", "POST", **headers).json == {"hello": True}


@pytest.mark.parametrize("path", ["/", "/api/hello", "/static/api.js", f"/{'b' * 32}/", f"/{TOKEN[:-1]}/", "/é/"])
def test_a_request_without_the_token_is_refused(ask, path):
    response = ask(path)
    assert response.status_code == 403
    assert TOKEN not in response.text + str(response.headers)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": f"elsewhere.example:{PORT}"},
        {"Host": f"{LOOPBACK}:{PORT + 1}"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": f"http://{LOOPBACK}:{PORT + 1}"},
        {"Origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_refused_even_with_the_token(ask, headers):
    assert ask(f"/{TOKEN}/api/hello", "POST", **headers).status_code == 403


def test_the_address_on_the_browsers_command_line_works_once(ask):
    assert ask("/ticket", Host="elsewhere.example").status_code == 403
    assert ask("/ticket").location == f"/{TOKEN}/"
    assert ask("/ticket").status_code == 403


@pytest.mark.parametrize("name", ["../server.py", "%2e%2e/server.py", "..%2fserver.py"])
def test_only_the_pages_own_files_are_served(ask, name):
    assert ask(f"/{TOKEN}/static/{name}").status_code == 404


def test_scripts_come_as_modules_and_may_load_nothing_from_elsewhere(ask):
    with ask(f"/{TOKEN}/static/api.js") as response:
        assert response.mimetype == "text/javascript"
        assert "default-src 'self'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize(("kind", "status"), [("bad", 422), ("full", 503), ("changed", 409), ("bug", 500)])
def test_a_failure_gives_its_cause_and_keeps_the_token_out_of_the_log(ask, caplog, kind, status):
    response = ask(f"/{TOKEN}/api/fail/{kind}")
    assert response.status_code == status
    assert "The cause." in response.json["error"]
    assert TOKEN not in caplog.text


def test_each_start_has_a_new_token_on_loopback():
    with listening(Blueprint("one", __name__)) as one, listening(Blueprint("two", __name__)) as two:
        assert one.address.startswith(f"http://{LOOPBACK}:")
        assert one.address.split("/")[3] != two.address.split("/")[3]


def test_a_port_in_use_is_named():
    with socket.create_server((LOOPBACK, 0)) as ours:
        port = ours.getsockname()[1]
        with pytest.raises(CytomorphError, match=f"Port {port}"), listening(Blueprint("page", __name__), port):
            pass
