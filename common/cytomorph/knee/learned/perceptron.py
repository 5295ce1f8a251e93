"""Small neural networks, fitted by scikit-learn and kept as plain matrices whose last row is the bias."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cytomorph.arrays import Array, FloatArray

Layers = tuple[FloatArray, ...]
_BATCH = 512


def fit_layers(estimator: Any, inputs: FloatArray, answers: Array, rates: Sequence[tuple[float, int]]) -> Layers:
    """Fit a multi-layer perceptron at each learning rate in turn, for so many passes over the examples."""
    estimator.set_params(batch_size=min(_BATCH, len(inputs)), warm_start=True)
    for rate, epochs in rates:
        estimator.set_params(learning_rate_init=rate, max_iter=epochs).fit(inputs, answers)
    layers = zip(estimator.coefs_, estimator.intercepts_, strict=True)
    return tuple(np.vstack(layer).astype(np.float32) for layer in layers)


def forward(layers: Layers, inputs: FloatArray) -> FloatArray:
    """Give the last layer's values, before its activation."""
    for layer in layers[:-1]:
        inputs = inputs @ layer[:-1]
        inputs += layer[-1]
        np.maximum(inputs, 0, out=inputs)
    return inputs @ layers[-1][:-1] + layers[-1][-1]
