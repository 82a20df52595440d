"""Derivatives in many directions at once, with the directions along the last axis.

`vmap` moves them to the first axis, which leaves a CPU's vector units only a plant's few tanks to work on.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.core
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ..physics.model import Inputs, Model, State

Slopes = Float[Array, "states directions"]

_ELEMENTWISE = frozenset(("add", "add_any", "sub", "mul", "div", "neg", "select_n"))


class Varied(NamedTuple):
    """A model whose state is a pair: its own, and the derivatives of that as its arrays change."""

    build: Callable[[PyTree], Model]
    arrays: PyTree
    changes: PyTree

    @property
    def core(self) -> Model:
        """As `Model.core`."""
        return self.build(self.arrays).core

    def core_inputs(self, inputs: Inputs) -> Inputs:
        """As `Model.core_inputs`."""
        return self.build(self.arrays).core_inputs(inputs)

    def rate(self, both: tuple[State, Slopes], inputs: Inputs) -> tuple[State, Slopes]:
        """The time derivative of the pair."""

        def rate(arrays: PyTree, state: State) -> State:
            return self.build(arrays).rate(state, inputs)

        return jvp_of_many(rate, (self.arrays, both[0]), (self.changes, both[1]))


def jvp_of_many(function: Callable, primals: tuple, tangents: tuple) -> tuple[PyTree, PyTree]:
    """As `jax.jvp`, for tangents with a last axis of directions."""
    result, push = jax.linearize(function, *primals)
    linear, leaves = jax.make_jaxpr(push)(*primals), jax.tree.leaves(tangents)
    count = leaves[0].shape[-1]
    pushed = _evaluate(linear, [_Value(leaf, True) for leaf in leaves], count)
    pushed = jax.tree.structure(result).unflatten(pushed)
    return result, jax.tree.map(lambda array, value: value.widened(array.shape, count), result, pushed)


class _Value(NamedTuple):
    array: Any
    has_directions: bool = False

    def widened(self, shape: tuple[int, ...], count: int) -> Array:
        array = self.array if self.has_directions else jnp.asarray(self.array)[..., None]
        return jnp.broadcast_to(array, (*shape, count))


def _evaluate(closed: Any, arguments: Sequence[_Value], count: int) -> list[_Value]:
    jaxpr = closed.jaxpr
    known = dict(
        zip([*jaxpr.constvars, *jaxpr.invars], [*map(_Value, closed.consts), *arguments], strict=True)
    )

    def read(variables: Sequence[Any]) -> list[_Value]:
        return [_Value(v.val) if isinstance(v, jax.extend.core.Literal) else known[v] for v in variables]

    for equation in jaxpr.eqns:
        known.update(zip(equation.outvars, _apply(equation, read(equation.invars), count), strict=True))
    return read(jaxpr.outvars)


def _apply(equation: Any, operands: list[_Value], count: int) -> list[_Value]:
    primitive, varies = equation.primitive, any(operand.has_directions for operand in operands)
    if primitive.name == "jit":
        return _evaluate(equation.params["jaxpr"], operands, count)

    def plain(*arrays: Array) -> Any:
        return primitive.bind(*arrays, **primitive.get_bind_params(equation.params))

    if not varies:
        found = plain(*(operand.array for operand in operands))
    elif primitive.name in _ELEMENTWISE:
        found = plain(*(operand.widened(equation.outvars[0].aval.shape, count) for operand in operands))
    elif primitive.name in ("concatenate", "stack"):
        pairs = zip(operands, equation.invars, strict=True)
        found = plain(*(operand.widened(variable.aval.shape, count) for operand, variable in pairs))
    elif primitive.name == "reshape" and equation.params["dimensions"] is None:
        found = operands[0].array.reshape(*equation.outvars[0].aval.shape, count)
    else:
        axes = tuple(-1 if operand.has_directions else None for operand in operands)
        found = jax.vmap(plain, axes, -1)(*(operand.array for operand in operands))
    return [_Value(array, varies) for array in (found if primitive.multiple_results else [found])]
