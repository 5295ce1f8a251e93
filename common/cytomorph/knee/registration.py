"""Lay the visits of one knee on each other, bone by bone, since the knee bends differently each time."""

from collections.abc import Mapping, Sequence

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.errors import CytomorphError
from cytomorph.knee.choices import Side
from cytomorph.knee.labels import FEMUR, LONG_BONES, TIBIA
from cytomorph.knee.measuring.frames import Frame, find_frames
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.registration import MeanSurface, mean_surface

# Millimetres from the middle of the condyles or the plateau. Shafts end wherever the scan does.
_FITTED_HEIGHT = 25.0
# The mean misfit of femur and tibia, in millimetres, beyond which they are another knee's. In manual label maps,
# visits years apart reach 0.27, and two people of the same size no less than 0.53.
_OTHER_KNEE = 0.5


class DifferentKneesError(CytomorphError):
    """The visits do not show one knee."""


def register_visits(
    visits: Sequence[Mapping[int, Mesh]], sides: Sequence[Side], names: Sequence[str]
) -> dict[int, MeanSurface]:
    """Give the mean of each bone that all visits have, by label value. The visits' order does not change it.

    Parameters
    ----------
    visits
        Each one's bones, by label value.
    sides
        How each one lies in its own coordinates, if that is known.
    names
        For the error.

    Raises
    ------
    DifferentKneesError
        If the sides or the bones' shapes differ.
    """
    if len(visits) == 1:
        return {
            bone: MeanSurface(mesh, [np.eye(4)], [0.0], np.zeros(len(mesh.vertices)))
            for bone, mesh in visits[0].items()
        }
    frames = [find_frames(bones[FEMUR], bones[TIBIA], side) for bones, side in zip(visits, sides, strict=True)]
    for name, own in zip(names, frames, strict=True):
        if own.side != frames[0].side:
            raise DifferentKneesError(
                f"{names[0]} shows a {frames[0].side} knee and {name} a {own.side} one. Track each knee by itself."
            )
    # The visit that shows most of the bones has shafts that are long enough for all.
    reference = int(np.argmax([bones[FEMUR].volume + bones[TIBIA].volume for bones in visits]))
    means = {}
    for bone in (bone for bone in visits[0] if all(bone in bones for bones in visits)):
        meshes = [bones[bone] for bones in visits]
        axes = [own.tibia if bone == TIBIA else own.femur for own in frames]
        if bone not in LONG_BONES:
            centres = (np.average(mesh.vertices, 0, mesh.areas) for mesh in meshes)
            axes = [Frame(centre, frame.axes) for centre, frame in zip(centres, axes, strict=True)]
        fitted = np.abs(axes[reference].place(meshes[reference].vertices)[:, 2]) < _FITTED_HEIGHT
        means[bone] = mean_surface(meshes, reference, [_between(axes[reference], own) for own in axes], fitted)
    misfits = np.mean([means[bone].misfits for bone in LONG_BONES], axis=0)
    if misfits.max() > _OTHER_KNEE:
        pair = " and ".join(names[index] for index in sorted((reference, int(misfits.argmax()))))
        raise DifferentKneesError(
            f"{pair} do not show the same knee: femur and tibia typically differ by {misfits.max():.2f} mm, and one "
            f"knee's by under {_OTHER_KNEE}. Check that they are one person's, and that their bones are found."
        )
    return means


def _between(source: Frame, target: Frame) -> FloatArray:
    pose = np.eye(4)
    pose[:3, :3] = target.axes.T @ source.axes
    pose[:3, 3] = target.origin - pose[:3, :3] @ source.origin
    return pose
