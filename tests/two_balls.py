"""A small stack whose "knee" is two balls, which the real solver can nudge."""

from functools import cache
from io import BytesIO

import numpy as np
import shapely
import tifffile

from cytomorph.files.volumes import stack_volume, volume_to_bytes
from cytomorph.knee.graphs import GraphSize
from cytomorph.surfaces.volume import Volume
from meshes import mesh_of_mask

SHAPE, SPACING, PLACE = (9, 80, 50), np.array([3.0, 0.5, 0.5]), (31.0, -70.0, 12.0)
# On the middle plane, the femur spans the columns 11 to 39 of row 20.
CENTRES, RADIUS, MIDDLE = ((4, 20, 25), (4, 58, 25)), 7.1, 4
NUDGE = shapely.LineString([(42.7, 16), (43.4, 20), (42.2, 24)])
SIZE = GraphSize(max_thickness=12, max_gap=30, smoothness=3, n_nodes=31, spacing=0.25)


@cache
def scan():
    volume = stack_volume(np.random.default_rng(0).integers(4000, size=SHAPE, dtype=np.uint16), SPACING)
    volume.affine[:3, 3] = PLACE
    return volume


def stack(*, is_oriented=True):
    return volume_to_bytes(scan(), "knee.ome.tif", is_oriented=is_oriented)


def plain_stack(planes, **metadata):
    content = BytesIO()
    tifffile.imwrite(content, planes, ome=True, metadata={"axes": "ZYX", **metadata})
    return content.getvalue()


@cache
def ball():
    inside = np.linalg.norm(np.indices((21, 21, 21)) - 10, axis=0) < RADIUS
    rough = mesh_of_mask(Volume(inside, np.eye(4)), blur=1).smoothed(10)
    return rough.moved(RADIUS * (rough.vertices - 10) / np.linalg.norm(rough.vertices - 10, axis=1, keepdims=True))


def femur_width(labels):
    return np.count_nonzero(labels[MIDDLE, 20] == 1)
