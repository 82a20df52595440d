"""How one compiled program trains on any number of rows."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree

from ..solve.compiled import room_for

# 64 MB. A record that outgrows it needs a program for each doubling.
_LEAST_NUMBERS = 2**24
_LARGEST_BLOCK = 128
# A CPU reads an array that is aligned to this many bytes where it lies, and copies any other.
_ALIGNMENT = 64


class Shelf(NamedTuple):
    """Rows in single precision, at the start of arrays of zeros whose length does not depend on theirs.

    Compiled code reads only the `filled` rows. The rest cost a CPU neither time nor memory, since the system
    supplies a page only once it is touched.
    """

    rows: PyTree
    filled: Int[Array, ""] | np.int32

    @classmethod
    def of(cls, rows: PyTree) -> Self:
        """Put arrays with a common first axis on the device."""
        arrays = jax.tree.leaves(rows)
        count, width = len(arrays[0]), sum(math.prod(array.shape[1:]) for array in arrays)
        length = room_for(count + _LARGEST_BLOCK, least=_LEAST_NUMBERS // width)
        return jax.device_put(
            cls(jax.tree.map(lambda array: _at_start(array, length), rows), np.int32(count))
        )

    def total(self, function: Callable[[PyTree], PyTree], block: int) -> PyTree:
        """The sum of `function` over blocks of rows. It must take rows of zeros to count for nothing."""
        assert block <= _LARGEST_BLOCK
        function = jax.jit(function)  # So that it is traced once.

        def part(number: Array | int) -> PyTree:
            def cut(array: Array) -> Array:
                return jax.lax.dynamic_slice_in_dim(
                    array, number * block, block, allow_negative_indices=False
                )

            return function(jax.tree.map(cut, self.rows))

        def add(number: Array, so_far: PyTree) -> PyTree:
            return jax.tree.map(jnp.add, so_far, part(number))

        blocks = jax.lax.div(self.filled + (block - 1), np.int32(block))
        return jax.lax.fori_loop(0, blocks, add, jax.tree.map(jnp.zeros_like, jax.eval_shape(part, 0)))


def widened(table: np.ndarray, columns: int) -> np.ndarray:
    """The table, with columns of zeros appended."""
    return np.pad(table, [(0, 0), (0, columns - table.shape[1])])


def _at_start(array: np.ndarray, length: int) -> np.ndarray:
    size = length * math.prod(array.shape[1:])
    memory = np.zeros(size + _ALIGNMENT, np.float32)
    shelf = memory[-memory.ctypes.data % _ALIGNMENT // memory.itemsize :][:size].reshape(
        length, *array.shape[1:]
    )
    shelf[: len(array)] = array
    return shelf
