"""The knee reports: one knee's slices, maps and measurements, its change between visits, and a batch worst first."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import starmap

import cv2
import numpy as np

from cytomorph.arrays import Array, ByteArray
from cytomorph.files.knee_tables import KneeRow, empty_parts
from cytomorph.files.names import natural_key
from cytomorph.knee.labels import (
    CARTILAGE_OF,
    FEMORAL_CARTILAGE,
    FEMUR,
    NAMES,
    PATELLA,
    PATELLAR_CARTILAGE,
    TIBIA,
    TIBIAL_CARTILAGE,
    bones_in,
    bounding_box,
)
from cytomorph.knee.measuring import SUB_REGIONS, MeasuredKnee
from cytomorph.report.knee_maps import change_figure, thickness_figure
from cytomorph.report.page import picture_uri, render_page
from cytomorph.surfaces.volume import Volume, to_canonical

_PLATE_NAMES = {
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

_CHANGE_DECIMALS = {"ThCtAB_mm": 2, "dAB_percent": 1, "VC_mm3": 0}

# Bones come last: where two outlines coincide, it is the bone's surface.
COLOURS = {
    FEMORAL_CARTILAGE: (255, 176, 0),
    TIBIAL_CARTILAGE: (255, 92, 205),
    PATELLAR_CARTILAGE: (255, 90, 70),
    FEMUR: (70, 180, 255),
    TIBIA: (60, 220, 150),
    PATELLA: (190, 160, 255),
}

_PIXEL_MM = 0.16
_MARGIN_MM = (12, 32, 26)
# For each plane, the axis that it cuts and where, as shares of the joint's extent.
_PLANES = {
    "Sagittal": (0, (0.12, 0.24, 0.42, 0.58, 0.76, 0.88)),
    "Coronal": (2, (0.42, 0.57, 0.72)),
    "Axial": (1, (0.15, 0.4, 0.65)),
}

_FAILURES = re.compile(rb'<div hidden id="cytomorph-failures">(\{.*\})</div>')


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
        maps=knee and thickness_figure(knee),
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
        (region, meaning, is_plate, list(starmap(cell, zip(astuple(knee.regions[region]), _DECIMALS, strict=True))))
        for region, meaning, is_plate in region_names()
    ]


def region_names() -> list[tuple[str, str, bool]]:
    """Give each region's name, its name in words, and whether it is a plate. A plate's parts follow it."""
    return [
        (region, _PLATE_NAMES[plate] if region == plate else _PARTS[region[0]], region == plate)
        for plate, parts in SUB_REGIONS.items()
        for region in (plate, *parts)
    ]


def cell(value: float, decimals: int, sign: str = "") -> str:
    """Write a number for a table, or a dash for NaN."""
    return "\u2013" if math.isnan(value) else f"{value:{sign}z,.{decimals}f}"


def change_report(rows: tuple[KneeRow, KneeRow, KneeRow], knees: Sequence[MeasuredKnee] | None) -> bytes:
    """Show the rows of the first visit, of the later one and of the change, and with the two `knees` its maps."""
    first, later, change = rows

    def cells(region: str) -> list[str]:
        return [
            cell(float(row[f"{region}_{measure}"]), decimals, "+" if row is change else "")
            for measure, decimals in _CHANGE_DECIMALS.items()
            for row in rows
        ]

    return render_page(
        "knee-change.html",
        title=f"Change from {first['knee']} to {later['knee']}",
        warnings=change["warnings"],
        maps=knees and change_figure(*knees),
        rows=[(region, meaning, is_plate, cells(region)) for region, meaning, is_plate in region_names()],
    )


@dataclass(frozen=True)
class SlicePicture:
    """A slice with its outlines. `index` counts along the axis that the plane cuts."""

    axis: int
    index: int
    picture: ByteArray


def draw_slices(scan: Volume, labels: Volume) -> dict[str, list[SlicePicture]]:
    """Draw the scan's own voxel planes through the joint. Both volumes are in the canonical orientation."""
    is_cartilage = (labels.values == FEMORAL_CARTILAGE) | (labels.values == TIBIAL_CARTILAGE)
    joint = is_cartilage if is_cartilage.any() else np.ones_like(is_cartilage)
    extent, shown = bounding_box(joint), bounding_box(joint, np.rint(_MARGIN_MM / scan.spacing).astype(int))
    values, outlined = scan.values[shown], labels.values[shown]
    window = np.percentile(values[:, ::3, ::3].astype(np.float32), (0.5, 99.7))
    planes: dict[str, list[SlicePicture]] = {}
    for name, (axis, shares) in _PLANES.items():
        planes[name] = []
        for share in shares:
            index = int(extent[axis].start + share * (extent[axis].stop - extent[axis].start))
            cuts = [np.take(block, index - shown[axis].start, axis) for block in (values, outlined)]
            spacing = np.delete(scan.spacing, axis)
            if axis:
                # As radiologists view them: head or front up, and the patient's right on the left.
                cuts, spacing = [cut[::-1].T for cut in cuts], spacing[::-1]
            planes[name].append(SlicePicture(axis, index, _draw(cuts[0], cuts[1], spacing, window)))
    return planes


def _draw(values: Array, labels: Array, spacing: Array, window: Array) -> ByteArray:
    size = np.maximum(np.rint(spacing * values.shape / _PIXEL_MM), 1).astype(int)[::-1].tolist()
    shades = (values.astype(np.float32) - np.float32(window[0])) / np.float32(max(window[1] - window[0], 1e-30))
    picture = np.asarray(
        cv2.cvtColor(cv2.resize(255 * shades.clip(0, 1) ** 0.8, size).astype(np.uint8), cv2.COLOR_GRAY2RGB)
    )
    for value, colour in COLOURS.items():
        if not (is_label := labels == value).any():
            continue
        mask = cv2.resize(255 * is_label.astype(np.uint8), size) > 127
        # The padding keeps an outline from closing along the picture's edge.
        padded = np.pad(mask, 3, mode="edge").view(np.uint8)
        outlines, _ = cv2.findContours(padded, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(-3, -3))
        cv2.polylines(picture, outlines, True, colour, 2, cv2.LINE_AA)
    return picture


@dataclass(frozen=True)
class OverviewRow:
    """A result: the relative path of its report, and its row of measurements, which is empty if it has none."""

    name: str
    report: str
    row: Mapping[str, str]

    def numbers(self, column: str) -> list[float]:
        """Give each plate's, or NaN."""
        cells = (self.row.get(f"{plate}_{column}", "") for plate in SUB_REGIONS)
        return [float(cell) if re.fullmatch(r"\d+\.?\d*", cell) else math.nan for cell in cells]

    @property
    def thicknesses(self) -> list[str]:
        """Each plate's thickness, as text."""
        return ["\u2013" if math.isnan(value) else f"{value:.2f}" for value in self.numbers("ThCtAB_mm")]

    @property
    def denuded(self) -> float | None:
        """The largest share of a plate that is bare, in percent."""
        return max((value for value in self.numbers("dAB_percent") if not math.isnan(value)), default=None)

    @property
    def concern(self) -> tuple[bool, int, bool, float]:
        """A sort key. Much bare bone is either severe disease or a fault, and worth a look either way."""
        return not self.row, len(empty_parts(self.row)), bool(self.row.get("warnings")), self.denuded or 0


def overview_page(entries: Sequence[OverviewRow], failures: Mapping[str, str]) -> bytes:
    """Make the page, with the scans that failed by name."""
    by_name = sorted(entries, key=lambda entry: natural_key(entry.name))
    return render_page(
        "knee-overview.html",
        title="Knees, worst first",
        entries=sorted(by_name, key=lambda entry: entry.concern, reverse=True),
        n_flagged=sum(any(entry.concern[:3]) for entry in entries),
        failures=dict(failures),
        plates=list(SUB_REGIONS),
    )


def failures_on(page: bytes) -> dict[str, str] | None:
    """Read back the scans that failed, which have no folder to say so. None if the page is not an overview."""
    try:
        return json.loads(found[1]) if (found := _FAILURES.search(page)) else None
    except ValueError:
        return None
