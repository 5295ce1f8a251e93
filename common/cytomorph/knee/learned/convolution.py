"""A residual network that convolves over columns of nodes: along each column, and across the mesh between them.

A layer is a matrix whose last row is the bias. The first lifts the inputs to the network's width, the last gives log
odds, and each one between reads a node, a node further out, one further in, and the mean of the neighbouring columns.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from cytomorph.arrays import FloatArray
from cytomorph.knee.learned.perceptron import Layers

WIDTH = 32
# For each inner layer: how many nodes away it reads along the column, and over how many edges it reads across the mesh.
_REACHES = ((1, 1), (2, 1), (4, 2), (8, 4), (3, 2), (2, 1), (1, 1))
_RATE, _WARM_UP_STEPS, _DECAY, _MOMENTUM = 0.02, 100, 0.04, 0.9


class Lattice(NamedTuple):
    """(n_columns, n_nodes, n_inputs) values, and the matrix that averages each column with its neighbours."""

    values: FloatArray
    blur: sparse.csr_array


def layer_shapes(n_inputs: int, n_outputs: int) -> list[tuple[int, int]]:
    return [(n_inputs + 1, WIDTH), *[(4 * WIDTH + 1, WIDTH)] * len(_REACHES), (WIDTH + 1, n_outputs)]


def log_odds(layers: Layers, lattice: Lattice) -> FloatArray:
    """Give an (n_columns, n_nodes, n_outputs) array."""
    return _forward(layers, lattice, lambda inputs, outputs: None)


def fit(draw: Callable[[], tuple[Lattice, FloatArray]], n_steps: int, random: np.random.Generator) -> Layers:
    """Lower the cross-entropy with targets from 0 to 1, on a new draw of inputs and targets at each step."""
    lattice, targets = draw()
    shapes = layer_shapes(lattice.values.shape[2], targets.shape[2])
    layers = tuple(random.normal(0, 0.5 / np.sqrt(shape[0]), shape).astype(np.float32) for shape in shapes)
    trends = [np.zeros_like(layer) for layer in layers]
    for step in range(n_steps):
        rate = _RATE * min((step + 1) / min(_WARM_UP_STEPS, n_steps / 10), 1, 1.5 * (1 - step / n_steps))
        for layer, trend, slope in zip(layers, trends, gradients(layers, *draw()), strict=True):
            trend += (1 - _MOMENTUM) * (slope - trend)
            layer -= rate * (_orthogonalised(trend + (1 - _MOMENTUM) * (slope - trend)) + _DECAY * layer)
    return layers


def gradients(layers: Layers, lattice: Lattice, targets: FloatArray) -> list[FloatArray]:
    """Differentiate the summed cross-entropy by each layer."""
    seen: list[tuple[FloatArray, FloatArray]] = []
    errors = expit(_forward(layers, lattice, lambda *pair: seen.append(pair))) - targets
    slopes = [_slope(seen.pop()[0], errors)]
    blame, unblur = _product(errors, layers[-1][:-1].T), lattice.blur.T.tocsr()
    for layer, reach in zip(layers[-2:0:-1], _REACHES[::-1], strict=True):
        inputs, outputs = seen.pop()
        errors = blame * (outputs > 0)
        slopes.append(_slope(inputs, errors))
        blame += _returned(_product(errors, layer[:-1].T), unblur, *reach)
    inputs, outputs = seen.pop()
    return [_slope(inputs, blame * (outputs > 0)), *slopes[::-1]]


def _forward(layers: Layers, lattice: Lattice, keep: Callable[[FloatArray, FloatArray], None]) -> FloatArray:
    def apply(layer: FloatArray, inputs: FloatArray, least: float) -> FloatArray:
        outputs = _product(inputs, layer[:-1])
        outputs += layer[-1]
        keep(inputs, np.maximum(outputs, least, out=outputs))
        return outputs

    state = apply(layers[0], lattice.values, 0.0)
    for layer, reach in zip(layers[1:-1], _REACHES, strict=True):
        state = state + apply(layer, _surroundings(state, lattice.blur, *reach), 0.0)
    return apply(layers[-1], state, -np.inf)


def _surroundings(state: FloatArray, blur: sparse.csr_array, along: int, across: int) -> FloatArray:
    read = np.zeros((*state.shape[:2], 4, WIDTH), state.dtype)
    read[:, :, 0], read[:, :-along, 1], read[:, along:, 2] = state, state[:, along:], state[:, :-along]
    read[:, :, 3] = _blurred(state, blur, across)
    return read.reshape(*state.shape[:2], -1)


def _returned(blame: FloatArray, unblur: sparse.csr_array, along: int, across: int) -> FloatArray:
    """The transpose of `_surroundings`: pass blame back to the nodes that were read."""
    own, outer, inner, beside = np.split(blame, 4, axis=2)
    total = own + _blurred(beside, unblur, across)
    total[:, along:] += outer[:, :-along]
    total[:, :-along] += inner[:, along:]
    return total


def _blurred(values: FloatArray, blur: sparse.csr_array, rounds: int) -> FloatArray:
    rows = values.reshape(len(values), -1)
    for _ in range(rounds):
        rows = blur @ rows
    return rows.reshape(values.shape)


def _product(values: FloatArray, matrix: FloatArray) -> FloatArray:
    """Multiply all nodes at once, where `@` would go column by column."""
    return (values.reshape(-1, len(matrix)) @ matrix).reshape(*values.shape[:2], -1)


def _slope(inputs: FloatArray, errors: FloatArray) -> FloatArray:
    errors = errors.reshape(-1, errors.shape[2])
    return np.vstack([inputs.reshape(len(errors), -1).T @ errors, np.ones(len(errors), errors.dtype) @ errors])


def _orthogonalised(step: FloatArray) -> FloatArray:
    """Give a step the same length in all its directions (Muon; Jordan et al. 2024). Adam takes three times as long."""
    squares, directions = np.linalg.eigh(step.T @ step)
    return step @ (directions / np.sqrt(squares.clip(0) + 1e-5 * squares[-1] + 1e-20) @ directions.T)
