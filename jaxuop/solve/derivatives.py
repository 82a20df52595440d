"""An integration that every JAX transformation accepts.

JAX cannot reverse a loop of unknown length, and a custom rule serves one mode only. So the derivative of an
integration is a linear operation that knows its own transpose: tangents run forwards through the steps,
and cotangents backwards through the same steps.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.extend.core
import jax.numpy as jnp
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from ..data.signals import Pieces
from ..physics.model import State
from .compiled import fused, row, with_row
from .march import Cursor, Marcher, Status, unfinished
from .system import Values

States = Float[Array, "pieces states"]

# The backward sweep keeps a cursor every so many steps, and repeats the steps between two of them.
_STRIDE = 512
_CHECKPOINTS = 2048


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def trajectory(marcher: Marcher, values: Values, scales: State, pieces: Pieces, start: State) -> States:
    """The state at the end of each piece, or NaN throughout if the integration fails."""
    return _call(fused(functools.partial(_forward, marcher)), None, (values, scales, pieces, start), ())


@trajectory.defjvp
def _trajectory_jvp(marcher: Marcher, primals: tuple, tangents: tuple) -> tuple[States, States]:
    def push(*arguments: Any) -> States:
        return jax.jvp(functools.partial(_forward, marcher), arguments[:4], arguments[4:])[1]

    pull = functools.partial(_backward, marcher)
    return trajectory(marcher, *primals), _call(fused(push), fused(pull), primals, tuple(tangents))


def _forward(marcher: Marcher, values: Values, scales: State, pieces: Pieces, start: State) -> States:
    if jax.default_backend() == "cpu":
        cursor, states = marcher.run(values, scales, pieces, len(pieces.length), Cursor.at(start))
    else:
        cursor, states = marcher.run_in_step(values, scales, pieces, Cursor.at(start))
    return states * jnp.where(cursor.status == Status.OK.value, 1.0, jnp.nan)


def _backward(
    marcher: Marcher, values: Values, scales: State, pieces: Pieces, start: State, seeds: States
) -> tuple:
    """The cotangents of all four arguments of `_forward`."""
    arrays, pull_values, build = jax.vjp(marcher.prepare, values, has_aux=True)
    model, count = build(arrays), len(pieces.length)
    capacity = _CHECKPOINTS + count // 16

    def blank(size: int) -> Cursor:
        return jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape), leaf.dtype), Cursor.at(start))

    def record(cursor: Cursor, tape: Cursor, stride: int) -> tuple[Cursor, Cursor, Any]:
        """Step on until the tape is full, keeping the cursor before every `stride`-th accepted step."""

        def body(carry: tuple) -> tuple:
            cursor, tape, taken = carry
            tape = with_row(tape, (taken + stride - 1) // stride, cursor)
            cursor, good = marcher.advance(model, scales, pieces, cursor)
            return cursor, tape, taken + good

        def more(carry: tuple) -> Any:
            return unfinished(carry[0], count) & (carry[2] < (len(tape.piece) - 1) * stride)

        return jax.lax.while_loop(more, body, (cursor, tape, 0))

    def undo(cursor: Cursor, ended: Any, totals: tuple) -> tuple:
        of_arrays, of_pieces, of_state = totals

        def step(arrays: Any, piece: Pieces, state: State) -> State:
            return marcher.step(build(arrays), scales, piece, cursor._replace(state=state))[0]

        pull = jax.vjp(step, arrays, row(pieces, cursor.piece), cursor.state)[1]
        more_arrays, more_piece, of_state = pull(of_state + ended * row(seeds, cursor.piece))
        of_piece = jax.tree.map(jnp.add, row(of_pieces, cursor.piece), more_piece)
        of_arrays = jax.tree.map(jnp.add, of_arrays, more_arrays)
        return of_arrays, with_row(of_pieces, cursor.piece, of_piece), of_state

    def undo_stretch(remaining: Any, carry: tuple) -> tuple:
        _, tape, taken = record(row(checkpoints, stretches - 1 - remaining), carry[0], 1)

        def body(back: Any, carry: tuple) -> tuple:
            cursor = row(tape, taken - 1 - back)
            return cursor.piece, undo(cursor, cursor.piece != carry[0], carry[1])

        return tape, jax.lax.fori_loop(0, taken, body, carry[1])

    last, checkpoints, steps = record(Cursor.at(start), blank(capacity + 1), _STRIDE)
    stretches = (steps + _STRIDE - 1) // _STRIDE
    first = (blank(_STRIDE + 1), (last.piece, jax.tree.map(jnp.zeros_like, (arrays, pieces, start))))
    of_arrays, of_pieces, of_start = jax.lax.fori_loop(0, stretches, undo_stretch, first)[1][1]
    valid = jnp.where(last.piece == count, 1.0, jnp.nan)
    cotangents = (*pull_values(of_arrays), jnp.zeros_like(scales), of_pieces, of_start)
    return jax.tree.map(lambda leaf: leaf * valid, cotangents)


_call_p = jax.extend.core.Primitive("jaxuop_integrate")
_call_p.multiple_results = True


def _call(function: Callable, transpose: Callable | None, fixed: tuple, linear: tuple) -> Any:
    """Call `function(*fixed, *linear)`, which gives one array. `transpose(*fixed, seed)` reverses it."""
    leaves, tree = jax.tree.flatten((*fixed, *linear))
    known, fixed_tree = jax.tree.flatten(fixed)

    def forward(*leaves: Any) -> list:
        return [function(*jax.tree.unflatten(tree, leaves))]

    def backward(*leaves: Any) -> list:
        assert transpose is not None
        return jax.tree.leaves(transpose(*jax.tree.unflatten(fixed_tree, leaves[:-1]), leaves[-1]))

    return _call_p.bind(*leaves, forward=forward, backward=backward, fixed=len(known))[0]


def _run(*arguments: Any, forward: Callable, **_: Any) -> list:
    return forward(*arguments)


def _shapes(*arguments: Any, forward: Callable, **_: Any) -> list:
    shapes = (jax.ShapeDtypeStruct(argument.shape, argument.dtype) for argument in arguments)
    return [jax.core.ShapedArray(result.shape, result.dtype) for result in jax.eval_shape(forward, *shapes)]


def _transpose(seeds: list, *arguments: Any, forward: Callable, backward: Callable, fixed: int) -> list:
    seeds = [ad.instantiate_zeros(seed) for seed in seeds]
    pulled = _call_p.bind(*arguments[:fixed], *seeds, forward=backward, backward=forward, fixed=fixed)
    wanted = map(ad.is_undefined_primal, arguments[fixed:])
    return [None] * fixed + [value if want else None for value, want in zip(pulled, wanted, strict=True)]


def _batch(arguments: tuple, axes: tuple, *, forward: Callable, backward: Callable, fixed: int) -> tuple:
    size = next(array.shape[axis] for array, axis in zip(arguments, axes, strict=True) if axis is not None)
    stacked = [batching.bdim_at_front(array, axis, size) for array, axis in zip(arguments, axes, strict=True)]

    def each(function: Callable) -> Callable:
        # On a CPU, members in turn keep the fused loop, and none waits for the slowest one's steps.
        if jax.default_backend() == "cpu":
            return lambda *arrays: jax.lax.map(lambda member: function(*member), arrays)
        return jax.vmap(function)

    results = _call_p.bind(*stacked, forward=each(forward), backward=each(backward), fixed=fixed)
    return results, [0] * len(results)


def _second_derivative(*_: Any, **__: Any) -> None:
    raise NotImplementedError("A simulation has first derivatives only.")


_call_p.def_impl(_run)
_call_p.def_abstract_eval(_shapes)
mlir.register_lowering(_call_p, mlir.lower_fun(_run, multiple_results=True))
ad.primitive_transposes[_call_p] = _transpose
ad.primitive_jvps[_call_p] = _second_derivative
batching.primitive_batchers[_call_p] = _batch
