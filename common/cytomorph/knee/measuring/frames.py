"""Axes that come from the bones' own shape, so that regions do not move with the knee's pose in the scanner."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import FloatArray
from cytomorph.knee.choices import Side
from cytomorph.knee.labels import FEMUR, TIBIA, AnatomyError
from cytomorph.knee.measuring.thickness import bone_surface
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume


@dataclass(frozen=True)
class Frame:
    """An origin, and as the rows of `axes` the unit vectors that point sideways, back and up."""

    origin: FloatArray
    axes: FloatArray

    def place(self, points: FloatArray) -> FloatArray:
        """Give the points' coordinates in this frame."""
        return (points - self.origin) @ self.axes.T

    def turn(self, vectors: FloatArray) -> FloatArray:
        """Give the vectors' components along this frame's axes."""
        return vectors @ self.axes.T

    def moved(self, offset: tuple[float, float, float]) -> "Frame":
        """Move the origin by an offset along the frame's own axes."""
        return Frame(self.origin + np.array(offset) @ self.axes, self.axes)

    def transformed(self, pose: FloatArray) -> "Frame":
        """Apply a (4, 4) rigid map."""
        return Frame(pose[:3, :3] @ self.origin + pose[:3, 3], self.axes @ pose[:3, :3].T)

    def upright(self) -> FloatArray:
        """Give the (4, 4) rotation that turns this frame's back and up into those of LPS."""
        turn = np.eye(4)
        turn[:3, :3] = np.cross(self.axes[1], self.axes[2]), *self.axes[1:]
        return turn

    def mirrored(self) -> "Frame":
        """Reverse the first axis."""
        return Frame(self.origin, self.axes * [[-1], [1], [1]])


@dataclass(frozen=True)
class KneeFrames:
    """Both frames' first axes point laterally.

    Attributes
    ----------
    femur
        Centred between the condyles, on the axis through their centres of curvature, with "up" along the shaft.
    tibia
        Centred on the plateau, with "up" square to it.
    """

    femur: Frame
    tibia: Frame

    @property
    def side(self) -> Side:
        """Whether the knee is a left or a right one."""
        # Lateral, back and up are the axes of LPS in a left knee.
        return "left" if np.linalg.det(self.femur.axes) > 0 else "right"


def find_frames(femur: Mesh, tibia: Mesh, lies_as: Side = "unknown") -> KneeFrames:
    """Find the axes of both bones. Unless its side in these coordinates is known, the femur's shape tells it."""
    plateau = _plateau_frame(femur, tibia)
    condyles = _condyle_frame(femur, plateau)
    is_left = _laterality(femur, condyles) > 0 if lies_as == "unknown" else lies_as == "left"
    return KneeFrames(condyles, plateau) if is_left else KneeFrames(condyles.mirrored(), plateau.mirrored())


def patellar_frame(patella: Mesh, femur: Frame) -> Frame:
    """Give axes that point laterally, to the apex, and out of the patella's back, as if that were a plateau."""
    centre = mean_of(patella.vertices, patella.areas, "the patella")
    offsets = patella.vertices - centre
    normal = np.linalg.eigh((offsets.T * patella.areas) @ offsets)[1][:, 0]
    frame = _frame(
        centre,
        femur.axes[0] - (femur.axes[0] @ normal) * normal,
        np.copysign(1, normal @ (femur.origin - centre)) * normal,
    )
    return Frame(centre, frame.axes * [[1], [-np.linalg.det(femur.axes)], [1]])


def frames_of(labels: Volume) -> KneeFrames:
    """Find the axes quickly, from coarse meshes."""
    femur, tibia = (bone_surface(labels, bone, spacing=1.5) for bone in (FEMUR, TIBIA))
    return find_frames(femur, tibia)


def ramp(values: FloatArray, start: float, end: float) -> FloatArray:
    """Pass from 0 at `start` to 1 at `end`. Soft selections keep a result from jumping with the mesh."""
    return np.clip((values - start) / (end - start), 0, 1)


def mean_of(values: FloatArray, weights: FloatArray, part: str) -> FloatArray:
    """Take a weighted mean, or say that `part` is missing if no weight is left."""
    if not weights.sum() > 0:
        raise AnatomyError(f"{part} cannot be found in the label map. Does it show a whole knee, with femur and tibia?")
    return weights @ values / weights.sum()


def extreme(points: FloatArray, weights: FloatArray, direction: tuple[float, float, float], part: str) -> FloatArray:
    """Average the points that lie within about a millimetre of the furthest in a direction."""
    reach = points @ (np.array(direction) / np.linalg.norm(direction))
    beyond = np.minimum(reach - reach.max(where=weights > 0, initial=reach.min()), 0)
    return mean_of(points, weights * np.exp(beyond / 0.7), part)


def _unit(vector: FloatArray) -> FloatArray:
    return vector / np.linalg.norm(vector)


def _frame(origin: FloatArray, left: FloatArray, up: FloatArray) -> Frame:
    left = _unit(left)
    up = _unit(up - (up @ left) * left)
    return Frame(origin, np.array([left, np.cross(up, left), up]))


def _plateau_frame(femur: Mesh, tibia: Mesh) -> Frame:
    """Find the tibia's frame, with its first axis to the patient's left."""
    gaps = KDTree(femur.vertices[::7]).query(tibia.vertices, distance_upper_bound=20)[0]
    weights = tibia.areas * ramp(gaps, 20, 10)
    centre = mean_of(tibia.vertices, weights, "the joint between femur and tibia")
    up = _unit(weights @ tibia.normals)
    for _ in range(3):
        heights = (tibia.vertices - centre) @ up
        weights = tibia.areas * ramp(tibia.normals @ up, 0.4, 0.8) * ramp(np.abs(heights), 14, 9)
        centre = mean_of(tibia.vertices, weights, "the tibial plateau")
        offsets = tibia.vertices - centre
        normal, _, across = np.linalg.eigh((offsets.T * weights) @ offsets)[1].T
        up = np.copysign(1, normal @ up) * normal
    frame = _frame(centre, across, up)

    # The femur's lower end is one ridge in front and two condyles behind.
    x, y, z = frame.place(femur.vertices).T
    weights = femur.areas * ramp(z, 45, 35) * ramp(np.abs(x), 16, 10)
    is_notch_wall = ramp(-np.sign(x) * frame.turn(femur.normals)[:, 0], 0.6, 0.9)
    is_behind = mean_of(y, weights * is_notch_wall, "the notch of the femur") > mean_of(y, weights, "the femur")
    return frame if is_behind else _frame(centre, -across, up)


def _condyle_frame(femur: Mesh, frame: Frame) -> Frame:
    frame = frame.moved((0, 0, 25))
    for _ in range(3):
        points, normals = frame.place(femur.vertices), frame.turn(femur.normals)
        facing = ramp(normals @ _unit(np.array([0, 1, -0.6])), 0.2, 0.5) * ramp(np.abs(normals[:, 0]), 0.7, 0.4)
        weights = femur.areas * facing * ramp(points[:, 2], 14, 8)
        left, right = (_circle_centre(points, weights * ramp(sign * points[:, 0], 6, 12)) for sign in (1, -1))
        # The front of the shaft is flat, and runs along it.
        shaft = femur.areas * ramp(-normals[:, 1], 0.7, 0.9) * ramp(np.abs(points[:, 2] - 38), 12, 8)
        _, forward, rise = shaft @ normals - [0, 1, 0]
        up = np.array([0, rise, -forward])
        frame = _frame(frame.origin + (left + right) / 2 @ frame.axes, (left - right) @ frame.axes, up @ frame.axes)
    return frame


def _circle_centre(points: FloatArray, weights: FloatArray) -> FloatArray:
    """Fit a circle to a condyle seen from the side."""
    middle = mean_of(points, weights, "one of the femur's condyles")
    terms = np.column_stack([2 * points[:, 1:], np.ones(len(points))])
    normal_matrix, moments = (terms.T * weights) @ terms, (terms.T * weights) @ (points[:, 1:] ** 2).sum(axis=1)
    return np.array([middle[0], *np.linalg.lstsq(normal_matrix, moments)[0][:2]])


def _laterality(femur: Mesh, frame: Frame) -> float:
    """Say, in millimetres, how much the femur's shape suggests that the first axis points laterally."""
    points = frame.place(femur.vertices)
    x, _, z = points.T
    # The lateral ridge of the trochlea stands further forward, and the shaft leans laterally.
    ridges = [extreme(points, femur.areas * (sign * x > 8) * (z < 25), (0, -1, 0), "the trochlea") for sign in (1, -1)]
    front = mean_of(x, femur.areas * ramp(-points[:, 1], 15, 30) * ramp(np.abs(z - 20), 25, 15), "the trochlea")
    return float(ridges[1][1] - ridges[0][1] + front)
