"""Flax NNX networks that map a window of rows to one row of outputs.

A trained network is plain data: an `Architecture` and one flat vector of weights. Networks compute in
float32, which is twice as fast as float64 and far finer than their errors.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..solve.compiled import chunks, program
from .flax_nnx import nnx
from .recurrence import ELMAN, LSTM, Rule, Steps, recur

Windows = Float[Array | np.ndarray, "batch length inputs"]
Outputs = Float[Array, "batch outputs"]
Weights = Float[Array | np.ndarray, " weights"]

_HEADS = 2
_CHUNK = 1024


@dataclass(frozen=True)
class Architecture:
    """The kind and size of a network.

    Attributes:
        kind: "dense", "rnn", "lstm" or "transformer".
        length: Rows in a window, oldest first.
        inputs: Columns in a row.
        outputs: Values predicted from each window.
        width: Units in a hidden layer.
        depth: Hidden layers.
    """

    kind: str
    length: int
    inputs: int
    outputs: int
    width: int
    depth: int


class Dense(nnx.Module):
    """A multilayer perceptron on the flattened window."""

    def __init__(self, size: Architecture, rngs: nnx.Rngs) -> None:
        widths = [size.length * size.inputs, *[size.width] * size.depth]
        self.layers = nnx.List([nnx.Linear(*pair, rngs=rngs) for pair in itertools.pairwise(widths)])
        self.head = nnx.Linear(size.width, size.outputs, rngs=rngs)

    def __call__(self, windows: Windows) -> Outputs:
        hidden = jnp.reshape(windows, (len(windows), -1))
        for layer in self.layers:
            hidden = jax.nn.silu(layer(hidden))
        return self.head(hidden)


class Cell(nnx.Module):
    """A recurrent layer, whose gates are all driven by one matrix product."""

    def __init__(self, rule: Rule, inputs: int, width: int, rngs: nnx.Rngs) -> None:
        self.rule, self.mix = rule, nnx.Linear(inputs + width, rule.gates * width, rngs=rngs)

    def __call__(self, rows: Steps) -> Any:
        assert self.mix.bias is not None
        return recur(self.rule, self.mix.kernel[...], self.mix.bias[...], rows)


class Recurrent(nnx.Module):
    """Stacked recurrent layers, many to one."""

    def __init__(self, size: Architecture, rngs: nnx.Rngs) -> None:
        rule = LSTM if size.kind == "lstm" else ELMAN
        inputs = [size.inputs, *[size.width] * (size.depth - 1)]
        self.cells = nnx.List([Cell(rule, count, size.width, rngs) for count in inputs])
        self.head = nnx.Linear(size.width, size.outputs, rngs=rngs)

    def __call__(self, windows: Windows) -> Outputs:
        rows = jnp.swapaxes(windows, 0, 1)
        for cell in self.cells:
            rows = cell(rows)
        return self.head(rows[-1])


class AttentionBlock(nnx.Module):
    """Attention and a perceptron, each added to the rows that it reads."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.norms = nnx.List([nnx.LayerNorm(width, rngs=rngs) for _ in range(2)])
        self.attend = nnx.MultiHeadAttention(
            _HEADS, width, _HEADS * math.ceil(width / _HEADS), decode=False, keep_rngs=False, rngs=rngs
        )
        self.widen = nnx.Linear(width, 2 * width, rngs=rngs)
        self.narrow = nnx.Linear(2 * width, width, rngs=rngs)

    def __call__(
        self, rows: Float[Array, "batch length width"], last: int
    ) -> Float[Array, "batch last width"]:
        normed = self.norms[0](rows)
        rows = rows[:, -last:] + self.attend(normed[:, -last:], normed)
        return rows + self.narrow(jax.nn.silu(self.widen(self.norms[1](rows))))


class Transformer(nnx.Module):
    """An encoder with learned positions, read out at the newest row."""

    def __init__(self, size: Architecture, rngs: nnx.Rngs) -> None:
        self.embed = nnx.Linear(size.inputs, size.width, rngs=rngs)
        self.positions = nnx.Param(jnp.zeros((1, size.length, size.width), jnp.float32))
        self.blocks = nnx.List([AttentionBlock(size.width, rngs) for _ in range(size.depth)])
        self.head = nnx.Linear(size.width, size.outputs, rngs=rngs)

    def __call__(self, windows: Windows) -> Outputs:
        rows = self.embed(jnp.asarray(windows)) + self.positions[...]
        for block in self.blocks:
            # Nothing reads the last block's older rows.
            rows = block(rows, last=1 if block is self.blocks[-1] else rows.shape[1])
        return self.head(rows[:, 0])


_KINDS = {"dense": Dense, "rnn": Recurrent, "lstm": Recurrent, "transformer": Transformer}


@functools.cache
def _outline(architecture: Architecture) -> tuple[nnx.GraphDef, nnx.State]:
    """The network's structure and the shapes of its weights, with nothing computed."""
    return nnx.split(nnx.eval_shape(lambda: _KINDS[architecture.kind](architecture, nnx.Rngs(0))))


def assemble(architecture: Architecture, weights: Weights) -> Callable[[Windows], Outputs]:
    """The NNX module that holds these weights."""
    graph, state = _outline(architecture)
    leaves, tree = jax.tree.flatten(state)
    parts = jnp.split(weights, np.cumsum([leaf.size for leaf in leaves])[:-1])
    return nnx.merge(
        graph, tree.unflatten(p.reshape(leaf.shape) for p, leaf in zip(parts, leaves, strict=True))
    )


def initial_weights(architecture: Architecture, random: np.random.Generator) -> Weights:
    """LeCun's initial weights. NumPy draws them, as JAX would compile a program for each shape."""

    def draw(path: tuple, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        name = jax.tree_util.keystr(path)
        if "bias" in name or "scale" in name:
            return np.full(leaf.size, float("scale" in name))
        return random.normal(
            0, architecture.width**-0.5 if leaf.ndim > 2 else leaf.shape[0] ** -0.5, leaf.size
        )

    leaves = jax.tree.leaves_with_path(_outline(architecture)[1])
    return np.concatenate([draw(*leaf) for leaf in leaves], dtype=np.float32)


@program(static=1, wide=True)
def _evaluate(architecture: Architecture, weights: Weights, windows: Windows) -> Outputs:
    return assemble(architecture, weights)(windows)


def evaluate(
    architecture: Architecture, weights: Weights, windows: Windows
) -> Float[np.ndarray, "batch outputs"]:
    """The network's outputs, in chunks of one size so that a new record length compiles nothing."""
    parts = [
        np.asarray(_evaluate(architecture, weights, chunk))[:count]
        for count, chunk in chunks(np.asarray(windows, np.float32), _CHUNK)
    ]
    return np.concatenate([np.empty((0, architecture.outputs)), *parts])
