"""The choices that users make. This module stays light, so that `--help` answers at once."""

from dataclasses import dataclass, replace
from typing import Literal, Self

Costs = Literal["network", "gradient", "forest", "hierarchical"]
Side = Literal["left", "right", "unknown"]
GivenSide = Literal["auto", "left", "right"]
Contrast = Literal["dess", "pd-fat-suppressed", "bright-marrow", "random"]

# Slices that lie further apart do not show how thick cartilage is. Headers round 2 mm up a little.
THICKEST_SLICE_MM = 2.01
# The default sizes were chosen for this many labelled scans.
_FULL_SET = 28


@dataclass(frozen=True)
class TrainingSizes:
    """How much of everything a model is trained with.

    Attributes
    ----------
    vertices
        Of each mean shape.
    views, stumps
        The varied views of the scans that the detector learns from, and its rounds of boosting.
    bone_columns
        The columns that each bone's network learns from.
    naf_trees, naf_patches
        The trees of each neighbourhood approximation forest, and the patches of each tree.
    cartilage_columns, forest_trees
        The columns that one bone's regional forests learn from, and the trees of each. Those of hierarchical
        costs have half as many.
    network_columns, network_steps
        The columns that one bone's cartilage network learns from, and its steps of training.
    phantoms, column_steps
        The simulated joints that a new column network learns from, and its steps. Tuning takes a fiftieth.
    """

    vertices: int = 8000
    views: int = 200
    stumps: int = 300
    bone_columns: int = 200_000
    naf_trees: int = 16
    naf_patches: int = 40_000
    cartilage_columns: int = 50_000
    forest_trees: int = 10
    network_columns: int = 200_000
    network_steps: int = 800
    phantoms: int = 336
    column_steps: int = 18_000

    def for_scans(self, count: int) -> Self:
        """Limit the sizes that a few labelled scans cannot fill. The limits grow with the root of their number."""
        usual, share = TrainingSizes(), (count / _FULL_SET) ** 0.5
        names = ("views", "bone_columns", "network_steps", "column_steps")
        return replace(self, **{name: min(getattr(self, name), round(share * getattr(usual, name))) for name in names})
