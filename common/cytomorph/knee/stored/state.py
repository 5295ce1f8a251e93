"""A segmentation as arrays: its columns, integer costs and nudges. Solving them again gives the same surfaces."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.errors import CytomorphError, ModelError
from cytomorph.knee.evidence import UNCLEAR, Gaps
from cytomorph.knee.graphs import GraphSize, KneeGraph
from cytomorph.knee.labels import CARTILAGE_OF, FEMUR, LONG_BONES, NAMES, PATELLA
from cytomorph.knee.nudges import Nudge
from cytomorph.knee.segmentation import Findings, Segmentation
from cytomorph.knee.stored.checking import Stored, checked_meta, prefixed, require
from cytomorph.surfaces.columns import Columns
from cytomorph.surfaces.contact import Contact
from cytomorph.surfaces.volume import Volume

# Version 2 added the gaps, the nodes that hand edits hold, and how the knee lies. Version 3 added the patella
# and the uncertainty of each column.
VERSION = 3
_CONTACTS = ("contact", "patella/contact")
_MOST_NODES, _MOST_NODES_A_BONE, _LARGEST_COST = 500, 10_000_000, 1 << 20

_Length = Annotated[int, Field(ge=1)]


class _StateMeta(BaseModel):
    version: int
    size: GraphSize
    findings: Findings
    grid: tuple[_Length, _Length, _Length]
    strokes: list[tuple[str, int]]
    has_patella: bool = False


@dataclass(frozen=True)
class StateFacts:
    """What a state tells without being solved. The femur's faces are those of the model that made it."""

    findings: Findings
    size: GraphSize
    gaps: Gaps | None
    affine: FloatArray
    faces: IntArray


def state_to_arrays(knee: Segmentation) -> tuple[dict[str, Any], dict[str, Array]]:
    graph, has_data = knee.graph, knee.has_data
    arrays = {"affine": has_data.affine, "has data": np.packbits(has_data.values)}
    for name, contact in zip(_CONTACTS, graph.contacts, strict=False):
        arrays |= prefixed(name, vars(contact))
    arrays |= {f"uncertainty/{bone}": values for bone, values in zip(graph.bones, knee.uncertainty, strict=False)}
    arrays |= {f"costs/{surface}": costs for surface, costs in zip(NAMES, knee.costs, strict=False)}
    arrays |= {f"nudges/{index}": nudge.points for index, nudge in enumerate(knee.nudges)}
    arrays |= {f"painted/{surface}": nodes for surface, nodes in zip(NAMES, knee.painted, strict=False)}
    if knee.findings.tracking:
        arrays |= {f"heights/{surface}": nodes for surface, nodes in zip(NAMES, knee.heights, strict=False)}
    arrays |= prefixed("gaps", vars(knee.unseen)) if knee.gaps else {}
    for bone, faces, columns, rim in zip(graph.bones, graph.faces, graph.columns, graph.rims, strict=True):
        arrays |= prefixed(NAMES[bone], {"faces": faces, "columns": columns.points, "rim": rim.view(np.uint8)})
    meta = {
        "version": VERSION,
        "size": asdict(graph.size),
        "findings": asdict(knee.findings),
        "grid": has_data.values.shape,
        "strokes": [(nudge.stroke, nudge.surface) for nudge in knee.nudges],
        "has_patella": PATELLA in graph.bones,
    }
    return _StateMeta.model_validate(meta).model_dump(mode="json"), arrays


def state_from_arrays(meta: Mapping[str, Any], arrays: Mapping[str, Array], max_voxels: int) -> Segmentation:
    """Rebuild a segmentation, or raise a ModelError whose message continues a sentence that starts with its name."""
    described, stored = checked_meta(_StateMeta, meta, VERSION), Stored(arrays)
    graph = _graph(described.size, list(CARTILAGE_OF if described.has_patella else LONG_BONES), stored)
    costs = [
        stored.integers(f"costs/{surface}", 0, _LARGEST_COST, *graph.columns[(surface - 1) // 2].points.shape[:2])
        for surface in list(NAMES)[: 2 * len(graph.bones)]
    ]
    uncertainty = [
        stored.floats(f"uncertainty/{bone}", len(columns.points))
        for bone, columns in zip(graph.bones, graph.columns, strict=True)
        if stored.under("uncertainty").arrays
    ]
    # The unclear ones are there for `StateFacts`. A solved knee has them from its uncertainty and its corrections.
    gaps = _gaps(stored)
    gaps = gaps and gaps.only(gaps.causes != UNCLEAR)
    n_voxels, affine = math.prod(described.grid), stored.floats("affine", 4, 4).astype(float)
    require(n_voxels <= max_voxels and abs(np.linalg.det(affine)) > 1e-6, "grid")
    bits = stored.integers("has data", 0, 256, -(-n_voxels // 8)).astype(np.uint8)
    has_data = Volume(np.unpackbits(bits, count=n_voxels).view(bool).reshape(described.grid), affine)
    points = [stored.floats(f"nudges/{index}", None, 3) for index in range(len(described.strokes))]
    painted, heights = (
        [
            stored.integers(f"{name}/{surface}", lowest, described.size.n_nodes, len(own))
            for surface, own in zip(NAMES, costs, strict=False)
            if stored.under(name).arrays
        ]
        for name, lowest in (("painted", -1), ("heights", 0))
    )
    try:
        knee = Segmentation(graph, costs, has_data, described.findings, gaps, uncertainty)
        knee.painted = painted
        knee.set_nudges(Nudge(*stroke, line) for stroke, line in zip(described.strokes, points, strict=True))
        knee.settle(heights)
    except CytomorphError as error:
        raise ModelError(f"is damaged. {error}") from error
    return knee


def facts_from_arrays(meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> StateFacts:
    described, stored = checked_meta(_StateMeta, meta, VERSION), Stored(arrays)
    faces = stored.integers(f"{NAMES[FEMUR]}/faces", 0, _MOST_NODES_A_BONE, None, 3)
    return StateFacts(described.findings, described.size, _gaps(stored), stored.floats("affine", 4, 4), faces)


def _gaps(stored: Stored) -> Gaps | None:
    if not (stored := stored.under("gaps")).arrays:
        return None
    points = stored.floats("points", None, 3)
    bones, causes = (
        stored.integers("bones", FEMUR, PATELLA + 1, len(points)),
        stored.integers("causes", 0, UNCLEAR + 1, len(points)),
    )
    return Gaps(points.astype(float), stored.floats("areas", len(points)).astype(float), bones, causes)


def _graph(size: GraphSize, bones: list[int], stored: Stored) -> KneeGraph:
    limits = (size.max_thickness, size.max_gap, size.smoothness)
    require(
        3 <= size.n_nodes <= _MOST_NODES and 0 < size.spacing < 10 and 0 <= min(limits) <= max(limits) < 1000, "size"
    )
    faces, columns, rims = [], [], []
    for bone in bones:
        points = stored.floats(f"{NAMES[bone]}/columns", None, size.n_nodes, 3).astype(np.float32)
        faces.append(stored.integers(f"{NAMES[bone]}/faces", 0, len(points), None, 3))
        require(0 < len(points) * size.n_nodes <= _MOST_NODES_A_BONE and 0 < len(faces[-1]) <= 3 * len(points), "mesh")
        rims.append(stored.integers(f"{NAMES[bone]}/rim", 0, 2, len(points)).astype(bool))
        columns.append(Columns(points, size.base, size.spacing))
    contacts = []
    for name, other in zip(_CONTACTS, columns[1:], strict=False):
        first = stored.integers(f"{name}/first", 0, len(columns[0].points), None)
        second = stored.integers(f"{name}/second", 0, len(other.points), len(first))
        contacts.append(
            Contact(first, second, stored.integers(f"{name}/span", -_MOST_NODES, 3 * _MOST_NODES, len(first)))
        )
    return KneeGraph(size, tuple(faces), tuple(columns), tuple(contacts), tuple(rims))
