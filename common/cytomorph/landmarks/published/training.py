"""What a published method is fitted on, and the steps of fitting that the methods share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from threading import Lock
from typing import NamedTuple

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray, Image, IntArray
from cytomorph.forest.features import Anchored, Features
from cytomorph.forest.growing import TreeSettings, grow_tree
from cytomorph.forest.trees import Forest
from cytomorph.landmarks.parameters import Parameters
from cytomorph.landmarks.published.descriptors import Descriptor
from cytomorph.landmarks.published.windows import Windows
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.parallel import map_in_threads
from cytomorph.shapes.pose import Pose

# Forests whose tiles fit in this many bytes together are served by one pass over the images.
_BATCH_BYTES = 160_000_000
_DEEPEST_LEVEL = 20
_FEWEST_TREES = 4


class Pyramids:
    """The training images in grey. The first ones are kept, up to a number of bytes, and the others read again."""

    def __init__(self, images: Sequence[Image], room: int) -> None:
        self._images, self._room, self._lock = images, room, Lock()
        self._kept: dict[int, Pyramid] = {}
        self._sizes: dict[int, complex] = {}

    def __getitem__(self, index: int) -> Pyramid:
        if index in self._kept:
            return self._kept[index]
        pyramid = Pyramid(self._images[index], colour=False)
        self._sizes[index] = complex(pyramid.width, pyramid.height)
        needed = 4 * pyramid.width * pyramid.height // 3
        with self._lock:
            if needed <= self._room and index not in self._kept:
                # Levels are made on demand, which threads must not do to one pyramid at once.
                pyramid.level(_DEEPEST_LEVEL)
                self._kept[index], self._room = pyramid, self._room - needed
        return pyramid

    def sizes(self, indices: IntArray, n_jobs: int | None) -> Array:
        """Give these images' sizes as width + i height."""
        for _ in map_in_threads(self.__getitem__, [i for i in indices.tolist() if i not in self._sizes], n_jobs):
            pass
        return np.array([self._sizes[index] for index in indices.tolist()])

    def typical_side(self, indices: IntArray, n_jobs: int | None) -> float:
        """Give the side of a square as large as the median of these images."""
        sizes = self.sizes(indices, n_jobs)
        return float(np.sqrt(np.median(sizes.real * sizes.imag)))


class Fold(NamedTuple):
    """One model to learn: the images that it may see, and how many trees it gets for each of the parameters'."""

    images: BoolArray
    tree_share: float = 1.0

    def among(self, image_of_item: IntArray) -> IntArray:
        """Give the items of its images, or all if it has none, as when a rare landmark falls into one fold."""
        own = np.flatnonzero(self.images[image_of_item])
        return own if len(own) else np.arange(len(image_of_item))


class ForestSamples(NamedTuple):
    """The samples of one forest: for each view its image, its pose and its pixels, and then all their targets."""

    descriptor: Descriptor
    images: IntArray
    poses: Sequence[Pose]
    pixels: Sequence[Array]
    targets: FloatArray


class ForestTask(NamedTuple):
    """A forest to grow for each fold. `compact` turns a tree's leaf statistics into the leaves that are kept."""

    examples: ForestSamples
    parameters: Parameters
    compact: Callable[[FloatArray], Array]
    rng: np.random.Generator


@dataclass(frozen=True)
class TrainingSet:
    """Images with their points, and the folds to fit a model for.

    Attributes
    ----------
    shapes : (n_images, n_landmarks) complex array
        NaN marks a missing landmark.
    folds
        The models to learn. They draw their samples from the same tiles, which are cut once.
    """

    pyramids: Pyramids
    shapes: Array
    folds: Sequence[Fold]
    seed: int
    n_jobs: int | None = 1
    progress: Callable[[float], None] = lambda _: None

    def rng(self, *purpose: int) -> np.random.Generator:
        """Give the random generator for one purpose, which depends on nothing else but the seed."""
        return np.random.default_rng([self.seed, *purpose])

    def grow(self, tasks: Iterator[ForestTask], n_tasks: int) -> list[list[Forest]]:
        """Give, for each fold, the forest of each task."""
        forests: list[list[Forest]] = []
        for batch in _batches(tasks):
            for grown in self._grow_batch(batch):
                forests.append(grown)
                self.progress(len(forests) / n_tasks)
        return [list(of_fold) for of_fold in zip(*forests, strict=True)]

    def _grow_batch(self, batch: list[tuple[ForestTask, Windows]]) -> Iterator[list[Forest]]:
        stores = [windows.empty_store() for _, windows in batch]

        def cut(image: int) -> None:
            pyramid = self.pyramids[image]
            for (task, windows), store in zip(batch, stores, strict=True):
                for view in np.flatnonzero(task.examples.images == image).tolist():
                    windows.fill(store, view, pyramid, task.examples.poses[view])

        images = np.unique(np.concatenate([task.examples.images for task, _ in batch]))
        for _ in map_in_threads(cut, images.tolist(), self.n_jobs):
            pass
        for (task, windows), store in zip(batch, stores, strict=True):
            yield [self._grow_forest(task, fold, windows.buffer(store), windows.features) for fold in self.folds]

    def _grow_forest(self, task: ForestTask, fold: Fold, buffer: Anchored, features: Features) -> Forest:
        examples, parameters = task.examples, task.parameters
        samples = fold.among(np.repeat(examples.images, [len(pixels) for pixels in examples.pixels]))
        targets = examples.targets[samples].astype(np.float32)
        settings = TreeSettings(
            candidates=parameters.split_features or round(np.sqrt(len(features.offsets))),
            scored_samples=parameters.scored_samples or None,
            min_leaf=parameters.min_leaf or 1,
        )

        def grow(seed: int) -> Forest:
            tree = grow_tree(buffer, samples, targets, features, settings, seed)
            return replace(tree, leaves=task.compact(tree.leaves))

        seeds = task.rng.integers(2**63, size=share_of_trees(fold.tree_share, parameters.trees))
        return Forest.join(list(map_in_threads(grow, seeds.tolist(), self.n_jobs)))


def _batches(tasks: Iterator[ForestTask]) -> Iterator[list[tuple[ForestTask, Windows]]]:
    batch: list[tuple[ForestTask, Windows]] = []
    used = 0
    for task in tasks:
        windows = Windows(task.examples.descriptor, task.examples.pixels)
        needed = windows.size * task.examples.descriptor.empty_store(0).itemsize
        if batch and used + needed > _BATCH_BYTES:
            yield batch
            batch, used = [], 0
        batch.append((task, windows))
        used += needed
    yield batch


def share_of_trees(share: float, n_trees: int) -> int:
    """Give a share of a forest's trees, but at least a few."""
    return min(n_trees, max(_FEWEST_TREES, ceil(share * n_trees)))


def augment_rotations(parameters: Parameters, n_images: int, rng: np.random.Generator) -> Array:
    """Give (n_images, 1 + rotations) unit complex numbers: each image as it is, and then its rotated copies."""
    degrees = rng.uniform(-parameters.max_angle, parameters.max_angle, (n_images, 1 + parameters.rotations))
    degrees[:, 0] = 0
    return np.exp(1j * np.radians(degrees))


def grid(width: int, height: int, spacing: int = 1) -> Array:
    """Give pixels from (0, 0) on, row by row."""
    return (np.arange(0, width, spacing) + 1j * np.arange(0, height, spacing)[:, None]).ravel()


def disc(radius: float, spacing: int = 1) -> Array:
    """Give the points of a grid that lie within a radius of its origin: about pi (radius / spacing)^2 of them."""
    steps = int(radius // spacing)
    points = spacing * (grid(2 * steps + 1, 2 * steps + 1) - steps * (1 + 1j))
    return points[np.abs(points) <= radius]
