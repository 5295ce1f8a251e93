"""Draw a knee, simulate its scan, and take that through the same jobs as a user's own."""

from pathlib import Path

import numpy as np

from cytomorph.errors import CytomorphError
from cytomorph.files.knee_models import load_knee_model
from cytomorph.files.volumes import read_labels, write_volume
from cytomorph.jobs.demo.settings import DemoSettings
from cytomorph.jobs.knee.segment import segment
from cytomorph.jobs.knee.settings import SegmentSettings
from cytomorph.knee.atlas.shape import draw_labels
from cytomorph.knee.labels import CARTILAGE_OF, FEMUR, NAMES
from cytomorph.knee.scoring import score_labels
from cytomorph.knee.simulation import simulate_scan
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.folder.artefacts import FolderArtefacts
from cytomorph.workspace.folder.knee_results import NewResults
from cytomorph.workspace.knees import LABELS_FILE, REPORT_FILE, KneeWorkspace
from cytomorph.workspace.progress import Progress

_DEFECT_RADIUS_MM = 7.0
# At the later visit, as multiples of the cartilage's signal.
_FLUID, _NOISE = 2.2, 0.03


def demonstrate_knee(settings: DemoSettings, progress: Progress) -> str:
    """Simulate and segment a knee in the demo's folder, and describe the result."""
    out = Path(settings.out, "knee")
    scan, result = out / "scan.nii.gz", out / "result"
    progress.update("Simulating scans of a synthetic knee", 0.0)
    rng = np.random.default_rng(settings.seed)
    model = load_knee_model()
    labels = draw_labels(model.shapes, model.detector.centres, rng, voxel=0.5)
    knee = simulate_scan(labels, rng, slice_thickness=1.0, pixel_size=0.5)
    write_volume(knee.scan, scan)
    write_volume(_with_defect(knee.scan, knee.labels, rng), out / "later-scan.nii.gz")
    write_volume(knee.labels, out / "true-labels.nii.gz")

    results = NewResults({"synthetic": scan}, result, is_single=True, overwrite=True)
    outcome = segment(KneeWorkspace(results, FolderArtefacts(), progress), SegmentSettings(jobs=settings.jobs))
    if outcome.failures:
        raise CytomorphError(outcome.failures[0].message)
    scores = score_labels(read_labels(result / LABELS_FILE), knee.labels)
    return "\n".join(
        [
            "Segmented the simulated scan of a synthetic knee.\n",
            *(
                f"{NAMES[value]:18} Dice {score.dice:.2f}, surface error {score.unsigned:.2f} mm"
                for value, score in scores.items()
            ),
            "\nThis knee is drawn from the model's own shapes; expect larger errors on real scans.",
            f"Open {result / REPORT_FILE} to see the outlines, the thickness maps and the measurements.",
        ]
    )


def _with_defect(scan: Volume, labels: Volume, rng: np.random.Generator) -> Volume:
    """Put fluid in place of a round patch of cartilage, on the lowest part of a right knee's medial condyle."""
    voxels = np.argwhere(labels.values == CARTILAGE_OF[FEMUR])
    points = labels.to_points(voxels)
    medial = points[points[:, 0] > points[:, 0].mean()]
    centre = medial[medial[:, 2] < medial[:, 2].min() + 2].mean(axis=0)
    values, usual = scan.values.astype(np.float32), np.median(scan.values[tuple(voxels.T)])
    values[tuple(voxels[np.linalg.norm(points - centre, axis=1) < _DEFECT_RADIUS_MM].T)] = _FLUID * usual
    values += _NOISE * usual * rng.standard_normal(values.shape, np.float32)
    return Volume(np.abs(values).astype(scan.values.dtype), scan.affine)
