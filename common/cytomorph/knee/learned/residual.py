"""Residual networks whose layers read a unit together with its neighbours.

The first layer lifts the inputs to the network's width, the last gives logits, and each hidden one between adds to the
state what it makes of the `Neighbours` of each unit.
"""

from collections.abc import Callable
from typing import Protocol

from cytomorph.arrays import FloatArray
from cytomorph.knee.learned.perceptron import Layers, LossGradient, applied, input_deltas, layer_gradient


class Neighbours(Protocol):
    """What each hidden layer reads."""

    def gather(self, layer: int, state: FloatArray) -> FloatArray:
        """Give each unit's state and its neighbours', side by side along the last axis."""

    def scatter(self, layer: int, deltas: FloatArray) -> FloatArray:
        """Pass deltas back to the units that were read: the transpose of `gather`."""


def logits(layers: Layers, inputs: FloatArray, neighbours: Neighbours) -> FloatArray:
    """Give a (..., n_outputs) array."""
    return _forward(layers, inputs, neighbours, lambda inputs, outputs: None)


def backprop(
    inputs: FloatArray, neighbours: Neighbours, loss_gradient: LossGradient, layers: Layers
) -> list[FloatArray]:
    """Differentiate the loss by each layer."""
    activations: list[tuple[FloatArray, FloatArray]] = []
    deltas = loss_gradient(_forward(layers, inputs, neighbours, lambda *pair: activations.append(pair)))
    gradients = [layer_gradient(activations.pop()[0], deltas)]
    state_deltas = input_deltas(layers[-1], deltas)
    for hidden in reversed(range(len(layers) - 2)):
        read, outputs = activations.pop()
        deltas = state_deltas * (outputs > 0)
        gradients.append(layer_gradient(read, deltas))
        state_deltas += neighbours.scatter(hidden, input_deltas(layers[hidden + 1], deltas))
    return [layer_gradient(inputs, state_deltas * (activations.pop()[1] > 0)), *gradients[::-1]]


def _forward(
    layers: Layers, inputs: FloatArray, neighbours: Neighbours, keep: Callable[[FloatArray, FloatArray], None]
) -> FloatArray:
    def apply(layer: FloatArray, inputs: FloatArray, *, rectified: bool = True) -> FloatArray:
        outputs = applied(layer, inputs, rectified=rectified)
        keep(inputs, outputs)
        return outputs

    state = apply(layers[0], inputs)
    for hidden, layer in enumerate(layers[1:-1]):
        state = state + apply(layer, neighbours.gather(hidden, state))
    return apply(layers[-1], state, rectified=False)
