"""Flax's NNX, on any JAX.

Flax up to 0.12.12 imports a private table of pytree types that JAX 0.12.2 no longer has. It only asks whether
a type is in it, which JAX's public interface can answer.
"""

import importlib

import jax


class _PytreeTypes:
    def __contains__(self, kind: type) -> bool:
        return jax.tree_util.is_tree_node(kind)


vars(importlib.import_module("jax._src.tree_util")).setdefault("_registry", _PytreeTypes())

from flax import nnx  # noqa: E402

__all__ = ["nnx"]
