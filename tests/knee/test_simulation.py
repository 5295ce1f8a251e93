import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from cytomorph.knee.measuring.frames import frames_of
from cytomorph.knee.scoring import dice
from cytomorph.knee.simulation import simulate_scan
from cytomorph.surfaces.volume import Volume
from drawn_knees import drawn_labels


@pytest.fixture(scope="module")
def labels():
    return drawn_labels(0)


def simulated(labels, **options):
    return simulate_scan(labels, np.random.default_rng(1), **{"slice_thickness": 2.0, "pixel_size": 2.0, **options})


def test_the_seed_settles_the_scan(labels):
    assert_array_equal(simulated(labels).scan.values, simulated(labels).scan.values)


@pytest.mark.parametrize(("contrast", "low", "high"), [("dess", 0, 0.3), ("bright-marrow", 1.3, 3)])
def test_the_scan_shows_its_labels_in_the_chosen_contrast(labels, contrast, low, high):
    knee = simulated(labels, contrast=contrast, pixel_size=1.0, slice_thickness=3.0, mirror=True)
    scan, truth = knee.scan.values, knee.labels.values
    marrow = np.median(scan[ndimage.binary_erosion(truth == 1, iterations=3)])
    assert low < marrow / np.median(scan[truth == 2]) < high
    assert knee.side == frames_of(knee.labels).side == "left"
    assert (truth[:, 0] == 1).any(), "the femur's shaft runs to the edge"
    assert (truth[:, -1] == 3).any()


def test_a_wrong_header_does_not_put_the_knee_on_its_side(labels):
    lying = simulated(Volume(labels.values, labels.affine[[2, 0, 1, 3]]))
    assert dice(lying.labels.values == 1, simulated(labels).labels.values == 1) > 0.8
