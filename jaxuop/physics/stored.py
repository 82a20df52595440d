"""A way to have XLA work an array out once.

On a CPU it otherwise repeats an operation in each expression that reads a slice of the result, and cannot
vectorise an expression that holds a concatenation. It drops `optimization_barrier` before it decides that.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.core
import jax.extend.core
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array


def stored(array: Array) -> Array:
    """The array itself, held in memory. So are its tangents and cotangents."""
    return _stored_p.bind(array) if isinstance(array, jax.core.Tracer) else array


def joined(parts: Sequence[Array]) -> Array:
    """A concatenation, of which each part is worked out in a loop of its own."""
    return stored(jnp.concatenate([stored(part) for part in parts]))


def _behind_a_call(array: Array) -> Any:
    return set_xla_metadata(jax.jit(jnp.copy)(array), inlineable="false") if array.size > 1 else array


_stored_p = jax.extend.core.Primitive("stored")
_stored_p.def_impl(lambda array: array)
_stored_p.def_abstract_eval(lambda array: array)
mlir.register_lowering(_stored_p, lambda _, array: [array])
mlir.register_lowering(_stored_p, mlir.lower_fun(_behind_a_call, multiple_results=False), platform="cpu")
ad.deflinear2(_stored_p, lambda cotangent, _: [stored(cotangent)])
batching.defvectorized(_stored_p)
