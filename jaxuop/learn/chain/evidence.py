"""Bayesian regularisation: least squares with a weight penalty that the data themselves choose.

The penalty follows MacKay's evidence updates, in the Gauss-Newton form of Foresee and Hagan (1997).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from ...infer.least_squares import Quadratic, least_squares
from ..shelf import Shelf

Weights = Float[Array, " weights"]
Penalties = Float[Array, " groups"]
Scalar = Float[Array, ""]
Linearised = Callable[[PyTree], tuple[Float[Array, " rows"], Float[Array, "weights rows"]]]
"""From a block of rows to their residual and its transposed Jacobian. Spare rows and weights give zeros."""

FIRST_PENALTY = 1.0
_BLOCK = 96
# A penalty that falls slowly lets the smooth part of the fit form first. One that rose unchecked, while the
# errors are still large, would crush every weight.
_LEAST_FACTOR, _MOST_FACTOR = 0.9, 2.0
# In single precision a smaller penalty is lost in the curvature's rounding.
_MIN_RELATIVE_PENALTY = 1e-6
# This silences a group. Any more would set the scale of the damping, and stall the other weights.
_MAX_PENALTY = 1e3


class Trained(NamedTuple):
    """The weights, their groups' penalties, and the log of the evidence for the model up to a constant."""

    weights: Weights
    penalties: Penalties
    evidence: Scalar


def train(
    linearise: Callable[[Weights], Linearised],
    start: Weights,
    groups: Int[Array, " weights"],
    penalties: Penalties,
    shelf: Shelf,
    steps: Int[Array, ""],
) -> Trained:
    """Minimise the squared residual plus each weight's penalised square, learning the penalties on the way.

    Args:
        linearise: Linearises the model about some weights.
        start: The first weights.
        groups: Which of the penalties each weight bears.
        penalties: Their first values.
        shelf: The rows.
        steps: The most Levenberg-Marquardt steps.
    """
    identity, rows = jnp.eye(len(start), dtype=start.dtype), jnp.asarray(shelf.filled, start.dtype)
    members = jax.nn.one_hot(groups, len(penalties), dtype=start.dtype)

    def evaluate(weights: Weights) -> Quadratic:
        linearised = linearise(weights)

        def share(block: PyTree) -> Quadratic:
            # XLA would fold a transpose into the product, and hand that to a routine that a signal,
            # such as a profiler's, can crash.
            residual, slopes = jax.lax.optimization_barrier(linearised(block))
            return Quadratic(residual @ residual / 2, slopes @ residual, slopes @ slopes.T)

        return shelf.total(share, _BLOCK)

    def penalised(weights: Weights, data: Quadratic, state: tuple[Penalties, Scalar]) -> Quadratic:
        penalty = state[0][groups]
        cost = data.cost + penalty @ weights**2 / 2
        return Quadratic(
            cost, data.gradient + penalty * weights, data.curvature + penalty[:, None] * identity
        )

    def reweigh(
        weights: Weights, data: Quadratic, state: tuple[Penalties, Scalar]
    ) -> tuple[Penalties, Scalar]:
        old = jnp.maximum(state[0], _MIN_RELATIVE_PENALTY * data.curvature.diagonal().max())
        cost, _, curvature = penalised(weights, data, (old, state[1]))
        root, penalty = jax.lax.linalg.cholesky(curvature, symmetrize_input=False), old[groups]
        inverse = jax.scipy.linalg.solve_triangular(root, identity, lower=True)
        well_determined = (1 - penalty * jnp.sum(inverse**2, axis=0)) @ members
        noise = 2 * data.cost / jnp.maximum(rows - well_determined.sum(), 1)
        # The small terms leave the penalty of a group with no weights where it is.
        wanted = (noise * well_determined + 1e-6 * old) / (weights**2 @ members + 1e-6)
        new = jnp.where(jnp.isfinite(wanted), wanted, jnp.inf).clip(_LEAST_FACTOR * old, _MOST_FACTOR * old)
        evidence = -rows / 2 * jnp.log(cost) - jnp.log(root.diagonal() / jnp.sqrt(penalty)).sum()
        return jnp.minimum(new, _MAX_PENALTY), jnp.nan_to_num(evidence, nan=-jnp.inf)

    search = least_squares(
        evaluate,
        start,
        quadratic=penalised,
        reweigh=reweigh,
        weights=(penalties, jnp.zeros((), start.dtype)),
        max_steps=steps,  # pyright: ignore[reportArgumentType]
        step_tolerance=1e-4,
        cost_tolerance=1e-5,
    )
    return Trained(jnp.asarray(search.x), *search.weights)
