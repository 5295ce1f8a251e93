import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cytomorph.surfaces.columns import trace_columns
from cytomorph.surfaces.filling import fill_mesh
from cytomorph.surfaces.graph import SurfaceGraph, pair_columns
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.sampling import is_inside, sample
from cytomorph.surfaces.search import SurfaceSearch
from cytomorph.surfaces.volume import Volume
from meshes import mesh_of_mask


def random_affine(rng):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(rng.normal(size=3)).as_matrix() * rng.uniform(0.3, 2, 3)
    affine[:3, :3] *= rng.choice([-1, 1], 3)
    affine[:3, 3] = rng.uniform(-100, 100, 3)
    return affine


def balls(centres, radius=10):
    grid = np.moveaxis(np.indices((64, 32, 32)), 0, -1)
    inside = np.any([np.linalg.norm(grid - [x, 15.5, 15.5], axis=-1) < radius for x in centres], axis=0)
    return mesh_of_mask(Volume(inside, np.eye(4)), blur=1.0).smoothed(10)


@pytest.mark.parametrize("seed", range(8))
def test_a_meshed_mask_fills_back_exactly_on_any_grid(seed):
    rng = np.random.default_rng(seed)
    mask = Volume(ndimage.gaussian_filter(rng.normal(size=(14, 17, 12)), 1.5) > 0, random_affine(rng))
    mesh = mesh_of_mask(mask)
    assert mesh.volume > 0
    assert_array_equal(fill_mesh(mesh, mask.values.shape, mask.affine), mask.values)
    shifted = mask.affine.copy()
    shifted[:3, 3] = mask.to_points(np.array([3, 4, 5]))
    assert_array_equal(fill_mesh(mesh, (5, 6, 4), shifted), mask.values[3:8, 4:10, 5:9])


@pytest.mark.parametrize("seed", range(4))
def test_sampling_is_linear_interpolation(seed):
    rng = np.random.default_rng(seed)
    volume = Volume(rng.random((5, 1 + seed, 7), np.float32), random_affine(rng))
    indices = rng.uniform(-2, 8, (50, 9, 3))
    expected = ndimage.map_coordinates(volume.values, np.moveaxis(indices, -1, 0), order=1, mode="nearest")
    assert_allclose(sample(volume, volume.to_points(indices)), expected, atol=1e-4)
    within = (np.rint(indices) >= 0) & (np.rint(indices) < volume.values.shape)
    assert_array_equal(is_inside(volume, volume.to_points(indices)), within.all(axis=-1))


def test_columns_of_a_ball_are_its_radii():
    mesh = balls([20])
    columns = trace_columns(mesh, 31, 10, 0.25)
    radii = np.linalg.norm(columns.points - [20, 15.5, 15.5], axis=-1)
    assert_allclose(np.diff(radii), 0.25, atol=0.01)
    assert_allclose(columns.at(np.full(len(radii), 10)), mesh.vertices, atol=1e-5)
    assert mesh.areas.sum() == pytest.approx(4 * np.pi * radii[:, 10].mean() ** 2, rel=0.01)


def test_columns_do_not_cross_in_a_groove_where_normals_do():
    mesh = balls([20, 36])

    def folds(layers):
        corners = layers[mesh.faces]
        sides = corners[:, 1:, :-1] - corners[:, :1, :-1]
        return np.sum(np.sum(np.cross(sides[:, 0], sides[:, 1]) * np.diff(corners.mean(axis=1), axis=1), axis=-1) < 0)

    assert folds(mesh.vertices[:, None] + mesh.normals[:, None] * 0.2 * np.arange(-15, 26)[:, None]) > 100
    assert folds(trace_columns(mesh, 41, 15, 0.2).points) == 0


def test_columns_do_not_depend_on_pose_or_workers():
    mesh, pose = balls([20, 36]), np.diag([-1.0, 1, 1, 1])
    pose[:3, :3] = pose[:3, :3] @ Rotation.from_rotvec([0.3, 1, 2]).as_matrix()
    points = trace_columns(mesh, 21, 8, 0.3, n_jobs=1).points
    assert_array_equal(trace_columns(mesh, 21, 8, 0.3, n_jobs=3).points, points)
    assert_allclose(trace_columns(mesh.transformed(pose), 21, 8, 0.3).points, points @ pose[:3, :3].T, atol=0.01)


def test_surfaces_that_both_want_to_grow_meet_without_overlap():
    meshes = balls([18], 12), balls([45], 12)
    columns = [trace_columns(meshes[k], 21, 5, 0.2, facing=meshes[1 - k]) for k in range(2)]
    contact = pair_columns(*columns, max_gap=8)
    graph = SurfaceGraph(21)
    for k, mesh in enumerate(meshes):
        graph.add_surface(len(mesh.vertices), mesh.edges, 2, reverse=k == 1)
    graph.face(0, 1, contact, least=1, most=None)
    heights = SurfaceSearch(
        graph, [np.tile(-np.arange(21) * 10 + np.arange(21) ** 2 // 8, (len(m.vertices), 1)) for m in meshes]
    ).solve()
    fine = np.diag([0.25, 0.25, 0.25, 1])
    grown = [
        fill_mesh(Mesh(c.at(h), m.faces), (256, 128, 128), fine)
        for c, h, m in zip(columns, heights, meshes, strict=True)
    ]
    assert np.sum(grown[0] & grown[1]) < 20
    assert np.sum(ndimage.binary_dilation(grown[0], iterations=2) & grown[1]) > 500
    assert np.median(heights[0]) == 20


def test_distant_objects_have_no_contact():
    columns = [trace_columns(balls([x], 6), 11, 3, 0.3) for x in (10, 50)]
    assert len(pair_columns(*columns, max_gap=10).span) == 0
