"""An integration and its readings, for every JAX transformation.

Tangents run forwards through the steps, and cotangents backwards through the same steps.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from ..data.signals import Pieces
from ..physics.model import State
from .compiled import each_row, fused, row, with_row
from .linear import differentiable
from .march import Cursor, Marcher, Status, unfinished
from .system import System, Values

States = Float[Array, "pieces states"]
Point = tuple[Values, State, Pieces, State]
"""A model's numbers, the scales of its states, its inputs and its start."""

_TAPED_NUMBERS, _LONGEST_STRETCH, _MOST_STEPS = 2**20, 2**14, 2**20


def trajectory(marcher: Marcher, values: Values, scales: State, pieces: Pieces, start: State) -> States:
    """The state at the end of each piece, or NaN throughout if the integration fails."""
    forward, backward = functools.partial(_forward, marcher), functools.partial(_backward, marcher)
    push = fused(lambda *point: jax.jvp(functools.partial(forward, stable=True), *point)[1])
    shape = len(pieces.length), len(start)
    return differentiable(fused(forward), push, backward, shape, values, scales, pieces, start)


def traced_readings(
    system: System, names: tuple[str, ...], values: Values, states: States, inputs: Any
) -> Float[Array, "pieces names"]:
    """What the named sensors read at each row of `states` and `inputs`."""
    read = functools.partial(system.read, names)

    def run(states: States, inputs: Array, values: Values) -> Array:
        return each_row(read, len(states), (states, inputs), values)

    def push(point: tuple, way: tuple) -> Array:
        def along(here: tuple, way: tuple, values: Values, of_values: Values) -> Array:
            return jax.jvp(read, (*here, values), (*way, of_values))[1]

        return each_row(along, len(states), (point[:2], way[:2]), point[2], way[2])

    def pull(point: tuple, seeds: Array, _: Any) -> tuple:
        def back(here: tuple, seed: Array, values: Values) -> tuple:
            return jax.vjp(read, *here, values)[1](seed)

        *of_rows, of_values = each_row(back, len(states), (point[:2], seeds), point[2])
        return *of_rows, of_values.sum(axis=0)

    return differentiable(run, push, pull, (len(states), len(names)), states, inputs, values)


def _forward(
    marcher: Marcher, values: Values, scales: State, pieces: Pieces, start: State, stable: bool = False
) -> States:
    cursor = marcher.probing(Cursor.at(start)) if stable else Cursor.at(start)
    if jax.default_backend() == "cpu":
        cursor, states = marcher.run(values, scales, pieces, len(pieces.length), cursor)
    else:
        cursor, states = marcher.run_in_step(values, scales, pieces, cursor)
    return _if_sound(cursor, states)


class _Tape(NamedTuple):
    """A stretch of steps."""

    cursors: Cursor
    """The one before each step."""
    taken: Int[Array, ""]
    last: Cursor


class _Sweep(NamedTuple):
    """Goes stretch by stretch to the end of an integration, and then back from checkpoints."""

    checkpoints: Cursor
    place: Int[Array, ""] | int
    onward: Bool[Array, ""] | bool


def _backward(marcher: Marcher, point: Point, seeds: States, wanted: list[bool]) -> Point:
    """The cotangents of the arguments of `_forward`."""
    _, _, pieces, start = point
    stretch = int(np.clip(_TAPED_NUMBERS // len(start), 512, _LONGEST_STRETCH))
    room = (_MOST_STEPS + 32 * len(pieces.length)) // stretch + 2

    # Two kernels compile far sooner than one of twice the size.
    def body(carry: tuple[_Sweep, Point]) -> tuple[_Sweep, Point]:
        sweep, tape = fused(functools.partial(_record, marcher, stretch))(point, carry[0])
        return sweep, fused(functools.partial(_undo, marcher, wanted[2]))(point, seeds, tape, carry[1])

    first = (
        _Sweep(_repeated(marcher.probing(Cursor.at(start)), room), 0, True),
        jax.tree.map(jnp.zeros_like, point),
    )
    return jax.lax.while_loop(lambda carry: carry[0].place >= 0, body, first)[1]


def _record(marcher: Marcher, stretch: int, point: Point, sweep: _Sweep) -> tuple[_Sweep, _Tape]:
    """Take the steps of the sweep's next stretch. On its way out it leaves none to undo."""
    values, scales, pieces, _ = point
    (arrays, build), count = marcher.prepare(values), len(pieces.length)

    def step(tape: _Tape) -> _Tape:
        cursor = marcher.stabilised(build(arrays), scales, pieces, tape.last)
        moved, good = marcher.advance(build(arrays), scales, pieces, cursor)
        return _Tape(with_row(tape.cursors, tape.taken, cursor), tape.taken + good, moved)

    first = row(sweep.checkpoints, sweep.place)
    blank = _Tape(_repeated(jax.tree.map(jnp.zeros_like, first), stretch), jnp.int32(0), first)
    cursors, taken, last = jax.lax.while_loop(
        lambda tape: unfinished(tape.last, count) & (tape.taken < stretch), step, blank
    )
    onward = sweep.onward & unfinished(last, count) & (sweep.place + 2 < len(sweep.checkpoints.piece))
    # Where it turns back short of the end, the integration has failed or taken too many steps.
    status = jnp.where(sweep.onward & ~onward & (last.piece < count), Status.DIVERGED.value, last.status)
    moved = _Sweep(with_row(sweep.checkpoints, sweep.place + 1, last), sweep.place + 2 * onward - 1, onward)
    return moved, _Tape(cursors, taken * ~onward, last._replace(status=status))


def _undo(
    marcher: Marcher, by_pieces: bool, point: Point, seeds: States, tape: _Tape, totals: Point
) -> Point:
    """Carry the cotangents back over the steps on a tape."""
    values, scales, pieces, _ = point
    arrays, pull_values, build = jax.vjp(marcher.prepare, values, has_aux=True)

    def body(back: Any, carry: tuple) -> tuple:
        later, of_arrays, of_pieces, of_state = carry
        cursor = row(tape.cursors, tape.taken - 1 - back)
        piece = row(pieces, cursor.piece)

        def step(arrays: Any, state: State, piece: Pieces = piece) -> State:
            return marcher.step(build(arrays), scales, piece, cursor._replace(state=state))[0]

        pull = jax.vjp(step, arrays, cursor.state, *[piece] * by_pieces)[1]
        more, of_state, *of_piece = pull(of_state + (cursor.piece != later) * row(seeds, cursor.piece))
        if by_pieces:
            of_pieces = with_row(of_pieces, cursor.piece, _added(row(of_pieces, cursor.piece), *of_piece))
        return cursor.piece, _added(of_arrays, more), of_pieces, of_state

    first = tape.last.piece, jax.tree.map(jnp.zeros_like, arrays), *totals[2:]
    _, of_arrays, *others = jax.lax.fori_loop(0, tape.taken, body, first)
    return _if_sound(tape.last, (totals[0] + pull_values(of_arrays)[0], totals[1], *others))


def _if_sound(cursor: Cursor, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf * jnp.where(cursor.status == Status.OK.value, 1.0, jnp.nan), tree)


def _repeated(cursor: Cursor, count: int) -> Cursor:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape)), cursor)


def _added(one: PyTree, other: PyTree) -> PyTree:
    return jax.tree.map(jnp.add, one, other)
