"""Train a knee model from labelled scans."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from cytomorph.arrays import BoolArray, FloatArray
from cytomorph.errors import TrainingDataError
from cytomorph.knee.atlas.averaging import Similarity, average_bone, lay_on
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.choices import Costs, TrainingSizes
from cytomorph.knee.examples import Example, some_examples, with_thick_slices
from cytomorph.knee.learned.bone_network import BoneNetwork, bone_examples
from cytomorph.knee.learned.perceptron import Layers
from cytomorph.knee.learned.training import train_cartilage
from cytomorph.knee.locating.detector import Detection, KneeDetector
from cytomorph.knee.model import KneeModel
from cytomorph.knee.preparing import PreparedScan
from cytomorph.knee.schedule import Schedule
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume

FEWEST_KNEES = 2
# More knees than these add little to a mean shape or to finding bones, and would take memory.
_MOST_FOR_SHAPES, _MOST_FOR_BONES = 48, 150
_VARIANTS = 3
# As a share of those of a long bone.
_PATELLAR_VERTICES = 0.3

BoneRows = tuple[FloatArray, BoolArray]


class BoneExamples(NamedTuple):
    """One scan's training data for the bones: their places in its coarse copy, and examples of their surfaces."""

    coarse: Volume
    truth: Detection
    rows: list[list[BoneRows]]

    @classmethod
    def of(
        cls,
        variants: Sequence[tuple[PreparedScan, int]],
        shapes: Sequence[BoneShape],
        meshes: Sequence[Mesh],
        poses: Sequence[Similarity],
        random: np.random.Generator,
    ) -> Self:
        """Read so many columns of each bone from each variant of the scan."""
        rows = [
            [bone_examples(variant, shape, mesh, count, random) for variant, count in variants]
            for shape, mesh in zip(shapes, meshes, strict=False)
        ]
        return cls(variants[0][0].coarse, Detection(1.0, np.array([centre for _, centre in poses]), poses[0][0]), rows)


def train_model(
    examples: Sequence[Example], sizes: TrainingSizes, schedule: Schedule, costs: Costs, network: Layers = ()
) -> KneeModel:
    """Make mean shapes, a detector and bone costs. For other than gradient costs, also tune a copy of `network`."""
    end = {"gradient": 1.0, "network": 0.7}.get(costs, 0.4)
    shapes = mean_shapes(examples, sizes, schedule.part("shapes", 0.0, end / 4))
    model = _bone_model(some_examples(examples, _MOST_FOR_BONES), shapes, sizes, schedule.part("bones", end / 4, end))
    if costs == "gradient":
        return model
    return train_cartilage(
        examples, model, sizes, schedule.part("cartilage", end, 1.0), network, with_forests=costs != "network"
    )


def mean_shapes(examples: Sequence[Example], sizes: TrainingSizes, schedule: Schedule) -> tuple[BoneShape, ...]:
    """Average femur and tibia, and the patella if enough knees have one."""
    if len(examples) < FEWEST_KNEES:
        raise TrainingDataError(f"Training needs at least {FEWEST_KNEES} labelled knees, and has {len(examples)}.")
    chosen = some_examples(examples, _MOST_FOR_SHAPES)
    whole = [example for example in chosen if example.has_patella]
    step = "Averaging the bones"
    maps = schedule.part("maps", 0.0, 0.3).each(step, lambda example, _: example.labels(), chosen)

    def average(bone: int, _: np.random.Generator) -> BoneShape:
        knees, size = (chosen, sizes.vertices) if bone < 2 else (whole, round(_PATELLAR_VERTICES * sizes.vertices))
        outlines, lefts = [knee.outlines[bone] for knee in knees], [knee.is_left for knee in knees]
        return average_bone(maps[: len(knees)], outlines, lefts, size)

    return tuple(schedule.part("averages", 0.3, 1.0).each(step, average, range(2 + (len(whole) >= FEWEST_KNEES))))


def fit_bones(
    studies: Sequence[BoneExamples], shapes: tuple[BoneShape, ...], sizes: TrainingSizes, schedule: Schedule
) -> KneeModel:
    """Learn the bones' costs and the detector."""

    def fit(bone: int, random: np.random.Generator) -> BoneNetwork:
        rows = [part for study in studies if bone < len(study.rows) for part in study.rows[bone]]
        return BoneNetwork.fit(shapes[bone], rows, int(random.integers(2**32)))

    # The networks are meant to stop after a few passes.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        networks = schedule.part("networks", 0.0, 0.6).each("Learning the bones' surfaces", fit, range(len(shapes)))
    detecting = schedule.part("detector", 0.6, 1.0)
    detecting.report("Training the detector", 0.0)
    knees = [(study.coarse, study.truth) for study in studies]
    return KneeModel(shapes, KneeDetector.fit(knees, sizes.views, sizes.stumps, detecting.seed), tuple(networks))


def _bone_model(
    examples: Sequence[Example], shapes: tuple[BoneShape, ...], sizes: TrainingSizes, schedule: Schedule
) -> KneeModel:
    n_columns = sizes.bone_columns // len(examples)

    def study(example: Example, random: np.random.Generator) -> BoneExamples:
        scan, pairs = example.scan(), zip(shapes, example.outlines, strict=False)
        meshes, poses = zip(*(lay_on(shape.mean, outline, example.is_left) for shape, outline in pairs), strict=True)
        variants = [(scan, n_columns // 2)]
        variants += [(with_thick_slices(scan, random), n_columns // (2 * _VARIANTS)) for _ in range(_VARIANTS)]
        return BoneExamples.of(variants, shapes, meshes, poses, random)

    studies = schedule.part("studies", 0.0, 0.5).each("Reading the bones", study, examples)
    return fit_bones(studies, shapes, sizes, schedule.part("fitting", 0.5, 1.0))
