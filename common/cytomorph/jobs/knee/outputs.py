"""The files that go with a knee's label map: measurements, thickness, meshes and the report."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import IntArray
from cytomorph.files.knee_tables import measurement_row, table_to_bytes
from cytomorph.files.knee_visits import change_row
from cytomorph.files.meshes import mesh_to_ply, mesh_to_vtk
from cytomorph.files.volumes import volume_to_bytes
from cytomorph.knee.labels import CARTILAGE_OF, NAMES, AnatomyError, bones_in
from cytomorph.knee.measuring.assessment import Assessment
from cytomorph.knee.measuring.thickness import surface_of, thickness_on
from cytomorph.report.knee import knee_report
from cytomorph.report.knee_change import change_report
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.knees import (
    CHANGE_FILE,
    CHANGE_REPORT_FILE,
    MEASUREMENTS_FILE,
    MESH_FILES,
    REPORT_FILE,
    THICKNESS_FILE,
)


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
    """Make a knee's report and, if it could be measured, its measurements and thickness volume."""
    knee = assessed.knee
    files = {REPORT_FILE: knee_report(name, side, labels, knee, scan, assessed.warnings, notes)}
    if knee:
        files[MEASUREMENTS_FILE] = table_to_bytes([measurement_row(name, side, knee, assessed.warnings)])
        files[THICKNESS_FILE] = volume_to_bytes(knee.thickness_volume(), THICKNESS_FILE)
    return files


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
