"""Paint a phantom's columns in more ways than any scanner does, so that a real scan is just one more of them."""

import numpy as np

from cytomorph.arrays import ByteArray, FloatArray, IntArray
from cytomorph.knee.choices import Contrast
from cytomorph.knee.simulation.contrasts import N_TISSUES, Tissues, draw_tissues

_CONTRAST_CHANCES: dict[Contrast, float] = {
    "random": 0.62,
    "dess": 0.26,
    "pd-fat-suppressed": 0.07,
    "bright-marrow": 0.05,
}
_LATE_ECHO_SHARE, _PLAIN_SHARE, _UNEVEN_SHARE = 0.14, 0.1, 0.75
# In some knees the fat pads lie right on the cartilage.
_FATTY_LINING_SHARE = 0.15
_DEEP_ZONE = np.isin(Tissues._fields, ("deep", "middle"))
_CARTILAGE = _DEEP_ZONE | np.isin(Tissues._fields, ("surface", "light", "dim", "line", "contact"))
_SOFT_TISSUES = ("fat", "meniscus", "synovium", "ligament", "tendon", "muscle", "septa", "vessel", "skin", "filling")
_IS_SOFT = np.isin(Tissues._fields, _SOFT_TISSUES)
# How dark deep cartilage is differs from place to place. For each bone, the least and the most multiple of its decay.
_DEEP_ZONE_STRENGTHS = np.array([[0.1, 0.6, 0.4], [1.1, 1.5, 1.3]])
# The most by which a tissue's log signal varies over the joint.
_CARTILAGE_DRIFT, _TISSUE_DRIFT = 0.2, 0.3


def draw_contrast(rng: np.random.Generator) -> Contrast:
    """Draw a kind of sequence to train on."""
    return list(_CONTRAST_CHANCES)[np.cumsum(list(_CONTRAST_CHANCES.values())[:-1]).searchsorted(rng.random())]


def paint_columns(
    shares: ByteArray, places: FloatArray, bones: IntArray, rng: np.random.Generator
) -> tuple[FloatArray, float]:
    """Turn (n_columns, n_nodes, N_TISSUES) shares into signals, and give the standard deviation of the noise."""
    tissues, noise = draw_tissues(draw_contrast(rng), rng)
    if (kind := rng.random()) < _LATE_ECHO_SHARE:
        tissues, noise = _at_later_echo(tissues, noise, rng)
    elif kind > 1 - _PLAIN_SHARE:
        tissues = _plain(tissues, rng)
    if rng.random() < _FATTY_LINING_SHARE:
        tissues = tissues._replace(synovium=tissues.synovium + rng.uniform(0.5, 1) * (tissues.fat - tissues.synovium))
    unevenness = rng.random() * (rng.random() < _UNEVEN_SHARE)
    fields = _smooth_fields(places, N_TISSUES + 2, 0.1, rng)
    logs = np.log(np.array(tissues, np.float32) + 1e-3)
    strengths = rng.uniform(*_DEEP_ZONE_STRENGTHS)[bones, None] * np.exp(0.4 * unevenness * fields[:, -1:])
    drift = np.where(_CARTILAGE, _CARTILAGE_DRIFT * fields[:, -2:-1], _TISSUE_DRIFT * fields[:, :-2])
    signals = np.exp(logs * np.where(_DEEP_ZONE, strengths, 1) + unevenness * drift).astype(np.float32) / 255
    parts = shares.astype(np.float32) @ np.stack([signals, signals * _IS_SOFT, signals * _CARTILAGE], axis=-1)
    soft, cartilage = (unevenness * _laminae(places, shares.shape[1], rng) for _ in range(2))
    return parts[..., 0] + 0.3 * soft * parts[..., 1] + 0.1 * cartilage * parts[..., 2], noise


def _smooth_fields(places: FloatArray, count: int, frequency: float, rng: np.random.Generator) -> FloatArray:
    """Draw (n_columns, count) values of unit variance. `frequency` is in radians per millimetre."""
    waves = rng.normal(0, frequency, (3, 2 * count)).astype(np.float32)
    values = np.sin(places @ waves + rng.uniform(0, 2 * np.pi, 2 * count).astype(np.float32))
    return values[:, :count] + values[:, count:]


def _laminae(places: FloatArray, n_nodes: int, rng: np.random.Generator) -> FloatArray:
    """Draw layers of unit variance that run along the surface, as those of capsule, fat and cartilage do."""
    across = np.sin(rng.uniform(0.3, 1.5, (4, 1)) * np.arange(n_nodes) + rng.uniform(0, 2 * np.pi, (4, 1)))
    return _smooth_fields(places, 4, 0.2, rng) @ (across / np.sqrt(2)).astype(np.float32)


def _at_later_echo(tissues: Tissues, noise: float, rng: np.random.Generator) -> tuple[Tissues, float]:
    """Let the signals decay until little but fluid and the cartilage's surface stands out from the noise."""
    decay = rng.uniform(0.15, 0.6)
    collagen = ("cortex", "deep", "middle", "meniscus", "ligament", "tendon")
    soft = ("muscle", "synovium", "septa", "skin", "filling")
    changes = {name: getattr(tissues, name) * decay for name in collagen}
    changes |= {name: getattr(tissues, name) * decay ** rng.random() for name in soft}
    return tissues._replace(fluid=max(tissues.fluid, 1.5) / decay, **changes), min(noise * rng.uniform(1.3, 3), 0.4)


def _plain(tissues: Tissues, rng: np.random.Generator) -> Tissues:
    """Give cartilage no layers, and most of what lies around it one shade, which may be brighter or darker."""
    around = float(np.exp(rng.uniform(0.25, 1.0) * rng.choice([-1, 1])))
    alike = [name for name in (*_SOFT_TISSUES, "fluid", "contact") if rng.random() < 0.85]
    flat = dict.fromkeys(("deep", "middle", "light", "dim"), 1.0) | {"line": (1 + around) / 2}
    marrow = float(np.exp(rng.uniform(-2, 1.2)))
    return tissues._replace(marrow=marrow, lesion=marrow, **flat, **dict.fromkeys(alike, around))
