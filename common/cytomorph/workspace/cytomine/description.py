"""Our section of a project's description. Its marks are visible text, as the web UI's editor drops anything else."""

import re

from cytomorph.report.home import END_MARK, START_MARK
from cytomorph.workspace.cytomine.project import Project

HEADING = f"<h2>{START_MARK} Cytomorph</h2>"
FOOTING = f"<p>{END_MARK} <em>End of Cytomorph's section, which it rewrites. Write above or below it.</em></p>"
_BLOCK = "(?:p|h[1-6]|li|blockquote|pre|div)"
_UNMARKED = f"[^{START_MARK}{END_MARK}]"
# The paragraphs of the marks are left alone, for a person may type on in them.
_SECTION = re.compile(
    rf"{START_MARK}(?:\s|&nbsp;|<[^>]*>)*Cytomorph{_UNMARKED}*?</{_BLOCK}>(?P<body>{_UNMARKED}*)"
    rf"<{_BLOCK}\b[^>]*>{_UNMARKED}*?{END_MARK}(?:\s|&nbsp;|<[^>]*>)*End of Cytomorph"
)


def with_section(description: str, body: str) -> str:
    """Replace what stands between our marks. If a mark is gone, all is taken as a person's, and a section is added."""
    if section := _SECTION.search(description):
        return description[: section.start("body")] + body + description[section.end("body") :]
    return description + HEADING + body + FOOTING


def write_section(project: Project, body: str) -> None:
    """There is no lock, so each try reads the description just before it writes, and only if there is a change."""
    connection, path = project.connection, f"{project.metadata.path}/description.json"

    def attempt() -> None:
        row = connection.find(path)
        text = with_section(row["data"] if row else "", body)
        if row is None:
            connection.create(path, lambda: connection.find(path), json=project.metadata.reference | {"data": text})
        elif text != row["data"]:
            connection.call("PUT", path, json=row | {"data": text})

    connection.retry(attempt)
