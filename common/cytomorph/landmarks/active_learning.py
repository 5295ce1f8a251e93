"""Active learning: which images a person should label next, and what one more teaches before the next training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.landmarks.prediction import Prediction
from cytomorph.shapes.pose import Pose, as_complex, as_pairs

UNMEASURED = "Its error cannot be measured until a second specimen is labelled, so its radii are wide."
# Later ones are better chosen by the next model.
NAMED_TO_LABEL = 5
# An image's worth falls by up to this share for being like one that comes before it.
_REDUNDANCY = 0.5


def named_to_label(summary: Mapping[str, object]) -> list[str]:
    """Give the images that a model's summary asks to have labelled next. The summary may be anybody's."""
    names = summary.get("label_next")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def labelling_order(predictions: Sequence[Prediction]) -> list[int]:
    """Give the indices of one model's predictions, with the image that would teach it most first.

    Those are the images with the lowest scores. An image whose shape is like an earlier one's moves back, since
    labelling the first will mend both.
    """
    if not predictions:
        return []
    doubts = 1 - np.array([one.score for one in predictions])
    worth = (np.argsort(np.argsort(doubts, kind="stable")) + 1.0) / len(doubts)
    shapes = np.array(
        [np.conj(as_complex(one.points)) if one.mirrored else as_complex(one.points) for one in predictions]
    )
    shapes = np.nan_to_num(shapes - np.nan_to_num(shapes).mean(axis=1, keepdims=True))
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-9
    order: list[int] = []
    similarity = np.zeros(len(shapes))
    for _ in predictions:
        order.append(int(np.argmax(worth * (1 - _REDUNDANCY * similarity))))
        worth[order[-1]] = -1
        squared_distances = (1 - np.abs(shapes @ np.conj(shapes[order[-1]])) ** 2).clip(0, None)
        similarity = np.maximum(similarity, np.exp(-2 * squared_distances / (np.median(squared_distances) + 1e-12)))
    return order


def without_offsets(
    prediction: Prediction, size: tuple[int, int], corrections: Sequence[tuple[Prediction, FloatArray]], n_learned: int
) -> Prediction:
    """Move a prediction, on an image of this width and height, as people moved the model's points on other images.

    Much of the error of a model of few images is the same on every specimen. Each of the `corrections`, which pair a
    prediction with people's (n_landmarks, 2) points, says as much about that as one of the `n_learned` images.
    """
    points = as_complex(prediction.points)
    moves, counts = np.zeros_like(points), np.full(len(points), n_learned)
    for made, corrected in corrections:
        misses = as_complex(corrected - made.points)
        shared = ~made.flagged & ~prediction.flagged
        if shared.sum() < 2:
            continue
        side = Pose(1, 0j, made.mirrored != prediction.mirrored)
        pose = side.refitted_robustly(as_complex(made.points)[shared], points[shared], np.ones(shared.sum()))
        is_known = shared & np.isfinite(misses)
        # What a miss has beyond the radius is an accident of that image.
        misses = np.where(is_known, misses, 0)
        misses *= np.minimum(made.radius / (np.abs(misses) + 1e-9), 1)
        moves, counts = moves + pose.turn(misses), counts + is_known
    return replace(prediction, points=as_pairs(points + moves / counts).clip(0, np.subtract(size, 1)))
