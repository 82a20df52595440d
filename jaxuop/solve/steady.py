"""The steady state that a model settles to, by implicit steps that lengthen into Newton's method."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..physics.model import State
from .compiled import fused
from .system import InputVector, System, Values

Jacobian = Float[Array, "states states"]

_MAX_STEPS = 600
# Steps are counted in the time scale of the fastest state.
_FIRST_LENGTH, _NEWTON_LENGTH, _LONGEST = 100.0, 1e8, 1e14
_LARGEST_FALL = 0.8


@functools.partial(jax.jit, static_argnums=0)
def settle(system: System, values: Values, inputs: InputVector) -> State:
    """The steady state under constant inputs, or NaN if the model settles to none."""
    return _root(system, values, inputs)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _root(system: System, values: Values, inputs: InputVector) -> State:
    return _found(system, values, inputs)[0]


@_root.defjvp
def _root_jvp(system: System, primals: tuple, tangents: tuple) -> tuple[State, State]:
    state, jacobian = _found(system, *primals)
    drift = jax.jvp(lambda *point: _rate(system, *point)(state), primals, tangents)[1]
    return state, -jnp.linalg.solve(jacobian, drift)


def _found(system: System, values: Values, inputs: InputVector) -> tuple[State, Jacobian]:
    search: Callable = functools.partial(_search, system)
    # On a CPU, members in turn keep the fused kernels, and none waits for the slowest one's steps.
    if jax.default_backend() == "cpu":
        search = jax.custom_batching.sequential_vmap(search)
    return search(values, inputs)


def _rate(system: System, values: Values, inputs: InputVector) -> Callable[[State], State]:
    model = system.model(values)
    return functools.partial(model.with_core(model.core.calmed()).rate, inputs=system.named(inputs))


def _search(system: System, values: Values, inputs: InputVector) -> tuple[State, Jacobian]:
    def begin(values: Values, inputs: InputVector) -> tuple[State, State]:
        model, named = system.model(values), system.named(inputs)
        guess = model.guess(named)
        return guess, model.scales(guess, named)

    def linearise(values: Values, inputs: InputVector, state: State) -> tuple[State, Jacobian]:
        slope, push = jax.linearize(_rate(system, values, inputs), state)
        columns = jnp.eye(len(state))
        return slope, (
            jax.lax.map(push, columns) if jax.default_backend() == "cpu" else jax.vmap(push)(columns)
        ).T

    guess, scales = fused(begin)(values, inputs)
    tolerance = jnp.finfo(guess.dtype).eps ** 0.6

    def advance(carry: tuple) -> tuple:
        state, length, steps, *_ = carry
        slope, jacobian = fused(linearise)(values, inputs, state)
        fastest = jnp.maximum(abs(jacobian.diagonal()).max(), 1e-30)
        change = jnp.linalg.solve(fastest / length * jnp.eye(len(state)) - jacobian, slope)
        moved, growth = fused(_limited)(state, slope, change, scales)
        settled = (abs(change) < tolerance * (abs(state) + 1e-3 * scales)).all() & (length > _NEWTON_LENGTH)
        return moved, jnp.minimum(length * growth, _LONGEST), steps + 1, settled, jacobian

    def searching(carry: tuple) -> Any:
        return ~carry[3] & (carry[2] < _MAX_STEPS)

    first = (guess, jnp.asarray(_FIRST_LENGTH), 0, False, jnp.zeros((len(guess),) * 2))
    state, _, _, settled, jacobian = jax.lax.while_loop(searching, advance, first)
    # What has washed out is gone, so that the parameters of its growth are seen to have no effect.
    return jnp.where(settled, jnp.where(abs(state) < 1e-20 * scales, 0, state), jnp.nan), jacobian


def _limited(state: State, slope: State, change: State, scales: State) -> tuple[State, Array]:
    """The state after as much of a step as can be trusted, and the factor for the next step's length.

    Too long a step runs a growing state backwards, towards a root that the dynamics never reach: a negative
    one, or the washout of a biomass. Such a step is refused. One that only overshoots a fall is cut short.
    """
    size, falls = abs(state), change * state < 0
    share = abs(change) / jnp.where(falls, size + 1e-3 * scales, 2 * (size + scales))
    good = (share <= jnp.where(change * slope < 0, 1, 3)).all()
    limit = jnp.where(falls & (size > 1e-6 * scales), _LARGEST_FALL * size, jnp.inf)
    moved = jnp.where(good, state + jnp.clip(change, -limit, limit), state)
    return moved, jnp.where(good, jnp.clip(2 / share.max(), 1, 30), 0.25)
