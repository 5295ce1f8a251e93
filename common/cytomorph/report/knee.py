"""One knee's report: slices with outlines, thickness maps and measurements."""

import math
from collections.abc import Sequence
from dataclasses import astuple

import numpy as np

from cytomorph.knee.labels import CARTILAGE_OF, FEMUR, NAMES, bones_in
from cytomorph.knee.measuring import SUB_REGIONS, MeasuredKnee
from cytomorph.report.knee_maps import thickness_figure
from cytomorph.report.knee_slices import COLOURS, draw_slices
from cytomorph.report.page import figure_uri, picture_uri, render_page
from cytomorph.surfaces.volume import Volume, to_canonical

_PLATES = {
    "MT": "medial tibia",
    "LT": "lateral tibia",
    "cMF": "central medial femur",
    "cLF": "central lateral femur",
    "TrF": "trochlea",
    "pMF": "posterior medial femur",
    "pLF": "posterior lateral femur",
    "P": "patella",
}
_PARTS = {"c": "central", "e": "external", "i": "internal", "a": "anterior", "p": "posterior"}
_DECIMALS = (0, 0, 0, 1, 2, 2)


def knee_report(
    name: str,
    side: str,
    labels: Volume,
    knee: MeasuredKnee | None,
    scan: Volume | None,
    warnings: Sequence[str],
    notes: Sequence[str] = (),
) -> bytes:
    """Leave out the slices if there is no scan, and the measurements if the knee could not be measured."""
    return render_page(
        "knee.html",
        title=f"Knee: {name}",
        side=side,
        warnings=warnings,
        notes=notes,
        grid=" \u00d7 ".join(map(str, labels.values.shape)),
        voxel=" \u00d7 ".join(f"{size:.3g}" for size in labels.spacing),
        legend={
            NAMES[value]: "#{:02x}{:02x}{:02x}".format(*COLOURS[value])
            for bone in bones_in(labels.values)
            for value in (bone, CARTILAGE_OF[bone])
        },
        planes={} if scan is None else _planes(scan, labels, knee),
        maps=knee and figure_uri(thickness_figure(knee)),
        rows=knee and region_rows(knee),
        knee=knee,
    )


def _planes(scan: Volume, labels: Volume, knee: MeasuredKnee | None) -> dict[str, list[tuple[str, str]]]:
    """Give each plane's pictures and captions. The anatomy, not the header, says which plane is which."""
    turn = np.eye(4) if knee is None else knee.bones[FEMUR].frame.upright()
    shown, outlined = (to_canonical(Volume(volume.values, turn @ volume.affine)) for volume in (scan, labels))
    to_own = np.rint(np.linalg.inv(turn @ scan.affine) @ shown.affine).astype(int)

    def caption(axis: int, index: int) -> str:
        own = int(np.abs(to_own[:3, axis]).argmax())
        number = to_own[own, axis] * index + to_own[own, 3] + 1
        return f"{('Slice', 'Row', 'Column')[own]} {number} of {scan.values.shape[own]}"

    return {
        plane: [(picture_uri(cut.picture), caption(cut.axis, cut.index)) for cut in cuts]
        for plane, cuts in draw_slices(shown, outlined).items()
    }


def region_rows(knee: MeasuredKnee) -> list[tuple[str, str, bool, list[str]]]:
    """Give each of `region_names` with its cells."""
    return [
        (region, meaning, is_plate, list(map(cell, astuple(knee.regions[region]), _DECIMALS)))
        for region, meaning, is_plate in region_names()
    ]


def region_names() -> list[tuple[str, str, bool]]:
    """Give each region's name, its name in words, and whether it is a plate. A plate's parts follow it."""
    return [
        (region, _PLATES[plate] if region == plate else _PARTS[region[0]], region == plate)
        for plate, parts in SUB_REGIONS.items()
        for region in (plate, *parts)
    ]


def cell(value: float, decimals: int, sign: str = "") -> str:
    """Write a number for a table, or a dash for NaN."""
    return "\u2013" if math.isnan(value) else f"{value:{sign}z,.{decimals}f}"
