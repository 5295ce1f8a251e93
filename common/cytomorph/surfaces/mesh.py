"""Closed triangle meshes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from cytomorph.arrays import FloatArray, IntArray

# Taubin's pair of steps: the second undoes the shrinking of the first.
_TAUBIN_STEPS = (0.5, -0.53)


@dataclass(frozen=True)
class Mesh:
    """A closed triangle mesh.

    Attributes
    ----------
    vertices : (n, 3) array
        In millimetres.
    faces : (m, 3) array
        Anticlockwise when seen from outside.
    """

    vertices: FloatArray
    faces: IntArray

    @classmethod
    def joined(cls, meshes: Sequence["Mesh"]) -> "Mesh":
        """Give several meshes as one."""
        starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes[:-1])])
        faces = [mesh.faces + start for mesh, start in zip(meshes, starts, strict=True)]
        return cls(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(faces))

    @cached_property
    def edges(self) -> IntArray:
        """Each pair of neighbouring vertices once, as an (n_edges, 2) array."""
        starts, ends = self.faces.astype(np.int64), np.roll(self.faces, 1, axis=1).astype(np.int64)
        keys = np.sort(np.minimum(starts, ends) * len(self.vertices) + np.maximum(starts, ends), axis=None)
        # This is several times as fast as np.unique, which hashes.
        return np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], len(self.vertices)))

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """One for each pair of neighbouring vertices, both ways."""
        rows, columns = np.concatenate([self.edges, self.edges[:, ::-1]]).T
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(self.vertices),) * 2)

    @cached_property
    def normals(self) -> FloatArray:
        """The outward unit vector at each vertex."""
        sums = np.column_stack([self._sum_at_vertices(part) for part in self._face_vectors.T])
        return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), np.finfo(float).tiny)

    @cached_property
    def areas(self) -> FloatArray:
        """Each vertex's share of the surface."""
        return self._sum_at_vertices(np.linalg.norm(self._face_vectors, axis=1)) / 3

    @property
    def volume(self) -> float:
        """The enclosed volume, in cubic millimetres."""
        return float(np.sum(self._face_vectors * self.vertices[self.faces[:, 0]]) / 3)

    def moved(self, vertices: FloatArray) -> "Mesh":
        """Give the same faces other vertices."""
        return self._with_same_edges(vertices, self.faces)

    def transformed(self, affine: FloatArray) -> "Mesh":
        """Apply a (4, 4) map. Faces still look outward after a mirroring."""
        faces = self.faces if np.linalg.det(affine[:3, :3]) > 0 else self.faces[:, ::-1]
        return self._with_same_edges(self.vertices @ affine[:3, :3].T + affine[:3, 3], faces)

    def smooth_values(self, values: FloatArray, rounds: int) -> FloatArray:
        """Blur (n,) or (n, k) values over the mesh. A round moves each halfway to the mean of its neighbours."""
        for _ in range(rounds):
            values = (values + self._neighbour_mean @ values) / 2
        return values

    def smoothed(self, rounds: int) -> "Mesh":
        """Remove roughness without shrinking the shape (Taubin 1995)."""
        vertices = self.vertices
        for step in _TAUBIN_STEPS * rounds:
            vertices = vertices + step * (self._neighbour_mean @ vertices - vertices)
        return self.moved(vertices)

    @cached_property
    def _face_vectors(self) -> FloatArray:
        """Each face's normal times its area."""
        first, second, third = self.vertices[self.faces.T]
        return np.cross(second - first, third - first) / 2

    @cached_property
    def _neighbour_mean(self) -> sparse.csr_array:
        links, counts = self.adjacency, np.diff(self.adjacency.indptr)
        return sparse.csr_array((1 / counts.repeat(counts), links.indices, links.indptr), shape=links.shape)

    def _with_same_edges(self, vertices: FloatArray, faces: IntArray) -> "Mesh":
        """Hand on what has been worked out from the edges alone."""
        mesh, known = Mesh(vertices, faces), vars(self)
        vars(mesh).update({name: known[name] for name in ("edges", "adjacency", "_neighbour_mean") if name in known})
        return mesh

    def _sum_at_vertices(self, face_values: FloatArray) -> FloatArray:
        return np.bincount(self.faces.ravel(), np.repeat(face_values, 3), len(self.vertices)).astype(float)


def tangents(normals: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Give two (n, 3) unit vectors at right angles to each other and to each unit normal."""
    across = np.cross(normals, np.eye(3, dtype=normals.dtype)[np.abs(normals).argmin(axis=1)])
    across /= np.maximum(np.linalg.norm(across, axis=1, keepdims=True), 1e-9)
    return across, np.cross(normals, across)
