"""Each tissue's share of a voxel. Tissues are painted from the bone outward, each into the room that is left."""

from typing import NamedTuple

import numpy as np

from cytomorph.arrays import ByteArray, FloatArray
from cytomorph.compiled import kernel, step
from cytomorph.knee.simulation import layout
from cytomorph.knee.simulation.contrasts import N_TISSUES

TILE_SIZE, N_NOISES = 32, 8
# In the order of `Tissues`.
(
    _MARROW, _FAT, _LESION, _CORTEX, _DEEP, _MIDDLE, _SURFACE, _LIGHT, _DIM, _LINE, _CONTACT, _FLUID, _FILLING,
    _MENISCUS, _SYNOVIUM, _LIGAMENT, _TENDON, _MUSCLE, _SEPTA, _VESSEL, _SKIN, _ROOM,
) = range(N_TISSUES + 1)  # fmt: skip
# What is known of one point lies in one row: the layout, three scales of noise, and the distances to the solids.
_BROAD, _MEDIUM, _FINE, _SOLIDS = 16, 24, 32, 40
_TO_BONE, _TO_SURFACE, _OWNER, _DEPTH, _THICKNESS, _SPACE, _WET_DEFECT, _FILLED_DEFECT, _N_KNOWN = range(48, 57)
# The rows of `Scene.mappings` after the three solids'.
_TO_LAYOUT, _TO_BROAD, _TO_MEDIUM, _TO_FINE = range(3, 7)


class Traits(NamedTuple):
    """How one knee differs from the next. Lengths are in millimetres."""

    thinning: float
    unevenness: float
    cortex: float
    sclerosis: float
    deep_extent: float
    deep_ramp: float
    radial_zone: float
    effusion: float
    film: float
    line: float
    lining: float
    capsule: float
    meniscus_height: float
    meniscus_opening: float
    muscle_reach: float
    oedema: float
    texture: float


class Scene(NamedTuple):
    """The arrays from which the kernels paint a knee.

    Attributes
    ----------
    solids, layout
        The values of an anatomy's volumes.
    mappings : (7, 4, 4) array
        From the scanner's millimetres to indices: of each solid, of the layout, and of the noise at three scales.
    defects : (n, 8) array
        Centre, radius, width of the wall, share of the thickness lost, index of the bone, and 1 if fluid fills it.
    """

    solids: tuple[FloatArray, ...]
    layout: FloatArray
    noise: FloatArray
    mappings: FloatArray
    defects: FloatArray
    traits: Traits


@kernel
def paint_slice(
    scene: Scene, affine: FloatArray, planes: FloatArray, edge: float, reach: float, out: ByteArray
) -> None:
    """Fill (N_TISSUES, n_rows, n_columns) shares out of 255, as the mean over some planes of a grid.

    Borders are `edge` millimetres wide. What lies further than `reach` from cartilage is left as it is.
    """
    known, shares = np.zeros(_N_KNOWN, np.float32), np.zeros(N_TISSUES + 1, np.float32)
    _paint_pixels(scene, affine, planes, edge, reach, known, shares, out)


@step
def _paint_pixels(
    scene: Scene,
    affine: FloatArray,
    planes: FloatArray,
    edge: float,
    reach: float,
    known: FloatArray,
    shares: FloatArray,
    out: ByteArray,
) -> None:
    solids, soft, noise, mappings, defects, traits = scene
    for row in range(out.shape[1]):
        for column in range(out.shape[2]):
            for tissue in range(N_TISSUES):
                shares[tissue] = 0
            for plane in planes:
                x = affine[0, 0] * plane + affine[0, 1] * row + affine[0, 2] * column + affine[0, 3]
                y = affine[1, 0] * plane + affine[1, 1] * row + affine[1, 2] * column + affine[1, 3]
                z = affine[2, 0] * plane + affine[2, 1] * row + affine[2, 2] * column + affine[2, 3]
                _read(soft, mappings, _TO_LAYOUT, x, y, z, False, known, 0, layout.N_CHANNELS)
                if known[layout.CARTILAGE] > reach or known[layout.LEG] > 4:
                    break
                _read(noise, mappings, _TO_FINE, x, y, z, True, known, _FINE, N_NOISES)
                _read_solids(solids, noise, mappings, x, y, z, known)
                _wear(known, defects, traits, x, y, z)
                shares[_ROOM] = 1
                _paint(shares, known, traits, edge)
            for tissue in range(N_TISSUES):
                if shares[tissue] > 0:
                    out[tissue, row, column] = int(255 * shares[tissue] / len(planes) + 0.5)


@kernel
def label_points(scene: Scene, points: FloatArray) -> ByteArray:
    """Give the label value at each of (n, 3) points."""
    known, labels = np.zeros(_N_KNOWN, np.float32), np.zeros(len(points), np.uint8)
    _label_points(scene, points, known, labels)
    return labels


@step
def _label_points(scene: Scene, points: FloatArray, known: FloatArray, labels: ByteArray) -> None:
    solids, _, noise, mappings, defects, traits = scene
    for turn in range(len(points)):
        x, y, z = float(points[turn, 0]), float(points[turn, 1]), float(points[turn, 2])
        _read_solids(solids, noise, mappings, x, y, z, known)
        _wear(known, defects, traits, x, y, z)
        if known[_TO_SURFACE] < 0:
            labels[turn] = 2 * int(known[_OWNER]) + (1 if known[_TO_BONE] < 0 else 2)


@step
def _read_solids(
    solids: tuple[FloatArray, ...], noise: FloatArray, maps: FloatArray, x: float, y: float, z: float, known: FloatArray
) -> None:
    _read(solids[0], maps, 0, x, y, z, False, known, _SOLIDS, 2)
    _read(solids[1], maps, 1, x, y, z, False, known, _SOLIDS + 2, 2)
    _read(solids[2], maps, 2, x, y, z, False, known, _SOLIDS + 4, 2)
    _read(noise, maps, _TO_BROAD, x, y, z, True, known, _BROAD, N_NOISES)
    _read(noise, maps, _TO_MEDIUM, x, y, z, True, known, _MEDIUM, N_NOISES)


@step
def _read(
    field: FloatArray,
    maps: FloatArray,
    which: int,
    x: float,
    y: float,
    z: float,
    wraps: bool,
    out: FloatArray,
    at: int,
    n_channels: int,
) -> None:
    """Interpolate all channels of a field into `out`, from place `at` on."""
    i, u = _cell(maps, which, 0, x, y, z, field.shape[0], wraps)
    j, v = _cell(maps, which, 1, x, y, z, field.shape[1], wraps)
    k, w = _cell(maps, which, 2, x, y, z, field.shape[2], wraps)
    i1, j1, k1 = i + np.uint64(1), j + np.uint64(1), k + np.uint64(1)
    for c in range(np.uint64(n_channels)):
        near = _mix(_mix(field[i, j, k, c], field[i, j, k1, c], w), _mix(field[i, j1, k, c], field[i, j1, k1, c], w), v)
        far_first = _mix(field[i1, j, k, c], field[i1, j, k1, c], w)
        far = _mix(far_first, _mix(field[i1, j1, k, c], field[i1, j1, k1, c], w), v)
        out[np.uint64(at) + c] = _mix(near, far, u)


@step
def _cell(
    maps: FloatArray, which: int, axis: int, x: float, y: float, z: float, size: int, wraps: bool
) -> tuple[np.uint64, np.float32]:
    index = maps[which, axis, 0] * x + maps[which, axis, 1] * y + maps[which, axis, 2] * z + maps[which, axis, 3]
    index = index - TILE_SIZE * np.floor(index / TILE_SIZE) if wraps else index
    index = min(max(index, 0.0), size - 1.001)
    return np.uint64(int(index)), np.float32(index - int(index))


@step
def _mix(first: np.float32, second: np.float32, share: np.float32) -> np.float32:
    return first + (second - first) * share


@step
def _unit(value: float) -> float:
    return min(max(value, 0.0), 1.0)


@step
def _inside(distance: float, width: float) -> float:
    """Turn a signed distance into a share that passes from 1 to 0 over `width`."""
    return _unit(0.5 - distance / width)


@step
def _sheet(distance: float, thickness: float, edge: float) -> float:
    return _inside(distance - thickness / 2, edge) - _inside(distance + thickness / 2, edge)


@step
def _take(shares: FloatArray, tissue: int, share: float) -> None:
    """Give a tissue this share of the room that is left."""
    taken = shares[_ROOM] * share
    shares[tissue] += taken
    shares[_ROOM] -= taken


@step
def _wear(known: FloatArray, defects: FloatArray, traits: Traits, x: float, y: float, z: float) -> None:
    """Thin each cartilage and cut its defects. Then note whose surface is nearest, and how far."""
    nearest, second, intact = 1e3, 1e3, 1e3
    known[_WET_DEFECT] = known[_FILLED_DEFECT] = 0
    for bone in range(3):
        inner, outer = known[_SOLIDS + 2 * bone], known[_SOLIDS + 2 * bone + 1]
        thickness, lost = inner - outer, traits.thinning + traits.unevenness * known[_BROAD + bone]
        unbroken, is_wet = outer + min(lost, 1.0) * thickness, 1.0
        for turn in range(len(defects) if outer < 1.5 and inner > -1 else 0):
            squared = (x - defects[turn, 0]) ** 2 + (y - defects[turn, 1]) ** 2 + (z - defects[turn, 2]) ** 2
            if defects[turn, 6] == bone and squared < (1.5 * defects[turn, 3] + defects[turn, 4]) ** 2:
                beyond = np.sqrt(squared) - defects[turn, 3] * (1 + 0.08 * known[_MEDIUM + 7])
                cut = _inside(beyond, defects[turn, 4]) * defects[turn, 5]
                if cut > max(lost, 0.0):
                    lost, is_wet = cut, defects[turn, 7]
        surface = outer + min(lost, 1.0) * thickness
        # A defect's filling belongs to the cartilage that was there, and not to the one opposite.
        if unbroken < intact and surface > unbroken + 0.01:
            hollow = _inside(unbroken, 0.5)
            known[_WET_DEFECT], known[_FILLED_DEFECT] = hollow * is_wet, hollow * (1 - is_wet)
        intact, second = min(intact, unbroken), min(second, max(unbroken, intact))
        # Cartilage that is pressed against a bone gives way to it.
        rank = min(surface, 100 * inner) if inner < 0 else surface
        if rank < nearest:
            nearest, known[_OWNER], known[_TO_BONE], known[_TO_SURFACE] = rank, bone, inner, surface
            known[_THICKNESS], known[_DEPTH] = inner - surface, inner / max(inner - unbroken, 0.3)
    known[_SPACE] = intact + second


@step
def _paint(shares: FloatArray, known: FloatArray, traits: Traits, edge: float) -> None:
    to_bone = min(known[_TO_BONE], known[layout.UNLABELLED_BONE])
    loaded = 0.7 if known[_OWNER] == 2 else _inside(abs(known[layout.UP]) - 9, 12.0)
    bone = _inside(to_bone, edge)
    if bone > 0:
        shares[_ROOM] = bone
        _paint_bone(shares, known, traits, -to_bone, loaded, edge)
    solid = max(_inside(known[_TO_SURFACE], edge), bone)
    on_cartilage = _unit(2 * known[_THICKNESS] - 0.6) * _sheet(known[_TO_SURFACE], 0.4, edge)
    line = on_cartilage * _unit(traits.line + known[_BROAD + 3])
    film = on_cartilage * _unit(traits.film + known[_BROAD + 4]) * (1 - line)
    shares[_LINE] += (1 - bone) * line
    shares[_FLUID] += (1 - bone) * film
    if solid > bone:
        shares[_ROOM] = (solid - bone) * (1 - line - film)
        _paint_cartilage(shares, known, traits, loaded)
    if solid < 1:
        shares[_ROOM] = (1 - solid) * (1 - line - film)
        _paint_joint(shares, known, traits, edge)
        _paint_leg(shares, known, traits, edge)


@step
def _paint_bone(
    shares: FloatArray, known: FloatArray, traits: Traits, depth: float, loaded: float, edge: float
) -> None:
    # The cortex is a thin shell at the joint, at times too thin to see, and thickens along the shafts.
    up = known[layout.UP]
    shaft = _unit((abs(up - 10) - 38) / 45) * (known[_OWNER] != 2)
    shell = traits.cortex * (1 + 0.25 * known[_BROAD + 5] + 0.4 * loaded * (known[_OWNER] > 0)) + 4 * shaft
    _take(shares, _CORTEX, _inside(depth - shell, edge) if depth > 0 else 1.0)
    sclerosis = _unit(traits.sclerosis + 0.25 * known[_BROAD + 6]) * loaded * _unit(1 - depth / 4.5)
    growth_plate = 0.35 * _sheet(abs(up - 9 + 1.2 * known[_BROAD + 5]) - 23, 0.8, edge)
    trabeculae = traits.texture * (0.12 + 0.07 * known[_FINE] + 0.03 * known[_MEDIUM] + 0.04 * known[_BROAD + 7])
    _take(shares, _CORTEX, _unit(sclerosis + growth_plate + trabeculae))
    labelled = _inside(known[layout.LESION] + 1.5 * known[_MEDIUM + 1], 6.0)
    oedema = _unit(known[_BROAD + 3] + traits.oedema) * _inside(known[layout.CARTILAGE] - 14, 14.0)
    _take(shares, _LESION, _unit(max(labelled, oedema) * (0.8 + 0.12 * known[_FINE + 1] + 0.12 * known[_MEDIUM + 2])))
    _take(shares, _MARROW, 1.0)


@step
def _paint_cartilage(shares: FloatArray, known: FloatArray, traits: Traits, loaded: float) -> None:
    # Collagen stands upright in the deep zone, which is darkest and widest where that is along the magnet's field.
    owner = int(known[_OWNER])
    extent = max(traits.deep_extent + 0.2 * loaded + 0.1 * (owner == 1) + 0.1 * known[_BROAD + 5 + owner], 0.1)
    # Where cartilage is thick and bears load, above all on the tibia, that zone may reach the surface.
    bulk = _unit(0.6 * known[_THICKNESS] - 0.8 + 0.3 * known[_BROAD + owner])
    extent += traits.radial_zone * loaded * bulk * (1.0 if owner == 1 else 0.4)
    strength = _unit(0.65 + 0.4 * loaded + 0.2 * known[_BROAD + 2 - owner])
    darkness = 2 * strength * _unit((extent - known[_DEPTH]) / (traits.deep_ramp * extent))
    _take(shares, _DEEP, _unit(darkness - 1))
    _take(shares, _MIDDLE, _unit(darkness))
    patch = 0.45 * known[_BROAD + 4 + owner] + 0.25 * known[_MEDIUM + owner] + 0.12 * known[_FINE]
    _take(shares, _LIGHT if patch > 0 else _DIM, _unit(abs(patch)))
    _take(shares, _SURFACE, 1.0)


@step
def _paint_joint(shares: FloatArray, known: FloatArray, traits: Traits, edge: float) -> None:
    away, space, rough = known[_TO_SURFACE], known[_SPACE], known[_MEDIUM]
    _take(shares, _FLUID, known[_WET_DEFECT])
    _take(shares, _FILLING, known[_FILLED_DEFECT])
    _take(shares, _CONTACT, _inside(space - 0.8 - 0.25 * known[_BROAD + 6], 0.6))
    in_capsule = _inside(known[layout.CARTILAGE] - 10 - 3 * known[_BROAD + 7], 4.0)
    wetness = known[_BROAD + 4] + traits.effusion
    _take(shares, _FLUID, 0.8 * _inside(away - 0.5, edge) * _unit(wetness - 0.3) * _unit(known[_THICKNESS]))
    wedge = max((space - traits.meniscus_height - known[_BROAD + 1]) / 2, known[layout.MENISCUS_ZONE])
    wedge = max(wedge, traits.meniscus_opening + 1.5 * known[_BROAD + 2] - known[layout.OFF_CENTRE])
    meniscus = _inside(max(wedge, abs(known[layout.UP]) - 13), 1.5 * edge)
    _take(shares, _SYNOVIUM, meniscus * _unit(0.1 * traits.texture * (1 + rough + 2 * known[_BROAD]) * _unit(away)))
    _take(shares, _MENISCUS, meniscus)
    pool = _inside(away - min(2.5 * (wetness - 0.5), 6.0) + 0.3 * rough, edge) * _unit(4 * (wetness - 0.5))
    crevice = _inside(space - 3 - wetness, 1.0) * _unit(1 + 2 * wetness)
    _take(shares, _FLUID, in_capsule * max(pool, crevice) * _unit(0.95 + 0.1 * known[_MEDIUM + 3]))
    fibres = _unit(0.85 + 0.15 * traits.texture * known[_MEDIUM + 4])
    _take(shares, _TENDON, _inside(known[layout.TENDON], 2 * edge) * fibres)
    _take(shares, _LIGAMENT, _inside(known[layout.LIGAMENT] + 0.6 * rough + known[_BROAD], 1.5) * fibres)
    lining = traits.lining + 1.3 * known[_BROAD + 5] + 0.4 * known[_MEDIUM + 5]
    villi = _unit(0.85 + 0.2 * traits.texture * known[_MEDIUM + 6] + 0.1 * known[_FINE + 2])
    _take(shares, _SYNOVIUM, max(in_capsule * _inside(away - lining, 2 * edge), _inside(space - 3, 1.0)) * villi)
    capsule = max(traits.capsule + 0.6 * known[_BROAD + 6], 0.0)
    _take(shares, _TENDON, 0.8 * in_capsule * _sheet(away - max(lining, 0.0) - capsule / 2, capsule, edge))
    periosteum = _inside(known[_TO_BONE] - 0.5 - 0.3 * rough, edge) * _inside(known[_BROAD + 7] - 0.3, 2.0)
    _take(shares, _SYNOVIUM, 0.8 * periosteum)


@step
def _paint_leg(shares: FloatArray, known: FloatArray, traits: Traits, edge: float) -> None:
    to_skin = known[layout.LEG] + 0.8 * known[_BROAD]
    shares[_ROOM] *= _inside(to_skin, edge)
    _take(shares, _SKIN, _inside(-1.4 - to_skin, 1.0))
    _take(shares, _VESSEL, 0.6 * _inside(known[layout.ARTERY], 1.0))
    # A muscle lies right on the bone or cartilage in some places, and on a layer of fat in others.
    clearance = (0.5 if known[layout.CARTILAGE] < 4 else 2.0) * (known[_BROAD + 3] + 0.2) - known[_TO_SURFACE]
    to_muscle = known[layout.MUSCLE] - traits.muscle_reach + 1.2 * known[_BROAD + 1]
    marbling = 0.5 * _unit(1 - 6 * abs(known[_BROAD + 2])) * _unit(known[_BROAD + 6]) + 0.03 * known[_FINE + 3]
    _take(shares, _MUSCLE, _inside(max(to_muscle, to_skin + 5, clearance), 1.5 * edge) * _unit(0.97 - marbling))
    _take(shares, _VESSEL, _inside(abs(known[_MEDIUM + 1] - 1.2) + abs(known[_BROAD + 4] - 0.6) - 0.3, 0.3))
    strands = _unit(1 - abs(known[_MEDIUM + 2]) / 0.55) * _inside(known[_BROAD + 7] + 0.2, 2.5)
    _take(shares, _SEPTA, _unit(traits.texture * (strands + 0.1 + 0.08 * known[_FINE + 4])))
    _take(shares, _FAT, 1.0)
