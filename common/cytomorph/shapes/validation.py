"""A model as one more operator: how well two digitisations of the same specimens agree, and what variation is kept."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray, IntArray
from cytomorph.shapes.curves import CurveIndex, tangents
from cytomorph.shapes.pose import Pose, as_pairs
from cytomorph.shapes.procrustes import align_shapes, fit_either_side, mirror_images

LEAST_SPECIMENS, LEAST_LANDMARKS = 5, 3
PERMUTATIONS = 9999
COMPONENTS = 3

_LEAST_GROUP = 3
_MOST_DISCRIMINANTS, _DISCRIMINANT_VARIANCE = 20, 0.95
_PERMUTATIONS_AT_ONCE = 100
# Sums of squares below this are rounding.
_NOTHING = 1e-18


class Agreement(NamedTuple):
    """Predicted shapes beside true ones. Shapes are (n_shapes, n_landmarks) complex arrays with NaN for gaps.

    Attributes
    ----------
    mean
        The true shapes' mean, with an RMS radius of 1.
    misses
        Predicted minus true, in the mean's frame.
    true_residuals, predicted_residuals
        Each shape minus the mean, after its own Procrustes fit.
    """

    mean: Array
    misses: Array
    true_residuals: Array
    predicted_residuals: Array

    @property
    def variance_kept(self) -> float:
        """The predicted shapes' Procrustes variance over the true ones'."""
        true, predicted = self._centred()
        return float(np.sum(np.abs(predicted) ** 2) / (np.sum(np.abs(true) ** 2) + 1e-30))

    @property
    def slope(self) -> float:
        """Of predicted residuals regressed on true ones: 1 if real variation comes through whole."""
        true, predicted = self._centred()
        return float(np.vdot(true, predicted).real / (np.sum(np.abs(true) ** 2) + 1e-30))

    def _centred(self) -> tuple[Array, Array]:
        true, predicted = (np.ma.masked_invalid(one) for one in (self.true_residuals, self.predicted_residuals))
        return (true - true.mean(axis=0)).filled(0), (predicted - predicted.mean(axis=0)).filled(0)


def compare_shapes(predicted: Array, true: Array) -> Agreement:
    """Compare shapes on the points that the true ones have. These must be fit for `align_shapes`."""
    mean, poses, aligned = align_shapes(true)
    predicted = np.where(np.isnan(true), np.nan, predicted)
    misses = np.array([pose.inverse(shape) for pose, shape in zip(poses, predicted, strict=True)]) - aligned
    refitted = [
        _in_mean_frame(fit_either_side(mean, shape, pose), shape) for pose, shape in zip(poses, predicted, strict=True)
    ]
    return Agreement(mean, misses, aligned - mean, np.array(refitted) - mean)


def _in_mean_frame(pose: Pose, shape: Array) -> Array:
    return pose.inverse(shape) if pose.factor else shape * np.nan


def principal_scores(residuals: Array, *others: Array) -> tuple[list[FloatArray], FloatArray]:
    """Place shapes on the first two principal components of `residuals`, and give the share of variance of each.

    The residuals are from a mean with an RMS radius of 1, as `align_shapes` gives it. The scores are in Procrustes
    units, in which its centroid size is 1. Gaps count as the mean shape.
    """
    centroid_size = np.sqrt(residuals.shape[1])
    tables = [as_pairs(np.nan_to_num(one) / centroid_size).reshape(len(one), -1) for one in (residuals, *others)]
    centre = tables[0].mean(axis=0)
    _, strengths, components = np.linalg.svd(tables[0] - centre, full_matrices=False)
    shares = strengths[:2] ** 2 / (np.sum(strengths**2) + 1e-30)
    return [(table - centre) @ components[:2].T for table in tables], shares


class Effect(NamedTuple):
    """One row of an analysis of variance. Degrees of freedom count specimens, as geomorph's do."""

    degrees: int
    sum_of_squares: float

    @property
    def mean_square(self) -> float:
        """The sum of squares for each degree of freedom."""
        return self.sum_of_squares / self.degrees


class Anova(NamedTuple):
    """A two-way analysis of variance of (n_operators, n_specimens, n_variables) measurements."""

    specimen: Effect
    operator: Effect
    residual: Effect

    @classmethod
    def of(cls, measurements: FloatArray) -> "Anova":
        """Split the variance among specimens, operators and the residual."""
        n_operators, n_specimens = measurements.shape[:2]
        centred = measurements - measurements.mean(axis=(0, 1))
        specimens, operators = centred.mean(axis=0), centred.mean(axis=1, keepdims=True)
        return cls(
            Effect(n_specimens - 1, n_operators * float(np.sum(specimens**2))),
            Effect(n_operators - 1, n_specimens * float(np.sum(operators**2))),
            Effect((n_specimens - 1) * (n_operators - 1), float(np.sum((centred - specimens - operators) ** 2))),
        )

    @property
    def total(self) -> float:
        """The sum of all effects."""
        return sum(effect.sum_of_squares for effect in self)

    @property
    def repeatability(self) -> float:
        """The share of the variance that lies among specimens. An operator's bias counts as error."""
        errors = (self.operator, self.residual)
        within = sum(one.sum_of_squares for one in errors) / sum(one.degrees for one in errors)
        among = (self.specimen.mean_square - within) / (self.operator.degrees + 1)
        return among / (among + within)


class SizeAgreement(NamedTuple):
    """How well centroid sizes agree.

    `ratio` is the geometric mean of predicted over manual centroid size, and `interval` its 95% interval.
    """

    repeatability: float | None
    ratio: float
    interval: tuple[float, float]


class Component(NamedTuple):
    """A principal component of the manual shapes: its share of their variance, and how predicted scores follow."""

    share: float
    correlation: float
    slope: float


class Separation(NamedTuple):
    """How far groups differ: their share of the shape variance, and the share of specimens classified rightly."""

    r_squared: float
    p_value: float
    correct: float


class GroupComparison(NamedTuple):
    """Groups as told apart on `n_components` principal components. `largest_share` is what guessing would get."""

    n_groups: int
    n_specimens: int
    n_components: int
    largest_share: float
    manual: Separation
    predicted: Separation


class Validation(NamedTuple):
    """The agreement of predicted and manual shapes.

    Attributes
    ----------
    specimens, landmarks
        Masks of those that were used: the largest choice without a gap.
    mean_distance, p_value
        The Procrustes distance between the two mean shapes, and the chance of one as large without any bias.
    groups
        None unless at least two groups have three specimens.
    """

    specimens: BoolArray
    landmarks: BoolArray
    anova: Anova
    mean_distance: float
    p_value: float
    size: SizeAgreement
    components: list[Component]
    groups: GroupComparison | None


def validate(
    predicted: Array,
    manual: Array,
    *,
    curves: Sequence[CurveIndex] = (),
    scales: FloatArray | float = 1.0,
    groups: Sequence[Hashable | None] = (),
) -> Validation | None:
    """Compare (n_specimens, n_landmarks) complex shapes, in which NaN marks a gap.

    `scales` are the lengths of each specimen's pixel. The result is None where there is too little to compare.
    """
    specimens, landmarks = _without_gaps(~np.isnan(predicted + manual), curves)
    if specimens.sum() < LEAST_SPECIMENS or landmarks.sum() < LEAST_LANDMARKS:
        return None
    shapes = np.array([manual, predicted])[:, specimens][..., landmarks]
    sizes = np.linalg.norm(shapes - shapes.mean(axis=-1, keepdims=True), axis=-1)
    if not sizes.all():
        return None
    # The side is the specimen's own, so a prediction that mistakes it is not forgiven.
    mirrored = mirror_images(shapes[0])[:, None]
    places = landmarks.cumsum() - 1
    kept = [curve._replace(indices=places[curve.indices]) for curve in curves if landmarks[curve.indices].all()]
    aligned = tangent_coordinates(np.where(mirrored, shapes.conj(), shapes).reshape(-1, shapes.shape[-1]), kept)
    coordinates = aligned.reshape(*shapes.shape[:2], -1)
    if np.sum(coordinates[0].var(axis=0)) < _NOTHING:
        return None
    differences = coordinates[1] - coordinates[0]
    return Validation(
        specimens,
        landmarks,
        Anova.of(coordinates),
        float(np.linalg.norm(differences.mean(axis=0))),
        paired_p_value(differences),
        _size_agreement(sizes * np.broadcast_to(scales, len(manual))[specimens]),
        _components(*coordinates),
        _compare_groups(coordinates, [group for group, is_used in zip(groups, specimens, strict=False) if is_used]),
    )


def tangent_coordinates(shapes: Array, curves: Sequence[CurveIndex] = ()) -> FloatArray:
    """Superimpose complete shapes at a centroid size of 1, and project them onto the tangent space at their mean.

    Semilandmarks slide along the mean's tangents, to the least Procrustes distance. Rows hold x1, y1, x2 and so on.
    """
    shapes = shapes - shapes.mean(axis=1, keepdims=True)
    shapes = shapes / np.linalg.norm(shapes, axis=1, keepdims=True)
    mean = shapes[0]
    for _ in range(20):
        shapes = shapes * np.exp(-1j * np.angle(shapes @ mean.conj()))[:, None]
        mean = shapes.mean(axis=0) / np.linalg.norm(shapes.mean(axis=0))
    ignored = [mean, 1j * mean, np.ones_like(mean), np.full_like(mean, 1j)]
    for curve in curves:
        directions = np.zeros_like(mean)
        directions[curve.indices] = tangents(mean[curve.indices], closed=curve.closed)
        ignored.extend(np.diag(directions)[curve.sliding])
    basis, table = (as_pairs(np.array(rows)).reshape(len(rows), -1) for rows in (ignored, shapes))
    return table - table @ np.linalg.pinv(basis) @ basis


def paired_p_value(differences: FloatArray) -> float:
    """Test whether the mean of (n_specimens, n_variables) differences is zero, by swapping operators at random."""
    observed = float(np.sum(differences.sum(axis=0) ** 2))
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (PERMUTATIONS, len(differences)))
    parts = np.array_split(signs, PERMUTATIONS // _PERMUTATIONS_AT_ONCE)
    return _p_value(np.concatenate([np.sum((part @ differences) ** 2, axis=1) for part in parts]), observed)


def separation(coordinates: FloatArray, labels: IntArray, n_components: int) -> Separation:
    """Measure how well groups, numbered from 0, separate: by Procrustes ANOVA, and by leave-one-out discriminants."""
    scores, counts, rng = _scores(coordinates), np.bincount(labels), np.random.default_rng(0)
    starts, grouped = counts.cumsum() - counts, np.argsort(labels)

    def among(order: IntArray) -> float:
        return float(np.sum(np.add.reduceat(scores[order], starts) ** 2 / counts[:, None]))

    permuted = np.array([among(rng.permutation(len(labels))) for _ in range(PERMUTATIONS)])
    correct = np.mean(_left_out_classes(scores[:, :n_components], labels) == labels)
    r_squared = among(grouped) / (float(np.sum(scores**2)) + _NOTHING)
    return Separation(r_squared, _p_value(permuted, among(grouped)), float(correct))


def _without_gaps(known: BoolArray, curves: Sequence[CurveIndex]) -> tuple[BoolArray, BoolArray]:
    """Drop the landmarks with most gaps for as long as that leaves more points. A curve goes or stays as a whole."""
    known = known.copy()
    for curve in curves:
        known[:, curve.indices] = known[:, curve.indices].all(axis=1, keepdims=True)
    counts = known.sum(axis=0)
    choices = [(np.asarray(known[:, counts >= least].all(axis=1)), counts >= least) for least in np.unique(counts)]

    def worth(choice: tuple[BoolArray, BoolArray]) -> int:
        n_specimens, n_landmarks = (int(mask.sum()) for mask in choice)
        return n_specimens * (n_landmarks - LEAST_LANDMARKS + 1) * (n_specimens >= LEAST_SPECIMENS)

    return max(choices, key=worth)


def _p_value(permuted: FloatArray, observed: float) -> float:
    return (1 + int(np.sum(permuted >= observed * (1 - 1e-9) - _NOTHING))) / (1 + len(permuted))


def _size_agreement(sizes: FloatArray) -> SizeAgreement:
    from scipy.special import stdtrit

    logs = np.log(sizes[1] / sizes[0])
    margin = stdtrit(len(logs) - 1, 0.975) * logs.std(ddof=1) / np.sqrt(len(logs))
    low, ratio, high = np.exp(logs.mean() + margin * np.array([-1, 0, 1])).tolist()
    varies = sizes[0].std() > 1e-9 * sizes[0].mean()
    return SizeAgreement(Anova.of(sizes[..., None]).repeatability if varies else None, ratio, (low, high))


def _components(manual: FloatArray, predicted: FloatArray) -> list[Component]:
    manual, predicted = manual - manual.mean(axis=0), predicted - predicted.mean(axis=0)
    _, strengths, axes = np.linalg.svd(manual, full_matrices=False)
    components = []
    for strength, axis in zip(strengths[:COMPONENTS], axes, strict=False):
        if strength**2 > _NOTHING:
            product, other_strength = (manual @ axis) @ (predicted @ axis), np.linalg.norm(predicted @ axis)
            share, correlation = strength**2 / np.sum(strengths**2), product / (strength * other_strength + _NOTHING)
            components.append(Component(float(share), float(correlation), float(product / strength**2)))
    return components


def _compare_groups(coordinates: FloatArray, groups: Sequence[Hashable | None]) -> GroupComparison | None:
    large = [group for group in dict.fromkeys(groups) if group is not None and groups.count(group) >= _LEAST_GROUP]
    if len(large) < 2:
        return None
    labels = np.array([large.index(group) for group in groups if group in large])
    manual, predicted = coordinates[:, [group in large for group in groups]]
    variances = _scores(manual).var(axis=0)
    enough = 1 + int(np.sum(variances.cumsum() < _DISCRIMINANT_VARIANCE * variances.sum()))
    n_components = min(enough, (len(labels) - len(large)) // 3, _MOST_DISCRIMINANTS)
    largest = float(np.bincount(labels).max() / len(labels))
    separations = (separation(one, labels, n_components) for one in (manual, predicted))
    return GroupComparison(len(large), len(labels), n_components, largest, *separations)


def _scores(coordinates: FloatArray) -> FloatArray:
    directions, strengths, _ = np.linalg.svd(coordinates - coordinates.mean(axis=0), full_matrices=False)
    return directions * strengths


def _left_out_classes(scores: FloatArray, labels: IntArray) -> IntArray:
    """Give each specimen the group whose mean is nearest by Mahalanobis distance, both measured without it."""
    counts = np.bincount(labels)
    means = np.array([scores[labels == label].mean(axis=0) for label in range(len(counts))])
    residuals = scores - means[labels]
    scatter, classes = residuals.T @ residuals, []
    for score, residual, label in zip(scores, residuals, labels, strict=True):
        leverage = counts[label] / (counts[label] - 1)
        offsets = score - means
        offsets[label] *= leverage
        precision = np.linalg.pinv(scatter - leverage * np.outer(residual, residual), hermitian=True)
        classes.append(np.sum(offsets @ precision * offsets, axis=1).argmin())
    return np.array(classes)
