"""Save a scan in another format, above all as a stack that Cytomine can hold."""

from pathlib import Path

from cytomorph.files.disk import check_writable
from cytomorph.files.volumes import SeriesChoice, read_scan, write_volume
from cytomorph.workspace.progress import Progress


def convert(scan: Path, out: Path, choice: SeriesChoice, progress: Progress, *, overwrite: bool = False) -> None:
    check_writable(out, overwrite=overwrite)
    progress.update("Converting", 0.0)
    found = read_scan(scan, *choice)
    for message in (*found.notes, *found.warnings):
        progress.note(f"{scan}: {message}")
    if not found.is_oriented:
        progress.note(f"{scan}: does not say how it lies in the patient, so its planes are kept as they are.")
    write_volume(found.volume, out, is_oriented=found.is_oriented)
