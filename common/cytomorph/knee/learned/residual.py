"""Residual networks whose layers read a unit together with its neighbours, and their training.

A layer is a matrix whose last row is the bias. The first lifts the inputs to the network's width, the last gives
logits, and each hidden one between adds to the state what it makes of the `Neighbours` of each unit.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.knee.learned.perceptron import Layers
from cytomorph.parallel import map_in_threads

_WARM_UP_STEPS, _WEIGHT_DECAY, _MOMENTUM = 100, 0.04, 0.9


class Neighbours(Protocol):
    """What each hidden layer reads."""

    def gather(self, layer: int, state: FloatArray) -> FloatArray:
        """Give each unit's state and its neighbours', side by side along the last axis."""

    def scatter(self, layer: int, deltas: FloatArray) -> FloatArray:
        """Pass deltas back to the units that were read: the transpose of `gather`."""


class Batch(NamedTuple):
    """(..., n_inputs) values, and the derivative of the loss as a function of the logits."""

    inputs: FloatArray
    neighbours: Neighbours
    loss_gradient: Callable[[FloatArray], FloatArray]


def initial_layers(shapes: Sequence[tuple[int, int]], random: np.random.Generator) -> Layers:
    """Draw small weights."""
    return tuple(random.normal(0, 0.5 / np.sqrt(shape[0]), shape).astype(np.float32) for shape in shapes)


def logits(layers: Layers, inputs: FloatArray, neighbours: Neighbours) -> FloatArray:
    """Give a (..., n_outputs) array."""
    return _forward(layers, inputs, neighbours, lambda inputs, outputs: None)


def fit(
    start: Layers, draw: Callable[[], Sequence[Batch]], n_steps: int, learning_rate: float, n_jobs: int | None = 1
) -> Layers:
    """Lower the loss, on new batches at each step, which are shared out among threads."""
    layers = tuple(layer.copy() for layer in start)
    velocities = [np.zeros_like(layer) for layer in layers]
    for step in range(n_steps):
        rate = learning_rate * min((step + 1) / min(_WARM_UP_STEPS, n_steps / 10), 1, 1.5 * (1 - step / n_steps))
        parts = list(map_in_threads(partial(backprop, layers), draw(), n_jobs))
        for layer, velocity, *gradients in zip(layers, velocities, *parts, strict=True):
            gradient = sum(gradients)
            velocity += (1 - _MOMENTUM) * (gradient - velocity)
            layer -= rate * (
                _orthogonalised(velocity + (1 - _MOMENTUM) * (gradient - velocity)) + _WEIGHT_DECAY * layer
            )
    return layers


def backprop(layers: Layers, batch: Batch) -> list[FloatArray]:
    """Differentiate the loss by each layer."""
    activations: list[tuple[FloatArray, FloatArray]] = []
    deltas = batch.loss_gradient(_forward(layers, *batch[:2], lambda *pair: activations.append(pair)))
    gradients = [_layer_gradient(activations.pop()[0], deltas)]
    state_deltas = _product(deltas, layers[-1][:-1].T)
    for hidden in reversed(range(len(layers) - 2)):
        inputs, outputs = activations.pop()
        deltas = state_deltas * (outputs > 0)
        gradients.append(_layer_gradient(inputs, deltas))
        state_deltas += batch.neighbours.scatter(hidden, _product(deltas, layers[hidden + 1][:-1].T))
    inputs, outputs = activations.pop()
    return [_layer_gradient(inputs, state_deltas * (outputs > 0)), *gradients[::-1]]


def _forward(
    layers: Layers, inputs: FloatArray, neighbours: Neighbours, keep: Callable[[FloatArray, FloatArray], None]
) -> FloatArray:
    def apply(layer: FloatArray, inputs: FloatArray, least: float) -> FloatArray:
        outputs = _product(inputs, layer[:-1])
        outputs += layer[-1]
        keep(inputs, np.maximum(outputs, least, out=outputs))
        return outputs

    state = apply(layers[0], inputs, 0.0)
    for hidden, layer in enumerate(layers[1:-1]):
        state = state + apply(layer, neighbours.gather(hidden, state), 0.0)
    return apply(layers[-1], state, -np.inf)


def _product(values: FloatArray, matrix: FloatArray) -> FloatArray:
    """Multiply all units at once, where `@` would go row by row."""
    return (values.reshape(-1, len(matrix)) @ matrix).reshape(*values.shape[:-1], -1)


def _layer_gradient(inputs: FloatArray, deltas: FloatArray) -> FloatArray:
    deltas = deltas.reshape(-1, deltas.shape[-1])
    return np.vstack([inputs.reshape(len(deltas), -1).T @ deltas, np.ones(len(deltas), deltas.dtype) @ deltas])


def _orthogonalised(step: FloatArray) -> FloatArray:
    """Give a step the same length in all its directions (Muon; Jordan et al. 2024). Adam takes three times as long."""
    if step.shape[0] < step.shape[1]:
        return _orthogonalised(step.T).T
    step = step / (np.linalg.norm(step) + 1e-20)
    # The Newton-Schulz iteration, with the coefficients of that paper.
    for _ in range(5):
        gram = step.T @ step
        step = 3.4445 * step + step @ (2.0315 * (gram @ gram) - 4.775 * gram)
    return step
