"""The values of a knee label map and what they are called, cleaning a map, and whether it has the size of a knee."""

import re

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray
from cytomorph.errors import CytomorphError
from cytomorph.surfaces.volume import Volume

BACKGROUND = 0
FEMUR = 1
FEMORAL_CARTILAGE = 2
TIBIA = 3
TIBIAL_CARTILAGE = 4
PATELLA = 5
PATELLAR_CARTILAGE = 6

NAMES = {
    FEMUR: "femur",
    FEMORAL_CARTILAGE: "femoral cartilage",
    TIBIA: "tibia",
    TIBIAL_CARTILAGE: "tibial cartilage",
    PATELLA: "patella",
    PATELLAR_CARTILAGE: "patellar cartilage",
}
CARTILAGE_OF = {FEMUR: FEMORAL_CARTILAGE, TIBIA: TIBIAL_CARTILAGE, PATELLA: PATELLAR_CARTILAGE}
# Every knee has these. A scan, a map or a model may lack the patella, so lists by bone have two or three items.
LONG_BONES = (FEMUR, TIBIA)

# Extended maps add these. Only the simulator reads them; nothing is segmented as one.
FEMORAL_LESION = 7
TIBIAL_LESION = 8
PATELLAR_LESION = 9
LESION_OF = {FEMUR: FEMORAL_LESION, TIBIA: TIBIAL_LESION, PATELLA: PATELLAR_LESION}

_WIDEST_GAP_MM = 0.8
_BONE_WORDS = {FEMUR: "fem(ur|oral)?", TIBIA: "tib(ia|ial)?", PATELLA: "pat(ella|ellar)?"}
_CARTILAGE_WORDS = frozenset({"cartilage", "cartilages", "cart"})
_FILLER_WORDS = frozenset(
    "bone articular left right l r medial lateral med lat distal proximal of the nudge nudges".split()  # noqa: SIM905
)
_OTHER_PARTS = ("menisc", "fibul", "ligament", "tendon", "muscle", "fluid", "effusion", "background")

_EXTENTS_MM = (40.0, 700.0)
# The femur's width across its condyles in millimetres and, as shares of that, their depth from front to back and how
# far they reach below their axis. In 28 manual maps these are 74 to 95, 0.75 to 0.91 and 0.26 to 0.34.
_POSSIBLE = np.array([(45, 125), (0.5, 1.3), (0.14, 0.6)])
_LIKELY = np.array([(60, 99), (0.68, 0.99), (0.21, 0.4)])
_MOST_LABELS, _MOST_BORDERS = 40, 0.12


class AnatomyError(CytomorphError):
    """A label map does not show a knee in the way that we expect."""


def structure_named(name: str) -> int | None:
    """Tell which of our values a name means, such as "Medial tibial cartilage" or "femur_1".

    Other parts of a knee give BACKGROUND, and a name that says nothing certain gives None.
    """
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    if any(word.startswith(_OTHER_PARTS) for word in words):
        return BACKGROUND
    bones = {bone for word in words for bone, pattern in _BONE_WORDS.items() if re.fullmatch(pattern, word)}
    rest = {word for word in words if not any(re.fullmatch(pattern, word) for pattern in _BONE_WORDS.values())}
    if len(bones) != 1 or rest - _CARTILAGE_WORDS - _FILLER_WORDS:
        return None
    return bones.pop() + bool(rest & _CARTILAGE_WORDS)


def bones_in(labels: Array) -> list[int]:
    """Give femur, tibia and, if the map has one, the patella."""
    return [bone for bone in CARTILAGE_OF if bone in LONG_BONES or np.any(labels == bone)]


def parsed_pairs(pairs: str | None) -> dict[int, int]:
    """Read pairs of theirs=ours, such as "5=4,6=0"."""
    return {int(theirs): int(ours) for theirs, ours in (pair.split("=") for pair in pairs.split(","))} if pairs else {}


def clean(labels: Volume) -> Volume:
    """Reduce a map in our values to bones and cartilages, and close the gaps between each bone and its cartilage."""
    return close_gaps(Volume(without_extras(labels.values), labels.affine))


def without_extras(labels: Array) -> Array:
    """Count marrow lesions as bone, and every other extra label as background."""
    table = np.zeros(256, np.uint8)
    table[[*NAMES, *LESION_OF.values()]] = [*NAMES, *LESION_OF]
    return table[labels]


def close_gaps(labels: Volume) -> Volume:
    """Give the bone any thin unlabelled layer below its cartilage: it is the dark bone plate that tracers leave out."""
    values = labels.values.copy()
    for bone, cartilage in CARTILAGE_OF.items():
        widest = (_WIDEST_GAP_MM / labels.spacing).astype(int)
        near = values[bounding_box(values == cartilage, widest + 1)]
        gaps = np.zeros(near.shape, bool)
        for axis in range(3):
            for width in range(1, widest[axis] + 1):
                _mark_gaps(np.moveaxis(near, axis, 0), bone, cartilage, width, np.moveaxis(gaps, axis, 0))
        near[gaps] = bone
    return Volume(values, labels.affine)


def _mark_gaps(labels: Array, bone: int, cartilage: int, width: int, gaps: BoolArray) -> None:
    n_starts = max(len(labels) - width - 1, 0)
    before, *between, after = (labels[step : step + n_starts] for step in range(width + 2))
    found = ((before == bone) & (after == cartilage)) | ((before == cartilage) & (after == bone))
    for layer in between:
        found &= layer == BACKGROUND
    for step in range(1, width + 1):
        gaps[step : step + n_starts] |= found


def bounding_box(mask: BoolArray, margin: Array | int = 0) -> tuple[slice, ...]:
    """Index the box around a mask, widened by `margin` voxels along each axis. An empty mask gives an empty box."""
    first_two = np.asarray(mask.any(axis=2))
    occupied = [np.flatnonzero(line) for line in (first_two.any(axis=1), first_two.any(axis=0), mask.any(axis=(0, 1)))]
    return tuple(
        slice(max(at[0] - extra, 0), at[-1] + extra + 1) if len(at) else slice(0, 0)
        for at, extra in zip(occupied, np.broadcast_to(margin, 3), strict=True)
    )


def check_extent(points: FloatArray, spacing: FloatArray) -> None:
    """Refuse labelled (n, 3) points, before any memory is taken for a mesh of them."""
    length = float(np.ptp(points, axis=0).max())
    if not _EXTENTS_MM[0] < length < _EXTENTS_MM[1]:
        raise AnatomyError(f"its labels span {length:.3g} mm, which no knee does. {_advice(spacing)}")


def doubts_about_size(condyles: FloatArray, spacing: FloatArray) -> list[str]:
    """Judge the (n, 3) points of a femur's lower end, in its own frame. Raise an AnatomyError if no knee is so."""
    width, depth = np.ptp(condyles[:, :2], axis=0)
    size = (
        f"femur is {width:.0f} mm wide and {depth:.0f} mm deep, with condyles {-2 * condyles[:, 2].min():.0f} mm high"
    )
    found = np.array([width, depth / width, -condyles[:, 2].min() / width])
    if (found.clip(*_POSSIBLE.T) != found).any():
        raise AnatomyError(f"its {size}, which no knee is. {_advice(spacing)}")
    if (found.clip(*_LIKELY.T) != found).any():
        return [f"The {size}, which is unlikely for an adult. {_advice(spacing)}"]
    return []


def _advice(spacing: FloatArray) -> str:
    return f"Check its voxel size, {' x '.join(f'{size:.3g}' for size in spacing)} mm."


def is_label_map(volume: Volume) -> bool:
    """Tell a label map from a scan, which has many more values, or at least noise."""
    lines = volume.values[::2, ::4]
    has_few_values = 1 < len(np.unique(lines[..., ::4])) <= _MOST_LABELS
    return has_few_values and bool(np.mean(lines[..., 1:] != lines[..., :-1]) < _MOST_BORDERS)
