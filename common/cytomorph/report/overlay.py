"""Landmarks drawn on their images."""

from collections.abc import Sequence

import cv2
import numpy as np

from cytomorph.arrays import ByteArray, FloatArray, Image
from cytomorph.shapes.curves import find_curves, on_curves

# Orange and blue stay apart for colour-blind readers.
POINT_COLOUR, REFERENCE_COLOUR = (235, 80, 10), (0, 105, 190)
WHITE, BLACK = (255, 255, 255), (20, 20, 20)
_SUBPIXEL_BITS = 4


def draw_overlay(
    image: Image,
    points: FloatArray,
    *,
    reference: FloatArray | None = None,
    names: Sequence[str] = (),
    caption: str = "",
    longest_side: int = 1200,
) -> ByteArray:
    """Draw (n_landmarks, 2) points as dots, numbered from 1, and any reference points as rings. NaN is left out.

    The curves among `names` are drawn as lines. The RGB result is reduced to `longest_side` if the image is larger.
    """
    picture = _for_display(image, longest_side)
    zoom = np.divide(picture.shape[1::-1], image.shape[1::-1])
    is_landmark = ~on_curves(names) if len(names) else np.ones(len(points), bool)
    for own, colour in [*([] if reference is None else [(reference, REFERENCE_COLOUR)]), (points, POINT_COLOUR)]:
        for _, at, closed in find_curves(names):
            _curve(picture, (own[at] + 0.5) * zoom - 0.5, colour, closed=closed)
    for point in () if reference is None else (reference[is_landmark] + 0.5) * zoom - 0.5:
        _circle(picture, point, 7, REFERENCE_COLOUR, 1)
    for number, point in enumerate((points + 0.5) * zoom - 0.5, start=1):
        if np.isfinite(point).all() and is_landmark[number - 1]:
            _circle(picture, point, 4, WHITE, cv2.FILLED)
            _circle(picture, point, 3, POINT_COLOUR, cv2.FILLED)
            _label(picture, str(number), point[0] + 7, point[1] - 8)
    _label(picture, caption, 8, len(picture) - 10)
    return picture


def contact_sheet(pictures: Sequence[ByteArray], columns: int = 3) -> ByteArray:
    """Lay pictures side by side, in rows."""
    height, width = np.max([picture.shape[:2] for picture in pictures], axis=0) + 4
    columns = min(columns, len(pictures))
    sheet = np.full((-(-len(pictures) // columns) * height, columns * width, 3), 255, np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // columns * height + 2, index % columns * width + 2
        sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return sheet


def encode_picture(picture: ByteArray, suffix: str) -> bytes:
    """Encode an RGB picture as ".png" or ".jpg"."""
    return cv2.imencode(suffix, cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes()


def _for_display(image: Image, longest_side: int) -> ByteArray:
    zoom = min(1.0, longest_side / max(image.shape[:2]))
    size = [max(1, round(zoom * side)) for side in image.shape[1::-1]]
    resizable = image if image.dtype in (np.uint8, np.uint16) else image.astype(np.float32)
    small = cv2.resize(resizable, size, interpolation=cv2.INTER_AREA)
    if small.dtype != np.uint8:
        low, high = np.percentile(small, [0.1, 99.9])
        small = np.clip((small - low) * (255 / ((high - low) or 1)), 0, 255).astype(np.uint8)
    return np.asarray(small if small.ndim == 3 else cv2.cvtColor(small, cv2.COLOR_GRAY2RGB), np.uint8)


def _circle(picture: ByteArray, centre: FloatArray, radius: int, colour: tuple[int, int, int], thickness: int) -> None:
    if np.isfinite(centre).all():
        fixed = [round(value * 2**_SUBPIXEL_BITS) for value in centre.tolist()]
        cv2.circle(picture, fixed, radius << _SUBPIXEL_BITS, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


def _curve(picture: ByteArray, points: FloatArray, colour: tuple[int, int, int], *, closed: bool) -> None:
    for ends in np.stack([points, np.roll(points, -1, axis=0)], axis=1)[: None if closed else -1]:
        if np.isfinite(ends).all():
            start, end = np.rint(ends * 2**_SUBPIXEL_BITS).astype(int).tolist()
            cv2.line(picture, start, end, colour, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    for point in points:
        _circle(picture, point, 2, colour, cv2.FILLED)


def _label(picture: ByteArray, text: str, x: float, y: float) -> None:
    """Write dark text with a light edge, to be legible on any image."""
    text = text.encode("ascii", "replace").decode()
    edge = [(dx, dy, WHITE) for dx in (-1, 1) for dy in (-1, 1)]
    for dx, dy, colour in [*edge, (0, 0, BLACK)]:
        cv2.putText(
            picture, text, (round(x) + dx, round(y) + dy), cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA
        )
