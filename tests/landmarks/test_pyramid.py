import numpy as np
import pytest
from numpy.testing import assert_allclose

from cytomorph.landmarks.pyramid import CoarsePyramid, Pyramid, has_colour
from cytomorph.shapes.pose import Pose


@pytest.mark.parametrize("seed", range(20))
def test_a_spot_lands_where_the_pose_says_at_every_scale(seed):
    rng = np.random.default_rng(seed)
    pose = Pose(2 ** rng.uniform(-1, 3) * np.exp(6.3j * rng.random()), 300 + 280j + rng.random(), seed % 2 == 0)
    offset = complex(*rng.uniform(-8, 8, 2))
    pixels = np.arange(601) + 1j * np.arange(555)[:, None]
    image = np.exp(-((np.abs(pixels - pose.apply(offset)) / (5 * abs(pose.factor))) ** 2))
    patch = Pyramid(image, colour=False).cut(np.array([pose.centre]), *pose.axes(), (64, 64))[0, ..., 0]
    assert_allclose(np.average(pixels[:64, :64], weights=patch), 32 + 32j + offset, atol=0.05)


def test_grey_saved_with_three_channels_is_not_colour():
    image = np.random.default_rng(0).integers(0, 255, (30, 30, 3), np.uint8)
    assert has_colour(image)
    assert not has_colour(image[..., [0, 0, 0]])


def test_a_coarse_pyramid_reads_its_image_only_for_the_finest_level():
    image, reads = np.random.default_rng(0).integers(20, 200, (40, 50), np.uint8), []
    whole = Pyramid(image, colour=False)
    coarse = CoarsePyramid(whole, lambda: reads.append(1) or image)
    for index, n_reads in ((2, 0), (1, 0), (0, 1), (0, 1)):
        np.testing.assert_array_equal(coarse.level(index), whole.level(index))
        assert len(reads) == n_reads
