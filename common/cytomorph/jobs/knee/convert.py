"""Save a scan in another format, above all as a stack that Cytomine can hold."""

from cytomorph.files.volumes import volume_to_bytes
from cytomorph.workspace.knees import KneeWorkspace, ScanSource


def convert(workspace: KneeWorkspace[ScanSource], out: str) -> None:
    """Store the workspace's one scan in the format that the ending of `out` gives."""
    (image,), progress = workspace.knees.list(), workspace.progress
    workspace.artefacts.check_writable(out)
    progress.update("Converting", 0.0)
    found = workspace.knees.read_scan(image)
    for message in (*found.notes, *found.warnings):
        progress.note(f"{image.name}: {message}")
    if not found.is_oriented:
        progress.note(f"{image.name}: does not say how it lies in the patient, so its planes are kept as they are.")
    workspace.artefacts.write(out, volume_to_bytes(found.volume, out, is_oriented=found.is_oriented))
