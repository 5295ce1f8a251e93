"""Meshes with values at their vertices: as VTK files for 3D Slicer and ParaView, and as PLY for MeshLab."""

import numpy as np
from trimesh import Trimesh

from cytomorph.arrays import FloatArray
from cytomorph.surfaces.mesh import Mesh


def mesh_to_ply(mesh: Mesh, **vertex_values: FloatArray) -> bytes:
    """VTK reads the shape from these, but not the values."""
    exported = Trimesh(mesh.vertices, mesh.faces, process=False)
    exported.vertex_attributes.update({name: values.astype(np.float32) for name, values in vertex_values.items()})
    content = exported.export(file_type="ply")
    assert isinstance(content, bytes)
    return content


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
