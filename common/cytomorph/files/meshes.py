"""Meshes with values at their vertices: as VTK files for 3D Slicer and ParaView, and as PLY for MeshLab."""

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.surfaces.mesh import Mesh


def mesh_to_ply(mesh: Mesh, **vertex_values: FloatArray) -> bytes:
    """Write binary PLY. VTK reads the shape from these, but not the values."""
    properties = "".join(f"property float {name}\n" for name in ("x", "y", "z", *vertex_values))
    header = (
        f"ply\nformat binary_little_endian 1.0\nelement vertex {len(mesh.vertices)}\n{properties}"
        f"element face {len(mesh.faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    vertices = np.column_stack([mesh.vertices, *vertex_values.values()]).astype("<f4", order="C")
    faces = np.insert(mesh.faces.astype("<i4", order="C").view(np.uint8), 0, 3, axis=1)
    return header.encode() + vertices.tobytes() + faces.tobytes()


def mesh_to_vtk(mesh: Mesh, name: str, values: FloatArray) -> bytes:
    """Write binary polydata, which is big-endian. Slicer takes the coordinate system from the title."""
    n_points, n_faces = len(mesh.vertices), len(mesh.faces)
    sections = {
        f"DATASET POLYDATA\nPOINTS {n_points} float": mesh.vertices.astype(">f4"),
        f"POLYGONS {n_faces} {4 * n_faces}": np.insert(mesh.faces, 0, 3, axis=1).astype(">i4"),
        f"POINT_DATA {n_points}\nSCALARS {name} float 1\nLOOKUP_TABLE default": values.astype(">f4"),
    }
    body = b"".join(f"{heading}\n".encode() + array.tobytes() + b"\n" for heading, array in sections.items())
    return b"# vtk DataFile Version 4.2\nCytomorph SPACE=LPS\nBINARY\n" + body
