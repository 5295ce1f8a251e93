"""Predict from a small overview of an image and a few windows at full size, where the whole is slow to get.

The cascade cuts its coarse patches from an image that it has halved twice or more, so an overview holds all that they
show. It reads finer pixels only around the landmarks.
"""

from threading import Semaphore

import cv2
import numpy as np

from cytomorph.arrays import BoolArray, FloatArray, Image, IntArray
from cytomorph.dataset import ImageRef
from cytomorph.landmarks.cropping import Crop
from cytomorph.landmarks.detectors import Detector
from cytomorph.landmarks.prediction import Prediction
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.several import radius_of
from cytomorph.workspace.protocols import ImageSource, WindowSource

REDUCTION = 4
# A patch whose pixels are larger than this is cut from a level that is no finer than the overview (`level_for`).
# The points' radius differs a little from that of the specimen's pose.
_LARGEST_FINE_STEP = 1.03 * REDUCTION / np.sqrt(2)
# The stages that find a specimen and place it, which the overview alone must serve.
_COARSE_STAGES = 2
# In pixels of the widest fine patch: how far a point may move before it needs a new window.
_SLACK = 8
_MOST_PASSES = 3
# A request costs a server about as much as this many pixels.
_REQUEST_PIXELS = 60_000
# Windows that cover more of the image than this save too little.
_MOST_COVERED = 0.6
# Each halving of a pyramid rounds its means.
_ROUNDING = 2
# A report's picture is at most this many pixels long.
_PICTURE_SIDE = 720


def predict_from_windows(source: ImageSource, image: ImageRef, model: Detector, cores: Semaphore) -> Prediction | None:
    """Predict on the overview, and again with windows around the points. None means that this takes the whole image."""
    # Fewer than three points do not tell the specimen's size.
    if not (isinstance(source, WindowSource) and model.method == "cascade" and len(model.names_) >= 3):
        return None
    if (overview := source.read_overview(image, REDUCTION)) is None:
        return None
    size = source.size(image)
    pixels = _enlarged(overview if model.uses_colour_ else _grey(overview), REDUCTION, size)
    windows = np.empty((0, 4), int)
    for passes_left in reversed(range(_MOST_PASSES)):
        with cores:
            prediction = model.predict(pixels)
        if (reaches := _fine_reaches(model, prediction, size)) is None:
            return None
        needed, wanted = (_boxes_around(prediction.points, reach, size) for reach in reaches)
        if not (missing := ~_lie_within(needed, windows)).any():
            return prediction
        windows = np.vstack([windows, added := _merged(wanted[missing])])
        if not passes_left or sum(_area(box) + _REQUEST_PIXELS for box in windows) > _MOST_COVERED * np.prod(size):
            return None
        for left, top, right, bottom in added.tolist():
            window = Crop(left, top, right - left, bottom - top)
            detail = source.read_window(image, window)
            if not _agrees(overview, window, detail):
                return None
            window.of(pixels)[:] = detail if model.uses_colour_ else _grey(detail)
    return None


def read_for_picture(source: ImageSource, image: ImageRef) -> Image:
    """Read an image at its own size, with only the detail that a report can show."""
    if isinstance(source, WindowSource):
        size = source.size(image)
        reduction = next((factor for factor in (4, 2) if max(side or 0 for side in size) >= factor * _PICTURE_SIDE), 0)
        if reduction and (overview := source.read_overview(image, reduction)) is not None:
            return _enlarged(overview, reduction, size)
    return source.read(image)


def _fine_reaches(model: Detector, prediction: Prediction, size: tuple[int, int]) -> tuple[float, float] | None:
    """Give how far from its point a fine patch reaches, at any angle, without and with slack.

    Give None if no specimen was found, if the frame cuts it, or if it is too small for the overview.
    """
    from cytomorph.landmarks.cascade import VotingCascade, patch

    assert isinstance(model, VotingCascade)
    points = prediction.points
    steps = radius_of(as_complex(points)) / np.array([stage.resolution for stage in model.settings_.stages])
    is_cut = (points <= 0).any() or (points >= np.subtract(size, 1)).any()
    if not prediction.found or is_cut or steps[:_COARSE_STAGES].min() < _LARGEST_FINE_STEP:
        return None
    # Curves are traced on finer patches than any stage's.
    step = max(steps[steps < _LARGEST_FINE_STEP], default=_LARGEST_FINE_STEP)
    reach = step * patch.CENTRE * np.sqrt(2)
    return reach, reach + step * _SLACK


def _boxes_around(points: FloatArray, reach: float, size: tuple[int, int]) -> IntArray:
    """Give rows of (left, top, right, bottom), on the edges of the overview's pixels or of the image."""
    edges = np.hstack([np.floor((points - reach) / REDUCTION), np.ceil((points + reach + 1) / REDUCTION)])
    return (REDUCTION * edges).clip(0, [*size, *size]).astype(int)


def _lie_within(boxes: IntArray, windows: IntArray) -> BoolArray:
    margins = (boxes[:, None] - windows) * (1, 1, -1, -1)
    return np.any(margins.min(axis=2) >= 0, axis=1)


def _area(boxes: IntArray) -> IntArray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _merged(boxes: IntArray) -> IntArray:
    """Join boxes for as long as one request for both costs less than two."""
    while len(boxes) > 1:
        pairs = np.transpose(np.triu_indices(len(boxes), 1))
        joined = np.hstack([boxes[pairs, :2].min(axis=1), boxes[pairs, 2:].max(axis=1)])
        added_pixels = _area(joined) - _area(boxes)[pairs].sum(axis=1)
        if added_pixels[best := added_pixels.argmin()] > _REQUEST_PIXELS:
            break
        boxes = np.vstack([np.delete(boxes, pairs[best], axis=0), joined[best]])
    return boxes


def _agrees(overview: Image, window: Crop, detail: Image) -> bool:
    """Tell whether the overview holds this window's means, as it would not if it were shifted, turned or stretched."""
    part = Crop(*(length // REDUCTION for length in window))
    squares = detail[: REDUCTION * part.height, : REDUCTION * part.width]
    means, seen = cv2.resize(squares, (part.width, part.height), interpolation=cv2.INTER_AREA), part.of(overview)
    return (means.shape, means.dtype) == (seen.shape, seen.dtype) and int(cv2.absdiff(means, seen).max()) <= _ROUNDING


def _enlarged(overview: Image, reduction: int, size: tuple[int, int]) -> Image:
    pixels = cv2.resize(overview, None, fx=reduction, fy=reduction, interpolation=cv2.INTER_CUBIC)
    return cv2.copyMakeBorder(pixels, 0, size[1] - pixels.shape[0], 0, size[0] - pixels.shape[1], cv2.BORDER_REPLICATE)


def _grey(pixels: Image) -> Image:
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
