"""Functions of kernels and of loops of unknown length that every JAX transformation accepts.

JAX cannot reverse such a loop, and a custom rule serves one mode only. So the derivative is a linear
operation that knows its own transpose. Neither is traced until it is compiled, so the unused one is free.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.extend.core
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, PyTree


def differentiable(
    run: Callable[..., Array],
    push: Callable[..., Array],
    pull: Callable,
    shape: tuple[int, ...],
    *args: PyTree,
) -> Array:
    """`run(*args)`, which gives one array of this shape.

    `push(args, tangents)` gives its tangent, and `pull(args, seed, wanted)` the cotangents of the arguments.
    `wanted` says of each argument whether its cotangent is read.
    """
    leaves, tree = jax.tree.flatten(args)
    result, fixed = (jax.core.ShapedArray(shape, jnp.result_type(float)),), len(leaves)

    def value(*leaves: Any) -> list:
        return [run(*tree.unflatten(leaves))]

    @jax.custom_jvp
    def call(*leaves: Any) -> Array:
        return _call_p.bind(*leaves, forward=value, backward=None, fixed=fixed, results=result)[0]

    def derivative(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        moves = [not isinstance(tangent, SymbolicZero) for tangent in tangents]

        def forward(*leaves: Any) -> list:
            given = iter(leaves[fixed:])
            pairs = zip(leaves[:fixed], moves, strict=True)
            tangents = [next(given) if moving else jnp.zeros_like(leaf) for leaf, moving in pairs]
            return [push(tree.unflatten(leaves[:fixed]), tree.unflatten(tangents))]

        def backward(*leaves: Any) -> list:
            wanted = [any(jax.tree.leaves(argument)) for argument in tree.unflatten(moves)]
            pulled = pull(tree.unflatten(leaves[:fixed]), leaves[fixed], wanted)
            return list(itertools.compress(jax.tree.leaves(pulled), moves))

        moving = itertools.compress(tangents, moves)
        pushed = _call_p.bind(
            *primals, *moving, forward=forward, backward=backward, fixed=fixed, results=result
        )
        return call(*primals), pushed[0]

    call.defjvp(derivative, symbolic_zeros=True)
    return call(*leaves)


# `forward(*arguments)`, which is linear in all but the first `fixed` of them. `backward` is its transpose.
_call_p = jax.extend.core.Primitive("jaxuop_call")
_call_p.multiple_results = True


def _run(*arguments: Any, forward: Callable, **_: Any) -> list:
    return forward(*arguments)


def _transpose(
    seeds: list, *arguments: Any, forward: Callable, backward: Callable, fixed: int, **_: Any
) -> list:
    linear, seeds = arguments[fixed:], map(ad.instantiate_zeros, seeds)  # pyright: ignore[reportAssignmentType]
    wanted = list(map(ad.is_undefined_primal, linear))
    shapes = (value.aval if want else jax.typeof(value) for value, want in zip(linear, wanted, strict=True))
    results = tuple(jax.core.ShapedArray(shape.shape, shape.dtype) for shape in shapes)
    pulled = _call_p.bind(
        *arguments[:fixed], *seeds, forward=backward, backward=forward, fixed=fixed, results=results
    )
    return [None] * fixed + [value if want else None for value, want in zip(pulled, wanted, strict=True)]


def _batch(
    arguments: tuple, axes: tuple, *, forward: Callable, backward: Callable, fixed: int, results: tuple
) -> tuple:
    size = next(array.shape[axis] for array, axis in zip(arguments, axes, strict=True) if axis is not None)
    stacked = [batching.bdim_at_front(array, axis, size) for array, axis in zip(arguments, axes, strict=True)]

    def each(function: Callable) -> Callable:
        # On a CPU, members in turn keep the fused loop, and none waits for the slowest one's steps.
        if jax.default_backend() == "cpu":
            return lambda *arrays: jax.lax.map(lambda member: function(*member), arrays)
        return lambda *arrays: jax.vmap(function)(*arrays)

    results = tuple(jax.core.ShapedArray((size, *one.shape), one.dtype) for one in results)
    found = _call_p.bind(
        *stacked, forward=each(forward), backward=each(backward), fixed=fixed, results=results
    )
    return found, [0] * len(found)


def _second_derivative(*_: Any, **__: Any) -> None:
    raise NotImplementedError("A simulation has first derivatives only.")


_call_p.def_impl(_run)
_call_p.def_abstract_eval(lambda *_, results, **__: results)
mlir.register_lowering(_call_p, mlir.lower_fun(_run, multiple_results=True))
ad.primitive_transposes[_call_p] = _transpose
ad.primitive_jvps[_call_p] = _second_derivative
batching.primitive_batchers[_call_p] = _batch
