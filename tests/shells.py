"""Synthetic shells: three landmarks, and a smooth rim that runs from the first to the second."""

import cv2
import numpy as np

from cytomorph.dataset import Curve, Specimen
from cytomorph.shapes.pose import Pose, as_pairs

NAMES = ("hinge", "lip", "spot")
SIZE = (240, 180)
USUAL = Pose(62 + 0j, 120 + 95j)


def draw_shell(seed, pose=USUAL):
    """Give a grey image, its (3, 2) landmarks, and its rim, traced with more points on some shells than on others."""
    rng = np.random.default_rng(seed)
    waves, place = rng.normal(0, 0.045, (2, 3)), np.exp(0.05 * rng.normal() + 0.08j * rng.normal())

    def outline(angles):
        turns = np.outer([2, 3, 4], angles)
        radii = 1 + waves[0] @ np.cos(turns) + waves[1] @ np.sin(turns) + 0.15 * np.sin(3 * angles)
        return as_pairs(pose.apply(place * radii * (1.3 * np.cos(angles) + 0.85j * np.sin(angles))))

    rim = outline(np.linspace(np.pi, 1.9 * np.pi, 100 + seed))
    points = np.array([rim[0], rim[-1], as_pairs(pose.apply(np.array(place * (0.5 + 0.25j))))])
    canvas = np.full((4 * SIZE[1], 4 * SIZE[0]), 215, np.uint8)
    corners = np.rint(16 * (4 * outline(np.linspace(0, 2 * np.pi, 400)) + 1.5)).astype(np.int32)
    cv2.fillPoly(canvas, [corners], 130, cv2.LINE_AA, 4)
    for point, radius in zip(points, (14, 9, 20), strict=True):
        cv2.circle(canvas, np.rint(16 * (4 * point + 1.5)).astype(int).tolist(), 16 * radius, 30, -1, cv2.LINE_AA, 4)
    image = cv2.resize(canvas, SIZE, interpolation=cv2.INTER_AREA) + rng.normal(0, 3, SIZE[::-1])
    return image.clip(0, 255).astype(np.uint8), points.round(2), rim.round(2)


def save_shells(seeds, folder):
    """Write the images, and give their specimens."""
    folder.mkdir()
    specimens = []
    for seed in seeds:
        image, points, rim = draw_shell(seed)
        cv2.imwrite(str(folder / f"{seed}.png"), image)
        specimens.append(Specimen(f"{seed}.png", points, width=SIZE[0], height=SIZE[1], curves=(Curve("rim", rim),)))
    return specimens
