"""Turn a method's points into predictions with a confidence, a radius and a flag, calibrated on held-out errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.errors import ModelError
from cytomorph.landmarks.confidence import Calibration
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.published.training import TrainingSet
from cytomorph.landmarks.pyramid import Pyramid
from cytomorph.parallel import map_in_threads
from cytomorph.shapes.pose import Pose, as_complex, as_pairs
from cytomorph.shapes.procrustes import align_shapes, has_extent
from cytomorph.storage import Arrays, checked, nested, part

_N_FEATURES = 3
_MAX_IMAGES, _TURNED_IMAGES = 400, 9
_MIN_STRENGTH_GAP = 0.1
_FOUND_MATCH = 1 / 3
# Distances from the mean shape, in radii, count only beyond this.
_USUAL_STRAYING = 0.03


class Localisation(NamedTuple):
    """Complex points, and for each the logarithm of its support, which does not depend on the number of trees."""

    points: Array
    strengths: FloatArray


class Locator(Protocol):
    """The learned part of a method."""

    def locate(self, pyramid: Pyramid) -> Localisation:
        """Find each landmark in an image."""

    def to_arrays(self) -> dict[str, Array]:
        """Give the stored form."""


def locate_on_image(locator: Locator, pyramid: Pyramid) -> Localisation:
    """Find each landmark, and move any point that lies outside the image onto its edge."""
    points, strengths = locator.locate(pyramid)
    return Localisation(as_complex(as_pairs(points).clip(0, [pyramid.width - 1, pyramid.height - 1])), strengths)


@dataclass(frozen=True)
class ConfidenceScorer:
    """Scores a locator's points: a confidence and a radius for each, and whether a specimen was found.

    Attributes
    ----------
    mean : (n_landmarks,) complex array
        The mean shape, from which a wrong point tends to stray.
    wrong_strength, right_strength
        The mean strengths at which an image matches the trained specimens not at all, and fully.
    """

    calibration: Calibration
    mean: Array
    wrong_strength: float
    right_strength: float

    @classmethod
    def fit(
        cls, training_set: TrainingSet, fold_of_image: IntArray, fold_locators: Sequence[Locator]
    ) -> tuple[Self, Array]:
        """Test each image, whose fold is not -1, with the model that never saw it. Also give those points."""
        annotated = np.flatnonzero(fold_of_image >= 0)
        images = annotated[np.linspace(0, len(annotated) - 1, min(len(annotated), _MAX_IMAGES)).round().astype(int)]

        def locate(image: int) -> Localisation:
            return locate_on_image(fold_locators[fold_of_image[image]], training_set.pyramids[image])

        def strength_turned(image: int) -> float:
            turned = Pyramid(np.rot90(training_set.pyramids[image].level(0), 1 + image % 3).copy(), colour=False)
            return float(fold_locators[fold_of_image[image]].locate(turned).strengths.mean())

        located = list(map_in_threads(locate, images.tolist(), training_set.n_jobs))
        strengths = [one.strengths.mean() for one in located]
        right = float(np.median(strengths))
        wrong = np.median(list(map_in_threads(strength_turned, images[:_TURNED_IMAGES].tolist(), training_set.n_jobs)))
        # Where specimens differ as much as a turned one does, the flag must still spare nearly all of them.
        sparing_gap = (right - np.quantile(strengths, 0.02)) / (1 - _FOUND_MATCH)
        wrong = min(wrong, right - _MIN_STRENGTH_GAP, right - sparing_gap)

        shapes = training_set.shapes[annotated]
        mean = align_shapes(shapes).mean if has_extent(shapes) else np.zeros(shapes.shape[1], complex)
        points = np.full_like(training_set.shapes, complex(np.nan, np.nan))
        points[images] = [one.points for one in located]
        errors = np.abs(points - training_set.shapes)[images]
        calibration = Calibration.fit(np.array([_confidence_features(one, mean) for one in located]), errors)
        for fold in range(len(fold_locators)):
            only_here = np.isnan(training_set.shapes[fold_of_image != fold]).all(axis=0)
            points[np.ix_(fold_of_image == fold, only_here)] = complex(np.nan, np.nan)
        return cls(calibration, mean, float(wrong), right), points

    def predict(self, locator: Locator, pyramid: Pyramid) -> Prediction:
        """Locate the landmarks, and score them."""
        located = locate_on_image(locator, pyramid)
        features = _confidence_features(located, self.mean)
        confidence = self.calibration.confidence(features)
        match = (located.strengths.mean() - self.wrong_strength) / (self.right_strength - self.wrong_strength)
        return Prediction(
            points=as_pairs(located.points),
            confidence=confidence,
            radius=self.calibration.radius(features),
            score=float(np.clip(match, 0, 1) * confidence.mean()),
            found=bool(match >= _FOUND_MATCH),
        )

    def to_arrays(self) -> dict[str, Array]:
        """Give the stored form."""
        return {
            "mean_shape": as_pairs(self.mean),
            "match_strengths": np.array([self.wrong_strength, self.right_strength]),
            **nested("calibration", self.calibration.to_arrays()),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_landmarks: int) -> Self:
        """Undo `to_arrays`, or raise a ModelError."""
        wrong, right = checked(arrays, "match_strengths", (2,), -100, 100).astype(float).tolist()
        if right <= wrong:
            raise ModelError("its strengths are not ones that training could give")
        mean = as_complex(checked(arrays, "mean_shape", (n_landmarks, 2), -100, 100).astype(float))
        return cls(Calibration.from_arrays(part("calibration", arrays), n_landmarks, _N_FEATURES), mean, wrong, right)


def _confidence_features(located: Localisation, mean: Array) -> FloatArray:
    """Give each point's strength, the image's mean strength, and how far the point strays from the mean shape."""
    points, strengths = located
    straying = np.zeros(len(points))
    if len(points) > 2 and mean.any():
        pose = Pose(1 + 0j, 0j).refitted_robustly(mean, points, np.ones(len(points)))
        straying = np.abs(pose.apply(mean) - points) / max(abs(pose.factor), 1)
    return np.column_stack([strengths, np.full_like(strengths, strengths.mean()), np.log(_USUAL_STRAYING + straying)])
