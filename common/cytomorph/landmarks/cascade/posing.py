"""Give every training specimen a pose, or say why there can be none."""

from collections.abc import Sequence

import numpy as np

from cytomorph.arrays import BoolArray, FloatArray
from cytomorph.errors import TrainingDataError
from cytomorph.shapes.pose import Pose, as_complex
from cytomorph.shapes.procrustes import align_shapes, has_extent

# Poses that differ by less than this, in radians and relative scale, are covered by the patches' jitter.
_ALIKE = 0.15
# In specimen radii: more than any symmetric structure's own asymmetry.
_ASYMMETRIC = 0.25


def check_one_specimen(points: FloatArray, names: Sequence[str]) -> None:
    """Refuse landmarks that no chain of images ties together, as they have no shape."""
    # Imported here, as predicting has no use for SciPy.
    from scipy.sparse.csgraph import connected_components

    marked = (~np.isnan(points[..., 0])).astype(np.int64)
    n_groups, groups = connected_components(marked.T @ marked)
    if n_groups > 1:
        first, second = (", ".join(np.array(names)[groups == group]) for group in range(2))
        raise TrainingDataError(
            f"the landmarks ({first}) never share an image with ({second}). "
            "If they belong to different views, train a model for each."
        )


def check_symmetry(points: FloatArray, names: Sequence[str], swapped: list[int]) -> None:
    """Refuse left-right pairs under which the mean shape is not its own mirror image."""
    shapes = as_complex(points)
    shapes = shapes[~np.isnan(shapes).all(axis=1)]
    if not has_extent(shapes):
        return
    mean = align_shapes(shapes).mean
    mirror = Pose(1, 0j, mirrored=True).refitted_robustly(mean[swapped], mean, np.ones(len(mean)))
    if misfits := np.array(names)[np.abs(mirror.apply(mean[swapped]) - mean) > _ASYMMETRIC].tolist():
        raise TrainingDataError(
            f"with these left-right pairs the specimens are not symmetric at {', '.join(misfits)}. "
            "Each landmark off the midline needs its twin."
        )


def without_pose(points: FloatArray) -> BoolArray:
    """Mark the images with too few points to tell their pose, unless all specimens lie alike anyway.

    Proofreading makes such images: one point is corrected, and the others stay predictions.
    """
    shapes = as_complex(points)
    counts = np.count_nonzero(~np.isnan(shapes), axis=1)
    enough = counts >= min(3, points.shape[1])
    sparse, known = (counts > 0) & ~enough, shapes[enough]
    if not sparse.any() or not enough.any() or not has_extent(known):
        return np.zeros(len(points), bool)
    poses = align_shapes(known[:, ~np.isnan(known).all(axis=0)]).poses
    spread = np.std(np.log([pose.factor for pose in poses]))
    return sparse & (spread > _ALIKE or any(pose.mirrored for pose in poses))
