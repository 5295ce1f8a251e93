"""Train a knee model from labelled scans."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from cytomorph.arrays import BoolArray, FloatArray
from cytomorph.errors import TrainingDataError
from cytomorph.knee.atlas.averaging import Similarity, average_bone, lay_on, pose_on
from cytomorph.knee.atlas.outlines import joint_end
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


class Atlas(NamedTuple):
    """The mean shapes, and their meshes on the bones of the knees that they were averaged from."""

    shapes: tuple[BoneShape, ...]
    meshes: Mapping[Example, Sequence[Mesh]]

    def laid_on(self, example: Example) -> tuple[Sequence[Mesh], Sequence[Similarity]]:
        """Give the mean shapes deformed onto a knee's bones, and the similarities that carry them close."""
        pairs, is_left = list(zip(self.shapes, example.outlines, strict=False)), example.is_left
        meshes = self.meshes.get(example) or [lay_on(shape.mean, outline, is_left)[0] for shape, outline in pairs]
        return meshes, [
            pose_on(joint_end(shape.mean.vertices, shape.bone), outline, is_left) for shape, outline in pairs
        ]


def train_model(
    examples: Sequence[Example], sizes: TrainingSizes, schedule: Schedule, costs: Costs, network: Layers = ()
) -> KneeModel:
    """Make mean shapes, a detector and bone costs. For other than gradient costs, also tune a copy of `network`."""
    end = {"gradient": 1.0, "network": 0.7}.get(costs, 0.4)
    atlas = mean_shapes(examples, sizes, schedule.part("shapes", 0.0, end / 4))
    model = _bone_model(some_examples(examples, _MOST_FOR_BONES), atlas, sizes, schedule.part("bones", end / 4, end))
    if costs == "gradient":
        return model
    return train_cartilage(
        examples, model, sizes, schedule.part("cartilage", end, 1.0), network, with_forests=costs != "network"
    )


def mean_shapes(examples: Sequence[Example], sizes: TrainingSizes, schedule: Schedule) -> Atlas:
    """Average femur and tibia, and the patella if enough knees have one."""
    if len(examples) < FEWEST_KNEES:
        raise TrainingDataError(f"Training needs at least {FEWEST_KNEES} labelled knees, and has {len(examples)}.")
    chosen = some_examples(examples, _MOST_FOR_SHAPES)
    whole = [example for example in chosen if example.has_patella]
    step = "Averaging the bones"
    maps = schedule.part("maps", 0.0, 0.3).each(step, lambda example, _: example.labels(), chosen)

    def average(bone: int, _: np.random.Generator) -> tuple[BoneShape, Sequence[Mesh]]:
        knees, size = (chosen, sizes.vertices) if bone < 2 else (whole, round(_PATELLAR_VERTICES * sizes.vertices))
        outlines, lefts = [knee.outlines[bone] for knee in knees], [knee.is_left for knee in knees]
        return average_bone(maps[: len(knees)], outlines, lefts, size)

    bones = schedule.part("averages", 0.3, 1.0).each(step, average, range(2 + (len(whole) >= FEWEST_KNEES)))
    # The knees with a patella come first.
    laid = {knee: [meshes[index] for _, meshes in bones if index < len(meshes)] for index, knee in enumerate(chosen)}
    return Atlas(tuple(shape for shape, _ in bones), laid)


def fit_bones(
    studies: Sequence[BoneExamples], shapes: tuple[BoneShape, ...], sizes: TrainingSizes, schedule: Schedule
) -> KneeModel:
    """Learn the bones' costs and the detector."""

    def fit(bone: int, random: np.random.Generator) -> BoneNetwork:
        rows = [part for study in studies if bone < len(study.rows) for part in study.rows[bone]]
        return BoneNetwork.fit(shapes[bone], rows, random)

    networks = schedule.part("networks", 0.0, 0.5).each("Learning the bones' surfaces", fit, range(len(shapes)))
    knees = [(study.coarse, study.truth) for study in studies]
    detector = KneeDetector.fit(knees, sizes.views, sizes.stumps, schedule.part("detector", 0.5, 1.0))
    return KneeModel(shapes, detector, tuple(networks))


def _bone_model(examples: Sequence[Example], atlas: Atlas, sizes: TrainingSizes, schedule: Schedule) -> KneeModel:
    n_columns = sizes.bone_columns // len(examples)

    def study(example: Example, random: np.random.Generator) -> BoneExamples:
        scan = example.scan()
        variants = [(scan, n_columns // 2)]
        variants += [(with_thick_slices(scan, random), n_columns // (2 * _VARIANTS)) for _ in range(_VARIANTS)]
        return BoneExamples.of(variants, atlas.shapes, *atlas.laid_on(example), random)

    studies = schedule.part("studies", 0.0, 0.5).each("Reading the bones", study, examples)
    return fit_bones(studies, atlas.shapes, sizes, schedule.part("fitting", 0.5, 1.0))
