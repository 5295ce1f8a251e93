"""Labelled scans: checked and measured for training, and augmented so that a model is not tied to one protocol."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from isal import isal_zlib

from cytomorph.arrays import FloatArray
from cytomorph.errors import TrainingDataError
from cytomorph.knee import gradients
from cytomorph.knee.atlas.outlines import MIRROR, Outline, align
from cytomorph.knee.labels import CARTILAGE_OF, LONG_BONES, NAMES, PATELLA, PATELLAR_CARTILAGE, bounding_box, clean
from cytomorph.knee.preparing import PreparedScan, block_means
from cytomorph.knee.profiles import Profiles
from cytomorph.knee.schedule import spread
from cytomorph.surfaces.volume import Volume

_PROBES = 3000
_LEAST_SEEN = 0.9
# By how much the gradient costs must dip along a labelled outline, and how far from it in millimetres.
_LEAST_DIP, _FURTHEST_DIP = 0.04, 1.3
_WORST_RESEMBLANCE = 3.0
_SMALLEST_PATELLA_MM3 = 5000

_SLICE_THICKNESSES = (1.5, 5.0)
_NOISE_PERIOD = 500_009


@dataclass(frozen=True, eq=False)
class Example:
    """One labelled knee. Its scan is read again when needed, so that many knees fit in memory.

    It has no scan if scans are to be simulated from it, and no third outline if its labels have no whole patella.
    `read_labels` gives the map as it is, and `labels` gives it cleaned.
    """

    read_scan: Callable[[], Volume] | None
    read_labels: Callable[[], Volume]
    labels: Callable[[], Volume]
    outlines: tuple[Outline, ...]
    is_left: bool

    @classmethod
    def checked(
        cls, read_scan: Callable[[], Volume] | None, read_labels: Callable[[], Volume], right_femur: FloatArray
    ) -> Self:
        """Refuse labels that are not those of this scan's knee. `right_femur` is the joint end of any right femur."""
        labels = clean(read_labels())
        for value in (value for bone in LONG_BONES for value in (bone, CARTILAGE_OF[bone])):
            if not np.any(labels.values == value):
                raise TrainingDataError(f"its labels have no {NAMES[value]} (value {value}).")
        outlines = tuple(Outline.of(labels, bone) for bone in LONG_BONES)
        if any(len(outline.points) < 100 for outline in outlines):
            raise TrainingDataError("its labels hold too little of the femur or the tibia.")
        if read_scan:
            _check_on_scan(PreparedScan.of(read_scan()), outlines)
        outlines += (Outline.of(labels, PATELLA),) if _has_whole_patella(labels) else ()
        right, left = (align(right_femur @ flip, outlines[0])[2] for flip in (np.eye(3), MIRROR))
        is_upright = outlines[0].centre[2] > outlines[1].centre[2]
        if not is_upright or not min(right, left) < _WORST_RESEMBLANCE:
            raise TrainingDataError(
                "its femur label does not have the shape and the position of a femur. Check the label values, and "
                "that the header gives the scan's orientation."
            )
        return cls(read_scan, read_labels, _deflated(labels), outlines, left < right)

    @property
    def has_patella(self) -> bool:
        """Whether its labels have a whole patella."""
        return len(self.outlines) > len(LONG_BONES)

    def scan(self) -> PreparedScan:
        """Read and prepare its scan."""
        assert self.read_scan
        return PreparedScan.of(self.read_scan())


def some_examples(examples: Sequence[Example], most: int) -> list[Example]:
    """Take at most so many knees: first those with a patella, and then others."""
    whole = spread([example for example in examples if example.has_patella], most)
    return whole + spread([example for example in examples if not example.has_patella], most - len(whole))


def _deflated(labels: Volume) -> Callable[[], Volume]:
    """Keep a label map in a hundredth of its room, as reading and checking it again is slow."""
    content, shape, affine = isal_zlib.compress(labels.values.tobytes()), labels.values.shape, labels.affine
    return lambda: Volume(np.frombuffer(isal_zlib.decompress(content), np.uint8).reshape(shape), affine)


def _has_whole_patella(labels: Volume) -> bool:
    is_patella = labels.values == PATELLA
    parts = zip(bounding_box(is_patella), is_patella.shape, strict=True)
    is_inside = all(part.start > 0 and part.stop < size for part, size in parts)
    is_large = np.count_nonzero(is_patella) * labels.spacing.prod() > _SMALLEST_PATELLA_MM3
    return bool(is_inside and is_large and np.any(labels.values == PATELLAR_CARTILAGE))


def _check_on_scan(scan: PreparedScan, outlines: tuple[Outline, ...]) -> None:
    for outline in outlines:
        points, normals = outline.points[:_PROBES], outline.normals[:_PROBES]
        profiles = Profiles.straight(scan, points, normals, np.arange(len(points)), 5.0, 0.4)
        costs = gradients.bone_costs(profiles).mean(axis=0)
        has_edge = np.median(costs) - costs.min() > _LEAST_DIP and abs(profiles.offsets[costs.argmin()]) < _FURTHEST_DIP
        if not has_edge or scan.sees(points).mean() < _LEAST_SEEN:
            raise TrainingDataError(
                f"its labels do not lie on the scan: the {NAMES[outline.bone]}'s outline follows no edge in it. "
                "They may be flipped, shifted, or those of another scan."
            )


def with_thick_slices(scan: PreparedScan, random: np.random.Generator) -> PreparedScan:
    """Merge slices as a clinical protocol would, mostly along the coarsest axis, and change contrast and noise."""
    volume = scan.volume
    axis = int(volume.spacing.argmax() if random.random() < 0.75 else random.integers(3))
    factor = max(round(random.uniform(*_SLICE_THICKNESSES) / volume.spacing[axis]), 1)
    merged = block_means(volume, np.where(np.arange(3) == axis, factor, 1))
    values = merged.values ** np.float32(np.exp(random.normal(0, 0.25)))
    # Drawing noise is slow, and no column is long enough to see it repeat.
    values += np.resize(random.normal(0, random.uniform(0, 0.06), _NOISE_PERIOD).astype(np.float32), values.shape)
    return PreparedScan.of(Volume(np.abs(values, out=values), merged.affine))
