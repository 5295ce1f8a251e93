"""The one HTML report of the landmark jobs, with a paragraph for a paper's methods."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cytomorph.arrays import BoolArray, FloatArray, Image, IntArray
from cytomorph.errors import CytomorphError
from cytomorph.files.names import counted
from cytomorph.landmarks.cropping import Crop
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.scoring import Scores, nearest_reference, radial_errors, score_landmarks
from cytomorph.report import landmark_figures as figures
from cytomorph.report.overlay import draw_overlay
from cytomorph.report.page import figure_uri, picture_uri, render_page
from cytomorph.report.scores import lines_sentence
from cytomorph.shapes.curves import find_curves
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.procrustes import align_shapes, procrustes_distances
from cytomorph.shapes.validation import (
    PERMUTATIONS,
    GroupComparison,
    Validation,
    compare_shapes,
    principal_scores,
    validate,
)

WORST_SHOWN = 6
_MIN_SHAPES = 3
_MIN_LANDMARKS = 3

_SIGNIFICANT = 0.05


@dataclass(frozen=True)
class LandmarkReport:
    """The contents of a landmark report. It shows whatever they allow.

    Attributes
    ----------
    images
        The images' names. `read` gives the pixels of the one at an index.
    points, reference : (n_images, n_landmarks, 2) arrays
        Predicted points, and people's where they are known. With a reference, every image has a point in both.
    predictions
        With them the report lists the images to proofread.
    pixel_size
        The length of a pixel in `unit`, for all images or for each.
    procedure
        How the predictions were made, for a methods section. With it the report validates them as an operator's.
    groups
        Of each image, where known.
    label_next
        The images that would teach the model most, which head that list.
    close_ups
        Whether overlays show only the specimen, as its image may hold several.
    learning_curve
        The mean error in pixels, by the number of training images.
    """

    title: str
    headline: str
    names: Sequence[str]
    images: Sequence[str]
    read: Callable[[int], Image]
    points: FloatArray
    reference: FloatArray | None = None
    predictions: Sequence[Prediction] = ()
    pixel_size: FloatArray | float | None = None
    unit: str = "mm"
    procedure: str = ""
    groups: Sequence[str | None] = ()
    label_next: Sequence[str] = ()
    learning_curve: Mapping[int, float] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    method: str = ""
    close_ups: bool = False

    def page(self) -> bytes:
        """Give it as a self-contained HTML page."""
        sections: dict[str, Any] = dict.fromkeys(["scores", "agreement", "shape_space", "curve", "methods", "legend"])
        sections |= {"worst": [], "queue": []}
        if self.images and self.reference is not None:
            sections |= self._against_reference(self.reference)
        elif self.images:
            sections |= self._without_reference()
        return render_page("landmarks.html", title=self.title, report=self, **sections)

    def _against_reference(self, reference: FloatArray) -> dict[str, Any]:
        radius = np.array([one.radius for one in self.predictions]) if self.predictions else None
        scores = score_landmarks(
            self.points, reference, self.names, radius=radius, pixel_size=self.pixel_size, unit=self.unit
        )
        scales = np.broadcast_to(1.0 if self.pixel_size is None else self.pixel_size, len(reference))
        nearest = nearest_reference(self.points, reference, self.names)
        errors = scales[:, None] * radial_errors(self.points, nearest)
        image_errors = np.nanmean(errors, axis=1)
        captions = {
            i: f"mean error {scores.spell(image_errors[i])} {scores.unit}"
            for i in np.argsort(-image_errors)[:WORST_SHOWN]
        }
        sections = {
            "scores": scores,
            "lines": lines_sentence(scores),
            "error_spread": figure_uri(figures.error_spread(errors, scores.unit)),
            "worst": self._overlays(captions),
        }
        if self.learning_curve:
            curve = {count: scales.mean() * error for count, error in self.learning_curve.items()}
            sections |= {"curve": curve, "curve_figure": figure_uri(figures.learning_curve(curve, scores.unit))}
        if self.procedure:
            sections |= self._validation(reference, scores, scales)
        return sections | self._shape_agreement(np.where(np.isnan(self.points), np.nan, reference), list(captions))

    def _validation(self, reference: FloatArray, scores: Scores, scales: FloatArray) -> dict[str, Any]:
        shapes, curves = (as_complex(self.points), as_complex(reference)), find_curves(self.names)
        validation = validate(*shapes, curves=curves, scales=scales, groups=self.groups)
        methods = methods_paragraph(self.procedure, scores, validation, has_curves=bool(curves))
        return {"validation": validation, "methods": methods, "p_text": p_text}

    def _shape_agreement(self, reference: FloatArray, worst: list[int]) -> dict[str, Any]:
        images = np.flatnonzero(_have_shape(reference))
        landmarks = np.flatnonzero(~np.isnan(reference[images, :, 0]).all(axis=0))
        if len(images) < _MIN_SHAPES:
            return {}
        chosen = np.ix_(images, landmarks)
        agreement = compare_shapes(as_complex(self.points)[chosen], as_complex(reference)[chosen])
        magnification = int(np.clip(0.06 / (np.nanmean(np.abs(agreement.misses)) + 1e-9), 1, 20))
        ellipses = figures.error_ellipses(agreement.mean, agreement.misses, (landmarks + 1).tolist(), magnification)
        (true, predicted), shares = principal_scores(agreement.true_residuals, agreement.predicted_residuals)
        legend = figures.group_styles(self.groups)
        styles = [legend.get(self.groups[image] or "") for image in images.tolist()] if legend else []
        return {
            "legend": legend,
            "has_curves": bool(find_curves(self.names)),
            "agreement": agreement,
            "magnification": magnification,
            "ellipses": figure_uri(ellipses),
            "shape_space": figure_uri(figures.shape_space(predicted, true, shares, _letters(worst, images), styles)),
        }

    def _without_reference(self) -> dict[str, Any]:
        predictions = self.predictions
        order = sorted(range(len(predictions)), key=lambda i: (predictions[i].found, predictions[i].score))
        captions = {
            i: f"score {predictions[i].score:.2f}{'' if predictions[i].found else ', flagged'}"
            for i in order[:WORST_SHOWN]
        }
        sections: dict[str, Any] = {"worst": self._overlays(captions)}
        distances = {}
        found = np.flatnonzero(_have_shape(self.points) & [not one.flagged.any() for one in predictions])
        if len(found) >= _MIN_SHAPES:
            mean, _, aligned = align_shapes(as_complex(self.points[found]))
            distances = dict(zip(found.tolist(), procrustes_distances(aligned, mean).tolist(), strict=True))
            (scores,), shares = principal_scores(aligned - mean)
            sections["shape_space"] = figure_uri(
                figures.shape_space(scores, None, shares, _letters(list(captions), found))
            )
        ranks = {image: rank for rank, image in enumerate(self.label_next)}
        order.sort(key=lambda i: ranks.get(self.images[i], len(ranks)))
        return sections | {"queue": [(self.images[i], predictions[i], distances.get(i)) for i in order]}

    def _overlays(self, captions: Mapping[int, str]) -> list[tuple[str, str, str | None]]:
        return [
            (_letter(rank), f"{self.images[index]}: {caption}", self._overlay(index))
            for rank, (index, caption) in enumerate(captions.items())
        ]

    def _overlay(self, index: int) -> str | None:
        try:
            image = self.read(index)
        except CytomorphError:  # An image that has gone since must not cost the report.
            return None
        reference = None if self.reference is None else self.reference[index]
        points = self.points[index]
        if reference is None and self.predictions[index].found:
            points = np.where(self.predictions[index].absent[:, None], np.nan, points)
        if self.close_ups:
            crop = Crop.around(self.points[index], 0, (image.shape[1], image.shape[0]))
            image, points = crop.of(image), points - crop[:2]
            reference = None if reference is None else reference - crop[:2]
        return picture_uri(draw_overlay(image, points, reference=reference, names=self.names, longest_side=720))


def _have_shape(points: FloatArray) -> BoolArray:
    return np.array([len(np.unique(shape[~np.isnan(shape)])) >= _MIN_LANDMARKS for shape in as_complex(points)], bool)


def _letter(rank: int) -> str:
    return chr(ord("A") + rank)


def _letters(worst: list[int], plotted: IntArray) -> dict[int, str]:
    """Give the worst images' letters, by their place among the plotted ones."""
    return {place: _letter(worst.index(image)) for place, image in enumerate(plotted.tolist()) if image in worst}


def p_text(p_value: float) -> str:
    """Write a P value, with its sign."""
    return "P < 0.001" if p_value < 0.001 else f"P = {p_value:.3f}"


def methods_paragraph(procedure: str, scores: Scores, validation: Validation | None, *, has_curves: bool) -> str:
    """Word an evaluation. `procedure` says how the predictions were made."""
    overall = scores.overall
    share = "" if overall.share is None else f", or {overall.share:.2%} of specimen length"
    across = f" Semilandmarks were measured across their curve. {lines_sentence(scores)}".rstrip() if has_curves else ""
    sentences = [
        procedure,
        f"Predicted points lay a mean of {scores.spell(overall.mean)} {scores.unit} from the manual ones{share} "
        f"(median {scores.spell(overall.median)} {scores.unit}; {counted(overall.count, 'point')}).{across}",
    ]
    if validation:
        sentences += [*_on_shape(validation, has_curves), _on_size(validation), _on_components(validation)]
    if validation and validation.groups:
        sentences.append(_on_groups(validation.groups))
    return " ".join(sentences)


def _on_shape(validation: Validation, has_curves: bool) -> list[str]:
    anova, sliding = validation.anova, ", with semilandmarks slid to the least Procrustes distance" * has_curves
    verdict = "differed" if validation.p_value < _SIGNIFICANT else "did not differ significantly"
    return [
        f"Treating the model as a second operator, we superimposed both digitisations of "
        f"{counted(int(validation.specimens.sum()), 'specimen')} ({counted(int(validation.landmarks.sum()), 'point')} "
        f"each) by generalised Procrustes analysis{sliding}.",
        f"The repeatability of shape, from a Procrustes ANOVA, was {anova.repeatability:.3f}.",
        f"The two mean shapes {verdict} (Procrustes distance {validation.mean_distance:.4f}; "
        f"{anova.operator.sum_of_squares / anova.total:.1%} of the total variation; {p_text(validation.p_value)}, "
        f"{PERMUTATIONS:,} permutations within specimens).",
    ]


def _on_size(validation: Validation) -> str:
    repeatability, ratio, (low, high) = validation.size
    repeats = "" if repeatability is None else f", with a repeatability of {repeatability:.3f}"
    return f"Predicted centroid size was {ratio:.4f} times the manual one (95% CI {low:.4f} to {high:.4f}){repeats}."


def _on_components(validation: Validation) -> str:
    components = validation.components
    which = f"first {len(components)} principal components" if len(components) > 1 else "first principal component"
    return (
        f"On the {which} of the manual shapes ({sum(one.share for one in components):.0%} of their variance), "
        f"the two sets of scores correlated at r = {', '.join(f'{one.correlation:.3f}' for one in components)}."
    )


def _on_groups(groups: GroupComparison) -> str:
    manual, predicted = groups.manual, groups.predicted
    return (
        f"The {groups.n_groups} groups explained {manual.r_squared:.1%} of the variation in the manual shapes "
        f"({p_text(manual.p_value)}) and {predicted.r_squared:.1%} in the predicted ones "
        f"({p_text(predicted.p_value)}). Leave-one-out linear discriminant analysis of "
        f"{counted(groups.n_components, 'principal component')} assigned {manual.correct:.0%} and "
        f"{predicted.correct:.0%} of {counted(groups.n_specimens, 'specimen')} to their own group."
    )
