"""One page for a batch of results, worst first."""

from collections.abc import Mapping
from pathlib import Path

from cytomorph.files.disk import read_file, write_file
from cytomorph.files.knee_tables import read_row
from cytomorph.files.limits import MAX_MODEL_BYTES
from cytomorph.report.knee_overview import Entry, failures_on, overview_page
from cytomorph.workspace.folder.knee_names import doubles_among, results_in
from cytomorph.workspace.folder.knee_results import keep_aside
from cytomorph.workspace.knees import MEASUREMENTS_FILE, REPORT_FILE

OVERVIEW_FILE = "overview.html"


def write_overview(out: Path, failures: Mapping[str, str]) -> Path:
    """List every result in `out`, and the scans that failed, by name."""
    path, results = out / OVERVIEW_FILE, results_in(out)
    if path.exists() and failures_on(read_file(path, MAX_MODEL_BYTES)) is None:
        keep_aside(path)
    doubles = doubles_among(results)
    entries = [
        Entry(
            source.name if folder == out else folder.name,
            (folder / REPORT_FILE).relative_to(out).as_posix(),
            read_row(folder / MEASUREMENTS_FILE),
        )
        for folder, source in results.items()
        if folder not in doubles
    ]
    write_file(path, overview_page([entry for entry in entries if entry.name not in failures], failures))
    return path


def refresh_overview(result: Path) -> None:
    """Bring the page of a result's batch up to date, if there is one."""
    result = result.resolve()
    for out in (result, result.parent):
        path = out / OVERVIEW_FILE
        if path.is_file() and (failures := failures_on(read_file(path, MAX_MODEL_BYTES))) is not None:
            write_overview(out, {name: cause for name, cause in failures.items() if name != result.name})
