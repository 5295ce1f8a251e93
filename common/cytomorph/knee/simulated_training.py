"""Train a model for any contrast from label maps alone, on scans that vary more than real ones (Billot et al. 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.knee.atlas.averaging import Similarity
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.choices import TrainingSizes
from cytomorph.knee.examples import Example
from cytomorph.knee.graphs import GraphSize, KneeGraph, gaps_between
from cytomorph.knee.learned.column_training import READ_DEPTHS, LabelledColumns, TrainingKnee, fit_network, true_depths
from cytomorph.knee.model import KneeModel
from cytomorph.knee.preparing import PreparedScan
from cytomorph.knee.profiles import Profiles
from cytomorph.knee.schedule import Schedule
from cytomorph.knee.simulation.anatomy import Anatomy
from cytomorph.knee.simulation.phantom import Phantom
from cytomorph.knee.simulation.randomising import draw_contrast, paint_columns
from cytomorph.knee.simulation.scanner import Protocol
from cytomorph.knee.training import BoneExamples, fit_bones, mean_shapes
from cytomorph.surfaces.columns import Columns
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import CANONICAL_AXES, Volume

# Long enough to be read from a base that is off by 3 mm either way.
_COLUMNS = GraphSize(max_thickness=20, max_gap=40, smoothness=2, n_nodes=67, spacing=0.3)
_WHOLE_PHANTOMS, _CONTRASTS_EACH = 2, 3
_WORN_SHARE = 0.8
# Sagittal, coronal and axial slices, and how often each is taken.
_AXES = (CANONICAL_AXES, CANONICAL_AXES[:, [2, 1, 0]], CANONICAL_AXES[:, [1, 2, 0]])
_AXES_CHANCES = (0.76, 0.16, 0.08)
_THICKNESSES_MM, _THICKNESS_CHANCES = ((0.6, 1.0), (1.0, 2.0), (2.0, 5.0)), (0.34, 0.32, 0.34)
_PAINTED_MM = 12.0


@dataclass(frozen=True)
class _Knee:
    """An anatomy with the mean shapes laid on its bones."""

    anatomy: Anatomy
    meshes: Sequence[Mesh]
    poses: Sequence[Similarity]


def train_on_simulations(examples: Sequence[Example], sizes: TrainingSizes, schedule: Schedule) -> KneeModel:
    """Make mean shapes, a detector, bone costs and the column network. The examples' scans are never read."""
    atlas = mean_shapes(examples, sizes, schedule.part("shapes", 0.0, 0.08))
    shapes = atlas.shapes

    def prepare(example: Example, random: np.random.Generator) -> _Knee:
        return _Knee(Anatomy.of(example.read_labels(), random), *atlas.laid_on(example))

    knees = schedule.part("anatomies", 0.08, 0.14).each("Laying out the soft tissues", prepare, examples)
    n_columns = sizes.bone_columns // (len(knees) * _WHOLE_PHANTOMS * _CONTRASTS_EACH) + 1
    studies = schedule.part("scans", 0.14, 0.24).each(
        "Simulating whole scans", lambda knee, random: _whole_scans(knee, shapes, n_columns, random), knees
    )
    model = fit_bones([one for knee in studies for one in knee], shapes, sizes, schedule.part("bones", 0.24, 0.32))
    del studies
    count = -(-sizes.phantoms // len(knees))
    joints = schedule.part("joints", 0.32, 0.55).each(
        "Simulating joints", lambda knee, random: _joints(knee, shapes, count, random), knees
    )
    training = schedule.part("network", 0.55, 1.0)
    return replace(
        model, network=fit_network([one for knee in joints for one in knee], shapes, sizes.column_steps, training)
    )


def _draw_protocol(finest_pixel: float, random: np.random.Generator) -> Protocol:
    thickness = random.uniform(*_THICKNESSES_MM[random.choice(3, p=_THICKNESS_CHANCES)])
    pixel = finest_pixel * (1.05 / finest_pixel) ** random.random() ** 2
    return Protocol.draw(max(thickness, pixel), pixel, _AXES[random.choice(3, p=_AXES_CHANCES)], random)


def _whole_scans(
    knee: _Knee, shapes: Sequence[BoneShape], n_columns: int, random: np.random.Generator
) -> list[BoneExamples]:
    studies = []
    for _ in range(_WHOLE_PHANTOMS):
        phantom = Phantom.draw(knee.anatomy, random, worn=random.random() < _WORN_SHARE)
        meshes = [mesh.transformed(pose) for mesh, pose in zip(knee.meshes, phantom.poses, strict=False)]
        poses = [
            (moved[:3, :3] @ matrix, moved[:3] @ np.append(shift, 1))
            for (matrix, shift), moved in zip(knee.poses, phantom.poses, strict=False)
        ]
        contrasts = [draw_contrast(random) for _ in range(_CONTRASTS_EACH)]
        for scan in _draw_protocol(0.5, random).scans(phantom, contrasts, random):
            studies.append(BoneExamples.of([(PreparedScan.of(scan), n_columns)], shapes, meshes, poses, random))
    return studies


def _joints(knee: _Knee, shapes: Sequence[BoneShape], count: int, random: np.random.Generator) -> list[TrainingKnee]:
    graph = KneeGraph.around([mesh.smoothed(6) for mesh in knee.meshes], shapes, _COLUMNS, 1)
    shapes = shapes[: len(knee.meshes)]
    return [_joint(knee.anatomy, graph, shapes, random) for _ in range(count)]


def _joint(
    anatomy: Anatomy, graph: KneeGraph, shapes: Sequence[BoneShape], random: np.random.Generator
) -> TrainingKnee:
    """Paint a phantom around its cartilage only, and read each tissue on columns that start a little off the bone."""
    phantom = Phantom.draw(anatomy, random, worn=random.random() < _WORN_SHARE)
    protocol = _draw_protocol(0.33, random)
    bias, roughness = random.normal(0.1, 0.2), random.uniform(0.15, 0.6)
    columns = [
        _displaced(own, pose, bias + roughness * _waves(shape.mean, random))
        for own, pose, shape in zip(graph.columns, phantom.poses, shapes, strict=False)
    ]
    gaps = gaps_between([own.points[:, own.base] for own in columns], [shape.zone for shape in shapes])
    zones = [replace(own, points=own.points[shape.zone]) for own, shape in zip(columns, shapes, strict=True)]
    ends = np.concatenate([own.points[:, [0, -1]].reshape(-1, 3) for own in zones])
    grid = protocol.grid(ends.min(axis=0) - 2, ends.max(axis=0) + 2)
    slices = range(len(grid.values))
    shares = np.stack([protocol.tissue_shares(phantom, grid, index, _PAINTED_MM) for index in slices], axis=1)
    noise = np.array([protocol.noise(grid.values.shape[1:], random) for _ in slices])

    def profiles(values: FloatArray, own: Columns) -> Profiles:
        return Profiles(PreparedScan(Volume(values, grid.affine), grid, grid), own, np.arange(len(own.points)))

    bones = []
    for shape, own, distances in zip(shapes, zones, gaps, strict=True):
        read = profiles(noise, own).at_depths(READ_DEPTHS)
        channels = np.stack([np.rint(profiles(share, read.columns).values).astype(np.uint8) for share in shares], -1)
        truth = true_depths(profiles(noise, own), shape.bone, phantom.labels_at)
        bones.append(LabelledColumns(channels, read.values.astype(np.float16), distances, read.blur, truth))
    return TrainingKnee(LabelledColumns.joined(bones), grid.spacing, paint_columns)


def _waves(mesh: Mesh, random: np.random.Generator) -> FloatArray:
    """Draw a smooth value of about unit variance at each vertex, with ripples on it."""
    frequencies = random.normal(0, 1, (3, 12)) * np.repeat([0.08, 0.2, 0.6], 4)
    heights = np.repeat([0.5, 0.45, 0.2], 4)
    return np.sin(mesh.vertices @ frequencies + random.uniform(0, 2 * np.pi, 12)) @ heights


def _displaced(columns: Columns, pose: FloatArray, offsets: FloatArray) -> Columns:
    """Move columns with their bone, and each along itself by so many millimetres."""
    scale = abs(np.linalg.det(pose[:3, :3])) ** (1 / 3)
    base = round(-READ_DEPTHS[0] / columns.spacing)
    heights = columns.base + (offsets.clip(-2, 2) + READ_DEPTHS[:, None]) / (scale * columns.spacing)
    points = np.stack([columns.at(level) for level in heights], axis=1) @ pose[:3, :3].T + pose[:3, 3]
    return Columns(points.astype(np.float32), base, columns.spacing)
