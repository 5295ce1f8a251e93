"""Active learning: which images a person should label next."""

from collections.abc import Mapping, Sequence

import numpy as np

from cytomorph.landmarks.prediction import Prediction
from cytomorph.shapes.pose import as_complex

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
