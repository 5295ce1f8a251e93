"""The graph of a knee, with two surfaces for each bone: its size, its constraints and its columns."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.labels import CARTILAGE_OF
from cytomorph.knee.preparing import PreparedScan
from cytomorph.knee.profiles import Profiles
from cytomorph.surfaces.columns import Columns, trace_columns
from cytomorph.surfaces.graph import Contact, SurfaceGraph, pair_columns
from cytomorph.surfaces.mesh import Mesh


@dataclass(frozen=True)
class GraphSize:
    """The size of a knee's graph and the limits on its surfaces, as in Table 2 of Kashyap et al. 2016.

    Attributes
    ----------
    max_thickness, max_gap
        The most nodes between a bone and its cartilage's surface, and between two cartilages that face each other.
    smoothness
        The most nodes by which a surface may differ between neighbouring columns.
    n_nodes, spacing
        The nodes of a column, and the millimetres between them.
    """

    max_thickness: int
    max_gap: int
    smoothness: int
    n_nodes: int
    spacing: float

    @property
    def base(self) -> int:
        """The node on the bone. The other two thirds of a column have room for the cartilage."""
        return self.n_nodes // 3

    def with_thickness(self, millimetres: float) -> "GraphSize":
        """Allow cartilage this thick, on longer columns if it needs them."""
        nodes = round(millimetres / self.spacing)
        return GraphSize(nodes, self.max_gap, self.smoothness, max(self.n_nodes, 2 * nodes + 1), self.spacing)


GRADIENT_GRAPH = GraphSize(max_thickness=20, max_gap=60, smoothness=2, n_nodes=61, spacing=0.2)
LEARNED_GRAPH = GraphSize(max_thickness=40, max_gap=120, smoothness=4, n_nodes=121, spacing=0.15)
NETWORK_GRAPH = GraphSize(max_thickness=30, max_gap=60, smoothness=3, n_nodes=61, spacing=0.2)
# Columns are paired where the bones lie within this share of the largest gap, which then never pulls on bare bone.
_PAIRED_SHARE = 0.8
_COST_SCALE = 250
_WIDEST_JOINT = 14.0
# Cartilage ends in a step. Held to the smoothness of the plates there too, it would thin out for many millimetres.
_RIM_STEEPNESS = 3


def whole_costs(costs: FloatArray) -> IntArray:
    """Round (n_columns, n_nodes) costs, among which a clear edge is worth about 1, to integers from 0."""
    return np.rint(_COST_SCALE * (costs - costs.min(axis=1, keepdims=True))).astype(np.int32)


def gaps_between(bones: Sequence[FloatArray], chosen: Sequence[BoolArray]) -> list[FloatArray]:
    """Measure from some of each bone's vertices to the bones that it faces, as far as a joint is wide."""
    facing = [np.concatenate(bones[1:]), *[bones[0]] * len(bones[1:])]
    return [
        KDTree(others).query(own[some], distance_upper_bound=_WIDEST_JOINT)[0].clip(0, _WIDEST_JOINT)
        for own, others, some in zip(bones, facing, chosen, strict=True)
    ]


@dataclass(frozen=True)
class KneeGraph:
    """Columns through the vertices of each bone. Its surfaces come in the order of their label values.

    Attributes
    ----------
    contacts
        Where each further bone faces the femur.
    rims
        For each bone, the vertices near which its cartilage may end.
    """

    size: GraphSize
    faces: tuple[IntArray, ...]
    columns: tuple[Columns, ...]
    contacts: tuple[Contact, ...]
    rims: tuple[BoolArray, ...]

    @classmethod
    def around(cls, bones: Sequence[Mesh], shapes: Sequence[BoneShape], size: GraphSize, n_jobs: int | None) -> Self:
        """Trace columns through the bones' meshes, and link them into one graph."""
        facing = [Mesh.joined(bones[1:]), *[bones[0]] * len(bones[1:])]
        columns = tuple(
            trace_columns(bone, size.n_nodes, size.base, size.spacing, facing=other, n_jobs=n_jobs)
            for bone, other in zip(bones, facing, strict=True)
        )
        rims = tuple(shape.rim for shape in shapes[: len(bones)])
        return cls(size, tuple(bone.faces for bone in bones), columns, _contacts(columns, size), rims)

    def posed(self, poses: Sequence[FloatArray]) -> Self:
        """Move each bone's columns by its own (4, 4) rigid map, as when the knee bends."""
        columns = tuple(
            replace(own, points=(own.points @ pose[:3, :3].T + pose[:3, 3]).astype(np.float32))
            for own, pose in zip(self.columns, poses, strict=True)
        )
        return replace(self, columns=columns, contacts=_contacts(columns, self.size))

    @property
    def checksum(self) -> int:
        """Tells its columns from any others."""
        return zlib.crc32(np.ascontiguousarray(self.columns[0].points).data)

    @property
    def bones(self) -> list[int]:
        """The label values of its bones."""
        return list(CARTILAGE_OF)[: len(self.columns)]

    def zones(self, scan: PreparedScan, shapes: Sequence[BoneShape]) -> tuple[list[Profiles], list[FloatArray]]:
        """Give the columns on which each bone's cartilage may lie, and their distances from the bones opposite."""
        zones = [shape.zone for shape in shapes[: len(self.columns)]]
        profiles = [self.profiles(scan, index).only(zone) for index, zone in enumerate(zones)]
        return profiles, gaps_between([columns.points[:, columns.base] for columns in self.columns], zones)

    def profiles(self, scan: PreparedScan, index: int) -> Profiles:
        """Give the scan's intensities along all columns of the bone with this index."""
        return Profiles(scan, self.columns[index], np.arange(len(self.columns[index].points)))

    def opposite(self, index: int) -> Mesh:
        """Give the long bone that the bone with this index faces."""
        return self.base_mesh(0 if index else 1)

    def base_mesh(self, index: int) -> Mesh:
        """Give the mesh that the columns of the bone with this index start from."""
        return Mesh(self.columns[index].points[:, self.size.base].astype(float), self.faces[index])

    def constraints(self, graph: SurfaceGraph | None = None) -> SurfaceGraph:
        """Add its surfaces, and the limits on them, to a graph that is by default a new one."""
        graph = graph or SurfaceGraph(self.size.n_nodes)
        cartilages = []
        for index in range(len(self.columns)):
            mesh = self.base_mesh(index)
            steepness = np.where(self.rims[index][mesh.edges].any(axis=1), _RIM_STEEPNESS, 1)
            bone, cartilage = (
                graph.add_surface(len(mesh.vertices), mesh.edges, smoothness, reverse=index > 0)
                for smoothness in (self.size.smoothness, self.size.smoothness * steepness)
            )
            graph.stack(bone, cartilage, most=self.size.max_thickness)
            cartilages.append(cartilage)
        for cartilage, contact in zip(cartilages[1:], self.contacts, strict=True):
            graph.face(cartilages[0], cartilage, contact, most=self.size.max_gap)
        return graph


def _contacts(columns: Sequence[Columns], size: GraphSize) -> tuple[Contact, ...]:
    return tuple(pair_columns(columns[0], other, _PAIRED_SHARE * size.max_gap * size.spacing) for other in columns[1:])
