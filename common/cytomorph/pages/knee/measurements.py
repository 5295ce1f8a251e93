"""A measured knee as the page shows it: the report's thickness maps and table, with the reasons for empty cells."""

import math
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Self

import numpy as np
from PIL import Image

from cytomorph.arrays import Array, FloatArray
from cytomorph.knee.labels import NAMES
from cytomorph.knee.measuring import MeasuredKnee
from cytomorph.knee.measuring.assessment import Assessment, split_warnings
from cytomorph.report.knee import region_rows
from cytomorph.report.knee_maps import DOUBTFUL_COLOUR, THICKNESS_SCALE, ThicknessMap, outlines, thickness_maps
from cytomorph.surfaces.volume import Volume

# Every so many pixels of a map, the page learns the thickness and the place in the scan.
_SAMPLING = 3
_STRIPE_PERIOD = 4
_BARE_BONE = (57, 66, 77)
_COLUMNS = {"thickness": 2, "volume": 0, "denuded_percent": 1}


@dataclass(frozen=True)
class MapPicture:
    """A thickness map. Each of its `samples` has a column, a row, a thickness and a point in LPS."""

    title: str
    png: bytes
    samples: FloatArray
    regions: list[dict[str, Any]]

    @classmethod
    def of(cls, flat: ThicknessMap) -> Self:
        """Paint a map, with stripes where the scan does not show the cartilage clearly."""
        is_bone = np.isfinite(flat.points[..., 0])
        colours = THICKNESS_SCALE.paint(flat.thickness)
        colours[np.isnan(flat.thickness)] = _BARE_BONE
        colours[flat.is_doubtful] = DOUBTFUL_COLOUR
        stripes = np.indices(is_bone.shape).sum(axis=0) % _STRIPE_PERIOD == 0
        colours[flat.is_unseen & stripes | ~is_bone] = 0
        Image.fromarray(np.dstack([colours, np.uint8(255) * is_bone])).save(png := BytesIO(), "png")
        rows, columns = _SAMPLING * np.argwhere(is_bone[::_SAMPLING, ::_SAMPLING]).T
        samples: Array = np.column_stack([columns, rows, flat.thickness[rows, columns], flat.points[rows, columns]])
        regions = [
            {
                "name": name,
                "borders": [line.round(1).tolist() for line in outlines(shares)],
            }
            for name, (shares, _) in flat.regions.items()
        ]
        return cls(flat.title, png.getvalue(), samples, regions)

    def describe(self, grid: Volume) -> dict[str, Any]:
        """Give the samples' places as the voxel indices of a grid."""
        return {
            "title": self.title,
            "regions": self.regions,
            "pixels": self.samples[:, :2].astype(int).tolist(),
            "thicknesses": [None if math.isnan(value) else value for value in self.samples[:, 2].round(1).tolist()],
            "voxels": np.rint(grid.to_indices(self.samples[:, 3:])).astype(int).tolist(),
        }


@dataclass(frozen=True)
class Measurements:
    """A knee's thickness maps and table, as the page shows them.

    There are no maps and no rows if the knee could not be measured. The warnings then say why.
    """

    warnings: tuple[str, ...]
    maps: list[MapPicture]
    rows: list[dict[str, Any]]

    @classmethod
    def of(cls, assessed: Assessment) -> Self:
        """Make the maps and the table of a knee."""
        # The list of strokes says how far the surface stays from each.
        warnings = tuple(warning for warning in assessed.warnings if " mm from stroke " not in warning)
        if (knee := assessed.knee) is None:
            return cls(warnings, [], [])
        rows = _rows(knee, split_warnings(" ".join(assessed.warnings))[1])
        return cls(warnings, [MapPicture.of(flat) for flat in thickness_maps(knee)], rows)

    def describe(self, grid: Volume) -> dict[str, Any]:
        """Give the JSON for the page, with places as the voxel indices of a grid."""
        return {
            "warnings": self.warnings,
            "rows": self.rows,
            "maps": [picture.describe(grid) for picture in self.maps],
            "thickest": THICKNESS_SCALE.high,
            "scale": THICKNESS_SCALE.paint(np.linspace(0, THICKNESS_SCALE.high, 9)).tolist(),
        }


def _rows(knee: MeasuredKnee, doubts: dict[str, str]) -> list[dict[str, Any]]:
    rows, plate = [], ""
    for region, words, is_plate, _ in region_rows(knee):
        plate = region if is_plate else plate
        cells = [_cell(getattr(knee.regions[region], column), decimals) for column, decimals in _COLUMNS.items()]
        rows.append(
            {"name": region, "words": words, "is_part": not is_plate, "cells": cells, "doubt": doubts.get(plate)}
        )
    for value, volume in knee.volumes.items():
        only_volume, name = [None, _cell(volume, 0), None], NAMES[value]
        rows.append({"name": "", "words": name, "is_part": False, "cells": only_volume, "doubt": doubts.get(name)})
    return rows


def _cell(value: float, decimals: int) -> str:
    return "" if math.isnan(value) else f"{value:,.{decimals}f}"
