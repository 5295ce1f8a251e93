"""Cytomorph's home: our section of a project's description.

All that it shows is read from the server, so any job can bring it up to date. Its marks are visible text, as the web
UI's editor drops anything else.
"""

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from cytomorph.errors import CytomorphError
from cytomorph.files.names import natural_key
from cytomorph.report.home import END_MARK, START_MARK, Home, HomeSection, ImageCounts, ListedImage
from cytomorph.workspace.cytomine.artefacts import (
    ADOPTION_KEY,
    KNEE_MODEL,
    LANDMARK_MODEL,
    Adoption,
    AttachedFiles,
    ModelCard,
    read_card,
)
from cytomorph.workspace.cytomine.blinding import keep_blind
from cytomorph.workspace.cytomine.connection import Json
from cytomorph.workspace.cytomine.metadata import record_among
from cytomorph.workspace.cytomine.overview import ImageState, Overview
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.cytomine.status import FOLLOW, LAST_JOB_KEY, REQUEST_KEY, plain, status_text

PLATES = ("MT", "LT", "cMF", "cLF")
# A description is loaded with every visit.
MOST_ROWS, LONGEST_TABLE = 200, 200_000
TEACHES_MOST = "it would teach the model much"
# The label checks start a finding so.
FINDING = re.compile(r"Check (?P<image>.+): (?P<remark>(?:its points|landmarks?) .+)")

HEADING = f"<h2>{START_MARK} Cytomorph</h2>"
FOOTING = f"<p>{END_MARK} <em>End of Cytomorph's section, which it rewrites. Write above or below it.</em></p>"
_BLOCK = "(?:p|h[1-6]|li|blockquote|pre|div)"
_UNMARKED = f"[^{START_MARK}{END_MARK}]"
# The paragraphs of the marks are left alone, for a person may type on in them.
_SECTION = re.compile(
    rf"{START_MARK}(?:\s|&nbsp;|<[^>]*>)*Cytomorph{_UNMARKED}*?</{_BLOCK}>(?P<body>{_UNMARKED}*)"
    rf"<{_BLOCK}\b[^>]*>{_UNMARKED}*?{END_MARK}(?:\s|&nbsp;|<[^>]*>)*End of Cytomorph"
)


class HomeKeeper:
    """Keeps one project's home, and remembers what is slow to read. Only a manager's account can write there."""

    def __init__(self) -> None:
        self.overview = Overview()
        self._card: ModelCard | None = None
        self._last_job: str | None = None
        self._shown: tuple[object, str] = (None, "")

    def announce(self, project: Project, status: str, *, has_ended: bool = True) -> None:
        """Show a job's start or its end."""
        if project.is_manager:
            project.metadata.set_property(LAST_JOB_KEY, status)
            if not has_ended:
                self._last_job = status
            self.refresh(Project(project.connection, project.id))

    def read_states(self, project: Project, properties: Sequence[Json]) -> list[ImageState]:
        """Give each image's state, reading only what has changed."""
        last_job = next((row["value"] for row in properties if row["key"] == LAST_JOB_KEY), None)
        if keep_blind(project, properties) or last_job != self._last_job:
            self.overview.forget()
        self._last_job = last_job
        return self.overview.read_states(project)

    def refresh(self, project: Project) -> None:
        """Bring the section up to date. A project in which no job has run has no home."""
        properties = project.metadata.properties()
        if not any(row["key"] == LAST_JOB_KEY for row in properties) or not project.is_manager:
            return
        states = self.read_states(project, properties)
        properties = project.metadata.properties()
        if (basis := (states, properties, project.metadata.files())) != self._shown[0]:
            self._shown = basis, self._home(project, states, properties).html()
        write_section(project, self._shown[1])

    def model_card(self, project: Project) -> ModelCard | None:
        """Sum up the project's newest landmark model, if it has one."""
        file = AttachedFiles(project).find(LANDMARK_MODEL)
        if file is None or self._card is None or self._card.file != file.id:
            self._card = read_card(file) if file else None
        return self._card

    def _home(self, project: Project, states: Sequence[ImageState], properties: Sequence[Json]) -> Home:
        states = sorted(states, key=lambda state: natural_key(state.image.name))
        images, stacks = [one for one in states if not one.is_stack], [one for one in states if one.is_stack]
        requests = {plain(row["value"]) for row in properties if plain(row["key"]) == REQUEST_KEY}
        traits = project.connection.traits
        return Home(
            next((row["value"] for row in properties if row["key"] == LAST_JOB_KEY), ""),
            [kind for kind in ("landmarks", "knees") if FOLLOW + kind in requests],
            _landmark_section(project, images, self.model_card(project)) if images else None,
            _knee_section(project, stacks, record_among(properties, ADOPTION_KEY, Adoption)) if stacks else None,
            accepting_may_hang=traits.accepting_may_hang,
            has_apps=traits.has_jobs,
        )


def announce_done(project: Project, command: str, detail: str) -> None:
    """Show the end of a job that no worker runs. Its result stands whether or not that succeeds."""
    with suppress(CytomorphError):
        HomeKeeper().announce(project, status_text("done", command, detail))


def _landmark_section(project: Project, states: Sequence[ImageState], card: ModelCard | None) -> HomeSection:
    def name(term: int) -> str:
        return project.terms[term]["name"] if term in project.terms else "a deleted term"

    def stage(state: ImageState) -> str:
        if state.is_validated:
            return "validated"
        return "waiting" if state.waiting else "marked" if state.is_labelled else "empty"

    def queued(state: ImageState) -> ListedImage:
        if not (waiting := state.waiting):
            return _entry(project, state, f"{TEACHES_MOST}, so mark it by hand", for_review=False)
        remark = f"look at {name(waiting.term)} first (confidence {waiting.confidence:.2f}){_review_remark(state)}"
        return _entry(project, state, f"{TEACHES_MOST}; {remark}" if state in wanted else remark, waiting.annotation)

    by_name, notes = {state.image.name: state for state in states}, []
    wanted = [by_name[image] for image in (card.label_next if card else ()) if image in by_name]
    wanted = [state for state in wanted if not state.is_labelled and not state.is_validated]
    doubts = [(one.waiting.confidence, one) for one in states if one.waiting and not one.is_validated]
    others = [state for _, state in sorted(doubts, key=lambda pair: pair[0]) if state not in wanted]
    queue = [*map(queued, wanted + others)]
    problems = list(_failed(project, [state for state in states if not state.is_labelled]))
    for state in states:
        if state.marked_twice:
            term, annotation = state.marked_twice
            remark = f"one person placed {name(term)} twice, so it is left out. Delete one."
            problems.append(_entry(project, state, remark, annotation, for_review=False))
    for note in card.notes if card else ():
        if (finding := FINDING.fullmatch(note)) and finding["image"] in by_name:
            problems.append(_entry(project, by_name[finding["image"]], finding["remark"], for_review=False))
        else:
            notes.append(note)
    model = card.headline if card else "none yet. Mark one image or more, with one term for each landmark."
    return HomeSection(
        ImageCounts(**Counter(map(stage, states))), model, queue, problems, card.errors if card else (), notes
    )


def _knee_section(project: Project, states: Sequence[ImageState], adoption: Adoption | None) -> HomeSection:
    from cytomorph.files.knee_tables import joined_table, table_rows
    from cytomorph.workspace.cytomine.knee_results import FLAGGED, TABLE_FILE, UNFOLLOWED_NUDGES

    knees = [(state, state.knee) for state in states if state.knee]
    stages = ("validated" if state.is_validated else "waiting" if state.knee else "empty" for state in states)
    queue = [
        replace(
            _entry(project, state, knee.verdict + _review_remark(state)), nudge_link=project.relative_link(state.id)
        )
        for state, knee in sorted(knees, key=lambda pair: not pair[1].verdict.startswith(FLAGGED))
        if not state.is_validated
    ]
    outdated = [state for state, knee in knees if knee.is_outdated]
    advice = "its measurements do not show its last corrections yet. They wait for 'refine knees'."
    problems = [*_failed(project, [state for state in states if not state.knee])]
    problems += [_entry(project, state, advice, for_review=False) for state in outdated]
    problems += [
        _entry(project, state, knee.verdict if knee.follows_nudges else UNFOLLOWED_NUDGES, for_review=False)
        for state, knee in knees
        if state.is_validated and (knee.verdict.startswith(FLAGGED) or not knee.follows_nudges)
    ]
    files, stale = AttachedFiles(project), {state.image.name for state in outdated}
    rows = table_rows(table.download()) if (table := files.find(TABLE_FILE)) else []
    rows = [row for row in rows if next(iter(row.values())) not in stale]
    content = b64encode(joined_table(rows)).decode()
    model = "the one that a manager adopted." if adoption else "the built-in one."
    if (newest := files.find(KNEE_MODEL)) and (adoption is None or adoption.file != newest.id):
        model += f" The newest {KNEE_MODEL} is not used until a manager adopts it."
    uri = f"data:text/csv;base64,{content}" if len(content) <= LONGEST_TABLE else ""
    return HomeSection(
        ImageCounts(**Counter(stages)), model, queue, problems, [*map(_plates, rows[:MOST_ROWS])], table_uri=uri
    )


def _plates(row: Mapping[str, str]) -> dict[str, str]:
    cells = {"Knee": next(iter(row.values())), "Side": row.get("side", "")}
    for plate in PLATES:
        try:
            cells[plate] = f"{float(row[f'{plate}_ThCtAB_mm']):.2f} mm, {float(row[f'{plate}_dAB_percent']):.0f}%"
        except (KeyError, ValueError):
            cells[plate] = ""
    return cells | {"Warnings": row.get("warnings", "")}


def _failed(project: Project, states: Sequence[ImageState]) -> Iterator[ListedImage]:
    for state in states:
        if state.attempt and state.attempt.problem and not state.is_validated:
            yield _entry(project, state, state.attempt.problem, for_review=False)


def _entry(
    project: Project, state: ImageState, remark: str, annotation: int | None = None, *, for_review: bool = True
) -> ListedImage:
    return ListedImage(state.image.name, project.relative_link(state.id, annotation, for_review=for_review), remark)


def _review_remark(state: ImageState) -> str:
    return " (its review has begun)" if state.is_in_review else ""


def with_section(description: str, body: str) -> str:
    """Replace what stands between our marks. If a mark is gone, all is taken as a person's, and a section is added."""
    if section := _SECTION.search(description):
        return description[: section.start("body")] + body + description[section.end("body") :]
    return description + HEADING + body + FOOTING


def write_section(project: Project, body: str) -> None:
    """Put our section into a project's description.

    There is no lock, so each try reads the description just before it writes, and only if there is a change.
    """
    connection, path = project.connection, f"{project.metadata.path}/description.json"

    def attempt() -> None:
        row = connection.find(path)
        text = with_section(row["data"] if row else "", body)
        if row is None:
            connection.create(path, lambda: connection.find(path), json=project.metadata.reference | {"data": text})
        elif text != row["data"]:
            connection.call("PUT", path, json=row | {"data": text})

    connection.retry(attempt)
