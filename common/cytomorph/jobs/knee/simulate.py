"""Simulate a scan for each of many label maps."""

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cytomorph.errors import FileError
from cytomorph.files.disk import check_writable, write_file
from cytomorph.files.knee_tables import KneeRow, table_to_bytes
from cytomorph.files.volumes import write_volume
from cytomorph.jobs.knee.label_maps import find_label_maps, for_each_map
from cytomorph.jobs.knee.settings import SimulateSettings
from cytomorph.knee.simulation import Contrast, simulate_scan
from cytomorph.knee.simulation.scanner import PIXEL_MM
from cytomorph.workspace.folder.knee_scans import read_knee_labels
from cytomorph.workspace.progress import Progress

INDEX_FILE = "simulated.csv"

# Taken in turn rather than at random, so that even a small set has them all. The three periods share no factor.
_CONTRASTS: tuple[Contrast, ...] = ("dess", "pd-fat-suppressed", "dess", "bright-marrow")
_THICKNESSES_MM = (0.7, 0.7, 1.0, 0.7, 1.5)
_MIRRORED = (False, True, False)


def simulate(
    labels: Sequence[Path], settings: SimulateSettings, progress: Progress, *, overwrite: bool = False
) -> tuple[list[KneeRow], list[str]]:
    """Write the scans and their labels. Give the rows of the index, and a message for each map that failed."""
    maps = find_label_maps(labels, progress)
    turns = {name: turn for turn, name in enumerate(maps)}
    targets = {name: [settings.out / part / f"{name}.nii.gz" for part in ("scans", "labels")] for name in maps}
    sources = {path.resolve() for path in maps.values()}
    for path in (settings.out / INDEX_FILE, *(path for pair in targets.values() for path in pair)):
        if path.resolve() in sources:
            raise FileError(f"{path}: is one of the label maps to simulate from. Choose another folder with --out.")
        check_writable(path, overwrite=overwrite)

    def simulate_one(name: str) -> KneeRow:
        contrast = settings.contrast or _CONTRASTS[turns[name] % len(_CONTRASTS)]
        thickness = settings.slice_thickness or _THICKNESSES_MM[turns[name] % len(_THICKNESSES_MM)]
        simulated = simulate_scan(
            read_knee_labels(maps[name], settings.label_values).volume,
            np.random.default_rng([settings.seed, zlib.crc32(name.encode(errors="replace"))]),
            contrast=contrast,
            slice_thickness=thickness,
            pixel_size=settings.pixel_size or PIXEL_MM,
            mirror=_MIRRORED[turns[name] % len(_MIRRORED)],
            worn=settings.worn,
        )
        for volume, path in zip((simulated.scan, simulated.labels), targets[name], strict=True):
            write_volume(volume, path)
        return {"name": name, "contrast": contrast, "slice_thickness": thickness, "side": simulated.side}

    rows, failures = for_each_map(maps, simulate_one, "Simulating", progress, settings.jobs)
    if rows:
        write_file(settings.out / INDEX_FILE, table_to_bytes(list(rows.values())))
    return list(rows.values()), failures
