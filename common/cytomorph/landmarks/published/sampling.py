"""The training pixels of the pixel classifier and regressor."""

import numpy as np

from cytomorph.arrays import Array
from cytomorph.errors import TrainingDataError
from cytomorph.landmarks.parameters import Parameters
from cytomorph.landmarks.published.lesson import disc
from cytomorph.landmarks.pyramid import lie_on

_REDRAWS = 8
_MAX_SAMPLES = 50_000_000


def sample_pixels(
    places: Array, factors: Array, sizes: Array, parameters: Parameters, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Choose the training pixels of each view: a grid within R of the landmark, then P times as many within Rmax.

    Parameters
    ----------
    places, factors, sizes : (n_views,) complex arrays
        The landmark in the image, the turn that carries the view's frame onto the image, and the image's size.

    Returns
    -------
    pixels : (n_views, n) complex array
        In each view's frame.
    is_example : (n,) array
    """
    radius, max_radius = parameters.radius, parameters.max_radius
    if max_radius <= radius:
        raise TrainingDataError(f"max_radius is {max_radius:g}, but must exceed radius, {radius:g}.")
    wanted = len(places) * (1 + parameters.negatives) * np.pi * (radius / parameters.spacing) ** 2
    if wanted > _MAX_SAMPLES:
        raise TrainingDataError(
            f"one landmark would have {wanted / 1e6:.0f} million samples. Choose a larger spacing or a smaller radius."
        )
    near = disc(radius, parameters.spacing)
    far = np.zeros((len(places), max(1, round(parameters.negatives * len(near)))), complex)
    reaches = np.broadcast_to(np.clip(np.abs(sizes), radius, max_radius)[:, None], far.shape)
    unsettled = np.ones(far.shape, bool)
    for _ in range(_REDRAWS):
        distances = np.sqrt(rng.uniform(radius**2, reaches[unsettled] ** 2))
        far[unsettled] = distances * np.exp(2j * np.pi * rng.random(len(distances)))
        unsettled = ~lie_on(places[:, None] + far * factors[:, None], sizes[:, None])
    offsets = np.hstack([np.broadcast_to(near, (len(far), len(near))), far])
    pixels = np.rint(offsets) + np.rint(places / factors)[:, None]
    return pixels, np.arange(pixels.shape[1]) < len(near)
