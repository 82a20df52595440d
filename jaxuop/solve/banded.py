"""The linear systems of implicit steps on a bed, at a cost linear in its points.

The loadings are eliminated point by point, which leaves a block-tridiagonal system in the concentrations.
Matrices here have their two indices first, and any batch of them last.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..physics.bed_mesh import Jacobian
from .compiled import row

Stages = Float[Array, "stages states"]

_UNROLLED = 16


class Factors(NamedTuple):
    """A system, made ready to be solved."""

    inner: Array
    """The inverse of the loadings' own block, at each point."""
    gain: Array
    back: Array
    lower: Array
    pivot: Array
    upper: Array
    coupling: Array
    """The inverse of the stages' coupling."""
    totals: Array


def solver(coupling: Float[np.ndarray, "stages stages"], jacobians: Jacobian) -> Callable[[Stages], Stages]:
    """The function that solves `coupling @ x - [J_i x_i] = target`, given a Jacobian for each stage."""
    factors = factor(coupling, jax.lax.stop_gradient(jacobians))
    return functools.partial(_solve, factors, jacobians)


@jax.custom_jvp
def _solve(factors: Factors, jacobians: Jacobian, target: Stages) -> Stages:
    return substitute(factors, target)


@_solve.defjvp
def _solve_jvp(primals: tuple, tangents: tuple) -> tuple[Stages, Stages]:
    """The factors serve the derivative too, and need none of their own."""
    solution = _solve(*primals)
    return solution, substitute(primals[0], tangents[2] + jax.vmap(_times)(tangents[1], solution))


def _times(jacobian: Jacobian, change: Float[Array, " states"]) -> Float[Array, " states"]:
    """The product of a Jacobian and a change of the state."""
    (totals, solutes, nodes), (components, _, points) = jacobian.totals.shape, jacobian.local.shape
    fields = change[:-totals].reshape(components, points)
    C = fields[:solutes].reshape(solutes, -1, nodes)
    padded = jnp.pad(C, ((0, 0), (1, 1), (0, 0)))
    moved = _sum(
        band[None, :, :, node] * padded[:, shift : shift + C.shape[1], node, None]
        for shift, band in enumerate(jacobian.transport)
        for node in range(nodes)
    )
    exchanged = _apply(jacobian.local, fields)
    passed = (jacobian.totals * C[None, :, -1]).sum(axis=(1, 2))
    return jnp.concatenate(
        [(exchanged[:solutes] + moved.reshape(solutes, -1)).ravel(), exchanged[solutes:].ravel(), passed]
    )


def factor(coupling: Float[np.ndarray, "stages stages"], jacobians: Jacobian) -> Factors:
    """Prepare the system of `solver`."""
    stages, _, solutes, nodes = jacobians.totals.shape
    components, points = jacobians.local.shape[-2:]
    size, mobile, elements = components * stages, solutes * stages, points // nodes
    # Rows and columns run over components, and within each over stages.
    local = jacobians.local.transpose(1, 0, 2, 3)[:, :, :, None] * np.eye(stages)[None, :, None, :, None]
    local = jnp.asarray(np.kron(np.eye(components), coupling)[..., None]) - local.reshape(size, size, points)
    inner = _inverse(local[mobile:, mobile:], alike=size - 2 * mobile)
    gain, back = product(local[:mobile, mobile:], inner), product(inner, local[mobile:, :mobile])
    reduced = local[:mobile, :mobile] - product(local[:mobile, mobile:], back)

    shape = (elements, mobile * nodes, mobile * nodes)
    reduced = reduced.reshape(mobile, mobile, elements, nodes).transpose(2, 0, 3, 1)
    reduced = (reduced[..., None] * np.eye(nodes)[None, None, :, None, :]).reshape(shape)
    transport = jnp.concatenate([jacobians.transport] * solutes).transpose(1, 2, 0, 3, 4)
    apart = np.eye(mobile)[None, None, :, None, :, None]
    lower, middle, upper = -(transport[:, :, :, :, None] * apart).reshape(3, *shape)

    def eliminate(before: Array, blocks: tuple) -> tuple[Array, tuple]:
        lower, middle, upper = blocks
        pivot = _inverse(middle - product(lower, before))
        upper = product(pivot, upper)
        return upper, (pivot, upper)

    if elements == 1:  # Without neighbours, there is less to compile and to run.
        pivot = _inverse((middle + reduced)[0])[None]
    else:
        pivot, upper = jax.lax.scan(eliminate, jnp.zeros(shape[1:]), (lower, middle + reduced, upper))[1]
    return Factors(
        inner, gain, back, lower, pivot, upper, jnp.asarray(np.linalg.inv(coupling)), jacobians.totals
    )


def substitute(factors: Factors, target: Stages) -> Stages:
    """Solve a prepared system."""
    stages, totals, solutes, nodes = factors.totals.shape
    mobile, _, points = factors.gain.shape
    fields = target[:, :-totals].reshape(stages, -1, points).swapaxes(0, 1).reshape(-1, points)
    reduced = fields[:mobile] - _apply(factors.gain, fields[mobile:])
    reduced = reduced.reshape(mobile, -1, nodes).swapaxes(0, 1).reshape(-1, mobile * nodes)

    def downstream(before: Array, blocks: tuple) -> tuple[Array, Array]:
        lower, pivot, target = blocks
        found = _apply(pivot, target - _apply(lower, before))
        return found, found

    def upstream(after: Array, blocks: tuple) -> tuple[Array, Array]:
        upper, partial = blocks
        found = partial - _apply(upper, after)
        return found, found

    nothing = jnp.zeros(mobile * nodes)
    if len(reduced) == 1:
        C = _apply(factors.pivot[0], reduced[0])[None]
    else:
        partial = jax.lax.scan(downstream, nothing, (factors.lower, factors.pivot, reduced))[1]
        C = jax.lax.scan(upstream, nothing, (factors.upper, partial), reverse=True)[1]
    last = C[-1].reshape(solutes, stages, nodes).swapaxes(0, 1)
    passed = _apply(
        factors.coupling[..., None], target[:, -totals:] + (factors.totals * last[:, None]).sum(axis=(2, 3))
    )
    C = C.reshape(-1, mobile, nodes).swapaxes(0, 1).reshape(mobile, points)
    fields = jnp.concatenate([C, _apply(factors.inner, fields[mobile:]) - _apply(factors.back, C)])
    return jnp.concatenate(
        [fields.reshape(-1, stages, points).swapaxes(0, 1).reshape(stages, -1), passed], axis=1
    )


def _sum(terms: Any) -> Array:
    return functools.reduce(operator.add, terms)


def _apply(matrix: Float[Array, "rows columns *batch"], vector: Float[Array, "columns *batch"]) -> Array:
    return product(matrix, vector[:, None])[:, 0]


def product(
    left: Float[Array | np.ndarray, "rows inner *batch"], right: Float[Array, "inner columns *batch"]
) -> Array:
    """A matrix product in plain operations, which fuse into a solver's loop as a library's would not."""
    if len(right) <= _UNROLLED:
        return _sum(left[:, index, None] * right[index][None] for index in range(len(right)))

    def add(total: Array, terms: tuple) -> tuple[Array, None]:
        return total + product(terms[0].swapaxes(0, 1), terms[1]), None

    group = max(size for size in range(1, 9) if len(right) % size == 0)
    terms = tuple(array.reshape(-1, group, *array.shape[1:]) for array in (left.swapaxes(0, 1), right))
    return jax.lax.scan(add, jnp.zeros((len(left), *right.shape[1:])), terms)[0]


def _inverse(matrix: Float[Array, "size size *batch"], alike: int = 0) -> Array:
    """The first `alike` rows and columns are the same throughout the batch, and are eliminated only once."""
    size = len(matrix)
    if size == 1:
        return 1 / matrix
    places = np.arange(size).reshape(size, *[1] * (matrix.ndim - 2))

    # Gauss-Jordan elimination. An implicit step of a dissipative system needs no pivoting.
    def sweep(index: Any, matrix: Array) -> Array:
        here, across, down = places == index, row(matrix, index), row(matrix.swapaxes(0, 1), index)
        across = jnp.where(here, 1.0, across) / row(across, index)[None]
        others = jnp.where(here[None], 0.0, matrix) - down[:, None] * across[None]
        return jnp.where(here[:, None], across[None], others)

    if alike:
        matrix = jax.lax.fori_loop(0, alike, sweep, matrix[..., :1]) + (matrix - matrix[..., :1])
    return jax.lax.fori_loop(alike, size, sweep, matrix)
