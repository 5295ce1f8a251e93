"""Compare one or more methods' label maps with the true ones."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.dataset import ImageRef
from cytomorph.errors import FileError, VolumeError
from cytomorph.files.knee_tables import KneeRow, table_to_bytes
from cytomorph.files.names import counted, some_of
from cytomorph.files.volumes import Scan
from cytomorph.jobs.batch import Failure
from cytomorph.jobs.knee.batch import for_each_map
from cytomorph.jobs.knee.settings import KneeEvaluateSettings
from cytomorph.knee.labels import CARTILAGE_OF, FEMUR, NAMES, PATELLA, TIBIA, clean
from cytomorph.knee.measuring import AnatomyError, measure_knee
from cytomorph.knee.measuring.regions import FEMORAL_PLATES, PATELLAR_PLATE, TIBIAL_PLATES
from cytomorph.knee.scoring import score_labels
from cytomorph.report.knee_scores import Figures, comparison_table
from cytomorph.surfaces.volume import Volume, on_grid, to_canonical
from cytomorph.workspace.knees import KneeWorkspace, LabelMapSource

_PLATES = {
    CARTILAGE_OF[FEMUR]: FEMORAL_PLATES,
    CARTILAGE_OF[TIBIA]: TIBIAL_PLATES,
    CARTILAGE_OF[PATELLA]: [PATELLAR_PLATE],
}


@dataclass(frozen=True)
class Evaluation:
    """Each method's errors on each knee.

    `figures[knee][method]` is by (structure, measure), for the knees that every method has a result for.
    """

    figures: dict[str, dict[str, Figures]]
    summary: str
    failures: list[Failure]


def evaluate(
    workspace: KneeWorkspace[LabelMapSource], methods: Mapping[str, LabelMapSource], settings: KneeEvaluateSettings
) -> Evaluation:
    """Score each method's label maps against the workspace's true ones of the same names."""
    progress, truths = workspace.progress, workspace.knees.list()
    if settings.out:
        workspace.artefacts.check_writable(str(settings.out))
    results = {method: {image.name: image for image in maps.list()} for method, maps in methods.items()}
    wanted = [image for image in truths if any(image.name in own for own in results.values())]
    if unused := [image.name for image in truths if image not in wanted]:
        progress.note(f"{counted(len(unused), 'true label map')} had no result: {some_of(unused)}.")

    def score_knee(image: ImageRef) -> dict[str, Figures]:
        name = image.name
        if lacking := [method for method, own in results.items() if name not in own]:
            raise FileError(f"{lacking[0]}: has no result for {name}, so that knee is left out for every method.")
        found = workspace.knees.read_labels(image)
        for message in (*found.notes, *found.warnings):
            progress.note(f"{name}: {message}")
        if absent := [NAMES[value] for value in range(FEMUR, PATELLA) if value not in found.volume.values]:
            progress.note(f"{name}: not scored, as the true map has none: {', '.join(absent)}.")
        truth = replace(found, volume=to_canonical(clean(found.volume)))
        thickness = _plate_thickness(truth.volume, lacking=np.nan)
        return {
            method: _figures(*_on_one_grid(maps, results[method][name], truth, image), thickness)
            for method, maps in methods.items()
        }

    scored, failures = for_each_map(wanted, score_knee, "Comparing", progress, settings.jobs)
    figures = {image.name: own for image, own in scored.items()}
    if not figures:
        raise FileError("No knee could be compared; the causes are above.")
    figures = _with_same_keys(figures)
    if settings.out:
        workspace.artefacts.write(str(settings.out), table_to_bytes(_rows(figures)))
    table = comparison_table({method: [knee[method] for knee in figures.values()] for method in methods})
    legend = f"Mean \u00b1 standard deviation over {len(figures)} of {counted(len(truths), 'labelled knee')}."
    legend += " A positive signed error means too large."
    if len(methods) > 1:
        legend += " p: paired t-test against the first method."
    return Evaluation(figures, f"{table}\n\n{legend}", failures)


def _with_same_keys(figures: dict[str, dict[str, Figures]]) -> dict[str, dict[str, Figures]]:
    """Only some of the true maps may have a patella."""
    keys = max((list(found) for knee in figures.values() for found in knee.values()), key=len)
    return {
        name: {method: {key: found.get(key, np.nan) for key in keys} for method, found in knee.items()}
        for name, knee in figures.items()
    }


def _on_one_grid(maps: LabelMapSource, result: ImageRef, truth: Scan, true_map: ImageRef) -> tuple[Volume, Volume]:
    """Give the predicted and the true map. Slicer may crop a segmentation, which names its values, to its content."""
    found = maps.read_labels(result)
    predicted = to_canonical(clean(found.volume))
    if (found.label_names or predicted.values.shape == truth.volume.values.shape) and (
        placed := on_grid(predicted, truth.volume)
    ):
        return placed, truth.volume
    if truth.label_names and (placed := on_grid(truth.volume, predicted)):
        return predicted, placed
    raise VolumeError(
        f"{result.key}: does not lie on the grid of {true_map.key}: their size, position or direction differ."
    )


def _plate_thickness(labels: Volume, lacking: float) -> dict[int, FloatArray]:
    """Measure each plate. A plate that was not found at all counts as `lacking`."""
    try:
        regions = measure_knee(labels).regions
    except AnatomyError:
        return {cartilage: np.full(len(plates), np.nan) for cartilage, plates in _PLATES.items()}
    return {
        cartilage: np.array([regions[plate].thickness if regions[plate].volume > 0 else lacking for plate in plates])
        for cartilage, plates in _PLATES.items()
    }


def _figures(predicted: Volume, truth: Volume, true_thickness: dict[int, FloatArray]) -> Figures:
    thickness = _plate_thickness(predicted, lacking=0)
    figures: dict[tuple[str, str], float] = {}
    for value, score in score_labels(predicted, truth).items():
        measures = {"signed error (mm)": score.signed, "unsigned error (mm)": score.unsigned, "Dice": score.dice}
        if value in _PLATES:
            errors = np.abs(thickness[value] - true_thickness[value])[~np.isnan(true_thickness[value])]
            measures["thickness error (mm)"] = float(errors.mean()) if len(errors) else np.nan
        figures |= {(NAMES[value], measure): figure for measure, figure in measures.items()}
    return figures


def _rows(figures: dict[str, dict[str, Figures]]) -> list[KneeRow]:
    return [
        {"knee": knee, "method": method}
        | {"_".join(re.findall(r"\w+", " ".join(key).lower())): figure for key, figure in found.items()}
        for knee, methods in figures.items()
        for method, found in methods.items()
    ]
