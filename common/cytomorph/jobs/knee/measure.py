"""Measure label maps."""

from cytomorph.dataset import ImageRef
from cytomorph.files.knee_tables import KneeRow, measurement_row, table_to_bytes
from cytomorph.jobs.batch import Failure
from cytomorph.jobs.knee.batch import for_each_map
from cytomorph.jobs.knee.results import measured_files
from cytomorph.jobs.knee.settings import MeasureSettings
from cytomorph.knee.measuring.assessment import assess
from cytomorph.workspace.knees import (
    REPORT_FILE,
    KneeWorkspace,
    LabelMapSource,
)


def measure(workspace: KneeWorkspace[LabelMapSource], settings: MeasureSettings) -> tuple[list[KneeRow], list[Failure]]:
    """Write the table. Give its rows, and the maps that could not be measured."""
    maps, artefacts, progress = workspace.knees, workspace.artefacts, workspace.progress
    artefacts.check_writable(str(settings.out))
    if settings.details:
        for image in maps.list():
            artefacts.check_writable(str(settings.details / image.name / REPORT_FILE))

    def measure_one(image: ImageRef) -> KneeRow:
        found, share = maps.read_known(image), settings.central_femur / 100
        [assessed] = assess([found.knee], central_share=share, keep_doubtful=settings.keep_doubtful)
        assert assessed.knee
        for message in (*found.notes, *assessed.warnings):
            progress.note(f"{image.name}: {message}")
        if settings.details:
            for file, content in measured_files(found, assessed).items():
                artefacts.write(str(settings.details / image.name / file), content)
        return measurement_row(image.name, found.side(assessed), assessed.knee, assessed.warnings)

    rows, failures = for_each_map(maps.list(), measure_one, "Measuring", progress, settings.jobs)
    if rows:
        artefacts.write(str(settings.out), table_to_bytes(list(rows.values())))
    return list(rows.values()), failures
