import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from cytomorph.knee.measuring.frames import frames_of
from cytomorph.knee.scoring import dice
from cytomorph.knee.simulation import simulate_scan
from cytomorph.knee.simulation.anatomy import Anatomy
from cytomorph.knee.simulation.contrasts import N_TISSUES, Tissues
from cytomorph.knee.simulation.phantom import Phantom
from cytomorph.knee.simulation.randomising import paint_columns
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


def test_some_worn_knees_close_on_one_side_and_none_opens(labels):
    anatomy = Anatomy.of(labels, np.random.default_rng(0))
    sites = anatomy.sites[1][np.argsort(anatomy.sites[1][:, 0])]
    plates = np.array([[*half.mean(axis=0), 1] for half in np.array_split(sites, 2)])
    rises = []
    for seed in range(30):
        phantom = Phantom.draw(anatomy, np.random.default_rng(seed), worn=True)
        motion = np.linalg.inv(phantom.poses[0]) @ phantom.poses[1]
        rises.append((plates @ motion.T - plates)[:, 2] - 4 * phantom.scene.traits.thinning)
    assert 3 <= np.sum(np.ptp(rises, axis=1) > 1.5) <= 15
    assert np.min(rises) > -1.3


@pytest.mark.parametrize("seed", range(20))
def test_cortex_is_darker_than_cartilage_in_every_training_contrast(seed):
    shares = np.tile(255 * np.eye(N_TISSUES, dtype=np.uint8), (50, 1, 1))
    rng = np.random.default_rng(seed)
    signals, noise = paint_columns(shares, rng.normal(0, 20, (50, 3)), rng.integers(3, size=50), rng)
    tissues = Tissues(*np.median(signals, axis=0))
    assert 0 < tissues.cortex < 0.6 * tissues.surface
    assert 0 < noise < 0.5
