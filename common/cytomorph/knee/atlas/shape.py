"""What is known of a bone before its scan is seen."""

from dataclasses import dataclass
from functools import cached_property

from cytomorph.arrays import BoolArray, FloatArray
from cytomorph.surfaces.mesh import Mesh


@dataclass(frozen=True)
class BoneShape:
    """Statistics over right knees, in LPS with the origin at the centre of the bone's volume of interest.

    Attributes
    ----------
    bone
        Its label value.
    modes : (n_modes, n_vertices, 3) array
        The main ways in which bones differ from the mean, each by one standard deviation.
    coverage : (n_vertices,) array
        The share of knees with cartilage at each vertex.
    thickness : (n_vertices,) array
        Its mean thickness in those knees, in millimetres.
    """

    bone: int
    mean: Mesh
    modes: FloatArray
    coverage: FloatArray
    thickness: FloatArray

    @cached_property
    def joint(self) -> BoolArray:
        """The vertices at which most knees have cartilage."""
        return self.coverage >= 0.5 * self.coverage.max()

    @cached_property
    def rim(self) -> BoolArray:
        """The vertices near which cartilage ends in some knees."""
        return self.zone & (self.mean.smooth_values(self.coverage, 4) < 0.95 * self.coverage.max())

    @cached_property
    def zone(self) -> BoolArray:
        """The vertices at which any knee had cartilage, and those near them."""
        return self.mean.smooth_values(self.coverage, 6) > 0.005
