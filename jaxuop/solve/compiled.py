"""How a loop of many tiny steps becomes one fast program, whatever the length of the record."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.core
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import PyTree

# What XLA's CPU backend can emit inline. A matrix product, a scatter or LAPACK needs its runtime.
_INLINE = frozenset(
    """abs add add_any and atan broadcast_in_dim ceil clamp concatenate cond convert_element_type copy cos
    custom_jvp_call div dynamic_slice dynamic_update_slice eq erf erfc exp expm1 floor gather ge gt
    integer_pow iota is_finite jit le log log1p logistic lt max min mul ne neg not or pad pow rem remat2
    reshape rev rsqrt scan select_n sign sin slice split sqrt square squeeze stack stop_gradient sub tanh tile
    stored transpose unstack while xla_metadata_value""".split()  # noqa: SIM905
)
_REDUCTIONS = frozenset(("argmax", "reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_sum"))
# XLA hands a larger reduction to a library.
_LARGEST_INLINE_REDUCTION = 4095
# XLA draws the line at 256 kB, for all that an operation reads and writes.
_LARGE_BYTES = 100_000
# XLA's older emitters compile up to twice as fast. Later releases lack them.
_QUICK_EMITTERS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def program(static: int, runs_briefly: bool = False, wide: bool = False) -> Callable[[Callable], Callable]:
    """`jit` for a function that is never traced, whose first `static` arguments select the compiled code.

    On a CPU it skips the optimisations of LLVM that cost a third of the compilation and gain nothing on these
    loops, or all of them if the function `runs_briefly`. One that is `wide` works on whole layers of units,
    and gets the widest vectors. The older emitters would run it up to three times as long.
    """

    def decorate(function: Callable) -> Callable:
        # Asking for the backend starts it, which must not happen on import.
        @functools.cache
        def compiled() -> Callable:
            effort = {"xla_backend_optimization_level": 0 if runs_briefly else 1}
            effort |= {"xla_cpu_prefer_vector_width": 512} if wide else _QUICK_EMITTERS
            options = effort if jax.default_backend() == "cpu" else None
            return jax.jit(function, static_argnums=range(static), compiler_options=options)

        return functools.wraps(function)(lambda *arguments: compiled()(*arguments))

    return decorate


def fused(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """On a CPU, compile the function as a single kernel, where its operations allow that.

    XLA otherwise dispatches each small operation of a loop on its own, which takes about five times as long
    to run and longer to compile. The result must not be differentiated or batched.
    """

    def call(*args: PyTree) -> PyTree:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        run, leaves = jax.extend.core.jaxpr_as_fun(traced), jax.tree.leaves(args)
        if jax.default_backend() != "cpu" or obstacles(traced.jaxpr):
            results = run(*leaves)
        else:
            # XLA aborts on a kernel that leaves an argument unread: each is touched, and no empty one passed.
            def kernel(passed: list) -> tuple:
                whole = [leaf if given is None else given for given, leaf in zip(passed, blanks, strict=True)]
                return run(*whole), [given.ravel()[:1] for given in jax.tree.leaves(passed)]

            blanks = [None if np.size(leaf) else np.zeros(leaf.shape, leaf.dtype) for leaf in leaves]
            # Nor may XLA see that one is a constant, or it would fold that in and leave the argument unread.
            passed = jax.lax.optimization_barrier([leaf if np.size(leaf) else None for leaf in leaves])
            results = jax.jit(kernel)(passed)
            results = set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")
            results, _ = jax.lax.optimization_barrier(results)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call


def obstacles(jaxpr: Any) -> set[str]:
    """The operations that keep a traced function from being fused."""
    found = set()
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        small = name in _REDUCTIONS and equation.invars[0].aval.size <= _LARGEST_INLINE_REDUCTION
        if not (small or name in _INLINE):
            found.add(name)
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            found |= obstacles(inner)
    return found


def largest(values: Any) -> Any:
    """The maximum of an array of any size, in operations that fuse."""
    values = values.ravel()
    while len(values) > _LARGEST_INLINE_REDUCTION:
        half = (len(values) + 1) // 2
        values = jax.numpy.maximum(values[:half], values[-half:])
    return values.max()


def chunks(rows: PyTree, size: int) -> Iterator[tuple[int, PyTree]]:
    """Arrays cut along their first axis into parts of one size, each with its count of real rows.

    One program then serves a record of any length. The padding repeats the last row.
    """
    arrays, tree = jax.tree.flatten(rows)
    for first in range(0, total := len(arrays[0]), size):
        yield min(size, total - first), tree.unflatten([_padded(array, first, size) for array in arrays])


def _padded(array: np.ndarray, first: int, size: int) -> np.ndarray:
    part = array[first : first + size]
    padded = np.empty((size, *part.shape[1:]), part.dtype)
    padded[: len(part)], padded[len(part) :] = part, part[-1]
    return padded


def room_for(rows: int, least: int = 256) -> int:
    """The size to pad to, where a program must hold all the rows at once: a power of two."""
    return max(1 << (rows - 1).bit_length(), least)


def chunk_size(width: int, most: int) -> int:
    """How many rows of `width` numbers a chunk should have."""
    return min(max(2 ** int(math.log2(2**19 / width)), 16), most)


def row(rows: PyTree, index: Any) -> PyTree:
    """One row of each array, at a traced index."""
    return jax.tree.map(lambda array: _apart(_take, array, index), rows)


def with_row(rows: PyTree, index: Any, values: PyTree) -> PyTree:
    """The arrays with one row set, at a traced index."""
    return jax.tree.map(lambda array, value: _apart(_put, array, index, value), rows, values)


def _take(array: Any, index: Any) -> Any:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _put(array: Any, index: Any, value: Any) -> Any:
    return jax.lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def _apart(access: Callable, array: Any, *arguments: Any) -> Any:
    """An access to a large array goes in a call of its own.

    From JAX 0.12 on, XLA will not fuse a loop in which it sees two operations on large arrays side by side.
    """
    if array.size * array.dtype.itemsize < _LARGE_BYTES or jax.default_backend() != "cpu":
        return access(array, *arguments)
    return set_xla_metadata(jax.jit(access)(array, *arguments), inlineable="false")


def each_row(function: Callable[..., PyTree], count: Any, rows: tuple, *shared: PyTree) -> PyTree:
    """`function(*row, *shared)` for the first `count` rows. A fused loop compiles faster than a vmap."""
    if jax.default_backend() != "cpu":
        return jax.vmap(lambda *each: function(*each, *shared))(*rows)
    function = jax.jit(function)

    def loop(count: Any, rows: tuple, shared: tuple) -> PyTree:
        size, shapes = len(jax.tree.leaves(rows)[0]), jax.eval_shape(function, *row(rows, 0), *shared)
        blank = jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape), leaf.dtype), shapes)
        return jax.lax.fori_loop(
            0, count, lambda at, found: with_row(found, at, function(*row(rows, at), *shared)), blank
        )

    return fused(loop)(count, rows, shared)


def in_turn(function: Callable) -> Callable:
    """On a CPU, members in turn keep the fused kernels, and none waits for the slowest one's steps."""
    return jax.custom_batching.sequential_vmap(function) if jax.default_backend() == "cpu" else function


def is_traced(tree: PyTree) -> bool:
    """Whether the values are being traced by a JAX transformation, or the call is inside `jit`."""
    leaves = jax.tree.leaves(tree)
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves) or isinstance(_probe(), jax.core.Tracer)


@jax.jit
def _probe() -> int:
    return 0
