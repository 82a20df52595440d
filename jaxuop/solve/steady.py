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
from .compiled import fused, in_turn, is_traced, largest, program, with_row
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
    return (_root if is_traced((values, inputs)) else _plain)(system, values, inputs)


@program(static=1)
def _plain(system: System, values: Values, inputs: InputVector) -> State:
    return _search(system, values, inputs, with_causes=False)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
@functools.partial(jax.jit, static_argnums=0)
def _root(system: System, values: Values, inputs: InputVector) -> State:
    return in_turn(lambda *causes: _search(system, *causes, with_causes=False)[0])(values, inputs)


@_root.defjvp
def _root_jvp(system: System, primals: tuple, tangents: tuple) -> tuple[State, State]:
    state, responses = _with_responses(system, *primals)
    return state, responses @ jnp.concatenate(tangents)


@functools.partial(jax.jit, static_argnums=0)
def _with_responses(system: System, *causes: Array) -> tuple[State, Float[Array, "states causes"]]:
    def find(*causes: Array) -> tuple[State, Array]:
        state, columns = _search(system, *causes, with_causes=True)
        return state, -jnp.linalg.solve(columns[: len(state)].T, columns[len(state) :].T) + 0 * state[
            0
        ]  # NaN, if it is

    return in_turn(find)(*causes)


def calm_rate(system: System, values: Values, inputs: InputVector) -> Callable[[State], State]:
    """The rate whose root is the steady state."""
    model = system.model(values)
    return functools.partial(model.with_core(model.core.calmed()).rate, inputs=system.named(inputs))


def _linearised(function: Callable[..., State], point: tuple, count: Any) -> tuple[State, Columns]:
    """The value, and the derivatives by at least the first `count` numbers of the arguments."""
    value, push = jax.linearize(function, *point)
    ends = np.cumsum([len(part) for part in point])

    def column(place: Any) -> State:
        return push(*jnp.split(1.0 * (np.arange(ends[-1]) == place), ends[:-1]))

    if jax.default_backend() != "cpu":
        return value, jax.vmap(column)(np.arange(ends[-1]))
    blank = jnp.zeros((ends[-1], len(value)))
    return value, jax.lax.fori_loop(0, count, lambda at, found: with_row(found, at, column(at)), blank)


def _search(system: System, values: Values, inputs: InputVector, with_causes: bool) -> tuple[State, Columns]:
    """The steady state, and the rate's derivatives there: by the state, then by the values and inputs."""

    def begin(values: Values, inputs: InputVector) -> tuple[State, State]:
        model, named = system.model(values), system.named(inputs)
        guess = model.guess(named)
        return guess, model.scales(guess, named)

    def equations(values: Values, inputs: InputVector, search: _Search) -> tuple[State, Columns, Columns]:
        """The rate, its derivatives, and the matrix of an implicit step, bordered by the rate."""

        def rate(state: State, values: Values = values, inputs: InputVector = inputs) -> State:
            return calm_rate(system, values, inputs)(state)

        point = (search.state, values, inputs) if with_causes else (search.state,)
        # Only a step of Newton's method can be the last, and need the derivatives by the causes.
        count = jnp.where(search.length > _NEWTON_LENGTH, width, size) if with_causes else size
        slope, columns = _linearised(rate, point, count)
        fastest = jnp.maximum(largest(abs(columns[:size].ravel()[:: size + 1])), 1e-30)
        bordered = jnp.pad(joined([columns[:size], slope[None]]), ((0, 0), (0, 1)))
        return slope, columns, fastest / search.length * jnp.eye(size + 1) - bordered

    def judge(search: _Search, slope: State, solved: Array, scales: State) -> _Search:
        change = solved[:-1, 0] / solved[-1, 0]
        # Steps that leap to and fro over a kink are made shorter for a while, and so follow the dynamics.
        caution = 2.0 ** (search.steps // 30 % 6).astype(change.dtype)
        moved, growth = _limited(search.state, slope, change, scales, caution)
        small = abs(change) < jnp.finfo(change.dtype).eps ** 0.6 * (abs(search.state) + 1e-3 * scales)
        settled = small.all() & (search.length > _NEWTON_LENGTH)
        return _Search(moved, jnp.minimum(search.length * growth, _LONGEST), search.steps + 1, settled)

    def advance(carry: tuple[_Search, Columns]) -> tuple[_Search, Columns]:
        slope, columns, matrix = fused(equations)(values, inputs, search := carry[0])
        # Elimination takes the last column along, which saves compiling a permutation and a second solve.
        last = np.eye(size + 1, 1, -size, slope.dtype)
        solved = jax.lax.linalg.triangular_solve(jax.lax.linalg.lu(matrix.T)[0], last, left_side=True)
        return fused(judge)(search, slope, solved, scales), columns

    def searching(carry: tuple[_Search, Columns]) -> Any:
        return ~carry[0].settled & (carry[0].steps < _MAX_STEPS)

    guess, scales = fused(begin)(values, inputs)
    size, width = len(guess), len(guess) + with_causes * (len(values) + len(inputs))
    first = _Search(guess, jnp.asarray(_FIRST_LENGTH, guess.dtype), jnp.int32(0), False)
    (state, *_, settled), columns = jax.lax.while_loop(searching, advance, (first, jnp.zeros((width, size))))
    # What has washed out is gone, so that the parameters of its growth are seen to have no effect.
    return jnp.where(settled, jnp.where(abs(state) < 1e-20 * scales, 0, state), jnp.nan), columns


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
