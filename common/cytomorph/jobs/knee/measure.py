"""Measure label maps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from cytomorph.errors import CytomorphError, FileError
from cytomorph.files.disk import check_writable, write_file
from cytomorph.files.knee_models import load_facts, load_knee
from cytomorph.files.knee_tables import KneeRow, measurement_row, read_row, table_to_bytes
from cytomorph.jobs.knee.label_maps import find_label_maps, for_each_map, is_result
from cytomorph.jobs.knee.results import mesh_files, report_files
from cytomorph.jobs.knee.settings import MeasureSettings
from cytomorph.knee.choices import Side
from cytomorph.knee.evidence import Gaps
from cytomorph.knee.labels import clean
from cytomorph.knee.measuring.assessment import Assessment, KneeMap, assess, split_warnings
from cytomorph.workspace.folder.knee_records import SOURCE_FILE, ResultSource
from cytomorph.workspace.folder.knee_scans import read_knee_labels
from cytomorph.workspace.knees import LABELS_FILE, MEASUREMENTS_FILE, REPORT_FILE, STATE_FILE
from cytomorph.workspace.progress import Progress


@dataclass(frozen=True)
class MapFile:
    """A label map from a file. Of a result, it has all that the segmenter found out, so that no doubt is hidden.

    Attributes
    ----------
    stated_side
        None where the anatomy is to tell it.
    """

    knee: KneeMap
    stated_side: str | None
    notes: tuple[str, ...]

    @classmethod
    def read(cls, path: Path, name: str, label_values: str | None) -> Self:
        is_ours = is_result(path)
        found = read_knee_labels(path, None if is_ours else label_values, as_ours=is_ours)
        knee, side = _with_findings(KneeMap(clean(found.volume), found.warnings, name=name), path, found.is_oriented)
        return cls(knee, side or (None if found.is_oriented else "unknown"), found.notes)

    def side(self, assessed: Assessment) -> str:
        return self.stated_side or (assessed.knee.side if assessed.knee else "unknown")

    def details(self, assessed: Assessment) -> dict[str, bytes]:
        """Make the report, the table, the thickness volume and the meshes."""
        report = report_files(self.knee.name, None, assessed.labels, self.side(assessed), assessed, self.notes)
        return report | mesh_files(assessed, None)


def measure(
    labels: Sequence[Path], settings: MeasureSettings, progress: Progress, *, overwrite: bool = False
) -> tuple[list[KneeRow], list[str]]:
    """Write the table, and give its rows and a message for each map that could not be measured."""
    maps = find_label_maps(labels, progress)
    check_writable(settings.out, overwrite=overwrite)
    if settings.details:
        for name in maps:
            if (settings.details / name / SOURCE_FILE).exists():
                raise FileError(f"{settings.details / name}: holds a result. Choose another folder for --details.")
            check_writable(settings.details / name / REPORT_FILE, overwrite=overwrite)

    def measure_one(name: str) -> KneeRow:
        found = MapFile.read(maps[name], name, settings.label_values)
        share = settings.central_femur / 100
        [assessed] = assess([found.knee], central_share=share, keep_doubtful=settings.keep_doubtful)
        assert assessed.knee
        for message in (*found.notes, *assessed.warnings):
            progress.note(f"{name}: {message}")
        if settings.details:
            for file, content in found.details(assessed).items():
                write_file(settings.details / name / file, content, overwrite=overwrite)
        return measurement_row(name, found.side(assessed), assessed.knee, assessed.warnings)

    rows, failures = for_each_map(maps, measure_one, "Measuring", progress, settings.jobs)
    if rows:
        write_file(settings.out, table_to_bytes(list(rows.values())), overwrite=overwrite)
    return list(rows.values()), failures


def _with_findings(knee: KneeMap, path: Path, is_oriented: bool) -> tuple[KneeMap, str]:
    """Add what a result's state tells or, where that is gone, its table. Give its side too, or ""."""
    if path.name != LABELS_FILE:
        return knee, ""
    row = read_row(path.with_name(MEASUREMENTS_FILE))
    text, doubts = split_warnings(row.get("warnings", ""))
    warnings: tuple[str, ...] = (text,) if text else ()
    if not path.with_name(STATE_FILE).exists():
        if not row and is_result(path):
            warnings = (f"The segmenter's warnings could not be read from {MEASUREMENTS_FILE}; see the report.",)
        side = row.get("side", "")
        lies_as: Side = "unknown"
        if is_oriented and side in ("left", "right"):
            lies_as = "left" if side == "left" else "right"
        return replace(knee, warnings=(*knee.warnings, *warnings), doubts=doubts, lies_as=lies_as), side
    facts = load_facts(path.with_name(STATE_FILE))
    warnings, gaps = warnings if row else facts.findings.warnings, facts.gaps or _gaps_in_scan(path.parent)
    if gaps is None:
        warnings += ("The scan was not found, so it was not checked for blank slices and voids.",)
    return replace(knee, warnings=warnings, gaps=gaps, lies_as=facts.findings.lies_as), facts.findings.side


def _gaps_in_scan(result: Path) -> Gaps | None:
    """Version 0.1 did not look for them."""
    try:
        scan = ResultSource.of_result(result).read_scan().volume
    except CytomorphError:
        return None
    knee = load_knee(result / STATE_FILE)
    knee.look_for_gaps(scan)
    return knee.gaps
