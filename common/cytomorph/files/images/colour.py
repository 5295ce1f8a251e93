"""Every colour model brought to grey or RGB, at the same depth."""

import numpy as np

from cytomorph.arrays import Array, Image


def white_level(pixels: Array) -> float:
    """Give the value of white in this type of pixel."""
    return float(np.iinfo(pixels.dtype).max) if pixels.dtype.kind in "iu" else 1.0


def inverted(pixels: Array) -> Array:
    """Swap black and white within the range of values that the image uses."""
    if pixels.dtype.kind == "i":
        return ~pixels
    return pixels.max() - (pixels - pixels.min())


def flattened(colour: Image, alpha: Array) -> Image:
    """Show an image on black, exactly as Cytomine's image server does, which gives out no transparency.

    A drawing in black ink would vanish, so that is shown on white.
    """
    white = white_level(colour)
    if alpha.min() >= white or not alpha.any():  # A channel of zeros is padding, not transparency.
        return colour
    alpha = alpha if colour.ndim == 2 else alpha[..., None]
    on_black = (colour.astype(float) * alpha / white).astype(colour.dtype)
    return on_black if on_black.any() else on_black + (white - alpha).astype(colour.dtype)


def cmyk_to_rgb(inks: Array) -> Image:
    """Convert inks to RGB, without a colour profile."""
    white = np.float32(white_level(inks))
    return _rounded_like((white - inks[..., :3]) * (1 - inks[..., 3:4] / white), inks)


def _rounded_like(values: Array, original: Array) -> Array:
    return (values if original.dtype.kind == "f" else np.rint(values)).astype(original.dtype)
