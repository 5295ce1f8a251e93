"""How bright each tissue is, in three kinds of knee MR sequence or in any."""

from typing import NamedTuple

import numpy as np

from cytomorph.knee.choices import Contrast


class Tissues(NamedTuple):
    """The signal of each tissue, where the surface layer of cartilage is 1.

    The first `N_FATTY` move with the chemical shift. Cartilage runs from `deep` over `middle` to `surface`, with
    `light` and `dim` patches and a dark `line` on it. `contact` lies between cartilages that all but touch, and
    `filling` in those defects that hold no fluid.
    """

    marrow: float
    fat: float
    lesion: float
    cortex: float
    deep: float
    middle: float
    surface: float
    light: float
    dim: float
    line: float
    contact: float
    fluid: float
    filling: float
    meniscus: float
    synovium: float
    ligament: float
    tendon: float
    muscle: float
    septa: float
    vessel: float
    skin: float


N_TISSUES, N_FATTY = len(Tissues._fields), 2
_CARTILAGE = {"surface": 1.0, "light": 1.2, "dim": 0.8, "line": 0.55, "contact": 0.9}
# With the standard deviation of the noise. The first two follow profiles through one real scan of each kind.
_TYPICAL: dict[Contrast, tuple[Tissues, float]] = {
    "dess": (Tissues(
        marrow=0.09, fat=0.15, lesion=0.5, cortex=0.04, deep=0.6, middle=0.85, fluid=2.0, filling=0.6, meniscus=0.52,
        synovium=0.64, ligament=0.57, tendon=0.22, muscle=0.86, septa=0.43, vessel=1.2, skin=0.65, **_CARTILAGE,
    ), 0.062),
    "pd-fat-suppressed": (Tissues(
        marrow=0.42, fat=0.46, lesion=1.4, cortex=0.08, deep=0.35, middle=0.7, fluid=1.7, filling=0.55, meniscus=0.14,
        synovium=0.72, ligament=0.24, tendon=0.12, muscle=0.64, septa=0.66, vessel=1.4, skin=0.6, **_CARTILAGE,
    ), 0.056),
    "bright-marrow": (Tissues(
        marrow=1.8, fat=2.05, lesion=1.0, cortex=0.15, deep=0.6, middle=0.85, fluid=1.25, filling=0.6, meniscus=0.25,
        synovium=0.9, ligament=0.35, tendon=0.18, muscle=0.83, septa=1.25, vessel=0.63, skin=1.05, **_CARTILAGE,
    ), 0.07),
}  # fmt: skip


def draw_tissues(contrast: Contrast, rng: np.random.Generator) -> tuple[Tissues, float]:
    """Give the tissues' signals and the standard deviation of the noise."""
    if contrast == "random":
        return _any_tissues(rng)
    typical, noise = _TYPICAL[contrast]
    tissues = Tissues(*(np.array(typical) * np.exp(rng.normal(0, 0.09, N_TISSUES))).tolist())
    # Without fat suppression, fluid runs from dark (T1-weighted) to bright (intermediate-weighted).
    fluid = rng.uniform(0.5, 1.75) if contrast == "bright-marrow" else tissues.fluid
    return tissues._replace(fluid=fluid), noise * float(np.exp(rng.normal(0, 0.09)))


def _any_tissues(rng: np.random.Generator) -> tuple[Tissues, float]:
    """Vary more than real sequences do (Billot et al. 2023), but keep what holds in all: cortex is dark, for one."""

    def between(low: float, high: float) -> float:
        return float(low * (high / low) ** rng.random())

    # The longer the echo time, the darker is all that is rich in ordered collagen, and the brighter is fluid.
    t2_weighting = rng.random()
    decay = float(np.exp(-3 * t2_weighting))
    is_suppressed, is_fluid_dark = rng.random() < 0.6, t2_weighting < 0.45 and rng.random() < 0.45
    fat = between(0.08, 0.9) if is_suppressed else between(1.2, 3.5) * (1 + t2_weighting)
    fluid = between(0.3, 1.1) if is_fluid_dark else between(1.15, 2.4) * (1 + 1.2 * t2_weighting * rng.random())
    patchiness, line = between(1.05, 1.4), rng.uniform(0.15, 1.0)
    tissues = Tissues(
        marrow=fat * rng.uniform(0.5 if is_suppressed else 0.7, 1.05),
        fat=fat,
        lesion=fat + between(0.15, 1.2) if is_suppressed else fat * rng.uniform(0.3, 1.0),
        cortex=rng.uniform(0, 0.25) * min(fat, 1),
        deep=decay * rng.uniform(0.8, 1.1),
        middle=decay ** rng.uniform(0.15, 0.5),
        surface=1.0,
        light=patchiness,
        dim=1 / patchiness,
        line=line,
        contact=(rng.uniform(0.8, 1.1), line, (1 + fluid) / 2)[rng.integers(3)],
        fluid=fluid,
        filling=rng.uniform(0.2, 0.75),
        meniscus=rng.uniform(0.08, 0.85) * decay**0.4,
        synovium=between(0.35, 1.25) * decay**0.1,
        ligament=rng.uniform(0.15, 0.9) * decay**0.3,
        tendon=rng.uniform(0.02, 0.45) * decay**0.3,
        muscle=between(0.45, 1.6) * decay**0.1,
        septa=fat + between(0.05, 0.6) if is_suppressed else fat * rng.uniform(0.25, 0.8),
        vessel=between(0.3, 2.0),
        skin=between(0.3, 1.3),
    )
    return tissues, between(0.03, 0.16) * (1 + t2_weighting)
