"""What the values of somebody else's label map mean. Each is accounted for, or the map is refused."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from cytomorph.arrays import FloatArray, IntArray
from cytomorph.knee.labels import (
    BACKGROUND,
    CARTILAGE_OF,
    FEMUR,
    LESION_OF,
    LONG_BONES,
    NAMES,
    PATELLA,
    PATELLAR_CARTILAGE,
    TIBIA,
    AnatomyError,
    check_extent,
    parsed_pairs,
    structure_named,
)
from cytomorph.surfaces.volume import Volume

_PROBES = 1500
# Each probed voxel looks at the values on a sphere around it.
_TURNS = np.arange(40) + 0.5
_HEIGHTS = 1 - 2 * _TURNS / len(_TURNS)
_SPHERE = np.column_stack([*np.sqrt(1 - _HEIGHTS**2) * [np.cos(2.4 * _TURNS), np.sin(2.4 * _TURNS)], _HEIGHTS])
_NEAR_MM, _FAR_MM = 4.0, 9.0
# The share of a value's surroundings that is one bone. In 28 manual maps it is over 0.6 for marrow lesions, 0.42 to
# 0.49 for the bone's cartilage, and at most 0.15 for anything else.
_INSIDE, _ON, _CLEAR = 0.56, 0.33, 0.22
# The share of its own kind around a bone's voxels is over 0.75, and around cartilage under 0.45.
_SOLID = 0.6
_SMALLEST_BONE_MM3, _SMALLEST_PATELLA_MM3, _SMALLEST_PLATE_MM3, _SPECK_MM3 = 20_000, 5000, 300, 30
# Femoral cartilage spreads by 9 to 12 mm around its best plane, and tibial cartilage by 1 to 3 mm.
_BETWEEN_DEPTHS_MM = 4.5
_PLATES_APART_MM = 25.0
_MEANINGS = NAMES | {LESION_OF[bone]: f"part of the {NAMES[bone]}" for bone in CARTILAGE_OF}


@dataclass(frozen=True)
class _Part:
    """The voxels of one value: their volume, some of their places, and the values around each of those."""

    volume: float
    points: FloatArray
    near: IntArray
    far: IntArray
    value: int

    @property
    def is_solid(self) -> bool:
        return bool(np.mean(self.near == self.value) > _SOLID)

    def share_of(self, values: list[int]) -> float:
        return int(np.isin(self.near, values).sum()) / max(int(np.sum(self.near != self.value)), 1)

    def lies_on(self, bone: list[int]) -> bool:
        return not self.is_solid and _ON < self.share_of(bone) <= _INSIDE

    def strays(self, bone: list[int], other: list[int]) -> bool:
        """Whether some of it lies on the other bone or far from its own, as when one value is all cartilage."""
        on_own, on_other = (np.isin(self.near, values).sum(axis=1) for values in (bone, other))
        is_far = (on_own == 0) & ~np.isin(self.far, bone).any(axis=1)
        return bool(np.mean(on_other > on_own) > 0.15 or is_far.mean() > 0.05)


def in_our_values(labels: Volume, names: Mapping[int, str], pairs: str | None) -> tuple[Volume, list[str]]:
    """Translate a map of bytes into the values of `knee.labels`, and say what was concluded about it.

    Parameters
    ----------
    names
        What the file's header calls its values.
    pairs
        The user's theirs=ours, which overrule the names.

    Raises
    ------
    AnatomyError
        If a value could be cartilage or bone but is not surely so, or does not lie where its name says.
    """
    parts = _parts(labels)
    named = {value: ours for value, name in names.items() if (ours := structure_named(name)) is not None}
    given = {value: ours for value, ours in (named | parsed_pairs(pairs)).items() if value in parts}
    meanings = given | _find_bones(parts, given)
    for bone in LONG_BONES:
        meanings |= _find_around(bone, parts, meanings, given)
    meanings |= _find_patella(parts, meanings)
    rest = [value for value in parts if value not in meanings]
    for value in rest:
        _check_clear(parts[value], meanings)
    table = np.zeros(256, np.uint8)
    table[list(meanings)] = list(meanings.values())
    read = [
        f"{value} as {_MEANINGS[ours]}"
        for value, ours in sorted(meanings.items())
        if value not in given and ours in _MEANINGS and not (value == ours and ours in NAMES)
    ]
    left_out = [str(value) for value in parts if value not in given and meanings.get(value) not in _MEANINGS]
    notes = [f"By where they lie, read the values {', '.join(read)}."] if read else []
    if left_out:
        notes.append(f"Left out the values {', '.join(left_out)}, which lie on no bone.")
    return Volume(table[labels.values], labels.affine), notes


def _refuse(cause: str, example: str = "5=1,1=2") -> NoReturn:
    raise AnatomyError(f"{cause} Say what the values mean with --label-values, such as {example}.")


def _parts(labels: Volume) -> dict[int, _Part]:
    places = np.flatnonzero(labels.values)
    if not len(places):
        raise AnatomyError("the label map is empty.")
    values, parts = labels.values.ravel()[places], {}
    last = np.array(labels.values.shape) - 1
    for value in np.flatnonzero(np.bincount(values)).tolist():
        own = places[values == value]
        probes = np.random.default_rng(0).choice(own, min(len(own), _PROBES), replace=False)
        indices = np.column_stack(np.unravel_index(probes, labels.values.shape))
        spheres = (np.rint(indices[:, None] + reach * _SPHERE / labels.spacing) for reach in (_NEAR_MM, _FAR_MM))
        near, far = (labels.values[tuple(np.moveaxis(at.clip(0, last).astype(int), 2, 0))] for at in spheres)
        parts[value] = _Part(len(own) * float(labels.spacing.prod()), labels.to_points(indices), near, far, value)
    check_extent(np.concatenate([part.points for part in parts.values()]), labels.spacing)
    return parts


def _values_of(structure: int, meanings: Mapping[int, int]) -> list[int]:
    return [value for value, ours in meanings.items() if ours == structure]


def _find_bones(parts: Mapping[int, _Part], given: Mapping[int, int]) -> dict[int, int]:
    """Find femur and tibia.

    The bones are the large solid values, and the femur is the one whose cartilage curves around it.
    """
    for bone in LONG_BONES:
        if (values := _values_of(bone, given)) and not any(parts[value].is_solid for value in values):
            _refuse(f"label {values[0]} is given as the {NAMES[bone]}, but is too thin for a bone.")
    lacking = [bone for bone in LONG_BONES if bone not in given.values()]
    # A large patella has a fifth of the femur's volume.
    smallest = max(_SMALLEST_BONE_MM3, max(part.volume for part in parts.values()) / 4)
    solids = [value for value, part in parts.items() if value not in given and part.is_solid and part.volume > smallest]
    found = {bone: bone for bone in lacking if bone in solids}
    others = [value for value in solids if value not in found]
    unfilled = [bone for bone in lacking if bone not in found]
    # A third solid of their size, such as a muscle, leaves it open which two are the bones.
    if len(others) == len(unfilled):
        found |= dict(zip(others, unfilled, strict=True))
    femur, tibia = (_cartilage_depth(parts, _values_of(bone, {**given, **found})) for bone in LONG_BONES)
    is_swapped = (femur or _BETWEEN_DEPTHS_MM) < (tibia or _BETWEEN_DEPTHS_MM)
    if is_swapped and not (femur and tibia and len(found) == 2):
        _refuse("by their cartilage, the labels of the femur and the tibia are swapped.", "1=3,2=4,3=1,4=2")
    if not (femur and tibia) and any(value != bone for value, bone in found.items()):
        _refuse("it is not clear which labels are the femur and the tibia.")
    return {value: FEMUR + TIBIA - bone for value, bone in found.items()} if is_swapped else found


def _cartilage_depth(parts: Mapping[int, _Part], bone: list[int]) -> float:
    """Measure how far what lies on a bone spreads around its best plane, or give 0 if nothing does."""
    layers = [part.points for part in parts.values() if part.volume > _SMALLEST_PLATE_MM3 and part.lies_on(bone)]
    return float(np.sqrt(np.linalg.eigvalsh(np.cov(np.concatenate(layers).T))[0].clip(1e-6))) if layers else 0.0


def _find_around(
    bone: int, parts: Mapping[int, _Part], meanings: Mapping[int, int], given: Mapping[int, int]
) -> dict[int, int]:
    """Account for the values in a bone and on it."""
    cartilage = CARTILAGE_OF[bone]
    own, other = _values_of(bone, meanings), _values_of(FEMUR + TIBIA - bone, meanings)
    known = [parts[value] for value in _values_of(cartilage, given)]
    unknown = [part for value, part in parts.items() if value not in meanings]
    if not own:
        is_ours = all(meanings.get(value, value) == value and value in NAMES for value in parts)
        return {cartilage: cartilage} if is_ours and bone not in parts and cartilage in parts else {}
    for part in known:
        if part.volume > _SPECK_MM3 and part.share_of(own) < max(_CLEAR, part.share_of(other)):
            _refuse(f"label {part.value} is given as {NAMES[cartilage]}, but does not lie on the {NAMES[bone]}.")
    layers = [part for part in unknown if part.lies_on(own) and not part.strays(own, other)]
    layers = [part for part in layers if part.volume > _SMALLEST_PLATE_MM3 or part.value == cartilage]
    if len(known + layers) > 1 and not (bone == TIBIA and _are_two_plates(known + layers)):
        layers = [part for part in layers if part.value == cartilage]
    inside = {
        part.value: LESION_OF[bone] for part in unknown if part.share_of(own) > _INSIDE and part.value != cartilage
    }
    return inside | {part.value: cartilage for part in layers}


def _are_two_plates(parts: list[_Part]) -> bool:
    first, second, *more = sorted(parts, key=lambda part: part.volume)
    distance = np.linalg.norm(first.points.mean(axis=0) - second.points.mean(axis=0))
    return not more and bool(distance > _PLATES_APART_MM) and second.volume < 4 * first.volume


def _find_patella(parts: Mapping[int, _Part], meanings: Mapping[int, int]) -> dict[int, int]:
    """Find the patella and what lies on it.

    It is the one small bone that, unlike the fibula, lies nearest to the femur.
    """
    femur, tibia = ([parts[value].points for value in _values_of(bone, meanings)] for bone in LONG_BONES)
    if not (femur and tibia):
        return {}
    centres = np.array([np.concatenate(bone).mean(axis=0) for bone in (femur, tibia)])
    bones = [value for value, ours in meanings.items() if ours in LONG_BONES]
    clear = [part for value, part in parts.items() if value not in meanings and part.share_of(bones) < _CLEAR]
    patella = _values_of(PATELLA, meanings) or [
        part.value
        for part in clear
        if part.is_solid
        and _SMALLEST_PATELLA_MM3 < part.volume < 10 * _SMALLEST_PATELLA_MM3
        and np.linalg.norm(centres - part.points.mean(axis=0), axis=1).argmin() == 0
    ]
    if len(patella) != 1:
        return {}
    found = {part.value: PATELLAR_CARTILAGE for part in clear if part.share_of(patella) > _CLEAR}
    # The patella is so thin that a lesion in it may lie as much on it as its cartilage does, but it is far smaller.
    largest = max((parts[value].volume for value in found if parts[value].share_of(patella) <= _INSIDE), default=0)
    found |= {
        value: LESION_OF[PATELLA]
        for value in found
        if parts[value].share_of(patella) > _INSIDE or parts[value].volume < largest / 4
    }
    return found | {patella[0]: PATELLA}


def _check_clear(part: _Part, meanings: Mapping[int, int]) -> None:
    """Only what lies on neither bone may be left out unasked."""
    if part.volume < _SPECK_MM3:
        return
    for bone in LONG_BONES:
        if not (values := _values_of(bone, meanings)):
            _refuse(f"label {bone}, the {NAMES[bone]}, is absent, so it is not clear what label {part.value} is.")
        if part.share_of(values) > _CLEAR:
            _refuse(
                f"label {part.value} lies on the {NAMES[bone]}, but it is not clear that it is the bone's cartilage.",
                f"{part.value}={CARTILAGE_OF[bone]} if it is, and {part.value}={BACKGROUND} if it is not",
            )
