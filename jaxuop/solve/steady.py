"""The steady state that a model settles to, by implicit steps that lengthen into Newton's method."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ..physics.model import State
from .system import InputVector, System, Values

_MAX_STEPS = 600
# No step may change a state by more than this share, so the search follows the dynamics and cannot jump to
# a root that they never reach, such as a negative one or the washout of a biomass that grows.
_LARGEST_CHANGE = 0.6


@functools.partial(jax.jit, static_argnums=0)
def settle(system: System, values: Values, inputs: InputVector) -> State:
    """The steady state under constant inputs, or NaN if the model settles to none."""
    model, named = system.model(values), system.named(inputs)
    guess = jax.lax.stop_gradient(model.guess(named))
    scales = jax.lax.stop_gradient(model.scales(guess, named))

    def solve_tangent(linear: Callable, target: State) -> State:
        return jnp.linalg.solve(jax.jacfwd(linear)(target), target)

    search = functools.partial(_search, scales=scales)
    return jax.lax.custom_root(lambda state: model.rate(state, named), guess, search, solve_tangent)


def _search(rate: Callable[[State], State], guess: State, scales: State) -> State:
    tolerance = jnp.finfo(guess.dtype).eps ** 0.6

    def advance(carry: tuple) -> tuple:
        state, length, steps, _ = carry
        jacobian, slope = jax.jacfwd(lambda state: (rate(state),) * 2, has_aux=True)(state)
        fastest = jnp.maximum(abs(jacobian.diagonal()).max(), 1e-30)
        change = jnp.linalg.solve(fastest / length * jnp.eye(len(state)) - jacobian, slope)
        share = (abs(change) / (abs(state) + 1e-3 * scales)).max()
        good = share <= _LARGEST_CHANGE
        growth = jnp.where(good, jnp.clip(0.8 * _LARGEST_CHANGE / share, 1, 5), 0.3)
        settled = good & (share < tolerance) & (length > 1e8)
        return jnp.where(good, state + change, state), jnp.minimum(length * growth, 1e14), steps + 1, settled

    def searching(carry: tuple) -> Any:
        return ~carry[3] & (carry[2] < _MAX_STEPS)

    state, _, _, settled = jax.lax.while_loop(searching, advance, (guess, jnp.ones(()), 0, False))
    # What has washed out is gone, so that the parameters of its growth are seen to have no effect.
    return jnp.where(settled, jnp.where(abs(state) < 1e-20 * scales, 0, state), jnp.nan)
