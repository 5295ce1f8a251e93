"""Composite images: photographs of single specimens, turned, mirrored and pasted side by side."""

import cv2
import numpy as np

_FEATHER = 8


def composite(images, points, rng, *, zoom=1.0):
    """Paste grey images on a plain background, each in any pose. Give the result and each specimen's points on it."""
    cell = round(zoom * max(np.hypot(*image.shape[:2]) for image in images))
    columns = int(np.ceil(np.sqrt(len(images))))
    background = np.median([np.median(image) for image in images])
    sheet = np.full((-(-len(images) // columns) * cell, columns * cell), background, np.float32)
    moved = []
    for index, (image, own) in enumerate(zip(images, points, strict=True)):
        angle, side = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1])
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * [side, 1]
        shift = cell / zoom / 2 - turn @ np.array(image.shape[1::-1]) / 2
        down, right = (np.minimum(np.arange(1, n + 1), np.arange(n, 0, -1)) / _FEATHER for n in image.shape)
        faded = np.float32((image - background) * np.minimum(down[:, None], right).clip(0, 1))
        size = round(cell / zoom)
        turned = cv2.warpAffine(faded, np.column_stack([turn, shift]), (size, size), flags=cv2.INTER_CUBIC)
        left, top = index % columns * cell, index // columns * cell
        sheet[top : top + cell, left : left + cell] += cv2.resize(turned, (cell, cell), interpolation=cv2.INTER_AREA)
        moved.append((own @ turn.T + shift + 0.5) * cell / size - 0.5 + [left, top])
    return sheet.round().clip(0, 255).astype(np.uint8), np.array(moved)
