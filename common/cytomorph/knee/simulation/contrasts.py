"""How bright each tissue is in three kinds of knee MR sequence."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from cytomorph.knee.choices import Contrast


@dataclass(frozen=True)
class Tissues:
    """Signal of each tissue, and the standard deviation of the noise, on a scale where cartilage is about 0.4."""

    marrow: float
    cortex: float
    lesion: float
    cartilage: float
    fluid: float
    meniscus: float
    synovium: float
    ligament: float
    tendon: float
    muscle: float
    fat: float
    septa: float
    vessel: float
    skin: float
    noise: float


# The first two follow profiles through one real scan of each kind.
_TYPICAL: dict[Contrast, Tissues] = {
    "dess": Tissues(
        marrow=0.038, cortex=0.015, lesion=0.2, cartilage=0.4, fluid=0.85, meniscus=0.22, synovium=0.27, ligament=0.24,
        tendon=0.09, muscle=0.36, fat=0.062, septa=0.18, vessel=0.5, skin=0.27, noise=0.026,
    ),
    "pd-fat-suppressed": Tissues(
        marrow=0.21, cortex=0.04, lesion=0.7, cartilage=0.45, fluid=0.85, meniscus=0.07, synovium=0.36, ligament=0.12,
        tendon=0.06, muscle=0.32, fat=0.23, septa=0.33, vessel=0.7, skin=0.3, noise=0.028,
    ),
    "bright-marrow": Tissues(
        marrow=0.72, cortex=0.06, lesion=0.4, cartilage=0.4, fluid=0.5, meniscus=0.1, synovium=0.36, ligament=0.14,
        tendon=0.07, muscle=0.33, fat=0.82, septa=0.5, vessel=0.25, skin=0.42, noise=0.028,
    ),
}  # fmt: skip


def draw_tissues(contrast: Contrast, rng: np.random.Generator) -> Tissues:
    """Vary a sequence's typical values, as scanners and their settings do."""
    typical = np.array(astuple(_TYPICAL[contrast]))
    tissues = Tissues(*(typical * np.exp(rng.normal(0, 0.09, len(typical)))).tolist())
    # Without fat suppression, fluid runs from dark (T1-weighted) to bright (intermediate-weighted).
    return replace(tissues, fluid=rng.uniform(0.2, 0.7)) if contrast == "bright-marrow" else tissues
