"""Forests whose pixels point at a landmark, in frames that are scaled to the specimen. Both rivals use them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.errors import ModelError, TrainingDataError
from cytomorph.forest.trees import Forest
from cytomorph.landmarks.parameters import Parameters
from cytomorph.landmarks.published.descriptors import Descriptor
from cytomorph.landmarks.published.training import ForestSamples, ForestTask, TrainingSet, augment_rotations, grid
from cytomorph.landmarks.published.windows import Windows
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import Pose, as_complex, as_pairs
from cytomorph.shapes.procrustes import Alignment, align_shapes, has_extent, typical_pose
from cytomorph.storage import Arrays, nested, part

_SCALE_JITTER = 0.05
_MAX_SEARCHED_PIXELS = 250_000


class AlignedShapes(NamedTuple):
    """The annotated images of a training set, their alignment, and the median radius of their specimens in pixels."""

    images: IntArray
    alignment: Alignment
    radius: float

    @classmethod
    def of(cls, training_set: TrainingSet, method: str) -> Self:
        """Align the annotated images' shapes, or raise a TrainingDataError."""
        images = np.flatnonzero(~np.isnan(training_set.shapes).all(axis=1))
        if not has_extent(training_set.shapes[images]):
            raise TrainingDataError(
                f"{method} learns how landmarks lie to one another, so images need several. "
                "For a single landmark, choose the method cascade or pixel-classifier."
            )
        alignment = align_shapes(training_set.shapes[images])
        return cls(images, alignment, abs(typical_pose(alignment.poses).factor))

    def unaligned_poses(self) -> list[Pose]:
        """Give poses that show each image as it is, at the typical specimen's scale."""
        return [Pose(complex(self.radius), 0j)] * len(self.images)


@dataclass(frozen=True)
class OffsetForests:
    """A forest for each landmark. Its leaves hold an offset in 127ths of `reach`."""

    descriptor: Descriptor
    forests: Sequence[Forest]
    reach: int

    def point(self, pyramid: Pyramid, frame: Pose, pixels: Sequence[Array]) -> list[Array]:
        """Give, for each landmark's pixels of this frame, the (n_trees, n_pixels) places that they point at."""
        windows = Windows(self.descriptor, [np.concatenate(pixels)])
        buffer = windows.read(pyramid, frame)
        samples = np.split(windows.samples, np.cumsum([len(own) for own in pixels])[:-1])
        return [
            own + as_complex(forest.leaves[forest.apply(buffer, numbers, windows.features)]) * (self.reach / 127)
            for forest, own, numbers in zip(self.forests, pixels, samples, strict=True)
        ]

    def to_arrays(self) -> dict[str, Array]:
        """Give the stored form."""
        arrays = self.descriptor.to_arrays()
        for number, forest in enumerate(self.forests):
            arrays |= nested(f"landmark{number}", forest.to_arrays(whole_valued=True))
        return arrays

    @classmethod
    def from_arrays(cls, parameters: Parameters, n_landmarks: int, arrays: Arrays) -> Self:
        """Undo `to_arrays`, or raise a ModelError."""
        descriptor = Descriptor.from_arrays(parameters, arrays)
        forests = [Forest.from_arrays(part(f"landmark{n}", arrays), descriptor.n_features) for n in range(n_landmarks)]
        if any(forest.leaves.shape[1] != 2 or forest.leaves.dtype != np.int8 for forest in forests):
            raise ModelError("its leaves are not offsets")
        return cls(descriptor, forests, parameters.max_offset)


def offset_tasks(
    training_set: TrainingSet,
    specimens: AlignedShapes,
    poses: Sequence[Pose],
    frame_radius: float,
    descriptor: Descriptor,
    parameters: Parameters,
    rng: np.random.Generator,
) -> Iterator[ForestTask]:
    """Give each landmark's task. Frames follow each specimen's pose, a little turned and scaled in its copies."""
    reach = parameters.max_offset

    def compact(leaves: FloatArray) -> Array:
        return np.rint(leaves[:, :2] * (127 / reach)).clip(-127, 127).astype(np.int8)

    for places, own_rng in zip(
        training_set.shapes[specimens.images].T, rng.spawn(training_set.shapes.shape[1]), strict=True
    ):
        marked = np.flatnonzero(~np.isnan(places))
        factors = augment_poses(parameters, len(marked), own_rng) / frame_radius
        marked = np.repeat(marked, 1 + parameters.rotations)
        # The landmark lies between pixels, as it will in prediction.
        in_frame = as_complex(own_rng.uniform(-0.5, 0.5, (len(marked), 2)))
        frames = [poses[i]._replace(factor=poses[i].factor * f) for i, f in zip(marked.tolist(), factors, strict=True)]
        frames = [
            frame._replace(centre=complex(place - frame.turn(shift)))
            for frame, place, shift in zip(frames, places[marked], in_frame, strict=True)
        ]
        count = -(-parameters.offset_samples // len(marked))
        pixels = as_complex(own_rng.integers(-reach, reach + 1, (len(marked), count, 2)).astype(float))
        targets = as_pairs(in_frame[:, None] - pixels).reshape(-1, 2)
        examples = ForestSamples(descriptor, specimens.images[marked], frames, list(pixels), targets)
        yield ForestTask(examples, parameters, compact, own_rng)


def augment_poses(parameters: Parameters, n_images: int, rng: np.random.Generator) -> Array:
    """Give factors for each image as it is and then for its copies, which are turned and a little scaled."""
    factors = augment_rotations(parameters, n_images, rng)
    factors[:, 1:] *= np.exp(rng.normal(0, _SCALE_JITTER, factors[:, 1:].shape))
    return factors.ravel()


def whole_image(pyramid: Pyramid, step: float, spacing: int = 1) -> tuple[Pose, int, int, Array]:
    """Give a frame whose pixels are `step` wide, its width and height, and pixels all over it.

    The frame is made coarser for an image that is far larger than any in training could have been.
    """
    step = max(step, np.sqrt(pyramid.width * pyramid.height / _MAX_SEARCHED_PIXELS))
    width, height = (int((side - 1) / step) + 1 for side in (pyramid.width, pyramid.height))
    return Pose(complex(step), 0j), width, height, grid(width, height, spacing)
