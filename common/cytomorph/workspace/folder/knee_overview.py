"""What is gathered from a folder of results: a page that lists them worst first, and the tables of their change."""

import zlib
from collections.abc import Mapping
from pathlib import Path

from cytomorph.files.disk import MAX_MODEL_BYTES, read_file, write_file
from cytomorph.files.knee_tables import (
    cohort_summary,
    gathered_row,
    joined_table,
    missing_change,
    read_row,
    table_to_bytes,
)
from cytomorph.report.knee import OverviewRow, failures_on, overview_page
from cytomorph.workspace.folder.knee_records import TrackedKnees, find_visits
from cytomorph.workspace.folder.knee_results import keep_aside
from cytomorph.workspace.folder.knee_scans import doubles_among, results_in
from cytomorph.workspace.knees import CHANGE_FILE, MEASUREMENTS_FILE, REPORT_FILE

OVERVIEW_FILE, COHORT_FILE = "overview.html", "cohort.csv"


def write_overview(out: Path, failures: Mapping[str, str]) -> Path:
    """List every result in `out`, and the scans that failed, by name."""
    path, results = out / OVERVIEW_FILE, results_in(out)
    if path.exists() and failures_on(read_file(path, MAX_MODEL_BYTES)) is None:
        keep_aside(path)
    doubles = doubles_among(results)
    entries = [
        OverviewRow(
            source.name if folder == out else folder.name,
            (folder / REPORT_FILE).relative_to(out).as_posix(),
            read_row(folder / MEASUREMENTS_FILE),
        )
        for folder, source in results.items()
        if folder not in doubles
    ]
    write_file(path, overview_page([entry for entry in entries if entry.name not in failures], failures))
    return path


def write_changes(out: Path, tracked: TrackedKnees) -> None:
    """Gather the later visits' changes into one table, and a cohort's means into another. Edited tables are kept."""
    rows: list[dict[str, str]] = []
    for subject, folders in tracked.subjects.items():
        first, *later = folders
        for visit in later or [""]:
            row = {} if subject in tracked.problems else read_row(out / folders[visit] / CHANGE_FILE)
            why = tracked.problems.get(subject, "It could not be measured, or was segmented again by itself.")
            rows.append(gathered_row(row or missing_change((first, visit), why), subject))
    tables = {CHANGE_FILE: joined_table(rows)}
    if "" not in tracked.subjects and (summary := cohort_summary(rows)):
        tables[COHORT_FILE] = table_to_bytes(summary)
    earlier = TrackedKnees.of_folder(out).checksums
    for name in {*tables, *earlier} & {CHANGE_FILE, COHORT_FILE}:
        if (path := out / name).exists() and zlib.crc32(read_file(path, MAX_MODEL_BYTES)) != earlier.get(name):
            keep_aside(path)
        if name in tables:
            write_file(path, tables[name])
        else:
            path.unlink(missing_ok=True)
    tracked.model_copy(update={"checksums": {name: zlib.crc32(table) for name, table in tables.items()}}).write(out)


def refresh_overview(result: Path) -> None:
    """Bring the page and the tables of a result's batch up to date, if it has them."""
    result = result.resolve()
    if visits := find_visits(result):
        write_changes(visits[0], TrackedKnees.of_folder(visits[0]))
    for out in (result, result.parent):
        path = out / OVERVIEW_FILE
        if path.is_file() and (failures := failures_on(read_file(path, MAX_MODEL_BYTES))) is not None:
            write_overview(out, {name: cause for name, cause in failures.items() if name != result.name})
