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
from cytomorph.storage import Arrays, checked_floats, checked_indices, nested, part, require, validated
from cytomorph.surfaces.columns import Columns
from cytomorph.surfaces.graph import Contact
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
    """Give a segmentation's JSON and its arrays."""
    graph, has_data = knee.graph, knee.has_data
    arrays = {"affine": has_data.affine, "has data": np.packbits(has_data.values)}
    for name, contact in zip(_CONTACTS, graph.contacts, strict=False):
        arrays |= nested(name, vars(contact), "/")
    arrays |= {f"uncertainty/{bone}": values for bone, values in zip(graph.bones, knee.uncertainty, strict=False)}
    arrays |= {f"costs/{surface}": costs for surface, costs in zip(NAMES, knee.costs, strict=False)}
    arrays |= {f"nudges/{index}": nudge.points for index, nudge in enumerate(knee.nudges)}
    arrays |= {f"painted/{surface}": nodes for surface, nodes in zip(NAMES, knee.painted, strict=False)}
    if knee.findings.tracking:
        arrays |= {f"heights/{surface}": nodes for surface, nodes in zip(NAMES, knee.heights, strict=False)}
    arrays |= nested("gaps", vars(knee.unseen), "/") if knee.gaps else {}
    for bone, faces, columns, rim in zip(graph.bones, graph.faces, graph.columns, graph.rims, strict=True):
        arrays |= nested(NAMES[bone], {"faces": faces, "columns": columns.points, "rim": rim.view(np.uint8)}, "/")
    meta = {
        "version": VERSION,
        "size": asdict(graph.size),
        "findings": asdict(knee.findings),
        "grid": has_data.values.shape,
        "strokes": [(nudge.stroke, nudge.surface) for nudge in knee.nudges],
        "has_patella": PATELLA in graph.bones,
    }
    return _StateMeta.model_validate(meta).model_dump(mode="json"), arrays


def state_from_arrays(meta: Mapping[str, Any], arrays: Arrays, max_voxels: int) -> Segmentation:
    """Rebuild a segmentation, or raise a ModelError whose message continues a sentence that starts with its name."""
    described = validated(_StateMeta, meta, VERSION)
    graph = _graph(described.size, list(CARTILAGE_OF if described.has_patella else LONG_BONES), arrays)
    costs = [
        checked_indices(
            arrays, f"costs/{surface}", graph.columns[(surface - 1) // 2].points.shape[:2], 0, _LARGEST_COST
        )
        for surface in list(NAMES)[: 2 * len(graph.bones)]
    ]
    uncertainty = [
        checked_floats(arrays, f"uncertainty/{bone}", (len(columns.points),))
        for bone, columns in zip(graph.bones, graph.columns, strict=True)
        if part("uncertainty", arrays)
    ]
    # The unclear ones are there for `StateFacts`. A solved knee has them from its uncertainty and its corrections.
    gaps = _gaps(arrays)
    gaps = gaps and gaps.only(gaps.causes != UNCLEAR)
    n_voxels, affine = math.prod(described.grid), checked_floats(arrays, "affine", (4, 4)).astype(float)
    require(n_voxels <= max_voxels and abs(np.linalg.det(affine)) > 1e-6, "grid")
    bits = checked_indices(arrays, "has data", (-(-n_voxels // 8),), 0, 256).astype(np.uint8)
    has_data = Volume(np.unpackbits(bits, count=n_voxels).view(bool).reshape(described.grid), affine)
    points = [checked_floats(arrays, f"nudges/{index}", (None, 3)) for index in range(len(described.strokes))]
    painted, heights = (
        [
            checked_indices(arrays, f"{name}/{surface}", (len(own),), lowest, described.size.n_nodes)
            for surface, own in zip(NAMES, costs, strict=False)
            if part(name, arrays)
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


def facts_from_arrays(meta: Mapping[str, Any], arrays: Arrays) -> StateFacts:
    """Read what a state tells without being solved."""
    described = validated(_StateMeta, meta, VERSION)
    faces = checked_indices(arrays, f"{NAMES[FEMUR]}/faces", (None, 3), 0, _MOST_NODES_A_BONE)
    return StateFacts(
        described.findings, described.size, _gaps(arrays), checked_floats(arrays, "affine", (4, 4)), faces
    )


def _gaps(arrays: Arrays) -> Gaps | None:
    if not (arrays := part("gaps", arrays)):
        return None
    points = checked_floats(arrays, "points", (None, 3))
    bones, causes = (
        checked_indices(arrays, "bones", (len(points),), FEMUR, PATELLA + 1),
        checked_indices(arrays, "causes", (len(points),), 0, UNCLEAR + 1),
    )
    return Gaps(points.astype(float), checked_floats(arrays, "areas", (len(points),)).astype(float), bones, causes)


def _graph(size: GraphSize, bones: list[int], arrays: Arrays) -> KneeGraph:
    limits = (size.max_thickness, size.max_gap, size.smoothness)
    require(
        3 <= size.n_nodes <= _MOST_NODES and 0 < size.spacing < 10 and 0 <= min(limits) <= max(limits) < 1000, "size"
    )
    faces, columns, rims = [], [], []
    for bone in bones:
        points = checked_floats(arrays, f"{NAMES[bone]}/columns", (None, size.n_nodes, 3)).astype(np.float32)
        faces.append(checked_indices(arrays, f"{NAMES[bone]}/faces", (None, 3), 0, len(points)))
        require(0 < len(points) * size.n_nodes <= _MOST_NODES_A_BONE and 0 < len(faces[-1]) <= 3 * len(points), "mesh")
        rims.append(checked_indices(arrays, f"{NAMES[bone]}/rim", (len(points),), 0, 2).astype(bool))
        columns.append(Columns(points, size.base, size.spacing))
    contacts = []
    for name, other in zip(_CONTACTS, columns[1:], strict=False):
        first = checked_indices(arrays, f"{name}/first", (None,), 0, len(columns[0].points))
        second = checked_indices(arrays, f"{name}/second", (len(first),), 0, len(other.points))
        contacts.append(
            Contact(
                first, second, checked_indices(arrays, f"{name}/span", (len(first),), -_MOST_NODES, 3 * _MOST_NODES)
            )
        )
    return KneeGraph(size, tuple(faces), tuple(columns), tuple(contacts), tuple(rims))
