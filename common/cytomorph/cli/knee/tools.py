"""The knee commands that work on files alone."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from cytomorph.cli.options import Flat, Overwrite, Quiet
from cytomorph.cli.running import UsageError, finish
from cytomorph.files.names import counted
from cytomorph.jobs.knee.tool_settings import EvaluateSettings, MeasureSettings, SimulateSettings
from cytomorph.workspace.terminal import TerminalProgress

LabelMaps = Annotated[Path, Parameter(help="Label maps, folders of them, or folders of results.")]
Series = Annotated[int | None, Parameter(help="The number of the DICOM series to take. By default the obvious one.")]
Echo = Annotated[
    int | None,
    Parameter(help="The number of the echo to take. By default the first.", validator=validators.Number(gte=1)),
]


def evaluate(
    *,
    settings: Flat[EvaluateSettings],
    overwrite: Overwrite = False,
    quiet: Annotated[bool, Parameter(help="Show no progress bar.")] = False,
) -> int:
    """Compare results with true label maps: surface error, Dice and thickness error."""
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.jobs.knee.evaluate import evaluate

        result = evaluate(settings, progress, overwrite=overwrite)
    return finish(result.summary, result.failures)


def measure(
    *labels: LabelMaps, settings: Flat[MeasureSettings], overwrite: Overwrite = False, quiet: Quiet = False
) -> int:
    """Measure cartilage volume, thickness and denuded area in eight plates and 16 sub-regions."""
    _require_some(labels)
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.jobs.knee.measure import measure

        rows, failures = measure(labels, settings, progress, overwrite=overwrite)
    return finish(f"Measured {counted(len(rows), 'knee')} into {settings.out}.", failures, quiet=quiet or not rows)


def simulate(
    *labels: LabelMaps, settings: Flat[SimulateSettings], overwrite: Overwrite = False, quiet: Quiet = False
) -> int:
    """Paint an MR-like scan from each label map, with matching labels."""
    _require_some(labels)
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.jobs.knee.simulate import simulate

        rows, failures = simulate(labels, settings, progress, overwrite=overwrite)
    return finish(f"Simulated {counted(len(rows), 'scan')} in {settings.out}.", failures, quiet=quiet or not rows)


def convert(
    scan: Annotated[Path, Parameter(help="A DICOM folder, or a NIfTI, MetaImage, NRRD or OME-TIFF file.")],
    /,
    *,
    out: Annotated[Path, Parameter(help="The file to write: NAME.ome.tif for Cytomine, or .nii.gz, .mha or .nrrd.")],
    series: Series = None,
    echo: Echo = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> int:
    """Save a scan as a 16-bit OME-TIFF stack of sagittal planes, ready to upload to Cytomine."""
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.files.volumes import Choice
        from cytomorph.jobs.knee.convert import convert

        convert(scan, out, Choice(series, echo), progress, overwrite=overwrite)
    return finish(f"Wrote {out}.", quiet=quiet)


def _require_some(labels: tuple[Path, ...]) -> None:
    if not labels:
        raise UsageError("Give at least one label map, or a folder of them.")
