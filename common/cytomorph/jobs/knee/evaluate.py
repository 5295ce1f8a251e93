"""Compare one or more methods' label maps with the true ones."""

import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.files.disk import check_writable, write_file
from cytomorph.files.errors import FileError, VolumeError
from cytomorph.files.knee_tables import Row, table_to_bytes
from cytomorph.files.names import counted, some_of
from cytomorph.files.volumes import read_labels
from cytomorph.jobs.knee.label_maps import find_label_maps, for_each_map, read_knee_labels
from cytomorph.jobs.knee.tool_settings import EvaluateSettings
from cytomorph.knee.labels import FEMORAL_CARTILAGE, NAMES, TIBIAL_CARTILAGE, clean
from cytomorph.knee.measuring import AnatomyError, measure_knee
from cytomorph.knee.measuring.regions import FEMORAL_PLATES, TIBIAL_PLATES
from cytomorph.knee.scoring import score_labels
from cytomorph.report.knee_scores import Figures, comparison_table
from cytomorph.surfaces.volume import Volume, to_canonical
from cytomorph.workspace.folder.knee_scans import named_as_labels
from cytomorph.workspace.protocols import Progress

_PLATES = {FEMORAL_CARTILAGE: tuple(FEMORAL_PLATES), TIBIAL_CARTILAGE: tuple(TIBIAL_PLATES)}


@dataclass(frozen=True)
class Evaluation:
    """`figures[knee][method]` is by (structure, measure), for the knees that every method has a result for."""

    figures: dict[str, dict[str, Figures]]
    summary: str
    failures: list[str]


def evaluate(settings: EvaluateSettings, progress: Progress, *, overwrite: bool = False) -> Evaluation:
    if settings.out:
        check_writable(settings.out, overwrite=overwrite)
    truths = find_label_maps([settings.labels])
    methods = {str(folder): _paired(folder, truths, progress) for folder in settings.predicted}
    wanted = {name: path for name, path in truths.items() if any(name in results for results in methods.values())}
    if unused := [name for name in truths if name not in wanted]:
        progress.note(f"{counted(len(unused), 'true label map')} had no result: {some_of(unused)}.")

    def score_knee(name: str) -> dict[str, Figures]:
        if lacking := [method for method, results in methods.items() if name not in results]:
            raise FileError(f"{lacking[0]}: has no result for {name}, so that knee is left out for every method.")
        truth = to_canonical(clean(read_knee_labels(truths[name], settings.label_values).volume))
        thickness = _plate_thickness(truth)
        return {
            method: _figures(_read_on_grid(results[name], truth, truths[name]), truth, thickness)
            for method, results in methods.items()
        }

    figures, failures = for_each_map(wanted, score_knee, "Comparing", progress, settings.jobs)
    if not figures:
        raise FileError("No knee could be compared; the causes are above.")
    if settings.out:
        write_file(settings.out, table_to_bytes(_rows(figures)))
    table = comparison_table({method: [knee[method] for knee in figures.values()] for method in methods})
    legend = f"Mean \u00b1 standard deviation over {len(figures)} of {counted(len(truths), 'labelled knee')}."
    legend += " A positive signed error means too large."
    if len(methods) > 1:
        legend += " p: paired t-test against the first method."
    return Evaluation(figures, f"{table}\n\n{legend}", failures)


def _paired(folder: Path, truths: dict[str, Path], progress: Progress) -> dict[str, Path]:
    results = find_label_maps([folder])
    if len(results) == len(truths) == 1:
        return dict(zip(truths, results.values(), strict=True))
    results = named_as_labels(results, truths)
    unknown = [name for name in results if name not in truths]
    if len(unknown) == len(results):
        raise FileError(
            f"{folder}: no result ({some_of(unknown, 3)}) is named like a true map ({some_of([*truths], 3)})."
        )
    if unknown:
        progress.note(f"{folder}: {counted(len(unknown), 'result')} had no true label map: {some_of(unknown)}.")
    return results


def _read_on_grid(path: Path, truth: Volume, truth_path: Path) -> Volume:
    predicted = to_canonical(read_labels(path))
    corners = np.array(list(product(*((0, extent - 1) for extent in truth.values.shape))))
    drift = np.abs(truth.to_indices(predicted.to_points(corners)) - corners).max()
    if predicted.values.shape != truth.values.shape or drift > 0.25:
        raise VolumeError(
            f"{path}: does not lie on the grid of {truth_path}: their size, position or direction differ."
        )
    return clean(predicted)


def _plate_thickness(labels: Volume) -> dict[int, FloatArray]:
    try:
        regions = measure_knee(labels).regions
    except AnatomyError:
        return {cartilage: np.full(2, np.nan) for cartilage in _PLATES}
    # A plate that was not found at all has no cartilage.
    return {
        cartilage: np.nan_to_num([regions[plate].thickness for plate in plates])
        for cartilage, plates in _PLATES.items()
    }


def _figures(predicted: Volume, truth: Volume, true_thickness: dict[int, FloatArray]) -> Figures:
    thickness = _plate_thickness(predicted)
    figures: dict[tuple[str, str], float] = {}
    for value, score in score_labels(predicted, truth).items():
        measures = {"signed error (mm)": score.signed, "unsigned error (mm)": score.unsigned, "Dice": score.dice}
        if value in _PLATES:
            measures["thickness error (mm)"] = float(np.abs(thickness[value] - true_thickness[value]).mean())
        figures |= {(NAMES[value], measure): figure for measure, figure in measures.items()}
    return figures


def _rows(figures: dict[str, dict[str, Figures]]) -> list[Row]:
    return [
        {"knee": knee, "method": method}
        | {"_".join(re.findall(r"\w+", " ".join(key).lower())): figure for key, figure in found.items()}
        for knee, methods in figures.items()
        for method, found in methods.items()
    ]
