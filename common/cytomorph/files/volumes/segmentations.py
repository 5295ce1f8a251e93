"""3D Slicer's segmentations: NRRD files whose header names the segments, and which keep overlapping ones in layers."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cytomorph.files.errors import VolumeError
from cytomorph.files.volumes import itk
from cytomorph.files.volumes.scan import Scan
from cytomorph.knee.labels import NAMES, structure_named
from cytomorph.surfaces.volume import Volume

_MOST_SEGMENTS = 255


def read(path: Path) -> Scan:
    """Read any NRRD file, and a segmentation as one map with its values' names.

    Segments keep their values or, if there are several layers, are numbered from 1 in their order.
    """
    fields = itk.nrrd_fields(path)
    segments = [f"Segment{index}" for index in range(_MOST_SEGMENTS) if f"Segment{index}_Name" in fields]
    if not segments:
        return itk.read_nrrd(path)
    layers = list(itk.read_nrrd_layers(path, most=len(segments)))
    names = [fields[f"{segment}_Name"] for segment in segments]
    # Before version 4.11, each segment had a layer to itself.
    values = [int(fields.get(f"{segment}_LabelValue", 1)) for segment in segments]
    places = [
        int(fields.get(f"{segment}_Layer", turn if len(layers) > 1 else 0)) for turn, segment in enumerate(segments)
    ]
    if len(set(zip(places, values, strict=True))) < len(segments) or not 0 <= min(places) <= max(places) < len(layers):
        raise VolumeError("its header does not give each segment a layer and a value of its own.")
    if len(layers) == 1:
        return replace(layers[0], label_names=dict(zip(values, names, strict=True)))
    masks = [layers[place].volume.values == value for place, value in zip(places, values, strict=True)]
    merged = np.zeros(masks[0].shape, np.uint8)
    # Where segments overlap, our structures win over others, and then the smaller: cartilage over bone.
    for turn in sorted(range(len(masks)), key=lambda at: (structure_named(names[at]) in NAMES, -masks[at].sum())):
        merged[masks[turn]] = turn + 1
    return replace(layers[0], volume=Volume(merged, layers[0].volume.affine), label_names=dict(enumerate(names, 1)))
