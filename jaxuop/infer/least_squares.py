"""Damped least squares (Levenberg-Marquardt), the one routine behind every fit.

Given a NumPy start it loops in Python and compiles nothing. Given a JAX start it is a
`lax.while_loop`, which runs under `jit` and `vmap`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from jaxtyping import Array, Bool, Float, Int, PyTree

Vector = Float[Array | np.ndarray, " unknowns"]
Scalar = Float[Array | np.ndarray, ""] | float


class Quadratic(NamedTuple):
    """The Gauss-Newton model of a cost about one point."""

    cost: Scalar
    gradient: Vector
    curvature: Any
    """Dense, or with NumPy a SciPy sparse array."""


class Search(NamedTuple):
    """The best point so far, and the state of the search about it."""

    x: Vector
    evaluation: PyTree
    weights: PyTree
    model: Quadratic
    damping: Scalar
    radius: Scalar
    credit: Scalar
    """The fall in cost that was counted on when this point was accepted."""
    converged: Bool[Array | np.ndarray, ""] | bool
    steps: Int[Array | np.ndarray, ""] | int


def sum_of_squares(x: Vector, evaluation: PyTree, weights: PyTree = None) -> Quadratic:
    """Half the squared norm of the residual, for an evaluation `(residual, jacobian)`."""
    residual, jacobian = evaluation
    return Quadratic(residual @ residual / 2, jacobian.T @ residual, jacobian.T @ jacobian)


def least_squares(
    evaluate: Callable[[Any], PyTree],
    start: Vector,
    *,
    quadratic: Callable[[Any, PyTree, PyTree], Quadratic] = sum_of_squares,
    reweigh: Callable[[Any, PyTree, PyTree], PyTree] | None = None,
    weights: PyTree = None,
    bounds: tuple[Any, Any] = (-np.inf, np.inf),
    max_change: float | None = None,
    max_steps: int = 100,
    step_tolerance: float = 1e-8,
    cost_tolerance: float = 1e-10,
    jitter: float = 0.0,
) -> Search:
    """Minimise a sum of squares over unknowns that are scaled to be of order one.

    Args:
        evaluate: The costly part. By default it returns `(residual, jacobian)` at `x`.
        start: The first guess.
        quadratic: Turns `(x, evaluation, weights)` into the cost and its derivatives.
        reweigh: Returns new `weights` from `(x, evaluation, weights)` at each accepted point, for noise
            levels or penalties that are learned along the way, or for a log of it.
        weights: Their first value.
        bounds: Lower and upper limits on `x`.
        max_change: The most that an unknown may move in one step. It makes the search a trust region,
            which spends more linear solves and fewer evaluations.
        max_steps: The most evaluations after the first.
        step_tolerance: Stop when no unknown would move by more than this.
        cost_tolerance: Stop when the cost would fall by less than this fraction.
        jitter: Stop when a step fails that promised less than this fall in cost. An adaptive solver's cost
            is not smooth on so small a scale.
    """
    traced = isinstance(start, jax.Array)
    xp: Any = jnp if traced else np
    loop, choose = (jax.lax.while_loop, _select) if traced else (_while, _choose)

    def settle(x: Vector, evaluation: PyTree, weights: PyTree) -> tuple[Vector, PyTree, PyTree, Quadratic]:
        weights = reweigh(x, evaluation, weights) if reweigh else weights
        return x, evaluation, weights, quadratic(x, evaluation, weights)

    def propose(
        x: Vector, model: Quadratic, damping: Scalar, radius: Scalar
    ) -> tuple[Scalar, Vector, Scalar]:
        """The damping, the step, and the fall in cost that the model expects of it."""
        _, gradient, curvature = model
        free = ~(((x <= bounds[0]) & (gradient > 0)) | ((x >= bounds[1]) & (gradient < 0)))
        size = xp.maximum(curvature.diagonal().max(), xp.finfo(x.dtype).tiny ** 0.5)

        solve = _solver(curvature, free, -gradient, barely_damped=max_change is not None)

        def damped(damping: Scalar) -> tuple[Scalar, Vector]:
            return damping, xp.minimum(xp.maximum(x + solve(damping * size), bounds[0]), bounds[1]) - x

        def too_long(found: tuple[Scalar, Vector]) -> Any:
            return abs(found[1]).max() > radius

        found = damped(damping)
        if max_change is not None and (traced or too_long(found)):
            # The least power of three that brings the step within the radius, found in long strides first.
            enough = loop(too_long, lambda found: damped(81 * found[0]), found)[0]
            found = loop(
                too_long, lambda found: damped(3 * found[0]), damped(xp.maximum(enough / 27, damping))
            )
        damping, step = found
        return damping, step, -step @ (gradient + curvature @ step / 2)

    def advance(search: Search) -> Search:
        damping, step, expected = propose(search.x, search.model, search.damping, search.radius)
        cost, length = search.model.cost, abs(step).max()
        done = (length <= step_tolerance) | (abs(expected) <= cost_tolerance * abs(cost))
        if not traced and done:
            return search._replace(converged=True)
        x = search.x + step
        evaluation = evaluate(x)
        trial = quadratic(x, evaluation, search.weights)
        finite, promise = xp.isfinite(trial.gradient).all(), trial.cost
        if max_change is not None and (traced or finite):
            # A long step along a curved valley ends up its side. It counts for what a short step down gives.
            promise = trial.cost - propose(x, trial, damping, length / 10)[2]
        to_beat = cost - search.credit
        better = finite & ((trial.cost < to_beat) | (promise < to_beat))
        downhill = trial.cost < to_beat
        gain = xp.where(better, (to_beat - promise) / abs(expected - search.credit), -1.0)

        def accept() -> tuple:
            tried = x, evaluation, search.weights, trial
            return choose(downhill, lambda: settle(*tried[:3]), tried) if reweigh else tried

        best = choose(better, accept, search[:4])
        if max_change is None:
            radius = search.radius
            damping = damping * xp.where(gain > 0.75, 0.2, xp.where(gain > 0.25, 0.7, xp.where(better, 2, 5)))
        else:
            radius = xp.where(gain > 0.25, xp.minimum(2 * search.radius, max_change), length / 3)
            damping = damping / 1e3
        damping = xp.maximum(damping, xp.finfo(x.dtype).eps)
        credit = xp.where(better & ~downhill, trial.cost - promise, 0 * cost)
        done |= ~better & finite & (abs(expected) < jitter)
        course = choose(search.steps >= 0, lambda: (damping, radius, credit, done), search[4:8])
        return Search._make((*best, *course, search.steps + 1))

    def unfinished(search: Search) -> Any:
        can_go_on = xp.isfinite(search.model.cost) | (search.steps < 0)
        return xp.logical_not(search.converged) & (search.steps < max_steps) & can_go_on

    def before_start() -> tuple:
        """A flat model at an infinite cost. Its step evaluates the start, so `evaluate` compiles once."""
        blank = jax.tree.map(
            lambda leaf: jnp.full(leaf.shape, np.nan, leaf.dtype), jax.eval_shape(evaluate, start)
        )
        flat = Quadratic(jnp.full((), np.inf, start.dtype), 0 * start, jnp.eye(len(start), dtype=start.dtype))
        return start, blank, weights, flat

    damping, radius = (1e-3, np.inf) if max_change is None else (1e-12, max_change)
    with np.errstate(all="ignore"):  # A trial point may overflow, and is then refused.
        first = before_start() if traced else settle(start, evaluate(start), weights)
        scalars = (xp.asarray(value, start.dtype) for value in (damping, radius, 0.0))
        steps = xp.asarray(-1 if traced else 0)
        return loop(unfinished, advance, Search._make((*first, *scalars, xp.asarray(False), steps)))


def _while(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    while condition(state):
        state = body(state)
    return state


def _choose(condition: Any, compute: Callable[[], PyTree], otherwise: PyTree) -> PyTree:
    return compute() if condition else otherwise


def _select(condition: Any, compute: Callable[[], PyTree], otherwise: PyTree) -> PyTree:
    return jax.tree.map(functools.partial(jnp.where, condition), compute(), otherwise)


def _solver(curvature: Any, free: Any, target: Vector, barely_damped: bool) -> Callable[[Scalar], Vector]:
    """For a shift, the step that solves `(curvature + shift I) step = target`. Only free unknowns move."""
    target = target * free
    if scipy.sparse.issparse(curvature):
        mask, ones = scipy.sparse.diags_array(free.astype(float)), scipy.sparse.eye_array(len(target))
        masked = mask @ curvature @ mask
        return lambda shift: scipy.sparse.linalg.splu((masked + shift * ones).tocsc()).solve(target)
    xp: Any = jnp if isinstance(curvature, jax.Array) else np
    masked, ones = curvature * (free[:, None] & free[None]), xp.eye(len(target), dtype=target.dtype)
    # Cholesky's method is faster, but fails where rounding outweighs the shift.
    if xp is np or barely_damped:
        return lambda shift: xp.linalg.solve(masked + shift * ones, target)
    return lambda shift: jax.scipy.linalg.cho_solve(
        jax.scipy.linalg.cho_factor(masked + shift * ones), target
    )
