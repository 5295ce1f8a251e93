import numpy as np
import pytest
from numpy.testing import assert_allclose

from cytomorph.shapes.model import ShapeModel
from cytomorph.shapes.pose import Pose
from cytomorph.shapes.procrustes import align_shapes, procrustes_distances
from cytomorph.shapes.validation import compare_shapes


def complex_noise(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def random_pose(rng, mirrored):
    return Pose(rng.uniform(20, 200) * np.exp(2j * np.pi * rng.random()), 300 * complex(*rng.random(2)), mirrored)


@pytest.fixture(params=range(12))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_pose_is_recovered_and_undone(rng, mirrored):
    shape, pose = complex_noise(rng, 6), random_pose(rng, mirrored)
    fitted = Pose(1, 0j, mirrored).refitted(shape, pose.apply(shape), rng.uniform(0.1, 1, 6))
    assert_allclose(fitted[:2], pose[:2], atol=0.01)
    assert_allclose(pose.inverse(pose.apply(shape)), shape)


def test_a_stray_point_does_not_move_a_robust_fit(rng):
    shape, pose = complex_noise(rng, 12), random_pose(rng, False)
    points = pose.apply(shape)
    points[3] += 3 * pose.factor
    fitted = Pose(1, 0j).refitted_robustly(shape, points, np.ones(12))
    assert np.abs(fitted.apply(shape) - pose.apply(shape)).max() < 0.03 * abs(pose.factor)


def test_alignment_sees_through_pose_side_and_gaps(rng):
    shape, sides = complex_noise(rng, 9), np.arange(14) % 3 == 0
    shapes = np.array([random_pose(rng, bool(side)).apply(shape) for side in sides])
    shapes[np.arange(14), rng.integers(0, 9, 14)] = np.nan
    mean, poses, aligned = align_shapes(shapes)
    assert procrustes_distances(aligned, mean).max() < 1e-3
    assert [pose.mirrored for pose in poses] == sides.tolist()
    assert_allclose([mean.mean(), np.mean(np.abs(mean) ** 2)], [0, 1], atol=1e-9)
    assert_allclose([pose.apply(points) for pose, points in zip(poses, aligned, strict=True)], shapes)


def test_a_shape_of_one_point_takes_the_typical_scale(rng):
    shapes = 50 * complex_noise(rng, 5) + 100 * complex_noise(rng, 8, 1)
    shapes[0, 1:] = np.nan
    poses = align_shapes(shapes).poses
    assert_allclose(poses[0].factor, poses[1].factor, rtol=1e-3)


def test_nearly_collinear_shapes_keep_one_side(rng):
    shapes = np.arange(4) + 0.03 * complex_noise(rng, 20, 4)
    assert not any(pose.mirrored for pose in align_shapes(shapes).poses)


def test_the_model_overrules_a_stray_point_and_keeps_real_variation(rng):
    base, bend = np.exp(2j * np.pi * np.arange(12) / 12), 0.05 * complex_noise(rng, 12)
    mean, _, aligned = align_shapes(base + rng.normal(size=(60, 1)) * bend + 0.003 * complex_noise(rng, 60, 12))
    model = ShapeModel.fit(mean, aligned[1:])
    assert np.mean([model.relative_distance(shape) ** 2 for shape in aligned]) == pytest.approx(1, abs=0.15)
    observed = aligned[0].copy()
    observed[5] += 0.5
    points, surprise = model.reconcile(observed, np.tile(0.003**2 * np.eye(2), (12, 1, 1)), trust=0)
    assert surprise.argmax() == 5
    assert abs(points[5] - aligned[0, 5]) < 0.05
    assert_allclose(np.delete(points, 5), np.delete(observed, 5))


@pytest.mark.parametrize("kept", [0.5, 1.0])
def test_shrunken_variation_is_measured(rng, kept):
    base, variation = np.exp(2j * np.pi * np.arange(8) / 8), 0.02 * complex_noise(rng, 20, 8)
    poses = [random_pose(rng, False) for _ in variation]
    true, predicted = (
        np.array([pose.apply(base + share * own) for pose, own in zip(poses, variation, strict=True)])
        for share in (1, kept)
    )
    true[0, 3] = np.nan
    agreement = compare_shapes(predicted, true)
    assert_allclose([agreement.slope, agreement.variance_kept], [kept, kept**2], atol=0.01)
