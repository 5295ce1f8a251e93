"""What a detector says about one image."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from cytomorph.arrays import BoolArray, FloatArray


@dataclass(frozen=True)
class Prediction:
    """The landmarks of one image, in the order of the model's names.

    Attributes
    ----------
    points : (n_landmarks, 2) array
        Pixel positions as (x, y), y down, with the centre of the top-left pixel at (0, 0). They lie inside the image.
    confidence : (n_landmarks,) array
        From 0 to 1.
    radius : (n_landmarks,) array
        The distance in pixels within which the truth should lie nine times in ten.
    score
        From 0 to 1, how far the image as a whole can be trusted. Proofread the lowest first.
    found
        False for a flagged image: nothing in it matches the trained specimens, so its points are a guess.
    mirrored
        Whether the specimen is the mirror image of most training specimens.
    absent : (n_landmarks,) array
        The landmarks that seem not to be there: outside the frame, broken off or covered. Their points are a guess.
    has_company
        Whether the image plainly holds another specimen, which was not asked for.
    """

    points: FloatArray
    confidence: FloatArray
    radius: FloatArray
    score: float = 1.0
    found: bool = True
    mirrored: bool = False
    absent: BoolArray = field(default_factory=lambda: np.empty(0, bool))
    has_company: bool = False

    def __post_init__(self) -> None:
        if not len(self.absent):
            object.__setattr__(self, "absent", np.zeros(len(self.points), bool))

    @property
    def flagged(self) -> BoolArray:
        """Which points are only a guess, and so are left out of every file by default."""
        return self.absent | (not self.found)

    def unflagged(self) -> "Prediction":
        """Take the guesses for predictions."""
        return replace(self, found=True, absent=np.zeros_like(self.absent))

    def absent_among(self, names: Sequence[str]) -> list[str]:
        """Name the absent landmarks of a specimen that was found."""
        return list(compress(names, self.absent)) if self.found else []
