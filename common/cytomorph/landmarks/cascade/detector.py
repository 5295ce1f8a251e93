"""The voting cascade as an estimator: configure, fit, predict, store."""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np

from cytomorph.arrays import Array, BoolArray, FloatArray, Image, IntArray
from cytomorph.errors import ModelError, TrainingDataError
from cytomorph.landmarks.active_learning import labelling_order
from cytomorph.landmarks.cascade.blending import Blend, Evidence, gather_evidence, usual_cue_slopes
from cytomorph.landmarks.cascade.calibrating import HELD_OUT_COVERAGE, Limits, calibrate, fit_placer
from cytomorph.landmarks.cascade.finder import Finder
from cytomorph.landmarks.cascade.framing import Framing
from cytomorph.landmarks.cascade.growing import grow_voters, updated_stage
from cytomorph.landmarks.cascade.placing import LEAST_MATCH, Placer
from cytomorph.landmarks.cascade.self_training import self_train
from cytomorph.landmarks.cascade.settings import (
    ENOUGH_LABELLED,
    FOLDS,
    MOST_UNLABELLED,
    PRESETS,
    CascadeSettings,
    VoterSettings,
)
from cytomorph.landmarks.cascade.several import find_specimens, has_company
from cytomorph.landmarks.cascade.specimens import (
    TrainingImages,
    TrainingSpecimens,
    check_one_specimen,
    check_symmetry,
    tell_their_pose,
    without_pose,
)
from cytomorph.landmarks.cascade.stage import Stage
from cytomorph.landmarks.cascade.template import Template
from cytomorph.landmarks.cascade.tracing import Tracer
from cytomorph.landmarks.confidence import Calibration, LossRisk
from cytomorph.landmarks.coordinate_checks import spread_over
from cytomorph.landmarks.detectors import Detector, DetectorMeta
from cytomorph.landmarks.parameters import Preset
from cytomorph.landmarks.prediction import Prediction
from cytomorph.landmarks.pyramid import Pyramid, lie_on, mostly_in_colour
from cytomorph.landmarks.training_data import checked_groups, checked_points, deal_folds, swapped_order
from cytomorph.parallel import map_in_threads, one_thread_each
from cytomorph.shapes.curves import on_curves
from cytomorph.shapes.model import ShapeModel
from cytomorph.shapes.pose import as_complex, as_pairs
from cytomorph.storage import Arrays, Meta, checked, nested, part, validated

# The shares of the work that are done after self-training, and when the trees have grown.
_SELF_TRAINING_SHARE, _GROWN = 0.4, 0.9
_TRACING_SHARE = 0.1
# Self-training comes back to each image many times. Calibrating does so once, and large images need no finest level.
_KEPT_IMAGE_BYTES, _KEPT_COARSE_BYTES = 350e6, 240e6
# An image is flagged above this chance that the specimen is lost.
_MOST_RISK = 0.05
# A shape this many times as far from the mean as a usual one halves its image's score.
_ODD_DISTANCE = 3.0
# Stored bytes for each leaf that a tree has room for, as fitted to the benchmarks' models.
_BYTES_PER_LEAF = 5.8
# A point this many pixels outside the frame still counts as inside.
_EDGE_SLACK = 1.0


class _StoredCascade(DetectorMeta):
    settings: CascadeSettings
    symmetric_pairs: tuple[tuple[str, str], ...]
    colour: bool
    limits: Limits = Limits()
    tracing: VoterSettings | None = None


@dataclass(frozen=True)
class _Chosen(Sequence[Image]):
    """Some of the images, which are still read on demand."""

    images: Sequence[Image]
    indices: IntArray

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return self.images[int(self.indices[index])]


class VotingCascade(Detector):
    """Find a specimen in any pose, then let forests vote for its landmarks, from coarse patches to fine ones.

    Parameters
    ----------
    preset
        Trades time for accuracy: "fast", "balanced" or "accurate".
    seed
        The same inputs and seed give the same model, whatever the number of workers.
    symmetric_pairs
        For a symmetric structure, the names of each left landmark and its right twin. Each image then teaches both.
    settings
        Sizes that take the place of the preset's.

    `predict`, `score`, `get_params`, `set_params` and the fitted attributes are those of
    `cytomorph.landmarks.detectors.Detector`. `settings_` holds the sizes that were used.
    """

    method: ClassVar[str] = "cascade"
    finds_several: ClassVar[bool] = True
    reads_colour: ClassVar[bool] = True
    learns_from_unlabelled: ClassVar[bool] = True
    min_images: ClassVar[int] = 1
    settings_: CascadeSettings

    def __init__(
        self,
        preset: Preset = "balanced",
        *,
        seed: int = 0,
        symmetric_pairs: Sequence[tuple[str, str]] = (),
        settings: CascadeSettings | None = None,
    ) -> None:
        if preset not in PRESETS:
            raise ValueError(f"preset is {preset!r}, but must be one of {', '.join(PRESETS)}")
        super().__init__(preset, seed=seed, symmetric_pairs=symmetric_pairs)
        self.settings = settings

    @classmethod
    def _param_names(cls) -> tuple[str, ...]:
        return (*super()._param_names(), "settings")

    def expected_bytes(self, n_landmarks: int) -> float:
        """Estimate the size of the fitted model, which does not grow with the number of images."""
        stages = (self.settings or PRESETS[self.preset]).stages
        return _BYTES_PER_LEAF * n_landmarks * sum(one.trees * one.samples / one.min_leaf for one in stages)

    def fit(
        self,
        images: Sequence[Image],
        points: FloatArray,
        names: Sequence[str] | None = None,
        *,
        groups: Sequence[Hashable] | None = None,
        n_jobs: int | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Self:
        """Learn each landmark from the images that have it, and from up to 48 images that have no points.

        Parameters
        ----------
        images
            Grey or RGB arrays of any size and bit depth. Each is asked for a few times, from several threads, and
            few are kept, so a sequence that reads files on demand bounds the memory.
        points : (n_images, n_landmarks, 2) array
            Pixel positions as (x, y), with y pointing down. NaN marks a missing landmark.
        names
            The landmarks' names; by default 1, 2, 3 and so on. Those of `semilandmark_names` make a curve.
        groups
            For each image, the individual that it shows. Images of one individual are held out together.
        n_jobs
            Threads to use; by default one per core.
        progress
            Called with the share of the work that is done.

        Raises
        ------
        TrainingDataError
            If a landmark is on no image, or the landmarks or their pairs do not make one shape.
        """
        report, settings = progress or (lambda _: None), self.settings or PRESETS[self.preset]
        points, names = checked_points(len(images), points, names, from_one_image=True)
        swapped = swapped_order(names, self.symmetric_pairs) if self.symmetric_pairs else None
        check_one_specimen(points, names)
        if swapped is not None:
            check_symmetry(points, names, swapped)
        labelled = np.count_nonzero(~np.isnan(points[..., 0]), axis=1) > 0
        pool = np.flatnonzero(~labelled)
        pool = pool[spread_over(len(pool), MOST_UNLABELLED)]
        n_labelled = int(labelled.sum())
        teaches_itself = len(pool) > 0 and n_labelled < ENOUGH_LABELLED
        colour = mostly_in_colour(images, np.flatnonzero(labelled).tolist())
        room = _KEPT_IMAGE_BYTES if teaches_itself else _KEPT_COARSE_BYTES
        training_images = TrainingImages(images, colour=colour, kept_bytes=room, whole=teaches_itself)
        completed, folds = self._completed(images, points, n_jobs), _folds(labelled, groups)

        def gather(guesses: FloatArray) -> TrainingSpecimens:
            """Make a training set of people's points and, on the unlabelled images, of these pseudo-labels."""
            known, posed = (np.where(labelled[:, None, None], given, guesses) for given in (points, completed))
            return TrainingSpecimens.gather(training_images, known, posed, folds, ~labelled, swapped)

        def between(start: float, end: float) -> Callable[[float], None]:
            """Give the callback of a step that fills this part of the progress bar."""
            return lambda done: report(start + (end - start) * done)

        guesses, kept, start = np.full_like(points, np.nan), ~labelled, teaches_itself * _SELF_TRAINING_SHARE
        with one_thread_each():
            if teaches_itself:
                guesses, kept = self_train(gather, points.shape, pool, n_labelled, self.seed, n_jobs, between(0, start))
            specimens = gather(np.where(kept[:, None, None], guesses, np.nan))
            voted = _GROWN - _TRACING_SHARE * on_curves(names).mean()
            voters = grow_voters(specimens, settings, self.seed, n_jobs, between(start, voted))
            tracer = Tracer.fit(specimens, names, settings, self.seed, n_jobs, between(voted, _GROWN))
            placer = fit_placer(specimens, voters, n_jobs)
            fitted = calibrate(specimens, placer, tracer, settings, guesses, folds, pool, n_jobs, between(_GROWN, 1))
        self._placer, self._blend, self._calibration, self._risk, self._limits, held_out, unlabelled = fitted
        self._tracer, self.uses_colour_, self.names_, self.summary_ = tracer, colour, names, {}
        self.image_counts_ = tuple(np.count_nonzero(~np.isnan(points[..., 0]), axis=0).tolist())
        self.held_out_points_ = as_pairs(held_out)
        doubts = [self._to_prediction(seen, *training_images.size(index)) for index, seen in unlabelled.items()]
        self.label_next_ = tuple(pool[labelling_order(doubts)].tolist())
        self.settings_, self._fitted_params = settings, self.get_params()
        return self

    def updated(self, images: Sequence[Image], points: FloatArray, *, n_jobs: int | None = None) -> Self:
        """Give a copy that has also learned from a few more images, in a small part of the time of `fit`.

        The images' share of all that were learned decides how far the copy follows them. Its radii and flags are
        still those that `fit` measured, so fit anew once the labelled images have grown by half.

        Parameters
        ----------
        images
            Images that the model has not learned. One with fewer than three points is passed over, unless it has all.
        points : (n_images, n_landmarks, 2) array
            In the order of `names_`. NaN marks a missing landmark.
        n_jobs
            Threads to use; by default one per core.
        """
        self._check_fitted()
        points = self._checked_against(images, points)
        marked = np.isfinite(points).all(axis=2) & tell_their_pose(points)[:, None]
        if not marked.any():
            return copy(self)
        placer, counts = self._placer, marked.sum(axis=0) + self.image_counts_
        specimens = TrainingSpecimens.like(
            placer.shape.mean,
            TrainingImages(images, colour=self.uses_colour_, kept_bytes=_KEPT_IMAGE_BYTES, whole=True),
            np.where(marked[..., None], points, np.nan),
            np.flatnonzero(marked.any(axis=1)),
            placer.framing.usual_pose,
        )
        shares, model = marked.sum(axis=0) / counts.clip(1), copy(self)
        rng = np.random.default_rng([self._fitted_params["seed"], int(counts.sum())])
        with one_thread_each():
            stages = [updated_stage(stage, specimens, specimens.shapes, shares, rng, n_jobs) for stage in placer.stages]
            model._tracer = self._tracer and self._tracer.updated(specimens, shares, rng, n_jobs)
        model._placer, model.image_counts_ = replace(placer, stages=stages), tuple(counts.tolist())
        model.summary_, model.held_out_points_, model.label_next_ = dict(self.summary_), self.held_out_points_[:0], ()
        return model

    def _completed(self, images: Sequence[Image], points: FloatArray, n_jobs: int | None) -> FloatArray:
        """Fill in the images whose own points do not tell their pose, with a quick model of the others."""
        sparse, completed = without_pose(points), points.copy()
        known = np.where(sparse[:, None, None], np.nan, points)
        learnable = ~np.isnan(known[..., 0]).all(axis=0)
        if sparse.any():
            posed = np.flatnonzero(~np.isnan(known).all(axis=(1, 2)))
            helper = VotingCascade("fast", seed=self.seed)
            try:
                helper.fit(_Chosen(images, posed), known[posed][:, learnable], n_jobs=n_jobs)
            except TrainingDataError:
                raise TrainingDataError(
                    "the specimens lie in different poses, so more of them need three or more landmarks."
                ) from None
            guesses = map_in_threads(
                lambda i: helper.predict(images[i]).points, np.flatnonzero(sparse).tolist(), n_jobs
            )
            completed[np.ix_(sparse, learnable)] = list(guesses)
        return np.where(np.isnan(points), completed, points)

    def _predict_one(self, image: Image) -> Prediction:
        pyramid = Pyramid(image, colour=self.uses_colour_)
        placer = self._predicting_placer
        placed = placer.place(pyramid)
        evidence = gather_evidence(placer, pyramid, placed)
        prediction = self._finished(evidence, pyramid)
        is_shared = prediction.found and has_company(placer, pyramid, placed, evidence.template_score)
        return replace(prediction, has_company=is_shared)

    def _find_several(self, image: Image) -> list[Prediction]:
        pyramid = Pyramid(image, colour=self.uses_colour_)
        placer = self._predicting_placer
        evidence = (gather_evidence(placer, pyramid, one) for one in find_specimens(placer, pyramid))
        return [self._finished(seen, pyramid) for seen in evidence]

    @property
    def _predicting_placer(self) -> Placer:
        # The first release's models know no absent landmarks, and place specimens as they did then.
        return replace(self._placer, spares_outside=self._limits.shortfall is not None)

    def _finished(self, evidence: Evidence, pyramid: Pyramid) -> Prediction:
        """Make the prediction, and refine the points of any curves."""
        prediction = self._to_prediction(evidence, pyramid.width, pyramid.height)
        return prediction if self._tracer is None else self._tracer.improved(prediction, pyramid, evidence.pose)

    def _to_prediction(self, evidence: Evidence, width: int, height: int) -> Prediction:
        """Blend the votes into points, rate each, and decide which are absent and whether a specimen was found."""
        points, cues = self._blend.apply(evidence, self._placer.shape)
        radius, confidence = self._calibration.radius(cues, HELD_OUT_COVERAGE), self._calibration.confidence(cues)
        placed = evidence.pose.apply(points)
        # A point just past the edge may be a landmark on it.
        absent = ~lie_on(placed + _EDGE_SLACK * (1 + 1j), complex(width, height) + _EDGE_SLACK * (2 + 2j))
        # Points outside the frame are doubtful whether or not the specimen was found.
        is_cut = self._limits.shortfall is not None and not absent.all()
        risk = self._risk.chance(radius[~absent] if is_cut else radius)
        radius = np.maximum(radius, self._limits.least_radius)
        plausibility = 1 / (1 + (self._placer.shape.relative_distance(points) / _ODD_DISTANCE) ** 4)
        if evidence.match < LEAST_MATCH:
            # Held-out images say nothing about one that holds no such specimen.
            doubt = min(1.0, 2 * (1 - evidence.match / LEAST_MATCH))
            radius, confidence = np.maximum(radius, doubt), (1 - doubt) * confidence
        if self._limits.shortfall is not None:
            absent |= self._blend.shortfalls(evidence) > self._limits.shortfall
        return Prediction(
            points=as_pairs(placed).clip(0, [width - 1, height - 1]),
            confidence=confidence,
            radius=np.minimum(abs(evidence.pose.factor) * radius, np.hypot(width, height)),
            score=float(np.clip(evidence.match, 0, 1) * (1 - risk) * plausibility * confidence.mean()),
            found=evidence.match >= LEAST_MATCH and risk <= _MOST_RISK,
            mirrored=evidence.pose.mirrored,
            absent=absent,
        )

    def to_arrays(self) -> tuple[Meta, dict[str, Array]]:
        """Give the fitted model as JSON and plain arrays."""
        self._check_fitted()
        placer = self._placer
        stored = _StoredCascade(
            names=self.names_,
            image_counts=self.image_counts_,
            preset=self._fitted_params["preset"],
            settings=self.settings_,
            seed=int(self._fitted_params["seed"]),
            symmetric_pairs=tuple(self._fitted_params["symmetric_pairs"]),
            colour=self.uses_colour_,
            limits=self._limits,
            tracing=self._tracer.stage.settings if self._tracer else None,
            summary=self.summary_,
        )
        arrays = {
            "mean_shape": as_pairs(placer.shape.mean),
            "shape_covariance": placer.shape.covariance,
            "match_strengths": np.array([placer.wrong_strength, placer.right_strength]),
            "match_noise": np.array(placer.match_noise),
            **nested("risk", self._risk.to_arrays()),
            **nested("finder", placer.finder.stage.to_arrays()),
            **nested("template", placer.template.to_arrays()),
            **nested("framing", placer.framing.to_arrays()),
            **nested("tracer", self._tracer.to_arrays() if self._tracer else {}),
            **nested("blend", self._blend.to_arrays()),
            **nested("calibration", self._calibration.to_arrays()),
        }
        for number, stage in enumerate(placer.stages):
            arrays |= nested(f"stage{number}", stage.to_arrays())
        return stored.model_dump(mode="json"), arrays

    @classmethod
    def from_arrays(cls, meta: Meta, arrays: Arrays) -> Self:
        """Undo `to_arrays`, or raise ModelError."""
        stored = validated(_StoredCascade, meta)
        own_settings = None if stored.settings == PRESETS[stored.preset] else stored.settings
        model = cls(stored.preset, seed=stored.seed, symmetric_pairs=stored.symmetric_pairs, settings=own_settings)
        model.settings_, model._fitted_params = stored.settings, model.get_params()
        model.names_, model.image_counts_, model.summary_ = stored.names, stored.image_counts, stored.summary
        model.held_out_points_, model.uses_colour_ = np.empty((0, len(stored.names), 2)), stored.colour
        model._limits = stored.limits
        n_landmarks, n_stages = len(stored.names), stored.settings.n_opinions
        if isinstance(limits := stored.limits.shortfall, tuple) and len(limits) != n_landmarks:
            raise ModelError("it does not have a limit for each landmark")
        model._placer = _placer_from_arrays(stored, arrays)
        model._blend = Blend.from_arrays(part("blend", arrays), n_stages, n_landmarks)
        model._calibration = Calibration.from_arrays(
            part("calibration", arrays), n_landmarks, len(usual_cue_slopes(n_stages))
        )
        depth, tracing = 3 if stored.colour else 1, stored.tracing
        model._tracer = Tracer.from_arrays(tracing, part("tracer", arrays), stored.names, depth) if tracing else None
        model._risk = LossRisk.from_arrays(part("risk", arrays))
        return model


def _folds(labelled: BoolArray, groups: Sequence[Hashable] | None) -> IntArray:
    """Give each image's fold. That of the only labelled individual is `FOLDS`, which no tree leaves out."""
    groups = checked_groups(len(labelled), groups)
    known, others = (list(compress(groups, chosen)) for chosen in (labelled, ~labelled))
    fold_of = dict(zip(others, deal_folds(others, FOLDS), strict=True))
    fold_of |= zip(known, deal_folds(known, FOLDS) if len(set(known)) > 1 else [FOLDS] * len(known), strict=True)
    return np.array([fold_of[group] for group in groups])


def _placer_from_arrays(stored: _StoredCascade, arrays: Arrays) -> Placer:
    n_landmarks, depth = len(stored.names), 3 if stored.colour else 1
    finder = Finder(Stage.from_arrays(stored.settings.finder, part("finder", arrays), 1, depth))
    stages = [
        Stage.from_arrays(settings, part(f"stage{number}", arrays), n_landmarks, depth)
        for number, settings in enumerate(stored.settings.stages)
    ]
    covariance = checked(arrays, "shape_covariance", (2 * n_landmarks, 2 * n_landmarks)).astype(np.float64)
    wrong, right = checked(arrays, "match_strengths", (2,), -30, 0).tolist()
    if right <= wrong or not np.allclose(covariance, covariance.T) or np.linalg.eigvalsh(covariance)[0] <= 0:
        raise ModelError("its shape model is not one that training could give")
    shape = ShapeModel(as_complex(checked(arrays, "mean_shape", (n_landmarks, 2), -100, 100)), covariance)
    framing, noise = Framing.from_arrays(part("framing", arrays)), float(checked(arrays, "match_noise", (), 0))
    return Placer(finder, stages, Template.from_arrays(part("template", arrays)), shape, framing, wrong, right, noise)
