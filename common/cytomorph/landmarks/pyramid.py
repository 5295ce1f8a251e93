"""An image at halving resolutions, from which patches of any scale and angle are cut."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from cytomorph.arrays import Array, BoolArray, ByteArray, Image, IntArray

_STRETCH_SAMPLES = 40_000
_STRETCH_CLIPPED_SHARE = 1e-4
_TESTED_FOR_COLOUR = 5
_PYRAMID_TYPES = (np.uint8, np.uint16, np.float32)


def check_image(image: Image) -> None:
    """Raise ValueError unless an array has the shape of an image."""
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,), (4,)) or image.size == 0:
        raise ValueError(f"an image must have the shape (height, width) or (height, width, 3), not {image.shape}")


def mostly_in_colour(images: Sequence[Image], indices: Sequence[int]) -> bool:
    """Judge by a few of the images at these indices."""
    tested = [indices[turn * (len(indices) - 1) // (_TESTED_FOR_COLOUR - 1)] for turn in range(_TESTED_FOR_COLOUR)]
    votes: list[bool] = []
    while 2 * max(votes.count(True), votes.count(False)) < len(tested):
        votes.append(has_colour(images[tested[len(votes)]]))
    return votes[-1]


def has_colour(image: Image) -> bool:
    """Tell real colour from grey that was saved with three channels."""
    if image.ndim == 2 or image.shape[2] < 3:
        return False
    sample = _sample(image)[..., :3].astype(np.float32)
    return bool(np.ptp(sample, axis=2).mean() > 0.01 * np.ptp(sample))


def to_bytes(image: Image, *, colour: bool) -> Image:
    """Stretch an image's own range over a byte, so that neither bit depth nor exposure matters."""
    check_image(image)
    if image.dtype not in _PYRAMID_TYPES:
        image = image.astype(np.float32)
    if image.dtype == np.float32:
        image = np.nan_to_num(image, posinf=0, neginf=0)
    if image.ndim == 3:
        image = image[..., 0] if image.shape[2] == 1 else image[..., :3]
    if image.ndim == 3 and not colour:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    values = np.sort(_sample(image), axis=None, kind="stable")
    clipped = int(_STRETCH_CLIPPED_SHARE * len(values))
    low, high = float(values[clipped]), float(values[-1 - clipped])
    if image.dtype != np.uint8 or (low, high) != (0, 255):
        gain = 255 / (high - low) if high > low else 0.0
        # The thousandth settles ties in rounding alike for every bit depth.
        image = cv2.addWeighted(image, gain, image, 0, 0.001 - gain * low, dtype=cv2.CV_8U)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if colour and image.ndim == 2 else np.ascontiguousarray(image)


def without_colour(image: ByteArray) -> Image:
    """Turn an RGB image grey, and keep its three channels."""
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def lie_on(points: Array, size: complex | Array) -> BoolArray:
    """Tell which complex points lie on an image of size width + i height."""
    return (np.abs(points.real - (size.real - 1) / 2) <= size.real / 2) & (
        np.abs(points.imag - (size.imag - 1) / 2) <= size.imag / 2
    )


def level_for(x_steps: Array, y_steps: Array) -> IntArray:
    """Give the level of a pyramid whose pixels are nearest in size to these complex steps."""
    return np.floor(np.log2(np.abs(x_steps * y_steps).clip(1, None)) / 2 + 0.5).astype(int)


def _sample(image: Image) -> Image:
    step = max(1, int(np.sqrt(image.shape[0] * image.shape[1] / _STRETCH_SAMPLES)))
    return image[step // 2 :: step, step // 2 :: step] if min(image.shape[:2]) > step else image


class Pyramid:
    """A Gaussian pyramid of an image, stretched to bytes. Levels are made when they are first needed."""

    def __init__(self, image: Image, *, colour: bool) -> None:
        self.height, self.width = image.shape[:2]
        self.depth = 3 if colour else 1
        self._levels: list[Array] = [to_bytes(image, colour=colour)]

    def level(self, index: int) -> ByteArray:
        """Give the image halved `index` times. Its pixel (x, y) lies on the original's (x, y) * 2**index."""
        while len(self._levels) <= index:
            self._levels.append(cv2.pyrDown(self._levels[-1]))
        return self._levels[index]

    def contains(self, points: Array) -> BoolArray:
        """Tell which complex points lie on the image."""
        return lie_on(points, complex(self.width, self.height))

    def cut(self, centres: Array, x_steps: Array | complex, y_steps: Array | complex, shape: tuple[int, int]) -> Array:
        """Cut patches, repeating the image's edge beyond it.

        Parameters
        ----------
        centres : (n,) complex array
            Where each patch's pixel `shape // 2` lies in the image.
        x_steps, y_steps : complex, or (n,) complex arrays
            The way in the image from one patch pixel to the next, along a row and down a column.

        Returns
        -------
        (n, height, width, depth) array of bytes
        """
        height, width = shape
        columns = np.empty((len(centres), 3), complex)
        columns[:, 0], columns[:, 1] = x_steps, y_steps
        columns[:, 2] = centres - width // 2 * columns[:, 0] - height // 2 * columns[:, 1]
        levels = level_for(columns[:, 0], columns[:, 1])
        matrices = np.stack([columns.real, columns.imag], axis=1) / 2.0 ** levels[:, None, None]
        patches = np.empty((len(centres), height, width, self.depth), np.uint8)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for patch, level, matrix in zip(patches, levels.tolist(), matrices, strict=True):
            cv2.warpAffine(self.level(level), matrix, (width, height), patch, flags, cv2.BORDER_REPLICATE)
        return patches


class CoarsePyramid(Pyramid):
    """A pyramid that holds a quarter of the memory, until its finest level is wanted and read anew."""

    def __init__(self, whole: Pyramid, read: Callable[[], Image]) -> None:
        self.height, self.width, self.depth = whole.height, whole.width, whole.depth
        self._levels, self._read = [whole.level(1)], read
        self._finest: ByteArray | None = None

    def level(self, index: int) -> ByteArray:
        """Give the image halved `index` times."""
        if index:
            return super().level(index - 1)
        if self._finest is None:
            self._finest = to_bytes(self._read(), colour=self.depth == 3)
        return self._finest
