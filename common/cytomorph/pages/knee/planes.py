"""A scan's own voxel planes, and where the surfaces cut them.

The page counts voxels along three axes: to the patient's left, down, and back. A plane is named by the axis it cuts.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import Array, FloatArray
from cytomorph.knee.labels import CARTILAGE_OF, FEMUR, TIBIA, AnatomyError
from cytomorph.knee.measuring.frames import find_frames
from cytomorph.knee.segmentation import Segmentation
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume, to_canonical

# For the sagittal, axial and coronal plane, the axes that run across and down the screen, as radiologists view it.
SCREEN_AXES = ((2, 1), (0, 2), (0, 1))
WHITE = 2**16 - 1
_WINDOW_PERCENTILES = (0.5, 99.7)
# The brightest voxels that the page can tell apart, as a multiple of the first window.
_HEADROOM = 4
_MARGIN_MM = np.array([10.0, 20.0, 12.0])
_ABOVE_TIBIA_MM = 3.0
_SAME_COLUMN_MM = 1.0


@dataclass(frozen=True)
class Planes:
    """A scan as the page shows it.

    Attributes
    ----------
    turn
        The rotation that stands the knee upright. The anatomy, not the header, says which plane is which.
    ends
        What lies at the start and at the end of each axis.
    is_reversed
        Whether each axis runs against the order in the scan's file, by which people know a slice.
    window
        The intensities that are first shown as black and white.
    first_cursor, joint
        The voxel in which the planes first meet, and the corners of the box that they first show.
    """

    scan: Volume
    turn: FloatArray
    ends: tuple[tuple[str, str], ...]
    is_reversed: list[bool]
    window: tuple[float, float]
    first_cursor: FloatArray
    joint: FloatArray

    @classmethod
    def of(cls, scan: Volume, knee: Segmentation) -> Self:
        """Stand a scan upright by its knee's anatomy, and choose the first view."""
        meshes = knee.meshes()
        try:
            frames = find_frames(meshes[FEMUR], meshes[TIBIA], knee.findings.lies_as)
            turn, sides = frames.femur.upright(), ("medial", "lateral")[:: 1 if frames.side == "left" else -1]
        except AnatomyError:
            turn, sides = np.eye(4), ("", "")
        shown = _upright(Volume(scan.values, knee.has_data.affine), turn)
        ends = ((sides[0], sides[1]), ("superior", "inferior"), ("anterior", "posterior"))
        is_reversed = np.linalg.solve(knee.has_data.affine, shown.affine)[:3, :3].sum(axis=0) < 0
        joint, cursor = _first_view(shown, meshes)
        around = shown.values[tuple(slice(low, high + 1, 3) for low, high in joint.astype(int).T)]
        black, white = np.percentile(around.astype(np.float32), _WINDOW_PERCENTILES).tolist()
        return cls(
            shown, turn, ends, is_reversed.tolist(), (black, white if white > black else black + 1), cursor, joint
        )

    def describe(self) -> dict[str, Any]:
        """Give all that the page needs to lay the planes out."""
        return {
            "shape": self.scan.values.shape,
            "spacing": self.scan.spacing.tolist(),
            "ends": self.ends,
            "is_reversed": self.is_reversed,
            "screen_axes": SCREEN_AXES,
            "white": WHITE / _HEADROOM,
            "cursor": np.rint(self.first_cursor).tolist(),
            "joint": self.joint.tolist(),
        }

    def upright(self, volume: Volume) -> Volume:
        """Give another volume on the scan's grid the page's axes."""
        return _upright(volume, self.turn)

    def pixels(self, axis: int, index: int) -> bytes:
        """Give a plane's rows as 16-bit shades."""
        black, white = self.window
        shades = (cut(self.scan, axis, index).astype(np.float32) - black) * (WHITE / _HEADROOM / (white - black))
        return shades.clip(0, WHITE).astype("<u2").tobytes()


def cut(volume: Volume, axis: int, index: int) -> Array:
    """Give a plane of an upright volume, as it lies on the screen."""
    plane = np.moveaxis(volume.values, axis, 0)[index]
    return plane.T if axis else plane


def outlines(meshes: Mapping[int, Mesh], axis: int, index: int) -> dict[int, FloatArray]:
    """Cut meshes, whose vertices are voxel indices, into (n, 2, 2) segments. Bare bone has no cartilage's outline."""
    bones = {cartilage: bone for bone, cartilage in CARTILAGE_OF.items()}
    found = {}
    for surface, mesh in meshes.items():
        segments, faces = cross_section(mesh, axis, index)
        if surface in bones:
            segments = segments[_is_covered(meshes, bones[surface])[faces].any(axis=1)]
        found[surface] = segments[..., SCREEN_AXES[axis]]
    return found


def cross_section(mesh: Mesh, axis: int, level: float) -> tuple[FloatArray, Array]:
    """Give the (n, 2, 3) segments in which a plane square to an axis cuts a mesh, and the face of each."""
    heights = mesh.vertices[:, axis] - level
    first, second, third = (heights > 0)[mesh.faces.T]
    faces = mesh.faces[(first != second) | (second != third)]
    edges = np.stack([faces, np.roll(faces, 1, axis=1)], axis=-1).reshape(-1, 2)
    starts, ends = edges[np.not_equal(*(heights[edges.T] > 0))].T
    shares = (heights[starts] / (heights[starts] - heights[ends]))[:, None]
    return ((1 - shares) * mesh.vertices[starts] + shares * mesh.vertices[ends]).reshape(-1, 2, 3), faces


def _first_view(scan: Volume, meshes: Mapping[int, Mesh]) -> tuple[FloatArray, FloatArray]:
    """Give the corners of a box around the cartilage, and a voxel at which all three planes cross some."""
    bones = [bone for bone in CARTILAGE_OF if bone in meshes]
    covered = {bone: scan.to_indices(meshes[bone].vertices[_is_covered(meshes, bone)]) for bone in bones}
    last = np.array(scan.values.shape) - 1
    if not len(covered[TIBIA]):
        return np.array([0 * last, last]), last / 2
    joint, margin = np.concatenate(list(covered.values())), _MARGIN_MM / scan.spacing
    # The middle of one plate, as the middle of both is bare.
    across, down, back = np.quantile(covered[TIBIA][:, 0], 0.25), *np.median(covered[TIBIA][:, 1:], axis=0)
    cursor = np.array([across, down - _ABOVE_TIBIA_MM / scan.spacing[1], back])
    return np.array([joint.min(axis=0) - margin, joint.max(axis=0) + margin]).clip(0, last), cursor.clip(0, last)


def _is_covered(meshes: Mapping[int, Mesh], bone: int) -> Array:
    return np.abs(meshes[CARTILAGE_OF[bone]].vertices - meshes[bone].vertices) @ np.ones(3) > 1e-6


def _upright(volume: Volume, turn: FloatArray) -> Volume:
    canonical = to_canonical(Volume(volume.values, turn @ volume.affine))
    return Volume(canonical.values, turn.T @ canonical.affine).crop((slice(None, None, -1), slice(None), slice(None)))


def unseen_segments(meshes: Mapping[int, Mesh], grid: Volume, unseen: KDTree, axis: int, index: int) -> FloatArray:
    """Cut the cartilage's surfaces into (n, 2, 2) segments, on the columns that start near the `unseen` points."""
    found = []
    for bone in CARTILAGE_OF.keys() & meshes.keys():
        segments, faces = cross_section(meshes[CARTILAGE_OF[bone]], axis, index)
        feet = grid.to_points(meshes[bone].vertices[faces[:, 0]])
        found.append(segments[np.isfinite(unseen.query(feet, distance_upper_bound=_SAME_COLUMN_MM)[0])])
    return np.concatenate(found)[..., SCREEN_AXES[axis]]
