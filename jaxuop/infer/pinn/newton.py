"""Gauss-Newton on a network's weights and the unknowns together."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ..least_squares import Vector, least_squares
from ..progress import Log, Progress
from .losses import ByLoss, Losses, Trainable, mean_squares

_MAX_DENSE_WEIGHTS = 5000


def gauss_newton(
    losses: Losses, weights: ByLoss, first: Trainable, max_steps: int, progress: Progress
) -> Trainable:
    """The optimum that `first` leads to. It is found on an accelerator if the weights are few enough."""
    if (width := first.weights.shape[1]) > _MAX_DENSE_WEIGHTS:
        raise ValueError(f"Gauss-Newton takes up to {_MAX_DENSE_WEIGHTS} weights, not {width}. Use L-BFGS.")
    if jax.default_backend() == "cpu" or first.weights.size > _MAX_DENSE_WEIGHTS:
        return _search(losses, weights, jax.device_get(first), max_steps, progress)[0]
    log = Log.of(max_steps + 1, len(first.point), list(weights))
    last, log = eqx.filter_jit(_search)(losses, weights, first, np.asarray(max_steps), log)
    progress.take(jax.device_get(log))
    return last


def _search(losses: Losses, weights: ByLoss, first: Trainable, max_steps: Any, log: Any) -> tuple:
    xp: Any = first.point.__array_namespace__()
    shape, size, coordinates = first.weights.shape, first.weights.size, losses.frame.coordinates

    def unpack(vector: Vector) -> Trainable:
        return Trainable(vector[:size].reshape(shape), vector[size:])  # pyright: ignore[reportArgumentType]

    def evaluate(vector: Vector) -> tuple:
        residual, packed, blocks = map(xp.asarray, _linearise(losses, weights, unpack(vector)))
        return residual, packed if shape[0] == 1 else _unpacked(packed, blocks, shape)

    def note(vector: Vector, _: Any, log: Any) -> Any:
        return log.noting(coordinates.values(vector[size:]), **mean_squares(losses, unpack(vector)))

    start, free = xp.append(*first), xp.full(size, np.inf)
    low, high = xp.append(-free, coordinates.bounds[0]), xp.append(free, coordinates.bounds[1])
    bounds = low.astype(start.dtype), high.astype(start.dtype)
    found = least_squares(evaluate, start, reweigh=note, weights=log, bounds=bounds, max_steps=max_steps)
    return unpack(found.x), found.weights


@eqx.filter_jit
def _linearise(losses: Losses, weights: ByLoss, trainable: Trainable) -> tuple:
    """The residuals and their Jacobian.

    A residual involves two neighbouring blocks of weights at most, so all even blocks share one set of
    columns, and all odd blocks another.
    """
    blocks, width = trainable.weights.shape

    def moved(shared: jax.Array, change: jax.Array) -> tuple:
        found = losses.residual(
            weights, Trainable(trainable.weights + shared[np.arange(blocks) % 2], trainable.point + change)
        )
        return found[0], found

    zeros = jnp.zeros((min(blocks, 2), width)), jnp.zeros(len(trainable.point))
    slopes, (residual, ends) = jax.jacfwd(moved, (0, 1), has_aux=True)(*zeros)
    return residual, jnp.hstack([slope.reshape(len(residual), -1) for slope in slopes]), ends


def _unpacked(packed: Any, ends: Any, shape: tuple[int, ...]) -> Any:
    """The Jacobian that `_linearise` packed: sparse on the host, and dense on a device."""
    (rows, columns), (blocks, width) = np.indices(packed.shape, sparse=True), shape
    xp, size = packed.__array_namespace__(), (len(packed), packed.shape[1] + (blocks - 2) * width)
    block = ends[:, None] - (ends[:, None] + columns // width) % 2
    places = xp.where(columns < 2 * width, block * width + columns % width, columns + (blocks - 2) * width)
    if xp is not np:
        return jnp.zeros(size).at[rows, places].add(packed)
    filled = np.nonzero(packed)
    return scipy.sparse.csr_array((packed[filled], (filled[0], places[filled])), size)
