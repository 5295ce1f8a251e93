"""Measure label maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cytomorph.errors import CytomorphError
from cytomorph.files.disk import check_writable, write_file
from cytomorph.files.errors import FileError
from cytomorph.files.knee_models import load_facts, load_knee
from cytomorph.files.knee_tables import Row, measurement_row, read_row, table_to_bytes
from cytomorph.files.volumes import Scan
from cytomorph.jobs.knee.label_maps import find_label_maps, for_each_map, is_result
from cytomorph.jobs.knee.outputs import mesh_files, report_files
from cytomorph.jobs.knee.tool_settings import MeasureSettings
from cytomorph.knee.choices import Side
from cytomorph.knee.evidence import Gaps
from cytomorph.knee.labels import clean
from cytomorph.knee.measuring.assessment import assess, split_warnings
from cytomorph.workspace.folder.knee_scans import read_knee_labels
from cytomorph.workspace.folder.knee_sources import SOURCE_FILE, Source
from cytomorph.workspace.knees import LABELS_FILE, MEASUREMENTS_FILE, REPORT_FILE, STATE_FILE
from cytomorph.workspace.protocols import Progress


@dataclass(frozen=True)
class _Known:
    """What the segmenter found out about a knee, so that gathering hides no doubt. A side of "" is not known."""

    side: str = ""
    lies_as: Side = "unknown"
    warnings: tuple[str, ...] = ()
    gaps: Gaps | None = None
    doubts: dict[str, str] | None = None


def measure(
    labels: Sequence[Path], settings: MeasureSettings, progress: Progress, *, overwrite: bool = False
) -> tuple[list[Row], list[str]]:
    """Write the table, and give its rows and a message for each map that could not be measured."""
    maps = find_label_maps(labels, progress)
    check_writable(settings.out, overwrite=overwrite)
    if settings.details:
        for name in maps:
            if (settings.details / name / SOURCE_FILE).exists():
                raise FileError(f"{settings.details / name}: holds a result. Choose another folder for --details.")
            check_writable(settings.details / name / REPORT_FILE, overwrite=overwrite)

    def measure_one(name: str) -> Row:
        is_ours = is_result(maps[name])
        found = read_knee_labels(maps[name], None if is_ours else settings.label_values, as_ours=is_ours)
        known = _known_of(maps[name], found)
        assessed = assess(
            clean(found.volume),
            known.warnings,
            gaps=known.gaps,
            known_doubts=known.doubts,
            lies_as=known.lies_as,
            central_share=settings.central_femur / 100,
            keep_doubtful=settings.keep_doubtful,
        )
        assert assessed.knee
        side = known.side or (assessed.knee.side if found.is_oriented else "unknown")
        for message in (*found.notes, *assessed.warnings):
            progress.note(f"{name}: {message}")
        if settings.details:
            files = report_files(name, None, assessed.labels, side, assessed, found.notes) | mesh_files(assessed, None)
            for file, content in files.items():
                write_file(settings.details / name / file, content, overwrite=overwrite)
        return measurement_row(name, side, assessed.knee, assessed.warnings)

    rows, failures = for_each_map(maps, measure_one, "Measuring", progress, settings.jobs)
    if rows:
        write_file(settings.out, table_to_bytes(list(rows.values())), overwrite=overwrite)
    return list(rows.values()), failures


def _known_of(path: Path, labels: Scan) -> _Known:
    """Take it from a result's state or, where that is gone, from its table."""
    if path.name != LABELS_FILE:
        return _Known(warnings=labels.warnings)
    row = read_row(path.with_name(MEASUREMENTS_FILE))
    text, doubts = split_warnings(row.get("warnings", ""))
    warnings: tuple[str, ...] = (text,) if text else ()
    if not path.with_name(STATE_FILE).exists():
        if not row and is_result(path):
            warnings = (f"The segmenter's warnings could not be read from {MEASUREMENTS_FILE}; see the report.",)
        side = row.get("side", "")
        lies_as: Side = "unknown"
        if labels.is_oriented and side in ("left", "right"):
            lies_as = "left" if side == "left" else "right"
        return _Known(side, lies_as, (*labels.warnings, *warnings), doubts=doubts)
    facts = load_facts(path.with_name(STATE_FILE))
    warnings, gaps = warnings if row else facts.findings.warnings, facts.gaps or _gaps_in_scan(path.parent)
    if gaps is None:
        warnings += ("The scan was not found, so it was not checked for blank slices and voids.",)
    return _Known(facts.findings.side, facts.findings.lies_as, warnings, gaps)


def _gaps_in_scan(result: Path) -> Gaps | None:
    """Version 0.1 did not look for them."""
    try:
        scan = Source.of_result(result).read_scan().volume
    except CytomorphError:
        return None
    knee = load_knee(result / STATE_FILE)
    knee.look_for_gaps(scan)
    return knee.gaps
