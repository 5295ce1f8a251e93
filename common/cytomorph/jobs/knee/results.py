"""What segmenting and refining share: applying nudges, and storing a knee."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import call

from cytomorph.files.knee_models import state_to_bytes
from cytomorph.files.names import counted
from cytomorph.files.volumes import volume_to_bytes
from cytomorph.jobs.batch import Failure
from cytomorph.jobs.knee.outputs import mesh_files, report_files
from cytomorph.knee.labels import AnatomyError
from cytomorph.knee.measuring.assessment import Assessment, assess
from cytomorph.knee.nudges import Nudge, NudgeError
from cytomorph.knee.segmentation import Segmentation
from cytomorph.parallel import map_in_threads
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.knees import LABELS_FILE, STATE_FILE, KneeSummary, KneeWorkspace
from cytomorph.workspace.protocols import ImageRef, Progress

_NOTABLE_SHORTFALL = 0.7


@dataclass(frozen=True)
class KneeResults:
    verb: str
    knees: dict[ImageRef, KneeSummary]
    failures: list[Failure]
    n_kept: int = 0

    @property
    def headline(self) -> str:
        sentences = [f"{self.verb} {counted(len(self.knees), 'knee')}."]
        if n_flagged := sum(bool(knee.warnings) for knee in self.knees.values()):
            sentences.append(f"Flagged {n_flagged} for checking.")
        if self.n_kept:
            sentences.append(f"Kept {counted(self.n_kept, 'earlier result')}.")
        return " ".join(sentences)


def apply_nudges(knee: Segmentation, nudges: Sequence[Nudge], *, strict: bool = False) -> list[str]:
    """Make these the knee's nudges. Give a warning for each that is out of reach, unless `strict` refuses it."""
    usable, warnings = [], []
    for nudge in nudges:
        try:
            knee.check(nudge)
            usable.append(nudge)
        except NudgeError as error:
            if strict:
                raise
            warnings.append(f"{error} It was left out.")
    knee.painted = ()  # `store` holds the surfaces anew, by the edits as they are now.
    knee.set_nudges(usable)
    return warnings


def store(
    workspace: KneeWorkspace,
    image: ImageRef,
    scan: Volume | None,
    knee: Segmentation,
    summary: KneeSummary,
    n_jobs: int,
) -> KneeSummary:
    """Measure and store a solved knee with people's edits, and complete its summary."""
    knees, solved = workspace.knees, knee.labels()
    labels = knees.with_edits(image, solved)
    is_edited, warnings = labels is not solved, [*knee.findings.warnings, *summary.warnings]
    if is_edited and knees.edits_steer:
        knee.follow(labels, solved)
        labels = knees.with_edits(image, knee.labels())
    warnings += _shortfalls(knee)
    assessed = _assessed(labels, knee, warnings, keep_doubtful=summary.keep_doubtful)
    knees.preview(image, knee, assessed)
    summary = replace(summary, warnings=assessed.warnings)
    makers = (
        lambda: report_files(image.name, scan, labels, summary.side, assessed, summary.notes),
        lambda: mesh_files(assessed, None if is_edited else knee.meshes()),
        lambda: {LABELS_FILE: volume_to_bytes(labels, LABELS_FILE), STATE_FILE: state_to_bytes(knee)},
    )
    files = {name: content for made in map_in_threads(call, makers, n_jobs) for name, content in made.items()}
    knees.save(image, labels, files, summary)
    summary = replace(summary, notes=(*summary.notes, *knees.remarks(image)))
    note_warnings(workspace.progress, image, summary)
    return summary


def note_warnings(progress: Progress, image: ImageRef, summary: KneeSummary) -> None:
    for message in (*summary.notes, *summary.warnings):
        progress.note(f"{image.name}: {message}")


def _shortfalls(knee: Segmentation) -> list[str]:
    return [
        f"The surface stays up to {shortfall:.1f} mm from stroke {nudge.stroke!r}: the stroke is too steep, "
        "or other strokes, surfaces or edits by hand are in the way."
        for nudge in knee.nudges
        if (shortfall := knee.shortfall(nudge.stroke)) > _NOTABLE_SHORTFALL
    ]


def _assessed(labels: Volume, knee: Segmentation, warnings: Sequence[str], *, keep_doubtful: bool) -> Assessment:
    try:
        return assess(labels, warnings, gaps=knee.unseen, lies_as=knee.findings.lies_as, keep_doubtful=keep_doubtful)
    except AnatomyError as error:
        return Assessment(labels, None, (*warnings, f"The cartilage was not measured: {error}"))
