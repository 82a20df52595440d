"""Bayesian regularisation: least squares with a weight penalty that the data themselves choose.

The penalty follows MacKay's evidence updates, in the Gauss-Newton form of Foresee and Hagan (1997).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..infer.least_squares import Quadratic, least_squares

Weights = Float[Array, " weights"]
Scalar = Float[Array, ""]
Linearised = tuple[Float[Array, " rows"], Float[Array, "weights rows"]]

FIRST_PENALTY = 1.0
# A penalty that falls slowly lets the smooth part of the fit form first. One that rose unchecked, while the
# errors are still large, would crush every weight.
_LEAST_FACTOR, _MOST_FACTOR = 0.9, 2.0
# In single precision a smaller penalty is lost in the curvature's rounding.
_MIN_RELATIVE_PENALTY = 1e-6


class Trained(NamedTuple):
    """The weights, their penalty, and the log of the evidence for the model up to a constant."""

    weights: Weights
    penalty: Scalar
    evidence: Scalar


def train(
    linearise: Callable[[Weights], Linearised],
    start: Weights,
    penalty: Scalar,
    rows: Scalar,
    steps: Int[Array, ""],
) -> Trained:
    """Minimise `|residual|^2 + penalty |weights|^2`, learning the penalty on the way.

    Args:
        linearise: Gives the residual and its transposed Jacobian. Padded rows and weights are zero in both.
        start: The first weights.
        penalty: The first penalty.
        rows: The number of rows that are not padding.
        steps: The most Levenberg-Marquardt steps.
    """
    identity = jnp.eye(len(start), dtype=start.dtype)

    def evaluate(weights: Weights) -> Quadratic:
        residual, slopes = linearise(weights)
        return Quadratic(residual @ residual / 2, slopes @ residual, slopes @ slopes.T)

    def penalised(weights: Weights, data: Quadratic, state: tuple[Scalar, Scalar]) -> Quadratic:
        penalty = state[0]
        cost = data.cost + penalty * weights @ weights / 2
        return Quadratic(cost, data.gradient + penalty * weights, data.curvature + penalty * identity)

    def reweigh(weights: Weights, data: Quadratic, state: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        penalty = jnp.maximum(state[0], _MIN_RELATIVE_PENALTY * data.curvature.diagonal().max())
        root = jax.lax.linalg.cholesky(data.curvature / penalty + identity, symmetrize_input=False)
        inverse = jax.scipy.linalg.solve_triangular(root, identity, lower=True)
        well_determined = jnp.sum(1 - jnp.sum(inverse**2, axis=0))
        noise = 2 * data.cost / jnp.maximum(rows - well_determined, 1)
        wanted = noise * well_determined / (weights @ weights + 1e-12)
        cost = data.cost + penalty * weights @ weights / 2
        evidence = -rows / 2 * jnp.log(cost) - jnp.log(root.diagonal()).sum()
        updated = jnp.clip(wanted, _LEAST_FACTOR * penalty, _MOST_FACTOR * penalty)
        return jnp.where(jnp.isfinite(updated), updated, 10 * penalty), jnp.nan_to_num(evidence, nan=-jnp.inf)

    search = least_squares(
        evaluate,
        start,
        quadratic=penalised,
        reweigh=reweigh,
        weights=(penalty, jnp.zeros_like(penalty)),
        max_steps=steps,  # pyright: ignore[reportArgumentType]
        step_tolerance=1e-4,
        cost_tolerance=1e-5,
    )
    return Trained(jnp.asarray(search.x), *search.weights)


def padded(values: np.ndarray, *shape: int) -> np.ndarray:
    """The values in single precision, with zeros appended, so that many sizes share a compiled program."""
    widths = [(0, wanted - size) for wanted, size in zip(shape, values.shape, strict=True)]
    return np.pad(values.astype(np.float32), widths)


def power_of_two(size: int, least: int) -> int:
    """The first power of two that is at least `size` and `least`."""
    return 1 << (max(size, least) - 1).bit_length()
