"""The properties by which people ask for a job, and are answered."""

from datetime import UTC, datetime

from cytomorph.workspace.cytomine.metadata import shorten

REQUEST_KEY = "cytomorph"
# A standing request starts so.
FOLLOW = "follow "
STATUS_KEY = "cytomorph.status"
# On the project: the status of its last job, wherever that was asked for.
LAST_JOB_KEY = "@cytomorph.last"


def plain(text: str) -> str:
    """Forgive the case and the spaces in what a person typed."""
    return " ".join(text.lower().split())


def status_text(state: str, command: str, detail: str) -> str:
    return shorten(f"{state}: {command[:40]} ({datetime.now(UTC):%Y-%m-%d %H:%M} UTC). {detail}")
