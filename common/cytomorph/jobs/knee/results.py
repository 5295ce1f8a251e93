"""What segmenting, tracking and refining share: applying nudges, making a knee's files, and storing them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import call, is_not

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import IntArray
from cytomorph.dataset import ImageRef
from cytomorph.files.knee_models import state_to_bytes
from cytomorph.files.knee_tables import change_row, measurement_row, table_to_bytes
from cytomorph.files.meshes import mesh_to_ply, mesh_to_vtk
from cytomorph.files.volumes import volume_to_bytes
from cytomorph.knee.labels import CARTILAGE_OF, NAMES, AnatomyError, bones_in
from cytomorph.knee.measuring.assessment import Assessment, KneeMap, assess
from cytomorph.knee.measuring.thickness import surface_of, thickness_on
from cytomorph.knee.nudges import Nudge, NudgeError
from cytomorph.knee.segmentation import Findings, Segmentation
from cytomorph.knee.tracking import solve_together
from cytomorph.parallel import map_in_threads
from cytomorph.report.knee import change_report, knee_report
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.knees import (
    CHANGE_FILE,
    CHANGE_REPORT_FILE,
    LABELS_FILE,
    MEASUREMENTS_FILE,
    MESH_FILES,
    REPORT_FILE,
    STATE_FILE,
    THICKNESS_FILE,
    KneeSummary,
    KnownLabels,
    Visit,
)

# A surface that stays more millimetres than this from its stroke gets a warning.
_NOTABLE_SHORTFALL = 0.7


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


@dataclass(frozen=True)
class SolvedVisit:
    """A visit's surfaces under its nudges. `read_scan` is called only for the report, and may give None."""

    visit: Visit
    read_scan: Callable[[], Volume | None]
    knee: Segmentation
    summary: KneeSummary


def store(solved: Sequence[SolvedVisit], n_jobs: int, *, last: ImageRef | None = None) -> dict[ImageRef, KneeSummary]:
    """Measure and store one or more visits of a knee, with people's edits, and complete their summaries.

    The `last` one is stored last, so that its corrections stay due until all visits follow them.
    """
    maps, are_edited = _corrected_maps(solved, n_jobs)
    if len(solved) == 1 and solved[0].summary.n_nudges:
        # Somebody is waiting to see what their nudge did.
        solved[0].visit.store.show_outlines(solved[0].visit.image, maps[0].labels)
    keep_doubtful = solved[0].summary.keep_doubtful
    try:
        assessments = assess(maps, keep_doubtful=keep_doubtful, n_jobs=n_jobs)
    except AnatomyError as error:
        why = f"The cartilage was not measured: {error}"
        assessments = [Assessment(one.labels, None, (*one.warnings, why)) for one in maps]
    for one, assessed in zip(solved, assessments, strict=True):
        one.visit.store.preview(one.visit.image, one.knee, assessed)

    def files_of(index: int) -> dict[str, bytes]:
        one, assessed, labels = solved[index], assessments[index], maps[index].labels
        name = one.visit.image.name
        # The slowest come first, so that no core is left waiting.
        makers = [
            lambda: report_files(name, one.read_scan(), labels, one.summary.side, assessed, one.summary.notes),
            lambda: thickness_files(assessed),
            lambda: {LABELS_FILE: volume_to_bytes(labels, LABELS_FILE), STATE_FILE: state_to_bytes(one.knee)},
            lambda: mesh_files(assessed, None if are_edited[index] else one.knee.meshes()),
        ]
        if index and (tracking := one.knee.findings.tracking):
            names = [earlier.visit.image.name for earlier in solved[: index + 1]]
            so_far = assessments[: index + 1], names, tracking.visits[: index + 1]
            makers.append(lambda: change_files(*so_far, one.summary.side, tracking.doubt, keep_doubtful=keep_doubtful))
        return {file: content for made in map_in_threads(call, makers, n_jobs) for file, content in made.items()}

    summaries = {}
    for index in sorted(range(len(solved)), key=lambda index: solved[index].visit.image == last):
        visit, summary = solved[index].visit, replace(solved[index].summary, warnings=assessments[index].warnings)
        visit.store.save(visit.image, maps[index].labels, files_of(index), summary)
        summaries[visit.image] = replace(summary, notes=(*summary.notes, *visit.store.remarks(visit.image)))
    return summaries


def _corrected_maps(solved: Sequence[SolvedVisit], n_jobs: int) -> tuple[list[KneeMap], list[bool]]:
    """Give each visit's label map with people's edits, and whether it has any."""
    knees, visits = [one.knee for one in solved], [one.visit for one in solved]

    def solve() -> tuple[list[Volume], list[Volume]]:
        if len(knees) > 1:
            solve_together(knees)
        bare = list(map_in_threads(Segmentation.labels, knees, n_jobs))
        return bare, [visit.store.with_edits(visit.image, own) for visit, own in zip(visits, bare, strict=True)]

    bare, edited = solve()
    are_edited = list(map(is_not, edited, bare))
    if steered := [index for index, visit in enumerate(visits) if are_edited[index] and visit.store.edits_steer]:
        for index in steered:
            knees[index].follow(edited[index], bare[index])
        _, edited = solve()
    return [
        KneeMap(
            labels,
            (*one.knee.findings.warnings, *one.summary.warnings, *_shortfalls(one.knee)),
            one.knee.unseen,
            lies_as=one.knee.findings.lies_as,
            name=one.visit.name,
        )
        for one, labels in zip(solved, edited, strict=True)
    ], are_edited


def _shortfalls(knee: Segmentation) -> list[str]:
    return [
        f"The surface stays up to {shortfall:.1f} mm from stroke {nudge.stroke!r}: the stroke is too steep, "
        "or other strokes, surfaces or edits by hand are in the way."
        for nudge in knee.nudges
        if (shortfall := knee.shortfall(nudge.stroke)) > _NOTABLE_SHORTFALL
    ]


def mesh_files(assessed: Assessment, solved: Mapping[int, Mesh] | None) -> dict[str, bytes]:
    """Mesh each structure. A cartilage's mesh encloses its bone.

    `solved` are the surfaces that the label map was filled from, by label value. Without them the map is meshed.
    """
    labels = assessed.labels
    files: dict[str, bytes] = {}
    for bone in bones_in(labels.values):
        cartilage = CARTILAGE_OF[bone]
        try:
            inner, outer = (solved[bone], solved[cartilage]) if solved else _meshed(assessed, bone)
        except AnatomyError:
            continue
        thickness = thickness_on(inner, Volume(labels.values == cartilage, labels.affine))
        if measured := assessed.knee and assessed.knee.bones.get(bone):
            thickness[np.isnan(measured.thickness[_nearest(measured.mesh, inner)])] = np.nan
        on_outer = thickness if solved else thickness[_nearest(inner, outer)]
        for structure, mesh, values in ((bone, inner, thickness), (cartilage, outer, on_outer)):
            contents = (mesh_to_vtk(mesh, "thickness", values), mesh_to_ply(mesh, thickness=values))
            files |= dict(zip(MESH_FILES[structure], contents, strict=True))
    return files


def _meshed(assessed: Assessment, bone: int) -> tuple[Mesh, Mesh]:
    values, affine = assessed.labels.values, assessed.labels.affine
    is_bone = values == bone
    measured = assessed.knee and assessed.knee.bones.get(bone)
    inner = measured.mesh if measured else surface_of(Volume(is_bone, affine), NAMES[bone])
    return inner, surface_of(Volume(is_bone | (values == CARTILAGE_OF[bone]), affine), NAMES[bone])


def _nearest(source: Mesh, target: Mesh) -> IntArray:
    return KDTree(source.vertices, balanced_tree=False).query(target.vertices)[1]


def report_files(
    name: str, scan: Volume | None, labels: Volume, side: str, assessed: Assessment, notes: Sequence[str] = ()
) -> dict[str, bytes]:
    """Make a knee's report and, if it could be measured, its measurements."""
    knee = assessed.knee
    files = {REPORT_FILE: knee_report(name, side, labels, knee, scan, assessed.warnings, notes)}
    if knee:
        files[MEASUREMENTS_FILE] = table_to_bytes([measurement_row(name, side, knee, assessed.warnings)])
    return files


def thickness_files(assessed: Assessment) -> dict[str, bytes]:
    """Make a knee's thickness volume, if it could be measured."""
    return {THICKNESS_FILE: volume_to_bytes(assessed.knee.thickness_volume(), THICKNESS_FILE)} if assessed.knee else {}


def change_files(
    assessments: Sequence[Assessment],
    names: Sequence[str],
    visits: Sequence[str],
    side: str,
    doubt: str = "",
    *,
    keep_doubtful: bool = False,
) -> dict[str, bytes]:
    """Make the row and the report of the change from the first of these results to the last, if both were measured."""
    knees = [assessed.knee for assessed in (assessments[0], assessments[-1]) if assessed.knee]
    if len(knees) < 2:
        return {}
    first, later = (measurement_row(names[end], side, knees[end], assessments[end].warnings) for end in (0, -1))
    change = change_row(first, later, (visits[0], visits[-1]), doubt, keep_doubtful=keep_doubtful)
    report = change_report((first, later, change), None if doubt and not keep_doubtful else knees)
    return {CHANGE_FILE: table_to_bytes([change]), CHANGE_REPORT_FILE: report}


def were_tracked_together(findings: Sequence[Findings], visits: Sequence[Visit]) -> bool:
    """Tell whether these visits' results were made in one graph, with no other visit in it."""
    names, trackings = tuple(visit.name for visit in visits), [one.tracking for one in findings]
    first = trackings[0] if trackings else None
    return first is not None and all(one and (one.visits, one.columns) == (names, first.columns) for one in trackings)


def measured_files(labels: KnownLabels, assessed: Assessment) -> dict[str, bytes]:
    """Make the report, the table, the thickness volume and the meshes of a label map that has no scan."""
    report = report_files(labels.knee.name, None, assessed.labels, labels.side(assessed), assessed, labels.notes)
    return report | thickness_files(assessed) | mesh_files(assessed, None)
