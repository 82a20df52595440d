"""The steady state that a model settles to, by implicit steps that lengthen into Newton's method."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..physics.model import State
from ..physics.parameters import Scalar
from ..physics.stored import joined
from .compiled import fused, is_traced, largest, program
from .system import InputVector, System, Values

Columns = Float[Array, "columns states"]

_MAX_STEPS = 900
# Steps are counted in the time scale of the fastest state.
_FIRST_LENGTH, _NEWTON_LENGTH, _LONGEST = 100.0, 1e8, 1e14
_LARGEST_FALL = 0.8


class _Search(NamedTuple):
    state: State
    length: Scalar
    steps: Int[Array, ""]
    settled: Bool[Array, ""] | bool


def settle(system: System, values: Values, inputs: InputVector) -> State:
    """The steady state under constant inputs, or NaN if the model settles to none."""
    return (_traced if is_traced((values, inputs)) else _plain)(system, values, inputs)


@program(static=1)
def _plain(system: System, values: Values, inputs: InputVector) -> State:
    return _search(system, values, inputs)


@functools.partial(jax.jit, static_argnums=0)
def _traced(system: System, values: Values, inputs: InputVector) -> State:
    return _root(system, values, inputs)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _root(system: System, values: Values, inputs: InputVector) -> State:
    return _in_turn(functools.partial(_search, system))(values, inputs)


@_root.defjvp
def _root_jvp(system: System, primals: tuple, tangents: tuple) -> tuple[State, State]:
    def with_responses(values: Values, inputs: InputVector) -> tuple[State, Float[Array, "states causes"]]:
        size = len(state := _search(system, values, inputs))

        def rate(point: Array) -> State:
            state, numbers, load = jnp.split(point, [size, size + len(values)])
            return calm_rate(system, numbers, load)(state)

        columns = fused(lambda *parts: _linearised(rate, jnp.concatenate(parts))[1])(state, values, inputs)
        return state, -jnp.linalg.solve(columns[:size].T, columns[size:].T)

    state, responses = _in_turn(with_responses)(*primals)
    return state, responses @ jnp.concatenate(tangents)


def _in_turn(function: Callable) -> Callable:
    """On a CPU, members in turn keep the fused kernels, and none waits for the slowest one's steps."""
    return jax.custom_batching.sequential_vmap(function) if jax.default_backend() == "cpu" else function


def calm_rate(system: System, values: Values, inputs: InputVector) -> Callable[[State], State]:
    """The rate whose root is the steady state."""
    model = system.model(values)
    return functools.partial(model.with_core(model.core.calmed()).rate, inputs=system.named(inputs))


def _linearised(function: Callable[[Array], State], point: Array) -> tuple[State, Columns]:
    value, push = jax.linearize(function, point)
    ways = jnp.eye(len(point))
    return value, jax.lax.map(push, ways) if jax.default_backend() == "cpu" else jax.vmap(push)(ways)


def _search(system: System, values: Values, inputs: InputVector) -> State:
    def begin(values: Values, inputs: InputVector) -> tuple[State, State]:
        model, named = system.model(values), system.named(inputs)
        guess = model.guess(named)
        return guess, model.scales(guess, named)

    def equations(values: Values, inputs: InputVector, search: _Search) -> tuple[State, Columns]:
        """The rate, and the matrix of an implicit step, bordered by that rate as a last column."""
        slope, columns = _linearised(calm_rate(system, values, inputs), search.state)
        fastest = jnp.maximum(largest(abs(columns.ravel()[:: len(slope) + 1])), 1e-30)
        bordered = jnp.pad(joined([columns, slope[None]]), ((0, 0), (0, 1)))
        return slope, fastest / search.length * jnp.eye(len(bordered)) - bordered

    def judge(search: _Search, slope: State, solved: Array, scales: State) -> _Search:
        change = solved[:-1, 0] / solved[-1, 0]
        # Steps that leap to and fro over a kink are made shorter for a while, and so follow the dynamics.
        caution = 2.0 ** (search.steps // 30 % 6).astype(change.dtype)
        moved, growth = _limited(search.state, slope, change, scales, caution)
        small = abs(change) < jnp.finfo(change.dtype).eps ** 0.6 * (abs(search.state) + 1e-3 * scales)
        settled = small.all() & (search.length > _NEWTON_LENGTH)
        return _Search(moved, jnp.minimum(search.length * growth, _LONGEST), search.steps + 1, settled)

    def advance(search: _Search) -> _Search:
        slope, columns = fused(equations)(values, inputs, search)
        # Elimination takes the last column along, which saves compiling a permutation and a second solve.
        last = np.eye(len(columns), 1, 1 - len(columns), slope.dtype)
        solved = jax.lax.linalg.triangular_solve(jax.lax.linalg.lu(columns.T)[0], last, left_side=True)
        return fused(judge)(search, slope, solved, scales)

    def searching(search: _Search) -> Any:
        return ~search.settled & (search.steps < _MAX_STEPS)

    guess, scales = fused(begin)(values, inputs)
    first = _Search(guess, jnp.asarray(_FIRST_LENGTH, guess.dtype), jnp.int32(0), False)
    state, *_, settled = jax.lax.while_loop(searching, advance, first)
    # What has washed out is gone, so that the parameters of its growth are seen to have no effect.
    return jnp.where(settled, jnp.where(abs(state) < 1e-20 * scales, 0, state), jnp.nan)


def _limited(
    state: State, slope: State, change: State, scales: State, caution: Scalar
) -> tuple[State, Array]:
    """The state after as much of a step as can be trusted, and the factor for the next step's length.

    Too long a step runs a growing state backwards, towards a root that the dynamics never reach: a negative
    one, or the washout of a biomass. Such a step is refused. One that only overshoots a fall is cut short.
    """
    size, falls = abs(state), change * state < 0
    share = caution * abs(change) / jnp.where(falls, size + 1e-3 * scales, 2 * (size + scales))
    good = (share <= jnp.where(change * slope < 0, 1, 3)).all()
    limit = jnp.where(falls & (size > 1e-6 * scales), _LARGEST_FALL * size, jnp.inf)
    moved = jnp.where(good, state + jnp.clip(change, -limit, limit), state)
    return moved, jnp.where(good, jnp.clip(2 / share.max(), 1, 30), 0.25)
