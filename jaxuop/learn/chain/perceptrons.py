"""Many small tanh networks, trained in batches: under `vmap`, or on a CPU in a compiled loop.

Networks of every shape live in one dense matrix, with a row for each unit and a column for each signal
that can feed it. Only the entries that a network uses are unknowns, so shapes with about as many weights
share a compiled program. A network starts from its parent, which is itself less its last hidden layer,
and so needs few steps of its own.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ...physics.stored import stored
from ...solve.compiled import chunks, each_row, program, room_for
from ...solve.cores import available_cores
from ..shelf import Shelf, widened
from . import evidence

Shape = tuple[int, ...]
"""The number of nodes in each hidden layer."""
Inputs = Float[np.ndarray, "rows inputs"]
Target = Float[np.ndarray, " rows"]

MAX_LAYERS, MAX_NODES = 3, 10
_UNITS = MAX_LAYERS * MAX_NODES
MEMBERS = 4
"""How many starts a shape gets, and how many finished networks a prediction averages."""
_BATCH = 16
_FIRST_STEPS = {1: 40, 2: 12, 3: 3}
_FINAL_STEPS = 60
# The weights that each program holds. Whatever features a chain picks, its quick search needs only the first,
# and its full search every one.
_SIZES = (96, 128, 160, 192, 240, 400)


class Network(NamedTuple):
    """A network's layers, each with its biases in the first column, and the state of its training."""

    layers: list[Float[np.ndarray, "nodes signals"]]
    penalties: np.ndarray | float = evidence.FIRST_PENALTY
    evidence: float = -np.inf

    @property
    def shape(self) -> Shape:
        return tuple(len(layer) for layer in self.layers[:-1])


def predict(layers: Sequence[np.ndarray], inputs: Inputs) -> Target:
    """A network's output for each row."""
    for layer in layers[:-1]:
        inputs = np.tanh(inputs @ layer[:, 1:].T + layer[:, 0])
    return inputs @ layers[-1][0, 1:] + layers[-1][0, 0]


def shapes_up_to(layers: int, nodes: int) -> list[Shape]:
    """Every shape with at most that many hidden layers, and that many nodes in each."""
    widths = range(1, nodes + 1)
    return [shape for depth in range(1, layers + 1) for shape in itertools.product(widths, repeat=depth)]


def grow(
    shapes: Sequence[Shape], inputs: Inputs, target: Target, random: np.random.RandomState
) -> list[Network]:
    """A briefly trained network of each shape, for standardised inputs and target."""
    grown: dict[Shape, Network] = {}
    for depth in range(1, max(map(len, shapes)) + 1):
        level = sorted({shape[:depth] for shape in shapes if len(shape) >= depth})
        if depth == 1:
            starts = [_seedling(inputs.shape[1], nodes, random) for (nodes,) in level for _ in range(MEMBERS)]
        else:
            starts = [_deepened(grown[shape[:-1]], shape[-1], random) for shape in level]
        trained = _train(starts, inputs, target, _FIRST_STEPS[depth])
        # Of several starts of one shape, the one with the most evidence comes last, and stays.
        grown |= {network.shape: network for network in sorted(trained, key=lambda n: n.evidence)}
    return [grown[shape] for shape in shapes]


def finish(networks: Sequence[Network], inputs: Inputs, target: Target) -> list[Network]:
    """The networks, trained on towards convergence."""
    return _train(networks, inputs, target, _FINAL_STEPS)


def restarted(shape: Shape, inputs: Inputs, target: Target, random: np.random.RandomState) -> list[Network]:
    """A few networks of one shape, each grown from a start of its own and finished."""
    networks = [_seedling(inputs.shape[1], shape[0], random) for _ in range(MEMBERS)]
    for depth, nodes in enumerate(shape[1:], 1):
        parents = _train(networks, inputs, target, _FIRST_STEPS[depth])
        networks = [_deepened(parent, nodes, random) for parent in parents]
    return finish(networks, inputs, target)


def _seedling(inputs: int, nodes: int, random: np.random.RandomState) -> Network:
    hidden = random.normal(size=(nodes, 1 + inputs)) * np.r_[0.5, np.full(inputs, 0.5 / inputs**0.5)]
    return Network([hidden, random.normal(0, 0.3, size=(1, 1 + nodes))])


def _deepened(parent: Network, nodes: int, random: np.random.RandomState) -> Network:
    """The parent with one more layer, whose nodes pass its output on through the straight part of tanh."""
    *hidden, output = parent.layers
    gain = random.uniform(0.2, 0.4, size=(nodes, 1))
    layer = gain * output + random.normal(0, 0.03, size=(nodes, output.size))
    return Network([*hidden, layer, np.c_[0, gain.T / np.sum(gain**2)]], parent.penalties)


@functools.lru_cache(maxsize=2048)
def _places(shape: Shape, inputs: int, width: int) -> Int[np.ndarray, " weights"]:
    """Where each weight lies in the flattened dense matrix, whose columns are 1, the inputs, the units."""
    places, sources = [], 1 + np.arange(inputs)
    for depth, nodes in enumerate([*shape, 1]):
        units = np.arange(nodes) + (depth * MAX_NODES if depth < len(shape) else _UNITS)
        places.append(np.add.outer(units * (1 + width + _UNITS), np.r_[0, sources]).ravel())
        sources = 1 + width + units
    return np.concatenate(places)


def _train(starts: Sequence[Network], inputs: Inputs, target: Target, steps: int) -> list[Network]:
    width = room_for(inputs.shape[1], 16)
    shelf = Shelf.of((widened(np.c_[np.ones(len(inputs)), inputs], 1 + width), target))
    packed = [_packed(start, inputs.shape[1], width) for start in starts]
    # The largest come first, so that the cores finish together.
    order = sorted(range(len(starts)), key=lambda member: -len(packed[member].weights))
    batches = []
    for _, alike in itertools.groupby((packed[member] for member in order), lambda one: len(one.weights)):
        batches += chunks(_Packed(*map(np.stack, zip(*alike, strict=True))), _BATCH)

    def run(count: int, batch: _Packed) -> list[tuple]:
        found = jax.device_get(_train_batch(np.int32(count), batch, shelf, np.int32(steps)))
        return list(zip(*found, strict=True))[:count]

    # XLA keeps such small operations on one core, so the batches take a core each.
    with ThreadPoolExecutor(available_cores()) as pool:
        results = itertools.chain.from_iterable(pool.map(run, *zip(*batches, strict=True)))
        found = dict(zip(order, results, strict=True))
    return [_unpacked(start, *found[member]) for member, start in enumerate(starts)]


class _Packed(NamedTuple):
    """A network as vectors of one of a few lengths."""

    weights: Float[Array | np.ndarray, " weights"]
    places: Int[Array | np.ndarray, " weights"]
    penalties: Float[Array | np.ndarray, " groups"]


def _packed(network: Network, inputs: int, width: int) -> _Packed:
    used = _places(network.shape, inputs, width)
    size = next((size for size in _SIZES if size >= len(used)), 160 * math.ceil(len(used) / 160))
    # Spare weights belong to a unit after the output, which affects nothing.
    weights, places = np.zeros(size, np.float32), np.full(size, (_UNITS + 1) * (1 + width + _UNITS), np.int32)
    weights[: len(used)], places[: len(used)] = np.concatenate(network.layers, axis=None), used
    return _Packed(weights, places, np.full(2 + width, network.penalties, np.float32))


def _unpacked(like: Network, weights: np.ndarray, penalties: np.ndarray, score: float) -> Network:
    layers = []
    for layer in like.layers:
        layers.append(weights[: layer.size].reshape(layer.shape).astype(float))
        weights = weights[layer.size :]
    return Network(layers, penalties, float(score))


def _linearise(weights: evidence.Weights, places: Int[Array, " weights"], fixed: int) -> evidence.Linearised:
    """The residual, and each weight's slope: the signal that it carries times its unit's sensitivity."""
    unit, source = jnp.divmod(places, fixed + _UNITS)
    dense = jnp.zeros((_UNITS + 2, fixed + _UNITS), weights.dtype).at[unit, source].set(weights)
    hidden, output, back = dense[:_UNITS], dense[_UNITS], dense[:_UNITS, fixed:].T

    def linearised(block: tuple[Array, Array]) -> tuple[Array, Array]:
        given, target = block[0].T, block[1]
        real, zeros = given[:1], jnp.zeros((_UNITS, len(target)), weights.dtype)  # A spare row has no 1.

        def forwards(_: int, signals: Array) -> Array:
            return jax.lax.dynamic_update_slice(signals, jnp.tanh(hidden @ signals), (fixed, 0))

        def backwards(_: int, sensitivities: Array) -> Array:
            return (output[fixed:, None] * real + back @ sensitivities) * (1 - signals[fixed:] ** 2)

        # Each pass over all the units gets one more layer right.
        signals = jax.lax.fori_loop(0, MAX_LAYERS, forwards, jnp.concatenate([given, zeros]))
        sensitivities = jax.lax.fori_loop(0, MAX_LAYERS, backwards, zeros)
        sensitivities = stored(jnp.concatenate([sensitivities, real, zeros[:1]]))
        return output @ signals - target, sensitivities[unit] * signals[source]

    return linearised


@program(static=0)
def _train_batch(count: Array, batch: _Packed, shelf: Shelf, steps: Array) -> evidence.Trained:
    return each_row(_train_one, count, batch, shelf, steps)


def _train_one(start: Array, places: Array, penalties: Array, shelf: Shelf, steps: Array) -> evidence.Trained:
    fixed = shelf.rows[0].shape[1]
    # The biases share a penalty, as do the inner weights. Each input has its own, so an idle one fades out.
    groups = jnp.minimum(places % (fixed + _UNITS), fixed)
    linearise = functools.partial(_linearise, places=places, fixed=fixed)
    return evidence.train(linearise, start, groups, penalties, shelf, steps)
