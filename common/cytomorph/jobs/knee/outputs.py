"""The files that go with a knee's label map: measurements, thickness, meshes and the report."""

from collections.abc import Mapping, Sequence

from cytomorph.files.knee_tables import measurement_row, table_to_bytes
from cytomorph.files.meshes import mesh_to_bytes
from cytomorph.files.volumes import volume_to_bytes
from cytomorph.knee.labels import CARTILAGE_OF, NAMES
from cytomorph.knee.measuring import AnatomyError, MeasuredKnee, measure_knee
from cytomorph.knee.measuring.thickness import thickness_on
from cytomorph.report.knee import knee_report
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.knees import MEASUREMENTS_FILE, REPORT_FILE, THICKNESS_FILE


def mesh_file(structure: int) -> str:
    return NAMES[structure].replace(" ", "-") + ".ply"


def mesh_files(labels: Volume, meshes: Mapping[int, Mesh]) -> dict[str, bytes]:
    """`meshes` are by label value, and each cartilage has the vertices of its bone, moved outward."""
    files: dict[str, bytes] = {}
    for bone, cartilage in CARTILAGE_OF.items():
        thickness = thickness_on(meshes[bone], Volume(labels.values == cartilage, labels.affine))
        files |= {mesh_file(value): mesh_to_bytes(meshes[value], thickness=thickness) for value in (bone, cartilage)}
    return files


def report_files(
    name: str, scan: Volume | None, labels: Volume, side: str, warnings: Sequence[str]
) -> dict[str, bytes]:
    """Make a segmented knee's report and, if it can be measured, its measurements and thickness volume."""
    try:
        knee = measure_knee(labels)
    except AnatomyError as error:
        warnings = [*warnings, f"The cartilage was not measured: {error}"]
        return {REPORT_FILE: knee_report(name, side, labels, None, scan, warnings)}
    return _measured_files(name, side, knee, scan, warnings)


def detail_files(name: str, side: str, knee: MeasuredKnee, warnings: Sequence[str]) -> dict[str, bytes]:
    """Make the files for a label map that comes without its scan."""
    meshes = {
        mesh_file(value): mesh_to_bytes(bone.mesh, thickness=bone.thickness) for value, bone in knee.bones.items()
    }
    return meshes | _measured_files(name, side, knee, None, warnings)


def _measured_files(
    name: str, side: str, knee: MeasuredKnee, scan: Volume | None, warnings: Sequence[str]
) -> dict[str, bytes]:
    return {
        MEASUREMENTS_FILE: table_to_bytes([measurement_row(name, side, knee, warnings)]),
        THICKNESS_FILE: volume_to_bytes(knee.thickness_volume(), THICKNESS_FILE),
        REPORT_FILE: knee_report(name, side, knee.labels, knee, scan, warnings),
    }
