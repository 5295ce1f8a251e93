"""Small neural networks as plain matrices, and their training. A layer's last row is its bias."""

from collections.abc import Callable, Sequence

import numpy as np

from cytomorph.arrays import FloatArray
from cytomorph.parallel import map_in_threads

Layers = tuple[FloatArray, ...]
# The derivative of a loss as a function of the logits.
LossGradient = Callable[[FloatArray], FloatArray]
# The derivatives of one batch's loss by each layer, as a function of the layers.
Backprop = Callable[[Layers], list[FloatArray]]

_WARM_UP_STEPS, _WEIGHT_DECAY, _MOMENTUM = 100, 0.04, 0.9


def initial_layers(shapes: Sequence[tuple[int, int]], random: np.random.Generator) -> Layers:
    """Draw small weights."""
    return tuple(random.normal(0, 0.5 / np.sqrt(shape[0]), shape).astype(np.float32) for shape in shapes)


def applied(layer: FloatArray, inputs: FloatArray, *, rectified: bool = True) -> FloatArray:
    """Give a layer's (..., n_outputs) values."""
    outputs = _product(inputs, layer[:-1])
    outputs += layer[-1]
    return np.maximum(outputs, 0, out=outputs) if rectified else outputs


def input_deltas(layer: FloatArray, deltas: FloatArray) -> FloatArray:
    """Pass the derivatives by a layer's outputs back to its inputs."""
    return _product(deltas, layer[:-1].T)


def layer_gradient(inputs: FloatArray, deltas: FloatArray) -> FloatArray:
    """Give the derivatives by a layer's weights, from those by its outputs."""
    deltas = deltas.reshape(-1, deltas.shape[-1])
    return np.vstack([inputs.reshape(len(deltas), -1).T @ deltas, np.ones(len(deltas), deltas.dtype) @ deltas])


def _product(values: FloatArray, matrix: FloatArray) -> FloatArray:
    """Multiply all units at once, where `@` would go row by row."""
    return (values.reshape(-1, len(matrix)) @ matrix).reshape(*values.shape[:-1], -1)


def forward(layers: Layers, inputs: FloatArray) -> FloatArray:
    """Give the logits of a multilayer perceptron."""
    for layer in layers[:-1]:
        inputs = applied(layer, inputs)
    return applied(layers[-1], inputs, rectified=False)


def backprop(inputs: FloatArray, loss_gradient: LossGradient, layers: Layers) -> list[FloatArray]:
    """Differentiate a multilayer perceptron's loss by each layer."""
    states = [inputs]
    for layer in layers[:-1]:
        states.append(applied(layer, states[-1]))
    deltas = loss_gradient(applied(layers[-1], states[-1], rectified=False))
    gradients = []
    for layer, state in zip(layers[:0:-1], states[:0:-1], strict=True):
        gradients.append(layer_gradient(state, deltas))
        deltas = input_deltas(layer, deltas) * (state > 0)
    return [layer_gradient(inputs, deltas), *gradients[::-1]]


def fit(
    start: Layers, draw: Callable[[], Sequence[Backprop]], n_steps: int, learning_rate: float, n_jobs: int | None = 1
) -> Layers:
    """Lower the loss, on new batches at each step, which are shared out among threads."""
    layers = tuple(layer.copy() for layer in start)
    velocities = [np.zeros_like(layer) for layer in layers]
    for step in range(n_steps):
        rate = learning_rate * min((step + 1) / min(_WARM_UP_STEPS, n_steps / 10), 1, 1.5 * (1 - step / n_steps))
        parts = list(map_in_threads(lambda batch: batch(layers), draw(), n_jobs))
        for layer, velocity, *gradients in zip(layers, velocities, *parts, strict=True):
            gradient = sum(gradients)
            velocity += (1 - _MOMENTUM) * (gradient - velocity)
            layer -= rate * (
                _orthogonalised(velocity + (1 - _MOMENTUM) * (gradient - velocity)) + _WEIGHT_DECAY * layer
            )
    return layers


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
