"""Everything that the segmenter has learned."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.learned.bone_network import BoneNetwork
from cytomorph.knee.learned.cartilage import CartilageForests
from cytomorph.knee.learned.perceptron import Layers
from cytomorph.knee.locating.detector import KneeDetector


@dataclass(frozen=True)
class KneeModel:
    """All that the segmenter has learned.

    Attributes
    ----------
    shapes, bone_costs
        Of femur, tibia and, if the model has learned it, the patella.
    cartilage
        Likewise, or empty if the model has no forests.
    network
        The layers of the column network, which serves all bones. Empty if the model has none.
    summary
        What it was trained on, as plain JSON values.
    """

    shapes: tuple[BoneShape, ...]
    detector: KneeDetector
    bone_costs: tuple[BoneNetwork, ...]
    cartilage: tuple[CartilageForests, ...] = ()
    summary: Mapping[str, Any] = field(default_factory=dict)
    network: Layers = ()
