import tracemalloc

import numpy as np
import pytest

from cytomorph.landmarks.coordinate_checks import describe_both_ways, find_upside_down, specimen_poses
from cytomorph.landmarks.label_checks import Slip, find_slips
from cytomorph.shapes.pose import Pose, as_pairs
from leaves import draw_leaves


def digitised(seed):
    """Give 30 shapes of 10 landmarks in any pose and on either side, with a few gaps."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(30, 10)) + 1j * rng.normal(size=(30, 10))
    shapes = np.exp(2j * np.pi * np.arange(10) / 10) * np.linspace(1, 2, 10) + 0.02 * noise
    poses = [Pose(80 * np.exp(6.3j * rng.random()), 300 + 300j, index % 4 == 0) for index in range(30)]
    points = as_pairs(np.array([pose.apply(shape) for pose, shape in zip(poses, shapes, strict=True)]))
    points[20:, 8] = np.nan
    return points


@pytest.mark.parametrize("seed", range(5))
def test_good_points_pass_and_slips_are_named(seed):
    points = digitised(seed)
    assert find_slips(points) == []
    points[3, [1, 2]] = points[3, [2, 1]]
    points[22, [0, 5]] = points[22, [5, 0]]
    points[11, 7] += 40
    assert find_slips(points) == [Slip(3, (1, 2)), Slip(11, (7,)), Slip(22, (0, 5))]


@pytest.mark.parametrize("part", [np.s_[:5], np.s_[:, :2]], ids=["few images", "few landmarks"])
def test_too_little_to_judge_gives_no_finding(part):
    points = digitised(0)
    points[3, 1] += 60
    assert find_slips(points[part]) == []


@pytest.mark.parametrize(("turned", "most"), [([], False), ([2, 7], False), (list(range(12)), True)])
def test_upside_down_points_are_told_by_their_images(turned, most):
    images, points = draw_leaves(range(12))
    points[turned, :, 1] = len(images[0]) - points[turned, :, 1]
    descriptors = [describe_both_ways(*example) for example in zip(images, points, specimen_poses(points), strict=True)]
    assert find_upside_down(descriptors) == (most, turned)


def test_slips_among_many_landmarks_are_named_in_little_memory():
    rng = np.random.default_rng(0)
    points = as_pairs(300 + 200 * np.exp(2j * np.pi * np.arange(600) / 600)) + rng.normal(size=(12, 600, 2))
    points[3, [1, 302]] = points[3, [302, 1]]
    points[7, 555] += 40
    tracemalloc.start()
    slips = find_slips(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert slips == [Slip(3, (1, 302)), Slip(7, (555,))]
    assert peak < 30_000_000


def test_a_choice_of_many_landmarks_tells_that_they_are_upside_down():
    images, points = draw_leaves(range(12))
    points = np.repeat(points, 500, axis=1)
    points[..., 1] = len(images[0]) - points[..., 1]
    descriptors = [describe_both_ways(*example) for example in zip(images, points, specimen_poses(points), strict=True)]
    assert find_upside_down(descriptors).most
    assert descriptors[0].nbytes < 250_000
