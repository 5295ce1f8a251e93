"""Each descriptor, as trees read it from tiles, against a direct computation on whole images."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

from cytomorph.forest.features import DIFFERENCE, VALUE
from cytomorph.landmarks.parameters import Parameters
from cytomorph.landmarks.published.descriptors import HAAR_PATTERNS, Descriptor
from cytomorph.landmarks.published.training import disc
from cytomorph.landmarks.published.windows import UPRIGHT, Windows
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.shapes.pose import Pose

PAD = 60
# A dense cluster, scattered pixels, the image's corners, and one beyond it.
PIXELS = np.concatenate([40 + 30j + disc(3), [0, 149 + 109j, 149, 97 + 13j, 5 + 88j, 121 + 71j, -4 + 50j]])


def noise(seed):
    return Pyramid(gaussian_filter(np.random.default_rng(seed).random((110, 150)), 1), colour=False)


def feature_table(windows, buffer):
    kind, offsets, weights = windows.features
    places = buffer.anchors[buffer.anchor_of_feature].T[:, :, None] + offsets.astype(int)
    if kind == VALUE:
        return buffer.values[places[..., 0]]
    if kind == DIFFERENCE:
        return buffer.values[places].astype(int) @ [1, -1]
    return (buffer.sums[places] * weights.astype(float)).sum(axis=2)


def raw(box, descriptor, pool):
    return box(-descriptor.window, -descriptor.window, 2 * descriptor.window + 1, 2 * descriptor.window + 1).ravel()


def sub(box, descriptor, pool):
    return raw(box, descriptor, pool) - box(0, 0, 1, 1).item()


def gaussian_sub(box, descriptor, pool):
    return [box(x, y, 1, 1).item() - box(0, 0, 1, 1).item() for x, y in pool]


def haar(box, descriptor, pool):
    masks = [np.kron(HAAR_PATTERNS[pattern], np.ones((height, width))) for pattern, _, _, width, height in pool]
    return [(mask * box(x, y, *mask.shape[::-1])).sum() for mask, (_, x, y, _, _) in zip(masks, pool, strict=True)]


def surf(box, descriptor, pool):
    scale = (2 * descriptor.window + 1) / 20
    half, vector = max(1, round(scale)), np.zeros((4, 4, 2, 2, 2))
    for row, column in np.ndindex(20, 20):
        x, y = (column - 9.5) * scale, (row - 9.5) * scale
        wavelet = box(int(np.floor(x)) + 1 - half, int(np.floor(y)) + 1 - half, 2 * half, 2 * half)
        dx, dy = wavelet[:, half:].sum() - wavelet[:, :half].sum(), wavelet[half:].sum() - wavelet[:half].sum()
        weight = np.exp(-(x * x + y * y) / (2 * (3.3 * scale) ** 2))
        vector[row // 5, column // 5, 0, int(dy >= 0)] += weight * dx, weight * abs(dx)
        vector[row // 5, column // 5, 1, int(dx >= 0)] += weight * dy, weight * abs(dy)
    return 128 + 127 * vector.ravel() / np.linalg.norm(vector)


def described_slowly(describe, descriptor, pyramid, pixel):
    values = []
    for number, level in enumerate(descriptor.levels):
        padded = np.pad(pyramid.level(level).astype(int), PAD)
        column, row = (PAD + int(np.floor(part / 2**level + 0.5)) for part in (pixel.real, pixel.imag))

        def box(x, y, width, height, padded=padded, column=column, row=row):
            return padded[row + y : row + y + height, column + x : column + x + width]

        values.extend(describe(box, descriptor, None if descriptor.pool is None else descriptor.pool[number]))
    return values


@pytest.mark.parametrize(
    ("name", "describe", "window", "length"),
    [
        ("raw", raw, 8, 17 * 17),
        ("sub", sub, 3, 7 * 7),
        ("gaussian-sub", gaussian_sub, 8, 30),
        ("haar", haar, 8, 20),
        ("surf", surf, 8, 128),
        ("surf", surf, 20, 128),
    ],
)
def test_features_equal_a_direct_computation(name, describe, window, length):
    parameters = Parameters(descriptor=name, window=window, resolutions=3, gaussian_offsets=30, haar_features=20)
    descriptor = Descriptor.draw(parameters, np.random.default_rng(0))
    pyramids, pixels = [noise(1), noise(2)], [PIXELS, PIXELS[-9:] + 1]
    windows = Windows(descriptor, pixels)
    store = windows.empty_store()
    for view, pyramid in enumerate(pyramids):
        windows.fill(store, view, pyramid, UPRIGHT)
    checked = slice(None, None, 5 if name == "surf" else 1)
    samples = [(pyramid, pixel) for pyramid, own in zip(pyramids, pixels, strict=True) for pixel in own]

    table = feature_table(windows, windows.buffer(store))

    assert table.shape == (len(samples), 3 * length)
    expected = [described_slowly(describe, descriptor, *sample) for sample in samples[checked]]
    assert_allclose(table[checked], expected, rtol=0, atol=0.501 if name == "surf" else 0)


def test_a_rotated_view_reads_what_the_rotated_image_holds():
    descriptor = Descriptor.draw(Parameters(descriptor="raw", resolutions=1), np.random.default_rng(0))
    pyramid, windows = noise(1), Windows(descriptor, [PIXELS])
    turned = Pyramid(np.rot90(pyramid.level(0), -1).copy(), colour=False)
    in_view = feature_table(windows, windows.read(turned, Pose(1j, pyramid.height - 1 + 0j)))
    assert np.abs(in_view - feature_table(windows, windows.read(pyramid)).astype(int)).max() <= 1


def test_random_features_follow_their_parameters():
    rng = np.random.default_rng(0)
    offsets = Descriptor.draw(Parameters(gaussian_sigma=7, gaussian_offsets=500), rng).pool
    assert offsets.shape == (6, 500, 2)
    assert offsets.std() == pytest.approx(7, rel=0.05)
    parameters = Parameters(descriptor="haar", window=5, haar_features=300)
    boxes = Descriptor.draw(parameters, rng)
    assert_array_equal(Descriptor.from_arrays(parameters, boxes.to_arrays()).pool, boxes.pool)
    assert (boxes.pool[..., 1].min(), boxes.pool[..., 3].max(), len(np.unique(boxes.pool[..., 0]))) == (-5, 11, 5)
