"""Simulate a scan for each of many label maps."""

import zlib

import numpy as np

from cytomorph.dataset import ImageRef
from cytomorph.files.knee_tables import KneeRow, table_to_bytes
from cytomorph.files.volumes import volume_to_bytes
from cytomorph.jobs.batch import Failure
from cytomorph.jobs.knee.batch import for_each_map
from cytomorph.jobs.knee.settings import SimulateSettings
from cytomorph.knee.simulation import Contrast, simulate_scan
from cytomorph.knee.simulation.scanner import PIXEL_MM
from cytomorph.workspace.knees import KneeWorkspace, LabelMapSource

INDEX_FILE = "simulated.csv"

# Taken in turn rather than at random, so that even a small set has them all. The three periods share no factor.
_CONTRASTS: tuple[Contrast, ...] = ("dess", "pd-fat-suppressed", "dess", "bright-marrow")
_THICKNESSES_MM = (0.7, 0.7, 1.0, 0.7, 1.5)
_MIRRORED = (False, True, False)


def simulate(
    workspace: KneeWorkspace[LabelMapSource], settings: SimulateSettings
) -> tuple[list[KneeRow], list[Failure]]:
    """Write the scans and their labels. Give the rows of the index, and the maps that failed."""
    maps, artefacts, index = workspace.knees, workspace.artefacts, str(settings.out / INDEX_FILE)
    turns = {image: turn for turn, image in enumerate(maps.list())}
    targets = {one: [str(settings.out / part / f"{one.name}.nii.gz") for part in ("scans", "labels")] for one in turns}
    for name in (index, *(name for pair in targets.values() for name in pair)):
        artefacts.check_writable(name)

    def simulate_one(image: ImageRef) -> KneeRow:
        contrast = settings.contrast or _CONTRASTS[turns[image] % len(_CONTRASTS)]
        thickness = settings.slice_thickness or _THICKNESSES_MM[turns[image] % len(_THICKNESSES_MM)]
        simulated = simulate_scan(
            maps.read_labels(image).volume,
            np.random.default_rng([settings.seed, zlib.crc32(image.name.encode(errors="replace"))]),
            contrast=contrast,
            slice_thickness=thickness,
            pixel_size=settings.pixel_size or PIXEL_MM,
            mirror=_MIRRORED[turns[image] % len(_MIRRORED)],
            worn=settings.worn,
        )
        for volume, name in zip((simulated.scan, simulated.labels), targets[image], strict=True):
            artefacts.write(name, volume_to_bytes(volume, name))
        return {"name": image.name, "contrast": contrast, "slice_thickness": thickness, "side": simulated.side}

    rows, failures = for_each_map(list(turns), simulate_one, "Simulating", workspace.progress, settings.jobs)
    if rows:
        artefacts.write(index, table_to_bytes(list(rows.values())))
    return list(rows.values()), failures
