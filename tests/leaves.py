"""Synthetic leaves in any pose, with their exact landmarks: a quick specimen for the detectors' tests."""

import cv2
import numpy as np

from cytomorph.shapes.pose import Pose, as_pairs

OUTLINE = np.array([-1.3 + 0.1j, -0.5 - 0.7j, 0.6 - 0.8j, 1.4 - 0.1j, 0.7 + 0.3j, -0.2 + 0.9j])
VEINS = [(0, 3), (1, 5), (2, 4)]
USUAL = Pose(50 + 0j, 110 + 85j)


def draw_leaf(seed, pose=USUAL, size=(220, 170), outline=OUTLINE, veins=VEINS):
    """Give an RGB image and its (n_landmarks, 2) points, varied a little around the pose."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=len(outline) + 2) + 1j * rng.normal(size=len(outline) + 2)
    points = as_pairs(pose.apply((outline + 0.05 * noise[2:]) * np.exp(0.05 * noise[0]) + 0.08 * noise[1]))
    # Drawn four times as large, where pixel centres lie at 4x + 1.5, and with four fractional bits.
    canvas = np.full((4 * size[1], 4 * size[0], 3), 220, np.uint8)
    corners, width = np.rint(16 * (4 * points + 1.5)).astype(np.int32), round(abs(pose.factor) / 6)
    cv2.fillPoly(canvas, [corners], (110, 170, 90), cv2.LINE_AA, 4)
    for start, end in veins:
        cv2.line(canvas, corners[start].tolist(), corners[end].tolist(), (30, 50, 20), width, cv2.LINE_AA, 4)
    image = cv2.resize(canvas, size, interpolation=cv2.INTER_AREA) + rng.normal(0, 3, (size[1], size[0], 1))
    return image.clip(0, 255).astype(np.uint8), points


def draw_leaves(seeds, **options):
    images, points = zip(*(draw_leaf(seed, **options) for seed in seeds), strict=True)
    return list(images), np.array(points)


def draw_tray(seeds, columns=3, cell=170):
    """Give an image of leaves in any pose, and their (n_leaves, n_landmarks, 2) points in reading order."""
    seeds = list(seeds)
    tray, points = np.full((-(-len(seeds) // columns) * cell, columns * cell, 3), 220, np.uint8), []
    for index, seed in enumerate(seeds):
        pose = Pose(50 * np.exp(2.4j * seed), cell / 2 * (1 + 1j), mirrored=seed % 3 == 0)
        top, left = index // columns * cell, index % columns * cell
        tray[top : top + cell, left : left + cell], own = draw_leaf(seed, pose, (cell, cell))
        points.append(own + np.array([left, top]))
    return tray, np.round(points, 2)
