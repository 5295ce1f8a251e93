"""What segmenting and refining share: applying nudges, and storing a knee."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import call

from cytomorph.files.knee_models import state_to_bytes
from cytomorph.files.names import counted
from cytomorph.files.volumes import volume_to_bytes
from cytomorph.jobs.batch import Failure
from cytomorph.jobs.knee.outputs import mesh_files, report_files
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
    """Make these the knee's nudges. Give a warning for each that cannot be followed, unless `strict` refuses it."""
    usable, warnings = [], []
    for nudge in nudges:
        try:
            knee.check(nudge)
            usable.append(nudge)
        except NudgeError as error:
            if strict:
                raise
            warnings.append(f"{error} It was left out.")
    knee.set_nudges(usable)
    for nudge in usable:
        if (shortfall := knee.shortfall(nudge.stroke)) > _NOTABLE_SHORTFALL:
            warnings.append(
                f"The surface stays up to {shortfall:.1f} mm from stroke {nudge.stroke!r}: the stroke is too steep, "
                "or other strokes or surfaces are in the way."
            )
    return warnings


def store(
    workspace: KneeWorkspace,
    image: ImageRef,
    scan: Volume | None,
    knee: Segmentation,
    warnings: Sequence[str],
    n_jobs: int,
) -> KneeSummary:
    summary = KneeSummary(knee.findings.side, (*knee.findings.warnings, *warnings), len(knee.nudges))
    labels = workspace.knees.with_edits(image, knee.labels())
    makers = (
        lambda: report_files(image.name, scan, labels, summary.side, summary.warnings),
        lambda: mesh_files(labels, knee.meshes()),
        lambda: {LABELS_FILE: volume_to_bytes(labels, LABELS_FILE), STATE_FILE: state_to_bytes(knee)},
    )
    files = {name: content for made in map_in_threads(call, makers, n_jobs) for name, content in made.items()}
    workspace.knees.save(image, labels, files, summary)
    note_warnings(workspace.progress, image, summary)
    return summary


def note_warnings(progress: Progress, image: ImageRef, summary: KneeSummary) -> None:
    for warning in summary.warnings:
        progress.note(f"{image.name}: {warning}")
